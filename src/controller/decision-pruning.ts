import type { Catalog } from '../catalog/catalog.ts'
import type { Results } from '../catalog/results.ts'
import type { Decision } from '../protocol/decision.ts'
import type { Store } from '../store/store.ts'
import type { TimeSlicer } from '../util/time-slicer.ts'
import type { Decisions } from './decisions.ts'

export interface DecisionPruningParts {
  store: Store
  catalog: Catalog
  results: Results
  decisions: Decisions
  slicer: TimeSlicer
}

/**
 * Removes the decisions that closed before entry `before` of this node's log, if their workload is gone or is a schedule
 * whose history they have left. No rule rests on a closed decision: its outcome is in the result.
 */
export async function pruneDecisions(parts: DecisionPruningParts, before: number): Promise<void> {
  const { store, catalog, results, decisions, slicer } = parts
  const isPast = ({ uid, slot }: Decision): boolean => {
    const workload = catalog.get(uid)
    return !workload || (workload.origin.scheduled && !results.slotsOf(workload).includes(slot))
  }
  for await (const ids of decisions.closedBefore(before)) {
    const found = await slicer.map(ids, (id) => [decisions.find(id) ?? []].flat().filter(isPast))
    const past = found.flat()
    if (past.length === 0) continue
    store.commit((tx) => {
      for (const decision of past) decisions.remove(tx, decision)
      tx.log({ type: 'decisions.pruned', count: past.length })
    })
    await store.synced()
  }
}
