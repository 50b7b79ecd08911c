import { backoffMs, type Cancel, pause } from '../model/clock.ts'
import { type Environment, noteFailure } from '../model/environment.ts'
import { compareRanks } from '../model/hash.ts'

/** How many workloads are reconciled before timers and messages get a turn. */
const slice = 64
const retry = { firstMs: 100, capMs: 10_000 }

/** The one queue of workloads to reconcile. A failure ends that reconcile alone, and it is tried again with backoff. */
export class Queue {
  private readonly dirty = new Set<string>()
  private readonly timers = new Map<string, Cancel>()
  private readonly failures = new Map<string, number>()
  private draining?: Promise<void>

  constructor(
    private readonly env: Environment,
    /** Returns in how many milliseconds to run again though nothing else happens. */
    private readonly reconcile: (uid: string) => number,
    /** The lowest goes first. */
    private readonly rank: (uid: string) => (number | string)[],
  ) {}

  add(uid: string): void {
    this.dirty.add(uid)
    // Within this turn, so that a new spec and its decisions share one write.
    this.draining ??= Promise.resolve().then(() => this.drain())
  }

  /** Resolves once the workload is not waiting its turn. */
  async settled(uid: string): Promise<void> {
    while (this.dirty.has(uid)) await pause(this.env.clock, 0)
  }

  private async drain(): Promise<void> {
    for (let done = 0; this.dirty.size > 0; ) {
      const ranked = [...this.dirty].map((uid) => ({ uid, rank: this.rank(uid) }))
      for (const { uid } of ranked.sort((a, b) => compareRanks(a.rank, b.rank))) {
        this.run(uid)
        if (++done % slice === 0) await pause(this.env.clock, 0)
      }
    }
    this.draining = undefined
  }

  private run(uid: string): void {
    const { clock, random } = this.env
    this.dirty.delete(uid)
    this.timers.get(uid)?.()
    this.timers.delete(uid)
    let againInMs: number
    try {
      againInMs = this.reconcile(uid)
      this.failures.delete(uid)
    } catch (error) {
      noteFailure(this.env, 'a reconcile', error)
      const failures = this.failures.get(uid) ?? 0
      this.failures.set(uid, failures + 1)
      againInMs = backoffMs(random, failures, retry.firstMs, retry.capMs)
    }
    if (Number.isFinite(againInMs))
      this.timers.set(
        uid,
        clock.after(Math.max(1, Math.ceil(againInMs)), () => this.add(uid)),
      )
  }
}
