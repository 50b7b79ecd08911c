import type { Result } from '../model/report.ts'
import { changeOf, hasStoppedSlots } from '../model/slot-changes.ts'
import type { Workload } from '../model/workload.ts'
import { progressOf } from './tries.ts'

/**
 * `cancelled`: by a user, on its own. `skipped`: with the rest, by `cancel` or `maxFailures`. Either says only that the
 * slot is not to run. It may have no result, so only an owner with custody knows that it has no copy.
 */
export type SlotState = 'open' | 'succeeded' | 'failed' | 'cancelled' | 'skipped'

export type SlotResults = ReadonlyMap<string, Result | undefined>

function ownState(workload: Workload, slot: string, result: Result | undefined): SlotState {
  const progress = progressOf(workload, result)
  if (progress === 'succeeded' || (progress === 'failed' && result?.exit.reason !== 'Stopped')) return progress
  const { mark } = changeOf(workload, slot)
  if (mark === 'cancelled' || mark === 'skipped') return mark
  if (workload.version.cancelled) return 'skipped'
  if (progress !== 'failed') return 'open'
  // A slot that the limit has stopped must not count against it.
  return workload.template?.spec.maxFailures === undefined ? 'failed' : 'skipped'
}

export function hasTooManyFailures({ template }: Workload, failed: number): boolean {
  return failed > (template?.spec.maxFailures ?? Number.POSITIVE_INFINITY)
}

/** How each slot of a job stands, given the result of its latest try. */
export function slotStates(workload: Workload, results: SlotResults): Map<string, SlotState> {
  const states = new Map<string, SlotState>()
  let failed = 0
  for (const [slot, result] of results) {
    const state = ownState(workload, slot, result)
    states.set(slot, state)
    if (state === 'failed') failed++
  }
  if (!hasTooManyFailures(workload, failed)) return states
  for (const [slot, state] of states) {
    if (state === 'open' && changeOf(workload, slot).mark !== 'named') states.set(slot, 'skipped')
  }
  return states
}

/** Whether it can end with slots that have no result. Only its owner can then tell that it has. */
export function mayEndEarly({ version, template }: Workload): boolean {
  return version.cancelled || template?.spec.maxFailures !== undefined || hasStoppedSlots(version)
}
