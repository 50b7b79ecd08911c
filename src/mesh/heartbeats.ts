import { limits, timing } from '../model/limits.ts'
import type { Load, NodeId, Role } from '../model/node.ts'
import type { Store } from '../store/store.ts'
import { type Environment, every, inBackground } from '../util/environment.ts'
import { BerthError } from '../util/errors.ts'
import { encode } from '../wire/codec.ts'
import { type Beat, beatSchema, type Frame, type FrameOf } from '../wire/frames.ts'
import { type MessageSigner, type Signed, sameBytes, signerOf } from '../wire/signing.ts'
import type { Tickets } from '../wire/tickets.ts'
import type { Directory } from './directory.ts'
import type { LinkState, Links } from './links.ts'
import type { News } from './news.ts'
import type { Pings } from './pings.ts'
import type { Presence } from './presence.ts'
import type { Records } from './records.ts'
import type { Roster } from './roster.ts'
import type { Forks } from './witness/forks.ts'
import type { Positions } from './witness/positions.ts'

/** The least time between two heartbeats that a change causes. */
const announceGapMs = 50

/** A handshake's heartbeats are long, and repeats would fill a thin link. One still comes before an old node gives up. */
const handshakeRepeat = { roundTrips: 4, mostMs: 3000 }

/** For this long one signed heartbeat does for every step of every handshake, if nothing in it has changed. */
const reuseMs = 250

/** What a heartbeat says, less the fields that differ every time. */
type Content = Omit<Beat, 'ticket' | 'seq' | 'wall'>

const readsAll = (role: Role | undefined): boolean => role === 'peer' || role === 'client'

const isPastHandshake = ({ run, acknowledged }: LinkState): boolean => run !== undefined && acknowledged

interface HeartbeatsParts {
  id: NodeId
  store: Store
  messageSigner: MessageSigner
  tickets: Tickets
  records: Records
  roster: Roster
  directory: Pick<Directory, 'nodeInfo' | 'infoSeq'>
  links: Links
  presence: Presence
  pings: Pings
  news: News
  positions: Pick<Positions, 'fieldsFor' | 'take'>
  forks: Pick<Forks, 'has'>
}

/**
 * Sends and receives heartbeats. They are also a link's handshake: the first proves membership and asks the other side
 * to prove that its log is intact, and the second carries that proof. After that, a link with pings gets one only when
 * it says something new or is asked for.
 */
export class Heartbeats {
  /** Set by the host and the controller, for what they add to a heartbeat. */
  load?: () => Load
  unreadable: () => string[] = () => []
  private seq = 0
  private latest?: { signed: Signed<Beat>; content: string; atMs: number }
  /** Links that get the next heartbeat even if it says nothing new. */
  private readonly asked = new WeakSet<LinkState>()
  private started = false
  private sentAtMs = Number.NEGATIVE_INFINITY
  private announcing?: 'peers' | 'all'

  constructor(
    private readonly env: Environment,
    private readonly parts: HeartbeatsParts,
  ) {
    const { links, records, roster, store } = parts
    links.opened.on((state) => this.send([state]))
    links.received.on((state, frame) => {
      if (frame.t === 'beat') this.receive(state, frame)
      if (frame.t === 'ping') this.receivePing(state, frame)
      if (frame.t === 'refusal') this.mergeRoster(frame.records)
    })
    const onceSynced = (to: 'peers' | 'all'): void => void store.durable().then(() => this.announce(to))
    records.changed.on((kind, signer) => {
      if (['forget', 'fork', 'settings', 'acceptance', 'token', 'token-revocation'].includes(kind)) onceSynced('all')
      // Readers ask the owner, so results can wait for the next heartbeat.
      else if (signer === parts.id && kind !== 'result' && kind !== 'dues') onceSynced('peers')
    })
    store.healthChanged.on(() => this.announce('peers'))
    roster.removed.on((node) => {
      for (const state of links.all()) {
        if (node === parts.id) links.close(state)
        else if (state.node === node) this.reject(state, [])
      }
    })
  }

  start(): void {
    this.started = true
    this.send(this.parts.links.all())
    every(this.env, timing.heartbeatMs, 'a heartbeat', () => {
      this.parts.tickets.sweep()
      this.parts.links.sweep()
      this.send(this.notAwaitingReply())
      this.parts.pings.reviewAll()
      this.parts.presence.tick()
    })
  }

