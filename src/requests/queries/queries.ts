import type { Catalog } from '../../catalog/catalog.ts'
import type { Claims } from '../../catalog/claims.ts'
import type { Caller } from '../../mesh/caller.ts'
import type { Replication } from '../../mesh/replication.ts'
import type { Roster } from '../../mesh/roster.ts'
import { limits, timing } from '../../model/limits.ts'
import { mayUse, type NodeId, requireUse } from '../../model/node.ts'
import type { DecisionView, Explanation, InstanceView, NodeView, WorkloadView } from '../../model/views.ts'
import { parseOrigin, uidOf, type Version } from '../../model/workload.ts'
import { pause } from '../../util/clock.ts'
import { nextEvent } from '../../util/emitter.ts'
import type { Environment } from '../../util/environment.ts'
import { BerthError } from '../../util/errors.ts'
import type { TimeSlicer } from '../../util/time-slicer.ts'
import { explain, listDecisions, listNodes, settleNow } from '../../wire/queries.ts'
import type { Authorizer } from '../authorizer.ts'
import type { PeerClient } from '../peer-client.ts'
import { latestDecisions } from './decision-pages.ts'
import type { Inspector } from './inspector.ts'
import { collect, type Listings } from './listings.ts'
import type { NodeViews } from './node-views.ts'
import { authorsView } from './views.ts'

const lookAgainMs = 100
/** A peer reads its history of closed decisions anew for each call, so one call has room for all of that. */
const decisionsPerCall = 2 * limits.decisionHistory

export interface DecisionFilter {
  workload?: string
  unsettled?: boolean
  ids?: string[]
  /** Only the latest this many. */
  limit?: number
  beforeMs?: number
}

export interface QueriesComponents {
  env: Environment
  id: NodeId
  roster: Roster
  caller: Caller
  replication: Replication
  catalog: Catalog
  claims: Claims
  readSlicer: TimeSlicer
  authorizer: Authorizer
  nodeViews: NodeViews
  peers: PeerClient
  inspector: Inspector
  listings: Listings
}

/** What users read of nodes, of decisions and of one workload. `Listings` has the lists of many workloads. */
export class Queries {
  constructor(private readonly components: QueriesComponents) {}

  /** Only peers have a link to every node, so the others ask one. */
  async nodes(): Promise<NodeView[]> {
    const { roster, nodeViews, peers } = this.components
    if (!roster.self) return [nodeViews.of(roster.thisNode)]
    const own = nodeViews.all()
    const [peer] = roster.thisNode.role === 'peer' ? [] : peers.reachable()
    const theirs = new Map(
      (peer ? await peers.ask(peer, listNodes, {}) : undefined)?.nodes.map((view) => [view.id, view]),
    )
    return own.map((view) => (view.online ? view : { ...(theirs.get(view.id) ?? view), ...nodeViews.linkTo(view.id) }))
  }

  /** With `after`, if that is still its `resourceVersion`, this waits up to 1.5 s for a change. */
  async workload(name: string, after?: number): Promise<WorkloadView> {
    const { env, replication, catalog, authorizer, inspector } = this.components
    await replication.refresh()
    const { workload, found } = await inspector.one(authorizer.find(name), { after })
    // No peer has waited for a change, so wait here: otherwise the caller would poll in a tight loop.
    if (after !== undefined && !found?.status) {
      await nextEvent(env.clock, catalog.changed, (uid) => uid === workload.uid, lookAgainMs)
    }
    const latest = authorizer.find(name)
    return inspector.view({ workload: latest, found: latest.uid === workload.uid ? found : undefined })
  }

  async instances(workload: string): Promise<InstanceView[]> {
    return collect(await this.components.listings.instances({ workload }))
  }

  /** The open ones and the latest closed ones of every reachable peer, oldest first. A deleted workload's are there too. */
  async decisions(filter: DecisionFilter): Promise<DecisionView[]> {
    const { authorizer, peers, readSlicer } = this.components
    requireUse(authorizer.self, filter.workload ?? authorizer.self.scope ?? '')
    const answers = await peers.askEach((peer) => this.decisionsOf(peer, filter))
    return readSlicer.run(() => {
      const all = this.withinScope(answers.flat()).sort((a, b) => a.epoch - b.epoch)
      const latest = [...new Map(all.map((decision) => [decision.id, decision])).values()]
      // A peer of an earlier release ignores `limit` and `beforeMs`.
      return latestDecisions(latest, ({ madeAt }) => Date.parse(madeAt), filter).page
    })
  }

  /** Has every unsettled decision asked about now, and resolves with what became of each. */
  async settle(): Promise<DecisionView[]> {
    const { env, authorizer, peers } = this.components
    requireUse(authorizer.self, authorizer.self.scope ?? '')
    const deadlineMs = env.clock.now() + timing.callMs
    let decisions = this.withinScope((await peers.askAll(settleNow, {})).flatMap((answer) => answer.decisions))
    const ids = decisions.map(({ id }) => id)
    while (
      decisions.some(({ state }) => state === 'unsettled' || state === 'unloading') &&
      env.clock.now() < deadlineMs
    ) {
      await pause(env.clock, lookAgainMs)
      const now = new Map((await this.decisions({ ids })).map((decision) => [decision.id, decision]))
      decisions = decisions.map((decision) => now.get(decision.id) ?? decision)
    }
    return decisions
  }

  async explain(name: string): Promise<Explanation> {
    await this.components.replication.refresh()
    const workload = this.components.authorizer.find(name)
    const explanation = await this.explainVersion(workload.version, workload.signer)
    return { ...explanation, ...authorsView(this.components.roster, workload) }
  }

  /** What the peer that acts for the workload would do with this version of it. */
  async explainVersion(version: Version, signer = this.components.authorizer.self.id): Promise<Explanation> {
    const { catalog, claims, caller, inspector } = this.components
    const workload = catalog.get(uidOf(version.origin))
    const found = workload && (await inspector.one(workload)).found
    if (workload && found?.role === 'none' && !found.status) {
      throw new BerthError('unavailable', inspector.whyUnobserved(workload).message)
    }
    const peer = found?.by ?? claims.ownerOf(uidOf(version.origin), parseOrigin(version.origin).owner)
    return (await caller.call(peer, explain, { version, signer })).body
  }

  /** A peer of release 0.1 answers with all that this node may see, whoever asks. */
  private withinScope(decisions: DecisionView[]): DecisionView[] {
    const { self } = this.components.authorizer
    return decisions.filter(({ workload }) => mayUse(self, workload))
  }

  private async decisionsOf(peer: NodeId, filter: DecisionFilter): Promise<DecisionView[] | undefined> {
    const { peers, readSlicer } = this.components
    // No peer can have more than this, so no answer keeps the loop going for ever.
    const { unsettled = false, limit = limits.answerValues } = filter
    let found: DecisionView[] = []
    for (let { beforeMs } = filter; ; ) {
      const request = { ...filter, unsettled, beforeMs, limit: Math.min(limit - found.length, decisionsPerCall) }
      const answer = await readSlicer.run(() => peers.ask(peer, listDecisions, request))
      if (!answer) return undefined
      found = answer.decisions.concat(found)
      const oldestMs = Date.parse(answer.decisions[0]?.madeAt ?? '')
      const isEarlier = oldestMs < (beforeMs ?? Number.POSITIVE_INFINITY)
      if (!answer.more || found.length >= limit || !isEarlier) return found
      beforeMs = oldestMs
    }
  }
}
