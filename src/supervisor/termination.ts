import { uptimeMs } from '../system/boot.ts'
import type { Handle } from './locator.ts'

const maxPauseMs = 100

/** Ends a run: SIGTERM once, then SIGKILL from a deadline on, until no process is left. */
export class Termination {
  readonly done: Promise<void>
  private pauseMs = 1
  private wake: (() => void) | undefined

  constructor(
    private readonly handle: Handle,
    private killAtMs: number,
  ) {
    this.done = this.run()
  }

  /** Checks again now, and brings the kill forward if this time is earlier. */
  expedite(killAtMs: number = this.killAtMs): void {
    this.killAtMs = Math.min(this.killAtMs, killAtMs)
    this.pauseMs = 1
    this.wake?.()
  }

  private async run(): Promise<void> {
    let termed = false
    for (;;) {
      const leftMs = this.killAtMs - uptimeMs()
      try {
        if (!(await this.handle.signalAll(leftMs <= 0 ? 'SIGKILL' : termed ? undefined : 'SIGTERM'))) return
        termed = true
      } catch {
        // A check that failed does not show that the run has ended, so it is repeated.
      }
      await new Promise<void>((resolve) => {
        const timer = setTimeout(resolve, leftMs > 0 ? Math.min(leftMs, this.pauseMs) : this.pauseMs)
        this.wake = () => {
          clearTimeout(timer)
          resolve()
        }
      })
      this.pauseMs = Math.min(maxPauseMs, this.pauseMs * 2)
    }
  }
}
