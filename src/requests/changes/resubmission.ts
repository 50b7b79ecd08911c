import type { Catalog } from '../../catalog/catalog.ts'
import { isKind, type Records, type SignedRecord } from '../../mesh/records.ts'
import type { Replication } from '../../mesh/replication.ts'
import type { Roster } from '../../mesh/roster.ts'
import { parseOrigin, uidOf } from '../../model/workload.ts'
import { belowHorizon } from '../../protocol/pruning.ts'
import type { Store } from '../../store/store.ts'
import { BerthError } from '../../util/errors.ts'
import type { TimeSlicer } from '../../util/time-slicer.ts'
import type { Authorizer } from '../authorizer.ts'
import type { RecordWriter } from '../record-writer.ts'

export interface ResubmissionComponents {
  store: Store
  records: Records
  roster: Roster
  replication: Replication
  catalog: Catalog
  writeSlicer: TimeSlicer
  authorizer: Authorizer
  writer: RecordWriter
}

/**
 * Takes the records that a token signed for a peer which was then lost. They are the same bytes whether or not that peer
 * stored them, so the change happens once. They are checked as those that a client offers are.
 */
export async function resubmit(
  { store, records, roster, replication, catalog, writeSlicer, authorizer, writer }: ResubmissionComponents,
  sealed: Uint8Array[],
): Promise<{ storedOn: number; peers: number }> {
  const { id, kind } = authorizer.self
  if (kind !== 'token') throw new BerthError('forbidden', 'only the holder of a token signs records of its own')
  store.requireRoom()
  await replication.refresh()
  const opened = await writeSlicer.map(sealed, (bytes) => {
    const record = records.open(bytes)
    if (record.signer !== id || (record.value.kind !== 'workload' && record.value.kind !== 'tombstone'))
      throw new BerthError('forbidden', 'only workloads and tombstones that this token has signed are taken')
    if (!records.wouldHold(record)) throw new BerthError('forbidden', 'the token may not make this change')
    if (mayBePruned(catalog, record)) {
      const why = 'the change is as old as workloads that have been pruned, and may have been made already'
      throw new BerthError('outcome-unknown', `${why}, so it is not made again. See: berth get`)
    }
    return record
  })
  const held = await writeSlicer.map(opened, (record) => !mayBePruned(catalog, record) && records.merge(record, false))
  if (held.includes(false))
    throw new BerthError('outcome-unknown', 'only a part of the change was taken. See: berth get')
  return { storedOn: await writer.replicate(sealed), peers: roster.peers.length }
}

function mayBePruned(catalog: Catalog, record: SignedRecord): boolean {
  if (!isKind(record, 'workload')) return false
  const uid = uidOf(record.value.origin)
  const known = catalog.get(uid)
  if (known) return known.hash !== record.hash && catalog.closings.isClosed(known)
  return !catalog.isGone(uid) && belowHorizon(parseOrigin(record.value.origin), catalog.closings.horizon)
}
