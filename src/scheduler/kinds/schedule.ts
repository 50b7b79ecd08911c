import type { Remark } from '../../model/conditions.ts'
import { limits } from '../../model/limits.ts'
import { noLoad } from '../../model/node.ts'
import { roundOf } from '../../model/workload.ts'
import { Chooser, isCandidate } from '../chooser.ts'
import { describeObstacle, isLasting } from '../obstacles.ts'
import { hasEnded, type Plan, type SlotPlan } from '../plan.ts'
import { forbiddenByQuota, neverFitsQuota } from '../quota-notes.ts'
import type { HostState, Situation } from '../situation.ts'
import { job } from './job.ts'
import { type Kind, suspendedState } from './kind.ts'

/** With `overlap: skip`, a run that has not begun is dropped once a later one is due, so that the two never overlap. */
function isOvertaken({ workload, results }: Situation, slot: string): boolean {
  return workload.template.spec.overlap !== 'allow' && [...results.keys()].some((due) => Number(due) > Number(slot))
}

const timeOf = (ms: number): string => new Date(ms).toISOString()

/** Its slots are in the order of their due times. */
function lastFinished({ slots }: Plan): SlotPlan | undefined {
  return slots.findLast(hasEnded)
}

/** Why no node would do even if it ran nothing else. The node of the last run nearly always will, so it is tried alone first. */
function whyNoNode(situation: Situation, plan: Plan): Remark | undefined {
  const among = (hosts: HostState[]): Remark | undefined => {
    const idle = hosts.map((host) => ({ ...host, load: noLoad }))
    const choice = new Chooser(
      { ...situation, decisions: [], hosts: () => idle, avoided: () => undefined, leftover: undefined },
      [],
    ).choose()
    return isCandidate(choice) ? undefined : choice
  }
  const { nodes } = situation.workload.origin
  const likely = (nodes ?? [lastFinished(plan)?.node]).flatMap((node) => (node && situation.host(node)) || [])
  const why = among(likely)
  return why && !nodes ? among(situation.hosts()) : why
}

function clockSetBack({ workload: { name } }: Situation, untilMs: number): Remark {
  const why = `no run starts before ${timeOf(untilMs)}: a clock has been at that time already, and its owner's is not`
  const remedy = `Set the owner's clock if it is wrong. If it is right now: berth resume ${name}`
  return { reason: 'ClockSetBack', message: `${why}. ${remedy}` }
}

/** A job with one slot for each due time that `dueTimesOf` has chosen to run. It never finishes. */
export const schedule: Kind = {
  ...job,
  // Older results are past its history. One more than that shows that they are.
  resultSlots: limits.scheduleHistory + 1,

  // A run that outlasts the history goes on.
  slots: ({ results, decisions }) => ({
    wanted: [...new Set([...results.keys(), ...decisions.map(({ slot }) => slot)])],
  }),
  nameSlot: (label) => `the run of ${label}`,

  progress(situation, slot, name, copies) {
    const progress = job.progress(situation, slot, name, copies)
    if (!('nextTry' in progress) || copies.length > 0) return progress
    const obstacle = situation.obstacle(slot)
    // Waiting would not end this, and with `overlap: skip` it would hold up every later run.
    if (obstacle?.type === 'forgotten-runner') {
      return { state: 'failed', remark: describeObstacle(situation, obstacle, name()) }
    }
    if (progress.nextTry > 1 || !isOvertaken(situation, slot)) return progress
    return { state: 'failed', remark: { reason: 'Skipped', message: `${name()} was skipped for a later one` } }
  },

  // A run from before a rewind goes on to its end.
  whyObsolete: (situation, copy) =>
    copy.round < roundOf(situation.workload) ? undefined : job.whyObsolete?.(situation, copy),
  isFinished: undefined,
  outcome: ({ workload }) => (workload.version.cancelled ? suspendedState(workload) : undefined),

  trouble(situation, plan, dueTimes) {
    const obstacle = situation.obstacle()
    const cannotRun = forbiddenByQuota(situation) ?? neverFitsQuota(situation) ?? whyNoNode(situation, plan)
    if (obstacle && isLasting(obstacle)) return describeObstacle(situation, obstacle, 'the next run')
    if (cannotRun) return { ...cannotRun, message: `the next run: ${cannotRun.message}` }
    return dueTimes?.waitsUntil === undefined ? undefined : clockSetBack(situation, dueTimes.waitsUntil)
  },

  degraded({ workload, results }, plan) {
    const last = lastFinished(plan)
    if (last?.state !== 'failed') return undefined
    const isPast = (results.get(last.slot)?.generation ?? Number.POSITIVE_INFINITY) < workload.version.generation
    return { reason: 'RunFailed', message: last.remark.message, isPast }
  },

  // What was asked for with `restart` is not done until that run has ended.
  pending({ workload: { version } }, { slots }, dueTimes) {
    if (version.change !== 'restart') return undefined
    const running = slots.find((slot) => slot.slot === String(version.runAt) && !hasEnded(slot))
    if (running) return { reason: 'Running', message: running.remark.message }
    return dueTimes?.requested
      ? { reason: 'RunRequested', message: 'the run that was asked for has yet to start' }
      : undefined
  },

  runs({ results }, plan, dueTimes) {
    const last = lastFinished(plan)
    return {
      lastRun: last && {
        due: timeOf(Number(last.slot)),
        succeeded: last.state === 'succeeded',
        message: last.remark.message,
        generation: results.get(last.slot)?.generation,
      },
      nextRun: dueTimes?.next === undefined ? undefined : timeOf(dueTimes.next),
    }
  },
  restingMessage: ({ slots }) => slots.at(-1)?.remark.message,
}
