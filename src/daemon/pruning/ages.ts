import type { Records } from '../../mesh/records.ts'
import type { Store } from '../../store/store.ts'
import type { Table } from '../../store/table.ts'

/** How far the work feed and the log reached at one `Store.age`. */
export interface Sample {
  ageMs: number
  seq: number
  entries: number
}

/**
 * Tells how long ago this node stored a record or closed a decision, from a few samples of where its feed and its log
 * stood. So no job needs a row for that, and no other node's clock has a say.
 */
export class Ages {
  private readonly meta: Table<Sample[]>

  constructor(
    private readonly store: Store,
    private readonly records: Records,
  ) {
    this.meta = store.table('meta')
  }

  /** Takes a sample, at most one in `stepMs`, and returns the latest that is `ms` old. */
  olderThan(ms: number, stepMs: number): Sample | undefined {
    const { store, records } = this
    const now = { ageMs: store.age(), seq: records.heads.work, entries: (store.log.synced?.index ?? -1) + 1 }
    const samples = this.meta.get('ages') ?? []
    const at = samples.findLastIndex(({ ageMs }) => ageMs <= now.ageMs - ms)
    const last = samples.at(-1)
    const isNews = !last || ((last.seq !== now.seq || last.entries !== now.entries) && now.ageMs - last.ageMs >= stepMs)
    if (isNews) store.commit((tx) => this.meta.put(tx, 'ages', [...samples.slice(Math.max(0, at)), now]))
    return samples[at]
  }
}
