import { parseOrigin } from '../../model/workload.ts'
import type { Transaction } from '../../store/transaction.ts'
import type { PruningParts } from './parts.ts'

/** The tables of a controller and a host whose keys start with a uid, and that are not held in memory. */
const tablesByUid = ['visited', 'seat', 'job-result', 'earlier-run']

/**
 * Removes a prunable workload from this node, in one commit. Its closed decisions and instances, on which nothing rests
 * any more, follow by their age. `awaited` are the names whose count of incarnations a mark may be compared with.
 */
export async function removeWorkload(parts: PruningParts, uid: string, awaited: Set<string>): Promise<void> {
  const { store, records, catalog, results, controller, slicer } = parts
  const changes = await Promise.all([results.drop(uid), ...tablesByUid.map((name) => dropRows(parts, name, uid))])
  await slicer.run(() => {
    if (catalog.closings.stateOf(uid) !== 'prunable') return
    const tombstone = catalog.tombstone(uid)
    const origin = catalog.get(uid)?.origin ?? (tombstone && parseOrigin(tombstone.value.origin))
    store.commitUnder(store.fence(uid), (tx) => {
      // An earlier release knows no horizon, and would take the workload back.
      store.raiseFormat(tx)
      for (const change of changes) change(tx)
      controller?.forget(tx)
      for (const kind of ['claim', 'release'] as const) records.remove(tx, kind, uid)
      store.dropEpoch(tx, uid)
      catalog.prune(tx, uid, origin, origin !== undefined && awaited.has(origin.name))
      tx.log({ type: 'workload.pruned', workload: origin?.name, uid })
    })
  })
}

async function dropRows({ store }: PruningParts, name: string, uid: string): Promise<(tx: Transaction) => void> {
  const table = store.table(name)
  const rows = await table.scan({ prefix: uid })
  return (tx) => {
    for (const [key] of rows) table.delete(tx, key)
  }
}
