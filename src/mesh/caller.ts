import { limits, timing } from '../model/limits.ts'
import type { NodeId } from '../model/node.ts'
import { type Delegation, limitFor } from '../model/principal.ts'
import type { Store } from '../store/store.ts'
import { randomId } from '../util/clock.ts'
import { type Environment, inBackground } from '../util/environment.ts'
import { BerthError, type ErrorCode } from '../util/errors.ts'
import { sha256 } from '../util/hash.ts'
import { LazyMap } from '../util/lazy-map.ts'
import { decode, detached, encode } from '../wire/codec.ts'
import {
  type About,
  type AnswerHeader,
  answerHeaderSchema,
  type FrameOf,
  type RequestHeader,
  type Ticket,
} from '../wire/frames.ts'
import type { Method } from '../wire/methods.ts'
import type { MessageSigner } from '../wire/signing.ts'
import type { Tickets } from '../wire/tickets.ts'
import { isWorthKeeping } from './kept-bodies.ts'
import type { LinkState, Links } from './links.ts'
import { notPending, type OutgoingFrame, type Priority } from './network.ts'
import type { Pings } from './pings.ts'
import type { Presence } from './presence.ts'
import { isRepeatable, RememberedCalls, repeatKey } from './repeats.ts'
import type { Roster } from './roster.ts'
import type { Server } from './server.ts'
import { arrivalsOn, callTimeoutMs, onStall } from './timeouts.ts'
import type { Positions } from './witness/positions.ts'

export interface Reply<Answer> {
  body: Answer
  /** The run of the daemon that answered. */
  run: string | undefined
}

/** Delivers a request and returns its answer on a stream, in place of frames. */
export interface Exchange {
  send(request: FrameOf<'request'>): Promise<FrameOf<'answer'>>
  /** A number that changes while the request or the answer is on its way. */
  progress(): number
}

interface Answered {
  body: Uint8Array
  run: string | undefined
  refused?: AnswerHeader['refused']
  kept?: boolean
}

/** `same` is the outcome of a repeated call whose answer has not changed. */
type Finish = (outcome: Error | Answered | 'same') => void

interface CallerParts {
  id: NodeId
  store: Store
  messageSigner: MessageSigner
  tickets: Pick<Tickets, 'issue'>
  roster: Pick<Roster, 'nameOf'>
  links: Links
  presence: Pick<Presence, 'ticket' | 'renewTicket'>
  pings: Pick<Pings, 'wake'>
  positions: Pick<Positions, 'note'>
}

/**
 * Sends signed requests, and checks their answers. No error, not even `unreachable`, shows that an earlier attempt
 * of the same request had no effect.
 */
export class Caller {
  /** For each node, the open calls by the hash of their header, or of the nonce of a `repeat`. */
  private readonly open = new LazyMap<NodeId, Map<string, Finish>>(() => new Map())
  private readonly remembered = new RememberedCalls<Answered & { key: string }>()
  /** The hashes of the long bodies that need not be sent again. */
  private readonly keptByTarget = new RememberedCalls<true>()
  private readonly principal: Delegation | undefined

  constructor(
    private readonly env: Environment,
    private readonly parts: CallerParts,
    private readonly server: Server,
  ) {
    parts.links.received.on(({ node }, frame) => {
      if (frame.t === 'answer') this.receive(node, frame)
      if (frame.t === 'same') this.open.get(node)?.get(sha256(frame.nonce))?.('same')
    })
    const giveUp = (node: NodeId, fate: string): void => {
      const error = new BerthError('no-answer', `the link to ${parts.roster.nameOf(node)} ${fate} before it answered`)
      for (const finish of this.open.of(node).values()) finish(error)
    }
    parts.links.down.on((node) => giveUp(node, 'closed'))
    parts.links.up.on((node) => giveUp(node, 'was replaced'))
  }

