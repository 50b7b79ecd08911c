import { leafOf } from '../audit/entry.ts'
import { consistencyProof, type Edge, edgeOf, grow, inclusionProof, nodeHash, rootOf } from '../audit/merkle.ts'
import { limits } from '../model/limits.ts'
import { Cache } from '../util/cache.ts'
import { BerthError } from '../util/errors.ts'
import type { Block } from './log-block.ts'
import { blockLines, LogRows } from './log-rows.ts'
import { coverAround, coverOf, growBy, type Subtree } from './subtrees.ts'
import { type Reader, Table } from './table.ts'
import type { Transaction } from './transaction.ts'

/** The lines from `from` up to, and without, `to`. */
export type Span = [from: number, to: number]

/** Which of a log's lines are stored, and how. */
interface Extent {
  /** Every line from here on is stored. */
  first: number
  /** Lines before this one are in blocks, where they can be. */
  packed: number
  /** What a mirror held before its node skipped lines that it had pruned. */
  earlier: Span[]
  /** Pruned, and yet to be removed from the disk. */
  dropped: Span[]
}

/** From `LEVEL/INDEX` to the hash of a subtree that lies before the first line. */
export type KeptHashes = Record<string, string>

const whole: Extent = { first: 0, packed: 0, earlier: [], dropped: [] }

/** The lines of a log, this node's or a mirrored one, and the Merkle tree over them. */
export class StoredTree {
  private edge: Edge | undefined
  private extent: Extent
  private kept: KeptHashes
  private readonly rows: LogRows
  private readonly extents: Table<Extent>
  private readonly keptHashes: Table<KeptHashes>

  constructor(
    reader: Reader,
    private readonly name: string,
    size: number,
    blocks = new Cache<string, Block>(2),
  ) {
    this.rows = new LogRows(reader, name, blocks)
    this.extents = new Table(reader, 'log-extent')
    this.keptHashes = new Table(reader, 'log-hashes')
    this.extent = this.extents.get(name) ?? whole
    this.kept = (this.first > 0 && this.keptHashes.get(name)) || {}
    this.edge = edgeOf(this.subtree, size)
  }

  get size(): number {
    return this.edge?.size ?? 0
  }

  /** The index from which no line is pruned. */
  get first(): number {
    return this.extent.first
  }

  get earlier(): readonly Span[] {
    return this.extent.earlier
  }

  /** Returns the line's leaf hash. */
  append(tx: Transaction, line: Uint8Array): string {
    const leaf = leafOf(line)
    this.rows.putLine(tx, this.size, line)
    const store = ({ size, level, hash }: Edge): void => this.rows.putSubtree(tx, level, size / 2 ** level - 1, hash)
    this.setEdge(tx, grow(this.edge, leaf, store))
    return leaf
  }

  /** Whether the line can still be read, which that of a pruned one can until it is swept. */
  has(index: number): boolean {
    const { first, earlier, dropped } = this.extent
    const within = ([from, to]: Span): boolean => from <= index && index < to
    return index >= first || dropped.some(within) || earlier.some(within)
  }

  line(index: number): Uint8Array {
    if (!this.has(index)) throw this.pruned(index)
    return this.rows.line(index)
  }

  /** Lines from `from`, and before `to`: as many as fit in a message and in `mostBytes`, and one in any case. */
  page(from: number, to: number, mostBytes: number = limits.pageBytes): Uint8Array[] {
    const lines: Uint8Array[] = []
    const end = Math.min(to, from + limits.entriesPerPage)
    for (let index = from, bytes = 0; index < end && (index === from || this.has(index)); index++) {
      const line = this.line(index)
      bytes += line.length
      if (bytes > mostBytes && lines.length > 0) break
      lines.push(line)
    }
    return lines
  }

  /** Whether it has the root of the first `size` lines, and can show that it has grown from there. */
  reaches(size: number): boolean {
    return size >= this.first || coverAround(size, this.first).every((subtree) => keyOf(subtree) in this.kept)
  }

  leaf(index: number): string {
    return this.subtree(0, index)
  }

  /** Of the first `size` lines. */
  root(size: number): string {
    return rootOf(size === this.size ? this.edge : edgeOf(this.subtree, size))
  }

  inclusion(index: number, size: number): string[] {
    return inclusionProof(this.subtree, index, size)
  }

  consistency(oldSize: number, size: number): string[] {
    return consistencyProof(this.subtree, oldSize, size)
  }

  /** The hashes that stand for the pruned lines from `from` on. */
  hashesUpToFirst(from: number): string[] {
    return coverOf(from, this.first).map((subtree) => this.subtree(...subtree))
  }

