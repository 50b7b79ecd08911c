import { succeeded } from '../model/exit.ts'
import { combinationsOf } from '../model/matrix.ts'
import { parseOrigin, roundOf, uidOf } from '../model/workload.ts'
import type { MeshRecord } from '../wire/records.ts'
import type { Catalog } from './catalog.ts'
import type { Results } from './results.ts'

/**
 * Whether a record is of a job that has finished or is gone. A node that is far behind gets these last. It decides only
 * the order, so it may be wrong: it looks at two slots of a job, which may have thousands.
 */
export function isHistory(record: MeshRecord, catalog: Catalog, results: Results): boolean {
  if (record.kind === 'tombstone') {
    const { kind, scheduled } = parseOrigin(record.origin)
    return record.final && kind === 'job' && !scheduled
  }
  const uid = record.kind === 'workload' ? uidOf(record.origin) : 'uid' in record ? record.uid : undefined
  if (uid === undefined) return false
  const job = catalog.get(uid)
  if (!job) return catalog.isGone(uid)
  if (job.origin.kind !== 'job' || job.origin.scheduled || !job.template) return false
  const { spec } = job.template
  const slots = combinationsOf(spec)?.slots ?? ['0', String((spec.replicas ?? 1) - 1)]
  return [slots[0] ?? '', slots.at(-1) ?? ''].every((slot) => {
    const result = results.get(uid, slot)
    return result?.round === roundOf(job, slot) && (result.final === true || succeeded(result.exit))
  })
}
