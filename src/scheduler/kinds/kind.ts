import type { Details, Remark, Summary } from '../../model/conditions.ts'
import type { NodeId } from '../../model/node.ts'
import type { Result } from '../../model/report.ts'
import type { ReadableWorkload } from '../../model/workload.ts'
import type { Decision } from '../../protocol/decision.ts'
import type { DueTimes } from '../due-times.ts'
import type { Plan, SlotPlan } from '../plan.ts'
import type { Situation } from '../situation.ts'

/** A slot that needs no copy any more. */
export type EndedSlot = Pick<SlotPlan, 'node' | 'remark'> & { state: 'succeeded' | 'failed' | 'cancelled' }

/** All that sets one kind of workload apart. The rest of the scheduler treats them alike. */
export interface Kind {
  /** Whether an update or a changed label replaces its copies. If not, each runs to its end. */
  rollsOut: boolean
  /** Whether it takes its turn in the queue, and reserves room while it waits. */
  queues: boolean
  /** Whether each slot is the key of the one node that can hold it. */
  slotIsNode: boolean
  /** For how many slots a later owner must ask each host for results. */
  resultSlots: number

  /** The slots that should have a copy, unless the workload is deleted or cancelled. */
  slots(situation: Situation): { wanted: string[]; waitsForCapacity?: boolean }
  /** Why a copy whose slot is not among those is unloaded. */
  whyNoSlot(situation: Situation): string
  /** A slot in a sentence, given its label. */
  nameSlot(label: number | string): string
  /** The try that a slot is at, or how it has ended. `name` is from `nameSlot`. */
  progress(situation: Situation, slot: string, name: () => string, copies: Decision[]): { nextTry: number } | EndedSlot
  /** Why a copy must go although its slot stays. */
  whyObsolete?(situation: Situation, copy: Decision): string | undefined
  /** Whether nothing but a node with room is missing when it waits, so that others like it wait for the same. */
  wantsOnlyRoom(situation: Situation): boolean
  /** Why a healthy copy stays on a node that is being drained. Absent if a drain moves it. */
  whyStaysInDrain?(workload: ReadableWorkload): string

  /** Whether it has nothing left to do until a user changes it. */
  isFinished?(workload: ReadableWorkload, results: () => (Result | undefined)[]): boolean
  /** Its state as a whole, where that comes before any trouble. `leaving` counts the unwanted copies that are left. */
  outcome?(situation: Situation, plan: Plan, leaving: number): Summary['state'] | undefined
  /** Trouble that none of its slots shows. */
  trouble?(situation: Situation, plan: Plan, dueTimes?: DueTimes): Remark | undefined
  /** What has gone wrong, although the rest goes on. */
  degraded?(situation: Situation, plan: Plan): Summary['degraded']
  /** Work that none of its slots shows. */
  pending?(situation: Situation, plan: Plan, dueTimes?: DueTimes): Remark | undefined
  /** Its last and next run. */
  runs?(situation: Situation, plan: Plan, dueTimes?: DueTimes): Details['schedule']
  /** What to say while all is well. */
  restingMessage?(plan: Plan): string | undefined
}

/** The one node that may hold the slot, if there is only one. */
export function pinnedNode({ slotIsNode }: Kind, slot: string): NodeId | undefined {
  return slotIsNode ? slot : undefined
}

export function suspendedState({ name }: ReadableWorkload): Summary['state'] {
  return {
    is: 'suspended',
    remark: { reason: 'Suspended', message: `it is suspended. To go on: berth resume ${name}` },
  }
}
