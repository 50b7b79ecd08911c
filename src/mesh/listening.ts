import { timing } from '../model/limits.ts'
import type { NodeId } from '../model/node.ts'
import type { Clock } from '../util/clock.ts'

/** A gap this long between ticks means that this process was stalled, so the silence says nothing about the others. */
const stallMs = 3 * timing.heartbeatMs
/** What a gap between ticks lasts beyond this, the process was behind on its own work. */
const lateMs = 1.25 * timing.heartbeatMs
/**
 * Each link that comes up is taken for this much work. While more than `freeMs` of that is left, other nodes may be
 * waiting for their turn. So ten at once change nothing, and a node that keeps coming back counts only now and then.
 */
const linking = { eachMs: 200, freeMs: 2000, mostMs: 7000, againMs: 30_000 }
/** A node that is never done must still come to a verdict. */
const longestPauseMs = 300_000
const pausesKept = 64

/** The time in which this node could have heard another. Only that counts as the other's silence. */
export class Listening {
  private sinceMs: number
  private tickedAtMs: number
  private linkingUntilMs = 0
  private readonly linkedAtMs = new Map<NodeId, number>()
  /** The latest first, and apart from each other. That one may reach into the future. */
  private readonly pauses: { fromMs: number; toMs: number }[] = []

  constructor(private readonly clock: Clock) {
    this.sinceMs = clock.now()
    this.tickedAtMs = clock.now()
  }

  /** For how much longer, at least, no silence grows. */
  get pausedForMs(): number {
    return Math.max(0, this.linkingUntilMs - linking.freeMs - this.clock.now())
  }

  tick(): void {
    this.tickedAtMs = this.noticeDelay()
  }

  noteLink(node: NodeId): void {
    const now = this.noticeDelay()
    if (now - (this.linkedAtMs.get(node) ?? Number.NEGATIVE_INFINITY) < linking.againMs) return
    this.linkedAtMs.set(node, now)
    this.linkingUntilMs = Math.min(Math.max(this.linkingUntilMs, now) + linking.eachMs, now + linking.mostMs)
    this.pause(now, now + this.pausedForMs)
  }

  /** How much of it has passed since then. */
  msSince(atMs = Number.NEGATIVE_INFINITY): number {
    const now = this.noticeDelay()
    const sinceMs = Math.max(atMs, this.sinceMs)
    let pausedMs = 0
    for (const { fromMs, toMs } of this.pauses) {
      if (toMs <= sinceMs) break
      pausedMs += Math.min(toMs, now) - Math.max(fromMs, sinceMs)
    }
    return now - sinceMs - Math.min(pausedMs, longestPauseMs)
  }

  /** Returns the time. */
  private noticeDelay(): number {
    const now = this.clock.now()
    if (now - this.tickedAtMs > stallMs) this.sinceMs = now
    this.pause(this.tickedAtMs + lateMs, now)
    return now
  }

  private pause(fromMs: number, toMs: number): void {
    if (toMs <= fromMs) return
    const [latest] = this.pauses
    if (latest && fromMs <= latest.toMs) latest.toMs = Math.max(latest.toMs, toMs)
    else if (this.pauses.unshift({ fromMs, toMs }) > pausesKept) this.pauses.pop()
  }
}
