import type { Entry } from '../../src/audit/entry.ts'
import type { Change } from '../../src/store/disk.ts'
import { blockLines } from '../../src/store/log-rows.ts'
import { orderedKey } from '../../src/store/table.ts'
import { decodeTrusted } from '../../src/wire/codec.ts'
import type { Witnessed } from '../../src/wire/witnessing.ts'
import type { Machine } from './machine.ts'
import type { World } from './world.ts'

/** A node's own entry leaves its disk only for a block, or by a logged pruning once it is old and a witness has had it. */
export class LogInvariants {
  /** By key, the most that any witness has synced of each log. */
  private readonly witnessed = new Map<string, number>()
  private readonly firsts = new Map<string, number>()

  constructor(private readonly world: World) {}

  /** After the batch's entries have been `logged`. */
  synced({ name }: Machine, changes: Change[]): void {
    for (const [key, value] of changes) {
      if (value && key.startsWith('witnessed/')) {
        const node = key.slice('witnessed/'.length)
        this.witnessed.set(node, Math.max(this.witnessed.get(node) ?? 0, decodeTrusted<Witnessed>(value).head.size))
      }
      if (value || !key.startsWith('log/')) continue
      const index = Number.parseInt(key.slice('log/'.length), 16)
      const block = `block/log/${orderedKey(index / blockLines)}`
      if (index >= (this.firsts.get(name) ?? 0) && !changes.some(([other, bytes]) => other === block && bytes)) {
        this.world.fail(`${name} deleted entry ${index}, and has logged no pruning of it`)
      }
    }
  }

  logged({ name, identity }: Machine, entry: Entry, log: Entry[]): void {
    if (entry.type !== 'log.pruned' || entry.nodeId !== identity.id) return
    const first = entry.first as number
    if (!entry.unwitnessed && first > (this.witnessed.get(identity.id) ?? 0)) {
      this.world.fail(`${name} dropped entry ${first - 1}, which no witness has had`)
    }
    // One that is dated over an hour ahead, as after the clock has stepped back, is as old as the next that is not.
    const dated = log.slice(first - 1).find(({ time }) => Date.parse(time) <= Date.parse(entry.time) + 3_600_000)
    if (!dated || dated.time >= (entry.before as string)) {
      this.world.fail(`${name} dropped entry ${first - 1}, which is not old`)
    }
    this.firsts.set(name, first)
  }
}

/** Why a node does not give back every line that it says it holds, as its writer synced it, if it does not. */
export function misread(world: World, { name, berth: { mesh } }: Machine): string | undefined {
  for (const writer of world.machines) {
    const tree = writer.name === name ? mesh.store.log.tree : mesh.mirrors.tree(writer.identity.id)
    const log = world.invariants.logs.get(writer.name) ?? []
    for (const [from, to] of tree ? [...tree.earlier, [tree.first, tree.size]] : []) {
      for (let index = from; index < to; index++) {
        if (Buffer.from(tree?.line(index) ?? []).toString() !== JSON.stringify(log[index])) {
          return `${name} has another entry ${index} of ${writer.name} than that wrote`
        }
      }
    }
  }
  return undefined
}
