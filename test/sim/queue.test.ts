import { expect, test } from 'vitest'
import { Queue } from '../../src/controller/queue.ts'
import type { Clock } from '../../src/util/clock.ts'
import { BerthError } from '../../src/util/errors.ts'
import { World } from './world.ts'

function queueOf(reconcile: (uid: string) => unknown, size = 1) {
  const world = new World(1)
  const bugs: string[] = []
  const runs: [uid: string, atMs: number][] = []
  const quiet = () => undefined
  const clock = { now: () => world.nowMs, after: (ms, run) => world.scheduler.after(ms, undefined, run) } as Clock
  const diagnostics = { debug: quiet, info: quiet, warn: quiet, error: (_: object, what: string) => bugs.push(what) }
  const run = (uid: string) => {
    runs.push([uid, world.nowMs])
    return reconcile(uid) === 'gives way' ? 0 : Number.POSITIVE_INFINITY
  }
  return {
    world,
    bugs,
    runs,
    queue: new Queue(
      { clock, random: world.dice, diagnostics },
      { reconcile: run, rankOf: (uid) => [uid], sizeOf: () => size },
    ),
  }
}

test('workloads that are queued together are each reconciled once, in their order', async () => {
  const { world, runs, queue } = queueOf(() => undefined)
  for (const uid of ['b', 'a', 'b', 'c', 'a']) queue.add(uid)
  await world.pass(1000)
  expect(runs.map(([uid]) => uid)).toEqual(['a', 'b', 'c'])
})

test('one that is added during a burst goes before all that rank after it', async () => {
  const { world, runs, queue } = queueOf((uid) => uid === 'c' && queue.add('a'))
  for (const uid of ['b', 'c', 'd']) queue.add(uid)
  await world.pass(1000)
  expect(runs.map(([uid]) => uid)).toEqual(['b', 'c', 'a', 'd'])
})

test('one that is queued again and again does not starve those after it', async () => {
  const { world, runs, queue } = queueOf((uid) => uid === 'a' && runs.length < 1000 && queue.add('a'))
  for (const uid of ['a', 'b']) queue.add(uid)
  await world.pass(1000)
  expect(runs.findIndex(([uid]) => uid === 'b')).toBe(64)
})

test('one gives way to the changes that came before it first did so, and not to later ones', async () => {
  const { world, runs, queue } = queueOf((uid) => {
    // The large one always has another change.
    if (uid === 'a') return queue.add('a')
    const earlier = queue.unplannedBefore(uid)
    for (const other of earlier) queue.addNow(other.uid)
    return earlier.length > 0 && runs.length < 1000 && 'gives way'
  }, 2000)
  for (const uid of ['a', 'b']) queue.add(uid)
  await world.pass(50)
  expect(runs.map(([uid]) => uid)).toEqual(['a', 'b', 'a', 'b'])
})

test('a stale epoch or an exception ends that reconcile alone, and only the exception is a bug', async () => {
  const failures: Record<string, Error | undefined> = {
    a: new BerthError('stale-epoch', 'deposed'),
    b: new Error('bug'),
  }
  const { world, bugs, runs, queue } = queueOf((uid) => {
    const failure = failures[uid]
    failures[uid] = undefined
    if (failure) throw failure
  })
  for (const uid of ['a', 'b', 'c']) queue.add(uid)
  await world.pass(60_000)
  expect(runs.map(([uid]) => uid).sort()).toEqual(['a', 'a', 'b', 'b', 'c'])
  expect([runs[2], bugs]).toEqual([['c', 0], ['reconciling failed']])
})

test('a reconcile that keeps failing backs off to at most 10 s, with jitter', async () => {
  const { world, runs, queue } = queueOf(() => {
    throw new BerthError('conflict', 'again')
  })
  queue.add('a')
  await world.pass(200_000)
  const gaps = runs.slice(1).map(([, atMs], at) => atMs - runs[at][1])
  const late = gaps.slice(7)
  expect(gaps[0]).toBeLessThanOrEqual(100)
  expect([late.every((ms) => ms >= 5000 && ms <= 10_000), new Set(late).size > 5]).toEqual([true, true])
})

test('a large workload is rate-limited, unless somebody waits for it', async () => {
  const { world, runs, queue } = queueOf(() => undefined, 2000)
  for (let step = 0; step < 15; step++) {
    queue.add('a')
    await world.pass(10)
  }
  expect(runs.map(([, atMs]) => atMs)).toEqual([0, 100])
  await world.finish(queue.settled('a'))
  await world.pass(1000)
  expect(runs.map(([, atMs]) => atMs)).toEqual([0, 100, 150])
})
