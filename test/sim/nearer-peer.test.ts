import { expect, test } from 'vitest'
import { NearerPeerWaits } from '../../src/mesh/replication/nearer-peer.ts'

/** `self` and `near` share a network, and `far` has a record that takes `transferMs` to come. */
function waiting(transferMs: number) {
  const state = { nowMs: 0, heldSeq: 1, missing: [] as string[], isWritable: true }
  const peers = ['far', 'near', 'self'].map((id) => ({ id, role: 'peer' }))
  const parts = {
    clock: { now: () => state.nowMs },
    records: { item: () => ({ seq: state.heldSeq }) },
    roster: { peers, self: peers[2] },
    presence: { isWritable: () => state.isWritable, latest: () => ({ value: state }) },
    links: { quality: (id: string) => ({ roundTripMs: id === 'far' ? 600 : 1 }) },
  }
  const [waits, summary] = [new NearerPeerWaits(parts as never, 'far'), { path: 'workload/a' } as never]
  return (change: Partial<typeof state> = {}) => Object.assign(state, change) && waits.shouldWait(summary, transferMs)
}

test.each([
  ['three transfers have passed', 10_000, { nowMs: 29_999 }, { nowMs: 30_000 }],
  ['two minutes have passed', 100_000, { nowMs: 119_999 }, { nowMs: 120_000 }],
  ['another version has come', 10_000, {}, { heldSeq: 2 }],
  ['that peer misses the source', 10_000, { missing: ['other'] }, { missing: ['far'] }],
  ['that peer cannot write', 10_000, {}, { isWritable: false }],
])('the wait for a nearer peer ends once %s', (_, transferMs, before, after) => {
  const waits = waiting(transferMs)
  expect([waits(), waits(before), waits(after)]).toEqual([true, true, false])
})

test('a short transfer waits for nobody', () => {
  expect([waiting(3999)(), waiting(4000)()]).toEqual([false, true])
})
