import { decodeTrusted, encode } from '../wire/codec.ts'
import type { Range } from './disk.ts'
import type { FencedTransaction, Transaction } from './transaction.ts'

export interface Reader {
  get(key: string): Uint8Array | undefined
  range(range: Range): Promise<[string, Uint8Array][]>
}

export interface Scan {
  prefix?: string
  /** Only keys above this one. */
  after?: string
  limit?: number
  reverse?: boolean
}

/** Many scans can end in one turn of the event loop, and their rows are decoded outside any slice. */
const rowsPerPage = 128

/** A number as a key that sorts as the number does. */
export function orderedKey(value: number): string {
  return Math.floor(value).toString(16).padStart(14, '0')
}

/** Rows that stay on disk. */
export class Table<T> {
  constructor(
    private readonly reader: Reader,
    private readonly name: string,
  ) {}

  get(key: string): T | undefined {
    const bytes = this.reader.get(`${this.name}/${key}`)
    return bytes && decodeTrusted<T>(bytes)
  }

  put(tx: Transaction, key: string, value: T): void {
    tx.write(`${this.name}/${key}`, encode(value))
  }

  delete(tx: Transaction, key: string): void {
    tx.write(`${this.name}/${key}`, undefined)
  }

  async scan({ prefix = '', after, limit, reverse }: Scan = {}): Promise<[key: string, value: T][]> {
    const gte = `${this.name}/${after === undefined ? prefix : `${after}\0`}`
    const rows = await this.reader.range({ gte, lt: `${this.name}/${prefix}\x7f`, limit, reverse })
    return rows.map(([key, bytes]) => [key.slice(this.name.length + 1), decodeTrusted<T>(bytes)])
  }

  /** The rows with the prefix, from above `start` on. Each page is read when the last has been taken. */
  async *pages(prefix = '', start?: string): AsyncGenerator<[key: string, value: T][]> {
    for (let after = start !== undefined && start >= prefix ? start : undefined; ; ) {
      const rows = await this.scan({ prefix, after, limit: rowsPerPage })
      if (rows.length > 0) yield rows
      if (rows.length < rowsPerPage) return
      after = rows.at(-1)?.[0]
    }
  }
}

/** One row for each workload, which can be written only under that workload's fence. */
export class FencedTable<T> {
  constructor(private readonly table: Table<T>) {}

  get(uid: string): T | undefined {
    return this.table.get(uid)
  }

  put(tx: FencedTransaction, value: T): void {
    this.table.put(tx, tx.fence.uid, value)
  }

  delete(tx: FencedTransaction): void {
    if (this.get(tx.fence.uid) !== undefined) this.table.delete(tx, tx.fence.uid)
  }
}

/** The rows of a memory table, grouped. */
export class Index<T> {
  private readonly groups = new Map<string, Map<string, T>>()

  constructor(private readonly groupOf: (row: T) => string) {}

  get(group: string): T[] {
    return [...(this.groups.get(group)?.values() ?? [])]
  }

  keys(): string[] {
    return [...this.groups.keys()]
  }

  replace(key: string, old: T | undefined, row: T | undefined): void {
    const from = old === undefined ? undefined : this.groupOf(old)
    const to = row === undefined ? undefined : this.groupOf(row)
    if (from !== undefined && from !== to) {
      this.groups.get(from)?.delete(key)
      if (this.groups.get(from)?.size === 0) this.groups.delete(from)
    }
    if (to !== undefined) this.groups.set(to, (this.groups.get(to) ?? new Map<string, T>()).set(key, row as T))
  }
}

/** Rows that are also held in memory. They are never changed in place. */
export class MemoryTable<T> {
  private readonly indexes: Index<T>[] = []

  constructor(
    private readonly table: Table<T>,
    private readonly rows: Map<string, T>,
  ) {}

  get size(): number {
    return this.rows.size
  }

  get(key: string): T | undefined {
    return this.rows.get(key)
  }

  keys(): string[] {
    return [...this.rows.keys()]
  }

  values(): T[] {
    return [...this.rows.values()]
  }

  index(groupOf: (row: T) => string): Index<T> {
    const index = new Index(groupOf)
    for (const [key, row] of this.rows) index.replace(key, undefined, row)
    this.indexes.push(index)
    return index
  }

  put(tx: Transaction, key: string, row: T): void {
    this.table.put(tx, key, row)
    this.change(tx, key, row)
  }

  delete(tx: Transaction, key: string): void {
    if (!this.rows.has(key)) return
    this.table.delete(tx, key)
    this.change(tx, key, undefined)
  }

  private change(tx: Transaction, key: string, row: T | undefined): void {
    const old = this.rows.get(key)
    this.set(key, row)
    tx.undo(() => this.set(key, old))
  }

  private set(key: string, row: T | undefined): void {
    for (const index of this.indexes) index.replace(key, this.rows.get(key), row)
    if (row === undefined) this.rows.delete(key)
    else this.rows.set(key, row)
  }
}
