import type { Caller } from '../mesh/caller.ts'
import type { Dialer } from '../mesh/dialer.ts'
import type { Directory } from '../mesh/directory.ts'
import type { Replication } from '../mesh/replication.ts'
import type { Roster } from '../mesh/roster.ts'
import type { DeviceVerb, DeviceView, HookFailure } from '../model/device-views.ts'
import { requireFeature } from '../model/features.ts'
import { remarkLength } from '../model/fields.ts'
import { limits } from '../model/limits.ts'
import { isHost, type NodeId, requireTrusted, withArticle } from '../model/node.ts'
import type { NodeView } from '../model/views.ts'
import { mapAtOnce } from '../util/at-once.ts'
import { type Environment, noteFailure } from '../util/environment.ts'
import { BerthError } from '../util/errors.ts'
import { changeDevice, listDevices, listHookFailures } from '../wire/devices.ts'
import type { Authorizer } from './authorizer.ts'
import type { Queries } from './queries/queries.ts'
import type { Author } from './record-writer.ts'

export interface DeviceRequestsComponents {
  env: Environment
  id: NodeId
  roster: Roster
  directory: Directory
  dialer: Dialer
  caller: Caller
  replication: Replication
  authorizer: Authorizer
  queries: Queries
}

const hostsAtOnce = 64

async function askAll<Host, Row>(hosts: Host[], ask: (host: Host) => Promise<Row[]>): Promise<Row[]> {
  return (await mapAtOnce(hosts, hostsAtOnce, ask)).flat()
}

function kindsOf({ capacity: { cpu: _cpu, memory: _memory, ...devices } }: NodeView): [string, number][] {
  return Object.entries(devices)
}

/** What users read and change of devices. Their hosts keep it all, and are asked. */
export class DeviceRequests {
  constructor(private readonly components: DeviceRequestsComponents) {}

  async list(name?: string): Promise<DeviceView[]> {
    const { roster, queries } = this.components
    const only = name === undefined ? undefined : roster.find(name).id
    // A kind that has left the node file stays among those used.
    const hasDevices = (node: NodeView): boolean =>
      kindsOf({ ...node, capacity: { ...node.used, ...node.capacity } }).length > 0
    const nodes = (await queries.nodes()).filter((node) => isHost(node) && (only ?? node.id) === node.id)
    return askAll(nodes.filter(hasDevices), (node) => this.devicesOf(node))
  }

  async change(name: string, device: string, verb: DeviceVerb, { user }: Author): Promise<void> {
    const { id, roster, directory, authorizer, dialer, caller } = this.components
    const host = roster.find(name)
    if (host.id !== id) requireTrusted(authorizer.self, 'change a device')
    if (!isHost(host)) throw new BerthError('invalid', `${name} is ${withArticle(host.role)}, and has no devices`)
    await dialer.reach(host.id)
    requireFeature('devices', [host], (node) => directory.facts(node), `"berth device ${verb}"`)
    await caller.call(host.id, changeDevice, { device, do: verb, user })
  }

  /** The latest of the hosts that the workload was sent to and that answer, oldest first. */
  async hookFailures(name: string): Promise<HookFailure[]> {
    const { env, roster, directory, replication, authorizer, queries, dialer, caller } = this.components
    await replication.refresh()
    const { uid } = authorizer.find(name)
    const withHooks = roster.hosts.filter(({ id }) => directory.facts(id)?.hooks)
    if (withHooks.length === 0) return []
    const [decisions, nodes] = await Promise.all([
      queries.decisions({ workload: name, limit: limits.decisionHistory }),
      queries.nodes(),
    ])
    const [used, online] = [
      new Set(decisions.map(({ nodeId }) => nodeId)),
      new Set(nodes.flatMap((node) => (node.online ? node.id : []))),
    ]
    const failures = await askAll(
      withHooks.filter(({ id }) => used.has(id) && online.has(id)),
      async (host) => {
        try {
          await dialer.reach(host.id)
          const { body } = await caller.call(host.id, listHookFailures, { uid })
          return body.failures.map((failure) => ({ ...failure, node: host.name }))
        } catch (error) {
          noteFailure(env, 'asking for failed hooks', error)
          return []
        }
      },
    )
    return failures.sort((a, b) => a.at.localeCompare(b.at)).slice(-limits.hookFailuresShown)
  }

  private async devicesOf(node: NodeView): Promise<DeviceView[]> {
    const { directory } = this.components
    if (!node.online) return this.fromFacts(node, 'offline', 'its node is offline')
    if (!directory.facts(node.id)?.features?.includes('devices'))
      return this.fromFacts(node, 'unknown', `Berth ${node.version} only counts its devices. Upgrade ${node.name}`)
    try {
      const withNode = (view: DeviceView): DeviceView =>
        view.state === 'free' && !node.ready
          ? { ...view, state: 'not-ready', message: `its node: ${node.reason}` }
          : view
      // A host speaks only for itself.
      return (await this.ask(node.id)).map((view) => withNode({ ...view, node: node.name, nodeId: node.id }))
    } catch (error) {
      if (!(error instanceof BerthError)) throw error
      return this.fromFacts(node, 'unknown', error.message.slice(0, remarkLength))
    }
  }

  private async ask(host: NodeId): Promise<DeviceView[]> {
    const { dialer, caller } = this.components
    await dialer.reach(host)
    const found: DeviceView[] = []
    for (let more = true; more && found.length < limits.deviceKinds * limits.devicesPerKind; ) {
      const { body } = await caller.call(host, listDevices, { from: found.length })
      found.push(...body.devices)
      more = body.more && body.devices.length > 0
    }
    return found
  }

  private fromFacts(node: NodeView, state: DeviceView['state'], message: string): DeviceView[] {
    const base = { node: node.name, nodeId: node.id, labels: {}, state, cordoned: false }
    const listed = this.components.directory.facts(node.id)?.devices
    if (listed) return listed.map((device) => ({ ...base, ...device, message }))
    return kindsOf(node).flatMap(([kind, count]) =>
      count > 0 ? { ...base, kind, message: `${count} in all: ${message}` } : [],
    )
  }
}
