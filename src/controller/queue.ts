import { type Rank, type Ranked, RankedList } from '../scheduler/order.ts'
import { backoffMs, type Cancel, pause } from '../util/clock.ts'
import { type Environment, taskFailures } from '../util/environment.ts'

/** Timers and messages get a turn after this many reconciles, or this long. */
const slice = { reconciles: 64, ms: 10 }
/**
 * A reconcile goes through all of a workload, and each of its slots brings events. So a large one is rate-limited: it
 * waits some ten times as long as a reconcile takes, and the next sees to all that has happened meanwhile.
 */
const rateLimit = { leastSize: 20, msPerItem: 0.05 }
const retry = { firstMs: 100, capMs: 10_000 }
const task = 'reconciling'

export interface QueueWork {
  /** Returns in how many milliseconds to run again though nothing else happens; 0 if it has let others go first. */
  reconcile(uid: string): number
  rankOf(uid: string): Rank
  sizeOf(uid: string): number
}

/** What has been reconciled in this turn of the event loop. */
interface Turn {
  beganAtMs: number
  reconciles: number
  ended: Promise<void>
}

/**
 * The one queue of workloads to reconcile, in the order of the scheduler's ranks. So that a busy workload cannot starve
 * those after it, each slice but the first begins with the one that has waited longest. A failure ends that reconcile
 * alone, and it is tried again with backoff.
 */
export class Queue {
  private readonly ready = new RankedList<Ranked>()
  private readonly queued = new Map<string, Ranked>()
  /** The workloads that are within their rate limit, and those of them that have been added meanwhile. */
  private readonly limited = new Map<string, Cancel>()
  private readonly postponed = new Set<string>()
  private readonly onDemand = new Set<string>()
  /** Numbers the queued and postponed workloads in the order in which they came. */
  private readonly tickets = new Map<string, number>()
  private nextTicket = 0
  /** For a workload that has let others go first, the next ticket at that time. */
  private readonly gaveWayAt = new Map<string, number>()
  private readonly timers = new Map<string, Cancel>()
  private readonly failures = new Map<string, number>()
  private draining?: Promise<void>
  private turn: Turn | undefined

  constructor(
    private readonly env: Environment,
    private readonly work: QueueWork,
  ) {}

  add(uid: string): void {
    if (!this.tickets.has(uid)) this.tickets.set(uid, this.nextTicket++)
    if (this.limited.has(uid)) {
      this.postponed.add(uid)
      return
    }
    const item = { uid, rank: this.work.rankOf(uid) }
    // Its priority may have changed.
    if (this.queued.get(uid)?.rank === item.rank) return
    this.remove(uid)
    this.queued.set(uid, item)
    this.ready.add(item)
    // Within this turn, so that a new spec and its decisions share one write.
    this.draining ??= Promise.resolve().then(() => this.drain())
  }

  /** For a change that is not worth a reconcile of its own, unless somebody asks for the status before the next. */
  addOnDemand(uid: string): void {
    this.onDemand.add(uid)
  }

  /** Adds it whatever its rate limit. */
  addNow(uid: string): void {
    this.limited.get(uid)?.()
    this.limited.delete(uid)
    this.postponed.delete(uid)
    this.add(uid)
  }

  /**
   * The workloads with unplanned changes that may rank before this one. Once it has given way, changes that came later
   * are left out, or it could wait for ever behind a workload that always has some.
   */
  unplannedBefore(uid: string): Ranked[] {
    const postponed = [...this.postponed].map((other) => ({ uid: other, rank: this.work.rankOf(other) }))
    const before = this.gaveWayAt.get(uid) ?? this.nextTicket
    const all = [...this.ready.before(this.work.rankOf(uid)), ...postponed]
    return all.filter((other) => (this.tickets.get(other.uid) ?? before) < before)
  }

  /** Resolves once the workload has been reconciled since all that happened before. */
  async settled(uid: string): Promise<void> {
    if (this.postponed.has(uid)) this.addNow(uid)
    while (this.queued.has(uid)) await pause(this.env.clock, 0)
    if (!this.onDemand.has(uid)) return
    this.addNow(uid)
    while (this.queued.has(uid)) await pause(this.env.clock, 0)
  }

  private remove(uid: string): boolean {
    const item = this.queued.get(uid)
    if (item) this.ready.remove(item)
    return this.queued.delete(uid)
  }

  private async drain(): Promise<void> {
    const { clock } = this.env
    for (let [next] = this.ready.items; next; [next] = this.ready.items) {
      const turn = this.turn ?? this.beginTurn()
      if (turn.reconciles++ < slice.reconciles && clock.now() - turn.beganAtMs < slice.ms) this.run(next.uid)
      else await turn.ended.then(() => this.runLongestQueued())
    }
    this.draining = undefined
  }

  /** A slice outlasts an empty queue, since a thousand timers or messages in one turn may each add one workload. */
  private beginTurn(): Turn {
    const { clock } = this.env
    const ended = pause(clock, 0).then(() => {
      this.turn = undefined
    })
    this.turn = { beganAtMs: clock.now(), reconciles: 0, ended }
    return this.turn
  }

  private runLongestQueued(): void {
    for (const uid of this.tickets.keys()) {
      if (!this.queued.has(uid)) continue
      this.run(uid)
      return
    }
  }

  private run(uid: string): void {
    const { clock, random } = this.env
    this.remove(uid)
    this.tickets.delete(uid)
    this.onDemand.delete(uid)
    this.timers.get(uid)?.()
    this.timers.delete(uid)
    let againInMs: number
    try {
      againInMs = this.work.reconcile(uid)
      if (this.failures.delete(uid)) taskFailures(this.env).clear(task, uid)
      if (againInMs !== 0) this.limit(uid)
    } catch (error) {
      taskFailures(this.env).failed(task, error, uid)
      const failures = this.failures.get(uid) ?? 0
      this.failures.set(uid, failures + 1)
      againInMs = backoffMs(random, failures, retry.firstMs, retry.capMs)
    }
    if (againInMs === 0) {
      this.gaveWayAt.set(uid, this.gaveWayAt.get(uid) ?? this.nextTicket)
      this.add(uid)
      return
    }
    this.gaveWayAt.delete(uid)
    if (!Number.isFinite(againInMs)) return
    this.timers.set(
      uid,
      clock.after(Math.ceil(againInMs), () => this.add(uid)),
    )
  }

  private limit(uid: string): void {
    const size = this.work.sizeOf(uid)
    if (size < rateLimit.leastSize) return
    if (this.remove(uid)) this.postponed.add(uid)
    const end = (): void => (this.postponed.has(uid) ? this.addNow(uid) : void this.limited.delete(uid))
    this.limited.set(uid, this.env.clock.after(size * rateLimit.msPerItem, end))
  }
}