  /** Adds to `hashes` what a pruning up to `first` must keep, so that the tree still `reaches` that size. */
  collect(size: number, first: number, hashes: KeptHashes): void {
    for (const subtree of coverAround(size, first)) hashes[keyOf(subtree)] ??= this.subtree(...subtree)
  }

  /** Drops the lines before `first`. Of their hashes, those stay that later roots need, and `hashes`. */
  prune(tx: Transaction, first: number, hashes: KeptHashes = {}): void {
    const kept = { ...hashes }
    this.collect(0, first, kept)
    this.dropEarlier(tx, this.earlier.length)
    this.update(tx, { first, dropped: joined(this.extent.dropped, [[this.first, first]]) }, kept)
  }

  dropEarlier(tx: Transaction, count: number): void {
    const { earlier, dropped } = this.extent
    this.update(tx, { earlier: earlier.slice(count), dropped: joined(dropped, earlier.slice(0, count)) })
  }

  /** Grows to `first` by the hashes of lines that their node has pruned. The lines that are here stay. */
  skip(tx: Transaction, first: number, hashes: string[]): void {
    const cover = coverOf(this.size, first)
    if (cover.length === 0 || cover.length !== hashes.length) {
      throw new BerthError('malformed', 'the hashes do not cover the entries that are left out')
    }
    const earlier = joined(this.extent.earlier, [[this.first, this.size]])
    for (const [at, [level]] of cover.entries()) this.setEdge(tx, growBy(this.edge, level, hashes[at] as string))
    const kept: KeptHashes = {}
    for (let edge = this.edge; edge; edge = edge.before) {
      kept[keyOf([edge.level, edge.size / 2 ** edge.level - 1])] = edge.hash
    }
    this.update(tx, { first, earlier }, kept)
    if (earlier.length > limits.mirrorGaps) this.dropEarlier(tx, 1)
  }

  /** Whether `sweep` would remove any line before this one. */
  canSweep(before: number): boolean {
    return (this.extent.dropped[0]?.[0] ?? before) < before
  }

  /** Removes from the disk a block's worth of the pruned lines before `before`. Returns how many. */
  sweep(tx: Transaction, before: number): number {
    const [span, ...rest] = this.extent.dropped
    if (!span || !this.canSweep(before)) return 0
    const [from, to] = span
    const end = Math.min(to, before, blockAfter(from + 1))
    this.rows.remove(tx, from, end)
    this.update(tx, { dropped: end < to ? [[end, to], ...rest] : rest })
    return end - from
  }

  /** Whether the first `size` lines fill a block that has not been packed. */
  canPack(size: number): boolean {
    return this.nextBlock + blockLines <= size
  }

  pack(tx: Transaction): void {
    const from = this.nextBlock
    this.rows.pack(tx, from)
    this.update(tx, { packed: from + blockLines })
  }

  private get nextBlock(): number {
    return Math.max(this.extent.packed, blockAfter(this.first))
  }

  private readonly subtree = (level: number, index: number): string => {
    const from = index * 2 ** level
    if (from >= this.first) return this.rows.subtree(level, index)
    if (from + 2 ** level > this.first) {
      return nodeHash(this.subtree(level - 1, 2 * index), this.subtree(level - 1, 2 * index + 1))
    }
    const hash = this.kept[keyOf([level, index])]
    if (hash === undefined) throw this.pruned(from)
    return hash
  }

  private pruned(index: number): BerthError {
    const remedy = 'Look in an earlier export, or on a node that keeps more'
    return new BerthError(
      'not-found',
      `entry ${index} is pruned: this copy of the log starts at ${this.first}. ${remedy}`,
    )
  }

  private setEdge(tx: Transaction, edge: Edge): void {
    const before = this.edge
    this.edge = edge
    tx.undo(() => {
      this.edge = before
    })
  }

  private update(tx: Transaction, change: Partial<Extent>, kept?: KeptHashes): void {
    const before = { extent: this.extent, kept: this.kept }
    this.extent = { ...this.extent, ...change }
    this.extents.put(tx, this.name, this.extent)
    this.kept = kept ?? this.kept
    if (kept) this.keptHashes.put(tx, this.name, kept)
    tx.undo(() => {
      this.extent = before.extent
      this.kept = before.kept
    })
  }
}

function keyOf([level, index]: Subtree): string {
  return `${level}/${index}`
}

/** Where the first block begins that has no line before this one. */
function blockAfter(index: number): number {
  return Math.ceil(index / blockLines) * blockLines
}

/** Both lists in one, without empty spans, and with those that touch as one. */
function joined(spans: Span[], later: Span[]): Span[] {
  const all = [...spans]
  for (const [from, to] of later) {
    const last = all.at(-1)
    if (last?.[1] === from) all[all.length - 1] = [last[0], to]
    else if (from < to) all.push([from, to])
  }
  return all
}
