import type { Catalog } from '../catalog/catalog.ts'
import type { Claims } from '../catalog/claims.ts'
import type { Repairs } from '../catalog/repairs.ts'
import type { Roster } from '../mesh/roster.ts'
import { slotCountOf } from '../model/matrix.ts'
import { isReadable, type ReadableWorkload } from '../model/workload.ts'
import { shouldClaim } from '../protocol/ownership.ts'
import { kindOf } from '../scheduler/kinds/index.ts'
import { goFirst } from '../scheduler/order.ts'
import { plan as makePlan } from '../scheduler/planner.ts'
import type { Waiting } from '../scheduler/waiting.ts'
import type { Store } from '../store/store.ts'
import type { FencedTransaction } from '../store/transaction.ts'
import type { ActiveWorkloads } from './active-workloads.ts'
import type { Census } from './census.ts'
import type { Decisions } from './decisions.ts'
import type { Executor, Intent } from './executor.ts'
import type { Holds } from './holds.ts'
import type { ImagePins } from './image-pins.ts'
import type { Ownership } from './ownership.ts'
import type { Queue } from './queue.ts'
import type { QuotaUse } from './quota-use.ts'
import type { Rollouts } from './rollouts.ts'
import { dueTimesNow, type SchedulesParts } from './schedules.ts'
import type { Situations } from './situations.ts'
import { StandInStatements } from './stand-in-statements.ts'
import type { Statuses } from './statuses.ts'
import { findingsOf, type TakeoverParts } from './takeover.ts'
import type { Transitions } from './transitions.ts'
import type { Wakeups } from './wakeups.ts'

export interface ReconcilerParts extends SchedulesParts, TakeoverParts {
  store: Store
  roster: Roster
  catalog: Catalog
  claims: Claims
  repairs: Repairs
  active: ActiveWorkloads
  decisions: Decisions
  transitions: Transitions
  ownership: Ownership
  census: Census
  situations: Situations
  rollouts: Rollouts
  quotaUse: QuotaUse
  holds: Holds
  imagePins: ImagePins
  statuses: Statuses
  executor: Executor
  waiting: Waiting
  wakeups: Wakeups
  queue: Queue
}

const never = Number.POSITIVE_INFINITY

/** Brings one workload from its present state towards what is wanted. It never looks at why it was called. */
export class Reconciler {
  /** The workloads whose spec is of a later release. */
  readonly unreadable = new Set<string>()
  readonly statements: StandInStatements

  constructor(private readonly parts: ReconcilerParts) {
    this.statements = new StandInStatements(parts)
  }

  /** Returns in how many milliseconds to reconcile again; 0 if it must be at once. */
  reconcile(uid: string): number {
    try {
      return this.dispatch(uid)
    } catch (error) {
      // It must not hold up those that wait behind it.
      this.parts.wakeups.clear(uid)
      throw error
    }
  }

  /** About how many slots, decisions and nodes a reconcile of it goes through. */
  sizeOf(uid: string): number {
    const { roster, catalog, decisions, polls, waiting } = this.parts
    const workload = catalog.get(uid)
    const readsAllNodes = (workload && kindOf(workload.origin).slotIsNode) || waiting.has(uid) || polls.get(uid)
    const nodes = readsAllNodes ? roster.hosts.length : 0
    return Math.max(decisions.of(uid).length, workload?.template ? slotCountOf(workload.template.spec) : 0, nodes)
  }

  /** For a workload that is gone. */
  dropState(tx: FencedTransaction): void {
    const { statuses, census, imagePins } = this.parts
    statuses.drop(tx)
    census.drop(tx)
    imagePins.drop(tx)
  }

  private dispatch(uid: string): number {
    const { roster, catalog, repairs, ownership, active } = this.parts
    this.unreadable.delete(uid)
    if (!roster.self) return never
    this.closeForgotten(uid)
    const workload = catalog.get(uid)
    if (!workload) return this.cleanUp(uid)
    repairs.deleteIfDuplicate(workload)
    if (!isReadable(workload)) {
      this.unreadable.add(uid)
      return this.leaveToOthers(uid)
    }
    if (catalog.closings.isClosed(workload)) return this.leaveClosed(workload)
    const responsibility = ownership.responsibilityFor(workload)
    if (responsibility !== 'owner' && active.isFinished(workload)) return this.noteFinished(workload)
    return responsibility === 'none' ? this.leaveToOthers(uid) : this.act(workload, responsibility)
  }

