import { limits, timing } from '../model/limits.ts'
import type { Cancel, Clock } from '../util/clock.ts'
import type { Link } from './network.ts'

/** A lost packet costs TCP up to three round trips, on top of the one that the call needs. */
const roundTripsPerCall = 4
/** About what each stream may send before a waiting message has its turn. */
const turnBytes = 2048
/** A link that is full has a longer round trip than this, since its pacing leaves a queue. */
const unqueuedRoundTripMs = 100

/** The link's round trip as time-outs count it. It is capped, because the other side can inflate it. */
export function roundTripOf(link: Pick<Link, 'roundTripMs'>): number {
  return Math.min(link.roundTripMs ?? 0, timing.longestRoundTripMs)
}

/** For how long a call may make no progress on a link. A node's call to itself has none. */
export function callTimeoutMs(on?: { link: Link; streams: number }): number {
  if (!on) return timing.callMs
  const { link, streams } = on
  const queueMs = link.bytesPerSecond ? (1000 * streams * turnBytes) / link.bytesPerSecond : 0
  return timing.callMs + roundTripsPerCall * roundTripOf(link) + Math.min(queueMs, timing.ticketMs / 2)
}

/**
 * Runs `run` after the input that is waiting now has been read. When a stalled process resumes, its timers fire before
 * it reads its sockets, so a time-out that acted at once would blame the other side for the stall.
 */
export function afterPendingInput(clock: Clock, run: () => void): Cancel {
  let cancel = clock.after(timing.sliceMs, () => {
    cancel = clock.after(0, run)
  })
  return () => cancel()
}

/**
 * Counts the bytes that have arrived, look by look. A few bytes on a link with no queue do not
 * count: they hold up no answer, and other calls would otherwise keep a lost one open.
 */
export function arrivalsOn(link: Pick<Link, 'roundTripMs'>, receivedBytes: () => number): () => number {
  let [seenBytes, countedBytes] = [receivedBytes(), 0]
  return () => {
    const leastBytes = (link.roundTripMs ?? unqueuedRoundTripMs) < unqueuedRoundTripMs ? limits.smallFrameBytes : 1
    const newBytes = receivedBytes() - seenBytes
    seenBytes += newBytes
    if (newBytes >= leastBytes) countedBytes += newBytes
    return countedBytes
  }
}

export interface Watched {
  /** Read anew at each check, since the round trip changes. */
  timeoutMs(): number
  /** Any number that changes when the work advances. */
  progress(): number
}

/** Calls `expire` once the work has not advanced for its time-out, and after `timing.longestCallMs` in any case. */
export function onStall(clock: Clock, watched: Watched, expire: (waitedMs: number) => void): Cancel {
  const startedAtMs = clock.now()
  let advancedAtMs = startedAtMs
  let progress = watched.progress()
  let cancel: Cancel
  const check = (): void => {
    const [now, latest] = [clock.now(), watched.progress()]
    if (latest !== progress) advancedAtMs = now
    progress = latest
    const leftMs = Math.min(advancedAtMs + watched.timeoutMs(), startedAtMs + timing.longestCallMs) - now
    if (leftMs <= 0) expire(now - startedAtMs)
    else {
      cancel = clock.after(Math.max(0, leftMs - timing.sliceMs), () => {
        cancel = afterPendingInput(clock, check)
      })
    }
  }
  check()
  return () => cancel()
}
