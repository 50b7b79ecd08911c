import { BerthError } from '../../src/model/errors.ts'
import type { Change, Disk, Range } from '../../src/store/disk.ts'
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
  private keys: string[] = []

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

  /** Takes a backup, and returns a function that restores it. */
  backUp(): () => void {
    const [values, keys] = [new Map(this.values), [...this.keys]]
    return () => {
      this.values = new Map(values)
      this.keys = [...keys]
    }
  }

  private read({ gte, lt, limit = Number.POSITIVE_INFINITY, reverse }: Range): [string, Uint8Array][] {
    const [from, to] = [this.find(gte), this.find(lt)]
    const keys = reverse
      ? this.keys.slice(Math.max(from, to - limit), to).reverse()
      : this.keys.slice(from, Math.min(to, from + limit))
    return keys.map((key) => [key, this.values.get(key) as Uint8Array])
  }

  private apply(changes: Change[]): void {
    this.writes++
    for (const [key, value] of changes) {
      if (value === undefined) {
        if (this.values.delete(key)) this.keys.splice(this.find(key), 1)
        continue
      }
      if (!this.values.has(key)) this.keys.splice(this.find(key), 0, key)
      this.values.set(key, value)
    }
    this.onSynced?.(changes)
  }

  /** The place of the first key that is not below this one. */
  private find(key: string): number {
    let [low, high] = [0, this.keys.length]
    while (low < high) {
      const middle = (low + high) >> 1
      if ((this.keys[middle] as string) < key) low = middle + 1
      else high = middle
    }
    return low
  }
}
