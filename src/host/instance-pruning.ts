import { limits } from '../model/limits.ts'
import { mayDropDecision } from '../protocol/pruning.ts'
import type { Store } from '../store/store.ts'
import { LazyMap } from '../util/lazy-map.ts'
import type { TimeSlicer } from '../util/time-slicer.ts'
import type { Collector } from './collector.ts'
import type { Instance } from './instance.ts'
import type { Instances } from './instances.ts'

export interface InstancePruningParts {
  store: Store
  instances: Instances
  collector: Collector
  slicer: TimeSlicer
}

/** A schedule's slot is a due time, and no other slot is a number of that length. */
const isDueTime = (slot: string): boolean => /^\d{10,15}$/.test(slot)

/**
 * Removes the decisions that have had nothing left to do for `retainMs`, and first a job's output and files.
 * Resolves with how many of jobs that run once are twice that old, and are kept only because their jobs are not prunable.
 */
export async function pruneInstances(parts: InstancePruningParts, retainMs: number): Promise<number> {
  const { store, instances, collector, slicer } = parts
  const beforeMs = store.age() - retainMs
  // A census asks for one more than a schedule's history.
  const latestRuns = new LazyMap((uid: string) => instances.resultsOf(uid, limits.scheduleHistory + 1))
  let overdue = 0
  for await (const page of instances.closedPages()) {
    const old = page.filter(({ closedAtMs = 0 }) => closedAtMs <= beforeMs)
    const pastRuns = new Set<string>()
    for (const { id, uid, slot } of old)
      if (isDueTime(slot) && !(await latestRuns.of(uid)).includes(id)) pastRuns.add(id)
    const mayDrop = (instance: Instance): boolean => {
      const { id, job, slot, closedAtMs = 0 } = instance
      const hasFiles = collector.keeps(instance)
      if (hasFiles && job) store.commit((tx) => collector.hasten(tx, instance))
      const answersCensus = instances.isLastTry(instance) && !pastRuns.has(id)
      if (answersCensus && !isDueTime(slot) && closedAtMs <= beforeMs - retainMs) overdue++
      return mayDropDecision({ answersCensus, hasFiles })
    }
    const verdicts = await slicer.map(old, mayDrop)
    const dropped = old.filter((_, at) => verdicts[at])
    if (dropped.length === 0 || instances.removed.isFull) continue
    store.commit((tx) => {
      for (const instance of dropped) instances.remove(tx, instance)
      tx.log({ type: 'instances.pruned', count: dropped.length })
    })
    await store.synced()
  }
  return overdue
}
