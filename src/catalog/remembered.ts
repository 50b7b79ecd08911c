import { limits, timing } from '../model/limits.ts'
import type { Clock } from '../util/clock.ts'

/** No request is taken, and no answer awaited, for this long after it was signed. A restart ends both at once. */
export const messageLifeMs = timing.ticketMs + timing.longestCallMs

/** A message that has been taken may wait this long for its turn. */
const handlingMs = timing.ticketMs

/**
 * What a node keeps in memory for as long as a message that is on its way now could still be handled. Time in which the
 * daemon stood still does not count, since such a message may have been waiting in it.
 */
export class Remembered<V> {
  private readonly entries = new Map<string, { value: V; untilMs: number }>()
  private awakeMs = 0
  private tickedAtMs: number

  constructor(private readonly clock: Clock) {
    this.tickedAtMs = clock.now()
  }

  get isFull(): boolean {
    return this.entries.size >= limits.prunedRemembered
  }

  get(key: string): V | undefined {
    return this.entries.get(key)?.value
  }

  set(key: string, value: V): void {
    this.tick()
    this.entries.delete(key)
    this.entries.set(key, { value, untilMs: this.awakeMs + messageLifeMs + handlingMs })
  }

  /** To be called about once a second. */
  tick(): void {
    const now = this.clock.now()
    this.awakeMs += Math.min(now - this.tickedAtMs, timing.callMs)
    this.tickedAtMs = now
    for (const [key, { untilMs }] of this.entries) {
      if (untilMs > this.awakeMs) break
      this.entries.delete(key)
    }
  }
}
