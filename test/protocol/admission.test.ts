import { describe, expect, test } from 'vitest'
import { mustName, mustReport, placeOnce, unloadLeavesTombstone } from '../../src/protocol/admission.ts'
import { provesPlacement } from '../../src/protocol/placement.ts'

const request = { uid: 'web', slot: '0', fingerprint: 'body' }
const live = { ...request, ended: false, unloaded: false, recorded: false }
const tombstone = { ...live, fingerprint: undefined, ended: true, recorded: true }

describe('placeOnce', () => {
  test.for([
    ['no row', undefined, 'new'],
    ['the same request', live, 'repeat'],
    ['the same request, long ended', { ...live, ended: true, recorded: true }, 'repeat'],
    ['a tombstone', tombstone, 'too-late'],
    ['another body', { ...live, fingerprint: 'other' }, 'conflict'],
    ['another slot', { ...live, slot: '1' }, 'conflict'],
    ["another workload's tombstone", { ...tombstone, uid: 'db' }, 'conflict'],
  ])('a place that finds %s', ([, stored, verdict]) => {
    expect(placeOnce(stored, request)).toBe(verdict)
  })
})

describe('unloadLeavesTombstone', () => {
  test.for([
    ['no row', undefined, 'tombstone'],
    ['a live instance', live, 'stop'],
    ['one that is being unloaded', { ...live, unloaded: true }, 'repeat'],
    ['a tombstone', tombstone, 'repeat'],
    ['another workload', { ...live, uid: 'db' }, 'conflict'],
  ])('an unload that finds %s', ([, stored, verdict]) => {
    expect(unloadLeavesTombstone(stored, request)).toBe(verdict)
  })
})

describe('mustReport', () => {
  test.for([
    [false, false, true],
    [true, false, true],
    [true, true, false],
  ])('ended %s, recorded %s: %s', ([ended, recorded, listed]) => {
    expect(mustReport({ ended, recorded })).toBe(listed)
  })
})

describe('mustName', () => {
  test.for([
    ['nothing', {}, false],
    ['only what an owner has recorded', { decisions: [tombstone] }, false],
    ['a live decision', { decisions: [tombstone, live] }, true],
    ['an end that no owner has recorded', { decisions: [{ ...live, ended: true }] }, true],
    ['a result', { hasResult: true }, true],
    ['a later epoch', { hasLaterEpoch: true }, true],
  ])('%s', ([, known, named]) => {
    expect(mustName({ decisions: [], hasResult: false, hasLaterEpoch: false, ...known })).toBe(named)
  })
})

describe('provesPlacement', () => {
  const about = { uid: 'web', slot: '0', decision: 'd1' }
  const header = { signerRole: 'peer', method: 'place', to: 'x', about }

  test("holds for a peer's place for that host, whichever of its fields are claimed", () => {
    expect([{}, { uid: 'web' }, about].map((claimed) => provesPlacement(header, 'x', claimed))).toEqual([
      true,
      true,
      true,
    ])
  })

  test.for([
    { signerRole: 'worker' },
    { signerRole: 'client' },
    { signerRole: undefined },
    { method: 'unload' },
    { to: 'y' },
    { about: undefined },
    { about: { ...about, uid: 'db' } },
    { about: { ...about, slot: '1' } },
    { about: { ...about, decision: 'd2' } },
  ])('does not hold with %j', (change) => {
    expect(provesPlacement({ ...header, ...change }, 'x', about)).toBe(false)
  })
})
