import { randomBytes } from 'node:crypto'
import { lookup } from 'node:dns/promises'
import { Socket } from 'node:net'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { DialDeadline } from '../../src/daemon/adapters/network/dial-deadline.ts'
import { encodeFrame } from '../../src/daemon/adapters/network/frames.ts'
import { protocols } from '../../src/daemon/adapters/network/host.ts'
import { limits, timing } from '../../src/model/limits.ts'
import { type End, isClosed } from '../contract/network.ts'
import {
  connectBare,
  dialMs,
  directLink,
  exchangeFrames,
  link,
  linkBy,
  openStream,
  startNode,
  startProxy,
  until,
} from './nodes.ts'

vi.mock('node:dns/promises', { spy: true })

async function delayed(kind: string, delayMs: number) {
  const [a, b] = [await startNode(), await startNode()]
  const via = kind === 'direct' ? b : await startNode()
  const proxy = await startProxy(via, delayMs)
  const ends = await link(a, via, [proxy.address])
  for (const end of [ends.near, ends.far]) end.link.maxFrameBytes = limits.frameBytes
  if (kind === 'direct') return { ...ends, proxy }
  via.user.relaysFor = () => true
  await link(b, via)
  const relayed = await linkBy(a, b, () => a.network.dialThrough(b.key, via.key, dialMs))
  for (const end of [relayed.near, relayed.far]) end.link.maxFrameBytes = limits.frameBytes
  return { ...relayed, proxy }
}

describe.each(['direct', 'relayed'])('a %s link', (kind) => {
  test('lets small frames pass a large one, that pass bulk, and a cancelled frame never arrive', async () => {
    const { near, far } = await delayed(kind, 0)
    const bulk = near.link.send(Buffer.alloc(300_000), 'bulk')
    const cancelled = near.link.send(Buffer.alloc(50_000), 'bulk')
    near.link.send(Buffer.alloc(200_000), 'control')
    near.link.send(Buffer.alloc(10), 'urgent')
    near.link.send(Buffer.alloc(100), 'control')
    const { pending, progress } = bulk
    cancelled.cancel()
    await until(() => far.frames.length === 4)
    await exchangeFrames({ near, far })
    expect(far.frames.map(({ length }) => length)).toEqual([10, 100, 200_000, 300_000, 16])
    expect([pending, bulk.pending, bulk.progress > progress]).toEqual([true, false, true])
  })

  test('puts only its first window of a stream ahead of a heartbeat', async () => {
    const ends = await delayed(kind, 0)
    const [writer, reader] = await openStream(ends)
    writer.write(Buffer.alloc(1_000_000))
    ends.near.link.send(Buffer.alloc(10), 'urgent')
    const push = ends.far.frames.push.bind(ends.far.frames)
    let aheadBytes = Number.NaN
    ends.far.frames.push = (frame) => {
      aheadBytes = reader.readableLength
      return push(frame)
    }
    await until(() => ends.far.frames.length > 0)
    expect(aheadBytes).toBeLessThan(8192)
  })

  test('measures its round trip at once, and tells both sides the rate of a transfer', async () => {
    const ends = await delayed(kind, 25)
    const links = [ends.near.link, ends.far.link]
    await until(() => links.every(({ roundTripMs }) => roundTripMs !== undefined))
    for (const { roundTripMs } of links) expect(roundTripMs).toBeGreaterThan(45)
    expect(links.map(({ bytesPerSecond }) => bytesPerSecond)).toEqual([undefined, undefined])
    ends.near.link.send(Buffer.alloc(100_000), 'bulk')
    await until(() => ends.far.frames.length > 0)
    // Slow start needs four round trips for it.
    for (const { bytesPerSecond } of links) expect(bytesPerSecond).toBeLessThan(100_000 / 0.15)
  })
})

test('a link at rest writes nothing for a day', async () => {
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'setInterval', 'clearInterval'], shouldAdvanceTime: true })
  onTestFinished(() => void vi.useRealTimers())
  const ends = await directLink()
  for (let round = 0; round < 2; round++) await exchangeFrames(ends)
  const writes = vi.spyOn(Socket.prototype, 'write')
  onTestFinished(() => writes.mockRestore())
  await vi.advanceTimersByTimeAsync(24 * 3600_000)
  expect(writes).not.toHaveBeenCalled()
  await exchangeFrames(ends)
})

