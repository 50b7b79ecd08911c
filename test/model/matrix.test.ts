import { expect, test } from 'vitest'
import { readWorkloads } from '../../src/model/document/read.ts'
import { laterFields } from '../../src/model/later-fields.ts'
import { limits } from '../../src/model/limits.ts'
import { combinationsOf, findSlot, slotsOfSpec } from '../../src/model/matrix.ts'
import { nextVersion, rolledBack } from '../../src/model/revisions.ts'
import { changeOf, encodeRuns, noSlotChanges } from '../../src/model/slot-changes.ts'
import { parseSpec } from '../../src/model/spec-rules.ts'
import { readTemplate } from '../../src/model/workload.ts'
import { checkSlots } from '../../src/requests/changes/slot-verbs.ts'
import { encode } from '../../src/wire/codec.ts'
import { workloadOf } from '../support/workloads.ts'

const read = (rest: string) => readWorkloads(Buffer.from(`name: a\nkind: job\ncommand: b\n${rest}`), 'w.yaml')[0]
const job = (more: object, version = {}) => workloadOf({ kind: 'job', ...more }, { version })
const range = (length: number, from = 0) => Array.from({ length }, (_, at) => from + at)

function labelsOf(matrix: string) {
  const spec = read(`matrix: ${matrix}`)
  return slotsOfSpec(spec).map((slot) => combinationsOf(spec)?.labelOf(slot))
}

test('a value is the text that was written, and a slot depends on nothing else', () => {
  expect(labelsOf('{ v: [3.10, 3.1, 1e-3, true, null, 007] }').join(' ')).toBe(
    'v=3.10 v=3.1 v=1e-3 v=true v=null v=007',
  )
  const slots = slotsOfSpec(read('matrix: { lr: [0.1], seed: [1, 2] }'))
  expect(slotsOfSpec(read('matrix: { seed: ["2", "1"], lr: ["0.1"] }'))).toEqual(slots.toReversed())
  expect(slotsOfSpec(job({ matrix: { seed: [1, '2'], lr: [0.1] } }).template.spec)).toEqual(slots)
  // Stored results are found by it, so no release may change it: printf '{"lr":"0.1","seed":"1"}' | sha256sum
  expect(slots[0]).toBe('834f2abb0429d665c3905cdcd850cb80e81ef4531def4dccc4db165d2239d4be')
})

test('every label is a folder name of its own, and names its slot', () => {
  const odd = [
    'a/b',
    'a_b',
    'a b',
    '..',
    '../..',
    '',
    'é',
    '\u001b[2J',
    'a,y=1',
    'x'.repeat(500),
    `${'x'.repeat(500)}y`,
  ]
  const { spec } = job({ matrix: { x: odd, y: [1] } }).template
  const labels = slotsOfSpec(spec).map((slot) => combinationsOf(spec)?.labelOf(slot) as string)
  expect(new Set(labels).size).toBe(odd.length)
  for (const label of labels) expect(label).toMatch(/^x=[\w.,=@]{0,120}$/)
  expect(labels.map((label) => findSlot(spec, label))).toEqual(slotsOfSpec(spec))
  expect(['y=1,x=a/b', 'x=a/b', '0', ''].map((text) => findSlot(spec, text))).toEqual([
    slotsOfSpec(spec)[0],
    ...Array(3).fill(undefined),
  ])
})

test.for([
  ['matrix: {}', 'has no variable'],
  ['matrix: { a: [] }', 'matrix.a cannot be empty'],
  ['matrix: { a: 1 }', 'must be a list'],
  ['matrix: { a: [[1]] }', 'matrix.a[0] must be text'],
  ['matrix: { a: [1, "1"] }', 'w.yaml:4:18: matrix.a[1] repeats "1"'],
  ['matrix: { batch-size: [1] }', 'must be letters, digits and "_"'],
  ['matrix: { BERTH_SLOT: [1] }', 'starts with BERTH_'],
  ['matrix: { a: [1] }\nenv: { a: 2 }', 'is in "env" too'],
  ['matrix: { a: [1] }\nreplicas: 2', 'replicas does not go with "matrix"'],
  [`matrix: { a: [${range(101)}], b: [${range(100)}] }`, 'has 101 x 100 combinations, and the most is 10000'],
  [`matrix: { a: [${'x'.repeat(limits.combinationBytes)}] }`, 'a combination of more than 4 KiB'],
  ['parallel: 0', 'parallel must be at least 1'],
  ['maxFailures: 1\nschedule: "0 3 * * *"', 'maxFailures does not go with "schedule"'],
])('is refused: %#', ([text, message]) => expect(() => read(text)).toThrow(message))

test('the three fields are for jobs, need the feature, and are no part of the template', () => {
  const fields = { matrix: { a: [1] }, parallel: 2, maxFailures: 0 }
  expect(() => parseSpec({ name: 'a', command: 'b', parallel: 2 })).toThrow('put it under "update"')
  expect([...laterFields(job(fields).template.spec)].map(([feature]) => feature)).toEqual(Array(3).fill('sweeps'))
  expect(job(fields).template.hash).toBe(job({}).template.hash)
})

test('what was done to a slot follows it through an edit, and stays small for 10,000 slots', () => {
  const matrix = { a: range(100), b: range(100) }
  const slots = slotsOfSpec(job({ matrix }).template.spec)
  const given = new Map(
    slots.map((slot, at) => [slot, { round: at % 2, mark: at % 3 ? 'none' : 'cancelled' } as const]),
  )
  const runs = encodeRuns(job({ matrix }).template.spec, (slot) => given.get(slot) as never)
  expect(encode(runs).length).toBeLessThan(41_000)
  const before = job({ matrix }, { slots: { ...noSlotChanges, restarts: 1, runs } })
  const edited = { matrix: { a: range(100).reverse(), b: range(99, 1) } }
  const after = job(edited, nextVersion(before, 'apply', undefined, { spec: job(edited).version.spec }))
  const kept = slotsOfSpec(after.template.spec)
  expect(kept.map((slot) => changeOf(after, slot))).toEqual(kept.map((slot) => given.get(slot)))
  expect(after.version.slots?.dropped).toBe(100)
})

test('a job cannot outgrow what a host lists in a census', () => {
  const check = (dropped: number) => {
    const { version, template } = job({ matrix: { a: [1, 2] } }, { slots: { ...noSlotChanges, dropped } })
    checkSlots({} as never, { name: 'a', action: 'updated', version } as never, template.spec)
  }
  check(limits.combinationsPerJob - 2)
  expect(() => check(limits.combinationsPerJob - 1)).toThrow('Use another name')
})

test('a rollback from replicas to a matrix is a valid spec', () => {
  const version = rolledBack(job({ replicas: 3 }), job({ matrix: { a: [1] } }).version, undefined, 'asked')
  expect(readTemplate(version)?.spec.matrix).toEqual({ a: ['1'] })
})
