import { beyondAuthor, describeBeyondAuthor } from '../../catalog/authors.ts'
import type { Catalog } from '../../catalog/catalog.ts'
import type { Results } from '../../catalog/results.ts'
import type { Records } from '../../mesh/records.ts'
import type { Replication } from '../../mesh/replication.ts'
import type { Roster } from '../../mesh/roster.ts'
import { covers } from '../../model/after.ts'
import { isPaused, nextVersion, previousRevision } from '../../model/revisions.ts'
import type { Spec } from '../../model/spec.ts'
import { type Move, volumesOf } from '../../model/volume-move.ts'
import {
  isReadable,
  type Origin,
  type ReadableWorkload,
  type Revision,
  uidOf,
  type Version,
} from '../../model/workload.ts'
import type { Transaction } from '../../store/transaction.ts'
import { BerthError } from '../../util/errors.ts'
import { canonicalJson, sha256 } from '../../util/hash.ts'
import type { RecordWriter } from '../record-writer.ts'

// A workload's `nodes` are fixed with its uid, so a move makes a new workload of the same name. The old one stays as it
// is until then, and one commit holds both its tombstone and its successor: no spec or archive is ever without a record.

export interface RemakeComponents {
  roster: Roster
  records: Records
  replication: Replication
  catalog: Catalog
  results: Results
  writer: RecordWriter
}

export interface Remade {
  name: string
  uid: string
  generation: number
}

/** Refuses a workload whose successor would lack data or could not start. Its spec may change while the move goes on. */
export function requireRemakable({ catalog, roster }: Pick<RemakeComponents, 'catalog' | 'roster'>, move: Move): void {
  const moved = new Set(volumesOf(move))
  for (const { uid, name } of move.workloads) {
    const workload = catalog.get(uid)
    if (!workload || !isReadable(workload) || catalog.tombstone(uid)) continue
    const { template, previous, origin, version } = workload
    if (catalog.get(uidOf(successorOf(version.origin, move)))) continue
    const refuse = (why: string): never => {
      throw new BerthError('conflict', `${name} ${why}`)
    }
    const outside = (spec: Spec | undefined): string | undefined =>
      Object.keys(spec?.volumes ?? {}).find((volume) => !moved.has(volume))
    const [added, earlier] = [outside(template.spec), isPaused(workload) && outside(previous?.spec)]
    const empty = `which is no part of the move and would be empty on ${roster.nameOf(move.to)}`
    if (added)
      refuse(`now names the volume "${added}", ${empty}. First apply it without that, or: berth rollback ${name}`)
    if (earlier) {
      refuse(
        `is paused at a stage, and its previous spec names the volume "${earlier}", ${empty}. First: berth promote ${name}`,
      )
    }
    const [beyond] = beyondAuthor(roster, workload, template)
    if (beyond) refuse(`could not start on another host: ${describeBeyondAuthor(roster, workload, template, beyond)}`)
    if (!template.spec.after) continue
    if (roster.thisNode.role !== 'peer')
      refuse('has "after", and only a peer can record that it need not wait again. Ask one')
    const hasFallback = previous && (!previous.spec.after || covers(catalog.releases.get(uid), previous.hash))
    if (origin.kind !== 'job' && hasFallback && catalog.releases.isHeld(workload)) {
      const remedy = `First let that roll out, or: berth rollback ${name}`
      refuse(`has an update that still waits for "after", and the spec that runs meanwhile would not move. ${remedy}`)
    }
  }
}

/** Makes the move's workloads anew on its target, unless that has been done or they have been deleted. */
export async function remakeWorkloads(components: RemakeComponents, move: Move, user?: string): Promise<Remade[]> {
  const { replication, catalog, writer } = components
  if (move.workloads.length === 0) return []
  await replication.refresh()
  const successors = move.workloads.map(({ name, uid, generation }) => {
    const origin = catalog.get(uid)?.version.origin ?? catalog.tombstone(uid)?.value.origin
    if (!origin || (catalog.get(uid)?.version.generation ?? generation) < generation) {
      throw new BerthError('unavailable', `this node has yet to hear the latest spec of ${name}`)
    }
    return { old: uid, origin: successorOf(origin, move) }
  })
  requireRemakable(components, move)
  await writer.write((tx) =>
    successors.flatMap(({ old, origin }) => {
      const workload = catalog.get(old)
      const made = catalog.get(uidOf(origin))
      // What an earlier try stored is offered again, in case no peer has it.
      if (made) return [made.sealed, ...(workload ? [bury(components, tx, workload.version.origin, user)] : [])]
      if (!workload || catalog.tombstone(old) || catalog.tombstone(uidOf(origin))) return []
      if (isReadable(workload)) return remake(components, tx, { workload, origin, move, user })
      throw new BerthError('conflict', `${workload.name} was applied by a later release. Go on from a node that has it`)
    }),
  )
  return successors.flatMap(({ origin }) => {
    const made = catalog.get(uidOf(origin))
    return made ? { name: made.name, uid: made.uid, generation: made.version.generation } : []
  })
}

