import { afterPendingInput } from '../../../mesh/timeouts.ts'
import { timing } from '../../../model/limits.ts'
import type { Cancel } from '../../../util/clock.ts'
import { systemClock } from '../system.ts'

/** On a slow path, a resent packet or a relay's own dial takes this many times as long as a plain step. */
const slowestSteps = 4

/** Aborts a dial that has stopped making progress, or has taken too long in all. */
export class DialDeadline {
  private readonly controller: AbortController = new AbortController()
  readonly signal: AbortSignal = this.controller.signal
  private readonly overall: NodeJS.Timeout
  private stall: NodeJS.Timeout | undefined
  private cancelVerdict: Cancel | undefined
  private progressAtMs: number = performance.now()
  private longestStepMs: number = 0
  private over: boolean = false

  constructor(private readonly stallMs: number) {
    const reason = `the handshake did not end within ${timing.dialMs / 1000} s`
    this.overall = setTimeout(() => this.abort(reason), timing.dialMs)
    this.progress()
  }

  readonly progress = (): void => {
    if (this.over) return
    const now = performance.now()
    this.longestStepMs = Math.max(this.longestStepMs, now - this.progressAtMs)
    this.progressAtMs = now
    clearTimeout(this.stall)
    this.cancelVerdict?.()
    const waitMs = Math.max(this.stallMs, slowestSteps * this.longestStepMs)
    this.stall = setTimeout(() => {
      // If this process was busy, the answer may be waiting in the socket.
      this.cancelVerdict = afterPendingInput(systemClock, () => this.abort(`no answer within ${this.stallMs} ms`))
    }, waitMs)
  }

  abort(reason: string): void {
    this.clear()
    this.controller.abort(new Error(reason))
  }

  clear(): void {
    this.over = true
    clearTimeout(this.overall)
    clearTimeout(this.stall)
    this.cancelVerdict?.()
  }
}
