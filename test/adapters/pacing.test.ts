import { describe, expect, test, vi } from 'vitest'
import {
  CongestionControl,
  initialWindowBytes,
  maxWindowBytes,
  packetBytes,
} from '../../src/daemon/adapters/network/congestion.ts'
import { Bottleneck, type Path } from './bottleneck.ts'

const thin = { bytesPerSecond: 32_000, roundTripMs: 300, loss: 0.01 }
const thinnest = { bytesPerSecond: 8000, roundTripMs: 600, loss: 0.01 }
const fast = { bytesPerSecond: 1_000_000, roundTripMs: 40 }
const endless = Number.POSITIVE_INFINITY

describe('the window', () => {
  /** With a base of 300 ms, and a queue seen just now. */
  function afterSlowStart() {
    const control = new CongestionControl()
    control.update({ atMs: 0, roundTripMs: 300, flightBytes: 0, drained: true })
    const sample = (atMs: number, roundTripMs: number, flightBytes: number, drained = false) => {
      control.update({ atMs, roundTripMs, flightBytes, drained })
      return Math.round(control.windowBytes)
    }
    sample(0, 400, 3000)
    return { control, sample }
  }

  test.each([
    ['grows below the target', 320, 4000],
    ['gains only its share for fairness at the target', 400, 3250],
    ['shrinks above the target', 600, 2250],
    ['is never less than a packet', 60_000, packetBytes],
  ])('%s', (_name, roundTripMs, bytes) => {
    const { sample } = afterSlowStart()
    sample(1000, 5000, 3000)
    expect(sample(2000, roundTripMs, 3000)).toBe(bytes)
  })

  test('outlasts the late answers that follow a lost packet', () => {
    const { sample } = afterSlowStart()
    expect([sample(700, 1000, 3000), sample(1500, 1000, 3000), sample(1700, 1000, 3000)]).toEqual([3250, 3250, 1450])
  })

  test('doubles while no queue shows, up to its limit, and starts again after a rest', () => {
    const { control, sample } = afterSlowStart()
    expect([sample(2000, 300, 10_000), sample(2300, 300, maxWindowBytes)]).toEqual([20_250, maxWindowBytes])
    control.restart(9000)
    expect(control.windowBytes).toBe(initialWindowBytes)
  })

  test('has a base that falls with any sample, and rises only with one from an empty link', () => {
    const { control, sample } = afterSlowStart()
    const baseAfter = (roundTripMs: number, drained: boolean) => sample(0, roundTripMs, 3000, drained) && control.baseMs
    expect([baseAfter(200, false), baseAfter(900, false), baseAfter(900, true)]).toEqual([200, 200, 900])
  })
})

/** Starts endless transfers 3 s apart, and returns a function that gives their shares of the rate over a further time. */
function transfers(path: Path, count: number, clockErrorMs = 0) {
  const bottleneck = new Bottleneck(path)
  const links = Array.from({ length: count }, (_, i) => bottleneck.connect(i * clockErrorMs))
  const sources = links.map((link) => {
    bottleneck.run(3000)
    return link.send(endless)
  })
  const sharesOver = (seconds: number) => {
    const before = sources.map(({ sentBytes }) => sentBytes)
    bottleneck.run(1000 * seconds)
    return sources.map(
      ({ sentBytes }, i) => (sentBytes - (before[i] as number)) / seconds / bottleneck.path.bytesPerSecond,
    )
  }
  return { bottleneck, links, sharesOver }
}

const sum = (numbers: number[]) => numbers.reduce((a, b) => a + b)

