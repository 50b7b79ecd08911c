import { setMaxListeners } from 'node:events'
import { limits, timing } from '../../model/limits.ts'
import type { NodeId } from '../../model/node.ts'
import type { OutputEvent } from '../../model/transfers.ts'
import { pause } from '../../util/clock.ts'
import { BerthError, hasCode } from '../../util/errors.ts'
import { type Emit, eventStream } from '../event-stream.ts'
import type { ListingParts } from '../instance-listing.ts'
import {
  currentInstances,
  type InstanceListing,
  type ListedInstance,
  leftBehind,
  listInstances,
  nothingStarted,
  previousInstances,
} from '../instance-listing.ts'
import { isTransient } from '../transient.ts'
import type { OutputClientParts } from './client.ts'
import { OutputClient, type ReadRequest } from './client.ts'

export type LogsParts = ListingParts & OutputClientParts

/** The least time between two listings of a workload whose status keeps changing. */
const refreshEveryMs = 20

export interface LogsRequest extends ReadRequest {
  name: string
  slot?: string
  /** The instances that were replaced, in place of the present ones. */
  previous?: boolean
}

/** The output of a workload's instances, wherever they are. */
export async function openLogs(
  parts: LogsParts,
  request: LogsRequest,
  disconnected: AbortSignal,
): Promise<AsyncIterable<OutputEvent>> {
  if (request.previous && request.follow)
    throw new BerthError('invalid', 'a copy that has ended cannot be followed. Leave -f out')
  const first = await listInstances(parts, request.name, request.slot)
  if (request.previous && !first.unobserved && previousInstances(first).length === 0) {
    throw new BerthError('not-found', `no copy of ${request.name} has ended. Leave --previous out`)
  }
  if (request.follow && first.instances.filter(({ open }) => open).length > limits.followedInstances) {
    const most = limits.followedInstances
    throw new BerthError('oversized', `at most ${most} instances can be followed at once. Pick one with --slot`)
  }
  return eventStream<OutputEvent>(parts.env, disconnected, (emit, signal) =>
    new Logs(parts, request, emit, signal).run(first),
  )
}

interface ActiveRead {
  reader: OutputClient
  /** Resolves when it has ended or has stalled, which is when the next in its slot may begin. */
  turn: Promise<void>
  done: Promise<void>
}

class Logs {
  private readonly reads = new Map<string, ActiveRead>()
  /** The instances that have been read or passed over. */
  private handled = new Set<string>()
  /** Hosts that were waited for in vain, so that each costs that time only once. */
  private readonly unreachable = new Map<NodeId, BerthError>()
  private firstSlot: ListedInstance['slot'] | undefined
  private several = false
  private anyRead = false
  private anyForgotten = false
  /** Why some output is missing: that it was collected, or the first other cause. */
  private collected: BerthError | undefined
  private failure: unknown

  constructor(
    private readonly parts: LogsParts,
    private readonly request: LogsRequest,
    private readonly emit: Emit<OutputEvent>,
    private readonly signal: AbortSignal,
  ) {
    setMaxListeners(0, signal)
  }

  async run(first: InstanceListing): Promise<void> {
    const { name, slot, follow, tail } = this.request
    const present = this.request.previous ? previousInstances(first) : currentInstances(first)
    if (follow && first.several) await this.expectSeveral()
    for (const instance of present) await this.noteSlot(instance)
    for (const instance of follow ? present : present.toSorted(bySlot)) {
      await this.begin(instance, tail)
      if (!follow) await this.reads.get(instance.id)?.done
    }
    this.handled = new Set(first.instances.map(({ id }) => id))
    const last = follow ? await this.watch(first) : first
    await Promise.all([...this.reads.values()].map(({ done }) => done))
    if (this.failure) throw this.failure
    if (!this.anyRead && !this.anyForgotten) throw this.collected ?? nothingStarted(name, slot, last)
  }

