import type { Catalog } from '../../catalog/catalog.ts'
import type { Results } from '../../catalog/results.ts'
import type { Directory } from '../../mesh/directory.ts'
import type { Roster } from '../../mesh/roster.ts'
import { contentOf } from '../../model/author.ts'
import { requireFeature } from '../../model/features.ts'
import { isPaused, nextVersion, previousRevision, revised, rolledBack } from '../../model/revisions.ts'
import { parseSpec } from '../../model/spec-rules.ts'
import type { WorkloadView } from '../../model/views.ts'
import type { ReadableWorkload, Revision, Version } from '../../model/workload.ts'
import { describeProgress, isCurrent, trueCondition } from '../../model/workload-state.ts'
import { progressOf } from '../../protocol/tries.ts'
import { BerthError } from '../../util/errors.ts'
import { canonicalJson } from '../../util/hash.ts'
import type { SlotsChange } from './slot-verbs.ts'
import { type Draft, unchanged, updated } from './version-builder.ts'

// The generation that each command other than `apply` makes of a workload.

export type Change =
  | { do: 'scale'; replicas: number }
  | { do: 'promote'; force?: boolean }
  | { do: 'rollback'; to?: number }
  | { do: 'suspend' | 'resume' }
  | SlotsChange

export interface VerbComponents {
  roster: Roster
  directory: Directory
  catalog: Catalog
  results: Results
}

export interface Request {
  workload: ReadableWorkload
  change: Change
  user: string | undefined
  /** With its status, if `dependsOnStatus`. */
  view?: WorkloadView
  /** By the clock of a schedule's owner, if that has answered. */
  wallMs: number
  /** The spec that `rollback` is to go back to, if it names a generation. */
  earlier?: Revision
}

export function dependsOnStatus({ origin }: ReadableWorkload, change: Change): boolean {
  return change.do === 'promote'
    ? !change.force
    : origin.scheduled && (change.do === 'resume' || change.do === 'restart')
}

export function draftChange(components: VerbComponents, request: Request): Draft {
  const { workload, change } = request
  const version = nextGeneration(components, request)
  if (!version) return unchanged(workload)
  return {
    ...updated(workload, version),
    warnings: change.do === 'restart' ? restartWarnings(components, workload) : [],
  }
}

/** None if the workload is that way already. */
function nextGeneration(components: VerbComponents, request: Request): Version | undefined {
  const { workload, change, user } = request
  const { name, origin, version, template } = workload
  const next = (fields: Partial<Version>): Version => nextVersion(workload, change.do, user, fields)
  switch (change.do) {
    case 'scale': {
      const { replicas } = parseSpec({ ...template.spec, replicas: change.replicas })
      // The rest stays as its author wrote it.
      const spec = canonicalJson({ ...JSON.parse(version.spec), replicas })
      return spec === version.spec ? undefined : next({ spec })
    }
    case 'restart': {
      const revision = { spec: version.spec, restarts: version.restarts + 1 }
      const restarted = revised(workload, 'restart', user, revision, components.catalog.releases.isHeld(workload))
      const runsNow = origin.scheduled && !version.suspended
      return {
        ...restarted,
        forgets: components.roster.out,
        cancelled: false,
        ...(runsNow && runNow(components, request)),
      }
    }
    case 'promote':
      if (!isPaused(workload)) throw new BerthError('conflict', `${name} has no stage that waits to be promoted`)
      if (!change.force) requireTriedStage(request)
      return next({ promoted: version.promoted + 1 })
    case 'rollback': {
      const { earlier } = request
      if (earlier && contentOf(earlier) === contentOf(version)) return undefined
      if (earlier) return rolledBack(workload, earlier, user, 'it was asked for')
      const previous = previousRevision(workload)
      if (!previous || !workload.previous)
        throw new BerthError(
          'conflict',
          `${name} ${version.rolledBack ? 'has been rolled back already, and ' : ''}has no earlier spec to go back to`,
        )
      return rolledBack(workload, previous, user, 'it was asked for')
    }
    case 'suspend':
      return version.suspended ? undefined : next({ suspended: true, runAt: undefined })
    case 'resume': {
      if (version.suspended || (version.cancelled && origin.scheduled)) {
        return next({ suspended: false, cancelled: version.cancelled && !origin.scheduled })
      }
      const rewind = rewindOf(components, request)
      return rewind && next({ rewind, runAt: undefined })
    }
    case 'cancel':
      if (origin.kind !== 'job')
        throw new BerthError('invalid', `${name} is not a job. To stop it: berth suspend ${name}`)
      return version.cancelled ? undefined : next({ cancelled: true, runAt: undefined })
  }
}

function requireTriedStage({ workload: { name, version }, view }: Request): void {
  const known = view?.generation === version.generation && isCurrent(view)
  // An owner of release 0.1 counts only all stages together.
  if (known && (view.status.stage?.updated ?? view.status.slots.updated) > 0) return
  const why = known ? 'no node of it runs the new spec healthily' : 'its status is not known yet'
  throw new BerthError(
    'conflict',
    `${name} has not passed stage ${version.promoted + 1}: ${why}${view ? ` (${describeProgress(view)})` : ''}. ` +
      `To go on all the same: berth promote ${name} --force`,
  )
}

/** Any peer may come to own the schedule, and an earlier release would ignore the field. */
function requireScheduleControl({ roster, directory }: VerbComponents, what: string): void {
  requireFeature('schedule-control', roster.peers, (node) => directory.facts(node), what)
}

/** An extra due time: now, or just after the last run if that was by a clock a little ahead. It is odd, so no regular one is the same. */
function runNow(components: VerbComponents, request: Request): Pick<Version, 'runAt' | 'rewind'> {
  const { uid, name, version } = request.workload
  requireScheduleControl(components, `running ${name} now`)
  const rewind = rewindOf(components, request)
  const lastMs = rewind ? 0 : (components.results.decided(uid).dues.at(-1) ?? 0)
  const atMs = Math.max(request.wallMs, lastMs + 2)
  return { runAt: 2 * Math.floor(atMs / 2) + 1, rewind: rewind ?? version.rewind }
}

/** For a schedule that waits for a time to which a wrong clock has brought it. Only its owner can tell. */
function rewindOf(
  components: VerbComponents,
  { workload: { name, version }, view, wallMs }: Request,
): Version['rewind'] {
  const degraded = view?.generation === version.generation ? trueCondition(view, 'Degraded') : undefined
  if (degraded?.reason !== 'ClockSetBack') return undefined
  requireScheduleControl(components, `letting ${name} go on from now`)
  return { round: version.generation + 1, atMs: wallMs }
}

function restartWarnings({ results }: VerbComponents, workload: ReadableWorkload): string[] {
  const { uid, name, origin, version, template } = workload
  if (version.suspended) return [`${name} stays suspended, and nothing starts. To go on: berth resume ${name}`]
  if (!origin.scheduled || template.spec.overlap === 'allow') return []
  const last = results.slotsOf(workload).at(-1)
  const busy = last !== undefined && typeof progressOf(workload, results.get(uid, last)) !== 'string'
  return busy ? [`${name} has a run that has not ended. With "overlap: skip" the new one starts after that`] : []
}
