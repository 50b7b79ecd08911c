import { leafOf } from '../audit/entry.ts'
import { consistencyProof, type Edge, edgeOf, grow, inclusionProof, nodeHash, rootOf } from '../audit/merkle.ts'
import { limits } from '../model/limits.ts'
import { BerthError } from '../util/errors.ts'
import { orderedKey, type Reader } from './table.ts'
import type { Transaction } from './transaction.ts'

/** Smaller subtrees are hashed anew from their lines, so that an append writes a hash one time in eight. */
const lowestStoredLevel = 3

/** The lines of a log, this node's or a mirrored one, and the Merkle tree over them. */
export class StoredTree {
  private edge: Edge | undefined

  constructor(
    private readonly reader: Reader,
    private readonly name: string,
    size: number,
  ) {
    this.edge = edgeOf(this.subtree, size)
  }

  get size(): number {
    return this.edge?.size ?? 0
  }

  /** Returns the line's leaf hash. */
  append(tx: Transaction, line: Uint8Array): string {
    const before = this.edge
    const leaf = leafOf(line)
    tx.write(this.lineKey(this.size), line)
    this.edge = grow(before, leaf, ({ size, level, hash }) => {
      if (level >= lowestStoredLevel) tx.write(this.hashKey(level, size / 2 ** level - 1), Buffer.from(hash, 'hex'))
    })
    tx.undo(() => {
      this.edge = before
    })
    return leaf
  }

  line(index: number): Uint8Array {
    return this.read(this.lineKey(index), index)
  }

  /** Lines from `from`, and before `to`: as many as fit in a message and in `mostBytes`, and one in any case. */
  page(from: number, to: number, mostBytes: number = limits.pageBytes): Uint8Array[] {
    const lines: Uint8Array[] = []
    const end = Math.min(to, from + limits.entriesPerPage)
    for (let index = from, bytes = 0; index < end; index++) {
      const line = this.line(index)
      bytes += line.length
      if (bytes > mostBytes && lines.length > 0) break
      lines.push(line)
    }
    return lines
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

  private readonly subtree = (level: number, index: number): string => {
    if (level === 0) return leafOf(this.line(index))
    if (level < lowestStoredLevel) {
      return nodeHash(this.subtree(level - 1, 2 * index), this.subtree(level - 1, 2 * index + 1))
    }
    return Buffer.from(this.read(this.hashKey(level, index), index * 2 ** level)).toString('hex')
  }

  private read(key: string, index: number): Uint8Array {
    const bytes = this.reader.get(key)
    if (bytes) return bytes
    const remedy = 'Run "berth node reset", forget this node on a peer, and join again'
    throw new BerthError('damaged', `the state folder has lost part of a log, at entry ${index}. ${remedy}`)
  }

  private lineKey(index: number): string {
    return `${this.name}/${orderedKey(index)}`
  }

  private hashKey(level: number, index: number): string {
    return `tree/${this.name}/${level}/${orderedKey(index)}`
  }
}
