import { expect, test } from 'vitest'
import { ArchiveSources } from '../../src/dataplane/archive-transfer/sources.ts'

/** `self` is beside the peers b and d, and a is behind a slow link. The id w is a worker's. */
function sourcesOf(self: string, roundTrips: Record<string, number> = { a: 300, b: 1, d: 2 }) {
  const time = { nowMs: 0 }
  const sources = new ArchiveSources({
    id: self,
    env: { clock: { now: () => time.nowMs } },
    roster: {
      peers: Object.keys(roundTrips).map((id) => ({ id })),
      member: (id: string) => ({ role: id === 'w' ? 'worker' : 'peer' }),
      nameOf: String,
    },
    presence: { isOnline: () => true },
    links: { quality: (id: string) => ({ roundTripMs: roundTrips[id] }) },
  } as never)
  return { sources, time }
}

const fetching = (storedBytes: number, fromAfar = true) => ({ storedBytes, sizeBytes: 100, fromAfar })

test('near sources are asked first', () => {
  expect(sourcesOf('c').sources.list()).toEqual(['b', 'd', 'a'])
})

test('a far source is left alone for as long as a near peer gets more of the archive', () => {
  const { sources, time } = sourcesOf('c')
  const deferredAt = (nowMs: number, storedBytes: number) => {
    time.nowMs = nowMs
    sources.lacks('d', fetching(storedBytes))
    return sources.isDeferred('a')
  }
  const answers = [deferredAt(0, 0), deferredAt(29_000, 10), deferredAt(58_000, 10), deferredAt(60_000, 10)]
  expect(answers).toEqual([true, true, true, false])
})

test.each([
  ['b', true],
  ['d', false],
])('of two peers that start together only one waits: for %s, %s', (peer, waits) => {
  const { sources } = sourcesOf('c')
  sources.lacks(peer, fetching(0, false))
  expect(sources.isDeferred('a')).toBe(waits)
})

test('one slow answer from a near peer does not end the wait for it', () => {
  const roundTrips = { a: 300, b: 1 }
  const { sources } = sourcesOf('c', roundTrips)
  sources.lacks('b', fetching(10))
  expect(sources.isDeferred('a')).toBe(true)
  roundTrips.b = 200
  expect(sources.isDeferred('a')).toBe(true)
})

test('a worker gives a near peer a moment to hear of the archive', () => {
  const { sources, time } = sourcesOf('w')
  sources.lacks('b')
  expect(sources.isDeferred('a')).toBe(true)
  time.nowMs = 2000
  sources.lacks('b')
  expect(sources.isDeferred('a')).toBe(false)
})

test.each([[{ a: 300, b: 200 }], [{ a: 20, b: 1 }]])(
  'nobody waits where the source is about as near as the peer, or near in itself: %o',
  (roundTrips) => {
    const { sources } = sourcesOf('w', roundTrips)
    sources.lacks('b', fetching(10))
    expect(sources.isDeferred('a')).toBe(false)
  },
)
