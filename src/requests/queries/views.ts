import { authorActor } from '../../catalog/authors.ts'
import type { Roster } from '../../mesh/roster.ts'
import { describeExit, type Exit, reasonOf } from '../../model/exit.ts'
import { lastExit, type Report, type Result } from '../../model/report.ts'
import type { DecisionView, InstanceView, WorkloadView } from '../../model/views.ts'
import type { Workload } from '../../model/workload.ts'
import type { Decision } from '../../protocol/decision.ts'

// Turns decisions, reports and results into what the API shows.

export function authorsView(
  roster: Roster,
  { author, signer, version }: Workload,
): Pick<WorkloadView, 'author' | 'changedBy'> {
  return {
    author: authorActor(roster, author),
    changedBy: { ...roster.actor(signer, version.user), change: version.change },
  }
}

type Copy = Pick<Decision, 'id' | 'workload' | 'slotLabel' | 'node' | 'try'>

function exitFields(exit: Exit | undefined): Pick<InstanceView, 'exitCode' | 'reason' | 'message'> {
  return { exitCode: exit?.code ?? null, reason: exit && reasonOf(exit), message: exit && `it ${describeExit(exit)}` }
}

const instanceStates: Record<Report['state'], InstanceView['state']> = {
  'in-flight': 'starting',
  running: 'running',
  backoff: 'backoff',
  stopping: 'stopping',
  ended: 'exited',
  refused: 'exited',
  'never-started': 'exited',
}

/** `known` is false if the report may be out of date, as when the host is offline. */
export function instanceView(
  roster: Roster,
  copy: Copy,
  report: Omit<Report, 'decision' | 'seq'> | undefined,
  known: boolean,
): InstanceView {
  const { id, workload, slotLabel: slot, node } = copy
  // A host of an earlier release reports every last exit.
  const exit = exitFields(report && lastExit(report.state, report.exit))
  return {
    id,
    workload,
    slot,
    node: roster.nameOf(node),
    nodeId: node,
    decision: id,
    try: copy.try,
    state: known ? instanceStates[report?.state ?? 'in-flight'] : 'unknown',
    healthy: known && (report?.healthy ?? false),
    ...exit,
    message: report?.detail ?? exit.message,
    restarts: report?.restarts ?? 0,
    ports: report?.ports ?? {},
  }
}

export function resultView(roster: Roster, workload: string, slotLabel: number | string, result: Result): InstanceView {
  const report = { state: 'ended', healthy: false, restarts: 0, ports: {}, exit: result.exit } as const
  return instanceView(roster, { ...result, id: result.decision, workload, slotLabel }, report, true)
}

export function decisionView(roster: Roster, decision: Decision): DecisionView {
  const { id, workload, uid, slotLabel: slot, node, state, reason, report, epoch, madeAt } = decision
  return {
    id,
    workload,
    uid,
    slot,
    node: roster.nameOf(node),
    nodeId: node,
    state,
    reason,
    try: decision.try,
    exitCode: report?.exit?.code ?? null,
    started: report !== undefined && ['running', 'backoff', 'ended'].includes(report.state),
    round: decision.round,
    epoch: epoch.counter,
    madeAt: new Date(madeAt).toISOString(),
  }
}
