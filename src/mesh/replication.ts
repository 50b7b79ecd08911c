import { limits, timing } from '../model/limits.ts'
import { followsWork, type Member, type NodeId } from '../model/node.ts'
import type { Store } from '../store/store.ts'
import type { MemoryTable } from '../store/table.ts'
import { within } from '../util/clock.ts'
import type { Environment } from '../util/environment.ts'
import { LazyMap } from '../util/lazy-map.ts'
import { Task } from '../util/task.ts'
import { TimeSlicer } from '../util/time-slicer.ts'
import { decompress } from '../wire/compression.ts'
import type { Feeds } from '../wire/frames.ts'
import { fetchRecords, type PullAnswer, type PullRequest, pull, summariesSchema } from '../wire/replicating.ts'
import type { Caller } from './caller.ts'
import type { Directory } from './directory.ts'
import type { Links } from './links.ts'
import { PageSizer } from './page-sizer.ts'
import type { Presence } from './presence.ts'
import type { Records, SignedRecord } from './records.ts'
import { Cursors, type StoredCursor } from './replication/cursors.ts'
import { FeedServer } from './replication/feed-server.ts'
import { Fetcher } from './replication/fetcher.ts'
import { Merger } from './replication/merger.ts'
import { Offers } from './replication/offers.ts'
import { pullWorkerSettings } from './replication/worker-settings.ts'
import type { Roster } from './roster.ts'
import type { Server } from './server.ts'

/** A node that is further behind than this many records takes the live ones first. */
const shortBacklog = 32
/** A node that has been pulling for this long is catching up, and not merely keeping up. */
const catchUpMs = 1000

interface ReplicationParts {
  id: NodeId
  store: Store
  records: Records
  roster: Roster
  directory: Pick<Directory, 'infoSeq'>
  presence: Presence
  links: Pick<Links, 'quality' | 'up'>
}

/**
 * Every heartbeat says how far its sender's records reach. A node that is behind pulls a list of the difference, and
 * fetches what it lacks of that.
 */
export class Replication {
  /** Set on a peer: throws for a record from a client that has to wait. The client's cursor then stays before it. */
  requireRoomFor: (record: SignedRecord) => void = () => undefined
  private readonly cursors: Cursors
  private readonly merger: Merger
  private readonly fetcher: Fetcher
  private readonly offers: Offers
  private readonly pullers = new LazyMap<NodeId, Task>(
    (node) => new Task(this.env, 'replication', () => this.catchUp(node)),
  )
  /** For each node, how far its work feed has been read for live records. */
  private readonly liveCursors = new Map<NodeId, number>()
  private readonly pullingSinceMs = new Map<NodeId, number>()

  constructor(
    private readonly env: Environment,
    private readonly parts: ReplicationParts,
    private readonly caller: Caller,
    server: Server,
    storedCursors: MemoryTable<StoredCursor>,
  ) {
    const { records, presence, roster, store, links } = parts
    const slicer = new TimeSlicer(env.clock)
    const cursors = new Cursors(store, storedCursors)
    const merger = new Merger(parts, cursors, slicer, (record) => this.requireRoomFor(record))
    const sizer = new PageSizer(env.clock, links)
    const fetcher = new Fetcher({ ...parts, clock: env.clock, caller, cursors, merger, sizer, slicer })
    this.cursors = cursors
    this.merger = merger
    this.fetcher = fetcher
    this.offers = new Offers(env, { records, roster, caller, merger, fetcher, slicer }, server)
    const feeds = new FeedServer(store, records, slicer)
    server.serve(pull, ({ from, body }) => server.inTurn(from, () => feeds.pull(body, from)))
    server.serve(fetchRecords, ({ from, body }) => server.inTurn(from, () => feeds.fetch(body, from)))
    presence.beat.on((node) => {
      if (node === parts.id || !this.follows(node)) return
      if (this.isBehind(node)) void this.pullFrom(node)
      else cursors.advance(node, this.cursorOf(node), limits.page)
    })
    // A link's handshake brings a worker's node info, and this any change while the link is up.
    presence.beat.on((node, { card = 0 }) => {
      if (roster.self?.role === 'peer' && card > parts.directory.infoSeq(node)) void this.pullFrom(node)
    })
    roster.restored.on(() => store.commit((tx) => cursors.reset(tx)))
  }

  /** Every kind of record must have its rule by now. */
  start(): void {
    void new Task(this.env, 'reading the records that an earlier release skipped', () => this.merger.retry()).wake()
  }

  get isCatchingUp(): boolean {
    return [...this.pullingSinceMs.values()].some((sinceMs) => this.env.clock.now() - sinceMs > catchUpMs)
  }

  /** Whether it has had the live records of some peer, which come before its cursor moves. */
  get hasReadPeer(): boolean {
    return this.parts.roster.peers.some(({ id }) => this.cursors.get(id).work > 0)
  }

  /** Whether this node has merged the roster that the other had when it reported this digest and head. */
  hasRosterOf(node: NodeId, said: { digest: string; head: number }): boolean {
    return said.digest === this.parts.records.heads.digests.roster || this.cursorOf(node).roster >= said.head
  }

  /** Whether this node has all that the other's last heartbeat reported. */
  isCurrentWith(node: NodeId): boolean {
    return this.parts.presence.isOnline(node) && !this.isBehind(node)
  }

