import { join } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import { poll } from '../../src/cli/demo/poll.ts'
import { Sandbox } from '../../src/cli/demo/sandbox.ts'
import { Hardware } from '../support/hardware.ts'
import { Internet, type Machine } from '../support/namespaces.ts'
import { TestNode } from '../support/node.ts'
import { SmallDisk } from '../support/small-disk.ts'
import { Engine } from './engine.ts'

export const peerNames = ['p1', 'p2', 'p3']
export const nodeNames = [...peerNames, 'w1', 'w2']
/** Each node has a loopback of its own. */
export const metricsAddress = '127.0.0.1:9420'

const restartMs = 2000

export interface Host {
  node: TestNode
  machine: Machine
  disk: SmallDisk
  hardware: Hardware
  engine: Engine
  /** A fault keeps its daemon down. */
  held: boolean
  /** Whether its disk has been full or failing since its daemon was last started. */
  diskWasBad: boolean
  diskIsBad: boolean
  supervisorKills: number
}

/** Five nodes, each with a network, a disk and a container engine of its own, and an init that restarts their daemons. */
export class Site {
  readonly hosts: Host[] = []
  readonly internet = new Internet()
  /** Daemons that ended with no fault to excuse it. */
  readonly deaths: string[] = []
  private readonly engines: Engine[] = []
  private readonly sandbox = new Sandbox('chaos', 120_000, (launch, patience) => new TestNode(launch, patience))

  get dir() {
    return this.sandbox.dir
  }

  get nodes() {
    return this.sandbox.nodes
  }

  get peers() {
    return this.nodes.filter(({ name }) => peerNames.includes(name))
  }

  host(name: string) {
    return this.hosts.find(({ node }) => node.name === name) as Host
  }

  async open(diskMiB: number, signal: AbortSignal) {
    for (const name of nodeNames) {
      const machine = await this.internet.machine(undefined, {})
      const invite = await this.nodes[0]?.invite(peerNames.includes(name) ? 'peer' : 'worker')
      const flags = ['--metrics', metricsAddress, ...(invite ? ['--join', invite] : [])]
      const hardware = new Hardware(this.dir, name)
      const engine = new Engine()
      this.engines.push(engine)
      const node = await this.sandbox.prepare({
        name,
        config: engine.open(join(this.dir, name), this.dir),
        host: '0.0.0.0',
        // A session of its own, as a service has. Linux shares the CPU among sessions first, and each workload has one.
        prefix: ['setsid', '--wait', ...machine.prefix],
        flags,
        env: hardware.env,
      })
      const disk = new SmallDisk(node.dir, diskMiB)
      const host = {
        node,
        machine,
        disk,
        hardware,
        engine,
        held: false,
        diskWasBad: false,
        diskIsBad: false,
        supervisorKills: 0,
      }
      this.hosts.push(host)
      this.start(host)
      await poll(`${name} to start`, () => this.deaths.length > 0 || node.id(), { timeoutMs: 60_000, signal })
      if (this.deaths.length > 0) throw new Error(this.deaths[0])
    }
  }

  /** As systemd would, it starts the daemon again if it ends by itself, which one that starts on a bad disk does. */
  start(host: Host) {
    const { node } = host
    if (node.pid || host.held || this.sandbox.patience.signal?.aborted) return
    const seen = node.diagnostics().length
    host.diskWasBad = host.diskIsBad
    node.spawn()
    void node.exited.then(async (status) => {
      if (host.held || this.sandbox.patience.signal?.aborted) return
      const said = node.diagnostics().slice(seen).trim()
      const refusedToStart =
        status === 1 && !said.includes('"msg":"ready"') && /no space left|input\/output error|EIO/i.test(said)
      if (!(host.diskWasBad && refusedToStart))
        this.deaths.push(`${node.name} ended with ${status}: ${said.slice(-500)}`)
      await delay(restartMs, undefined, { ref: false })
      this.start(host)
    })
  }

  async close() {
    try {
      await this.sandbox.halt()
      for (const { node, disk } of this.hosts) {
        disk.free()
        if (node.supervisorWasKilled) await node.superviseOnce()
      }
    } finally {
      for (const { disk } of this.hosts) disk.remove()
      await this.internet.close()
      await this.sandbox.close()
      for (const { store } of this.engines) store.remove()
    }
  }
}