/** Two nodes that finish one move at the same time make the same workload, and not two. */
function successorOf(json: string, { id, to, owner, time: movedAtMs }: Move): string {
  const old = JSON.parse(json) as Pick<Origin, 'incarnation' | 'scheduled' | 'time'>
  const incarnation = Math.min(old.incarnation + 1, Number.MAX_SAFE_INTEGER)
  // Its age decides who has a host name. But a schedule must not repeat a due time that this node has yet to hear of.
  const time = old.scheduled ? movedAtMs : old.time
  return canonicalJson({ ...old, nodes: [to], owner, time, incarnation, nonce: sha256(id + json).slice(0, 32) })
}

function remake(
  components: RemakeComponents,
  tx: Transaction,
  { workload, origin, move, user }: { workload: ReadableWorkload; origin: string; move: Move; user?: string },
): Uint8Array[] {
  const { roster, records } = components
  const { version } = workload
  const pinned = ({ spec }: Revision): string => canonicalJson({ ...JSON.parse(spec), nodes: [roster.nameOf(move.to)] })
  // With a previous spec, a slow first start would count as a failed update, and older code would get the data.
  const previous = isPaused(workload) ? previousRevision(workload) : undefined
  const next = nextVersion(workload, 'move', user, {
    origin,
    spec: pinned(version),
    previous: previous && { ...previous, spec: pinned(previous) },
    rolledBack: undefined,
    forgets: roster.out,
  })
  return [
    // First, so that no peer sees the workload without them.
    ...keepResults(components, tx, workload, uidOf(origin)),
    ...keepRelease(components, tx, workload, next),
    records.sign(tx, { kind: 'workload', ...next }).sealed,
    bury(components, tx, version.origin, user),
  ]
}

/** So that a job that has run, such as a migration, does not run again. */
function keepResults(components: RemakeComponents, tx: Transaction, old: ReadableWorkload, uid: string): Uint8Array[] {
  const { roster, records, results } = components
  if (old.origin.kind !== 'job') return []
  if (roster.thisNode.role !== 'peer') {
    throw new BerthError('forbidden', `only a peer can keep the results of the job ${old.name}. Go on from one`)
  }
  const { dues, through, round, zone } = results.decided(old.uid)
  const kept = results.slotsOf(old).flatMap((slot) => results.get(old.uid, slot) ?? [])
  return [
    ...kept.map((result) => records.sign(tx, { ...result, kind: 'result', uid }).sealed),
    ...(through > 0 ? [records.sign(tx, { kind: 'dues', uid, dues, through, round, zone }).sealed] : []),
  ]
}

/** So that a spec that `after` has let start does not wait again, for what may have changed or gone since. */
function keepRelease(
  { catalog, records }: RemakeComponents,
  tx: Transaction,
  old: ReadableWorkload,
  { origin, generation }: Version,
): Uint8Array[] {
  const { name, template } = old
  if (!template.spec.after || catalog.releases.isHeld(old)) return []
  const previous =
    old.previous && covers(catalog.releases.get(old.uid), old.previous.hash) ? old.previous.hash : undefined
  const release = { uid: uidOf(origin), name, seq: 1, generation, template: template.hash, previous }
  return [records.sign(tx, { kind: 'release', ...release }).sealed]
}

/** It is final at once, since the only host of that workload has stopped it and refuses it for good. */
function bury({ records }: RemakeComponents, tx: Transaction, origin: string, user: string | undefined): Uint8Array {
  return records.sign(tx, { kind: 'tombstone', origin, final: true, reason: 'it was moved', user }).sealed
}

/** After a cancel. A new generation makes the owner try a host at once that has been refusing. */
export async function reviveWorkloads(
  { catalog, records, writer }: RemakeComponents,
  move: Move,
  user?: string,
): Promise<void> {
  const left = move.workloads.flatMap(({ uid }) => (catalog.tombstone(uid) ? [] : (catalog.get(uid) ?? [])))
  const versions = left.filter(isReadable).map((workload) => nextVersion(workload, 'move', user, {}))
  if (versions.length === 0) return
  await writer.write((tx) => versions.map((version) => records.sign(tx, { kind: 'workload', ...version }).sealed))
}
