import type { NodeId } from '../../model/node.ts'
import { type Links, nearerBy } from '../links.ts'
import type { Presence } from '../presence.ts'
import type { Roster } from '../roster.ts'

/** A shorter transfer is over before a wait could save anything. */
const longTransferMs = 4000
/** The other peer's transfer shares the line with all else that crosses it. */
const transfersWaited = 3

export interface NearerPeerParts {
  roster: Pick<Roster, 'member' | 'peers' | 'self'>
  presence: Pick<Presence, 'isWritable'>
  links: Pick<Links, 'quality'>
}

/**
 * For how long to leave `bytes` of a record to a peer that is much nearer than `source`, so that they cross a slow line
 * once. Of the peers that are near each other, the one with the lowest key does not wait.
 */
export function waitForNearerPeerMs(parts: NearerPeerParts, source: NodeId, bytes: number): number {
  const { roster, presence, links } = parts
  const { self } = roster
  const { roundTripMs = 0, bytesPerSecond = Number.POSITIVE_INFINITY } = links.quality(source) ?? {}
  const transferMs = (1000 * bytes) / bytesPerSecond
  if (transferMs < longTransferMs || self?.role !== 'peer' || roster.member(source)?.role !== 'peer') return 0
  const isNearer = (peer: NodeId): boolean =>
    nearerBy * (links.quality(peer)?.roundTripMs ?? Number.POSITIVE_INFINITY) < roundTripMs
  const goesFirst = roster.peers.some(({ id }) => id < self.id && presence.isWritable(id) && isNearer(id))
  return goesFirst ? transfersWaited * transferMs : 0
}