  /** This caller, with the same open calls, but whose requests have only the principal's rights. */
  actingFor(principal: Delegation | undefined): Caller {
    return principal ? Object.create(this, { principal: { value: principal } }) : this
  }

  /** Fails with `no-answer` once neither the request nor any bulk answer has advanced for `links.callTimeoutMs`. */
  async call<Body, Answer>(
    node: NodeId,
    method: Method<Body, Answer>,
    body: Body,
    about?: About,
    exchange?: Exchange,
  ): Promise<Reply<Answer>> {
    // The state that the request refers to must survive a crash of this node.
    if (method.durable) await this.parts.store.synced()
    const { id, links, roster } = this.parts
    const state = links.best(node)
    if (node !== id && !state) throw new BerthError('unreachable', `${roster.nameOf(node)} is offline`)
    const bytes = encode(body)
    const hash = sha256(bytes)
    const request = (): FrameOf<'request'> => ({
      t: 'request',
      header: this.signedHeader(node, method.name, hash, about),
      body: bytes,
    })
    const sendWhole = (): Promise<Answered> => this.sendWhole(node, state, method, request(), exchange)
    let answered: Answered
    if (state && isWorthKeeping(method, bytes)) answered = await this.sendLong(state, method, request(), hash)
    else if (state && !this.principal && isRepeatable(state, method, body, bytes.length))
      answered = await this.repeat(state, method, bytes, hash, sendWhole)
    else answered = await sendWhole()
    const { refused, run } = answered
    if (refused) throw new BerthError(refused.code as ErrorCode, `${roster.nameOf(node)}: ${refused.message}`)
    return { body: decode(answered.body, method.answer, limits.answerValues), run }
  }

  private async sendWhole(
    node: NodeId,
    state: LinkState | undefined,
    { priority }: Pick<Method<unknown, unknown>, 'priority'>,
    request: FrameOf<'request'>,
    exchange?: Exchange,
  ): Promise<Answered> {
    const { id, links, pings } = this.parts
    const send = (finish: Finish): OutgoingFrame => {
      if (state) pings.wake(state)
      if (exchange)
        exchange
          .send(request)
          .then((answer) => this.receive(node, answer))
          .catch(finish)
      else if (state) return links.send(state, request, priority)
      else
        inBackground(this.env, 'a call to this node', async () =>
          this.receive(id, await this.server.answer(id, request)),
        )
      return notPending
    }
    const outcome = await this.outcomeOf(node, state, priority, sha256(request.header), send, exchange)
    if (outcome === 'same') throw new BerthError('malformed', 'the call was no repeat, and needs an answer')
    return outcome
  }

  /** Leaves out a body that the target keeps. If it has dropped it, the same signed header goes again with the body. */
  private async sendLong(
    state: LinkState,
    method: Pick<Method<unknown, unknown>, 'priority'>,
    request: FrameOf<'request'>,
    hash: string,
  ): Promise<Answered> {
    const kept = this.keptByTarget.on(state)
    if (kept.get(hash)) {
      const answered = await this.sendWhole(state.node, state, method, { ...request, body: new Uint8Array() })
      if (answered.kept || answered.refused?.code !== 'expired') return answered
      kept.delete(hash)
    }
    const answered = await this.sendWhole(state.node, state, method, request)
    if (answered.kept) kept.set(hash, true)
    return answered
  }

