import { addAbortSignal, type Duplex } from 'node:stream'
import type { Catalog } from '../../catalog/catalog.ts'
import type { Dialer } from '../../mesh/dialer.ts'
import type { Streams } from '../../mesh/streams.ts'
import { timing } from '../../model/limits.ts'
import { nameSlots } from '../../model/slot-text.ts'
import type { CopyEvent } from '../../model/transfers.ts'
import { backoffMs, pause } from '../../util/clock.ts'
import { formatDuration } from '../../util/duration.ts'
import { BerthError } from '../../util/errors.ts'
import { copyMessageSchema, openCopy } from '../../wire/streams.ts'
import { type Emit, eventStream } from '../event-stream.ts'
import {
  currentInstances,
  type ListedInstance,
  type ListingParts,
  leftBehind,
  listInstances,
  nothingStarted,
  slotsIn,
} from '../instance-listing.ts'
import { TransferReader } from '../transfer-reader.ts'
import { isTransient } from '../transient.ts'
import { CopyProgress } from './progress.ts'

export interface CopyParts extends ListingParts {
  dialer: Dialer
  streams: Streams
}

export interface CopyRequest {
  name: string
  path: string
  slot?: string
  instance?: string
  user?: string
}

interface Opened {
  stream: Duplex
  answer: { resumable?: boolean; compressed?: boolean }
}

const retryMs = { first: 50, cap: 1000 }

/** A file or folder of a workload's working folder, from its host. */
export async function copyFromHost(
  parts: CopyParts,
  request: CopyRequest,
  disconnected: AbortSignal,
): Promise<AsyncIterable<CopyEvent>> {
  const client = new CopyClient(parts, request, await pick(parts, request))
  // Opened here, so that a refusal is the answer to the request and not an event.
  const first = await client.open()
  return eventStream<CopyEvent>(parts.env, disconnected, (emit, signal) => client.run(first, emit, signal))
}

/** Reads one copy from its host, and after a broken link goes on where it was. */
class CopyClient {
  private readonly hostName: string
  private readonly progress: CopyProgress
  /** Failures since the last event. */
  private failures = 0
  private failedAtMs = 0

  constructor(
    private readonly parts: CopyParts,
    private readonly request: CopyRequest,
    private readonly instance: ListedInstance,
  ) {
    this.hostName = parts.roster.nameOf(instance.node)
    this.progress = new CopyProgress(this.hostName)
  }

  async open(): Promise<Opened> {
    const { id, roster, dialer, streams } = this.parts
    const { id: instance, node, beforeMove } = this.instance
    const { name, path, user } = this.request
    if (beforeMove) throw leftBehind(name, this.hostName)
    if (roster.isOut(node)) {
      throw new BerthError(
        'forgotten',
        `the files of ${name} were on ${this.hostName}, which has been forgotten. See: berth ps ${name}`,
      )
    }
    await dialer.reach(node)
    return streams.open(node, openCopy, { instance, path, user, resume: this.progress.position, compress: node !== id })
  }

  async run(first: Opened, emit: Emit<CopyEvent>, signal: AbortSignal): Promise<void> {
    for (let opened: Opened | undefined = first; ; opened = undefined) {
      try {
        if (await this.read(opened ?? (await this.reopen()), emit, signal)) return
      } catch (error) {
        if (signal.aborted) return
        if (!isTransient(error)) throw error
        if (!first.answer.resumable)
          throw new BerthError('unreachable', `the link to ${this.hostName} broke. Try again`)
        await this.backOff(emit, signal)
      }
    }
  }

  private async reopen(): Promise<Opened> {
    const opened = await this.open()
    if (opened.answer.resumable) return opened
    opened.stream.destroy()
    throw new BerthError('conflict', `${this.hostName} came back with a release that cannot resume a copy. Try again`)
  }

  /** Resolves with whether the copy is complete. */
  private async read({ stream, answer }: Opened, emit: Emit<CopyEvent>, signal: AbortSignal): Promise<boolean> {
    try {
      const reader = new TransferReader(addAbortSignal(signal, stream), answer.compressed ?? false)
      for (;;) {
        const message = await reader.message(copyMessageSchema)
        if (message.t === 'end') return true
        const event = this.progress.eventOf(message)
        if (event) await emit(event)
        if (message.t === 'data' || message.t === 'entry') this.failures = 0
        if (message.t === 'failed') return false
      }
    } finally {
      stream.destroy()
    }
  }

  private async backOff(emit: Emit<CopyEvent>, signal: AbortSignal): Promise<void> {
    const { clock, random } = this.parts.env
    if (this.failures === 0) this.failedAtMs = clock.now()
    if (clock.now() - this.failedAtMs > timing.transferIdleMs) {
      const silence = formatDuration(timing.transferIdleMs)
      throw new BerthError('unreachable', `nothing has come from ${this.hostName} for ${silence}. See: berth nodes`)
    }
    // The first failure is often just a link that is being replaced.
    if (this.failures === 1) await emit({ type: 'note', message: `waiting for ${this.hostName}` })
    await pause(clock, backoffMs(random, this.failures++, retryMs.first, retryMs.cap), signal)
  }
}

/** The last listing in which each node looked for an instance. Without it, to copy every slot would list each for each. */
const lastListed = new WeakMap<Catalog, { uid: string; instances: Map<string, ListedInstance> }>()

/** A host checks only this node's rights, so the instance must be shown to be of the workload that the user may read. */
async function findInstance(parts: CopyParts, name: string, id: string): Promise<ListedInstance> {
  const last = lastListed.get(parts.catalog)
  const isOfWorkload = last && parts.roster.thisNode.role !== 'worker' && last.uid === parts.authorizer.find(name).uid
  const known = isOfWorkload ? last.instances.get(id) : undefined
  if (known) return known
  const listing = await listInstances(parts, name)
  const instances = new Map(listing.instances.map((instance) => [instance.id, instance]))
  lastListed.set(parts.catalog, { uid: listing.uid, instances })
  const found = instances.get(id)
  if (found) return found
  throw new BerthError('not-found', `${name} has no instance ${id} any more. See: berth ps ${name}`)
}

/** The latest instance of the slot, which need not be named if there is just one. */
async function pick(parts: CopyParts, { name, slot, instance: id }: CopyRequest): Promise<ListedInstance> {
  if (id !== undefined && slot !== undefined) throw new BerthError('invalid', 'give "slot" or "instance", not both')
  if (id !== undefined) return findInstance(parts, name, id)
  const listing = await listInstances(parts, name, slot)
  const current = currentInstances(listing)
  // The slot that a service had on a forgotten node is none to choose from. A job's still is one of its results.
  const present = current.filter(({ node }) => listing.job || !parts.roster.isOut(node))
  const instances = present.length > 0 ? present : current
  const latest = instances.at(-1)
  if (!latest) throw nothingStarted(name, slot, listing)
  if (instances.every((instance) => instance.slot === latest.slot)) return latest
  throw new BerthError(
    'invalid',
    `${name} has ${nameSlots(slotsIn(instances))}. Pick one with --slot, or give --all. See: berth ps ${name}`,
  )
}