  /** Takes up new instances until there will be no more. */
  private async watch(first: InstanceListing): Promise<InstanceListing> {
    let listing = first
    while (!listing.finished && !this.signal.aborted) {
      await pause(this.parts.env.clock, refreshEveryMs, this.signal)
      listing = await this.relist(listing)
      const now = new Map(listing.instances.map((instance) => [instance.id, instance]))
      for (const [id, { reader }] of this.reads) {
        reader.instance = now.get(id) ?? {
          ...reader.instance,
          open: reader.instance.open && !listing.unstarted.includes(id),
        }
      }
      for (const instance of listing.instances)
        if (!this.handled.has(instance.id)) await this.begin(instance, undefined)
      // Older ones than these have left the peers' listings, and cannot come back.
      const remembered = [...this.handled].slice(-limits.replicas)
      this.handled = new Set([...remembered, ...now.keys(), ...this.reads.keys()])
    }
    for (const { reader } of this.reads.values()) reader.instance = { ...reader.instance, open: false }
    return listing
  }

  private async relist(last: InstanceListing): Promise<InstanceListing> {
    const deleted = { ...last, instances: [], finished: true, progress: 'it was deleted' }
    try {
      const listing = await listInstances(this.parts, this.request.name, this.request.slot, last)
      return listing.uid === last.uid ? listing : deleted
    } catch (error) {
      if (hasCode(error, 'not-found')) return deleted
      if (!hasCode(error, 'unavailable') && !isTransient(error)) throw error
      await pause(this.parts.env.clock, timing.heartbeatMs, this.signal)
      return last
    }
  }

  private async begin(instance: ListedInstance, tail: number | undefined): Promise<void> {
    const { follow, starts, user } = this.request
    while (this.reads.size >= limits.followedInstances) {
      await Promise.race([...this.reads.values()].map(({ done }) => done))
    }
    await this.noteSlot(instance)
    const earlier = [...this.reads.values()].filter(
      ({ reader }) => reader.instance.slot === instance.slot && !reader.instance.open,
    )
    const reader = new OutputClient(this.parts, instance, { follow, tail, starts, user }, this.emit)
    let pass = (): void => {}
    const turn = new Promise<void>((resolve) => {
      pass = resolve
    })
    const done = Promise.all(earlier.map((reading) => reading.turn))
      .then(() => this.read(reader, pass))
      .catch((error: unknown) => {
        this.failure ??= error
      })
      .finally(() => {
        this.reads.delete(instance.id)
        pass()
      })
    this.reads.set(instance.id, { reader, turn, done })
  }

  private async read(reader: OutputClient, stalled: () => void): Promise<void> {
    const { id, slot, node, beforeMove } = reader.instance
    try {
      if (beforeMove) throw leftBehind(this.request.name, this.parts.roster.nameOf(node))
      const unreachable = this.unreachable.get(node)
      if (unreachable) throw unreachable
      await reader.run(this.signal, stalled)
    } catch (error) {
      if (!(error instanceof BerthError)) throw error
      const remark = this.remarkOn(node, error)
      if (remark) await this.emit({ type: 'note', message: `slot ${slot}: ${remark}` })
    }
    this.anyRead ||= reader.ran
    await this.emit({ type: 'done', instance: id })
  }

  /** Keeps what the whole reading is to fail with, and returns what to say now. */
  private remarkOn(node: NodeId, error: BerthError): string | undefined {
    const { roster } = this.parts
    // No later try could get that output, so its lack is no failure.
    if (roster.isOut(node) && roster.self) {
      this.anyForgotten = true
      return `its output was on ${roster.nameOf(node)}, which has been forgotten`
    }
    if (!this.request.follow && error.code === 'unreachable') this.unreachable.set(node, error)
    if (error.code === 'not-started') return undefined
    if (error.code === 'collected') this.collected = error
    else this.failure ??= error
    const isOneOfMany = this.several || this.reads.size > 1 || this.anyRead || this.anyForgotten
    return isOneOfMany ? error.message : undefined
  }

  private async noteSlot({ slot }: ListedInstance): Promise<void> {
    this.firstSlot ??= slot
    if (slot !== this.firstSlot) await this.expectSeveral()
  }

  private async expectSeveral(): Promise<void> {
    if (this.several) return
    this.several = true
    await this.emit({ type: 'several' })
  }
}

function bySlot(a: ListedInstance, b: ListedInstance): number {
  return a.slot < b.slot ? -1 : Number(a.slot > b.slot)
}
