import { type Member, mayUse } from '../model/node.ts'
import type { Origin } from '../model/workload.ts'
import { compareRanks } from '../util/hash.ts'

// A tombstone or a result is what keeps a workload from running again, so it may go only once nothing can bring the
// workload back. A peer asks every member to close it, and then asks them all again. Between the two questions there is
// a moment at which nobody holds it open, so nothing about it is sent afterwards, and what was sent before ends with its
// ticket. `models/pruning.pml` checks that.

/** One signed version of a workload. */
export interface VersionId {
  generation: number
  hash: string
}

function isLater(one: VersionId, other: VersionId): boolean {
  return compareRanks([one.generation, one.hash], [other.generation, other.hash]) > 0
}

/** What is to be closed: a finished job in its last version, or with no `version` a deleted workload. */
export interface Closing {
  uid: string
  version?: VersionId
}

/** What a member has of the workload. */
export interface Holding {
  version?: VersionId
  /** An open decision, an instance that is live or unrecorded, a deletion, a move or a user's change that is under way. */
  isInUse: boolean
}

/** Rule: a member closes a workload only if it has nothing under way for it, and no later version than the asker's. */
export function mayClose(closing: Closing, { version, isInUse }: Holding): boolean {
  return !isInUse && (version === undefined || (closing.version !== undefined && !isLater(version, closing.version)))
}

/** Rule: a member passes on no version that it has closed. Once all have, it passes on nothing else of the workload. */
export function withholdClosed(kind: string, state: 'open' | 'closed' | 'prunable'): boolean {
  return state === 'prunable' || (state === 'closed' && kind === 'workload')
}

/**
 * Rule: for as long as a message that was sent earlier can arrive, a member takes neither a record nor a `place` of a
 * version that it has closed or that this one had replaced. A later version comes from a member that did not agree.
 */
export function refuseLate({ version }: Pick<Closing, 'version'>, arrived: VersionId): boolean {
  return !version || !isLater(arrived, version)
}

/** Rule: every member that could hold the workload or run it must agree, online or not, until it is forgotten. */
export function mustAgree(member: Member, { name, nodes }: Pick<Origin, 'name' | 'nodes'>): boolean {
  return member.role === 'worker' ? (nodes?.includes(member.id) ?? true) : mayUse(member, name)
}

/** Rule: a member confirms only if it knows the very members that the asker knew when it began to ask. */
export function sameMembers(own: string, askers: string): boolean {
  return own === askers
}

/** A moment in one run of a daemon. */
export interface Moment {
  run: string
  at: number
}

/** Rule: a member confirms only if it has refused the workload ever since it agreed. A restart makes it forget to. */
export function agreedThroughout(agreed: Moment, now: Moment, remembersMs: number): boolean {
  return agreed.run === now.run && now.at - agreed.at < remembersMs
}

/**
 * Rule: a token's holder is no member, so it is not asked, and may hand in what it has signed at any time. A peer takes
 * from it no unknown workload that is dated at or before the latest that was ever closed. Both times are those written in
 * origins, so a wrong clock can only make it refuse more.
 */
export function belowHorizon({ time }: Pick<Origin, 'time'>, horizon: number | undefined): boolean {
  return horizon !== undefined && time <= horizon
}

/** All that `mayDropDecision` reads of a host's row. */
export interface EndedDecision {
  /** It is among the results with which the host would answer a census. */
  answersCensus: boolean
  hasFiles: boolean
}

/**
 * Rule: a host keeps a decision that a census would find, until the workload is prunable. A peer that joins may get a job
 * without its result, and the host's report is then all that keeps it from running again.
 */
export function mayDropDecision({ answersCensus, hasFiles }: EndedDecision): boolean {
  return !answersCensus && !hasFiles
}
