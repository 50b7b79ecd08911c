// Whether a status ends the wait for a roll-out, and how.

import { timing } from '../model/limits.ts'
import type { Spec } from '../model/spec.ts'
import type { WorkloadView } from '../model/views.ts'
import { describeSlots, isCurrent, progressRemark, runsOnce, trueCondition } from '../model/workload-state.ts'
import { parseDuration } from '../util/duration.ts'
import { exit } from './command.ts'

export interface RolloutResult {
  status: number
  line: string
  /** The nodes that it has gone past. */
  passed?: string[]
}

/** Whether the present spec is steady wherever it can be. */
export function isCovered(view: WorkloadView): boolean {
  const { done = 0, pending } = view.status.coverage ?? {}
  return isCurrent(view) && done > 0 && pending === 0
}

/** The end of a roll-out that has gone past some nodes, as its spec or `--online` allows. */
export function resultOfPartial(view: WorkloadView, online: boolean): RolloutResult | undefined {
  const { name, status } = view
  const { reason, message } = progressRemark(view)
  const { done, failed, offline } = status.coverage ?? {}
  if (failed && reason === 'Paused') return { status: exit.done, line: `${name} is paused: ${message}` }
  if (!isCovered(view)) return undefined
  if (failed && reason === 'Reconciled')
    return { status: exit.done, line: `${name} is rolled out, within "update.maxFailures": ${done} healthy` }
  const waitsForNodes = ['HostLost', 'Unsettled', 'Updating', 'Stopping'].includes(reason)
  if (!online || !offline || !waitsForNodes) return undefined
  return { status: exit.done, line: `${name} is rolled out to its online hosts: ${done} healthy` }
}

export function resultOf(view: WorkloadView): RolloutResult | undefined {
  if (!isCurrent(view)) return undefined
  const { name } = view
  const { reason, message } = progressRemark(view)
  const done = (line: string): RolloutResult => ({ status: exit.done, line })
  const failed = (line: string): RolloutResult => ({ status: exit.failed, line })
  if (trueCondition(view, 'Complete')) return done(`${name} is complete: ${message}`)
  if (reason === 'NotRun') return failed(`${name}: ${message}`)
  if (trueCondition(view, 'Failed')) return failed(`${name} failed: ${message}. See: berth logs ${name}`)
  if (trueCondition(view, 'Suspended')) return failed(`${name} does not roll out: ${message}`)
  if (reason === 'DeadlineExceeded') return failed(`${name} is past its deadline: ${message}`)
  if (reason === 'DependencyFailed' || reason === 'QuotaForbids') return failed(`${name} does not start: ${message}`)
  if (reason === 'DependencyBlocked') return undefined
  const degraded = trueCondition(view, 'Degraded')
  if (reason === 'Paused' && degraded?.reason !== 'Restarting') return done(`${name} is paused: ${message}`)
  if (runsOnce(view) || trueCondition(view, 'Progressing')) return undefined
  if (view.spec.schedule) return resultOfSchedule(view)
  // Its roll-out is over, so no deadline will end the wait.
  const { wanted, updated } = view.status.slots
  if (degraded && (reason === 'Paused' || (wanted > 0 && updated >= wanted)))
    return failed(`${name} is degraded: ${degraded.message}`)
  return trueCondition(view, 'Ready') && !degraded ? done(`${name} is ready: ${describeSlots(view)}`) : undefined
}

export function isFailing(view: WorkloadView): boolean {
  // While it waits for "after", whatever fails is of an earlier spec.
  if (progressRemark(view).reason === 'Waiting' || view.status.coverage?.failed) return false
  return ['Unhealthy', 'Restarting'].includes(trueCondition(view, 'Degraded')?.reason ?? '')
}

/** No deadline runs for a spec that has been rolled out before. This waits as long, and lets the owner's verdict come first. */
export function resultOfFailing(view: WorkloadView, sinceMs: number | undefined): RolloutResult | undefined {
  const { update, health } = view.spec as Partial<Spec>
  const allowedMs = Math.max(...[update?.deadline, health?.startWithin].map((text) => parseDuration(text ?? '0s')))
  if (sinceMs === undefined || performance.now() - sinceMs < allowedMs + timing.apiMs) return undefined
  return { status: exit.failed, line: `${view.name} is degraded: ${trueCondition(view, 'Degraded')?.message}` }
}

function resultOfSchedule(view: WorkloadView): RolloutResult | undefined {
  const { name, generation } = view
  const degraded = trueCondition(view, 'Degraded')
  if (!trueCondition(view, 'Ready'))
    return degraded && { status: exit.failed, line: `${name} is degraded: ${degraded.message}` }
  // The change may be what mends it, and the next run may be days away.
  const past = degraded ? `, and generation ${generation} has not run yet. Before it, ${degraded.message}` : ''
  return { status: exit.done, line: `${name} is scheduled${past}` }
}
