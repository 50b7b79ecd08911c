import type { NodeId } from '../model/node.ts'
import type { Clock } from '../util/clock.ts'
import { Emitter } from '../util/emitter.ts'
import { compareRanks } from '../util/hash.ts'
import type { Beat, FrameOf, Ticket } from '../wire/frames.ts'
import type { Signed } from '../wire/signing.ts'
import type { Links } from './links.ts'
import { Listening } from './listening.ts'
import { repairRoundTrips } from './liveness.ts'

/** Each node's latest heartbeat, and how long it has been silent. */
export class Presence {
  /** A heartbeat came from the node itself, or a ping which says that its last one still holds. */
  readonly beat = new Emitter<[NodeId, Beat]>()
  readonly signedBeat = new Emitter<[Signed<Beat>]>()
  /** The node came online, went offline, missed a heartbeat, was heard again, or its disk failed or recovered. */
  readonly changed = new Emitter<[NodeId]>()
  readonly ticked = new Emitter()
  private readonly beats = new Map<NodeId, Signed<Beat>>()
  private readonly tickets = new Map<NodeId, Ticket>()
  /** The latest heartbeat in which a peer was writable, received directly or forwarded. */
  private readonly writableBeats = new Map<NodeId, { beat: Beat; atMs: number }>()
  /** The highest `[life, seq]` that each node is known to have signed. */
  private readonly newest = new Map<NodeId, [number, number]>()
  /** Each node's state as `changed` last reported it. */
  private readonly reported = new Map<NodeId, string>()
  private readonly admittedAtMs = new Map<NodeId, number>()
  private readonly listening: Listening

  constructor(
    private readonly clock: Clock,
    private readonly links: Links,
    private readonly self: NodeId,
  ) {
    this.listening = new Listening(clock)
    links.up.on((node) => this.listening.noteLink(node))
    links.up.on((node) => this.report(node))
    links.down.on((node) => this.report(node))
    links.statusChanged.on(({ node }) => this.review(node))
    links.stopped.on(({ node }) => links.isUp(node) && this.review(node))
  }

  /** A new member's silence counts from its admission. */
  expect(node: NodeId): void {
    this.admittedAtMs.set(node, this.clock.now())
  }

  isOnline(node: NodeId): boolean {
    return node === this.self || this.links.isUp(node)
  }

  /** Online, with a disk that it can write to. */
  isWritable(node: NodeId): boolean {
    return this.isOnline(node) && (this.beats.get(node)?.value.able ?? false)
  }

  latest(node: NodeId): Signed<Beat> | undefined {
    return this.beats.get(node)
  }

  ticket(node: NodeId): Ticket | undefined {
    return this.tickets.get(node)
  }

  /** Offline, or unheard for longer than its links' round trips explain. */
  isQuiet(node: NodeId): boolean {
    return !this.isOnline(node) || this.links.isQuiet(node)
  }

  /** 0 unless the node is offline or a heartbeat is overdue. Then, for how long this node has listened in vain. */
  silentMs(node: NodeId): number {
    if (node === this.self || this.isHeard(node)) return 0
    return Math.max(
      1,
      this.listening.msSince(this.links.lastLiveness(node)?.silentSinceMs ?? this.admittedAtMs.get(node)),
    )
  }

  /** For how much longer, at least, no node's `silentMs` grows. */
  get pausedForMs(): number {
    return this.listening.pausedForMs
  }

  /** For how long neither this node nor any that it reaches has heard the peer report a writable disk. */
  absentMs(peer: NodeId): number {
    const signedMs = this.listening.msSince(this.writableBeats.get(peer)?.atMs ?? this.admittedAtMs.get(peer))
    if (!this.beats.get(peer)?.value.able) return signedMs
    const repairMs = repairRoundTrips * (this.links.lastLiveness(peer)?.roundTripMs ?? 0)
    return Math.max(0, Math.min(signedMs, this.silentMs(peer)) - repairMs)
  }

  canRead(peer: NodeId, uid: string): boolean {
    return !this.writableBeats.get(peer)?.beat.unreadable.includes(uid)
  }

  /** Stores a heartbeat that came from its signer, and returns whether it is new. `fresh`: the first on its link. */
  record(signed: Signed<Beat>, fresh: boolean): boolean {
    const { signer: node, value: beat } = signed
    const last = this.beats.get(node)?.value
    const sameRun = last?.ticket.run === beat.ticket.run
    if (sameRun ? beat.seq <= last.seq : !fresh) return false
    // Its pings stood for the last heartbeat until now.
    const writable = this.writableBeats.get(node)
    if (writable && last?.able) writable.atMs = Math.max(writable.atMs, this.clock.now() - this.silentMs(node))
    this.beats.set(node, signed)
    this.tickets.set(node, beat.ticket)
    if (beat.able) this.writableBeats.set(node, { beat, atMs: this.clock.now() })
    this.advance(node, [beat.life, beat.seq])
    return true
  }

  /** Tells listeners of a heartbeat that `record` stored, once its link is up. */
  notify(signed: Signed<Beat>): void {
    this.beat.emit(signed.signer, signed.value)
    this.signedBeat.emit(signed)
    this.review(signed.signer)
  }

  /** Returns whether this node has the heartbeat that the ping stands for. */
  recordPing(node: NodeId, { at, seq, sent }: FrameOf<'ping'>): boolean {
    const beat = this.beats.get(node)?.value
    if (!beat) return false
    this.renewTicket(node, { run: beat.ticket.run, at })
    this.advance(node, [beat.life, seq])
    if (beat.seq < sent) return false
    this.beat.emit(node, beat)
    return true
  }

  /** Stores a heartbeat that another node forwarded. Only a newer one counts, since an old one could be replayed. */
  recordForwarded({ signer: peer, value: beat }: Signed<Beat>): void {
    if (beat.able && this.advance(peer, [beat.life, beat.seq]))
      this.writableBeats.set(peer, { beat, atMs: this.clock.now() })
  }

  renewTicket(node: NodeId, ticket: Ticket): void {
    const last = this.tickets.get(node)
    if (last?.run === ticket.run && ticket.at > last.at) this.tickets.set(node, ticket)
  }

  tick(): void {
    this.listening.tick()
    this.ticked.emit()
  }

  private advance(node: NodeId, to: [number, number]): boolean {
    const isNewer = compareRanks(to, this.newest.get(node) ?? [-1, -1]) > 0
    if (isNewer) this.newest.set(node, to)
    return isNewer
  }

  private isHeard(node: NodeId): boolean {
    return this.links.to(node).some(({ liveness }) => liveness.status === 'heard')
  }

  private stateOf(node: NodeId): string {
    return [this.isWritable(node), this.isHeard(node), this.isQuiet(node)].join()
  }

  private review(node: NodeId): void {
    if (this.stateOf(node) !== this.reported.get(node)) this.report(node)
  }

  private report(node: NodeId): void {
    this.reported.set(node, this.stateOf(node))
    this.changed.emit(node)
  }
}
