import { LocalNode } from '../../dist/cli/demo/local-node.js'
import { poll } from '../../dist/cli/demo/poll.js'
import { Sandbox } from '../../dist/cli/demo/sandbox.js'
import { Internet, machineOf } from './hosts.mjs'

/** Real daemons with their default settings, each in a network namespace or all on loopback. */
export class Berth {
  name = 'Berth'
  sandbox = new Sandbox('bench', 120_000, (launch, patience) => new LocalNode(launch, patience))
  nodes = this.sandbox.nodes
  machines = new Map()

  constructor({ namespaces }) {
    this.internet = namespaces ? new Internet() : undefined
  }

  get pids() {
    return this.nodes.map(({ pid }) => pid)
  }

  async start(roles = ['peer', 'peer', 'peer']) {
    for (const role of roles) {
      const machine = this.internet && (await machineOf(this.internet))
      const invited = await this.nodes[0]?.client.call('POST /v1/invites', { body: { role } })
      const node = await this.sandbox.prepare({
        name: `n${this.nodes.length + 1}`,
        flags: invited ? ['--join', invited.invite] : [],
        ...(machine && { host: '0.0.0.0', prefix: machine.prefix }),
      })
      this.machines.set(node, machine)
      await node.start()
    }
    await this.linked()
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

  until(what, condition) {
    return poll(what, condition, this.sandbox.patience)
  }

  apply(spec) {
    return this.nodes[0].client.call('PUT /v1/workloads/:name', { params: { name: spec.name }, body: spec })
  }

  submit({ name, argv, count, node }) {
    return this.apply({ name, command: argv, replicas: count, ...(node && { nodes: [node] }) })
  }

  async remove(name) {
    const { client } = this.nodes[0]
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
