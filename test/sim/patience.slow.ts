import { expect, test } from 'vitest'
import { patienceMs } from '../../src/controller/job-queue.ts'
import { gpuHost, QueueChecks } from './queue-checks.ts'
import { mesh } from './stage.ts'

const minute = 60_000

test('a large job gets its turn although its user always has more use than the stream of small ones', async () => {
  const [stage, n1] = await mesh('peer', gpuHost('a'), gpuHost('b'), gpuHost('b'))
  const checks = new QueueChecks(stage)
  await checks.apply(n1, { name: 'busy', user: 'bob', runMs: 600 * minute, gpus: 4, replicas: 2, zone: 'b' })
  await stage.pass(minute)
  const small = (at: number) => checks.apply(n1, { name: `s${at}`, user: 'ann', runMs: minute + at * 7000, zone: 'a' })
  for (const at of [0, 1, 2, 3, 4]) await small(at)
  await checks.apply(n1, { name: 'large', user: 'bob', runMs: 100, gpus: 4, zone: 'a' })
  const appliedAtMs = stage.nowMs
  await checks.expectNoStarvation('large', 3 * patienceMs, (at) => small(5 + at))
  expect(checks.startsOf('large')[0] - appliedAtMs).toBeGreaterThan(patienceMs)
})

test('a sweep gains nothing by waiting behind its own long slots', async () => {
  const [stage, n1] = await mesh('peer', gpuHost())
  const checks = new QueueChecks(stage)
  await checks.apply(n1, { name: 'sweep', user: 'ann', runMs: 25 * minute, gpus: 4, replicas: 2 })
  await stage.pass(24 * minute)
  const [{ recentUseMs }] = (await stage.finish(n1.berth.queue.list())).jobs
  // 24 minutes of a whole node, faded by a half-life of an hour.
  expect(recentUseMs / minute).toBeCloseTo(20.96, 1)
})

test('a large job whose reserved node never clears reserves another', async () => {
  const [stage, n1] = await mesh('peer', gpuHost('a'), gpuHost('b'))
  const checks = new QueueChecks(stage)
  await checks.apply(n1, { name: 'endless', user: 'ann', runMs: 600 * minute, zone: 'a' })
  const small = (at: number) => checks.apply(n1, { name: `s${at}`, user: 'ann', runMs: minute + at * 1000, zone: 'b' })
  for (const at of [0, 1, 2, 3]) await small(at).then(() => stage.pass(15_000))
  await checks.apply(n1, { name: 'large', user: 'bob', runMs: 100, gpus: 4 })
  expect((await stage.finish(n1.berth.queue.list())).jobs[0].reserved).toEqual(['n2'])
  await checks.expectNoStarvation('large', patienceMs + 3 * minute, (at) => small(4 + at))
})
