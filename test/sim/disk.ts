import type { Change, Disk, Range } from '../../src/store/disk.ts'
import { PageCaches, PageTree } from '../../src/store/page-tree.ts'
import { packedTables } from '../../src/store/pages.ts'
import { BerthError } from '../../src/util/errors.ts'
import type { Dice } from './random.ts'
import type { Life, Scheduler } from './scheduler.ts'

/** A machine's disk. It holds only what is synced, so a crash loses the rest. */
export class FakeDisk {
  full = false
  /** The most that a write takes to land, and then again to be acknowledged. */
  latencyMs = 1
  writes = 0
  onWrite?: () => void
  onSynced?: (changes: Change[]) => void
  private values = new Map<string, Uint8Array>()
  /** The keys of each table that has been scanned, in order. Most tables never are. */
  private readonly scanned = new Map<string, string[]>()

  constructor(
    private readonly scheduler: Scheduler,
    private readonly dice: Dice,
  ) {}

  open(life: Life): Disk {
    const later = (run: () => void) => this.scheduler.after(this.dice.between(0.05, this.latencyMs), life, run)
    return {
      get: (key) => this.values.get(key),
      range: (range) => {
        const rows = this.read(range)
        return new Promise((resolve) => this.scheduler.after(0.05, life, () => resolve(rows)))
      },
      write: (changes) =>
        new Promise((resolve, reject) => {
          this.onWrite?.()
          later(() => {
            const { full } = this
            // A write that fails may have landed all the same.
            if (!full || this.dice.chance(0.2)) this.apply(changes)
            later(() => (full ? reject(new BerthError('disk-failing', 'the disk is full')) : resolve()))
          })
        }),
    }
  }

  /** Every row that is synced, with those that are packed under their own keys. */
  rows(): [string, Uint8Array][] {
    const packed = packedTables.flatMap((table) => [
      ...new PageTree(this.values, table, new PageCaches()).range({ gte: `${table}/`, lt: `${table}/\x7f` }),
    ])
    return [...new Map([...packed, ...this.values])].filter(
      ([key, { length }]) => length > 0 && !key.startsWith('page/'),
    )
  }

  /** Takes a backup, and returns a function that restores it. */
  backUp(): () => void {
    const values = new Map(this.values)
    return () => {
      this.values = new Map(values)
      this.scanned.clear()
    }
  }

  private read({ gte, lt, limit = Number.POSITIVE_INFINITY, reverse }: Range): [string, Uint8Array][] {
    const table = tableOf(gte)
    const all = table && table === tableOf(lt) ? this.keysOf(table) : [...this.values.keys()].sort()
    const [from, to] = [find(all, gte), find(all, lt)]
    const keys = reverse
      ? all.slice(Math.max(from, to - limit), to).reverse()
      : all.slice(from, Math.min(to, from + limit))
    return keys.map((key) => [key, this.values.get(key) as Uint8Array])
  }

  private keysOf(table: string): string[] {
    const keys = this.scanned.get(table) ?? [...this.values.keys()].filter((key) => key.startsWith(table)).sort()
    this.scanned.set(table, keys)
    return keys
  }

  private apply(changes: Change[]): void {
    this.writes++
    for (const [key, value] of changes) {
      const { size } = this.values
      if (value === undefined) this.values.delete(key)
      else this.values.set(key, value)
      const keys = size === this.values.size ? undefined : this.scanned.get(tableOf(key))
      if (value === undefined) keys?.splice(find(keys, key), 1)
      else keys?.splice(find(keys, key), 0, key)
    }
    this.onSynced?.(changes)
  }
}

const tableOf = (key: string) => key.slice(0, key.indexOf('/') + 1)

/** The place of the first key that is not below this one. */
function find(keys: string[], key: string): number {
  let [low, high] = [0, keys.length]
  while (low < high) {
    const middle = (low + high) >> 1
    if ((keys[middle] as string) < key) low = middle + 1
    else high = middle
  }
  return low
}
