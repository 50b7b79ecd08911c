import type { Remark, Summary } from '../../model/conditions.ts'
import { roundOf } from '../../model/workload.ts'
import { hasTooManyFailures } from '../../protocol/slot-states.ts'
import type { SlotPlan } from '../plan.ts'
import type { Situation } from '../situation.ts'

export function failureOf(slots: SlotPlan[]): Remark | undefined {
  const failed = slots.filter(({ state }) => state === 'failed')
  const [first] = failed
  if (!first || slots.length === 1) return first?.remark
  return { ...first.remark, message: `${first.remark.message} (${failed.length} of ${slots.length} failed)` }
}

/** Why not every slot has succeeded, once all have ended. */
function shortfallOf({ workload }: Situation, slots: SlotPlan[]): Remark | undefined {
  const count = (wanted: SlotPlan['state']): number => slots.filter(({ state }) => state === wanted).length
  const [failure, cancelled] = [failureOf(slots), count('cancelled')]
  if (cancelled === 0) return failure
  const others = `${cancelled} ${cancelled === 1 ? 'was' : 'were'} cancelled`
  if (!failure)
    return { reason: 'Cancelled', message: `${count('succeeded')} of ${slots.length} succeeded, and ${others}` }
  if (!hasTooManyFailures(workload, count('failed')))
    return { ...failure, message: `${failure.message}, and ${others}` }
  const why = `it ended early, since "maxFailures" is ${workload.template.spec.maxFailures}`
  const remedy = `To go on: berth restart ${workload.name} --failed`
  return { reason: 'TooManyFailures', message: `${why}: ${failure.message}, and ${others}. ${remedy}` }
}

/** A change does not run a job again, so its results may be those of an earlier spec. They are never given as this one's. */
export function outcomeOfEnded(situation: Situation, slots: SlotPlan[]): Summary['state'] {
  const { workload, results } = situation
  const { name, version, template } = workload
  const all = [...results].flatMap(([slot, result]) =>
    result && result.round >= roundOf(workload, slot) ? result : [],
  )
  const earlier = all.filter((result) => (result.template ?? template.hash) !== template.hash)
  const ranIn = all.reduce((latest, { generation = version.generation }) => Math.max(latest, generation), 0)
  const failure = shortfallOf(situation, slots)
  const { reason, message } = failure ?? {
    reason: 'Completed',
    message: `${slots.length} of ${slots.length} succeeded`,
  }
  if (earlier.length > 0 && earlier.length === all.length) {
    const notRun = `generation ${version.generation} was not run, since the job ran as generation ${ranIn} (${message})`
    const isPartial = failure && slots.length > 1 && reason !== 'TooManyFailures'
    const some = isPartial && reason !== 'Cancelled' ? ', with --failed for only the slots that failed' : ''
    const remedy = `${reason === 'TooManyFailures' ? 'To run all of it' : 'To run it'}: berth restart ${name}${some}`
    return { is: 'failed', remark: { reason: 'NotRun', message: `${notRun}. ${remedy}` } }
  }
  const isOlder = version.change === 'apply' && all.length > 0 && ranIn < version.generation
  const when =
    earlier.length > 0 ? `; ${earlier.length} ran an earlier spec` : isOlder ? `, in generation ${ranIn}` : ''
  // A remedy ends with its command.
  const said = reason === 'TooManyFailures' ? message : message + when
  return { is: failure ? 'failed' : 'complete', remark: { reason, message: said } }
}
