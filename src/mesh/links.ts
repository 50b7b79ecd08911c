import type { Duplex } from 'node:stream'
import { limits, timing } from '../model/limits.ts'
import type { NodeId } from '../model/node.ts'
import { Emitter } from '../util/emitter.ts'
import { type Environment, inBackground } from '../util/environment.ts'
import { BerthError, type ErrorCode } from '../util/errors.ts'
import { lowest } from '../util/hash.ts'
import { decode, encode } from '../wire/codec.ts'
import { type Beat, type Frame, frameSchema } from '../wire/frames.ts'
import type { Signed } from '../wire/signing.ts'
import { Liveness } from './liveness.ts'
import type { Link, LinkListener, NetworkUser, OutgoingFrame, Priority } from './network.ts'
import type { Roster } from './roster.ts'
import { callTimeoutMs } from './timeouts.ts'

/** What the mesh knows about one open link. */
export interface LinkState {
  readonly link: Link
  readonly node: NodeId
  readonly openedAtMs: number
  readonly liveness: Liveness
  /** The other daemon's run id, set when its first heartbeat is accepted. From then on the link is up. */
  run?: string
  /** Whether the other side has accepted a heartbeat of ours. */
  acknowledged: boolean
  /** Whether the other side understands pings and repeated calls. Older releases do not. */
  compact: boolean
  /** The latest signed heartbeat that was sent on it, and what that said. */
  sentBeat?: { seq: number; content: string; atMs: number }
  /** The latest heartbeat that came on it. Any shows that the other side knows this node as a member. */
  checkedBeat?: Signed<Beat>
  /** When the latest urgent frame left. */
  urgentAtMs: number
  /** Frames received while the other side was not a member. */
  strangerFrames: number
  /** How many streams are open on it, from either side. */
  streams: number
  /** This node's calls on it that wait for their answers. */
  calls: number
  /** The latest frame that had to wait for its turn. */
  queued?: OutgoingFrame
  /** `link.receivedBulkBytes` at the last sweep. */
  sweptBulkBytes: number
}

/** How a node is reached. The two figures are absent until they have been measured. */
export type LinkQuality = Pick<Link, 'relayed' | 'roundTripMs' | 'bytesPerSecond'>

/** A link's rate is known only after a transfer, so its round trip stands in: with a longer one it may be thin. */
export const farMs = 50
/** A node is much nearer than another if its round trip is shorter by this factor. */
export const nearerBy = 4

/** Closing such a link interrupts no stream and no relayed link. */
function carriesOnlyFrames({ streams, link }: LinkState): boolean {
  return streams === 0 && !link.carriesCircuits
}

/** The open links, and which of them to use for a node. */
export class Links implements NetworkUser {
  readonly opened = new Emitter<[LinkState]>()
  readonly received = new Emitter<[LinkState, Frame]>()
  readonly streamed = new Emitter<[LinkState, Duplex]>()
  /** A link to the node came up, and any others are or just were quiet. What was sent before may not have arrived. */
  readonly up = new Emitter<[NodeId]>()
  readonly down = new Emitter<[NodeId]>()
  /** The `liveness.status` of a link that is up has changed. */
  readonly statusChanged = new Emitter<[LinkState]>()
  /** A link has closed, or is not to be used any more. */
  readonly stopped = new Emitter<[LinkState]>()
  /** How many frames and requests have been refused, by code. */
  readonly refusals = new Map<ErrorCode, number>()
  readonly refused = new Emitter<[NodeId, ErrorCode]>()
  private readonly states = new Set<LinkState>()
  /** Also those that are not up. */
  private readonly openTo = new Map<NodeId, LinkState[]>()
  private readonly byNode = new Map<NodeId, LinkState[]>()
  private readonly lastHeard = new Map<NodeId, Liveness>()

  constructor(
    private readonly env: Environment,
    private readonly roster: Roster,
    private readonly self: NodeId,
  ) {}

