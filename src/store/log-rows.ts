import { leafOf } from '../audit/entry.ts'
import { nodeHash } from '../audit/merkle.ts'
import type { Cache } from '../util/cache.ts'
import { totalBytes } from '../wire/compression.ts'
import { lostRow } from './disk.ts'
import { type Block, packBlock, unpackBlock } from './log-block.ts'
import { orderedKey, type Reader } from './table.ts'
import type { Transaction } from './transaction.ts'

/** Smaller subtrees are hashed anew from their lines, so that an append writes a hash one time in eight. */
const lowestStoredLevel = 3
/** A block holds the lines of a complete subtree of this level, and replaces the hashes below it too. */
const blockLevel = 7
export const blockLines = 2 ** blockLevel
/** Larger ones would take too long to read for one line, so their lines stay as they are. */
const blockBytes = 512 * 1024

/** The rows of one log: a row for each recent line, compressed blocks of older ones, and the hashes of subtrees. */
export class LogRows {
  constructor(
    private readonly reader: Reader,
    private readonly name: string,
    private readonly blocks: Cache<string, Block>,
  ) {}

  putLine(tx: Transaction, index: number, line: Uint8Array): void {
    tx.write(this.lineKey(index), line)
  }

  putSubtree(tx: Transaction, level: number, index: number, hash: string): void {
    if (level >= lowestStoredLevel) tx.write(this.hashKey(level, index), Buffer.from(hash, 'hex'))
  }

  line(index: number): Uint8Array {
    const loose = this.blocks.get(this.blockKey(index)) ? undefined : this.reader.get(this.lineKey(index))
    const block = loose ? undefined : this.block(index)
    return loose ?? block?.lines[index - block.from] ?? lost(index)
  }

  subtree(level: number, index: number): string {
    if (level === 0) {
      const block = this.blocks.get(this.blockKey(index))
      return block?.leaves[index - block.from] ?? leafOf(this.line(index))
    }
    const stored = level >= lowestStoredLevel && this.reader.get(this.hashKey(level, index))
    if (stored) return Buffer.from(stored).toString('hex')
    if (level >= blockLevel) return lost(index * 2 ** level)
    return nodeHash(this.subtree(level - 1, 2 * index), this.subtree(level - 1, 2 * index + 1))
  }

  /** Replaces the rows of the block that begins at `from`, all of whose lines are there. */
  pack(tx: Transaction, from: number): void {
    const lines: Uint8Array[] = []
    for (let index = from; index < from + blockLines; index++) {
      lines.push(this.line(index))
      if (totalBytes(lines) > blockBytes) return
    }
    this.putBlock(tx, from, lines)
    this.removeLoose(tx, from, from + blockLines)
  }

  /** Removes the lines from `from` up to `to`, which are of one block, and the hashes of the subtrees that end there. */
  remove(tx: Transaction, from: number, to: number): void {
    const block = this.block(from)
    if (block) this.putBlock(tx, to, block.lines.slice(to - block.from), this.blockKey(from))
    else this.removeLoose(tx, from, to)
    for (let level = blockLevel; to % 2 ** level === 0; level++) {
      tx.write(this.hashKey(level, to / 2 ** level - 1), undefined)
    }
  }

  private removeLoose(tx: Transaction, from: number, to: number): void {
    for (let end = from + 1; end <= to; end++) {
      tx.write(this.lineKey(end - 1), undefined)
      for (let level = lowestStoredLevel; level < blockLevel && end % 2 ** level === 0; level++) {
        tx.write(this.hashKey(level, end / 2 ** level - 1), undefined)
      }
    }
  }

  private putBlock(tx: Transaction, from: number, lines: Uint8Array[], key = this.blockKey(from)): void {
    const packed = lines.length > 0 ? packBlock(from, lines) : undefined
    // This is about to be the only copy.
    const back = packed ? unpackBlock(packed).lines : []
    if (!lines.every((line, at) => back[at] && Buffer.compare(line, back[at]) === 0)) {
      throw new Error(`the block of ${this.name} at ${from} does not give its lines back`)
    }
    tx.write(key, packed)
    this.blocks.delete(key)
    tx.undo(() => this.blocks.delete(key))
  }

  private block(index: number): Block | undefined {
    const key = this.blockKey(index)
    const known = this.blocks.get(key)
    if (known) return known
    const bytes = this.reader.get(key)
    return bytes && this.blocks.set(key, unpackBlock(bytes))
  }

  private lineKey(index: number): string {
    return `${this.name}/${orderedKey(index)}`
  }

  private blockKey(index: number): string {
    return `block/${this.name}/${orderedKey(index / blockLines)}`
  }

  private hashKey(level: number, index: number): string {
    return `tree/${this.name}/${level}/${orderedKey(index)}`
  }
}

function lost(index: number): never {
  throw lostRow(`part of a log, at entry ${index}`)
}
