import type { Catalog } from '../catalog/catalog.ts'
import type { Results } from '../catalog/results.ts'
import { describeExit, type Exit, succeeded } from '../model/exit.ts'
import type { Report } from '../model/report.ts'
import { nextHistory } from '../model/run-history.ts'
import type { Workload } from '../model/workload.ts'
import { type Decision, isClosed } from '../protocol/decision.ts'
import { type DecisionEvent, type Effect, foundOnHost, type Step, step, storeBeforeSend } from '../protocol/step.ts'
import { isLastTry } from '../protocol/tries.ts'
import type { Store } from '../store/store.ts'
import type { FencedTransaction } from '../store/transaction.ts'
import { Emitter } from '../util/emitter.ts'
import type { Backoffs } from './backoff.ts'
import type { Census } from './census.ts'
import type { Decisions } from './decisions.ts'

export interface TransitionsParts {
  store: Store
  catalog: Catalog
  results: Results
  decisions: Decisions
  census: Census
  backoffs: Backoffs
}

/** A decision that has yet to be stored. */
export type NewDecision = Omit<Decision, 'entry' | 'state'>

export function withReport<D extends NewDecision>(decision: D, report: Report, ageMs: number): D {
  return { ...decision, report, ...nextHistory(decision, decision.report, report, ageMs) }
}

/** Drives `protocol/step.ts`: gives it each event, stores the new state, and carries out its effects. */
export class Transitions {
  /** The decision has been committed, and its `place` is to be sent. */
  readonly placeDue = new Emitter<[Decision, Workload, avoid?: string[]]>()

  constructor(private readonly parts: TransitionsParts) {}

  /** `details` go into the log. `avoid` are the devices that its host should grant last. */
  make(tx: FencedTransaction, workload: Workload, made: NewDecision, details: object, avoid?: string[]): void {
    const { state, effects } = storeBeforeSend()
    const { generation, template } = made
    const decision = this.parts.decisions.write(tx, { ...made, state }, { generation, template, ...details })
    for (const effect of effects) this.carryOut(tx, workload, decision, effect, { avoid })
  }

  /** Takes over a decision that another owner made. `header` is the host's evidence, for the log. */
  takeOver(tx: FencedTransaction, found: NewDecision, header: string): void {
    const reason = 'it was found on its host'
    this.parts.decisions.write(tx, { ...found, state: foundOnHost().state, reason }, { reason, header })
  }

  /** Does nothing if the decision has closed or been abandoned meanwhile. `why` explains a new state to people. */
  apply(tx: FencedTransaction, id: string, event: DecisionEvent, why?: string): void {
    const { store, catalog, decisions, backoffs } = this.parts
    const old = decisions.get(id)
    const workload = old && catalog.get(old.uid)
    const next = old && step(old, event, workload?.origin)
    if (!next) return
    const { state, report, effects } = next
    const reason = state === old.state ? old.reason : (why ?? whyClosed(old, next))
    const reported = report ? withReport(old, report, store.age()) : old
    const exit = isClosed(state) ? reported.report?.exit : undefined
    const details = { reason, outcome: exit?.reason, exitCode: exit?.code }
    const decision = decisions.write(tx, { ...reported, state, reason }, details)
    if (!workload) return
    if (report?.refusal && isClosed(state)) backoffs.of(workload).refused(old.node, report.refusal)
    if (report?.state === 'running') backoffs.of(workload).reset(old.node)
    // Where the host has given no exit, the result says why.
    const unknown = report?.state === 'ended' ? undefined : (why ?? 'its host has lost its record')
    for (const effect of effects) this.carryOut(tx, workload, decision, effect, { message: unknown })
  }

  private carryOut(
    tx: FencedTransaction,
    workload: Workload,
    decision: Decision,
    effect: Effect,
    { message, avoid }: { message?: string; avoid?: string[] },
  ): void {
    if (effect.type === 'place') tx.after(() => this.placeDue.emit(decision, workload, avoid))
    else if (effect.type === 'end-custody') this.parts.census.endCustody(tx, decision.slot)
    else this.recordTry(tx, workload, decision, { message, ...effect.exit })
  }

  private recordTry(tx: FencedTransaction, workload: Workload, decision: Decision, exit: Exit): void {
    const { results, backoffs } = this.parts
    const { uid, slot, round, id, node, generation, template } = decision
    const final = isLastTry(workload, decision.try)
    results.record(tx, { uid, slot, round, try: decision.try, decision: id, node, exit, final, generation, template })
    if (!succeeded(exit) && exit.reason !== 'Stopped') backoffs.of(workload).failedTry(slot, decision.try)
  }
}

function whyClosed(old: Decision, { state, report }: Step): string | undefined {
  if (!isClosed(state)) return undefined
  if (report?.refusal) return `${report.refusal.reason}: ${report.refusal.message}`
  if (state === 'unloaded' && old.state === 'unloading') return old.reason
  return report?.exit && `it ${describeExit(report.exit)}`
}
