import { setTimeout as delay } from 'node:timers/promises'
import { LocalNode } from '#dist/cli/demo/local-node'
import { poll } from '#dist/cli/demo/poll'
import { Sandbox } from '#dist/cli/demo/sandbox'
import { Internet, machineOf } from './hosts.mjs'

/** @import { NodePlan } from '#dist/cli/demo/sandbox' */

/** Real daemons with their default settings, each in a network namespace or all on loopback. */
export class Berth {
  name = 'Berth'
  sandbox = new Sandbox('bench', 120_000, (launch, patience) => new LocalNode(launch, patience))
  nodes = this.sandbox.nodes
  /** @type {Map<LocalNode, import('./hosts.mjs').Machine>} */
  machines = new Map()

  /** @param {{ namespaces: boolean, roles?: ('peer' | 'worker')[] } & Pick<NodePlan, 'config' | 'env'>} options */
  constructor({ namespaces, roles = ['peer', 'peer', 'peer'], ...plan }) {
    this.plan = plan
    this.roles = roles
    this.internet = namespaces ? new Internet() : undefined
  }

  get pids() {
    return this.nodes.flatMap(({ pid }) => pid ?? [])
  }

  /** The node that is asked. */
  get first() {
    return this.node(0)
  }

  /** @param {number} index */
  node(index) {
    const node = this.nodes[index]
    if (!node) throw new Error(`there is no node n${index + 1}`)
    return node
  }

  async start() {
    for (const role of this.roles) {
      const machine = this.internet && (await machineOf(this.internet))
      const invited = await this.nodes[0]?.client.call('POST /v1/invites', { body: { role } })
      const node = await this.sandbox.prepare({
        ...this.plan,
        name: `n${this.nodes.length + 1}`,
        flags: invited ? ['--join', invited.invite] : [],
        ...(machine && { host: '0.0.0.0', prefix: machine.prefix }),
      })
      if (machine) this.machines.set(node, machine)
      await node.start()
    }
    await this.linked()
    // A daemon starts its supervisor and warms up 3 s after its own start.
    await delay(5000)
  }

  async linked() {
    for (const node of this.nodes) {
      const direct = async () => {
        const views = await node.client.call('GET /v1/nodes')
        return views.length === this.nodes.length && views.every(({ link }) => ['self', 'direct'].includes(link))
      }
      await this.until(`${node.name} to reach the others`, direct)
    }
  }

  /**
   * @template T
   * @param {string} what
   * @param {() => T | Promise<T>} condition
   */
  until(what, condition) {
    return poll(what, condition, this.sandbox.patience)
  }

  /** @param {import('#dist/model/spec').SpecInput} spec */
  apply(spec) {
    return this.first.client.call('PUT /v1/workloads/:name', { params: { name: spec.name }, body: spec })
  }

  /** @param {import('./starts.mjs').Submission} job */
  async submit({ name, argv, count, node }) {
    await this.apply({ name, command: argv, replicas: count, ...(node && { nodes: [node] }) })
    return undefined
  }

  /** @param {string} name */
  async remove(name) {
    const { client } = this.first
    await client.call('DELETE /v1/workloads/:name', { params: { name } })
    await this.until(`${name} to go`, async () =>
      (await client.call('GET /v1/workloads')).every((one) => one.name !== name),
    )
  }

  async close() {
    await this.sandbox.close()
    await this.internet?.close()
  }
}
