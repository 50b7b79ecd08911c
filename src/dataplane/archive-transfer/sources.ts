import { farMs, type Links, nearerBy } from '../../mesh/links.ts'
import type { Presence } from '../../mesh/presence.ts'
import type { Roster } from '../../mesh/roster.ts'
import type { NodeId } from '../../model/node.ts'
import type { Clock } from '../../util/clock.ts'
import type { FetchProgress } from '../../wire/streams.ts'

export interface SourceParts {
  env: { clock: Clock }
  id: NodeId
  roster: Pick<Roster, 'peers' | 'member' | 'nameOf'>
  presence: Pick<Presence, 'isOnline'>
  links: Pick<Links, 'quality'>
}

/** How long a near peer is waited for: to hear of the archive, and then to get more of it. */
const waitMs = { toBegin: 2000, forProgress: 30_000 }

/**
 * Which nodes one download asks, and in what order. So that an archive crosses a thin link once, a far source is left
 * alone while a near peer is fetching it.
 */
export class ArchiveSources {
  /** Sources that are of no use, and why. */
  private readonly rejected = new Map<NodeId, string>()
  /** Those of them that lacked it. They are asked again in the next round, since they may be fetching it too. */
  private readonly lacking = new Set<NodeId>()
  private readonly origins = new Set<NodeId>()
  private readonly awaited = new Map<NodeId, { storedBytes: number; untilMs: number }>()
  private readonly shortestMs = new Map<NodeId, number>()

  /** With `onlyOrigins` no peer is asked. */
  constructor(
    private readonly parts: SourceParts,
    private readonly onlyOrigins: boolean = false,
  ) {}

  /** Names one more node that the archive was uploaded on. */
  addOrigin(node: NodeId): void {
    this.origins.add(node)
    this.rejected.delete(node)
  }

  /** Those that are online come first, and of those the near ones. */
  list(): NodeId[] {
    const { id, roster, presence } = this.parts
    const all = new Set([...(this.onlyOrigins ? [] : roster.peers.map((peer) => peer.id)), ...this.origins])
    const left = [...all].filter((node) => node !== id && roster.member(node) && !this.rejected.has(node))
    const distance = (node: NodeId): number => Math.max(farMs, this.roundTripMs(node) ?? 0)
    return left.sort((a, b) => Number(presence.isOnline(b)) - Number(presence.isOnline(a)) || distance(a) - distance(b))
  }

  isFar(node: NodeId): boolean {
    return (this.roundTripMs(node) ?? 0) > farMs
  }

  /** Whether a peer that is much nearer than `source` is expected to have the archive soon. */
  isDeferred(source: NodeId): boolean {
    const nowMs = this.parts.env.clock.now()
    const isNear = (peer: NodeId): boolean =>
      nearerBy * (this.roundTripMs(peer) ?? Number.POSITIVE_INFINITY) < (this.roundTripMs(source) ?? 0)
    return this.isFar(source) && [...this.awaited].some(([peer, { untilMs }]) => nowMs < untilMs && isNear(peer))
  }

  reject(node: NodeId, reason: string): void {
    this.rejected.set(node, reason)
    this.awaited.delete(node)
  }

  /** Returns whether the node is waited for and has more than when it was last asked. */
  lacks(node: NodeId, fetching?: FetchProgress): boolean {
    const { env, id, roster } = this.parts
    this.rejected.set(node, `${roster.nameOf(node)}: it does not have them`)
    this.lacking.add(node)
    // Nobody fetches from a worker, so it always lets a peer go first. Of two peers that start together, one must.
    const goesFirst = roster.member(id)?.role !== 'peer' || (fetching && (fetching.fromAfar || node < id))
    const storedBytes = fetching?.storedBytes ?? -1
    const last = this.awaited.get(node)
    if (!goesFirst) this.awaited.delete(node)
    if (!goesFirst || (last && storedBytes <= last.storedBytes)) return false
    this.awaited.set(node, { storedBytes, untilMs: env.clock.now() + waitMs[fetching ? 'forProgress' : 'toBegin'] })
    return storedBytes > 0
  }

  nextRound(): void {
    for (const node of this.lacking) this.rejected.delete(node)
    this.lacking.clear()
  }

  /** What each source has answered, or that it has not. */
  reasons(): string[] {
    const silent = this.list().map((node) => `${this.parts.roster.nameOf(node)}: it cannot be reached`)
    return [...this.rejected.values(), ...silent]
  }

  /** The shortest seen, since one slow answer from a busy peer must not start a second transfer over the thin link. */
  private roundTripMs(node: NodeId): number | undefined {
    const latest = this.parts.links.quality(node)?.roundTripMs
    if (latest !== undefined) this.shortestMs.set(node, Math.min(latest, this.shortestMs.get(node) ?? latest))
    return this.shortestMs.get(node)
  }
}
