import { asText, exitOf } from '../../audit/describe.ts'
import type { Entry } from '../../audit/entry.ts'
import { limits } from '../../model/limits.ts'
import type { WorkloadView } from '../../model/views.ts'
import type { DecisionState } from '../../protocol/decision.ts'
import { isClosed } from '../../protocol/decision.ts'

export interface Step {
  state: DecisionState
  atMs: number
  /** Why, or how it ended. */
  detail: string
  exitCode: number | null
  /** The peer whose log says so. */
  by: string
  epoch: number
}

/** One decision, step by step. */
export interface DecisionHistory {
  id: string
  node: string
  steps: Step[]
}

export interface Lane {
  slot: string
  /** Oldest first. */
  decisions: DecisionHistory[]
  /** Whether there were earlier ones. */
  cut: boolean
}

const states = new Map<string, DecisionState>([
  ['decision.made', 'sent'],
  ...(['unsettled', 'placed', 'adopted', 'refused', 'unloading', 'unloaded', 'ended'] as const).map(
    (state) => [`decision.${state}`, state] as const,
  ),
])
const keptDecisions = 4
const keptSteps = 12

export function startOf({ steps }: DecisionHistory): number {
  return steps[0]?.atMs ?? 0
}

/** What became of each slot of a workload, from the `decision.*` entries of its owners, past and present. */
export class History {
  private readonly lanes = new Map<string, Lane>()

  constructor(private readonly workload: Pick<WorkloadView, 'uid' | 'spec'>) {}

  /** An entry may be given again, and the logs in any order. */
  take(entry: Entry, by: string): void {
    const state = states.get(entry.type)
    const atMs = Date.parse(entry.time)
    if (!state || entry.uid !== this.workload.uid || Number.isNaN(atMs)) return
    const lane = this.laneOf(this.labelOf(entry))
    const id = asText(entry.decision)
    const known = lane.decisions.find((one) => one.id === id)
    const decision = known ?? { id, node: asText(entry.node), steps: [] }
    if (decision.steps.some((step) => step.state === state && step.atMs === atMs && step.by === by)) return
    const detail = state === 'ended' ? exitOf(entry) : asText(entry.reason)
    const exitCode = typeof entry.exitCode === 'number' ? entry.exitCode : null
    decision.steps.push({ state, atMs, detail, exitCode, by, epoch: Number(asText(entry.epoch)) })
    // Owners' clocks may differ, but their epochs are in order, and so is each one's own log.
    decision.steps.sort((a, b) => a.epoch - b.epoch).splice(1, decision.steps.length - keptSteps)
    if (!known) lane.decisions.push(decision)
    lane.decisions.sort((a, b) => startOf(a) - startOf(b))
    if (lane.decisions.length > keptDecisions) {
      lane.decisions.splice(Math.max(0, lane.decisions.findIndex(hasClosed)), 1)
      lane.cut = true
    }
  }

  list(): Lane[] {
    return [...this.lanes.values()]
  }

  private laneOf(slot: string): Lane {
    const lane = this.lanes.get(slot) ?? { slot, decisions: [], cut: false }
    this.lanes.set(slot, lane)
    // A schedule has a new slot for each due time.
    if (this.lanes.size > limits.replicas) this.lanes.delete(this.lanes.keys().next().value ?? '')
    return lane
  }

  /** As the API shows a slot. */
  private labelOf({ slot, slotLabel, node }: Entry): string {
    const { kind, schedule } = this.workload.spec
    if (kind === 'system') return asText(node)
    return (schedule === undefined ? undefined : new Date(Number(asText(slot))).toJSON()) ?? asText(slotLabel ?? slot)
  }
}

export function hasClosed({ steps }: DecisionHistory): boolean {
  const last = steps.at(-1)
  return last !== undefined && isClosed(last.state)
}

/** Whether the answer to `place` was lost. A copy that a new owner finds also starts as unsettled, with no loss. */
export function isLoss(steps: Step[], at: number): boolean {
  const [before, step] = [steps[at - 1], steps[at]]
  return step?.state === 'unsettled' && before?.state === 'sent' && before.by === step.by
}
