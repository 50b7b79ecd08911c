import type { Remark } from '../model/conditions.ts'
import { parseDuration } from '../model/duration.ts'
import type { NodeId } from '../model/node.ts'
import type { Revision } from '../model/workload.ts'
import type { Store } from '../store/store.ts'
import type { Table } from '../store/table.ts'
import type { Transaction } from '../store/transaction.ts'
import { isAway, type Plan, type Situation } from './plan/situation.ts'

interface Rollout {
  template: string
  /** `rolling` until every slot that can be has been steady on it once. */
  phase: 'rolling' | 'done'
  /** Whether it replaces copies of another spec, and so can be rolled back. */
  update: boolean
  /** The most slots that have been steady on it. */
  steady: number
  /** The time since then is `spentMs`, and while the clock runs, all since the `Store.age` `sinceMs`. */
  spentMs: number
  sinceMs?: number
}

export interface Progress {
  overdue?: Remark
  /** What to go back to, if the update has failed and may be rolled back. */
  rollBackTo?: Revision
  wakeInMs: number
}

/** What an owner keeps about changes under way, so that they carry on after a restart. */
export class Rollouts {
  private readonly rollouts: Table<Rollout>
  /** The last spec that was rolled out in full. */
  private readonly good: Table<Revision>
  /** The slots that a drain has emptied and that are not yet healthy again, with the node that each left. */
  private readonly drained: Table<Record<string, NodeId>>

  constructor(private readonly store: Store) {
    this.rollouts = store.table('rollout')
    this.good = store.table('good')
    this.drained = store.table('drained')
  }

  /** An update fails when `deadline` passes with no further slot steady. A pause, or a node that is away, stops the clock. */
  track(tx: Transaction, situation: Situation, plan: Plan, firstEpoch: boolean): Progress {
    const { workload, decisions, deleted } = situation
    const { uid, template, version, origin } = workload
    const never = { wakeInMs: Number.POSITIVE_INFINITY }
    if (origin.kind === 'job' || deleted) return never
    this.trackDrain(tx, uid, plan)
    const stored = this.rollouts.get(uid)
    const old = stored?.template === template.hash ? stored : undefined
    if (old?.phase === 'done') return never
    const now = this.store.age()
    const update = old?.update || decisions.some((decision) => decision.template !== template.hash)
    const steady = plan.slots.filter((slot) => slot.steady && slot.updated).length
    const outstanding = plan.slots.find(
      (slot) => !slot.excused && !(slot.steady && (slot.updated || slot.state === 'resting')),
    )
    if (!outstanding && !plan.paused && steady > 0) {
      this.rollouts.put(tx, uid, { template: template.hash, phase: 'done', update, steady, spentMs: 0 })
      this.good.put(tx, uid, { spec: version.spec, restarts: version.restarts })
      return never
    }
    // A later owner cannot tell an update that stalled from a spec that ran well until lately.
    if (!update && !firstEpoch) return never
    const waitsForNode = plan.slots.some((slot) => !slot.excused && slot.node && isAway(situation.host(slot.node)))
    const running = outstanding !== undefined && !waitsForNode
    const advanced = !old || steady > old.steady || !outstanding
    const spentMs = advanced ? 0 : old.spentMs + (now - (old.sinceMs ?? now))
    if (!old || steady > old.steady || running !== (old.sinceMs !== undefined)) {
      const clock = { spentMs, sinceMs: running ? now : undefined }
      const most = Math.max(steady, old?.steady ?? 0)
      this.rollouts.put(tx, uid, { template: template.hash, phase: 'rolling', update, steady: most, ...clock })
    }
    if (!outstanding || !running) return never
    const { deadline, rollback } = template.spec.update
    const leftMs = parseDuration(deadline) - spentMs
    if (leftMs > 0) return { wakeInMs: leftMs }
    const culprit =
      plan.slots.find((slot) => slot.state === 'troubled' && !slot.excused) ??
      plan.slots.find((slot) => slot.updated && !slot.steady)
    const overdue = {
      reason: 'DeadlineExceeded',
      message: `no progress within ${deadline}: ${(culprit ?? outstanding).remark.message}`,
    }
    const mayRollBack = rollback && update && version.rolledBack === undefined
    // A first placement that waits for room keeps the reason that says so.
    if (!update && outstanding.node === undefined) return never
    return { ...never, overdue, rollBackTo: mayRollBack ? this.lastGood(uid, version) : undefined }
  }

  drainedFrom(uid: string): Record<string, NodeId> {
    return this.drained.get(uid) ?? {}
  }

  drop(tx: Transaction, uid: string): void {
    for (const table of [this.rollouts, this.good, this.drained]) if (table.get(uid)) table.delete(tx, uid)
  }

  private lastGood(uid: string, version: Revision & { previous?: Revision }): Revision | undefined {
    const good = this.good.get(uid)
    return good && (good.spec !== version.spec || good.restarts !== version.restarts) ? good : version.previous
  }

  private trackDrain(tx: Transaction, uid: string, { slots, unload }: Plan): void {
    const before = Object.entries(this.drainedFrom(uid))
    const pending = before.filter(([left, node]) =>
      slots.some((slot) => slot.slot === left && !(slot.healthy && slot.node !== node)),
    )
    const leaving = unload.flatMap(({ decision, drain }) => (drain ? [[decision.slot, decision.node] as const] : []))
    if (pending.length < before.length || leaving.length > 0)
      this.drained.put(tx, uid, Object.fromEntries([...pending, ...leaving]))
  }
}
