import { slotLabel, type Template } from '../model/workload.ts'
import type { Decision } from '../protocol/decision.ts'
import { Budget } from './budget.ts'
import { Chooser, templatePicker } from './chooser.ts'
import { Copies } from './copies.ts'
import { kindOf } from './kinds/index.ts'
import type { Kind } from './kinds/kind.ts'
import type { Plan } from './plan.ts'
import type { HostState, Situation } from './situation.ts'
import { excessCopies } from './spread.ts'

/** A plan while it is being made, with what all of the planner's steps need. */
export class Draft {
  readonly plan: Plan = {
    place: [],
    unload: [],
    adopt: [],
    prefetch: new Set(),
    slots: [],
    needsCensus: false,
    waitsForCapacity: false,
    waitingSlots: 0,
    paused: false,
    wakeInMs: Number.POSITIVE_INFINITY,
    chooser: () => this.chooser,
  }
  /** Why each decision that its slot does not want is not wanted. */
  readonly unwanted = new Map<Decision, string>()
  readonly kind: Kind
  readonly copies: Copies
  readonly templateFor: (host: HostState | undefined) => Template
  /** The copies beyond `spread.max`. */
  readonly excess: Set<Decision>
  readonly budget?: Budget
  private lazyChooser?: Chooser

  constructor(readonly situation: Situation) {
    this.kind = kindOf(situation.workload.origin)
    this.copies = new Copies(situation, (ms) => this.wakeIn(ms))
    this.templateFor = templatePicker(situation)
    this.excess = excessCopies(situation, () => this.staying())
    this.budget = situation.quota && new Budget(situation.quota, this.kind, this.copies)
    this.plan.budget = this.budget
  }

  /** A workload at rest needs none, and so costs the same in a mesh of any size. */
  get chooser(): Chooser {
    this.lazyChooser ??= new Chooser(this.situation, this.staying())
    return this.lazyChooser
  }

  nameSlot(slot: string): string {
    const { workload, host } = this.situation
    return this.kind.nameSlot(slotLabel(workload, slot, (node) => host(node)?.name ?? node))
  }

  private staying(): Decision[] {
    return this.situation.decisions.filter((copy) => this.copies.isStaying(copy))
  }

  wakeIn(ms: number): void {
    this.plan.wakeInMs = Math.min(this.plan.wakeInMs, ms)
  }
}