  accept(link: Link): LinkListener {
    const now = this.env.clock.now()
    const node = link.remote
    const state: LinkState = {
      link,
      node,
      openedAtMs: now,
      liveness: new Liveness(this.env.clock, { link, changed: () => this.onStatus(state) }),
      compact: false,
      urgentAtMs: now,
      acknowledged: false,
      strangerFrames: 0,
      streams: 0,
      calls: 0,
      sweptBulkBytes: 0,
    }
    if (this.roster.member(node) || link.dialled) link.maxFrameBytes = limits.frameBytes
    else this.makeRoomForStranger()
    if (this.roster.member(node)) this.makeRoomFor(node)
    this.states.add(state)
    this.openTo.set(node, [...(this.openTo.get(node) ?? []), state])
    // In a later turn, so that the network has its listener before anything is sent.
    this.env.clock.after(0, () => inBackground(this.env, 'opening a link', () => this.opened.emit(state)))
    return {
      // Until the link is up, bytes do not keep it open: a stranger could hold it with a trickle.
      progress: () => void (state.run !== undefined && this.states.has(state) && this.hear(state)),
      frame: (bytes) => inBackground(this.env, 'a frame', () => this.receive(state, bytes)),
      oversized: () => {
        if (!this.count(state)) return
        this.refuse(state, new BerthError('oversized', `a frame may hold at most ${link.maxFrameBytes} bytes`))
      },
      stream: (stream) => (this.roster.member(node) ? this.streamed.emit(state, stream) : stream.destroy()),
      closed: () => inBackground(this.env, 'closing a link', () => this.drop(state)),
    }
  }

  relaysFor(node: NodeId): boolean {
    return this.roster.self?.role === 'peer' && this.roster.member(node) !== undefined
  }

  all(): LinkState[] {
    return [...this.states]
  }

  isUp(node: NodeId): boolean {
    return this.byNode.has(node)
  }

  /** The links to the node that are up. */
  to(node: NodeId): LinkState[] {
    return this.byNode.get(node) ?? []
  }

  /** Whether a link to the node is in its handshake, and has not stalled. */
  isOpening(node: NodeId): boolean {
    return this.openTo.get(node)?.some(({ run, liveness }) => run === undefined && !liveness.isQuiet) ?? false
  }

  /** It has links, and all of them are quiet. */
  isQuiet(node: NodeId): boolean {
    return this.byNode.get(node)?.every(({ liveness }) => liveness.isQuiet) ?? false
  }

  /** When bytes last came from the node. */
  lastHeardMs(node: NodeId): number | undefined {
    return this.lastHeard.get(node)?.heardAtMs
  }

  /** Of the link on which the node was last heard, which may have closed since. */
  lastLiveness(node: NodeId): Pick<Liveness, 'silentSinceMs' | 'roundTripMs'> | undefined {
    return this.lastHeard.get(node)
  }

  /** Two nodes that dial each other at once have two links for a moment. Both sides rank them alike. */
  best(node: NodeId): LinkState | undefined {
    const states = this.to(node)
    if (states.length < 2) return states[0]
    return lowest(states, ({ link, liveness, openedAtMs }) => [
      Number(liveness.isQuiet),
      Number(link.relayed),
      Number(link.dialled !== this.self < node),
      -openedAtMs,
    ])
  }

  quality(node: NodeId): LinkQuality | undefined {
    const link = this.best(node)?.link
    return link && { relayed: link.relayed, roundTripMs: link.roundTripMs, bytesPerSecond: link.bytesPerSecond }
  }

  /** For how long a call to the node may make no progress. */
  callTimeoutMs(node: NodeId): number {
    return callTimeoutMs(this.best(node))
  }

  send(state: LinkState, frame: Frame, priority: Priority = 'control'): OutgoingFrame {
    return this.sendEncoded(state, encode(frame), priority)
  }

  sendEncoded(state: LinkState, frame: Uint8Array, priority: Priority): OutgoingFrame {
    const sent = state.link.send(frame, priority)
    if (priority === 'urgent') state.urgentAtMs = this.env.clock.now()
    if (sent.pending) state.queued = sent
    return sent
  }

  refuse(state: LinkState, { code, message }: BerthError, records?: Uint8Array[]): void {
    this.noteRefusal(state.node, code)
    this.send(state, { t: 'refusal', code, message, records }, records ? 'urgent' : 'control')
  }

  noteRefusal(node: NodeId, code: ErrorCode): void {
    this.refusals.set(code, (this.refusals.get(code) ?? 0) + 1)
    this.refused.emit(node, code)
  }

