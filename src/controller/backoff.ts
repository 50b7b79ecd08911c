import { limits } from '../model/limits.ts'
import type { NodeId } from '../model/node.ts'
import type { Refusal } from '../model/report.ts'
import type { Workload } from '../model/workload.ts'
import { backoffMs } from '../util/clock.ts'
import type { Environment } from '../util/environment.ts'

/** A host's own report soon shows these, and then keeps it from being chosen. */
const transient = ['NotAvailable', 'NotReady', 'Cordoned']
const avoidMs = { transient: 200, other: 2000, cap: 300_000 }
const retryMs = { first: 250, cap: 60_000 }

/** Which nodes and tries an owner holds off for one generation of a workload. It is in memory only: a restart tries all again. */
class Backoff {
  /** The nodes that have fetched its files and image, and those that are being asked to. */
  readonly fetched = new Set<NodeId>()
  readonly fetching = new Set<NodeId>()
  /** Those that last said that the files are still arriving. */
  readonly receiving = new Set<NodeId>()
  private readonly refusals = new Map<NodeId, { refusal: Refusal; count: number; untilMs: number; devices: string[] }>()
  private readonly retries = new Map<string, number>()

  constructor(
    private readonly env: Environment,
    readonly generation: number,
    /** The nodes with an open `prefetch` of any generation. All generations share this set. */
    readonly asked = new Set<NodeId>(),
  ) {}

  refused(node: NodeId, refusal: Refusal): void {
    const { count = 0, devices: before = [] } = this.refusals.get(node) ?? {}
    const devices = [...new Set(before.concat(refusal.device ?? []))].slice(-limits.devicesPerKind)
    const firstMs = transient.includes(refusal.reason) ? avoidMs.transient : avoidMs.other
    const untilMs = this.env.clock.now() + backoffMs(this.env.random, count, firstMs, avoidMs.cap)
    this.refusals.set(node, { refusal, count: count + 1, untilMs, devices })
  }

  /** The node has started a copy, or has changed so that it might. */
  reset(node: NodeId): void {
    this.refusals.delete(node)
  }

  /** A device's refusal is not held against a node that has others, since it grants those first. */
  avoided(node: NodeId, fitsWithout: (devices: string[]) => boolean): Refusal | undefined {
    const known = this.refusals.get(node)
    if (!known || known.untilMs <= this.env.clock.now()) return undefined
    const { reason, message, device } = known.refusal
    return device !== undefined && fitsWithout(known.devices) ? undefined : { reason, message }
  }

  /** Why the node last refused, if it has started nothing since, and the cause is not one that passes by itself. */
  lastRefusal(node: NodeId): Refusal | undefined {
    const refusal = this.refusals.get(node)?.refusal
    return refusal && !transient.includes(refusal.reason) ? refusal : undefined
  }

  /** Why some node could not fetch the files or image, and has started no copy since. */
  fetchFailure(): Refusal | undefined {
    return [...this.refusals.values()].findLast(({ refusal }) => refusal.reason === 'FetchFailed')?.refusal
  }

  failedTry(slot: string, tries: number): void {
    const now = this.env.clock.now()
    for (const [other, atMs] of this.retries) if (atMs <= now) this.retries.delete(other)
    this.retries.set(slot, now + backoffMs(this.env.random, tries - 1, retryMs.first, retryMs.cap))
  }

  retryInMs(slot: string): number {
    return (this.retries.get(slot) ?? 0) - this.env.clock.now()
  }

  /** When the next node may be tried again. */
  expiryInMs(): number {
    const now = this.env.clock.now()
    const waits = [...this.refusals.values()].map(({ untilMs }) => untilMs - now).filter((ms) => ms > 0)
    return Math.min(...waits)
  }
}

/** The backoff of each active workload. A new generation begins with none. */
export class Backoffs {
  private readonly byUid = new Map<string, Backoff>()

  constructor(
    private readonly env: Environment,
    private readonly isActive: (uid: string) => boolean,
  ) {}

  of({ uid, version }: Workload): Backoff {
    const known = this.byUid.get(uid)
    if (known?.generation === version.generation) return known
    const fresh = new Backoff(this.env, version.generation, known?.asked)
    if (this.isActive(uid)) this.byUid.set(uid, fresh)
    return fresh
  }

  reset(node: NodeId): void {
    for (const backoff of this.byUid.values()) backoff.reset(node)
  }

  drop(uid: string): void {
    this.byUid.delete(uid)
  }
}
