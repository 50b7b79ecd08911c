import { hash } from 'node:crypto'

// The Merkle tree of RFC 6962. Hashes are in hex. Sizes may pass 2^32, so nothing here shifts bits.

/** The hash of the complete subtree over the `2 ** level` leaves from `index * 2 ** level`. */
export type Subtrees = (level: number, index: number) => string

/** The leaves from `from` up to, and without, `to`. */
type Span = [from: number, to: number]

const emptyRoot = hash('sha256', '', 'hex')

const pair = Buffer.alloc(65, 1)

export function nodeHash(left: string, right: string): string {
  pair.write(left + right, 1, 'hex')
  return hash('sha256', pair, 'hex')
}

/** A tree's right edge (a compact range): its complete subtrees, smallest first. Appending needs nothing more. */
export interface Edge {
  readonly size: number
  readonly level: number
  readonly hash: string
  readonly before: Edge | undefined
}

/** The edge with one more leaf. `completed` is told of each subtree above the leaf that this completes. */
export function grow(edge: Edge | undefined, leaf: string, completed?: (subtree: Edge) => void): Edge {
  let last: Edge = { size: (edge?.size ?? 0) + 1, level: 0, hash: leaf, before: edge }
  while (last.before?.level === last.level) {
    const { size, level, before } = last
    last = { size, level: level + 1, hash: nodeHash(before.hash, last.hash), before: before.before }
    completed?.(last)
  }
  return last
}

export function rootOf(edge: Edge | undefined): string {
  let root = edge?.hash ?? emptyRoot
  for (let left = edge?.before; left; left = left.before) root = nodeHash(left.hash, root)
  return root
}

/** The edge of the tree over the leaves from `from` up to `to`. */
export function edgeOf(subtrees: Subtrees, to: number, from = 0): Edge | undefined {
  let edge: Edge | undefined
  for (let at = from; at < to; ) {
    const level = levelWithin(to - at)
    edge = { size: at + 2 ** level - from, level, hash: subtrees(level, at / 2 ** level), before: edge }
    at += 2 ** level
  }
  return edge
}

/** From the leaf's sibling up. */
export function inclusionProof(subtrees: Subtrees, index: number, size: number): string[] {
  return hashesOf(subtrees, descend(size, index + 1, (from, to) => to - from === 1).siblings)
}

export function verifyInclusion(index: number, size: number, leaf: string, proof: string[], root: string): boolean {
  if (!areSizes(index, size) || index >= size || ![leaf, ...proof].every(isHash)) return false
  const { siblings } = descend(size, index + 1, (from, to) => to - from === 1)
  return siblings.length === proof.length && climb(leaf, index + 1, siblings, proof).whole === root
}

/** That the tree of `oldSize` leaves, at least one, is a prefix of that of `size`. */
export function consistencyProof(subtrees: Subtrees, oldSize: number, size: number): string[] {
  const { reached, siblings } = descend(size, oldSize, (_from, to) => to === oldSize)
  return hashesOf(subtrees, reached[0] === 0 ? siblings : [reached, ...siblings])
}

export function verifyConsistency(
  oldSize: number,
  size: number,
  proof: string[],
  oldRoot: string,
  root: string,
): boolean {
  if (!areSizes(oldSize, size) || oldSize === 0 || oldSize > size) return false
  if (oldSize === size) return proof.length === 0 && oldRoot === root
  const { reached, siblings } = descend(size, oldSize, (_from, to) => to === oldSize)
  // An old tree that is a complete subtree of the new one is left out of the proof.
  const [start = '', ...rest] = reached[0] === 0 ? [oldRoot, ...proof] : proof
  if (rest.length !== siblings.length || ![start, ...rest].every(isHash)) return false
  const { prefix, whole } = climb(start, oldSize, siblings, rest)
  return prefix === oldRoot && whole === root
}

/** Goes from the root towards the leaf before `end`. The siblings that it passes are listed from the bottom up. */
function descend(
  size: number,
  end: number,
  arrived: (from: number, to: number) => boolean,
): { reached: Span; siblings: Span[] } {
  const siblings: Span[] = []
  let [from, to] = [0, size]
  while (!arrived(from, to)) {
    const middle = from + 2 ** levelWithin(to - from - 1)
    siblings.unshift(end <= middle ? [middle, to] : [from, middle])
    if (end <= middle) to = middle
    else from = middle
  }
  return { reached: [from, to], siblings }
}

/** The way back up: the root of the leaves before `end`, and that of all. */
function climb(start: string, end: number, siblings: Span[], hashes: string[]): { prefix: string; whole: string } {
  let [prefix, whole] = [start, start]
  for (const [at, [from]] of siblings.entries()) {
    const sibling = hashes[at] ?? ''
    if (from < end) prefix = nodeHash(sibling, prefix)
    whole = from < end ? nodeHash(sibling, whole) : nodeHash(whole, sibling)
  }
  return { prefix, whole }
}

function hashesOf(subtrees: Subtrees, spans: Span[]): string[] {
  return spans.map(([from, to]) => rootOf(edgeOf(subtrees, to, from)))
}

/** The level of the largest complete subtree of at most `count` leaves. */
function levelWithin(count: number): number {
  let level = 0
  for (let leaves = 2; leaves <= count; leaves *= 2) level++
  return level
}

function areSizes(...sizes: number[]): boolean {
  return sizes.every((size) => Number.isSafeInteger(size) && size >= 0)
}

function isHash(text: string): boolean {
  return /^[0-9a-f]{64}$/.test(text)
}