  /** Marks a link as up. Closes links to an earlier run of that daemon, and old ones with the same direction and route. */
  promote(state: LinkState, run: string): void {
    const { node, link } = state
    for (const other of this.to(node)) if (other.run !== run) this.close(other)
    const others = this.to(node)
    const now = this.env.clock.now()
    // TCP retransmits each direction separately, so a link that receives again may still be unable to send.
    const isReconnect = others.every(
      ({ liveness: { isQuiet, resumedAtMs } }) =>
        isQuiet || (resumedAtMs !== undefined && now - resumedAtMs < timing.callMs),
    )
    state.run = run
    link.maxFrameBytes = limits.frameBytes
    this.byNode.set(node, [...others, state])
    this.hear(state)
    const alike = others.filter((other) => other.link.dialled === link.dialled && other.link.relayed === link.relayed)
    // Keep the newest, which may still deliver answers, and any with streams, which can survive an outage.
    for (const other of alike.slice(0, -1)) if (carriesOnlyFrames(other)) this.close(other)
    if (isReconnect) this.up.emit(node)
  }

  close(state: LinkState): void {
    state.link.close()
    this.drop(state)
  }

  /** Closes links that are redundant beside a better one. */
  sweep(): void {
    const now = this.env.clock.now()
    for (const state of this.states) {
      const { calls, queued, link, sweptBulkBytes } = state
      const isInUse = calls > 0 || queued?.pending || link.receivedBulkBytes !== sweptBulkBytes
      state.sweptBulkBytes = link.receivedBulkBytes
      if (this.to(state.node).length < 2) continue
      const best = this.best(state.node)
      // By then the other side has moved to the better link too, and its calls on this one have been answered.
      const settled = best && now - Math.max(best.openedAtMs, state.openedAtMs) > callTimeoutMs(state) + timing.quietMs
      const spare = state.run !== undefined && state !== best && settled && !isInUse && carriesOnlyFrames(state)
      if (spare) this.close(state)
    }
  }

  private receive(state: LinkState, bytes: Uint8Array): void {
    if (!this.count(state)) return
    let frame: Frame
    try {
      frame = decode(bytes, frameSchema)
    } catch (error) {
      if (!(error instanceof BerthError)) throw error
      this.refuse(state, error)
      return
    }
    this.received.emit(state, frame)
  }

  /** Counts a frame, and returns whether the link is still open. */
  private count(state: LinkState): boolean {
    if (!this.states.has(state)) return false
    if (state.run !== undefined) this.hear(state)
    else if (!this.roster.member(state.node) && ++state.strangerFrames > limits.strangerFrames) this.close(state)
    return this.states.has(state)
  }

  private hear({ node, liveness }: LinkState): void {
    this.lastHeard.set(node, liveness)
    liveness.hear()
  }

  private onStatus(state: LinkState): void {
    inBackground(this.env, 'watching a link', () => {
      if (state.liveness.status === 'silent') this.close(state)
      else if (this.to(state.node).includes(state)) this.statusChanged.emit(state)
    })
  }

  /** At the limit, closes a link that is not up, or else the oldest that carries no stream or circuit. */
  private makeRoomFor(node: NodeId): void {
    const own = this.openTo.get(node) ?? []
    const spare = lowest(own, (other) => [
      Number(other.run !== undefined),
      Number(!carriesOnlyFrames(other)),
      other.openedAtMs,
    ])
    if (spare && own.length >= limits.linksPerMember) this.close(spare)
  }

  private makeRoomForStranger(): void {
    const strangers = this.all().filter(({ node }) => !this.roster.member(node))
    if (strangers[0] && strangers.length >= limits.strangerLinks) this.close(strangers[0])
  }

  private drop(state: LinkState): void {
    if (!this.states.delete(state)) return
    const rest = this.openTo.get(state.node)?.filter((other) => other !== state) ?? []
    if (rest.length > 0) this.openTo.set(state.node, rest)
    else this.openTo.delete(state.node)
    state.liveness.stop()
    this.demote(state)
  }

  /** Stops using a link, which may stay open. */
  demote(state: LinkState): void {
    if (!this.byNode.get(state.node)?.includes(state)) return
    const rest = this.to(state.node).filter((other) => other !== state)
    if (rest.length > 0) this.byNode.set(state.node, rest)
    else this.byNode.delete(state.node)
    this.stopped.emit(state)
    if (rest.length === 0) this.down.emit(state.node)
  }
}
