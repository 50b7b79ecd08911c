import type { Member, NodeId } from '../../model/node.ts'
import type { Clock } from '../../util/clock.ts'
import type { Summary } from '../../wire/replicating.ts'
import { type Links, nearerBy } from '../links.ts'
import type { Presence } from '../presence.ts'
import type { Records } from '../records.ts'
import type { Roster } from '../roster.ts'
import type { Cursors } from './cursors.ts'

/** The other peer's transfer shares the line with all else that crosses it. */
const transfersWaited = 3
/** A record's size says little of how long it takes if it compresses well. */
const longestWaitMs = 120_000

export interface NearerPeerParts {
  clock: Clock
  records: Pick<Records, 'item'>
  roster: Pick<Roster, 'peers' | 'self'>
  presence: Pick<Presence, 'isWritable' | 'latest'>
  links: Pick<Links, 'quality'>
  cursors: Pick<Cursors, 'get'>
}

/** `heldSeq` is that of the version that this node had at the start. */
interface Wait {
  sinceMs: number
  heldSeq: number | undefined
}

/**
 * Leaves long records to a peer that is much nearer than the peer `source`, so that they cross a slow line once. Of the
 * peers that are near each other, the one with the lowest key does not wait.
 */
export class NearerPeerWaits {
  private readonly waits = new Map<Summary, Wait>()

  constructor(
    private readonly parts: NearerPeerParts,
    private readonly source: NodeId,
  ) {}

  /** `transferMs` is how long the rest of the record would take to come from the source. */
  shouldWait(summary: Summary, transferMs: number): boolean {
    if (!this.hasNearerPeer(summary)) return false
    const { clock, records } = this.parts
    const [nowMs, heldSeq] = [clock.now(), records.item(summary.path)?.seq]
    const wait = this.waits.get(summary) ?? { sinceMs: nowMs, heldSeq }
    this.waits.set(summary, wait)
    // The nearer peer may never have this version, if another has come meanwhile.
    if (heldSeq !== wait.heldSeq) return false
    return nowMs - wait.sinceMs < Math.min(longestWaitMs, transfersWaited * transferMs)
  }

  private hasNearerPeer(summary: Summary): boolean {
    const { source } = this
    const { roster, presence, links } = this.parts
    const { self } = roster
    if (!self) return false
    const { roundTripMs = 0 } = links.quality(source) ?? {}
    const isNearer = (peer: NodeId): boolean =>
      nearerBy * (links.quality(peer)?.roundTripMs ?? Number.POSITIVE_INFINITY) < roundTripMs
    const hearsSource = (peer: NodeId): boolean => presence.latest(peer)?.value.missing.includes(source) === false
    const goesFirst = ({ id }: Member): boolean => self.role !== 'peer' || id < self.id
    const near = roster.peers.filter((peer) => goesFirst(peer) && isNearer(peer.id))
    return near.some(({ id }) => presence.isWritable(id) && hearsSource(id) && !this.hasPassedOnAll(id, summary))
  }

  /** The peer has all that the source has, and this node has read it. So the record has been replaced. */
  private hasPassedOnAll(peer: NodeId, { feed, seq }: Summary): boolean {
    const { presence, cursors } = this.parts
    const [far, near] = [presence.latest(this.source)?.value, presence.latest(peer)?.value]
    if (!far || !near || far.feeds[feed] < seq) return false
    return far.digests[feed] === near.digests[feed] && cursors.get(peer)[feed] >= near.feeds[feed]
  }
}
