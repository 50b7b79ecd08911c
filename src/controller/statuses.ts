import type { Roster } from '../mesh/roster.ts'
import { conditionOf, type Remark, type Status, statusOf } from '../model/conditions.ts'
import type { Workload } from '../model/workload.ts'
import type { Plan } from '../scheduler/plan.ts'
import type { Situation } from '../scheduler/situation.ts'
import { type Findings, summarise } from '../scheduler/summary.ts'
import type { Store } from '../store/store.ts'
import type { FencedTable, MemoryTable } from '../store/table.ts'
import type { FencedTransaction } from '../store/transaction.ts'
import { Emitter } from '../util/emitter.ts'
import type { Environment } from '../util/environment.ts'
import type { RouteServer } from './route-server.ts'

export interface StatusesParts {
  env: Environment
  store: Store
  roster: Roster
  routes: RouteServer
}

/** Each epoch's statuses are numbered from a multiple of this, so that `resourceVersion` rises across a takeover. */
const versionsPerEpoch = 1e9

export interface Degraded {
  name: string
  reason: string
}

/** Each workload's status, as this peer last worked it out. */
export class Statuses {
  readonly changed = new Emitter<[uid: string]>()
  private readonly table: FencedTable<Status>

  constructor(
    private readonly parts: StatusesParts,
    /** Of the workloads that this peer acts for. A failed job is not active, so these cannot be found again at a start. */
    readonly degraded: MemoryTable<Degraded>,
  ) {
    this.table = parts.store.fencedTable('status')
  }

  get(uid: string): Status | undefined {
    const status = this.table.get(uid)
    return status?.conditions.length ? status : undefined
  }

  update(tx: FencedTransaction, situation: Situation, plan: Plan, { failure, dueTimes }: Findings = {}): void {
    const { uid, epoch } = tx.fence
    const old = this.table.get(uid)
    const unserved = this.parts.routes.whyUnserved(situation.workload)
    const summary = summarise(situation, plan, {
      failure: failure ?? this.lostArbiter(situation.workload),
      dueTimes,
      unserved,
    })
    const status = statusOf(summary, old, this.parts.env.clock.wall(), (epoch.counter - 1) * versionsPerEpoch)
    const { status: holds, reason = '' } = conditionOf(status, 'Degraded') ?? {}
    // A job that was cancelled has done what was asked.
    if (holds !== 'True' || reason === 'Cancelled') this.unlist(tx)
    else if (this.degraded.get(uid)?.reason !== reason)
      this.degraded.put(tx, uid, { name: situation.workload.name, reason })
    if (status === old) return
    this.table.put(tx, status)
    tx.after(() => this.changed.emit(uid))
  }

  /** For when this peer stops acting for the workload. */
  release(uid: string): void {
    const { store } = this.parts
    if (this.degraded.get(uid)) store.commitUnder(store.fence(uid), (tx) => this.unlist(tx))
  }

  /**
   * For when another peer acts for the workload. Its conditions may then change unseen, so they must not be shown or
   * lend their times to a later status. The row stays, so that `resourceVersion` goes on from where it was.
   */
  expire(uid: string): void {
    const { store } = this.parts
    const status = this.get(uid)
    if (status) store.commitUnder(store.fence(uid), (tx) => this.table.put(tx, { ...status, conditions: [] }))
  }

  drop(tx: FencedTransaction): void {
    this.table.delete(tx)
    this.unlist(tx)
    tx.after(() => this.changed.emit(tx.fence.uid))
  }

  private unlist(tx: FencedTransaction): void {
    if (this.degraded.get(tx.fence.uid)) this.degraded.delete(tx, tx.fence.uid)
  }

  private lostArbiter({ origin, name }: Workload): Remark | undefined {
    const { roster } = this.parts
    const lost = origin.lease?.arbiters.find((node) => roster.isOut(node))
    if (!lost) return undefined
    const message = `its arbiter ${roster.nameOf(lost)} was forgotten, and arbiters are never replaced. Delete ${name}, and apply it again`
    return { reason: 'ArbiterLost', message }
  }
}
