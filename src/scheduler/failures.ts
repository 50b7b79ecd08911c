import { countOf } from '../model/percentage.ts'
import type { Draft } from './draft.ts'
import type { SlotPlan } from './plan.ts'
import { isAway } from './situation.ts'

/** Lets an update pass as many failed slots as `update.maxFailures` allows, and halts it beyond that. */
export class Failures {
  private readonly allowed: number | undefined
  private passed: SlotPlan[] = []

  constructor(private readonly draft: Draft) {
    const { situation, kind, plan } = draft
    const { maxFailures } = situation.workload.template.spec.update
    this.allowed = maxFailures === undefined || !kind.rollsOut ? undefined : countOf(maxFailures, plan.slots.length)
  }

  /** Before any copy is replaced. Returns whether too many have failed for another healthy one to be taken down. */
  halt(): boolean {
    if (this.allowed === undefined) return false
    const failed = this.failed()
    if (failed.length > this.allowed) return true
    this.pass(failed)
    return false
  }

  /** Afterwards, when the copies that cannot be replaced are known too. */
  conclude(): void {
    if (this.allowed === undefined) return
    this.pass([])
    const failed = this.failed()
    // A spec that works nowhere has more than a few bad nodes against it, so its deadline must run.
    const worksSomewhere = this.draft.plan.slots.some(({ updated, steady, degraded }) => updated && steady && !degraded)
    if (worksSomewhere && failed.length <= this.allowed) this.pass(failed)
  }

  private pass(slots: SlotPlan[]): void {
    for (const slot of this.passed) Object.assign(slot, { excused: false, passed: false })
    for (const slot of slots) Object.assign(slot, { excused: true, passed: true })
    this.passed = slots
  }

  private failed(): SlotPlan[] {
    return this.draft.plan.slots.filter((slot) => this.hasFailed(slot))
  }

  private hasFailed({ slot, node, state, remark, degraded, excused }: SlotPlan): boolean {
    const { situation, kind } = this.draft
    const id = kind.slotIsNode ? slot : node
    const host = id === undefined ? undefined : situation.host(id)
    if (excused || !host || isAway(host)) return false
    // A hook ends by itself, unless it has halted its node.
    if (remark.reason === 'NotReady') return host.load.reason?.startsWith('halted') ?? false
    return degraded !== undefined || (state === 'troubled' && remark.reason !== 'Unsettled')
  }
}
