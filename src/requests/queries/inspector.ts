import type { Catalog } from '../../catalog/catalog.ts'
import type { Claims } from '../../catalog/claims.ts'
import { type IndexEntry, runsOnce } from '../../catalog/workload-index.ts'
import type { Roster } from '../../mesh/roster.ts'
import { type Remark, type Status, statusOf } from '../../model/conditions.ts'
import { timing } from '../../model/limits.ts'
import { combinationsOf, slotCountOf } from '../../model/matrix.ts'
import type { NodeId } from '../../model/node.ts'
import type { Spec } from '../../model/spec.ts'
import type { WorkloadView } from '../../model/views.ts'
import type { Workload } from '../../model/workload.ts'
import { endOf, withFinished } from '../../model/workload-state.ts'
import type { Store } from '../../store/store.ts'
import type { Environment } from '../../util/environment.ts'
import { lowest } from '../../util/hash.ts'
import type { TimeSlicer } from '../../util/time-slicer.ts'
import { type Inspection, inspect } from '../../wire/queries.ts'
import type { PeerClient } from '../peer-client.ts'
import type { Principal } from '../principal.ts'
import { authorsView } from './views.ts'

/** A workload, with the best answer that a peer gave about it. */
export interface Inspected {
  workload: Workload
  found?: Inspection & { by: NodeId }
}

interface Question {
  instances?: boolean
  slots?: boolean
  /** See `inspect` in wire/queries.ts. */
  after?: number
}

/** A status is about 1.5 kB. The least is a few seconds of the thinnest link, and the most a few ms to decode. */
const pageSizes = { least: 16, first: 32, most: 128 }
const instancesPerCall = 1024
/** What a viewer gets in place of each value of `env`. */
const hiddenValue = '(hidden)'

export interface InspectorComponents {
  env: Environment
  store: Store
  roster: Roster
  catalog: Catalog
  claims: Claims
  readSlicer: TimeSlicer
  peers: PeerClient
  principal: Principal
}

/** Specs are replicated, but status and instances are not: this asks the peer that acts for each workload. */
export class Inspector {
  constructor(private readonly components: InspectorComponents) {}

  async one(workload: Workload, question: Question = {}): Promise<Inspected> {
    const inspected = { workload }
    await this.fill([inspected], question, new Set())
    return inspected
  }

  /** Reads a page only when the last has been taken, in the order given. One name is never on two pages. */
  async *pages(
    source: AsyncIterable<IndexEntry[]> | IndexEntry[][],
    question: Question = {},
  ): AsyncGenerator<Inspected[]> {
    const { env, catalog, readSlicer } = this.components
    const silent = new Set<NodeId>()
    let size = pageSizes.first
    for await (const entries of source) {
      for (let from = 0, to = 0; from < entries.length; from = to) {
        to = Math.min(from + size, entries.length)
        while (entries[to] && entries[to]?.name === entries[to - 1]?.name) to++
        const startMs = env.clock.now()
        const workloads = await readSlicer.map(entries.slice(from, to), ({ uid }) => catalog.get(uid))
        const page = workloads.flatMap((workload) => (workload ? [{ workload }] : []))
        await this.fill(page, question, silent)
        // Large pages save round trips, and small ones keep a slow link's reader from timing out.
        const isQuick = env.clock.now() - startMs < timing.hostAnswerMs
        size = isQuick ? Math.min(2 * size, pageSizes.most) : Math.max(size / 2, pageSizes.least)
        yield page
      }
    }
  }

  /** Whether it is a job that has ended, so that its status and instances stay as they are until its record changes. */
  hasFinished({ workload: { uid, origin, version }, found }: Inspected): boolean {
    const status = found?.status
    const ended =
      runsOnce(origin) && status !== undefined && endOf({ generation: version.generation, status }) !== undefined
    return ended && !this.components.catalog.tombstone(uid)
  }

  view({ workload, found }: Inspected): WorkloadView {
    const { roster, store, catalog } = this.components
    const { uid, name, origin, version } = workload
    const owner = this.ownerOf(workload)
    return {
      name,
      app: workload.template?.spec.app,
      uid,
      generation: version.generation,
      owner: roster.nameOf(owner),
      epoch: store.epoch(uid).counter,
      standIn: found?.role === 'stand-in' ? roster.nameOf(found.by) : undefined,
      createdAt: new Date(origin.time).toISOString(),
      ...authorsView(roster, workload),
      deleting: catalog.tombstone(uid) !== undefined,
      rolledBack: version.rolledBack,
      // A spec that this release cannot read may not even be JSON.
      spec: workload.template
        ? this.shown(JSON.parse(version.spec))
        : { name, kind: origin.kind, onLost: origin.onLost },
      status: found?.status ? withFinished(found.status) : this.unobserved(workload),
    }
  }

