import { timing } from '../model/limits.ts'
import type { NodeId } from '../model/node.ts'
import type { Cancel } from '../util/clock.ts'
import { type Environment, inBackground } from '../util/environment.ts'
import type { FrameOf } from '../wire/frames.ts'
import type { Tickets } from '../wire/tickets.ts'
import type { LinkState, Links } from './links.ts'
import type { Presence } from './presence.ts'
import type { Roster } from './roster.ts'

const { heartbeatMs, hostPingMs, idlePingMs } = timing
/** For how long a call keeps its link at one heartbeat a second. */
const awakeMs = 5000
/** A third of the shortest `lostAfter`. */
const shortestMs = 333
/** An idle node pings some peer about this often, so its traffic does not grow with their number. */
const idleMsPerPeer = 1600

interface Schedule {
  /** The intervals that each side last asked for. The shorter one holds for both. */
  ownMs: number
  theirMs: number
  pingedAtMs: number
  awakeUntilMs: number
  cancel: Cancel
}

interface PingsParts {
  id: NodeId
  tickets: Pick<Tickets, 'issue'>
  roster: Pick<Roster, 'self' | 'member' | 'peers'>
  links: Links
  presence: Pick<Presence, 'latest'>
}

/** Sends the unsigned pings that stand for an unchanged heartbeat, and chooses how often each link needs one. */
export class Pings {
  /** Set by the controller: the shortest `lostAfter` of what it has placed on a node. */
  lostAfterMsOn: (node: NodeId) => number | undefined = () => undefined
  private readonly schedules = new Map<LinkState, Schedule>()

  constructor(
    private readonly env: Environment,
    private readonly parts: PingsParts,
  ) {
    parts.links.statusChanged.on((state) => this.review(state))
    parts.links.stopped.on((state) => {
      this.schedules.get(state)?.cancel()
      this.schedules.delete(state)
    })
  }

  /** Whether the link has changed over to pings. */
  has(state: LinkState): boolean {
    return this.schedules.has(state)
  }

  /** For a link whose handshake is complete, to a node that understands pings. */
  start(state: LinkState): void {
    if (this.has(state)) return
    const pingedAtMs = this.env.clock.now()
    const schedule = { ownMs: heartbeatMs, theirMs: heartbeatMs, pingedAtMs, awakeUntilMs: 0, cancel: () => {} }
    this.schedules.set(state, schedule)
    this.arm(state, schedule)
    // A second link suggests that the first has stalled. An idle one would not show that before the new one is closed.
    for (const other of this.parts.links.to(state.node)) if (other !== state) this.wake(other)
  }

  /** Something waits on this link, so its failure should be noticed soon. */
  wake(state: LinkState): void {
    const schedule = this.schedules.get(state)
    if (!schedule) return
    schedule.awakeUntilMs = this.env.clock.now() + awakeMs
    if (schedule.ownMs > heartbeatMs) this.send(state)
  }

  /** Tells the other side of each link if this node needs another interval. */
  reviewAll(): void {
    for (const state of this.schedules.keys()) this.review(state)
  }

  /** Does nothing on a link without pings, where one comes every second anyway. */
  askForHeartbeat(node: NodeId): void {
    const state = this.parts.links.best(node)
    if (!state || !this.has(state)) return
    state.liveness.expectWithin(heartbeatMs)
    this.send(state, { resend: true })
  }

  send(state: LinkState, extra?: Pick<FrameOf<'ping'>, 'resend' | 'news'>): void {
    const { id, tickets, links, presence } = this.parts
    const schedule = this.schedules.get(state)
    if (!schedule) return
    schedule.ownMs = this.intervalFor(state, schedule)
    schedule.pingedAtMs = this.env.clock.now()
    const seq = presence.latest(id)?.value.seq ?? 0
    const ping = { at: tickets.issue().at, seq, sent: state.sentBeat?.seq ?? 0, ms: schedule.ownMs }
    links.send(state, { t: 'ping', ...ping, ...extra }, 'urgent')
    this.arm(state, schedule)
  }

  receive(state: LinkState, { ms }: FrameOf<'ping'>): void {
    const schedule = this.schedules.get(state)
    if (!schedule) return
    const beforeMs = Math.min(schedule.ownMs, schedule.theirMs)
    schedule.theirMs = Math.max(ms, shortestMs)
    if (schedule.theirMs < beforeMs) this.send(state)
    else if (Math.min(schedule.ownMs, schedule.theirMs) !== beforeMs) this.arm(state, schedule)
  }

  private review(state: LinkState): void {
    const schedule = this.schedules.get(state)
    if (schedule && this.intervalFor(state, schedule) !== schedule.ownMs) this.send(state)
  }

  private intervalFor({ node, streams, liveness }: LinkState, { awakeUntilMs }: Schedule): number {
    const { id, roster, presence } = this.parts
    const [ownRole, theirRole] = [roster.self?.role, roster.member(node)?.role]
    const isInUse = streams > 0 || liveness.isQuiet || this.env.clock.now() < awakeUntilMs
    // Peers take over from each other, and a client must pick a live peer as soon as its user asks.
    const watchesPeer = theirRole === 'peer' && (ownRole === 'peer' || ownRole === 'client')
    const isWatchedHost = theirRole === 'peer' && (presence.latest(id)?.value.load?.instances ?? 0) > 0
    const lostAfterMs = this.lostAfterMsOn(node)
    return Math.min(
      isInUse || watchesPeer ? heartbeatMs : idlePingMs,
      isWatchedHost || lostAfterMs !== undefined ? hostPingMs : idlePingMs,
      Math.floor((lostAfterMs ?? Number.POSITIVE_INFINITY) / 3),
      idleMsPerPeer * Math.max(3, roster.peers.length),
    )
  }

  /** Any urgent frame does for a ping, but only a ping renews the other side's ticket, so some are always sent. */
  private arm(state: LinkState, schedule: Schedule): void {
    const { clock } = this.env
    const intervalMs = Math.min(schedule.ownMs, schedule.theirMs)
    const leftMs = (): number => Math.min(state.urgentAtMs + intervalMs, schedule.pingedAtMs + idlePingMs) - clock.now()
    state.liveness.setInterval(intervalMs)
    schedule.cancel()
    schedule.cancel = clock.after(Math.max(0, leftMs()), () =>
      inBackground(this.env, 'a ping', () => (leftMs() < 1 ? this.send(state) : this.arm(state, schedule))),
    )
  }
}
