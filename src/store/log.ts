import { type Event, formatEntry, noLeaf } from '../audit/entry.ts'
import type { Position } from '../model/report.ts'
import type { Cache } from '../util/cache.ts'
import type { Clock } from '../util/clock.ts'
import { Emitter } from '../util/emitter.ts'
import { decodeTrusted, encode } from '../wire/codec.ts'
import type { Block } from './log-block.ts'
import { type Reader, Table } from './table.ts'
import type { Transaction } from './transaction.ts'
import { type KeptHashes, StoredTree } from './tree.ts'

const headKey = 'meta/head'
/** In place of a run's name, for the entries of releases that name none. */
const unnamed = 'unnamed'

/** `run` names the run of the daemon that wrote the entry, by the beginning of the leaf of its first one. */
export interface RunPosition extends Position {
  run?: string
}

/** The node's own hash-chained log. */
export class Log {
  /** The last entry that is synced. Only this may be signed or sent. */
  synced?: RunPosition
  /** Its size after the last `log.pruned` entry that this run of the daemon has written, about any log. */
  prunedAt?: number
  readonly grew = new Emitter()
  /** It reaches past `synced`. */
  readonly tree: StoredTree
  private head?: RunPosition
  /** Whether this run of the daemon has written an entry. */
  private hasAppended = false
  /** For each earlier run, the size of the log after its last entry. */
  private readonly runEnds: Table<number>
  private readonly meta: Table<number>

  constructor(
    reader: Reader,
    private readonly clock: Clock,
    blocks: Cache<string, Block>,
  ) {
    const stored = reader.get(headKey)
    this.head = stored && decodeTrusted<RunPosition>(stored)
    this.synced = this.head
    this.tree = new StoredTree(reader, 'log', this.size, blocks)
    this.runEnds = new Table(reader, 'log-run')
    this.meta = new Table(reader, 'meta')
  }

  /** How many entries are synced. */
  get size(): number {
    return this.synced ? this.synced.index + 1 : 0
  }

  /** The index from which no entry is pruned. */
  get first(): number {
    return this.tree.first
  }

  /** Whether an earlier release wrote any of it. */
  get predatesRuns(): boolean {
    return this.endOf(undefined) > 0
  }

  /**
   * Whether the run that a position names got that far in this log. One run never writes two entries at one index, so
   * this tells whether the log had the entry, after it has been pruned too.
   */
  hadEntry({ index, run }: RunPosition): boolean {
    return index < this.endOf(run)
  }

  /** An earlier release does not note where the run before it ended, which is then no later than its own end. */
  private endOf(run: string | undefined): number {
    if (run === this.synced?.run) return this.size
    return this.runEnds.get(run ?? unnamed) ?? (run === undefined ? 0 : this.endOf(undefined))
  }

  /** The index of the entry that says where the log starts. It may not be synced yet. */
  get lastPruning(): number | undefined {
    return this.meta.get('last-pruning')
  }

  /** Drops the entries before `first`, and logs that with the fields of `about`. */
  prune(tx: Transaction, first: number, kept: KeptHashes, about: Partial<Event>): void {
    this.meta.put(tx, 'last-pruning', this.append(tx, { type: 'log.pruned', ...about, first }).index)
    this.tree.prune(tx, first, kept)
  }

  append(tx: Transaction, event: Event): Position {
    const last = this.head
    const index = last ? last.index + 1 : 0
    const line = formatEntry(index, last?.hash ?? noLeaf, this.clock.wall(), event)
    const hash = this.tree.append(tx, line)
    const { hasAppended } = this
    if (last && !hasAppended) this.runEnds.put(tx, last.run ?? unnamed, index)
    this.head = { index, hash, run: hasAppended ? last?.run : hash.slice(0, 16) }
    this.hasAppended = true
    if (event.type === 'log.pruned') {
      tx.after(() => {
        this.prunedAt = index + 1
      })
    }
    tx.undo(() => {
      this.head = last
      this.hasAppended = hasAppended
    })
    return { index, hash }
  }

  /** Adds the head to a batch, and returns what to do once that is synced. */
  addHead(batch: Map<string, Uint8Array | undefined>): () => void {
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
    const count = Math.max(0, Math.min(limit, this.size - from))
    return Array.from({ length: count }, (_, at) => this.tree.line(from + at))
  }
}
