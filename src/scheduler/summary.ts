import type { Remark, Summary } from '../model/conditions.ts'
import { describeHealth } from '../model/workload-state.ts'
import type { Decision } from '../protocol/decision.ts'
import { authorNote } from './author-note.ts'
import { Copies } from './copies.ts'
import { countSlots } from './counts.ts'
import { coverageOf } from './coverage.ts'
import type { DueTimes } from './due-times.ts'
import { differingImages, unpinnedNote } from './images.ts'
import { kindOf } from './kinds/index.ts'
import { suspendedState } from './kinds/kind.ts'
import { describeObstacle, isLasting } from './obstacles.ts'
import { hasEnded, type Plan, type SlotPlan } from './plan.ts'
import { quotaNotes } from './quota-notes.ts'
import { isAway, type Situation } from './situation.ts'
import { spreadNote } from './spread.ts'

/** Why one of its host names is not served. What is pending ends by itself. */
export type Unserved = Remark & { isPending: boolean }

/** What bears on a status, and is not in the plan. */
export interface Findings {
  /** Trouble such as a deadline. */
  failure?: Remark
  dueTimes?: DueTimes
  unserved?: Unserved
}

type Verdict = Pick<Summary, 'state' | 'degraded'>

const namesShown = 5

/** What a plan means for the workload as a whole. Every status that anything shows comes from here. */
export function summarise(situation: Situation, plan: Plan, findings: Findings = {}): Summary {
  const { origin, version } = situation.workload
  const copies = new Copies(situation)
  const { counts, ...byGeneration } = countSlots(situation, plan, copies)
  const notes = notesOf(situation, plan)
  const schedule = kindOf(origin).runs?.(situation, plan, findings.dueTimes)
  return {
    generation: version.generation,
    job: origin.kind === 'job',
    counts,
    health: describeHealth(counts, byGeneration.generations),
    details: {
      ...byGeneration,
      coverage: coverageOf(situation, plan),
      schedule,
      notes: notes.length > 0 ? notes : undefined,
    },
    ...verdictOf(situation, plan, copies, findings),
  }
}

/** What its user should know, although it is no trouble. */
export function notesOf(situation: Situation, { slots }: Plan): string[] {
  const healthy = new Set(slots.flatMap(({ slot, healthy }) => (healthy ? [slot] : [])))
  const copies = new Copies(situation)
  const serving = (): Decision[] => {
    const all = situation.decisions.filter((copy) => healthy.has(copy.slot) && copies.isHealthy(copy))
    return [...new Map(all.map((copy) => [copy.slot, copy])).values()]
  }
  const spread = kindOf(situation.workload.origin).rollsOut ? spreadNote(situation, serving) : undefined
  return [
    authorNote(situation, slots),
    situation.deleted ? undefined : situation.beyondAuthor?.(),
    spread,
    unpinnedNote(situation),
    quotaNotes(situation),
    slots.find(({ holdsUpDrain }) => holdsUpDrain)?.remark.message,
  ].flatMap((note) => note ?? [])
}

const remark = (reason: string, message: string): Remark => ({ reason, message })

function verdictOf(
  situation: Situation,
  plan: Plan,
  copies: Copies,
  { failure, dueTimes, unserved }: Findings,
): Verdict {
  const { workload, deleted, decisions } = situation
  const { origin, version } = workload
  const kind = kindOf(origin)
  const slots = new Set(plan.slots.map(({ slot }) => slot))
  const leaving = decisions.filter((decision) => !slots.has(decision.slot) && copies.blocks(decision))
  const stuck = leaving
    .map((copy) => copies.describe(copy, 'a copy').remark)
    .find(({ reason }) => reason === 'Unsettled' || reason === 'HostLost')

  if (deleted) {
    const obstacle = situation.obstacle()
    const census = obstacle && isLasting(obstacle) ? describeObstacle(situation, obstacle, 'the deletion') : undefined
    return { state: { is: 'deleting', remark: stuck ?? census ?? remark('Deleting', 'its copies are being stopped') } }
  }
  const outcome = kind.outcome?.(situation, plan, leaving.length)
  if (outcome) return { state: outcome }
  if (version.suspended) return { state: suspendedState(workload) }

  // A job's slots that wait for their turn while others run are no trouble.
  const inTurn =
    kind.queues &&
    plan.slots.some(
      ({ state, remark }) => state === 'resting' || (state === 'working' && remark.reason !== 'ParallelLimit'),
    )
  const queued = (slot: SlotPlan): boolean =>
    inTurn && slot.state === 'troubled' && ['NotAvailable', 'SpreadLimit', 'QuotaExceeded'].includes(slot.remark.reason)
  const troubled = plan.slots.filter((slot) => slot.state === 'troubled' && !queued(slot) && !slot.passed)
  const work = plan.slots.find((slot) => slot.state === 'working' || queued(slot))?.remark
  // Until some node has shown otherwise, the next is likely to fail alike.
  const hasRun = plan.slots.some((slot) => slot.updated && (slot.healthy || hasEnded(slot)))
  const unfetched = work && !hasRun ? situation.fetchFailure : undefined
  const failing = plan.slots.find((slot) => slot.degraded ?? slot.passed)
  const crashing = failing?.degraded ?? failing?.remark
  const [unrouted, routing] = unserved?.isPending ? [undefined, unserved] : [unserved]
  const degraded = kind.degraded?.(situation, plan) ?? crashing ?? differingImages(situation) ?? unfetched ?? unrouted

  const { hold } = situation
  if (hold && !plan.slots.every(hasEnded)) {
    const waits = remark(hold.reason, hold.message)
    if (hold.reason !== 'Waiting') return { state: { is: 'resting', remark: waits }, degraded: waits }
    return { state: { is: 'working', remark: waits }, degraded: failure ?? troubled[0]?.remark ?? stuck ?? degraded }
  }
  // Hosts that are away do not hide a pause, since they do not hold up the stage.
  if (plan.paused && !failure && plan.slots.every(({ state, excused }) => state === 'resting' || excused)) {
    return { state: pausedState(situation, plan), degraded: degraded ?? troubled[0]?.remark ?? stuck }
  }
  const trouble =
    failure ??
    troubled.find((slot) => slot.remark.reason !== 'NotReady')?.remark ??
    stuck ??
    troubled[0]?.remark ??
    kind.trouble?.(situation, plan, dueTimes)
  if (trouble) return { state: { is: 'troubled', remark: trouble }, degraded }
  const stopping = leaving.length > 0 ? remark('Stopping', 'copies that are no longer wanted are stopping') : undefined
  const pending = work ?? stopping ?? kind.pending?.(situation, plan, dueTimes) ?? routing
  if (pending) return { state: { is: 'working', remark: pending }, degraded }
  const plain = version.rolledBack ? `rolled back: ${version.rolledBack}` : 'all is as wanted'
  const message = degraded?.message ?? kind.restingMessage?.(plan) ?? plain
  return { state: { is: 'resting', remark: remark('Reconciled', message) }, degraded }
}

function pausedState({ workload: { name, version }, host, nameOf }: Situation, { slots }: Plan): Summary['state'] {
  const names = [...new Set(slots.flatMap(({ node }) => (node && isAway(host(node)) ? [nameOf(node)] : [])))].sort()
  const more = names.length > namesShown ? ` and ${names.length - namesShown} more` : ''
  const offline = names.length > 0 ? `. Offline: ${names.slice(0, namesShown).join(', ')}${more}` : ''
  const message = `stage ${version.promoted + 1} is done${offline}. To go on: berth promote ${name}`
  return { is: 'resting', remark: remark('Paused', message) }
}
