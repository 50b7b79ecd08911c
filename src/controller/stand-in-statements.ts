import type { Catalog } from '../catalog/catalog.ts'
import type { Workload } from '../model/workload.ts'
import type { Store } from '../store/store.ts'
import { type Environment, inBackground } from '../util/environment.ts'

/** Each takes a signature check and an entry, and no workload waits for that. */
const batch = { size: 20, everyMs: 100 }

export interface StandInStatementsParts {
  env: Environment
  store: Store
  catalog: Catalog
}

/** Logs the statements of the workloads that this peer stands in for, a few at a time, since their owner's log may be lost. */
export class StandInStatements {
  readonly pending = new Set<string>()
  /** For each version that has been seen to, where the log then began. A pruning makes it due again. */
  private readonly logged = new WeakMap<Workload, number>()
  private isPausing = false

  constructor(private readonly parts: StandInStatementsParts) {}

  logSoon(workload: Workload): void {
    if (this.logged.get(workload) === this.parts.store.log.first) return
    this.pending.add(workload.uid)
    if (!this.isPausing) this.logBatch()
  }

  private logBatch(): void {
    const { env, store, catalog } = this.parts
    this.isPausing = this.pending.size > 0
    if (!this.isPausing) return
    env.clock.after(batch.everyMs, () => inBackground(env, 'logging statements', () => this.logBatch()))
    let left = batch.size
    for (const uid of this.pending) {
      if (left-- === 0) return
      const workload = catalog.get(uid)
      if (workload) store.commit((tx) => catalog.statements.ensureLogged(tx, workload))
      if (workload) this.logged.set(workload, store.log.first)
      this.pending.delete(uid)
    }
  }
}