  whyUnobserved(workload: Workload): Remark {
    const { roster, peers } = this.components
    const owner = this.ownerOf(workload)
    const name = roster.nameOf(owner)
    // It has yet to hear of the workload, or it has removed it and this node has yet to hear of that.
    if (peers.reachable().includes(owner))
      return { reason: 'Pending', message: `its owner ${name} is online, but has given no status for it` }
    const standIn = roster.peers.some(({ id }) => id !== owner)
      ? `no peer stands in yet. One does after ${timing.takeoverMs / 1000} s`
      : 'there is no other peer to stand in for it'
    return { reason: 'OwnerAway', message: `its owner ${name} has not reported, and ${standIn}` }
  }

  /**
   * Asks each workload's owner, and about those that it did not answer for, every peer. A peer that fails to answer is
   * added to `silent` and not asked again, so that it costs a long listing one time-out and not one for each page.
   */
  private async fill(
    page: Inspected[],
    { instances = false, slots, after }: Question,
    silent: Set<NodeId>,
  ): Promise<void> {
    const { peers, readSlicer } = this.components
    const byUid = new Map(page.map((one) => [one.workload.uid, one]))
    const ask = async (by: NodeId, asked: Inspected[]): Promise<boolean> => {
      for (const uids of this.callsFor(asked, instances)) {
        const answer = await readSlicer.run(() => peers.ask(by, inspect, { uids, instances, slots, after }))
        if (!answer) return false
        for (const found of answer.workloads.map((inspection) => ({ ...inspection, by }))) {
          const one = byUid.get(found.uid)
          if (one) one.found = lowest([one.found ?? found, found], rankOf)
        }
      }
      return true
    }
    const reachable = peers.reachable().filter((peer) => !silent.has(peer))
    const owned = (peer: NodeId): Inspected[] => page.filter(({ workload }) => this.ownerOf(workload) === peer)
    await Promise.all(reachable.map((peer) => ask(peer, owned(peer))))
    const rest = page.filter(({ found }) => !found?.status)
    await Promise.all(reachable.map(async (peer) => (await ask(peer, rest)) || silent.add(peer)))
    for (const one of page) addCombinations(one)
  }

  private *callsFor(asked: Inspected[], withInstances: boolean): Generator<string[]> {
    let uids: string[] = []
    let instances = 0
    for (const { workload } of asked) {
      const spec = workload.template?.spec
      const slots = spec && spec.kind !== 'system' ? slotCountOf(spec) : this.components.roster.hosts.length
      const size = withInstances ? slots : 0
      if (uids.length === pageSizes.most || (uids.length > 0 && instances + size > instancesPerCall)) {
        yield uids
        uids = []
        instances = 0
      }
      uids.push(workload.uid)
      instances += size
    }
    if (uids.length > 0) yield uids
  }

  private shown(spec: Spec): Spec {
    if (!this.components.principal.readOnly || !spec.env) return spec
    return { ...spec, env: Object.fromEntries(Object.keys(spec.env).map((name) => [name, hiddenValue])) }
  }

  private ownerOf({ uid, origin }: Workload): NodeId {
    return this.components.claims.ownerOf(uid, origin.owner)
  }

  private unobserved(workload: Workload): Status {
    const counts = { wanted: 0, healthy: 0, updated: 0, succeeded: 0, failed: 0 }
    const state = { is: 'unobserved', remark: this.whyUnobserved(workload) } as const
    const summary = { generation: 0, job: workload.origin.kind === 'job', counts, state }
    return { ...statusOf(summary, undefined, this.components.env.clock.wall()), resourceVersion: 0 }
  }
}

/** They follow from the spec, so no peer sends them. */
function addCombinations({ workload, found }: Inspected): void {
  const combinations = found?.instances.length && combinationsOf(workload.template?.spec)
  if (!combinations) return
  found.instances = found.instances.map((view) => ({
    ...view,
    matrix: combinations.valuesOf(combinations.withLabel(String(view.slot)) ?? ''),
  }))
}

function rankOf({ role, status }: Inspection): number[] {
  return [Number(!status), ['owner', 'stand-in', 'none'].indexOf(role)]
}
