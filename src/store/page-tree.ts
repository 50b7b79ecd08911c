import { Cache } from '../util/cache.ts'
import { firstWhere } from '../util/search.ts'
import { decodeTrusted, encode } from '../wire/codec.ts'
import { type Change, lostRow, type Range } from './disk.ts'
import { filterOf, mayHold, Page, type Row } from './page.ts'
import { orderedKey, type Reader } from './table.ts'
import type { Transaction } from './transaction.ts'

/** Before compression. Larger pages save little more, and each read of a row expands its whole page. */
export const pageBytes = 40 * 1024
const pagesPerDirectory = 64

/** A child holds the keys from its own up to that of the next. The first of a list also holds all lower ones. */
type Child = [key: string, id: number]
type PageEntry = [...Child, filter: Uint8Array]

interface Root {
  directories: Child[]
  nextId: number
  rows: number
}

/** What all tables share, so that memory does not grow with their number. */
export class PageCaches {
  readonly directories = new Cache<string, PageEntry[]>(128)
  readonly pages = new Cache<string, Page>(16)
}

/** The packed rows of one table: a B-tree of a root, directories and pages, each of which is a row of the disk. */
export class PageTree {
  private loaded: Root | undefined

  constructor(
    private readonly reader: Pick<Reader, 'get'>,
    private readonly table: string,
    private readonly caches: PageCaches,
  ) {}

  get size(): number {
    return this.root.rows
  }

  mayHold(key: string): boolean {
    const entry = this.entryFor(key)
    return entry !== undefined && mayHold(entry[2], key)
  }

  get(key: string): Uint8Array | undefined {
    const entry = this.entryFor(key)
    return entry && mayHold(entry[2], key) ? this.page(entry[1]).get(key) : undefined
  }

  /** It must be read to its end, or left, before the next commit. */
  *range({ gte, lt, reverse }: Range): Generator<Row> {
    const within = <C extends Child | PageEntry>(children: C[]): C[] => {
      const some = children.slice(childFor(children, gte), childFor(children, lt) + 1)
      return reverse ? some.reverse() : some
    }
    for (const [, directory] of within(this.root.directories)) {
      for (const [, id] of within(this.directory(directory))) {
        const page = this.page(id)
        const [from, to] = [page.find(gte), page.find(lt)]
        for (let at = from; at < to; at++) yield page.rowAt(reverse ? from + to - 1 - at : at)
      }
    }
  }

  isOnOnePage(key: string, other: string): boolean {
    return this.entryFor(key)?.[1] === this.entryFor(other)?.[1]
  }

  /** Rewrites the one page that all of the changes belong to. */
  merge(tx: Transaction, changes: Change[]): void {
    const key = changes[0]?.[0] ?? ''
    const before = this.root
    const at = childFor(before.directories, key)
    const [lowest, directoryId] = before.directories[at] ?? ['', undefined]
    const entries = directoryId === undefined ? [] : this.directory(directoryId)
    const place = childFor(entries, key)
    const old = entries.slice(place, place + 1)
    const held = old.flatMap(([, id]) => this.page(id).rows())
    const rows = [...new Map([...held, ...changes])].filter((row): row is Row => row[1] !== undefined).sort(byKey)
    const root = { ...before, rows: before.rows + rows.length - held.length }
    const next = entries[place + 1]
    if (next && rows.length > 0 && bytesOf(rows) < pageBytes / 4) {
      old.push(next)
      rows.push(...this.page(next[1]).rows())
    }
    for (const [, id] of old) this.write(tx, id, undefined)
    const fresh = split(rows, pageBytes, (row) => bytesOf([row])).map((some, nth): PageEntry => {
      const keys = some.map(([one]) => one)
      this.write(tx, root.nextId, Page.write(some))
      return [(nth === 0 ? old[0]?.[0] : keys[0]) ?? '', root.nextId++, filterOf(keys)]
    })
    if (directoryId !== undefined) this.write(tx, directoryId, undefined)
    const lists = split(entries.toSpliced(place, old.length, ...fresh), pagesPerDirectory, () => 1)
    const directories = lists.map((list, nth): Child => {
      const id = nth === 0 && directoryId !== undefined ? directoryId : root.nextId++
      this.write(tx, id, encode(list))
      return [nth === 0 ? lowest : (list[0]?.[0] ?? ''), id]
    })
    this.loaded = { ...root, directories: before.directories.toSpliced(at, 1, ...directories) }
    tx.write(this.rootKey, encode(this.loaded))
    tx.undo(() => {
      this.loaded = before
    })
  }

  private get root(): Root {
    if (!this.loaded) {
      const bytes = this.reader.get(this.rootKey)
      this.loaded = bytes ? decodeTrusted<Root>(bytes) : { directories: [], nextId: 0, rows: 0 }
    }
    return this.loaded
  }

  private entryFor(key: string): PageEntry | undefined {
    const { directories } = this.root
    const directory = directories[childFor(directories, key)]
    const entries = directory && this.directory(directory[1])
    return entries?.[childFor(entries, key)]
  }

  private directory(id: number): PageEntry[] {
    return this.read(this.caches.directories, id, decodeTrusted<PageEntry[]>)
  }

  private page(id: number): Page {
    return this.read(this.caches.pages, id, Page.read)
  }

  private read<T>(cache: Cache<string, T>, id: number, parse: (bytes: Uint8Array) => T): T {
    const key = this.keyOf(id)
    const known = cache.get(key)
    if (known) return known
    const bytes = this.reader.get(key)
    if (bytes) return cache.set(key, parse(bytes))
    throw lostRow(`the record "${key}"`)
  }

  private write(tx: Transaction, id: number, bytes: Uint8Array | undefined): void {
    const key = this.keyOf(id)
    const forget = (): void => {
      this.caches.directories.delete(key)
      this.caches.pages.delete(key)
    }
    tx.write(key, bytes)
    forget()
    tx.undo(forget)
  }

  private get rootKey(): string {
    return `page/${this.table}/root`
  }

  private keyOf(id: number): string {
    return `page/${this.table}/${orderedKey(id)}`
  }
}

function childFor(children: (Child | PageEntry)[], key: string): number {
  return firstWhere(1, children.length, (at) => (children[at] as Child)[0] > key) - 1
}

export function byKey([a]: Change, [b]: Change): number {
  return a < b ? -1 : 1
}

export function bytesOf(rows: Change[]): number {
  return rows.reduce((sum, [key, value]) => sum + key.length + (value?.length ?? 0), 0)
}

/** Into the fewest parts of about equal weight that are each about `most` at most. */
function split<T>(items: T[], most: number, weigh: (item: T) => number): T[][] {
  const total = items.reduce((sum, item) => sum + weigh(item), 0)
  const share = total / Math.ceil(total / most)
  const parts: T[][] = []
  let weight = 0
  for (const item of items) {
    if (weight >= parts.length * share) parts.push([])
    parts.at(-1)?.push(item)
    weight += weigh(item)
  }
  return parts
}
