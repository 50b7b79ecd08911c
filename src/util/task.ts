import { backoffMs, type Cancel } from './clock.ts'
import { type Environment, taskFailures } from './environment.ts'

/**
 * Runs one task whenever it is woken, never twice at once. A wake-up during a run causes one more run, and a run that
 * fails is repeated with capped, jittered backoff.
 */
export class Task {
  private running?: Promise<void>
  private again?: Promise<void>
  private failures = 0
  private cancel?: Cancel

  constructor(
    private readonly env: Environment,
    private readonly what: string,
    private readonly task: () => Promise<void>,
    private readonly backoff: { firstMs: number; capMs: number } = { firstMs: 200, capMs: 5000 },
  ) {}

  /** Resolves once a run that began after this call has ended, however it ended. */
  wake(): Promise<void> {
    this.again ??= (this.running ?? Promise.resolve()).then(() => {
      this.running = this.again
      this.again = undefined
      return this.run()
    })
    return this.again
  }

  private async run(): Promise<void> {
    this.cancel?.()
    // It holds the last error, and with its stack the request that failed.
    this.cancel = undefined
    try {
      await this.task()
      this.failures = 0
      taskFailures(this.env).clear(this.what, this)
    } catch (error) {
      taskFailures(this.env).failed(this.what, error, this)
      const waitMs = backoffMs(this.env.random, this.failures++, this.backoff.firstMs, this.backoff.capMs)
      this.cancel = this.env.clock.after(waitMs, () => void this.wake())
    }
  }
}
