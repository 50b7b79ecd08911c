import { type Edge, nodeHash } from '../audit/merkle.ts'

/** The complete subtree over the `2 ** level` leaves from `index * 2 ** level`. */
export type Subtree = [level: number, index: number]

/** The fewest subtrees that cover the leaves from `from` up to `to`, from left to right. */
export function coverOf(from: number, to: number): Subtree[] {
  const cover: Subtree[] = []
  for (let at = from; at < to; ) {
    let level = 0
    while (at % 2 ** (level + 1) === 0 && at + 2 ** (level + 1) <= to) level++
    cover.push([level, at / 2 ** level])
    at += 2 ** level
  }
  return cover
}

/** The subtrees before `first` that give the root of an earlier `size`, and show that any later tree has grown from it. */
export function coverAround(size: number, first: number): Subtree[] {
  return [...coverOf(0, size), ...coverOf(size, first)]
}

/** The edge with a further subtree, which must be no larger than its last. */
export function growBy(edge: Edge | undefined, level: number, hash: string): Edge {
  let last: Edge = { size: (edge?.size ?? 0) + 2 ** level, level, hash, before: edge }
  while (last.before?.level === last.level) {
    const { size, before } = last
    last = { size, level: last.level + 1, hash: nodeHash(before.hash, last.hash), before: before.before }
  }
  return last
}
