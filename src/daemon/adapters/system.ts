import { randomBytes, randomFillSync } from 'node:crypto'
import { bootId, uptimeMs } from '../../system/boot.ts'
import type { Cancel, Clock, Random } from '../../util/clock.ts'

/** Node fires a longer timer at once. */
const longestTimerMs = 2 ** 31 - 1

function now(): number {
  // Unlike performance.now(), this counts from the same moment in every process of one boot.
  const [seconds, nanoseconds] = process.hrtime()
  return seconds * 1000 + nanoseconds / 1e6
}

function after(ms: number, run: () => void): Cancel {
  if (ms <= 0) {
    const immediate = setImmediate(run)
    return () => clearImmediate(immediate)
  }
  const dueMs = now() + ms
  // A long wait can afford the millisecond, and then wakes the process only once.
  const spareMs = ms >= 100 ? 1 : 0
  let timer: NodeJS.Timeout
  const wait = (leftMs: number): void => {
    timer = setTimeout(check, Math.min(Math.ceil(leftMs) + spareMs, longestTimerMs))
  }
  // Node's timers can be a millisecond early, and a caller may compare its deadline with now().
  const check = (): void => {
    const leftMs = dueMs - now()
    if (leftMs > 0) wait(leftMs)
    else run()
  }
  wait(ms)
  return () => clearTimeout(timer)
}

export const systemClock: Clock = {
  now,
  uptime: uptimeMs,
  wall: (): number => Date.now(),
  bootId: bootId(),
  after,
}

/** One call into OpenSSL serves many small draws. */
const pool = Buffer.alloc(4096)
let usedBytes = pool.length

/** Returns the offset of `count` bytes of the pool that nobody has seen. */
function draw(count: number): number {
  if (usedBytes + count > pool.length) {
    randomFillSync(pool)
    usedBytes = 0
  }
  usedBytes += count
  return usedBytes - count
}

export const systemRandom: Random = {
  bytes(count: number): Uint8Array {
    if (count > pool.length / 8) return randomBytes(count)
    const start = draw(count)
    const bytes = Buffer.alloc(count)
    pool.copy(bytes, 0, start, start + count)
    return bytes
  },
  fraction: (): number => pool.readUIntBE(draw(6), 6) / 2 ** 48,
}

/** A node's logic has no `stop` of its own: it stops when its timers do. */
export function stoppable(clock: Clock): Clock & { stop(): void } {
  const timers = new Set<Cancel>()
  let stopped = false
  return {
    ...clock,
    after(ms, run) {
      if (stopped) return () => undefined
      const cancel = clock.after(ms, () => {
        timers.delete(cancel)
        run()
      })
      timers.add(cancel)
      return () => {
        timers.delete(cancel)
        cancel()
      }
    },
    stop() {
      stopped = true
      for (const cancel of timers) cancel()
    },
  }
}