  /**
   * Takes what the reachable peers have, and on a peer also the settings that only one of `workers` has. Clients are not
   * pushed to, so they ask whatever the last heartbeat said.
   */
  async refresh(workers: Member[] = []): Promise<void> {
    const { id, roster, presence } = this.parts
    const sources = roster.peers.filter(
      (peer) => peer.id !== id && presence.isWritable(peer.id) && !presence.isQuiet(peer.id),
    )
    const stale = sources.filter((peer) => roster.self?.role === 'client' || this.isBehind(peer.id))
    const pulls = stale.map((peer) => this.pullFrom(peer.id))
    if (roster.self?.role === 'peer')
      pulls.push(...pullWorkerSettings({ ...this.parts, caller: this.caller, fetcher: this.fetcher }, workers))
    if (pulls.length > 0) await within(this.env.clock, timing.hostAnswerMs, Promise.allSettled(pulls))
  }

  pullFrom(node: NodeId): Promise<void> {
    return this.pullers.of(node).wake()
  }

  /** Hands records to a node, and resolves with whether it has stored them all. */
  offerTo(node: NodeId, sealed: Uint8Array[]): Promise<boolean> {
    return this.offers.send(node, sealed)
  }

  /** Workers are not followed: what they hold came from a peer. A census pulls from them all the same. */
  private follows(node: NodeId): boolean {
    const { roster } = this.parts
    const role = roster.member(node)?.role
    return role === 'peer' || (role === 'client' && roster.self?.role === 'peer')
  }

  /** How far this node has the other's feeds: as far as it has read, or to their end where the digests agree. */
  private cursorOf(node: NodeId): Feeds {
    const { presence, records } = this.parts
    const { roster, work } = this.cursors.get(node)
    const beat = presence.latest(node)?.value
    const { digests } = records.heads
    return {
      roster: beat?.digests.roster === digests.roster ? Math.max(roster, beat.feeds.roster) : roster,
      work: beat?.digests.work === digests.work ? Math.max(work, beat.feeds.work) : work,
    }
  }

  private isBehind(node: NodeId): boolean {
    const { presence, roster } = this.parts
    const beat = presence.latest(node)?.value
    if (!beat || node === this.parts.id) return false
    const cursor = this.cursorOf(node)
    const wantsWork = roster.self !== undefined && followsWork(roster.self)
    return beat.feeds.roster > cursor.roster || (wantsWork && beat.feeds.work > cursor.work)
  }

  private async catchUp(node: NodeId): Promise<void> {
    const { presence, store } = this.parts
    const canPull = (): boolean => presence.isOnline(node) && store.isWritable
    this.pullingSinceMs.set(node, this.env.clock.now())
    try {
      for (let more = true; more && canPull(); ) {
        // Live records that appear meanwhile come before each further page of history.
        for (let moreLive = this.hasLiveBacklog(node); moreLive && canPull(); ) moreLive = await this.pullLive(node)
        more = await this.pullAll(node)
      }
    } finally {
      this.pullingSinceMs.delete(node)
    }
  }

  private hasLiveBacklog(node: NodeId): boolean {
    const { presence, roster } = this.parts
    if (!this.follows(node) || !roster.self || !followsWork(roster.self)) return false
    const head = presence.latest(node)?.value.feeds.work ?? 0
    return head - this.cursorOf(node).work > shortBacklog && head > (this.liveCursors.get(node) ?? 0)
  }

  /** Takes a page of live records, and says whether there is another. */
  private async pullLive(node: NodeId): Promise<boolean> {
    const cursor = this.cursorOf(node)
    const after = { roster: cursor.roster, work: Math.max(cursor.work, this.liveCursors.get(node) ?? 0) }
    const page = await this.pullPage(node, { after, list: 'live' })
    if (!page) return false
    // Release 0.1 leaves nothing out.
    const isWhole = !page.summaries && after.work === cursor.work
    this.cursors.advance(node, { roster: page.through.roster, work: isWhole ? page.through.work : cursor.work }, 0)
    this.liveCursors.set(node, page.through.work)
    return page.more
  }

  /** Takes the next page, and says whether there is another. */
  private async pullAll(node: NodeId): Promise<boolean> {
    const { roster, work } = this.cursorOf(node)
    const follows = this.follows(node)
    // A worker's other records are only those that it was shown.
    const after = { roster, work: follows ? work : Number.MAX_SAFE_INTEGER }
    const page = await this.pullPage(node, { after, list: 'all' })
    if (page) this.cursors.advance(node, { roster: page.through.roster, work: follows ? page.through.work : 0 }, 0)
    return page?.more ?? true
  }

  /** Pulls and merges a page. Nothing if the cursors were reset meanwhile. */
  private async pullPage(node: NodeId, request: PullRequest): Promise<PullAnswer | undefined> {
    const { resets } = this.cursors
    const { body } = await this.caller.call(node, pull, request)
    await this.merger.mergeAll(body.records, node)
    const summaries = body.summaries ? decompress(body.summaries, summariesSchema) : []
    const outcomes = await this.fetcher.obtain(node, summaries)
    // What replaced a record lies beyond this page, so this node is not yet as far as the page reaches.
    const gone = summaries.filter((_, at) => outcomes[at] === 'gone')
    const through = { ...body.through }
    for (const { feed, seq } of gone) through[feed] = Math.min(through[feed], Math.max(0, seq - 1))
    const advanced = through.roster > request.after.roster || through.work > request.after.work
    return resets === this.cursors.resets
      ? { ...body, through, more: (body.more || gone.length > 0) && advanced }
      : undefined
  }
}
