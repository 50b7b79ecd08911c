import { describeExit, reasonOf } from '../../model/exit.ts'
import { limits } from '../../model/limits.ts'
import type { Result } from '../../model/report.ts'
import { roundOf } from '../../model/workload.ts'
import { type SlotState, slotStates } from '../../protocol/slot-states.ts'
import { progressOf } from '../../protocol/tries.ts'
import { hasEnded } from '../plan.ts'
import type { Situation } from '../situation.ts'
import { failureOf, outcomeOfEnded } from './job-outcome.ts'
import type { Kind } from './kind.ts'

const known = new WeakMap<Situation['results'], Map<string, SlotState>>()

export function statesIn({ workload, results }: Situation): Map<string, SlotState> {
  const states = known.get(results) ?? slotStates(workload, results)
  known.set(results, states)
  return states
}

/** Why the slot is not to run, as what follows "was". */
function whyCancelled(situation: Situation, slot: string): string | undefined {
  const state = statesIn(situation).get(slot)
  if (state === 'cancelled') return 'cancelled'
  return state === 'skipped' ? 'cancelled when the job ended early' : undefined
}

/** `replicas` numbered slots or the combinations of `matrix`, each of which is tried until it succeeds or has no try left. */
export const job: Kind = {
  rollsOut: false,
  queues: true,
  slotIsNode: false,
  resultSlots: limits.replicas,

  slots: ({ results }) => ({ wanted: [...results.keys()] }),
  whyNoSlot: ({ workload }) =>
    workload.template.spec.matrix ? 'its combination is no longer in "matrix"' : 'the workload was scaled down',
  nameSlot: (label) => `slot ${label}`,

  progress(situation, slot, name) {
    const { workload, results } = situation
    const result = results.get(slot)
    const why = whyCancelled(situation, slot)
    if (why) return { state: 'cancelled', remark: { reason: 'Cancelled', message: `${name()} was ${why}` } }
    const state = progressOf(workload, result)
    if (typeof state !== 'string') return state
    const { node, exit, try: tries } = result as Result
    const reason = state === 'succeeded' ? 'Completed' : exit.reason === 'Exited' ? 'ExitCode' : reasonOf(exit)
    const message = `${name()} ${describeExit(exit)}${tries > 1 ? ` on try ${tries}` : ''}`
    return { state, node, remark: { reason, message } }
  },

  whyObsolete(situation, { round, slot }) {
    const { workload, results } = situation
    if (round < roundOf(workload)) return 'the job was restarted'
    if (round < roundOf(workload, slot)) return 'its slot was restarted'
    const why = whyCancelled(situation, slot)
    if (why) return `its slot was ${why}`
    // Its own result may have come by replication, ahead of its host's report.
    return typeof progressOf(workload, results.get(slot)) === 'string' ? 'its slot has finished' : undefined
  },
  wantsOnlyRoom: () => true,
  whyStaysInDrain: ({ name }) => `a job is left to finish. To stop it: berth cancel ${name}`,

  isFinished: (workload, results) => results().every((result) => typeof progressOf(workload, result) === 'string'),

  outcome(situation, { slots }, leaving) {
    if (situation.workload.version.cancelled) {
      return leaving === 0 ? { is: 'failed', remark: { reason: 'Cancelled', message: 'it was cancelled' } } : undefined
    }
    return slots.every(hasEnded) ? outcomeOfEnded(situation, slots) : undefined
  },
  degraded: (_, { slots }) => failureOf(slots),
}
