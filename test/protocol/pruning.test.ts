import { describe, expect, test } from 'vitest'
import type { Member } from '../../src/model/node.ts'
import {
  agreedThroughout,
  belowHorizon,
  mayClose,
  mayDropDecision,
  mustAgree,
  refuseLate,
  sameMembers,
  withholdClosed,
} from '../../src/protocol/pruning.ts'

const version = (generation: number, hash: string) => ({ generation, hash })
const last = version(2, 'b')

describe('mayClose', () => {
  test.each([
    ['the same version', last, last, false, true],
    ['nothing of a job', last, undefined, false, true],
    ['nothing of a deleted workload', undefined, undefined, false, true],
    ['an earlier version', last, version(1, 'z'), false, true],
    ['a later version', last, version(3, 'a'), false, false],
    ['a rival of one generation', last, version(2, 'c'), false, false],
    ['a version of a deleted workload', undefined, last, false, false],
    ['something under way', last, last, true, false],
  ])('a member that has %s', (_, asked, held, isInUse, expected) => {
    expect(mayClose({ uid: 'u', version: asked }, { version: held, isInUse })).toBe(expected)
  })
})

describe('withholdClosed', () => {
  test('a tombstone and results still spread until all have confirmed', () => {
    const withheld = (state: 'open' | 'closed' | 'prunable') =>
      ['workload', 'tombstone', 'result'].filter((kind) => withholdClosed(kind, state))
    expect([withheld('open'), withheld('closed')]).toEqual([[], ['workload']])
    expect(withheld('prunable')).toHaveLength(3)
  })
})

describe('refuseLate', () => {
  test('only a version that beats the closed one is taken, and none of a deleted workload', () => {
    const arrivals = [version(1, 'z'), version(2, 'a'), last, version(2, 'c'), version(3, 'a')]
    expect(arrivals.map((arrived) => refuseLate({ version: last }, arrived))).toEqual([true, true, true, false, false])
    expect(arrivals.every((arrived) => refuseLate({}, arrived))).toBe(true)
  })
})

describe('mustAgree', () => {
  test.each([
    ['peer', undefined, ['other'], true],
    ['worker', undefined, undefined, true],
    ['worker', undefined, ['id'], true],
    ['worker', undefined, ['other'], false],
    ['client', undefined, ['other'], true],
    ['client', 'ci-', undefined, true],
    ['client', 'lab-', undefined, false],
    ['auditor', undefined, undefined, false],
  ])('a %s with the scope %s, for the nodes %s', (role, scope, nodes, expected) => {
    expect(mustAgree({ id: 'id', name: 'n', role, scope } as Member, { name: 'ci-1', nodes })).toBe(expected)
  })
})

describe('sameMembers', () => {
  test('only the same hash will do', () => {
    expect([sameMembers('a', 'a'), sameMembers('a', 'b')]).toEqual([true, false])
  })
})

describe('agreedThroughout', () => {
  test('within one run, and while it remembers', () => {
    const agreed = { run: 'a', at: 100 }
    const at = (run: string, ms: number) => agreedThroughout(agreed, { run, at: ms }, 50)
    expect([at('a', 149), at('a', 150), at('b', 101)]).toEqual([true, false, false])
  })
})

describe('belowHorizon', () => {
  test('at or before it, if there is one', () => {
    expect([undefined, 4, 5].map((horizon) => belowHorizon({ time: 5 }, horizon))).toEqual([false, false, true])
  })
})

describe('mayDropDecision', () => {
  test('only one that no census needs and that has no files', () => {
    const may = (answersCensus: boolean, hasFiles: boolean) => mayDropDecision({ answersCensus, hasFiles })
    expect([may(false, false), may(true, false), may(false, true)]).toEqual([true, false, false])
  })
})
