import type { NodeId } from '../model/node.ts'
import { compareRanks } from '../util/hash.ts'

// Every node stores one epoch for each workload. It only rises, and only by a peer's signed claim.

/** What fences a workload's earlier owners: a counter, then the key of the peer that claimed it. */
export interface Epoch {
  counter: number
  /** Empty in the first epoch, which needs no claim: its owner is fixed with the uid. */
  key: string
  /** The hash of the `takeover` from which this node knows it, if it has not had the claim itself. */
  takeover?: string
}

export const firstEpoch: Epoch = { counter: 1, key: '' }

function compareEpochs(a: Epoch, b: Epoch): number {
  return compareRanks([a.counter, a.key], [b.counter, b.key])
}

export function sameEpoch(a: Epoch, b: Epoch): boolean {
  return a.counter === b.counter && a.key === b.key
}

export function ownerIn(epoch: Epoch, firstOwner: NodeId): NodeId {
  return epoch.key || firstOwner
}

/**
 * Rule: a node takes in a message's claim before it reads or answers anything else, and syncs it before the answer
 * leaves. So once a host has answered a later owner's `status`, it takes no `place` of an earlier owner.
 */
export function raiseEpoch(known: Epoch, claimed: Epoch): Epoch {
  // Of the same epoch, the claim takes the place of a takeover.
  return compareEpochs(claimed, known) >= 0 ? claimed : known
}

/**
 * Rule: a takeover raises the epoch of each workload that it lists, whether or not the node has heard of it. So once a
 * host has answered a survey, it takes no `place` of an earlier owner for any of them. Gives those that it raises.
 */
export function surveyFences(uids: string[], epoch: Epoch, epochOf: (uid: string) => Epoch): string[] {
  return uids.filter((uid) => compareEpochs(epoch, epochOf(uid)) > 0)
}

/** Rule: a host refuses a `place` or `unload`, and a controller's store refuses a write, under an epoch below its own. */
export function refuseStaleEpoch(known: Epoch, used: Epoch): boolean {
  return compareEpochs(used, known) < 0
}

/**
 * Whether a request comes from the owner of the epoch that it names. In the first epoch that needs the workload's origin,
 * which only a `place` carries, so there any peer may `unload`. That can stop a copy, but never start one.
 */
export function mayAct(sender: NodeId, counter: number, claimed: Epoch, firstOwner?: NodeId): boolean {
  return claimed.counter === counter && ownerIn(claimed, firstOwner ?? sender) === sender
}

/**
 * Rule: an owner believes a host's reports only if they come under its own epoch. Under a higher one it has been deposed,
 * and its successor may have refilled a slot that the report shows as empty. Under a lower one, the host is not yet fenced.
 */
export function trustOwnEpoch(isOwner: boolean, known: Epoch, news: Epoch): boolean {
  return isOwner && sameEpoch(known, news)
}
