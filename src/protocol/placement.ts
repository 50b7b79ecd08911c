import type { NodeId, Role } from '../model/node.ts'

/** The decision that a request's header is about. */
export interface Subject {
  uid: string
  slot: string
  decision: string
}

/** A request's header, whose signature has been verified. */
export interface VerifiedHeader {
  /** As the signer was admitted. What a peer placed stays placed when that peer is forgotten. */
  signerRole: Role | undefined
  method: string
  to: NodeId
  about?: Subject
}

/**
 * Rule: a host's claim that it was given a decision counts only with the header of the `place`, which a peer signed for
 * that very host. `claimed` is what the host says that it proves.
 */
export function provesPlacement(
  { signerRole, method, to, about }: VerifiedHeader,
  host: NodeId,
  claimed: Partial<Subject>,
): boolean {
  if (signerRole !== 'peer' || method !== 'place' || to !== host || !about) return false
  const { uid = about.uid, slot = about.slot, decision = about.decision } = claimed
  return uid === about.uid && slot === about.slot && decision === about.decision
}
