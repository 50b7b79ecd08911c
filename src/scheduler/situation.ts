import type { Facts, Load, NodeId, Settings } from '../model/node.ts'
import type { Quota } from '../model/quota.ts'
import type { Share } from '../model/quota-shares.ts'
import type { Refusal, Result } from '../model/report.ts'
import type { Labels } from '../model/selector.ts'
import type { ReadableWorkload, Template } from '../model/workload.ts'
import type { Decision } from '../protocol/decision.ts'
import type { Obstacle } from '../protocol/obstacles.ts'
import type { Hold } from './hold.ts'

// The planner's input: all that it may know of one workload and of the hosts.

export interface HostState {
  id: NodeId
  name: string
  labels: Labels
  /** Absent until the node has published them. */
  facts?: Facts
  settings: Settings
  /** Why it cannot be sent anything now. */
  offline?: string
  /** It has missed a heartbeat. */
  quiet: boolean
  silentMs: number
  /** For how long `silentMs` stays as it is, since this peer is busy with other nodes' links. */
  pausedForMs?: number
  /** It last said that its machine was going down. */
  shuttingDown?: boolean
  /** Its last report, and what this controller has sent it since. */
  load: Load
}

/** Not heard just now, whether or not for long enough to count as lost. */
export function isAway(host: HostState | undefined): boolean {
  return !host || host.quiet || host.offline !== undefined
}

/** A quota as it bears on one workload. */
export interface Allowance extends Quota {
  /** What all other workloads have of it, as far as this peer has heard. */
  usedByOthers: Share
  /** What a job that comes first is waiting for. */
  setAside?: Share
  /** The peers that are about to say what they use. */
  awaited: string[]
}

export interface QuotaState {
  allowances: Allowance[]
  /** What each slot had after the last plan. */
  held: ReadonlyMap<string, Share>
}

/** What the jobs that come first leave of a node: nothing that would do, or room but for some of its devices. */
export type Leftover = { fits: false } | { fits: true; avoid: string[] }

export interface Situation {
  workload: ReadableWorkload
  deleted: boolean
  /** The open ones. */
  decisions: Decision[]
  hosts(): HostState[]
  host(node: NodeId): HostState | undefined
  nameOf(node: NodeId): string
  isOut(node: NodeId): boolean
  /** What the spec names that its author may not, with the remedy. */
  beyondAuthor?(): string | undefined
  /** A job's slots, each with how its latest try ended. */
  results: Map<string, Result | undefined>
  /** Why the slot may not be filled if it is empty; without a slot, why not all of them may. */
  obstacle(slot?: string): Obstacle | undefined
  /** Why the node is passed over for now: it refused this workload. */
  avoided(host: HostState, fitsWithout: (devices: string[]) => boolean): Refusal | undefined
  /** What the jobs that come first leave of the node. Absent while none waits. */
  leftover?(host: HostState, load: Load, template: Template): Leftover
  /** Why the node last failed to start it or to fetch for it, though it may be tried again by now. */
  lastRefusal(node: NodeId): Refusal | undefined
  /** Why some node could not fetch its files or image. */
  fetchFailure?: Refusal
  /** Why one of the spec's secrets cannot be had. */
  missingSecret(template: Template): string | undefined
  /** Why no copy could be started anywhere just now, so that none may be stopped to make way. */
  noQuorum?: Obstacle
  /** Why the present template may not start yet. */
  hold?: Hold
  /** Absent if no quota covers its name. */
  quota?: QuotaState
  /** The slots that an update or a drain has emptied, with the node that each left. */
  vacated: Record<string, NodeId>
  /** How long a job's slot still waits before its next try. */
  retryInMs(slot: string): number
  /** The nodes that have the present files and image. */
  fetched: ReadonlySet<NodeId>
  /** The nodes at which the files are arriving ahead of a `place`. */
  receiving: ReadonlySet<NodeId>
  /** `Store.age`. */
  ageMs: number
}
