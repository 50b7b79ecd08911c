import { type Event, formatEntry, leafOf, noLeaf } from '../audit/entry.ts'
import type { Clock } from '../model/clock.ts'
import type { Position } from '../model/decision.ts'
import { Signal } from '../model/signal.ts'
import { decodeTrusted, encode } from '../wire/codec.ts'
import { orderedKey, type Reader } from './table.ts'
import type { Transaction } from './transaction.ts'

const headKey = 'meta/head'
const lineKey = (index: number): string => `log/${orderedKey(index)}`

/** The node's own hash-chained log. */
export class Log {
  /** The last entry that is synced. Only this may be signed or sent. */
  synced?: Position
  readonly grew = new Signal()
  private head?: Position

  constructor(
    private readonly reader: Reader,
    private readonly clock: Clock,
  ) {
    const stored = reader.get(headKey)
    this.head = stored && decodeTrusted<Position>(stored)
    this.synced = this.head
  }

  append(tx: Transaction, event: Event): Position {
    const last = this.head
    const index = last ? last.index + 1 : 0
    const line = formatEntry(index, last?.hash ?? noLeaf, this.clock.wall(), event)
    this.head = { index, hash: leafOf(line) }
    tx.write(lineKey(index), line)
    tx.undo(() => {
      this.head = last
    })
    return this.head
  }

  /** Adds the head to a batch, and returns what to do once that is synced. */
  seal(batch: Map<string, Uint8Array | undefined>): () => void {
    const head = this.head
    if (head === this.synced) return () => undefined
    batch.set(headKey, encode(head))
    return () => {
      this.synced = head
      this.grew.emit()
    }
  }

  /** Synced lines, without their line ends. */
  async lines(from: number, limit: number): Promise<Uint8Array[]> {
    const rows = await this.reader.range({ gte: lineKey(from), lt: 'log/\x7f', limit })
    return rows.map(([, line]) => line)
  }
}
