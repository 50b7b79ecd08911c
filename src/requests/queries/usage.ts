import type { Catalog } from '../../catalog/catalog.ts'
import type { Caller } from '../../mesh/caller.ts'
import type { Directory } from '../../mesh/directory.ts'
import type { Roster } from '../../mesh/roster.ts'
import { lacksFeature } from '../../model/features.ts'
import { limits } from '../../model/limits.ts'
import { isHost, type Member, type NodeId, requireUse, withArticle } from '../../model/node.ts'
import { resourcesOf } from '../../model/template.ts'
import type { InstanceUsage, Measured, MeteredResource, NodeUsage, Use } from '../../model/usage.ts'
import type { InstanceView } from '../../model/views.ts'
import { BerthError } from '../../util/errors.ts'
import { compareRanks, compareText } from '../../util/hash.ts'
import { LazyMap } from '../../util/lazy-map.ts'
import { listSome } from '../../util/list-some.ts'
import { type HostAnswer, hostUsage, meshUsage } from '../../wire/usage.ts'
import type { Authorizer } from '../authorizer.ts'
import type { PeerClient } from '../peer-client.ts'
import { collect, type Listing, type Listings } from './listings.ts'

export interface UsageFilter {
  /** Only these hosts, by name or id. */
  nodes?: string[]
  /** Either of these two leaves out the other instances, and the hosts that have none of those wanted. */
  workload?: string
  app?: string
  /** False gives the totals alone, which costs the mesh less. */
  instances?: boolean
}

export interface UsageComponents {
  roster: Roster
  directory: Directory
  catalog: Catalog
  caller: Caller
  authorizer: Authorizer
  peers: PeerClient
  listings: Listings
}

/** The live instances on each host, as their owners know them. */
type Placed = LazyMap<NodeId, InstanceView[]>

function useOf(used: Measured, reserved: number | null): Use {
  return typeof used === 'number' ? { used, reserved } : { used: null, unknown: used, reserved }
}

/** Lists what hosts and their instances use, in order of name. */
export class UsageQueries {
  constructor(private readonly components: UsageComponents) {}

  async list(filter: UsageFilter = {}): Promise<Listing<NodeUsage>> {
    const { roster, authorizer } = this.components
    const { self } = authorizer
    const { nodes, workload, app } = filter
    const isWorker = self.role === 'worker'
    if (!isWorker) requireUse(self, workload ?? self.scope ?? '')
    let hosts = nodes ? [...new Set(nodes.map((name) => roster.find(name)))] : isWorker ? [self] : roster.hosts
    for (const { id, name, role } of hosts) {
      if (!isHost({ role })) throw new BerthError('invalid', `${name} is ${withArticle(role)}, and runs nothing`)
      if (isWorker && id !== self.id)
        throw new BerthError(
          'forbidden',
          `a worker sees only what it uses itself. Ask on a peer or a client for ${name}`,
        )
    }
    const placed = (workload ?? app) === undefined ? undefined : await this.placed(filter)
    if (placed) hosts = hosts.filter(({ id }) => placed.get(id))
    return {
      pages: this.pages(
        hosts.toSorted((a, b) => compareText(a.name, b.name)),
        filter,
        placed,
      ),
    }
  }

  /** The next hosts are asked only when the last have been taken. */
  private async *pages(hosts: Member[], filter: UsageFilter, known: Placed | undefined): AsyncGenerator<NodeUsage[]> {
    const { instances = true, workload } = filter
    const isWanted = ({ id }: { id: string }, host: NodeId): boolean =>
      filter.app === undefined || (known?.get(host) ?? []).some((one) => one.id === id)
    let placed = known
    for (let from = 0; from < hosts.length; ) {
      const asked = hosts.slice(from, from + limits.page)
      const answers = await this.ask(asked, instances, workload)
      if (instances && answers.some(({ sample }) => !sample)) placed ??= await this.placed(filter)
      yield answers.flatMap((answer, at) => {
        const host = asked[at]
        if (!host) return []
        const own = instances ? this.instancesOf(host, answer, placed).filter((one) => isWanted(one, host.id)) : []
        own.sort((a, b) => compareRanks([a.workload, a.slot], [b.workload, b.slot]))
        return { ...this.totalsOf(host, answer), instances: own }
      })
      from += answers.length
    }
  }

  /** Answers for the first of the hosts, at least. */
  private async ask(hosts: Member[], instances: boolean, workload: string | undefined): Promise<HostAnswer[]> {
    const { roster, directory, caller, peers } = this.components
    const self = roster.thisNode
    if (self.role === 'worker') {
      const { body } = await caller.call(self.id, hostUsage, { instances })
      const shown = body.instances?.filter((one) => workload === undefined || one.workload === workload)
      return [{ sample: { ...body, instances: shown } }]
    }
    const reachable = self.role === 'peer' ? [self] : peers.reachable().flatMap((id) => roster.member(id) ?? [])
    const old = lacksFeature('usage', reachable, (id) => directory.facts(id))
    for (const peer of reachable.filter(({ name }) => !old.includes(name))) {
      const answer = await peers.ask(peer.id, meshUsage, { hosts: hosts.map(({ id }) => id), instances, workload })
      if (answer?.hosts.length) return answer.hosts
    }
    if (old.length === 0 || old.length < reachable.length) throw peers.whyNoAnswer()
    throw new BerthError('conflict', `measuring needs a later release of Berth on a peer. Upgrade ${listSome(old)}`)
  }

  private async placed({ workload, app }: UsageFilter): Promise<Placed> {
    const placed: Placed = new LazyMap(() => [])
    for (const instance of await collect(await this.components.listings.instances({ workload, app, finishedJobs: 0 })))
      if (instance.state !== 'exited') placed.of(instance.nodeId).push(instance)
    return placed
  }

  private totalsOf({ id, name }: Member, { sample, unknown = '', load }: HostAnswer): Omit<NodeUsage, 'instances'> {
    const known = sample ?? load
    const of = (resource: MeteredResource): NodeUsage['cpu'] => ({
      ...useOf(sample?.[resource] ?? unknown, known?.reserved[resource] ?? null),
      capacity: this.components.directory.facts(id)?.capacity[resource] ?? null,
      machine: sample?.machine[resource] ?? null,
    })
    return { name, id, instanceCount: known?.count ?? null, cpu: of('cpu'), memory: of('memory') }
  }

  /** Those of a host that gave no sample are listed all the same, so that none seems to be gone. */
  private instancesOf(host: Member, { sample, unknown = '' }: HostAnswer, placed: Placed | undefined): InstanceUsage[] {
    const samples =
      sample?.instances ??
      (placed?.get(host.id) ?? []).map(({ id, workload, slot }) => {
        const spec = this.components.catalog.named(workload)?.template?.spec
        return { id, workload, slot, reserved: spec && resourcesOf(spec), cpu: unknown, memory: unknown }
      })
    return samples.map(({ id, workload, slot, reserved, cpu, memory }) => ({
      id,
      workload,
      slot,
      node: host.name,
      cpu: useOf(cpu, reserved ? (reserved.cpu ?? 0) : null),
      memory: useOf(memory, reserved ? (reserved.memory ?? 0) : null),
    }))
  }
}