  /** An owner and a stand-in plan alike. The owner then carries the plan out, and the stand-in at most claims. */
  private act(workload: ReadableWorkload, responsibility: 'owner' | 'stand-in'): number {
    const { store, census, poller, situations, holds, rollouts, statuses, executor, wakeups } = this.parts
    const isOwner = responsibility === 'owner'
    const fence = store.fence(workload.uid)
    const awaited = census.advance(workload, !isOwner)
    const hasJoinedOthers = poller.surveys.ask(workload, awaited)
    if (!isOwner) this.statements.logSoon(workload)
    if (!isOwner && hasJoinedOthers) return wakeups.awaitSurvey(workload)

    const situation = situations.of(workload, responsibility)
    const plan = makePlan(situation)
    if (plan.place.length > 0 && this.letEarlierGoFirst(workload)) return 0
    const intent: Intent = { situation, plan, dueTimes: dueTimesNow(this.parts, situation, plan) }

    const deadlineInMs = store.commitUnder(fence, (tx) => {
      const { overdue, rollBack, wakeInMs = never } = rollouts.track(tx, situation, plan, isOwner)
      statuses.update(tx, situation, plan, { failure: overdue, dueTimes: intent.dueTimes })
      if (isOwner) holds.release(tx, situation, plan)
      if (isOwner) executor.execute(tx, { ...intent, rollBack })
      else if (shouldClaim(findingsOf(this.parts, { ...intent, rollBack }, awaited))) this.claim(tx, workload)
      return wakeInMs
    })
    this.parts.quotaUse.record(intent, awaited)
    return Math.max(1, Math.min(deadlineInMs, holds.watch(situation, plan), wakeups.update(intent, isOwner, awaited)))
  }

  /** The statement cannot wait for its turn, since an owner may remove the workload at once. */
  private claim(tx: FencedTransaction, workload: ReadableWorkload): void {
    this.parts.catalog.statements.ensureLogged(tx, workload)
    this.parts.claims.take(tx)
  }

  /** Returns whether there were any. */
  private letEarlierGoFirst(workload: ReadableWorkload): boolean {
    const { queue } = this.parts
    const earlier = goFirst(workload, queue.unplannedBefore(workload.uid))
    for (const { uid } of earlier) queue.addNow(uid)
    return earlier.length > 0
  }

  private closeForgotten(uid: string): void {
    const { store, roster, decisions, transitions } = this.parts
    for (const decision of decisions.of(uid).filter(({ node }) => roster.isOut(node))) {
      const why = `${roster.nameOf(decision.node)} was forgotten`
      store.commitUnder(decision, (tx) => transitions.apply(tx, decision.id, { type: 'forgotten' }, why))
    }
  }

  /** Results replicate, so every peer can say how a finished job ended, and none needs to own it. */
  private noteFinished(workload: ReadableWorkload): number {
    const { store, situations, statuses, active } = this.parts
    const situation = situations.of(workload, 'none')
    store.commitUnder(store.fence(workload.uid), (tx) => {
      statuses.update(tx, situation, makePlan(situation))
      active.retire(tx)
    })
    return this.standBy(workload.uid)
  }

  /** Nobody acts for a job that is closed for pruning. Its owner may have removed it, so any peer ends its deletion. */
  private leaveClosed(workload: ReadableWorkload): number {
    const { store, catalog } = this.parts
    if (!catalog.tombstone(workload.uid)) return this.noteFinished(workload)
    store.commitUnder(store.fence(workload.uid), (tx) => catalog.remove(tx, workload))
    return never
  }

  /** For a workload that is gone. After a forced deletion it may still have open decisions, which are unloaded. */
  private cleanUp(uid: string): number {
    const { store, decisions, transitions, active } = this.parts
    store.commitUnder(store.fence(uid), (tx) => {
      const open = decisions.of(uid)
      for (const { id } of open)
        transitions.apply(tx, id, { type: 'planned', wanted: false }, 'the workload was deleted')
      this.dropState(tx)
      if (open.length === 0) active.retire(tx)
    })
    return this.standBy(uid)
  }

  private leaveToOthers(uid: string): number {
    this.standBy(uid)
    this.parts.statuses.expire(uid)
    return never
  }

  private standBy(uid: string): number {
    const { polls, holds, rollouts, statuses, wakeups } = this.parts
    holds.clear(uid)
    polls.end(uid)
    statuses.release(uid)
    rollouts.drop(uid)
    wakeups.clear(uid)
    this.parts.quotaUse.recordUnplanned(uid)
    return never
  }
}
