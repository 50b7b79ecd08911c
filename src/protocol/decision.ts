import type { Needs } from '../model/fit.ts'
import type { NodeId } from '../model/node.ts'
import type { Placement, Position, Report } from '../model/report.ts'
import type { RunHistory } from '../model/run-history.ts'
import type { Epoch } from './epoch.ts'
import { invariant } from './invariant.ts'

// Start here. A decision is one attempt to fill one slot on one node. The other files are, in reading order:
//
//   step.ts       what the controller does to a decision on each event
//   admission.ts  what the host does with a `place` and an `unload`
//   slots.ts      when a slot counts as occupied
//   tries.ts      when a job may be tried again
//   slot-states.ts  which of a job's slots are still to run
//   epoch.ts      how a later owner fences an earlier one
//   ownership.ts  which peer acts for a workload
//   custody.ts    how a later owner learns that a slot is empty
//   obstacles.ts  all reasons not to fill an empty slot, in one function
//   placement.ts  how a host proves what it was given
//   lease.ts      the slot leases of `onLost: fence`
//   handover.ts   how a volume passes from one host to another
//   pruning.ts    when the records of a finished workload may go
//
// A function whose comment begins with "Rule:" has the same name in SPEC.md, in models/ and in test/protocol/.

export type OpenState = 'sent' | 'unsettled' | 'placed' | 'adopted' | 'unloading'
export type ClosedState = 'refused' | 'unloaded' | 'ended'
export type DecisionState = OpenState | ClosedState

/** A decision as its controller knows it. */
export interface Decision extends Placement, RunHistory {
  /** Random, and never used again. The host stores the outcome under it. */
  id: string
  uid: string
  workload: string
  slotLabel: number | string
  node: NodeId
  /** The epoch of the owner that holds this record. */
  epoch: Epoch
  state: DecisionState
  /** Why it is in that state. */
  reason?: string
  needs: Needs
  job: boolean
  /** Its latest entry in the controller's log. */
  entry: Position
  /** Unix milliseconds. */
  madeAt: number
  /** The latest from its host. */
  report?: Report
}

const closed: readonly DecisionState[] = ['refused', 'unloaded', 'ended']

/** Every legal change of state. A decision begins as `sent`, or as `unsettled` if a later owner found it on its host. */
const transitions: Record<DecisionState | 'none', readonly DecisionState[]> = {
  none: ['sent', 'unsettled'],
  sent: ['unsettled', 'placed', 'unloading', ...closed],
  unsettled: ['adopted', 'unloading', ...closed],
  placed: ['unloading', ...closed],
  adopted: ['unloading', ...closed],
  unloading: closed,
  refused: [],
  unloaded: [],
  ended: [],
}

export function isClosed(state: DecisionState): boolean {
  return closed.includes(state)
}

/** Every write of a decision passes through here. An open one may also keep its state, to take a new report. */
export function checkTransition(from: DecisionState | undefined, to: DecisionState): void {
  const legal = transitions[from ?? 'none'].includes(to) || (from === to && !isClosed(to))
  invariant(legal, `a decision cannot go from ${from ?? 'nothing'} to ${to}`)
}

/** Whether the host has accepted the decision, and it has not ended for good. */
export function isLive({ state }: Pick<Report, 'state'>): boolean {
  return state !== 'ended' && state !== 'refused' && state !== 'never-started'
}
