import { createHash } from 'node:crypto'
import { existsSync, readFileSync } from 'node:fs'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { verifyConsistency, verifyInclusion } from '../../src/audit/merkle.ts'
import type { Transaction } from '../../src/store/transaction.ts'
import { StoredTree } from '../../src/store/tree.ts'

const vectors = new URL('../../../shared/vectors/', import.meta.url)

const hex = (base64: string | null) => Buffer.from(base64 ?? '', 'base64').toString('hex')

test.for(['inclusion', 'consistency'])('the public vectors for %s proofs hold', (kind, context) => {
  context.skip(!existsSync(vectors), 'the vectors of transparency-dev/merkle are not in ../shared/vectors')
  const lines = readFileSync(new URL(`${kind}.jsonl`, vectors), 'utf8')
    .trim()
    .split('\n')
  expect(lines.length).toBeGreaterThan(90)
  for (const line of lines) {
    const one = JSON.parse(line)
    const proof = (one.proof ?? []).map(hex)
    const accepted =
      kind === 'inclusion'
        ? verifyInclusion(one.leafIdx, one.treeSize, hex(one.leafHash), proof, hex(one.root))
        : verifyConsistency(one.size1, one.size2, proof, hex(one.root1), hex(one.root2))
    expect(accepted, line).toBe(!one.wantErr)
  }
})

// The definitions of RFC 6962, section 2.1, with no care for speed.
const sha = (...parts: Buffer[]) => createHash('sha256').update(Buffer.concat(parts)).digest()
const split = (count: number) => 2 ** Math.ceil(Math.log2(count) - 1)

function mth(lines: Buffer[]): Buffer {
  if (lines.length < 2) return lines.length === 0 ? sha() : sha(Buffer.of(0), lines[0])
  const k = split(lines.length)
  return sha(Buffer.of(1), mth(lines.slice(0, k)), mth(lines.slice(k)))
}

function path(m: number, lines: Buffer[]): Buffer[] {
  if (lines.length === 1) return []
  const k = split(lines.length)
  const [left, right] = [lines.slice(0, k), lines.slice(k)]
  return m < k ? [...path(m, left), mth(right)] : [...path(m - k, right), mth(left)]
}

function subproof(m: number, lines: Buffer[], whole: boolean): Buffer[] {
  if (m === lines.length) return whole ? [] : [mth(lines)]
  const k = split(lines.length)
  const [left, right] = [lines.slice(0, k), lines.slice(k)]
  return m <= k ? [...subproof(m, left, whole), mth(right)] : [...subproof(m - k, right, false), mth(left)]
}

const hexes = (hashes: Buffer[]) => hashes.map((hash) => hash.toString('hex'))

function storage() {
  const rows = new Map<string, Uint8Array | undefined>()
  const counts = { reads: 0 }
  const get = (key: string) => {
    counts.reads++
    return rows.get(key)
  }
  const tx = { write: (key, value) => void rows.set(key, value), undo() {} } as Partial<Transaction> as Transaction
  return { rows, counts, tx, open: (size: number) => new StoredTree({ get, range: async () => [] }, 'log', size) }
}

test('the stored tree gives the roots and proofs of the naive one, across a restart, and no altered proof passes', () => {
  const cases = fc.tuple(fc.integer({ min: 1, max: 150 }), fc.nat(), fc.nat(), fc.nat())
  const property = fc.property(cases, ([total, a, b, c]) => {
    const lines = Array.from({ length: total }, (_, at) => Buffer.from(`line ${at}`))
    const [restartAt, size] = [a % total, (b % total) + 1]
    const index = c % size
    const { tx, open } = storage()
    const first = open(0)
    for (const line of lines.slice(0, restartAt)) first.append(tx, line)
    const tree = open(restartAt)
    for (const line of lines.slice(restartAt)) tree.append(tx, line)

    const rootAt = (count: number) => mth(lines.slice(0, count)).toString('hex')
    const [root, oldRoot, leaf] = [rootAt(size), rootAt(index + 1), mth([lines[index]]).toString('hex')]
    expect([tree.root(0), tree.root(size), tree.root(total)]).toEqual([rootAt(0), root, rootAt(total)])
    const [inclusion, consistency] = [tree.inclusion(index, size), tree.consistency(index + 1, size)]
    expect(inclusion).toEqual(hexes(path(index, lines.slice(0, size))))
    expect(consistency).toEqual(hexes(subproof(index + 1, lines.slice(0, size), true)))

    for (const [proof, accepts] of [
      [inclusion, (hashes: string[]) => verifyInclusion(index, size, leaf, hashes, root)],
      [consistency, (hashes: string[]) => verifyConsistency(index + 1, size, hashes, oldRoot, root)],
    ] as const) {
      expect(accepts(proof)).toBe(true)
      const altered = proof.flatMap((_, at) => [proof.toSpliced(at, 1), proof.with(at, rootAt(0))])
      expect([...altered, [...proof, root]].filter(accepts)).toEqual([])
    }
  })
  fc.assert(property, { seed: 6962, numRuns: 150 })
})

test('opening a long log and proving an entry read a few dozen rows', () => {
  const { tx, open, counts } = storage()
  const size = 2 ** 15 - 1
  const grown = open(0)
  for (let at = 0; at < size; at++) grown.append(tx, Buffer.from(`${at}`))
  const tree = open(size)
  tree.inclusion(12_345, size)
  tree.consistency(12_345, size)
  expect(counts.reads).toBeLessThan(100)
})

test('a log that has lost a row says so, with the remedy', () => {
  const { tx, open, rows } = storage()
  open(0).append(tx, Buffer.from('only'))
  rows.clear()
  expect(() => open(1)).toThrow(/lost part of a log, at entry 0.*new state folder/)
})
