import { limits, timing } from '../model/limits.ts'
import { type Member, type NodeId, withArticle } from '../model/node.ts'
import { limitFor, type Sender, senderOf } from '../model/principal.ts'
import type { Store } from '../store/store.ts'
import { pause } from '../util/clock.ts'
import { type Environment, inBackground } from '../util/environment.ts'
import { BerthError } from '../util/errors.ts'
import { sha256 } from '../util/hash.ts'
import { LazyMap } from '../util/lazy-map.ts'
import { decode, detached, encode } from '../wire/codec.ts'
import { type AnswerHeader, type FrameOf, type RequestHeader, requestHeaderSchema } from '../wire/frames.ts'
import type { Method } from '../wire/methods.ts'
import type { MessageSigner, Signed } from '../wire/signing.ts'
import type { Tickets } from '../wire/tickets.ts'
import { isWorthKeeping, KeptBodies } from './kept-bodies.ts'
import type { LinkState, Links } from './links.ts'
import type { Priority } from './network.ts'
import { isRepeatable, RememberedCalls, repeatKey } from './repeats.ts'
import type { Roster } from './roster.ts'
import type { Forks } from './witness/forks.ts'
import type { Positions } from './witness/positions.ts'

export interface Request<Body> {
  from: Sender
  header: Signed<RequestHeader>
  body: Body
}

type Handler<Body, Answer> = (request: Request<Body>) => Answer | Promise<Answer>

/** Finds a method and its handler by name. */
export type Routes = Pick<Map<string, Route>, 'get'>

export interface Route {
  method: Method<unknown, unknown>
  handle: Handler<unknown, unknown>
}

/** A request that has passed its checks, with its body still encoded. */
type Checked = Request<Uint8Array>

type Outcome = Pick<AnswerHeader, 'refused'> & { body: Uint8Array }

interface ServerParts {
  id: NodeId
  store: Store
  messageSigner: MessageSigner
  tickets: Tickets
  roster: Roster
  links: Links
  positions: Pick<Positions, 'awaits' | 'note'>
  forks: Pick<Forks, 'has'>
}

/** Checks each request, hands it to its method's handler, and signs the answer. */
export class Server {
  private readonly handlers = new Map<string, Route>()
  private readonly inProgress = new LazyMap<NodeId, { requests: number; bytes: number }>(() => ({
    requests: 0,
    bytes: 0,
  }))
  private readonly turns = new Map<NodeId, Promise<void>>()
  private readonly remembered = new RememberedCalls<Omit<Checked, 'from'>>()
  private readonly keptBodies = new KeptBodies()

  constructor(
    private readonly env: Environment,
    private readonly parts: ServerParts,
  ) {
    parts.links.received.on((state, frame) => {
      if (frame.t === 'request') inBackground(env, 'an answer', () => this.onRequest(state, frame))
      if (frame.t === 'repeat') inBackground(env, 'an answer', () => this.onRepeat(state, frame))
    })
  }

  serve<Body, Answer>(method: Method<Body, Answer>, handle: Handler<Body, Answer>): void {
    this.handlers.set(method.name, { method, handle: handle as Handler<unknown, unknown> })
  }

  /**
   * Runs one member's expensive work one piece at a time, yielding to the event loop in between. The network's own
   * fair scheduling covers only what a handler does before its first `await`.
   */
  inTurn<T>({ id }: Member, work: () => T | Promise<T>): Promise<T> {
    if (id === this.parts.id) return Promise.resolve(work())
    const { clock } = this.env
    const dueMs = clock.now() + timing.callMs
    const result = (this.turns.get(id) ?? Promise.resolve()).then(() => {
      if (clock.now() > dueMs) throw new BerthError('busy', 'earlier requests from this node took all the time')
      return work()
    })
    const yieldTurn = (): Promise<void> => pause(clock, 0)
    this.turns.set(id, result.then(yieldTurn, yieldTurn))
    return result
  }

  /** For a request that came on a stream from `remote`, or from this node. */
  async answer(
    remote: NodeId,
    request: FrameOf<'request'>,
    routes: Routes = this.handlers,
  ): Promise<FrameOf<'answer'>> {
    const outcome = await this.attempt(remote, () => {
      const checked = this.authenticate(remote, request)
      return this.dispatch(this.route(checked, routes), checked)
    })
    return this.sign(remote, sha256(request.header), outcome)
  }

  private async onRequest(state: LinkState, request: FrameOf<'request'>): Promise<void> {
    const { links, positions } = this.parts
    let priority: Priority = 'control'
    let repeatable: Checked | undefined
    let kept: boolean | undefined
    const outcome = await this.attempt(state.node, () => {
      const checked = this.authenticate(state.node, request, positions.awaits(state))
      const { method, handle } = this.route(checked, this.handlers)
      priority = method.priority
      if (isWorthKeeping(method, checked.body))
        kept = this.keptBodies.keep(state.node, checked.header.value.body, checked.body)
      const noteAndHandle: Route['handle'] = (decoded) => {
        if (!checked.from.principal && isRepeatable(state, method, decoded.body, checked.body.length))
          repeatable = checked
        return handle(decoded)
      }
      return this.dispatch({ method, handle: noteAndHandle }, checked)
    })
    if (repeatable && !outcome.refused) this.remember(state, repeatable, outcome.body)
    links.send(state, { ...this.sign(state.node, sha256(request.header), outcome), kept }, priority)
  }

