import { expect, test } from 'vitest'
import { NearerPeerWaits } from '../../src/mesh/replication/nearer-peer.ts'

/** `self` and `near` share a network, and `far` has listed a record, as its number 7, that takes `transferMs` to come. */
function waiting(transferMs: number) {
  const state = {
    nowMs: 0,
    heldSeq: 1,
    missing: [''],
    isWritable: true,
    digest: 'a',
    head: 7,
    read: 7,
  }
  const peers = ['far', 'near', 'self'].map((id) => ({ id, role: 'peer' }))
  const beatOf = (id: string) => ({
    missing: state.missing,
    feeds: { work: id === 'far' ? state.head : 7 },
    digests: { work: id === 'far' ? 'b' : state.digest },
  })
  const parts = {
    clock: { now: () => state.nowMs },
    records: { item: () => ({ seq: state.heldSeq }) },
    roster: { peers, self: peers[2] },
    presence: { isWritable: () => state.isWritable, latest: (id: string) => ({ value: beatOf(id) }) },
    links: { quality: (id: string) => ({ roundTripMs: id === 'far' ? 600 : 1 }) },
    cursors: { get: () => ({ work: state.read }) },
  }
  const [waits, summary] = [new NearerPeerWaits(parts as never, 'far'), { feed: 'work', seq: 7 } as never]
  return (change: Partial<typeof state> = {}) => Object.assign(state, change) && waits.shouldWait(summary, transferMs)
}

test.each([
  ['three transfers have passed', 10_000, { nowMs: 29_999 }, { nowMs: 30_000 }],
  ['two minutes have passed', 100_000, { nowMs: 119_999 }, { nowMs: 120_000 }],
  ['another version has come', 10_000, {}, { heldSeq: 2 }],
  ['that peer misses the source', 10_000, { missing: ['other'] }, { missing: ['far'] }],
  ['that peer cannot write', 10_000, {}, { isWritable: false }],
  ['it has all that the source has, and has been read', 10_000, { digest: 'b', read: 6 }, { read: 7 }],
  ['a heartbeat since the record says so', 10_000, { digest: 'b', head: 6 }, { head: 7 }],
])('the wait for a nearer peer ends once %s', (_, transferMs, before, after) => {
  const waits = waiting(transferMs)
  expect([waits(), waits(before), waits(after)]).toEqual([true, true, false])
})