  /** Makes a call in short if it has been answered on this link before, and remembers its answer. */
  private async repeat(
    state: LinkState,
    { name, priority }: Pick<Method<unknown, unknown>, 'name' | 'priority'>,
    body: Uint8Array,
    hash: string,
    sendWhole: () => Promise<Answered>,
  ): Promise<Answered> {
    const calls = this.remembered.on(state)
    const call = `${name} ${hash}`
    const last = calls.get(call)
    let answered: Answered | undefined
    if (last) {
      const nonce = randomId(this.env.random, 12)
      const frame = { t: 'repeat', method: name, key: last.key, at: this.ticketOf(state.node).at, nonce } as const
      state.liveness.expectWithin(timing.heartbeatMs)
      const outcome = await this.outcomeOf(state.node, state, priority, sha256(nonce), () =>
        this.parts.links.send(state, frame, priority),
      )
      if (outcome === 'same') return last
      calls.delete(call)
      // `expired` also means that the target does not remember the call.
      if (outcome.refused?.code !== 'expired') answered = outcome
    }
    answered ??= await sendWhole()
    if (!answered.refused)
      calls.set(call, { ...answered, body: detached(answered.body), key: repeatKey(name, body, answered.body) })
    return answered
  }

  private outcomeOf(
    node: NodeId,
    state: LinkState | undefined,
    priority: Priority,
    key: string,
    send: (finish: Finish) => OutgoingFrame,
    exchange?: Exchange,
  ): Promise<Answered | 'same'> {
    const name = this.parts.roster.nameOf(node)
    const calls = this.open.of(node)
    if (calls.size >= limitFor(this.principal, limits.callsPerNode))
      throw new BerthError('busy', `too many calls to ${name} are open`)
    return new Promise((resolve, reject) => {
      let sent = notPending
      let wasQueued = false
      const finish: Finish = (outcome) => {
        if (!calls.delete(key)) return
        cancel()
        sent.cancel()
        if (state) state.calls--
        if (outcome instanceof Error) reject(outcome)
        else resolve(outcome)
      }
      // Which call a partial frame answers is not known yet, so it counts for all that it may answer or hold up.
      const received = priority === 'bulk' ? 'receivedBulkBytes' : 'receivedControlBytes'
      const arrivals = state && arrivalsOn(state.link, () => state.link[received])
      const progress = (): number =>
        exchange?.progress() ?? (sent.pending ? sent.progress + 2 : Number(wasQueued)) + (arrivals?.() ?? 0)
      const cancel = onStall(this.env.clock, { timeoutMs: () => callTimeoutMs(state), progress }, (waitedMs) =>
        finish(new BerthError('no-answer', `${name} did not answer within ${Math.round(waitedMs / 1000)} s`)),
      )
      calls.set(key, finish)
      if (state) state.calls++
      sent = send(finish)
      // It may leave wholly before its progress is first looked at.
      wasQueued = sent.pending
    })
  }

  private signedHeader(to: NodeId, method: string, bodyHash: string, about?: About): Uint8Array {
    const header: RequestHeader = {
      method,
      to,
      ticket: this.ticketOf(to),
      nonce: randomId(this.env.random, 12),
      body: bodyHash,
      about,
      principal: this.principal,
      log: this.parts.store.log.synced,
    }
    return this.parts.messageSigner.sign('request', header)
  }

  private ticketOf(node: NodeId): Ticket {
    const { id, presence, tickets, roster } = this.parts
    const ticket = node === id ? tickets.issue() : presence.ticket(node)
    if (!ticket) throw new BerthError('unreachable', `${roster.nameOf(node)} is offline`)
    return ticket
  }

  private receive(remote: NodeId, { header: sealed, body, kept }: FrameOf<'answer'>): void {
    const { id, messageSigner, presence } = this.parts
    const calls = this.open.get(remote)
    if (!calls?.size) return
    const signed = messageSigner.verify('answer', sealed, answerHeaderSchema)
    const header = signed.value
    if (signed.signer !== remote || header.to !== id || header.body !== sha256(body)) {
      throw new BerthError('forged', 'the answer does not match its header')
    }
    const finish = calls.get(header.request)
    // `replayed` answers a duplicate that the network made. The answer to the original is still to come.
    if (!finish || header.refused?.code === 'replayed') return
    if (header.ticket) presence.renewTicket(remote, header.ticket)
    this.parts.positions.note('answer', signed)
    finish({ body, run: header.ticket?.run, refused: header.refused, kept })
  }
}