  /** The handler runs again in full. Only the messages are shorter. */
  private async onRepeat(state: LinkState, { method: name, key, at, nonce }: FrameOf<'repeat'>): Promise<void> {
    const { links, tickets } = this.parts
    const call = this.remembered.on(state).get(key)
    const priority = this.handlers.get(name)?.method.priority
    const outcome = await this.attempt(state.node, () => {
      const from = this.memberOf(state.node)
      tickets.redeem(state.node, { run: tickets.run, at }, nonce)
      if (call?.header.value.method !== name)
        throw new BerthError('expired', 'this node does not remember the call. Send it whole')
      return this.dispatch(this.route({ ...call, from }, this.handlers), { ...call, from })
    })
    if (call && !outcome.refused) {
      if (repeatKey(name, call.body, outcome.body) === key)
        return void links.send(state, { t: 'same', nonce }, priority)
      this.remembered.on(state).delete(key)
      this.remember(state, call, outcome.body)
    }
    links.send(state, this.sign(state.node, sha256(nonce), outcome), priority)
  }

  private remember(state: LinkState, { header, body }: Omit<Checked, 'from'>, answer: Uint8Array): void {
    this.remembered.on(state).set(repeatKey(header.value.method, body, answer), { header, body: detached(body) })
  }

  private async attempt(remote: NodeId, work: () => Promise<unknown>): Promise<Outcome> {
    try {
      const body = encode(await work())
      if (body.length > limits.frameBytes - 1024)
        throw new BerthError('oversized', 'the answer is too large. Ask for less')
      return { body }
    } catch (error) {
      if (!(error instanceof BerthError)) this.env.diagnostics.error({ err: error }, 'a request failed')
      const { code, message } = error instanceof BerthError ? error : new BerthError('internal', 'see its diagnostics')
      this.parts.links.noteRefusal(remote, code)
      return { body: new Uint8Array(), refused: { code, message: message.slice(0, 2000) } }
    }
  }

  private sign(to: NodeId, request: string, { body, refused }: Outcome): FrameOf<'answer'> {
    const { roster, tickets, store, messageSigner } = this.parts
    const forMembers = roster.member(to) && { ticket: tickets.issue(), log: store.log.synced }
    const header: AnswerHeader = { to, request, body: sha256(body), refused, ...forMembers }
    return { t: 'answer', header: messageSigner.sign('answer', header), body }
  }

  private route({ from, header }: Checked, routes: Routes): Route {
    const route = routes.get(header.value.method)
    if (!route) throw new BerthError('unknown-method', `this node does not serve "${header.value.method}"`)
    if (!route.method.from.includes(from.role))
      throw new BerthError('forbidden', `${withArticle(from.role)} may not send "${route.method.name}"`)
    return route
  }

  private async dispatch({ method, handle }: Route, request: Checked): Promise<unknown> {
    const { from, header } = request
    const body = decode(request.body, method.request)
    const open = this.inProgress.of(from.id)
    const bytes = header.sealed.length + request.body.length
    if (
      open.requests >= limitFor(from.principal, limits.requestsPerMember) ||
      open.bytes + bytes > limitFor(from.principal, limits.requestBytesPerMember)
    )
      throw new BerthError('busy', 'too many requests from this node are open')
    open.requests++
    open.bytes += bytes
    try {
      const answer = await handle({ from, header, body })
      // The answer may report a commit, so the commit must be on disk first.
      if (method.durable) await this.parts.store.synced()
      return answer
    } finally {
      open.requests--
      open.bytes -= bytes
    }
  }

  /** `remote` is the node that the request's link leads to, and `unproved` that it has yet to prove its log there. */
  private authenticate(remote: NodeId, request: FrameOf<'request'>, unproved = false): Checked {
    const { id, messageSigner, roster, tickets, positions } = this.parts
    const header = messageSigner.verify('request', request.header, requestHeaderSchema)
    const { signer, value } = header
    const from = this.memberOf(signer)
    if (value.to !== id) throw new BerthError('misaddressed', `the message is for ${roster.nameOf(value.to)}`)
    if (signer !== remote)
      throw new BerthError('replayed', `the message is from ${from.name}, and came from another node`)
    const body = this.bodyOf(header, request.body)
    tickets.redeem(signer, value.ticket, value.nonce, body.length, limitFor(value.principal, limits.noncesPerMember))
    if (unproved) throw new BerthError('unavailable', 'the sender has yet to prove that its log is whole')
    positions.note('request', header)
    return { from: senderOf(from, value.principal), header, body }
  }

  private bodyOf({ signer, value }: Signed<RequestHeader>, given: Uint8Array): Uint8Array {
    if (sha256(given) === value.body) return given
    if (given.length > 0) throw new BerthError('forged', 'the body is not the one that was signed')
    const kept = this.keptBodies.get(signer, value.body)
    if (!kept) throw new BerthError('expired', 'this node no longer keeps the body. Send it whole')
    return kept
  }

  private memberOf(sender: NodeId): Member {
    const { roster, forks } = this.parts
    const member = roster.member(sender)
    if (!roster.self) throw new BerthError('unavailable', 'this node is not a member of the mesh')
    if (roster.isOut(sender)) throw new BerthError('forgotten', 'the sender has been forgotten')
    if (forks.has(sender)) throw new BerthError('forked', "the sender's log has forked")
    if (!member) throw new BerthError('stranger', 'the sender is not a member. Join with an invite')
    return member
  }
}