test.each(['near', 'far'] as const)(
  'when a fast transfer from the %s side stands still, its heartbeats and calls go by a second connection',
  async (side) => {
    const { proxy, ...ends } = await delayed('direct', 10)
    const [sender, receiver] = side === 'near' ? [ends.near, ends.far] : [ends.far, ends.near]
    const [writer, reader] = await openStream({ near: sender, far: receiver })
    const pour = () => writer.write(Buffer.alloc(500_000))
    writer.on('drain', pour)
    reader.resume()
    pour()
    // That it is attached shows only in a frame that gets through.
    await until(() => proxy.connections() === 2)
    proxy.freeze(0)
    for (const priority of ['urgent', 'control'] as const) {
      await until(() => {
        sender.link.send(Buffer.from(priority), priority)
        return receiver.frames.some((frame) => String(frame) === priority)
      })
    }
    sender.link.close()
    await until(() => proxy.isClosed(1))
  },
)

test('a node that knows only the first version of the protocol gets whole frames in order', async () => {
  const b = await startNode()
  const stream = await (await connectBare(b)).newStream(protocols.plainFrames)
  const got: Uint8Array[] = []
  stream.addEventListener('message', ({ data }) => got.push(data.subarray()))
  const [large, small] = [randomBytes(50_000), randomBytes(10)]
  stream.send(encodeFrame(large))
  await until(() => b.user.ends[0]?.frames.length === 1)
  const end = b.user.ends[0] as End
  end.link.send(large, 'bulk')
  end.link.send(small, 'urgent')
  const expected = Buffer.concat([large, small].map(encodeFrame))
  await until(() => Buffer.concat(got).length >= expected.length)
  expect([Buffer.concat(got).equals(expected), end.frames[0]?.equals(large), isClosed(end)]).toEqual([
    true,
    true,
    false,
  ])
})

describe('a dial', () => {
  test('through a relay goes on for longer than it may stall', async () => {
    const [a, b, relay] = [await startNode(), await startNode(), await startNode()]
    relay.user.relaysFor = () => true
    const proxy = await startProxy(relay, 140)
    await Promise.all([a, b].map((node) => node.network.dial(relay.key, [proxy.address], dialMs)))
    // The delays alone add up to 2.8 s.
    await a.network.dialThrough(b.key, relay.key, 2000)
    expect(a.user.ends.at(-1)?.link).toMatchObject({ remote: b.key, relayed: true })
  })

  // Waiting input is read before the verdict, and the fake clock counts 1 ms for that turn of the loop.
  const pendingInputMs = timing.sliceMs + 1
  test.each([
    ['silence', [], 3000 + pendingInputMs, 'no answer within 3000 ms'],
    ['quick steps and then silence', [100, 100], 3200 + pendingInputMs, 'no answer within 3000 ms'],
    ['a slow step and then silence', [2000], 10_000 + pendingInputMs, 'no answer within 3000 ms'],
    ['steps without end', Array(29).fill(1000), timing.dialMs, 'within 30 s'],
  ])('that meets %s ends in time', (_name, stepsMs: number[], endMs, reason) => {
    vi.useFakeTimers({
      toFake: ['setTimeout', 'clearTimeout', 'setImmediate', 'clearImmediate', 'performance', 'hrtime'],
    })
    onTestFinished(() => void vi.useRealTimers())
    const [beganAtMs, deadline] = [performance.now(), new DialDeadline(3000)]
    for (const stepMs of stepsMs) {
      vi.advanceTimersByTime(stepMs)
      deadline.progress()
    }
    vi.runAllTimers()
    expect([performance.now() - beganAtMs, deadline.signal.reason.message]).toEqual([
      endMs,
      expect.stringContaining(reason),
    ])
  })

  test('looks a name up once, however many dials wait for it, and passes over its addresses that fail', async () => {
    const [a, b] = [await startNode(), await startNode()]
    const { port } = b.network
    const [silent, other] = [await startProxy(b, 0, { host: '127.0.0.2', port }), `127.0.0.3:${port}`]
    silent.freeze()
    await startNode({ listen: other })
    const found = ['127.0.0.2', '127.0.0.3', '127.0.0.1'].map((address) => ({ address, family: 4 }))
    // The second dial begins in the next turn of the event loop.
    vi.mocked(lookup)
      .mockClear()
      .mockImplementation(() => nextTurn().then(() => nextTurn(found as never)))
    onTestFinished(() => void vi.mocked(lookup).mockReset())
    await Promise.all([1, 2].map(() => a.network.dial(b.key, [`n2.test:${port}`], dialMs)))
    expect(lookup).toHaveBeenCalledTimes(1)
    expect(a.user.ends.map((end) => end.link.remote)).toEqual([b.key, b.key])
  })
})
