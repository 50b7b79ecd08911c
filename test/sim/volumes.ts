import type { VolumeDisk } from '../../src/host/volumes/steps.ts'
import { BerthError } from '../../src/util/errors.ts'
import type { Machine } from './machine.ts'
import type { Life } from './scheduler.ts'
import type { World } from './world.ts'

/** One copy of a volume. All copies of the same data share `data`, which counts the writes to any of them. */
export interface Copy {
  data: { writes: number }
  /** How many of those this copy has. */
  writes: number
}

/** A machine's volumes, which outlast its daemon. */
export class FakeVolumes {
  readonly named = new Map<string, Copy>()
  /** The copies of moves, which have no name yet. */
  readonly staged = new Map<string, Copy>()
  copyMs = 2000

  constructor(
    private readonly world: World,
    private readonly machine: Machine,
  ) {}

  /** A start makes a volume that is not there. */
  open(name: string): Copy {
    const copy = this.named.get(name) ?? { data: { writes: 0 }, writes: 0 }
    this.named.set(name, copy)
    return copy
  }

  connect(life: Life): VolumeDisk {
    const { world, named, staged } = this
    const pass = (ms: number) => new Promise<void>((resolve) => world.scheduler.after(ms, life, resolve))
    return {
      list: async () => [...named.keys()].map((name) => ({ name, path: `/volumes/${name}` })),
      exists: (name) => named.has(name),
      copy: async (move, name) => {
        const source = world.machines.find(({ identity }) => identity.id === move.from) as Machine
        const { dialer, presence } = this.machine.berth.mesh
        await dialer.reach(move.from)
        // Whatever the source's phase: it is for the protocol to see that nothing writes after this.
        const original = source.volumes.named.get(name)
        const copy = original && { ...original }
        await pass(this.copyMs)
        if (!source.up || !presence.isOnline(move.from)) throw new BerthError('unreachable', 'the stream broke off')
        if (copy) staged.set(`${move.id}/${name}`, copy)
        return copy ? String(copy.writes) : ''
      },
      install: async (move, name, { aside }) => {
        const rename = async (from: Map<string, Copy>, key: string, to: string) => {
          const copy = from.get(key)
          from.delete(key)
          if (copy) named.set(to, copy)
          await pass(20)
        }
        if (aside && !named.has(aside)) await rename(named, name, aside)
        await rename(staged, `${move.id}/${name}`, name)
      },
      discard: async (move) => {
        for (const key of staged.keys()) if (key.startsWith(move.id)) staged.delete(key)
      },
    }
  }
}
