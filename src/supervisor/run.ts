import { setTimeout as delay, setImmediate as nextTurn } from 'node:timers/promises'
import type { Launch } from '../host/runtime.ts'
import type { Exit } from '../model/exit.ts'
import type { Deadline } from '../protocol/lease.ts'
import { uptimeMs } from '../system/boot.ts'
import { isDiskFault } from '../system/files.ts'
import { brief } from '../system/programs.ts'
import { messageOf } from '../util/errors.ts'
import { engineErrorLength } from './container/engine.ts'
import type { Driver } from './driver.ts'
import type { Outcome } from './run-store.ts'
import { Termination } from './termination.ts'
import { Watchdog } from './watchdog.ts'

/** Timers stand still during suspend, so a deadline is looked at this often however far off it is. */
const leaseCheckMs = 250
const timeoutCheckMs = 60_000
/**
 * A shutdown signals a run and its supervisor together, and the run's exit may be seen first. So such an exit waits
 * for the supervisor's signal, for a share of the time that it ran, which keeps short jobs quick.
 */
const settle = { share: 0.1, leastMs: 10, mostMs: 250 }
/** How a program ends on SIGTERM, if it handles that and if not. */
const codesAfterTerm = [0, 143]

export type StopCause = Pick<Exit, 'reason' | 'message' | 'interrupted' | 'callerGone'>

function unknownExit(error: unknown): Exit {
  return { reason: 'Unknown', message: brief(messageOf(error)) }
}

/** A try that never started is made again, which must not happen to one whose caller has gone. */
function unstartedExit(cause: StopCause): Exit {
  if (cause.callerGone) return { ...cause, reason: 'StartFailed' }
  return cause.reason === 'Fenced' || cause.reason === 'StartFailed' ? cause : { reason: 'NeverStarted' }
}

/** What the supervisor needs of any attempt that has not ended. */
export interface Attempt {
  readonly started: Promise<boolean>
  readonly outcome: Promise<Outcome>
  /** Aborts once it is being stopped, or has exited. */
  readonly ending?: AbortSignal
  stop(cause: StopCause): void
  renew(lease: Deadline): void
}

/** One attempt from its start to its end, with its time-out and lease. */
export class Run implements Attempt {
  readonly started: Promise<boolean>
  readonly outcome: Promise<Outcome>
  private readonly ender = new AbortController()
  readonly ending: AbortSignal = this.ender.signal
  private phase: 'preparing' | 'running' | 'settling' | 'exited' | 'over' = 'preparing'
  private lease: Deadline | undefined
  private timeoutAtMs = Number.POSITIVE_INFINITY
  private startedAtMs = 0
  private fenced = false
  private cause: StopCause | undefined
  private termination: Termination | undefined
  private watchdog: Watchdog | undefined
  private timer: NodeJS.Timeout | undefined

  constructor(
    private readonly driver: Driver,
    private readonly launch: Pick<Launch, 'stopGraceMs' | 'timeoutMs' | 'lease'>,
    record: () => void,
    /** Whether the supervisor passes its own SIGTERM on to this run. */
    private readonly interruptible = false,
  ) {
    this.lease = launch.lease
    const starting = this.start(record)
    this.outcome = this.finish(starting)
    // A failed start is reported only once its outcome is there to be asked for.
    this.started = starting.then((result) => result === true || this.outcome.then(() => false))
  }

  stop(cause: StopCause): void {
    if (this.phase === 'preparing' || this.phase === 'running') this.cause ??= cause
    if (this.phase === 'settling' && cause.interrupted) this.cause ??= cause
    if (this.phase === 'running') this.end()
    this.ender.abort()
  }

  renew(lease: Deadline): void {
    if (!this.lease || this.fenced || lease.killAtMs < this.lease.killAtMs) return
    // Past its old deadline, the watchdog has fired or is about to.
    if (uptimeMs() >= this.lease.killAtMs) this.fence(0)
    else {
      this.lease = lease
      this.watchdog?.renew(lease.killAtMs)
    }
  }