  /** Sends a heartbeat ahead of its time. `peers` includes clients, which replicate too. */
  announce(to: 'peers' | 'all'): void {
    const scheduled = this.announcing !== undefined
    this.announcing = this.announcing === 'all' ? 'all' : to
    if (scheduled) return
    // A short delay lets the messages of the change itself leave first.
    const waitMs = Math.max(announceGapMs / 2, this.sentAtMs + announceGapMs - this.env.clock.now())
    this.env.clock.after(waitMs, () => {
      const all = this.announcing === 'all'
      this.announcing = undefined
      const listens = (state: LinkState): boolean =>
        all || this.asked.has(state) || this.parts.roster.member(state.node)?.role !== 'worker'
      inBackground(this.env, 'a heartbeat', () => this.send(this.notAwaitingReply().filter(listens)))
    })
  }

  /** All links but those whose last step of the handshake may still be on its way. */
  private notAwaitingReply(): LinkState[] {
    const now = this.env.clock.now()
    return this.parts.links.all().filter((state) => {
      const { sentBeat, link } = state
      const waitMs = Math.min(handshakeRepeat.mostMs, handshakeRepeat.roundTrips * (link.roundTripMs ?? 0))
      return isPastHandshake(state) || !sentBeat || now - sentBeat.atMs >= waitMs
    })
  }

  private send(states: LinkState[]): void {
    const { roster, links, pings, forks, news } = this.parts
    if (!this.started || !roster.self) return
    const content = this.compose()
    const whole = JSON.stringify(content)
    // Workers and auditors read no more than this, so the mesh's work costs their links nothing.
    const brief = JSON.stringify([content.able, content.feeds.roster, content.digests.roster, content.missing])
    const contentFor = ({ node }: LinkState): string => (readsAll(roster.member(node)?.role) ? whole : brief)
    const isDue = (state: LinkState): boolean =>
      this.asked.delete(state) || !pings.has(state) || state.sentBeat?.content !== contentFor(state)
    const due = states.filter((state) => isDue(state) && roster.member(state.node) && !forks.has(state.node))
    const same = this.latest?.content === whole ? this.latest : undefined
    if (due.length === 0 && same) return
    this.sentAtMs = this.env.clock.now()
    const isReused = same && this.sentAtMs - same.atMs < reuseMs && !due.some(isPastHandshake)
    const signed = isReused ? same.signed : this.sign(content, whole)
    // Nearly every link gets the same bytes.
    const usual = encode({ t: 'beat', beat: signed.sealed, up: true } satisfies Frame)
    for (const state of due) {
      const isUsual = pings.has(state) || (isPastHandshake(state) && !news.latestFor(state.node))
      links.sendEncoded(state, isUsual ? usual : encode(this.frameFor(state, signed.sealed)), 'urgent')
      state.sentBeat = { seq: signed.value.seq, content: contentFor(state), atMs: this.sentAtMs }
    }
  }

  private sign(content: Content, whole: string): Signed<Beat> {
    const { id, presence, messageSigner, tickets } = this.parts
    const value = { ticket: tickets.issue(), seq: ++this.seq, ...content, wall: this.env.clock.wall() }
    const signed = { value, signer: id, sealed: messageSigner.sign('beat', value) }
    this.latest = { signed, content: whole, atMs: this.env.clock.now() }
    presence.record(signed, true)
    presence.notify(signed)
    return signed
  }

  private frameFor(state: LinkState, beat: Uint8Array): FrameOf<'beat'> {
    const { id, roster, directory, positions, news } = this.parts
    const nodeInfo = directory.nodeInfo(id)
    return {
      t: 'beat',
      beat,
      up: state.run !== undefined,
      chain:
        state.acknowledged || (state.checkedBeat && state.sentBeat)
          ? undefined
          : [...roster.chainOf(id), ...(nodeInfo ? [nodeInfo] : [])],
      news: news.latestFor(state.node),
      compact: true,
      ...positions.fieldsFor(state),
    }
  }

