import type { Origin, Workload } from '../model/workload.ts'
import type { Store } from '../store/store.ts'
import { orderedKey, type Table } from '../store/table.ts'
import type { Transaction } from '../store/transaction.ts'
import type { TimeSlicer } from '../util/time-slicer.ts'

/** The latest time that an origin may give. */
const lastMs = 8.64e15

export interface IndexEntry {
  name: string
  uid: string
}

/** Only a job that runs once ever finishes, and only those pile up. */
export function runsOnce({ kind, scheduled }: Origin): boolean {
  return kind === 'job' && !scheduled
}

/**
 * Lets a listing find the workloads that it shows without reading the others. It holds only what is fixed with a uid,
 * so it changes only when a workload is created or removed.
 */
export class WorkloadIndex {
  /** `job/` by age, the newest first, and `other/`. */
  private readonly entries: Table<IndexEntry>
  private readonly meta: Table<number>
  private readonly names: Table<string[]>
  private complete: boolean
  private building?: Promise<void>

  constructor(
    private readonly store: Store,
    private readonly workloadOf: (uid: string) => Workload | undefined,
  ) {
    this.entries = store.table('listing')
    this.meta = store.table('meta')
    this.names = store.table('name')
    // A release with no index may have had the store since: it is complete only if the previous start kept it up.
    this.complete = store.life === 1 || this.meta.get('listing-life') === store.life - 1
    if (this.complete && !store.failure) this.markComplete()
  }

  get jobCount(): number {
    return this.meta.get('listing-jobs') ?? 0
  }

  add(tx: Transaction, workload: Workload): void {
    this.set(tx, keyOf(workload), { name: workload.name, uid: workload.uid })
  }

  remove(tx: Transaction, workload: Workload): void {
    this.set(tx, keyOf(workload), undefined)
  }

  /** Builds the index if it is not complete. `jobs`, `others` and `jobCount` are right once this has resolved. */
  ready(slicer: TimeSlicer): Promise<void> {
    if (this.complete) return Promise.resolve()
    this.building ??= this.build(slicer).finally(() => {
      this.building = undefined
    })
    return this.building
  }

  /** The jobs that run once, the newest first. */
  async *jobs(): AsyncGenerator<IndexEntry[]> {
    for await (const rows of this.entries.pages('job/')) yield rows.map(([, entry]) => entry)
  }

  /** Services, system workloads and scheduled jobs. */
  async *others(): AsyncGenerator<IndexEntry[]> {
    for await (const rows of this.entries.pages('other/')) yield rows.map(([, entry]) => entry)
  }

  /** Every workload in order of name, from `first` on. Two that have one name, after a split, are on one page. */
  async *byName(prefix = '', first = ''): AsyncGenerator<IndexEntry[]> {
    const uids = first.startsWith(prefix) ? this.names.get(first) : undefined
    if (uids) yield uids.map((uid) => ({ name: first, uid }))
    for await (const rows of this.names.pages(prefix, first)) {
      yield rows.flatMap(([name, uids]) => uids.map((uid) => ({ name, uid })))
    }
  }

  private async build(slicer: TimeSlicer): Promise<void> {
    const { store } = this
    for await (const rows of this.entries.pages()) {
      await slicer.map(rows, ([key, { name, uid }]) => {
        if (!this.names.get(name)?.includes(uid)) store.commit((tx) => this.set(tx, key, undefined))
      })
    }
    for await (const entries of this.byName()) {
      await slicer.map(entries, ({ uid }) => {
        const workload = this.workloadOf(uid)
        if (workload) store.commit((tx) => this.add(tx, workload))
      })
    }
    this.markComplete()
  }

  private markComplete(): void {
    this.store.commit((tx) => this.meta.put(tx, 'listing-life', this.store.life))
    this.complete = true
  }

  private set(tx: Transaction, key: string, entry: IndexEntry | undefined): void {
    if ((this.entries.get(key) === undefined) === (entry === undefined)) return
    if (entry) this.entries.put(tx, key, entry)
    else this.entries.delete(tx, key)
    if (key.startsWith('job/')) this.meta.put(tx, 'listing-jobs', this.jobCount + (entry ? 1 : -1))
  }
}

function keyOf({ uid, origin }: Workload): string {
  return runsOnce(origin) ? `job/${orderedKey(lastMs - origin.time)}/${uid}` : `other/${uid}`
}
