import { Libp2pNetwork } from '../../../src/daemon/adapters/libp2p-network.ts'
import { BerthNode } from '../../../src/daemon/node.ts'
import { Records } from '../../../src/mesh/records.ts'
import { nodeFileSchema } from '../../../src/model/node-file.ts'
import { encode } from '../../../src/wire/codec.ts'
import { steadyCounters } from '../../sim/counters.ts'
import { FakeDisk } from '../../sim/disk.ts'
import { Dice } from '../../sim/random.ts'
import { FakeRuntime } from '../../sim/runtime.ts'
import { Life } from '../../sim/scheduler.ts'
import { env, facts, readRoster, workerAt } from './members.ts'

const { clock, diagnostics } = env
const nodeFile = nodeFileSchema.parse({})

/** Runs the simulator's disk and runtime on real time. */
const scheduler = {
  get nowMs() {
    return clock.now()
  },
  after: (ms: number, _life: Life | undefined, run: () => void) => clock.after(ms, run),
}

/** Workers in one process, each a whole node with a key, a port and an instance of libp2p of its own. */
export class Workers {
  private readonly all: { node: BerthNode; runtime: FakeRuntime }[] = []
  private readonly counts = { opened: 0, dropped: 0 }
  /** Lets them dial. Until then they wait, since dials that are refused again and again would slow the start of the rest. */
  release = () => {}
  private readonly released = new Promise<void>((resolve) => {
    this.release = resolve
  })

  async start(peerDir: string, indices: number[], port: number) {
    const roster = readRoster(peerDir)
    shareDecodedRecords()
    for (const index of indices) {
      const { name, seed, identity, address } = workerAt(index, port)
      const [life, dice] = [new Life(), new Dice(index)]
      const disk = new FakeDisk(scheduler, dice).open(life)
      await disk.write([...roster, ['meta/node', encode(identity.id)]])
      const runtime = new FakeRuntime(scheduler, dice, { uptime: clock.uptime, rate: 1 })
      const connected = runtime.connect(life)
      const network = new Libp2pNetwork({ seed, listen: address, advertise: [address], diagnostics })
      const dial = network.dial.bind(network)
      network.dial = (...to) => this.released.then(() => dial(...to))
      const hosting = () => ({
        nodeFile: () => nodeFile,
        runtime: connected,
        files: connected,
        counters: steadyCounters(clock),
      })
      const node = await BerthNode.start(env, { name, identity, facts, disk, network, hosting })
      node.mesh.links.opened.on(() => this.counts.opened++)
      node.mesh.links.down.on(() => this.counts.dropped++)
      this.all.push({ node, runtime })
    }
  }

  /** `dropped` counts each time that a worker was left with no link to the peer. */
  report() {
    const single = this.all.filter(({ runtime }) => runtime.running.size === 1)
    return { ...this.counts, withOneCopy: single.length }
  }
}

/** All load the same roster, and nothing changes a decoded record. A copy for each would take gigabytes. */
function shareDecodedRecords() {
  const { scan } = Records.prototype
  const decoded = new Map<string, ReturnType<typeof scan>>()
  Records.prototype.scan = function (kind, prefix) {
    if (prefix || !['admission', 'card'].includes(kind)) return scan.call(this, kind, prefix)
    if (!decoded.has(kind)) decoded.set(kind, scan.call(this, kind))
    return decoded.get(kind)
  }
}
