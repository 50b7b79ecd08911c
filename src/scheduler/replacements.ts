import type { Remark } from '../model/conditions.ts'
import { countOf } from '../model/percentage.ts'
import { archivesOf, spreadOf } from '../model/template.ts'
import type { Decision } from '../protocol/decision.ts'
import { isCandidate, mismatch } from './chooser.ts'
import { retryAfter } from './copies.ts'
import type { Draft } from './draft.ts'
import { Failures } from './failures.ts'
import { pinnedNode } from './kinds/kind.ts'
import { describeObstacle } from './obstacles.ts'
import { type SlotPlan, working } from './plan.ts'

export interface Replacement {
  slot: SlotPlan
  copy: Decision
  reason: string
}

const drained = 'its node is being drained'

/** Why a copy should give way to another. */
export function whyReplace({ situation, kind, templateFor, excess }: Draft, copy: Decision): string | undefined {
  const { workload } = situation
  const host = kind.rollsOut && situation.host(copy.node)
  // With no spec that may start, nothing could take its place.
  if (!host || (situation.hold && !situation.hold.fallback)) return undefined
  if (host.settings.draining && !kind.whyStaysInDrain) return drained
  const wanted = templateFor(host)
  if (wanted === workload.template && copy.template !== wanted.hash) return 'it is being updated'
  if (excess.has(copy) && !situation.hold) return 'it is beyond "spread.max"'
  return host.facts && mismatch(workload, wanted, host) ? 'its node no longer matches' : undefined
}

/** Plans one step of a rolling update or a drain: as many replacements as `update.parallel` allows now. */
export class Replacements {
  /** The slots that count against `parallel`, and those of them that are in trouble. */
  private readonly down = new Set<SlotPlan>()
  private readonly troubled = new Set<SlotPlan>()
  private readonly parallel: number
  /** More slots have failed than `update.maxFailures` allows. */
  private halted = false

  constructor(private readonly draft: Draft) {
    const { situation, plan } = draft
    this.parallel = Math.max(1, countOf(situation.workload.template.spec.update.parallel, plan.slots.length))
  }

  plan(replacements: Replacement[]): void {
    const failures = new Failures(this.draft)
    this.halted = failures.halt()
    if (replacements.length > 0) for (const slot of this.draft.plan.slots) this.count(slot)
    for (const replacement of replacements) {
      this.replace(replacement)
      this.count(replacement.slot)
    }
    failures.conclude()
  }

  /** Replaces a copy, once `parallel` allows it and its successor has a node that is ready for it. */
  private replace({ slot, copy, reason }: Replacement): void {
    const { situation, plan, chooser, kind, templateFor, unwanted, budget } = this.draft
    const { workload, noQuorum } = situation
    const { template } = workload
    const { update, image } = template.spec
    const waiting = working('Updating', `${this.draft.nameSlot(slot.slot)} is to be replaced: ${reason}`)
    if (slot.state === 'resting') Object.assign(slot, waiting)
    // One that is down already takes nothing away.
    const held = slot.healthy && (!slot.steady || this.halted || this.down.size >= this.parallel)
    const [first, second] = this.troubled
    const cause = held ? (first === slot ? second : first)?.remark : noQuorum && describeObstacle(situation, noQuorum)
    if (cause) this.markStuck(slot, cause, reason)
    if (held || cause) return
    const startFirst = update.order === 'start-first' && slot.healthy
    // With `spread.max`, a copy that overlaps with its successor still counts.
    const leaves = !startFirst || spreadOf(template.spec)?.max === undefined
    if (leaves) chooser.adjust(copy, -1, !startFirst)
    const staged = templateFor(situation.host(copy.node)) === template
    const choice = chooser.choose(pinnedNode(kind, slot.slot), staged)
    // A drain is no act of the workload's author, so the overlap that it causes needs no room.
    const denial = isCandidate(choice) && budget?.whyNot(slot.slot, choice.template, startFirst && reason !== drained)
    if (denial) {
      if (leaves) chooser.adjust(copy, 1, !startFirst)
      if (denial.reason === 'Census') plan.waitsForCapacity = true
      else this.markStuck(slot, denial, reason)
      return
    }
    const fetches =
      isCandidate(choice) &&
      choice.template === template &&
      (image ?? archivesOf(template.spec)[0]) !== undefined &&
      !choice.fetched
    if (!isCandidate(choice) || (fetches && !startFirst)) {
      if (leaves) chooser.adjust(copy, 1, !startFirst)
      if (isCandidate(choice)) plan.prefetch.add(choice.host.id)
      const stuck = isCandidate(choice) ? retryAfter(situation, choice.host.id) : this.withRemedy(choice, reason)
      if (stuck) this.markStuck(slot, stuck, reason)
      return
    }
    chooser.take(choice)
    budget?.take(slot.slot, choice.template, startFirst)
    if (startFirst) plan.place.push({ slot: slot.slot, node: choice.host.id, try: 1, template: choice.template })
    else unwanted.set(copy, reason)
    Object.assign(slot, waiting, { steady: false, healthy: startFirst })
  }

  /** `cause` is why no node takes the successor. */
  private withRemedy(cause: Remark, reason: string): Remark {
    if (reason !== drained || cause.reason === 'SecretMissing') return cause
    const { name, origin, template } = this.draft.situation.workload
    const [volume] = Object.keys(template.spec.volumes ?? {})
    const remedies = [
      `To stop it for now: berth suspend ${name}`,
      volume && origin.nodes?.length === 1 && `To move it with its data: berth volume move ${volume} --to NODE`,
    ]
    return { ...cause, message: [cause.message, ...remedies].filter(Boolean).join('. ') }
  }

  private count(slot: SlotPlan): void {
    const isDown = !slot.steady && !slot.excused
    if (isDown) this.down.add(slot)
    else this.down.delete(slot)
    if (isDown && slot.state === 'troubled') this.troubled.add(slot)
    else this.troubled.delete(slot)
  }

  private markStuck(slot: SlotPlan, cause: Remark, reason: string): void {
    const { draft } = this
    draft.plan.waitsForCapacity = true
    const message = `${draft.nameSlot(slot.slot)} cannot be replaced although ${reason}: ${cause.message}`
    // A cordoned node keeps a copy that can go nowhere else as it is.
    const kept = draft.kind.slotIsNode && cause.reason === 'Cordoned'
    // It does what its own spec asks. The drain is what is stuck.
    const holdsUpDrain = reason === drained && slot.healthy && slot.updated
    Object.assign(slot, {
      state: kept || holdsUpDrain ? 'resting' : 'troubled',
      remark: { reason: cause.reason, message },
      holdsUpDrain,
      excused: kept,
    })
  }
}
