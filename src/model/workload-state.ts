import { listSome } from '../util/list-some.ts'
import type { Condition, ConditionType, Counts, Coverage, Details } from './conditions.ts'
import type { WorkloadView } from './views.ts'

// What a workload's status means, for the CLI and the dashboard alike. It imports no schema, so that both load quickly.

type Observed = Pick<WorkloadView, 'generation' | 'status'>

/** Whether the status is about the present spec. */
export function isCurrent({ generation, status }: Observed): boolean {
  return status.observedGeneration === generation
}

export function conditionIn({ status }: Observed, type: ConditionType): Condition | undefined {
  return status.conditions.find((condition) => condition.type === type)
}

/** The condition, if it is true of the present spec. */
export function trueCondition(view: Observed, type: ConditionType): Condition | undefined {
  const condition = conditionIn(view, type)
  return isCurrent(view) && condition?.status === 'True' ? condition : undefined
}

export function runsOnce({ spec }: WorkloadView): boolean {
  return spec.kind === 'job' && spec.schedule === undefined
}

/** `Complete` or `Failed`, once every slot of a job has ended. */
export function endOf(view: Observed): Condition | undefined {
  return view.status.slots.wanted === 0 ? (trueCondition(view, 'Complete') ?? trueCondition(view, 'Failed')) : undefined
}

/** A status that an earlier release wrote has no `Finished`, which follows from `Complete` and `Failed`. */
export function withFinished(status: Observed['status']): Observed['status'] {
  const view = { generation: status.observedGeneration, status }
  const complete = conditionIn(view, 'Complete')
  if (!complete || conditionIn(view, 'Finished')) return status
  const unfinished = complete.status === 'True' ? { ...complete, status: 'False' as const } : complete
  return { ...status, conditions: [...status.conditions, { ...(endOf(view) ?? unfinished), type: 'Finished' }] }
}

/** Its progress, with the remedy if there is one. The `Progressing` condition always carries that. */
export function progressRemark(view: WorkloadView): { reason: string; message: string } {
  const { reason = 'Unknown', message = '', status } = conditionIn(view, 'Progressing') ?? {}
  if (isCurrent(view) || status === 'Unknown') return { reason, message }
  return { reason: 'Pending', message: `its owner ${view.owner} has yet to act on generation ${view.generation}` }
}

export function describeProgress(view: WorkloadView): string {
  const { reason, message } = progressRemark(view)
  return `${reason}: ${message}`
}

export function describeHealth({ wanted, healthy, updated }: Counts, generations: Details['generations']): string {
  const [present, ...earlier] = generations ?? []
  if (!present || earlier.length === 0) {
    return `${healthy} of ${wanted} healthy${updated < healthy ? `, ${updated} up to date` : ''}`
  }
  const others = earlier.map((other) => `${other.healthy} in generation ${other.generation}`)
  return `${present.healthy} of ${wanted} healthy in generation ${present.generation}, and ${others.join(' and ')}`
}

export function describeMatrix(matrix: Record<string, string[]>): string {
  return Object.entries(matrix)
    .map(([name, values]) => `${name}: ${listSome(values, 6)}`)
    .join('; ')
}

export function slotTotal({ wanted, succeeded, failed, cancelled = 0 }: Counts): number {
  return wanted + succeeded + failed + cancelled
}

export function describeSlots(view: WorkloadView): string {
  const { slots, generations } = view.status
  const { wanted, healthy, succeeded, failed, cancelled = 0 } = slots
  if (view.spec.kind !== 'job') return describeHealth(slots, generations)
  const counts = Object.entries({ failed, cancelled, running: healthy, waiting: wanted - healthy })
  const rest = counts.flatMap(([word, count]) => (count > 0 ? [`, ${count} ${word}`] : []))
  return `${succeeded} of ${slotTotal(slots)} succeeded${rest.join('')}`
}

/** A line for each list of nodes that a roll-out has gone past. */
export function describePassed(coverage: Coverage | undefined): string[] {
  return (['failed', 'offline', 'cordoned'] as const).flatMap((why) => {
    const { count, names } = coverage?.[why] ?? { count: 0, names: [] }
    const more = count > names.length ? ` and ${count - names.length} more` : ''
    return count > 0 ? [`${count} ${why}: ${names.join(', ')}${more}`] : []
  })
}

/** For a table: a job's slots that have succeeded, or a service's that are healthy and of the present spec. */
export function slotFraction(view: WorkloadView): string {
  const { wanted, healthy, updated, succeeded, failed } = view.status.slots
  if (runsOnce(view))
    return `${succeeded}/${slotTotal(view.status.slots)}${failed > 0 && wanted > 0 ? ` (${failed} failed)` : ''}`
  return `${updated}/${wanted}${healthy > updated ? ` (+${healthy - updated} old)` : ''}`
}

/** A colour, and in the dashboard a shape for those who cannot tell colours apart. */
export type Tone = 'good' | 'busy' | 'warn' | 'bad' | 'idle'

export interface State {
  tone: Tone
  word: string
  /** With the cause and the remedy, if anything is wrong. */
  message: string
}

/** The workload in one word. Its tone is `good` only while all that was asked for is happening. */
export function stateOf(view: WorkloadView): State {
  const { reason, message } = progressRemark(view)
  const degraded = trueCondition(view, 'Degraded')
  const is = (tone: Tone, word: string): State => ({
    tone: degraded ? (degraded.reason === 'Unsettled' ? 'warn' : 'bad') : tone,
    word,
    message: degraded && reason !== 'Paused' ? degraded.message : message,
  })
  if (view.deleting) return is('busy', 'Deleting')
  if (trueCondition(view, 'Complete')) return is('idle', 'Complete')
  if (trueCondition(view, 'Suspended')) return is('idle', 'Suspended')
  if (trueCondition(view, 'Failed') && endOf(view))
    return is('bad', ['Cancelled', 'NotRun', 'TooManyFailures'].includes(reason) ? reason : 'Failed')
  if (runsOnce(view) && isCurrent(view) && view.status.slots.healthy > 0) return is('busy', 'Running')
  if (reason === 'Paused') return is('warn', reason)
  if (reason !== 'Reconciled') return is(reason === 'OwnerAway' ? 'warn' : 'busy', reason)
  return is('good', degraded?.reason ?? (view.spec.schedule ? 'Scheduled' : 'Ready'))
}