describe('on a bottleneck', () => {
  test.each([
    ['256 kbit/s', thin, 200],
    ['64 kbit/s', thinnest, 400],
    ['256 kbit/s with a burst and no delay', { bytesPerSecond: 32_000, roundTripMs: 1, burstBytes: 4096 }, 200],
    ['8 Mbit/s', fast, 120],
    ['100 Mbit/s over 200 ms', { bytesPerSecond: 12_500_000, roundTripMs: 200 }, 250],
  ])('of %s one transfer fills the line and keeps the queue short', (_name, path, waitMs) => {
    const { bottleneck, links, sharesOver } = transfers(path, 1)
    expect(sum(sharesOver(90))).toBeGreaterThan(0.85)
    expect(bottleneck.waitMs(0.95)).toBeLessThan(waitMs)
    expect(bottleneck.waitMs(1)).toBeLessThan(2 * waitMs)
    const measured = (links[0]?.pacer.flight.rate.bytesPerSecond as number) / path.bytesPerSecond
    expect(Math.abs(1 - measured)).toBeLessThan(0.35)
  })

  test.each([
    ['256 kbit/s', thin, 500],
    ['64 kbit/s', thinnest, 1100],
    ['8 Mbit/s', fast, 200],
  ])('of %s five links share the rate, and those that came late do not lengthen the queue', (_name, path, waitMs) => {
    const { bottleneck, sharesOver } = transfers(path, 5)
    const shares = sharesOver(180)
    expect(sum(shares)).toBeGreaterThan(0.9)
    expect(Math.min(...shares)).toBeGreaterThan(0.1)
    expect(bottleneck.waitMs(0.95)).toBeLessThan(waitMs)
  })

  test('five links whose clocks disagree have a longer queue, which stops growing', () => {
    const { bottleneck, sharesOver } = transfers(thin, 5, 3100)
    expect(Math.min(...sharesOver(900))).toBeGreaterThan(0.1)
    expect(bottleneck.waitMs(1)).toBeLessThan(1500)
  })

  test.each([
    ['gets longer', { ...fast, roundTripMs: 600 }],
    ['gets a little longer', { ...fast, roundTripMs: 200 }],
    ['gets faster', { ...fast, bytesPerSecond: 20_000_000 }],
    ['gets thin', thin],
  ])('whose path %s a transfer follows within 20 s', (_name, path) => {
    const { bottleneck, sharesOver } = transfers(fast, 1)
    sharesOver(10)
    bottleneck.path = path
    sharesOver(20)
    bottleneck.waitsMs = []
    expect(sum(sharesOver(45))).toBeGreaterThan(0.85)
    expect(bottleneck.waitMs(0.5)).toBeLessThan(150)
  })

  test('a small control frame leaves at once, a large one leaves bulk a quarter, and bulk takes turns', () => {
    const bottleneck = new Bottleneck(thin)
    const { send } = bottleneck.connect()
    const streams = [send(endless), send(endless)]
    const bulkBytes = () => streams.map(({ sentBytes }) => sentBytes)
    bottleneck.run(20_000)
    const before = bulkBytes()
    expect(Math.abs((before[0] as number) - (before[1] as number))).toBeLessThan(5 * packetBytes)
    const large = send(200_000, 'large-control')
    bottleneck.run(3000)
    expect(send(2000, 'control').sentBytes).toBe(2000)
    const passed = sum(bulkBytes()) - sum(before)
    expect(passed / (passed + large.sentBytes)).toBeCloseTo(0.25, 1)
    bottleneck.run(10_000)
    expect(large.sentBytes).toBe(200_000)
    expect(sum(bulkBytes())).toBeGreaterThan(sum(before))
  })

  test('a burst of small control frames is held to a window too', () => {
    const bottleneck = new Bottleneck(thin)
    const { send } = bottleneck.connect()
    const frames = Array.from({ length: 256 }, () => send(1000, 'control'))
    bottleneck.run(15_000)
    expect(sum(frames.map(({ sentBytes }) => sentBytes))).toBe(256_000)
    expect(bottleneck.waitMs(1)).toBeLessThan(600)
  })

  test('many short writes on a fast link share their probes, and the last is still acknowledged', () => {
    const bottleneck = new Bottleneck({ bytesPerSecond: 100_000_000, roundTripMs: 10 })
    const { send, pacer } = bottleneck.connect()
    send(50_000_000)
    bottleneck.run(1500)
    const probe = vi.spyOn(pacer, 'probe')
    for (let write = 0; write < 100; write++) send(2000)
    bottleneck.run(100)
    expect(probe.mock.calls.length).toBe(2)
    expect(pacer.flight.bytes).toBe(0)
  })

  test('small frames now and then cause no probe', () => {
    const bottleneck = new Bottleneck(thin)
    const { send, pacer } = bottleneck.connect()
    for (let second = 0; second < 100; second++) {
      bottleneck.run(1000)
      send(300, 'control')
      expect(pacer.flight.isEmpty).toBe(true)
    }
  })
})
