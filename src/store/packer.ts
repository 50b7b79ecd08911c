import { type Environment, inBackground } from '../util/environment.ts'
import { Mutex } from '../util/mutex.ts'
import { packedTables } from './pages.ts'
import type { Store } from './store.ts'
import type { StoredTree } from './tree.ts'

/** A store that has written nothing for this long is quiet. */
const quietMs = 5000
const leastRows = 1000
/** A packing rewrites most of the store, so it waits for this share of it to change. Its cost for each row is then constant. */
const changedShare = 1 / 16
/** A busy node waits for so many times as much. */
const busyFactor = 4
const rowsPerScan = 512

/** Packs logs into blocks and rows into pages, and has the disk give the space back. It does so in small commits. */
export class Packer {
  private readonly turns = new Mutex()
  private isWaiting = false
  private hasWritten = false
  /** The rows and lines that the store held after the last packing. */
  private size: number

  constructor(
    private readonly env: Environment,
    private readonly store: Store,
    private readonly mirrors: () => Promise<StoredTree[]>,
  ) {
    this.size = store.table<number>('meta').get('packed') ?? 0
    store.wrote.on(() => {
      this.hasWritten = true
      this.watch()
    })
  }

  /** Does it now, however little has changed. */
  pack(): Promise<void> {
    return this.turns.run(async () => {
      const { store } = this
      await store.synced()
      const { unpacked } = store
      const trees = [store.log.tree, ...(await this.mirrors())]
      for (const tree of trees) await this.packLog(tree)
      for (const table of packedTables) await this.packTable(table)
      await store.compact()
      this.size = trees.reduce((sum, { size, first }) => sum + size - first, store.packedRows)
      store.unpacked -= unpacked
      store.commit((tx) => store.table<number>('meta').put(tx, 'packed', this.size))
    })
  }

  private isDue(factor: number): boolean {
    return this.store.unpacked >= factor * Math.max(leastRows, this.size * changedShare)
  }

  private watch(): void {
    if (this.isWaiting || !this.isDue(1)) return
    this.isWaiting = true
    this.hasWritten = false
    this.env.clock.after(quietMs, () =>
      inBackground(this.env, 'packing the store', async () => {
        const { failure, shortage } = this.store
        try {
          if (!failure && !shortage && this.isDue(this.hasWritten ? busyFactor : 1)) await this.pack()
        } finally {
          this.isWaiting = false
          this.watch()
        }
      }),
    )
  }

  private async packLog(tree: StoredTree): Promise<void> {
    const { store } = this
    const { size } = tree === store.log.tree ? store.log : tree
    while (tree.canPack(size)) {
      await syncedStep(store, () =>
        store.commit((tx) => {
          store.raiseFormat(tx)
          tree.pack(tx)
        }),
      )
    }
  }

  private async packTable(table: string): Promise<void> {
    const { store } = this
    for (let from: string | undefined = `${table}/`; from !== undefined; ) {
      const rows = await store.looseRows(table, from, rowsPerScan)
      for (let at = 0; at < rows.length; ) at += await syncedStep(store, () => store.pack(rows.slice(at)))
      from = rows.length === rowsPerScan ? `${rows.at(-1)?.[0]}\0` : undefined
    }
  }
}

/** Waiting for each write leaves the event loop to others, and keeps the batches that they share small. */
export async function syncedStep<R>(store: Store, commit: () => R): Promise<R> {
  store.requireRoom()
  const result = commit()
  await store.synced()
  return result
}
