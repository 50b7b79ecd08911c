import { readFileSync } from 'node:fs'
import { expect, onTestFinished, test, vi } from 'vitest'
import { systemClock, systemRandom } from '../../src/daemon/adapters/system.ts'

const after = (ms: number) => new Promise<void>((resolve) => systemClock.after(ms, resolve))

test('a timer never fires before its time by the same clock', async () => {
  for (let i = 0; i < 100; i++) {
    const startMs = systemClock.now()
    await after(1.5)
    expect(systemClock.now() - startMs).toBeGreaterThanOrEqual(1.5)
  }
})

test("a delay of 0 runs after the turn's promises and before the next immediate, unless cancelled", async () => {
  const order: string[] = []
  systemClock.after(0, () => order.push('cancelled'))()
  systemClock.after(0, () => order.push('timer'))
  queueMicrotask(() => order.push('promise'))
  await new Promise(setImmediate)
  expect(order).toEqual(['promise', 'timer'])
})

test("a delay beyond Node's longest timer fires on time, and can be cancelled late", () => {
  vi.useFakeTimers()
  onTestFinished(() => void vi.useRealTimers())
  const [kept, cancelled] = [vi.fn(), vi.fn()]
  systemClock.after(2 ** 33, kept)
  const cancel = systemClock.after(2 ** 33, cancelled)
  vi.advanceTimersByTime(2 ** 33 - 1)
  expect(kept).not.toHaveBeenCalled()
  cancel()
  vi.advanceTimersByTime(2)
  expect([kept.mock.calls.length, cancelled.mock.calls.length]).toEqual([1, 0])
})

test("uptime is the kernel's, in milliseconds", () => {
  const kernelMs = () => Math.round(Number.parseFloat(readFileSync('/proc/uptime', 'utf8')) * 1000)
  const readings = [kernelMs(), systemClock.uptime(), kernelMs()]
  expect(readings).toEqual(readings.toSorted((a, b) => a - b))
})

test('random bytes have the asked length, never repeat, and stay as they were drawn', () => {
  const sizes = Array.from({ length: 3000 }, (_, i) => (i % 100 === 0 ? 5000 : 16 + (i % 17)))
  const draws = sizes.map((size) => systemRandom.bytes(size))
  expect(draws.map((bytes) => bytes.length)).toEqual(sizes)
  expect(new Set(draws.map((bytes) => bytes.subarray(0, 16).join())).size).toBe(sizes.length)
})

test('fractions cover [0, 1) and nothing else', () => {
  const tenths = new Set(Array.from({ length: 5000 }, () => Math.floor(systemRandom.fraction() * 10)))
  expect([...tenths].sort()).toEqual([0, 1, 2, 3, 4, 5, 6, 7, 8, 9])
})
