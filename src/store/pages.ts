import type { Change, Range } from './disk.ts'
import type { Row } from './page.ts'
import { byKey, bytesOf, PageCaches, PageTree, pageBytes } from './page-tree.ts'
import type { Reader } from './table.ts'
import type { Transaction } from './transaction.ts'

/** The tables that keep rows for each finished job. A name is never taken out, since its pages would not be read. */
export const packedTables = [
  'closed-decision',
  'closed-instance',
  'closed-workload',
  'collect',
  'feed',
  'history',
  'incarnation',
  'job-result',
  'kept',
  'listing',
  'name',
  'papers',
  'record',
  'status',
]

/** In place of a deleted row that a page may still hold. No real value is empty. */
const deleted = new Uint8Array()
/** A larger row gains little from its neighbours, and would slow every read of them. */
const packedRowBytes = pageBytes / 4

/**
 * Reads tables whose older rows are packed into compressed pages. Every change is written as a loose row, which
 * overrides the pages until `pack` moves it there. So a commit neither reads nor writes a page.
 */
export class Pages implements Reader {
  private readonly trees: Map<string, PageTree>

  constructor(private readonly loose: Reader) {
    const caches = new PageCaches()
    this.trees = new Map(packedTables.map((table) => [table, new PageTree(loose, table, caches)]))
  }

  /** How many rows are packed. */
  get size(): number {
    return [...this.trees.values()].reduce((sum, { size }) => sum + size, 0)
  }

  takes(key: string): boolean {
    return this.treeOf(key) !== undefined
  }

  get(key: string): Uint8Array | undefined {
    const value = this.loose.get(key)
    const tree = this.treeOf(key)
    if (!tree) return value
    return value ? present(value) : tree.get(key)
  }

  /** What to write for a row that is deleted. */
  deletionOf(key: string): Uint8Array | undefined {
    return this.treeOf(key)?.mayHold(key) ? deleted : undefined
  }

  /** The range must lie within one table. */
  async range(range: Range): Promise<Row[]> {
    const tree = this.treeOf(range.gte)
    if (!tree) return this.loose.range(range)
    const { limit = Number.POSITIVE_INFINITY, reverse } = range
    let rows: Row[] = []
    for (let rest: Range | undefined = range; rest && rows.length < limit; ) {
      // Pages are read after the loose rows, so that a row which moves meanwhile is seen twice rather than never.
      const loose = await this.loose.range(rest)
      const last: string | undefined = loose.length === rest.limit ? loose.at(-1)?.[0] : undefined
      const read = last === undefined ? rest : { ...rest, ...(reverse ? { gte: last } : { lt: `${last}\0` }) }
      rows = rows.concat(merged(loose, tree.range(read), limit - rows.length, reverse))
      // Only deleted rows lead to a further round, and there may be many more of them.
      const further: Range = { ...rest, limit: Math.max(limit, 256) }
      rest = last === undefined ? undefined : { ...further, ...(reverse ? { lt: last } : { gte: `${last}\0` }) }
    }
    return rows
  }

  /**
   * Moves the first of these loose rows, which a scan has returned, into their page. Returns how many it has dealt with.
   * One that has changed since stays loose, so that pages, like scans, show only what is synced.
   */
  pack(tx: Transaction, scanned: Row[]): number {
    const firstKey = scanned[0]?.[0] ?? ''
    const tree = this.treeOf(firstKey)
    if (!tree) return scanned.length
    const changes: Change[] = []
    let count = 0
    for (const [key, value] of scanned) {
      if (bytesOf(changes) >= pageBytes / 2 || !tree.isOnOnePage(firstKey, key)) break
      count++
      const now = this.loose.get(key)
      // The page keeps its old copy of a row that has grown too large: a scan under way may have missed the loose one.
      if (!now || Buffer.compare(now, value) !== 0 || value.length > packedRowBytes) continue
      changes.push([key, present(value)])
      tx.write(key, undefined)
    }
    if (changes.length > 0) tree.merge(tx, changes)
    return count
  }

  private treeOf(key: string): PageTree | undefined {
    return this.trees.get(key.slice(0, key.indexOf('/')))
  }
}

function present(value: Uint8Array): Uint8Array | undefined {
  return value.length > 0 ? value : undefined
}

function merged(loose: Row[], packed: Iterable<Row>, limit: number, reverse = false): Row[] {
  const overridden = new Set(loose.map(([key]) => key))
  const rows = loose.filter(([, value]) => present(value))
  const most = rows.length + limit
  for (const row of packed) if (!overridden.has(row[0]) && rows.push(row) >= most) break
  rows.sort(byKey)
  return (reverse ? rows.reverse() : rows).slice(0, limit)
}