  /** Resolves with whether it started, or with why it was not even tried. */
  private async start(record: () => void): Promise<boolean | Exit> {
    try {
      if (!this.leaseIsOver()) await this.driver.prepare(record, this.ending)
      if (this.lease && !this.leaseIsOver()) {
        this.watchdog = new Watchdog(this.driver.locator, this.lease.killAtMs, () => this.fence(0))
        await this.watchdog.start()
      }
      if (this.leaseIsOver()) return { reason: 'Fenced', message: 'its lease had run out before it started' }
      if (this.cause) return unstartedExit(this.cause)
      if (this.launch.timeoutMs !== undefined) this.timeoutAtMs = uptimeMs() + this.launch.timeoutMs
    } catch (error) {
      return {
        reason: 'StartFailed',
        message: brief(messageOf(error), engineErrorLength),
        ...(isDiskFault(error) && { disk: true }),
      }
    }
    this.phase = 'running'
    this.startedAtMs = uptimeMs()
    this.watchDeadlines()
    const started = await this.driver.start()
    if (this.driver.locator.container) this.watchdog?.renew()
    return started
  }

  private async finish(starting: Promise<boolean | Exit>): Promise<Outcome> {
    const startResult = await starting
    let exit = typeof startResult === 'boolean' ? await this.driver.ended().catch(unknownExit) : startResult
    // The watchdog may have been the one to kill it, while this process was frozen.
    if (exit.code !== 0 && this.lease && uptimeMs() >= this.lease.killAtMs) this.fence(0)
    if (this.interruptible && !this.cause && exit.reason === 'Exited' && codesAfterTerm.includes(exit.code ?? 0)) {
      await this.settle()
    }
    if (typeof startResult === 'boolean' && this.cause) {
      exit = { ...exit, message: undefined, interrupted: undefined, ...this.cause }
    }
    this.phase = 'exited'
    const termination = this.end()
    termination.expedite(startResult === true ? undefined : 0)
    await termination.done
    this.phase = 'over'
    clearTimeout(this.timer)
    await Promise.allSettled([this.watchdog?.stop(), this.driver.release()])
    return { started: startResult === true, exit }
  }

  private async settle(): Promise<void> {
    this.phase = 'settling'
    this.end()
    const { share, leastMs, mostMs } = settle
    await delay(Math.min(mostMs, Math.max(leastMs, (uptimeMs() - this.startedAtMs) * share)))
    // The extra turn reads a signal that is waiting, in case this process was held up for the whole time.
    await nextTurn()
  }

  private end(): Termination {
    this.termination ??= new Termination(this.driver, uptimeMs() + this.launch.stopGraceMs)
    this.ender.abort()
    return this.termination
  }

  private leaseIsOver(): boolean {
    return this.lease !== undefined && uptimeMs() >= this.lease.termAtMs
  }

  private fence(killAtMs: number): void {
    this.fenced = true
    this.stop({ reason: 'Fenced' })
    this.termination?.expedite(killAtMs)
  }

  /** Acts on the deadlines that have passed, and returns how long until the next. */
  private checkDeadlines(): number {
    const nowMs = uptimeMs()
    if (this.lease && !this.fenced && nowMs >= this.lease.termAtMs) this.fence(this.lease.killAtMs)
    if (nowMs >= this.timeoutAtMs) this.stop({ reason: 'TimedOut' })
    const waits = [this.timeoutAtMs - nowMs, this.lease ? this.lease.termAtMs - nowMs : 0]
    return Math.min(this.lease ? leaseCheckMs : timeoutCheckMs, ...waits.filter((waitMs) => waitMs > 0))
  }

  private watchDeadlines(): void {
    if (this.phase === 'over' || (!this.lease && this.launch.timeoutMs === undefined)) return
    const waitMs = this.checkDeadlines()
    // After a stall, renewals that are waiting on the socket are read before the deadline is judged.
    this.timer = setTimeout(() => setImmediate(() => this.watchDeadlines()), waitMs)
  }
}
