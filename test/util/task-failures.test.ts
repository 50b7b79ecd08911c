import { expect, test } from 'vitest'
import { EndpointResolver } from '../../src/dataplane/ports/endpoint-resolver.ts'
import { waitFor } from '../../src/host/wait-for-exit.ts'
import type { Clock } from '../../src/util/clock.ts'
import { every, inBackground, taskFailures } from '../../src/util/environment.ts'
import { BerthError, type ErrorCode } from '../../src/util/errors.ts'
import { Task } from '../../src/util/task.ts'
import { mesh } from '../sim/stage.ts'
import { World } from '../sim/world.ts'

const minute = 60_000

/** Work that throws `state.error` for as long as that is set, and the lines above `debug` that it causes. */
function failingWith(error: Error) {
  const world = new World(1)
  const lines: string[] = []
  const at = (level: string) => (_: object, message: string) => lines.push(`${level}: ${message}`)
  const clock = { now: () => world.nowMs, after: (ms, run) => world.scheduler.after(ms, undefined, run) } as Clock
  const diagnostics = { debug() {}, info: at('info'), warn: at('warn'), error: at('error') }
  const env = { clock, random: world.dice, diagnostics }
  const state: { error?: Error } = { error }
  const work = async () => {
    if (state.error) throw state.error
  }
  return { world, env, lines, state, work, failing: () => taskFailures(env).failing() }
}

test.for(['Task', 'every'])('work under %s that keeps failing is reported until it succeeds', async (kind) => {
  const { world, env, lines, state, work, failing } = failingWith(new BerthError('unavailable', 'it is stuck'))
  if (kind === 'Task') void new Task(env, 'cleaning', work).wake()
  else every(env, 1000, 'cleaning', work)
  await world.pass(0.9 * minute)
  expect([lines, failing()]).toEqual([[], []])

  await world.pass(5 * minute)
  expect(failing()).toMatchObject([{ task: 'cleaning', count: 1, code: 'unavailable', message: 'it is stuck' }])
  expect(lines).toEqual([expect.stringMatching(/^warn: cleaning has kept failing for 6\ds: it is stuck$/)])
  await world.pass(10 * minute)
  expect(lines.slice(1)).toEqual(['warn: cleaning has kept failing for 11m: it is stuck'])

  state.error = undefined
  await world.pass(5000)
  expect([lines.slice(2), failing()]).toEqual([['info: cleaning has stopped failing'], []])
})

test('tasks of one name share a warning, and the success of one does not clear the others', async () => {
  const { world, env, lines, work, failing } = failingWith(new BerthError('unavailable', 'it is stuck'))
  for (let count = 0; count < 100; count++) void new Task(env, 'cleaning', work).wake()
  await world.pass(2 * minute)
  await new Task(env, 'cleaning', async () => {}).wake()
  expect(failing()).toMatchObject([{ task: 'cleaning', count: 100 }])
  expect(lines).toHaveLength(1)
})

test('a bug that repeats is written as an error once, and then reported like any failure', async () => {
  const { world, env, lines, work, failing } = failingWith(new TypeError('x is undefined'))
  void new Task(env, 'cleaning', work).wake()
  await world.pass(2 * minute)
  expect(lines).toEqual(['error: cleaning failed', expect.stringMatching(/^warn: .*x is undefined/)])
  expect(failing()).toMatchObject([{ code: 'internal' }])
})

test('the failures of work that is not tried again expire', async () => {
  const { world, env, work, failing } = failingWith(new BerthError('unavailable', 'it is stuck'))
  for (let tries = 0; tries < 3; tries++) {
    inBackground(env, 'cleaning', work)
    await world.pass(minute)
  }
  expect(failing()).toHaveLength(1)
  await world.pass(15 * minute)
  expect(failing()).toEqual([])
})

test.for<ErrorCode>(['unreachable', 'disk-failing', 'forged'])('failing with %s raises no alarm', async (code) => {
  const { world, env, lines, work, failing } = failingWith(new BerthError(code, 'shown elsewhere'))
  every(env, 1000, 'cleaning', work)
  await world.pass(5 * minute)
  expect([lines, failing()]).toEqual([[], []])
})

test('a witness that is online and never answers is reported, and one that is offline is not', async () => {
  const [stage, n1, n2, n3] = await mesh('peer', 'peer', 'worker')
  const failing = () => [n1, n2, n3].flatMap(({ berth }) => taskFailures(berth.env).failing())
  const mend = stage.lose('witness', 'request', { caller: 'n1' })
  await stage.deploy(n1, { name: 'web', nodes: ['n3'] })
  await stage.pass(2 * minute)
  expect(failing()).toMatchObject([{ task: 'witnessing', code: 'no-answer', message: expect.stringContaining('n2') }])
  mend()
  await stage.until(() => failing().length === 0, 'it clears', minute)

  stage.split([n1])
  await stage.delete(n1, 'web')
  await stage.pass(2 * minute)
  expect(failing()).toEqual([])
})

test('offers that keep failing are reported until one is taken', async () => {
  const [stage, n1] = await mesh('peer', 'peer')
  const mend = stage.lose('offer', 'request')
  for (const name of ['a', 'b', 'c']) {
    await stage.apply(n1, { name, replicas: 0 })
    await stage.pass(35_000)
  }
  expect(taskFailures(n1.berth.env).failing()).toMatchObject([{ task: 'offering records', code: 'no-answer' }])
  mend()
  await stage.apply(n1, { name: 'd', replicas: 0 })
  expect(taskFailures(n1.berth.env).failing()).toEqual([])
})

test('effects of commits that keep failing are reported', async () => {
  const [stage, n1] = await mesh('peer')
  const fail = () => {
    throw new BerthError('busy', 'no room')
  }
  for (let round = 0; round < 3; round++) {
    n1.berth.mesh.store.commit((tx) => tx.after(fail))
    await stage.pass(35_000)
  }
  expect(taskFailures(n1.berth.env).failing()).toMatchObject([{ task: 'acting on a commit', message: 'no room' }])
})

test('a stop that the runtime refuses is reported, and repeated until the run has ended', async () => {
  const { world, env, work, failing } = failingWith(new BerthError('unavailable', 'refused'))
  let end = () => {}
  const ended = new Promise((resolve) => {
    end = () => resolve({ reason: 'Stopped' })
  })
  const parts = { env, store: { durable: async () => {} }, runtime: { stop: work, wait: () => ended } }
  void waitFor(parts, { id: 'run', attempt: 0 }, AbortSignal.abort())
  await world.pass(2 * minute)
  expect(failing()).toMatchObject([{ task: 'stopping an instance', message: 'refused' }])
  end()
  await world.pass(minute)
  expect(failing()).toEqual([])
})

test("lookups of a service's hosts that every peer refuses are reported", async () => {
  const { world, env, work, failing } = failingWith(new BerthError('forbidden', 'no pass'))
  const parts = {
    env,
    roster: { thisNode: { role: 'worker' }, peers: [{ id: 'peer' }] },
    presence: { isOnline: () => true },
    caller: { call: work },
  }
  const resolver = new EndpointResolver(parts, { workload: 'db', port: 'sql', pass: Buffer.of(1) })
  every(env, 15_000, 'refreshing', () => resolver.refresh(0))
  await world.pass(2 * minute)
  expect(failing()).toMatchObject([{ task: 'looking for instances', message: 'no pass' }])
})
