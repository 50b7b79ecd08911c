import fc from 'fast-check'
import { expect, test } from 'vitest'
import type { Transaction } from '../../src/store/transaction.ts'
import { type KeptHashes, StoredTree } from '../../src/store/tree.ts'

function storage() {
  const rows = new Map<string, Uint8Array>()
  const write: Transaction['write'] = (key, value) =>
    void (value ? rows.set(key, Buffer.from(value)) : rows.delete(key))
  const open = (size: number) => new StoredTree({ get: (key) => rows.get(key), range: async () => [] }, 'log', size)
  return { rows, open, tx: { write, undo() {} } as Partial<Transaction> as Transaction }
}

const lineOf = (index: number) => Buffer.from(`line ${index}`)

function grown(size: number) {
  const made = storage()
  const tree = made.open(0)
  while (tree.size < size) tree.append(made.tx, lineOf(tree.size))
  return { ...made, tree }
}

const total = 530
const whole = grown(total).tree

test('a tree that is packed and pruned as it grows gives the roots and proofs of a whole one', () => {
  const index = fc.oneof(fc.integer({ min: 1, max: total - 1 }), fc.constantFrom(127, 128, 129, 256, 512))
  const property = fc.property(fc.uniqueArray(index, { minLength: 4, maxLength: 4 }), fc.boolean(), (picked, packs) => {
    const [held, ...later] = picked.sort((a, b) => a - b) as [number, ...number[]]
    const firsts = held % 2 === 0 ? [held, ...later] : later
    const { tx, open, rows } = storage()
    let tree = open(0)
    for (const [at, first] of firsts.entries()) {
      while (tree.size < Math.min(total, first + 70 * at)) tree.append(tx, lineOf(tree.size))
      while (packs && tree.canPack(tree.size)) tree.pack(tx)
      const kept: KeptHashes = {}
      tree.collect(held, first, kept)
      tree.prune(tx, first, kept)
      // A crash in the middle of the sweep.
      tree.sweep(tx, first)
      tree = open(tree.size)
    }
    while (tree.size < total) tree.append(tx, lineOf(tree.size))
    while (tree.canSweep(total)) tree.sweep(tx, total)
    const { first } = tree
    for (const size of [held, first, total - 1]) {
      expect([tree.root(size), tree.consistency(size, total)]).toEqual([
        whole.root(size),
        whole.consistency(size, total),
      ])
    }
    expect(tree.inclusion(first, total)).toEqual(whole.inclusion(first, total))
    expect(tree.page(first, total).map(String)).toEqual(whole.page(first, total).map(String))
    expect(() => tree.line(first - 1)).toThrow(/is pruned/)

    const mirror = grown(held)
    mirror.tree.skip(mirror.tx, first, tree.hashesUpToFirst(held))
    const reopened = mirror.open(first)
    while (reopened.size < total) reopened.append(mirror.tx, lineOf(reopened.size))
    expect([reopened.root(total), reopened.page(0, total).length]).toEqual([whole.root(total), held])

    for (const [one, its, left] of [
      [tree, tx, rows],
      [reopened, mirror.tx, mirror.rows],
    ] as const) {
      one.prune(its, total)
      while (one.canSweep(total)) one.sweep(its, total)
      expect([...left.keys()].sort()).toEqual(['log-extent/log', 'log-hashes/log'])
    }
  })
  fc.assert(property, { seed: 22, numRuns: 25 })
})

test('a block that is lost is damage, and not a pruning', () => {
  const { tree, tx, rows, open } = grown(200)
  tree.pack(tx)
  expect(rows.delete('block/log/00000000000000')).toBe(true)
  expect(() => open(200).line(5)).toThrow(expect.objectContaining({ code: 'damaged' }))
})
