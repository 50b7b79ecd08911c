import { describe, expect, test } from 'vitest'
import {
  firstEpoch,
  mayAct,
  raiseEpoch,
  refuseStaleEpoch,
  surveyFences,
  trustOwnEpoch,
} from '../../src/protocol/epoch.ts'
import { responsibilityFor, shouldClaim } from '../../src/protocol/ownership.ts'

/** In rising order. Two peers that claim at once get the same counter. */
const epochs = [firstEpoch, { counter: 2, key: 'a' }, { counter: 2, key: 'b' }, { counter: 10, key: 'a' }]
const pairs = epochs.flatMap((_, known) => epochs.map((_, other) => [known, other]))

describe('raiseEpoch', () => {
  test.for(pairs)('epoch #%i, told of #%i, keeps the higher', ([known, other]) => {
    expect(raiseEpoch(epochs[known], epochs[other])).toBe(epochs[Math.max(known, other)])
  })
})

describe('surveyFences', () => {
  test.for(pairs)('epoch #%i, with a takeover of #%i, is raised only if that is higher', ([known, other]) => {
    expect(surveyFences(['web'], epochs[other], () => epochs[known])).toEqual(other > known ? ['web'] : [])
  })
})

describe('refuseStaleEpoch', () => {
  test.for(pairs)('epoch #%i refuses #%i only if that is lower', ([known, other]) => {
    expect(refuseStaleEpoch(epochs[known], epochs[other])).toBe(other < known)
  })
})

describe('trustOwnEpoch', () => {
  test.for(pairs)('the owner of epoch #%i trusts news under #%i only if that is its own', ([known, other]) => {
    const trusts = (isOwner: boolean) => trustOwnEpoch(isOwner, epochs[known], epochs[other])
    expect([trusts(true), trusts(false)]).toEqual([known === other, false])
  })
})

test.for([
  ['the first owner', 'a', 1, firstEpoch, true],
  ['another peer in the first epoch', 'b', 1, firstEpoch, false],
  ['a claimant', 'b', 2, epochs[2], true],
  ["the first owner with another's claim", 'a', 2, epochs[2], false],
  ['a claimant that names another epoch', 'b', 3, epochs[2], false],
])('%s may act', ([, sender, named, claimed, expected]) => {
  expect(mayAct(sender, named, claimed, 'a')).toBe(expected)
})

describe('responsibility', () => {
  const peers = ['a', 'b', 'c', 'd']
  const all = (uid: string, ownerIsPresent: boolean, available = peers) =>
    peers.map((self) => responsibilityFor(uid, { self, owner: 'a', ownerIsPresent, available: () => available }))

  test('is the owner’s alone while it is present', () => {
    expect(all('web', true)).toEqual(['owner', 'none', 'none', 'none'])
  })

  test("for an absent owner's workloads goes to one available peer each, and to all of them in turn", () => {
    const views = Array.from({ length: 20 }, (_, at) => all(`job-${at}`, false, ['a', 'b', 'c']).join(' '))
    expect(new Set(views)).toEqual(new Set(['owner stand-in none none', 'owner none stand-in none']))
  })
})

test.for([
  [{}, false],
  [{ hasWork: true }, true],
  [{ hasResult: true }, true],
  [{ censusWouldHelp: true }, true],
  [{ hasWork: true, stillAsking: true }, false],
])('a stand-in with %j claims: %s', ([findings, expected]) => {
  const nothing = { stillAsking: false, hasWork: false, hasResult: false, censusWouldHelp: false }
  expect(shouldClaim({ ...nothing, ...findings })).toBe(expected)
})
