import { expect, test } from 'vitest'
import { limits } from '../../src/model/limits.ts'
import { Recorder } from '../contract/network.ts'
import { Life } from './scheduler.ts'
import { World } from './world.ts'

/** A machine behind a line of 32 kB/s and 300 ms, with a link to each of two fast ones. */
async function setUp() {
  const world = new World(1)
  const [slow, ...fast] = ['slow', 'a', 'b'].map((name) => {
    const [user, network] = [new Recorder(), world.network.attach(name, name, new Life())]
    user.onAccept = (link) => Object.assign(link, { maxFrameBytes: limits.frameBytes })
    network.start(user)
    return { name, user, network }
  })
  world.network.slow('slow', { kbitPerSecond: 256, roundTripMs: 300 })
  for (const { name } of fast) await world.finish(slow.network.dial(name, [`${name}:1`], 3000))
  const timeUntil = async (condition: () => boolean) => {
    const fromMs = world.nowMs
    await world.until(condition)
    return world.nowMs - fromMs
  }
  return { world, timeUntil, near: slow.user.ends, far: fast.map(({ user }) => user.ends[0]) }
}

test('a dial takes six round trips', async () => {
  const { world } = await setUp()
  expect(world.nowMs / 2 / 300).toBeCloseTo(6, 0)
})

test("a machine's links share its line, and measure its rate and round trip", async () => {
  const { world, timeUntil, near, far } = await setUp()
  const [first] = near.map(({ link }) => link.send(Buffer.alloc(160_000), 'bulk'))
  await world.pass(5000)
  for (const { link, frames } of far) expect([link.receivedBulkBytes > 40_000, frames]).toEqual([true, []])
  expect([first.pending, first.progress > 0]).toEqual([true, true])
  expect(near[0].link.roundTripMs).toSatisfy((ms: number) => ms > 440 && ms < 500)
  const restMs = await timeUntil(() => far.every(({ frames }) => frames.length === 1))
  expect(5000 + restMs).toSatisfy((ms: number) => ms > 10_000 && ms < 11_500)
  expect(far[0].link.bytesPerSecond).toSatisfy((rate: number) => rate > 29_000 && rate < 32_000)
})

test('frames pass those of a lower priority, and a cancelled one never leaves', async () => {
  const { world, timeUntil, near, far } = await setUp()
  const { link } = near[0]
  link.send(Buffer.alloc(100_000), 'bulk')
  link.send(Buffer.alloc(90_000), 'bulk').cancel()
  link.send(Buffer.alloc(50_000), 'control')
  await world.pass(500)
  link.send(Buffer.alloc(200), 'control')
  link.send(Buffer.alloc(100), 'urgent')
  expect(await timeUntil(() => far[0].frames.length === 2)).toBeLessThan(400)
  await world.pass(20_000)
  expect(far[0].frames.map(({ length }) => length)).toEqual([200, 100, 50_000, 100_000])
})

test('large control frames without end do not keep bulk off the line', async () => {
  const { world, near, far } = await setUp()
  const { link } = near[0]
  for (let count = 0; count < 10; count++) link.send(Buffer.alloc(100_000), 'control')
  link.send(Buffer.alloc(20_000), 'bulk')
  await world.until(() => far[0].frames.length > 0)
  expect(far[0].frames[0]).toHaveLength(20_000)
})

test('small bulk frames without end take turns with a large one', async () => {
  const { world, near, far } = await setUp()
  const { link } = near[0]
  for (let count = 0; count < 200; count++) link.send(Buffer.alloc(1000), 'bulk')
  link.send(Buffer.alloc(20_000), 'bulk')
  await world.until(() => far[0].frames.some(({ length }) => length === 20_000))
  expect(far[0].frames.length).toBeLessThan(40)
})

test('a frame makes no progress during a cut, and arrives after it', async () => {
  const { world, near, far } = await setUp()
  const sent = near[0].link.send(Buffer.alloc(50_000), 'bulk')
  const heal = world.network.cut([['slow', 'a']])
  const { progress } = sent
  await world.pass(10_000)
  expect(sent).toMatchObject({ pending: true, progress })
  heal()
  await world.until(() => far[0].frames.length === 1)
  expect(far[0].link.receivedBulkBytes).toBe(50_000)
})
