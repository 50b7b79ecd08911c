import { limits } from '../../src/model/limits.ts'
import { type Life, Scheduler } from '../sim/scheduler.ts'

/** One daemon's event loop, on which work takes virtual time. What falls due meanwhile waits, in the order in which it came. */
export class Core {
  /** The latest event only put something off, which is the rig's work and not the daemon's. */
  private hasPutOff = false
  private waiting: (() => void)[] = []
  private next = 0
  private freeAtMs = 0
  private isScheduled = false
  private readonly connections: (() => void)[] = []

  constructor(
    private readonly scheduler: CoreScheduler,
    private readonly life: Life,
  ) {}

  spend(ms: number): void {
    this.freeAtMs = Math.max(this.freeAtMs, this.scheduler.nowMs) + ms
  }

  /** What the present event has spent so far. Work that is done in slices reads the clock within one. */
  get aheadMs(): number {
    return Math.max(0, this.freeAtMs - this.scheduler.nowMs)
  }

  /** Says whether the event that has just ended was the daemon's. */
  endEvent(): boolean {
    const { hasPutOff } = this
    this.hasPutOff = false
    return !hasPutOff
  }

  post(run: () => void): void {
    this.hasPutOff = this.isScheduled || this.freeAtMs > this.scheduler.nowMs
    if (this.hasPutOff) this.waiting.push(run)
    else run()
    this.schedule()
  }

  /** Node.js accepts one connection in each turn of its loop. The kernel holds the others, and ignores any beyond that. */
  accept(run: () => void): void {
    this.hasPutOff = true
    if (this.connections.length < limits.handshakes && this.connections.push(run) === 1) this.acceptNext()
  }

  private acceptNext(): void {
    this.scheduler.after(0, this.life, () => {
      this.connections.shift()?.()
      if (this.connections.length > 0) this.acceptNext()
    })
  }

  private schedule(): void {
    if (this.isScheduled || this.next === this.waiting.length) return
    this.isScheduled = true
    this.scheduler.interrupt(this.aheadMs, this.life, () => {
      this.isScheduled = false
      this.hasPutOff = this.freeAtMs > this.scheduler.nowMs + 1e-6
      if (!this.hasPutOff) this.take()()
      this.schedule()
    })
  }

  private take(): () => void {
    const run = this.waiting[this.next++]
    if (2 * this.next > this.waiting.length) [this.waiting, this.next] = [this.waiting.slice(this.next), 0]
    return run
  }
}

/** Hands the events of a daemon that has a core to that core. */
export class CoreScheduler extends Scheduler {
  readonly cores = new Map<Life | undefined, Core>()

  override after(ms: number, life: Life | undefined, run: () => void): () => void {
    const core = this.cores.get(life)
    if (!core) return super.after(ms, life, run)
    let isCancelled = false
    const cancel = super.after(ms, life, () => core.post(() => isCancelled || run()))
    return () => {
      isCancelled = true
      cancel()
    }
  }

  /** For an event that waits for no core. */
  interrupt(ms: number, life: Life, run: () => void): void {
    super.after(ms, life, run)
  }
}
