import { canonicalJson } from '../util/hash.ts'
import { type Authorship, claimOf, readAuthor } from './author.ts'
import type { NodeId } from './node.ts'
import { carrySlotChanges } from './slot-changes.ts'
import type { Spec } from './spec.ts'
import { templateHash } from './template-hash.ts'
import {
  type ReadableWorkload,
  type Revision,
  readTemplate,
  revisionsOf,
  type Version,
  type Workload,
} from './workload.ts'

// The next generation of a workload, for each way of changing it.

/** Each spec keeps its author, unless `fields` has another. */
export function nextVersion(
  workload: ReadableWorkload,
  change: string,
  user: string | undefined,
  fields: Partial<Version>,
): Version {
  const { origin, forgets, suspended, cancelled, promoted, rolledBack, runAt, rewind, marks } = workload.version
  const kept = { origin, forgets, suspended, cancelled, promoted, rolledBack, runAt, rewind, marks }
  const { generation, ...revision } = currentRevision(workload)
  const previous = previousRevision(workload)
  const next = { ...kept, ...revision, previous, generation: generation + 1, change, user, ...fields }
  const spec = workload.origin.kind === 'job' && !fields.slots ? readTemplate(next)?.spec : undefined
  return spec ? { ...next, slots: carrySlotChanges(workload, spec, next.restarts) } : next
}

/**
 * Release 0.1 stored `cpu: "2"` as text, which is part of the template's hash. Where the amount is still the same the
 * stored form is kept, so that the same file, applied again, replaces no instance.
 */
export function withStoredAmounts(spec: Spec, { resources: stored }: Spec): Spec {
  const same = (['cpu', 'memory'] as const).flatMap((kind) =>
    typeof stored?.[kind] === 'string' && Number(stored[kind]) === spec.resources?.[kind] ? [[kind, stored[kind]]] : [],
  )
  return same.length === 0 ? spec : { ...spec, resources: { ...spec.resources, ...Object.fromEntries(same) } }
}

export function isPaused({ version, template, previous }: ReadableWorkload): boolean {
  return previous !== undefined && version.promoted < (template.spec.update.stages?.length ?? 0)
}

/**
 * With another spec or count of restarts. If that takes new instances, a roll-out begins at its first stage.
 * `isHeld`: the present template still waits for `after`.
 */
export function revised(
  workload: ReadableWorkload,
  change: string,
  user: string | undefined,
  revision: Revision,
  isHeld: boolean,
): Version {
  const { version, template } = workload
  const next = readTemplate(revision)
  if (next?.hash === template.hash) {
    // Stages that are added later must not send nodes back to the previous spec.
    return nextVersion(workload, change, user, {
      ...revision,
      promoted: isPaused(workload) ? version.promoted : allStages,
    })
  }
  // A spec whose roll-out never began, or never left its stages, is not one to fail over with or roll back to.
  const neverRan = isHeld && workload.origin.kind !== 'job' && version.previous !== undefined
  const previous = isPaused(workload) || neverRan ? previousRevision(workload) : currentRevision(workload)
  return nextVersion(workload, change, user, { ...revision, previous, promoted: 0, rolledBack: undefined })
}

/** Back to an earlier spec on every node at once, with as many replicas as there are now. */
export function rolledBack(workload: ReadableWorkload, to: Revision, user: string | undefined, why: string): Version {
  const { version, template } = workload
  const earlier = JSON.parse(to.spec) as Spec
  const spec = canonicalJson({ ...earlier, replicas: earlier.matrix ? 1 : template.spec.replicas })
  return nextVersion(workload, 'rollback', user, {
    spec,
    // A job's round is its count of restarts, so for a job that count must not go down.
    restarts: workload.origin.kind === 'job' ? version.restarts + Number(runsAgain(workload, earlier)) : to.restarts,
    author: to.author,
    seed: to.seed ?? version.seed,
    statement: to.statement,
    previous: currentRevision(workload),
    promoted: allStages,
    rolledBack: why.slice(0, 2000),
  })
}

/** Whether the spec is a new template of a job that runs once for each. */
export function runsAgain({ version, template }: ReadableWorkload, spec: Spec): boolean {
  return spec.rerun === 'on-change' && templateHash(spec, version.restarts) !== template.hash
}

/** The revision as another key can carry it into a later generation. */
function withProof<R extends Revision>({ version, sealed }: Workload, revision: R): R & { author: Authorship } {
  return { ...revision, author: { ...claimOf(version, revision), proof: revision.author?.proof ?? sealed } }
}

export function currentRevision(workload: Workload): Revision & { generation: number } {
  const { spec, restarts, generation, author, seed, statement } = withProof(workload, workload.version)
  return { spec, restarts, generation, author, seed, statement }
}

export function previousRevision(workload: Workload): Version['previous'] {
  return workload.version.previous && withProof(workload, workload.version.previous)
}

/** A key that has written every spec of a version proves that by signing it. */
export function withoutOwnProofs(version: Version, signer: NodeId): Version {
  if (revisionsOf(version).some((revision) => readAuthor(version, revision, signer).id !== signer)) return version
  const plain = <R extends Revision>(revision: R): R =>
    revision.author ? { ...revision, author: claimOf(version, revision) } : revision
  return { ...plain(version), previous: version.previous && plain(version.previous) }
}

const allStages = 1000
