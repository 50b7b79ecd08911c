import type { Catalog } from '../catalog/catalog.ts'
import type { Results } from '../catalog/results.ts'
import { roundOf, slotLabel, type Version } from '../model/workload.ts'
import { checkPlacements, mayRemove } from '../protocol/slots.ts'
import { Copies } from '../scheduler/copies.ts'
import type { DueTimes } from '../scheduler/due-times.ts'
import { hasEnded, type Place, type Plan } from '../scheduler/plan.ts'
import type { Situation } from '../scheduler/situation.ts'
import type { FencedTransaction } from '../store/transaction.ts'
import { randomId } from '../util/clock.ts'
import type { ActiveWorkloads } from './active-workloads.ts'
import type { Decisions } from './decisions.ts'
import { type PrefetchParts, prefetchOn } from './prefetcher.ts'
import type { Transitions } from './transitions.ts'

export interface ExecutorParts extends PrefetchParts {
  catalog: Catalog
  results: Results
  active: ActiveWorkloads
  decisions: Decisions
  transitions: Transitions
}

/** All that one reconcile would do as the workload's owner. */
export interface Intent {
  situation: Situation
  plan: Plan
  rollBack?: Version
  dueTimes?: DueTimes
}

/** Carries out an owner's intent, all in one commit. Messages leave once that is synced. */
export class Executor {
  constructor(private readonly parts: ExecutorParts) {}

  execute(tx: FencedTransaction, { situation, plan, rollBack, dueTimes }: Intent): void {
    const { catalog, results, decisions, transitions } = this.parts
    const { workload, obstacle } = situation
    // The plan is for the spec that has failed. The new version brings another reconcile.
    if (rollBack && catalog.rollBack(tx, rollBack)) return
    checkPlacements(workload.origin, decisions.of(workload.uid), plan.place, (slot) => !obstacle(slot))
    for (const { id } of plan.adopt) transitions.apply(tx, id, { type: 'planned', wanted: true })
    for (const { decision, reason } of plan.unload) {
      transitions.apply(tx, decision.id, { type: 'planned', wanted: false }, reason)
    }
    for (const place of plan.place) this.place(tx, situation, place)
    for (const node of plan.prefetch) tx.after(() => prefetchOn(this.parts, node, workload))
    if (dueTimes && (dueTimes.through || dueTimes.run.length > 0) && !obstacle()) {
      results.decide(tx, dueTimes.run, dueTimes.through, dueTimes.zone)
    }
    if (situation.deleted) this.finalize(tx, situation)
    else this.retireIfDone(tx, situation, plan)
  }

  private place(tx: FencedTransaction, { workload, nameOf }: Situation, place: Place): void {
    const { env, results, transitions } = this.parts
    const { uid, name, origin, version } = workload
    const { slot, node, template } = place
    const { command, image, files } = template.spec
    const made = {
      id: randomId(env.random, 12),
      uid,
      workload: name,
      node,
      epoch: tx.fence.epoch,
      madeAt: env.clock.wall(),
      slot,
      round: roundOf(workload, slot),
      try: place.try,
      generation: version.generation,
      template: template.hash,
      zone: origin.scheduled ? results.decided(uid).zone : undefined,
      slotLabel: slotLabel(workload, slot, nameOf),
      needs: template.needs,
      job: origin.kind === 'job',
    }
    this.parts.catalog.statements.ensureLogged(tx, workload)
    transitions.make(tx, workload, made, { version: workload.hash, command, image, files }, place.avoid)
  }

  private finalize(tx: FencedTransaction, situation: Situation): void {
    const { workload, decisions, obstacle } = situation
    const copies = new Copies(situation)
    const open = decisions.map((copy) => ({ hostLost: copies.isLost(copy) }))
    if (mayRemove(workload.origin, open, !obstacle())) this.parts.catalog.remove(tx, workload)
  }

  private retireIfDone(tx: FencedTransaction, { workload, decisions, obstacle }: Situation, plan: Plan): void {
    const { active } = this.parts
    if (decisions.length > 0) return
    const hasEndedEarly = plan.slots.some(({ state }) => state === 'cancelled') && plan.slots.every(hasEnded)
    if (workload.version.cancelled ? !obstacle() : hasEndedEarly || active.isFinished(workload)) active.retire(tx)
  }
}
