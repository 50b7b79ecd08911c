import type { Duplex } from 'node:stream'
import type { Dialer } from '../../mesh/dialer.ts'
import type { Directory } from '../../mesh/directory.ts'
import type { Streams } from '../../mesh/streams.ts'
import { requireFeature } from '../../model/features.ts'
import { timing } from '../../model/limits.ts'
import { requireUse } from '../../model/node.ts'
import type { AttachOpening, CallerEvent, ExecOpening, HostEvent, SessionAddress } from '../../model/session.ts'
import { nameSlots } from '../../model/slot-text.ts'
import { randomId } from '../../util/clock.ts'
import { BerthError, hasCode } from '../../util/errors.ts'
import { readMessage, writeMessage } from '../../wire/messages.ts'
import { type CallerMessage, hostMessageSchema, openSession, type SessionStatement } from '../../wire/sessions.ts'
import type { MessageSigner } from '../../wire/signing.ts'
import { type Emit, eventStream } from '../event-stream.ts'
import { type ListedInstance, type ListingParts, listInstances, nothingStarted, slotsIn } from '../instance-listing.ts'

export interface SessionParts extends ListingParts {
  dialer: Dialer
  directory: Directory
  streams: Streams
  messageSigner: MessageSigner
  /** Whether it is this daemon that ends its callers' connections. */
  isStopping?(): boolean
}

export interface SessionRequest<Opening> {
  name: string
  user?: string
  opening: Opening
  events: AsyncIterable<CallerEvent>
}

type Asked = Pick<SessionStatement, 'command' | 'stdin' | 'terminal'>

/** Begins a command inside a workload's live instance. */
export async function openExec(
  parts: SessionParts,
  request: SessionRequest<ExecOpening>,
  disconnected: AbortSignal,
): Promise<AsyncIterable<HostEvent>> {
  const { command, slot, stdin, terminal, size } = request.opening
  const { id: instance, node } = await liveInstance(parts, request.name, slot)
  const address = { node, instance, exec: randomId(parts.env.random, 12) }
  const opening = { address, received: 0, size }
  return connect(parts, { ...request, opening }, { command, stdin, terminal }, disconnected)
}

/** Attaches to a job once it is placed, or returns to a session. */
export async function openAttachment(
  parts: SessionParts,
  request: SessionRequest<AttachOpening>,
  disconnected: AbortSignal,
): Promise<AsyncIterable<HostEvent>> {
  const address = request.opening.address ?? (await placedJob(parts, request.name, disconnected))
  return connect(parts, { ...request, opening: { ...request.opening, address } }, {}, disconnected)
}

/** The slot need not be named if just one is live. */
async function liveInstance(parts: SessionParts, name: string, slot: string | undefined): Promise<ListedInstance> {
  const listing = await listInstances(parts, name, slot)
  const live = listing.instances.filter(({ open, node }) => open && !parts.roster.isOut(node))
  // While one replaces another, the older is the one that runs.
  const [first] = live
  if (first && live.every((other) => other.slot === first.slot)) return first
  if (first)
    throw new BerthError(
      'invalid',
      `${name} runs in ${nameSlots(slotsIn(live))}. Pick one with --slot. See: berth ps ${name}`,
    )
  if (listing.instances.length === 0) throw nothingStarted(name, slot, listing)
  throw new BerthError('not-started', `${name} is not running${slot ? ' in that slot' : ''}. See: berth ps ${name}`)
}

async function placedJob(parts: SessionParts, name: string, disconnected: AbortSignal): Promise<SessionAddress> {
  for (
    let listing = await listInstances(parts, name);
    ;
    listing = await listInstances(parts, name, undefined, listing)
  ) {
    // One that has ended may still hold output for its caller.
    const found = listing.instances.findLast(({ open }) => open || listing.finished)
    if (found) return { node: found.node, instance: found.id }
    if (listing.finished || disconnected.aborted) throw new BerthError('not-found', `${name} ended before it started`)
  }
}

async function connect(
  parts: SessionParts,
  { name, user, opening, events }: SessionRequest<AttachOpening & { address: SessionAddress }>,
  asked: Asked,
  disconnected: AbortSignal,
): Promise<AsyncIterable<HostEvent>> {
  const { env, id, roster, directory, dialer, streams, authorizer, messageSigner } = parts
  const { address, received, size } = opening
  const { node, instance, exec } = address
  const { self } = authorizer
  if (self.role !== 'worker') requireUse(self, name)
  const host = roster.member(node)
  if (!host) throw new BerthError('not-found', `the host of ${name} is not in the mesh. See: berth ps ${name}`)
  if (node !== id) await dialer.reach(node)
  const request = { instance, begins: asked.command !== undefined }
  const { answer, stream } = await streams.open(node, openSession, request).catch((error: unknown) => {
    if (hasCode(error, 'unknown-method')) requireFeature('exec', [host], (one) => directory.facts(one), 'exec')
    throw error
  })
  try {
    const fields: SessionStatement = { kind: 'session', host: node, instance, ...answer, exec, ...asked, user }
    const [statement] = (await self.signer?.sign([fields])) ?? [messageSigner.sign('record', fields)]
    disconnected.throwIfAborted()
    await writeMessage(stream, { statement, received, size })
  } catch (error) {
    stream.destroy()
    throw disconnected.aborted ? new BerthError('unreachable', 'the caller has gone') : error
  }
  return eventStream<HostEvent>(env, disconnected, async (emit, signal) => {
    const leave = (): void => {
      const message: CallerMessage = { type: 'disconnected' }
      if (!parts.isStopping?.()) writeMessage(stream, message).catch(() => {})
      stream.end()
      stream.once(
        'close',
        env.clock.after(timing.callMs, () => stream.destroy()),
      )
    }
    if (signal.aborted) return leave()
    signal.addEventListener('abort', leave)
    await emit({ type: 'address', address })
    const receiving = receive(stream, emit, host.name)
    // The caller may end its request, and read on.
    await Promise.race([receiving, send(stream, events).then(() => receiving)])
  })
}

async function send(stream: Duplex, events: AsyncIterable<CallerEvent>): Promise<void> {
  for await (const event of events) {
    const message: CallerMessage =
      event.type === 'input' ? { type: 'input', bytes: Buffer.from(event.data, 'base64') } : event
    // The reading side has the better reason, and may have the exit still to come.
    await writeMessage(stream, message).catch(() => {})
  }
}

async function receive(stream: Duplex, emit: Emit<HostEvent>, hostName: string): Promise<void> {
  for (;;) {
    const message = await readMessage(stream, hostMessageSchema).catch((error: unknown) => {
      throw hasCode(error, 'unreachable') ? new BerthError('unreachable', `the link to ${hostName} broke`) : error
    })
    if (message.type !== 'output') await emit(message)
    else await emit({ type: 'output', stream: message.stream, data: Buffer.from(message.bytes).toString('base64') })
    if (message.type === 'error') return
  }
}