  private compose(): Content {
    const { id, roster, directory, presence, records, store } = this.parts
    const heads = records.syncedHeads
    const peers = roster.self?.role === 'peer' ? roster.peers.map(({ id }) => id) : []
    return {
      life: store.life,
      able: store.isWritable,
      feeds: { roster: heads.roster, work: heads.work },
      digests: heads.digests,
      missing: peers
        .filter((id) => presence.isQuiet(id) && presence.silentMs(id) > timing.quietMs)
        .slice(0, limits.page),
      unreadable: this.unreadable().slice(0, limits.page),
      load: this.load?.(),
      ...(roster.self?.role === 'worker' && { card: directory.infoSeq(id) }),
    }
  }

  private receive(state: LinkState, frame: FrameOf<'beat'>): void {
    const { roster, presence, links, messageSigner, forks, positions, news } = this.parts
    if (!this.started || !roster.self) return
    const fresh = state.run === undefined
    if (fresh) this.mergeRoster(this.unknownIn(frame.chain, state.node))
    if (!roster.self || forks.has(state.node)) return
    if (!roster.member(state.node)) {
      this.reject(state, frame.chain ?? [])
      return
    }
    const { checkedBeat } = state
    const signed =
      checkedBeat && sameBytes(checkedBeat.sealed, frame.beat)
        ? checkedBeat
        : messageSigner.verify('beat', frame.beat, beatSchema)
    if (signed.signer !== state.node) throw new BerthError('forged', 'the heartbeat is of another node')
    state.checkedBeat = signed
    const { proved, reply } = positions.take(state, signed.value.ticket.run, frame)
    state.compact ||= frame.compact ?? false
    if (reply && !(proved && fresh)) this.send([state])
    if (!proved) return
    const missedBefore = news.missedBy(state.node)
    const isNew = presence.record(signed, fresh)
    state.acknowledged ||= frame.up
    if (fresh) {
      // The answer goes first, so that the other side knows this node before it gets any request.
      state.run = signed.value.ticket.run
      this.send([state])
      links.promote(state, signed.value.ticket.run)
    }
    this.startPings(state)
    if (isNew) presence.notify(signed)
    news.receive(frame.news)
    // The next tick may be a second away, and a takeover is only a few.
    if (roster.member(state.node)?.role === 'peer')
      news.ask(news.missedBy(state.node).filter((peer) => !missedBefore.includes(peer)))
  }

  private receivePing(state: LinkState, ping: FrameOf<'ping'>): void {
    const { links, presence, pings, news } = this.parts
    if (!links.to(state.node).includes(state)) return
    // Only a side that is up sends pings.
    state.acknowledged = true
    this.startPings(state)
    pings.receive(state, ping)
    if (!presence.recordPing(state.node, ping) && !ping.resend) pings.send(state, { resend: true })
    if (ping.resend) {
      this.asked.add(state)
      this.announce('peers')
    }
    news.receive(ping.news)
  }

  private startPings(state: LinkState): void {
    const { links, pings } = this.parts
    if (state.compact && state.acknowledged && links.to(state.node).includes(state)) pings.start(state)
  }

  /** A member that comes back shows what this node has checked and stored before. */
  private unknownIn(chain: Uint8Array[] | undefined, node: NodeId): Uint8Array[] | undefined {
    const { roster, directory } = this.parts
    const held = [...roster.chainOf(node), directory.nodeInfo(node)]
    return chain?.filter((sealed) => !held.some((other) => sameBytes(sealed, other)))
  }

  /** Merges membership records from a node that may not be a member. Each must be valid by itself. */
  private mergeRoster(sealedRecords: Uint8Array[] = []): void {
    const { records } = this.parts
    inBackground(this.env, 'merging a chain', () => {
      for (const sealed of sealedRecords) {
        const record = records.open(sealed)
        if (['admission', 'card', 'forget', 'fork'].includes(record.value.kind)) records.merge(record, false)
      }
    })
  }

  private reject(state: LinkState, chain: Uint8Array[]): void {
    const { roster, links } = this.parts
    const proof = roster.proofAgainst([state.node, ...chain.map(signerOf)])
    const refusal =
      proof.length > 0 || roster.isOut(state.node)
        ? new BerthError('forgotten', 'this node has been forgotten, or its admission is void')
        : new BerthError('stranger', 'this node is not a member. Join with an invite')
    // The forget may not be on disk yet, and must not be shown before it is.
    const send = (): void => {
      links.refuse(state, refusal, proof)
      links.close(state)
    }
    inBackground(this.env, 'rejecting a node', () => this.parts.store.synced().then(send, () => links.close(state)))
  }
}
