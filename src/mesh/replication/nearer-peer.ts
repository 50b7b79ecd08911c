import type { Member, NodeId } from '../../model/node.ts'
import { type Links, nearerBy } from '../links.ts'
import type { Presence } from '../presence.ts'
import type { Roster } from '../roster.ts'

/** A shorter transfer is over before a wait could save anything. */
const longTransferMs = 4000
/** The other peer's transfer shares the line with all else that crosses it. */
const transfersWaited = 3
/** A record's size says little of how long it takes if it compresses well. */
const longestWaitMs = 120_000

export interface NearerPeerParts {
  roster: Pick<Roster, 'member' | 'peers' | 'self'>
  presence: Pick<Presence, 'isWritable' | 'latest'>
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
  const hearsSource = (peer: NodeId): boolean => presence.latest(peer)?.value.missing.includes(source) === false
  const goesFirst = ({ id }: Member): boolean =>
    id < self.id && presence.isWritable(id) && isNearer(id) && hearsSource(id)
  return roster.peers.some(goesFirst) ? Math.min(longestWaitMs, transfersWaited * transferMs) : 0
}
