import { hasCode } from '../util/errors.ts'
import type { Tree } from './checkpoint.ts'
import { type Entry, entryVersion, leafOf, noLeaf, parseEntry } from './entry.ts'
import { splitLines } from './lines.ts'
import { type Edge, grow, rootOf } from './merkle.ts'

/** A root that the log once had, according to a witness or a forget record. */
export interface KnownRoot extends Tree {
  /** As in "what n2 cosigned". */
  what: string
}

export interface Fault {
  index: number
  message: string
}

export interface ChainResult {
  /** Whether these are the entries that the node signed. They may still differ from what it signed earlier. */
  signed: boolean
  fault?: Fault
}

/**
 * Checks one log's entries against each other, its checkpoint and its known roots, without holding the tree. `start` is
 * the tree before the first entry of a pruned log. No known root may be of a smaller one.
 */
export async function checkChain(
  chunks: AsyncIterable<Uint8Array>,
  start: Edge | undefined,
  head: Tree,
  knownRoots: KnownRoot[],
  visit: (entry: Entry, leaf: string) => void,
): Promise<ChainResult> {
  const chain = new Chain(start, head, knownRoots, visit)
  try {
    for await (const lines of splitLines(chunks)) {
      for (const line of lines) {
        const fault = chain.add(line)
        if (fault) return { signed: false, fault }
      }
    }
  } catch (error) {
    if (!hasCode(error, 'malformed')) throw error
    return { signed: false, fault: chain.stopAt(error.message) }
  }
  return chain.finish()
}

class Chain {
  private readonly first: number
  private size: number
  private leaf = noLeaf
  private edge?: Edge
  private edgeBefore?: Edge
  /** Set when an entry's `prev` does not match. Only the next entry, or the root, shows which of the two was changed. */
  private broken?: { index: number; rootIfEarlier: string }
  /** Sorted largest first, so that `pop` gives the next one to compare. */
  private readonly knownRoots: KnownRoot[]
  private agreedSize = 0
  private mismatch?: KnownRoot

  constructor(
    start: Edge | undefined,
    private readonly head: Tree,
    knownRoots: KnownRoot[],
    private readonly visit: (entry: Entry, leaf: string) => void,
  ) {
    this.knownRoots = knownRoots.filter(({ size }) => size > 0).sort((a, b) => b.size - a.size)
    this.edge = start
    this.first = start?.size ?? 0
    this.size = this.first
    this.compareKnown()
  }

  add(line: Buffer): Fault | undefined {
    const entry = parseEntry(line)
    const index = this.size
    if (this.broken) return changed(this.broken.index - Number(entry?.prev === this.leaf))
    if (!entry) return { index, message: 'is not an entry: it was changed' }
    if (entry.index !== index) return { index, message: `is missing or out of place: its line says ${entry.index}` }
    if (entry.v !== entryVersion) return { index, message: 'was changed, or is of a later release' }
    if (index >= this.head.size) return { index, message: 'is not covered by the checkpoint: it was added' }
    const leaf = leafOf(line)
    // The leaf before a pruned log's first entry is not known. The root covers both.
    if (entry.prev !== this.leaf && (index === 0 || index > this.first)) {
      if (index === 0) return changed(0)
      this.broken = { index, rootIfEarlier: rootOf(grow(grow(this.edgeBefore, entry.prev), leaf)) }
    }
    this.edgeBefore = this.edge
    this.edge = grow(this.edge, leaf)
    this.leaf = leaf
    this.size++
    this.compareKnown()
    if (!this.broken) this.visit(entry, leaf)
    return undefined
  }

  stopAt(message: string): Fault {
    return this.broken ? changed(this.broken.index - 1) : { index: this.size, message }
  }

  finish(): ChainResult {
    const { size, head, broken, mismatch, agreedSize } = this
    if (broken) return { signed: false, fault: changed(broken.index - Number(broken.rootIfEarlier === head.root)) }
    const cutShort = (what: string, to: number): Fault => ({
      index: size,
      message: `is missing: the log ends before it, and ${what} has ${to} entries`,
    })
    if (size < head.size) return { signed: false, fault: cutShort('its checkpoint', head.size) }
    const signed = rootOf(this.edge) === head.root
    if (mismatch && (signed || mismatch.size < size)) {
      const span = mismatch.size - 1 > agreedSize ? `or one up to entry ${mismatch.size - 1} ` : ''
      return {
        signed,
        fault: { index: agreedSize, message: `${span}differs from ${mismatch.what}: the log was rewritten` },
      }
    }
    if (!signed) {
      const message = 'was changed, or the chain was rebuilt before it: the root is not that of the checkpoint'
      return { signed, fault: { index: Math.max(0, size - 1), message } }
    }
    const [longest] = this.knownRoots
    return { signed, fault: longest && cutShort(longest.what, longest.size) }
  }

  private compareKnown(): void {
    while (this.knownRoots.at(-1)?.size === this.size) this.compare(this.knownRoots.pop() as KnownRoot)
  }

  private compare(known: KnownRoot): void {
    if (rootOf(this.edge) !== known.root) this.mismatch ??= known
    else if (!this.mismatch && !this.knownRoots.some(({ size, root }) => size === known.size && root !== known.root)) {
      this.agreedSize = known.size
    }
  }
}

function changed(index: number): Fault {
  return { index, message: 'was changed: the hash chain breaks there' }
}
