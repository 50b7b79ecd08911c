import { describeCycle, hasReached } from '../model/after.ts'
import type { Remark, Status } from '../model/conditions.ts'
import type { Result } from '../model/report.ts'
import { isReadable, type Mark, type ReadableWorkload, type Template, type Workload } from '../model/workload.ts'
import { conditionIn, isCurrent, trueCondition } from '../model/workload-state.ts'
import { type SlotResults, slotStates } from '../protocol/slot-states.ts'

// Whether the workloads that `after` names let a template start.

/** What a peer knows of one of them. */
export interface Dependency {
  name: string
  workload?: Workload
  deleting: boolean
  /** Only a job that is closed for pruning has the name, and that counts as none. */
  closed?: boolean
  /** What the author of the waiting spec knew of it, or applied along with that. */
  mark?: Mark
  /** The last incarnation of its name that this peer has heard of, or 0. */
  incarnation: number
  /** Of a job, one for each slot. */
  results: SlotResults
  /** From the peer that acts for it, if that has lately said. */
  status?: Status
}

const reasons = ['DependencyFailed', 'DependencyBlocked', 'Waiting'] as const

/** Why the present template may not start yet. */
export interface Hold extends Remark {
  /** `DependencyBlocked` is trouble that may pass, and `DependencyFailed` takes a user. */
  reason: (typeof reasons)[number]
  /** What runs meanwhile: the previous template, if that was released. */
  fallback?: Template
}

type Cause = [reason: Hold['reason'], predicate: string]

const namesShown = 5

/** `cycle` is one that leads back to the waiting workload. */
export function holdOf(dependencies: Dependency[], cycle: () => string[] | undefined): Hold | undefined {
  const unmet = dependencies.flatMap((dependency) => {
    const cause = causeOf(dependency)
    return cause ? [{ name: dependency.name, reason: cause[0], predicate: cause[1] }] : []
  })
  const [first, ...others] = unmet.sort((a, b) => reasons.indexOf(a.reason) - reasons.indexOf(b.reason))
  if (!first) return undefined
  // Two users may each have applied a part of one.
  const circular = cycle()
  if (circular && unmet.some(({ name }) => name === circular[1]))
    return { reason: 'DependencyFailed', message: describeCycle(circular) }
  const shown = others.slice(0, namesShown).map(({ name }) => name)
  const more = others.length > namesShown ? ` and ${others.length - namesShown} more` : ''
  const also = others.length > 0 ? ` (and for ${shown.join(', ')}${more})` : ''
  return { reason: first.reason, message: `it waits for ${first.name}${also}, which ${first.predicate}` }
}

export function notKnownYet(generation: number): string {
  return `is not known here in generation ${generation} yet. If that stays so, apply both again`
}

function causeOf(dependency: Dependency): Cause | undefined {
  const { name, workload, mark, incarnation, deleting, closed } = dependency
  if (closed) return ['DependencyBlocked', 'is past retain.jobs on a peer. Apply it again, or take it out of "after"']
  if (mark && (workload ? !hasReached(workload, mark) : incarnation < mark.incarnation)) {
    return ['Waiting', notKnownYet(mark.generation)]
  }
  if (!workload || deleting) {
    return [
      'DependencyBlocked',
      `${deleting ? 'is being deleted' : 'does not exist'}. Apply it, or take it out of "after"`,
    ]
  }
  if (!isReadable(workload)) return ['DependencyBlocked', 'was applied by a later release. Upgrade the peers']
  if (workload.origin.scheduled)
    return ['DependencyFailed', 'has a schedule, and so is never complete. Take it out of "after"']
  const isJob = workload.origin.kind === 'job'
  const ended = isJob ? endOfJob(workload, dependency.results) : undefined
  if (ended) return ended === 'complete' ? undefined : ['DependencyFailed', ended.predicate]
  if (workload.version.suspended) return ['DependencyFailed', `is suspended. To go on: berth resume ${name}`]
  return causeInStatus(workload, dependency.status)
}

/** A job is judged by its results, which are replicated and say what they ran. */
function endOfJob(
  job: ReadableWorkload,
  results: Dependency['results'],
): 'complete' | { predicate: string } | undefined {
  const { name, version, template } = job
  const again = `To run it again: berth restart ${name}`
  const slots = [...slotStates(job, results).values()]
  if (version.cancelled) return { predicate: `was cancelled. ${again}` }
  if (slots.includes('failed')) return { predicate: `has failed. See: berth logs ${name}. ${again}` }
  if (slots.includes('cancelled') || slots.includes('skipped')) return { predicate: `has a cancelled slot. ${again}` }
  if (slots.includes('open')) return undefined
  // A result of release 0.1 does not say, but then a job with no previous template has had only one.
  const ranPresent = (result: Result | undefined): boolean =>
    result?.template === undefined ? !version.previous : result.template === template.hash
  return [...results.values()].every(ranPresent) ? 'complete' : { predicate: `was changed after it ran. ${again}` }
}

/** It gives only the other's reason, since its message may be of a chain of any length, or of another scope. */
function causeInStatus({ name, origin, version }: ReadableWorkload, status: Status | undefined): Cause | undefined {
  const unmet = `is not ${origin.kind === 'job' ? 'complete' : 'ready'}`
  const view = status && { generation: version.generation, status }
  if (!view || !isCurrent(view)) return ['Waiting', `${unmet} yet`]
  const { wanted, updated } = view.status.slots
  if (origin.kind !== 'job' && trueCondition(view, 'Ready') && updated >= wanted) return undefined
  const degraded = trueCondition(view, 'Degraded')
  const { reason = '' } = conditionIn(view, 'Progressing') ?? {}
  if (reason === 'Paused') return ['Waiting', `is paused at a stage. To go on: berth promote ${name}`]
  // While it waits itself, the trouble of its old copies says nothing of its present template.
  if (!degraded || reason === 'Waiting') return ['Waiting', `${unmet} yet`]
  const hasFailed = ['DeadlineExceeded', 'DependencyFailed'].includes(degraded.reason)
  return [hasFailed ? 'DependencyFailed' : 'DependencyBlocked', `${unmet} (${degraded.reason}). See: berth get ${name}`]
}
