import type { Remark } from '../model/conditions.ts'
import type { NodeId } from '../model/node.ts'
import type { Share } from '../model/quota-shares.ts'
import type { Template } from '../model/workload.ts'
import type { Decision } from '../protocol/decision.ts'
import type { Chooser } from './chooser.ts'

// The planner's output. The controller carries it out, and `explain` shows it as it is.

export interface SlotPlan {
  slot: string
  node?: NodeId
  /** `resting`: it is as wanted. `working`: on its way there. `troubled`: stuck. The last three are a job's ends. */
  state: 'resting' | 'working' | 'troubled' | 'succeeded' | 'failed' | 'cancelled'
  remark: Remark
  healthy: boolean
  /** It has been healthy for a moment, so an update may take another slot down. */
  steady: boolean
  /** Its copy is of the present spec. */
  updated: boolean
  /** It waits for a node that is away or for room in a quota, and so does not hold up an update. */
  excused: boolean
  /** It has failed, and is excused by `update.maxFailures`. */
  passed?: boolean
  /** It is healthy just now, and crashes again and again. */
  degraded?: Remark
  /** It is as wanted, and has nowhere to go from a node that is being drained. */
  holdsUpDrain?: boolean
}

export interface Place {
  slot: string
  node: NodeId
  try: number
  template: Template
  /** The devices that its host should grant last. */
  avoid?: string[]
}

export interface Unload {
  decision: Decision
  reason: string
  /** Its slot is still wanted, and will need another copy. */
  vacates: boolean
}

export interface QuotaUsage {
  /** By slot. */
  shares: ReadonlyMap<string, Share>
  total: Share
  /** The first quota that had no room, and for what. */
  shortOf?: { prefix: string; more: Share }
}

export interface Plan {
  place: Place[]
  unload: Unload[]
  adopt: Decision[]
  prefetch: Set<NodeId>
  slots: SlotPlan[]
  /** A slot waits for a census. */
  needsCensus: boolean
  /** A change of any node's load could let it go on. */
  waitsForCapacity: boolean
  /** How many slots may start now, within `parallel`, and lack only a node or room in a quota. */
  waitingSlots: number
  /** Why slots that could go to any node found none. */
  noNode?: Remark
  /** An update waits for `promote`. */
  paused: boolean
  /** When it could come out differently with nothing else changed. */
  wakeInMs: number
  /** What it has of its quotas after its placements, if it has any. */
  budget?: QuotaUsage
  /** The nodes as they stand after its placements. */
  chooser(): Chooser
}

export function working(reason: string, message: string): Pick<SlotPlan, 'state' | 'remark'> {
  return { state: 'working', remark: { reason, message } }
}

export function hasEnded({ state }: SlotPlan): boolean {
  return state === 'succeeded' || state === 'failed' || state === 'cancelled'
}
