import { workloadKinds } from '../../catalog/closings.ts'
import { runsOnce } from '../../catalog/workload-index.ts'
import { limits } from '../../model/limits.ts'
import { type Origin, parseOrigin } from '../../model/workload.ts'
import type { RecordKind } from '../../wire/records.ts'
import type { Candidate } from './agreement.ts'
import type { PruningParts } from './parts.ts'

/** Every version beats it, so a member that has one does not agree, and none is refused for it. */
const noVersion = { generation: 0, hash: '0'.repeat(64) }

/**
 * The deleted workloads and finished jobs of which this peer has stored nothing since number `last` of its work feed, in
 * pages. A job that `awaited` names is left out, since a workload would wait for it for ever.
 */
export async function* candidatesOf(
  parts: PruningParts,
  last: number,
  awaited: Set<string>,
): AsyncGenerator<Candidate[]> {
  const { records, catalog, unfinishedJobs, slicer } = parts
  let unfinished: Set<string> | undefined
  const isOver = async ({ uid, version, origin }: Candidate): Promise<boolean> => {
    if (!origin) return true
    if (isPostdated(parts, origin)) return false
    // A client would count the name's incarnations anew, and the next would never reach the mark of the one that waits.
    if (!version) return !awaited.has(origin.name) || catalog.nextIncarnation(origin.name) > origin.incarnation + 1
    if (awaited.has(origin.name) || (await records.lastSeq('result', `${uid}/`)) > last) return false
    unfinished ??= new Set((await unfinishedJobs.find()).map((job) => job.uid))
    return !unfinished.has(uid)
  }
  const page: Candidate[] = []
  for (let after: number | undefined = 0; after !== undefined; ) {
    const rows = await records.paths('work', after, last)
    after = rows.length === limits.page ? rows.at(-1)?.[0] : undefined
    for (const candidate of await slicer.map(rows, ([seq, path]) => candidateAt(parts, seq, path))) {
      if (candidate && (await isOver(candidate))) page.push(candidate)
      if (page.length === limits.page) yield page.splice(0)
    }
  }
  if (page.length > 0) yield page
}

/** A scoped client may write any time in an origin, and must not carry the horizon of the whole mesh into the future. */
function isPostdated({ env, roster }: PruningParts, { name, time }: Origin): boolean {
  return time > env.clock.wall() && roster.scopes.some((scope) => name.startsWith(scope))
}

function candidateAt({ records, catalog }: PruningParts, seq: number, path: string): Candidate | undefined {
  const [kind, uid = ''] = path.split('/')
  if (!workloadKinds.includes(kind as RecordKind)) return undefined
  if (records.item(path)?.seq !== seq || catalog.closings.stateOf(uid) === 'prunable') return undefined
  const tombstone = catalog.tombstone(uid)?.value
  if (kind === 'tombstone') return tombstone?.final ? { uid, origin: parseOrigin(tombstone.origin) } : undefined
  const job = catalog.get(uid)
  // A peer that joins while a job is being pruned may get its result or claim, and never its version.
  if (kind !== 'workload') return job || tombstone ? undefined : { uid, version: noVersion }
  if (!job?.template || tombstone || !runsOnce(job.origin)) return undefined
  return { uid, origin: job.origin, version: { generation: job.version.generation, hash: job.hash } }
}
