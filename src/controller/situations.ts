import { beyondAuthor, describeBeyondAuthor } from '../catalog/authors.ts'
import type { Catalog } from '../catalog/catalog.ts'
import type { Results } from '../catalog/results.ts'
import type { Secrets } from '../catalog/secrets.ts'
import type { Presence } from '../mesh/presence.ts'
import type { Roster } from '../mesh/roster.ts'
import type { NodeId } from '../model/node.ts'
import type { Result } from '../model/report.ts'
import { secretsOf } from '../model/secret.ts'
import type { ReadableWorkload, Template } from '../model/workload.ts'
import { isLive } from '../protocol/decision.ts'
import { type Knowledge, obstaclesOf, quorumObstacle } from '../protocol/obstacles.ts'
import type { Responsibility } from '../protocol/ownership.ts'
import type { FormerHost } from '../protocol/tries.ts'
import { kindOf } from '../scheduler/kinds/index.ts'
import { queuedAt } from '../scheduler/order.ts'
import type { HostState, Situation } from '../scheduler/situation.ts'
import type { Store } from '../store/store.ts'
import { LazyMap } from '../util/lazy-map.ts'
import type { Backoffs } from './backoff.ts'
import type { Census } from './census.ts'
import type { Decisions } from './decisions.ts'
import type { Fleet } from './fleet.ts'
import type { FormerHosts } from './former-hosts.ts'
import type { Holds } from './holds.ts'
import type { JobQueue } from './job-queue.ts'
import { hasAnswered, type Polls } from './polls.ts'
import type { QuotaUse } from './quota-use.ts'
import type { Rollouts } from './rollouts.ts'

export interface SituationsParts {
  store: Store
  roster: Roster
  presence: Presence
  catalog: Catalog
  results: Results
  secrets: Secrets
  decisions: Decisions
  fleet: Fleet
  formerHosts: FormerHosts
  census: Census
  polls: Polls
  holds: Holds
  backoffs: Backoffs
  jobQueue: JobQueue
  quotaUse: QuotaUse
  rollouts: Rollouts
}

/** Gathers the planner's input. It changes nothing. */
export class Situations {
  constructor(private readonly parts: SituationsParts) {}

  /** A stand-in plans from what it has observed. */
  of(workload: ReadableWorkload, responsibility: Responsibility): Situation {
    const { store, roster, results, secrets, decisions, fleet, polls, backoffs, jobQueue, rollouts } = this.parts
    const { uid, origin } = workload
    const kind = kindOf(origin)
    const knowledge = this.knowledgeOf(workload, responsibility === 'stand-in')
    const backoff = backoffs.of(workload)
    const known = new LazyMap((node: NodeId) => fleet.host(node))
    const missing = new LazyMap((template: Template) =>
      secretsOf(template)
        .map((name) => secrets.whyUnusable(name, template))
        .find((why) => why !== undefined),
    )
    const slots = kind.resultSlots > 0 ? results.slotsOf(workload) : []
    const open = knowledge.isStandIn
      ? polls.observedOf(uid).filter(({ report, node }) => report && isLive(report) && known.of(node))
      : decisions.of(uid)
    let hosts: HostState[] | undefined
    const ended = new Map(slots.map((slot) => [slot, this.resultOf(workload, slot)]))
    const time = (): number => queuedAt({ workload, results: ended, decisions: open })
    return {
      workload,
      deleted: knowledge.deleted,
      decisions: open,
      hold: knowledge.deleted ? undefined : this.parts.holds.of(workload, open),
      hosts: () => (hosts ??= roster.hosts.flatMap(({ id }) => known.of(id) ?? [])),
      host: (node) => known.of(node),
      nameOf: (node) => roster.nameOf(node),
      isOut: (node) => roster.isOut(node),
      beyondAuthor: () => {
        const [what] = beyondAuthor(roster, workload, workload.template)
        return what && describeBeyondAuthor(roster, workload, workload.template, what)
      },
      results: ended,
      obstacle: obstaclesOf(knowledge),
      avoided: (host, fitsWithout) => backoff.avoided(host.id, fitsWithout),
      leftover: kind.queues ? jobQueue.leftoverFor(workload, time) : undefined,
      lastRefusal: (node) => backoff.lastRefusal(node),
      fetchFailure: backoff.fetchFailure(),
      missingSecret: (template) => missing.of(template),
      noQuorum: quorumObstacle(knowledge.unreachableArbiters),
      quota: this.parts.quotaUse.stateFor(workload, time),
      vacated: kind.rollsOut ? rollouts.vacated(uid) : {},
      retryInMs: (slot) => backoff.retryInMs(slot),
      fetched: backoff.fetched,
      receiving: backoff.receiving,
      ageMs: store.age(),
    }
  }

  /** A result of release 0.1 does not say what it ran, but its decision does, where that was made. */
  private resultOf({ uid, version }: ReadableWorkload, slot: string): Result | undefined {
    const result = this.parts.results.get(uid, slot)
    const decision = result && !result.template && version.previous && this.parts.decisions.find(result.decision)
    return decision ? { ...result, generation: decision.generation, template: decision.template } : result
  }

  private knowledgeOf(workload: ReadableWorkload, isStandIn: boolean): Knowledge {
    const { roster, presence, catalog, census, polls, formerHosts, fleet } = this.parts
    const { uid, origin, template } = workload
    const arbiters = origin.lease?.arbiters ?? []
    const poll = polls.get(uid)
    let former: FormerHost[] | undefined
    return {
      workload,
      deleted: catalog.tombstone(uid) !== undefined,
      isStandIn,
      custody: census.custodyOf(uid),
      roster,
      formerHosts: () => (former ??= formerHosts.all()),
      answered: { has: (node) => poll !== undefined && hasAnswered(poll, node) },
      canAnswer: (node) => presence.isWritable(node),
      isLost: (node) => presence.silentMs(node) >= (fleet.isShuttingDown(node) ? 1 : template.lostAfterMs),
      unreachableArbiters: arbiters.filter((node) => !roster.member(node) || !presence.isOnline(node)),
    }
  }
}
