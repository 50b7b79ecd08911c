import type { Duplex } from 'node:stream'
import type { Connection, Stream } from '@libp2p/interface'
import {
  type Link,
  type LinkListener,
  type NetworkUser,
  notPending,
  type OutgoingFrame,
  type Priority,
} from '../../../mesh/network.ts'
import { limits } from '../../../model/limits.ts'
import { BerthError, messageOf } from '../../../util/errors.ts'
import { brokenOff } from '../../../wire/messages.ts'
import { systemClock } from '../system.ts'
import { Bypass, type Opened, type Redial } from './bypass.ts'
import { type Channel, PlainChannel } from './channel.ts'
import { StreamDuplex } from './duplex.ts'
import type { FrameSink } from './frames.ts'
import { nodeOf, protocols } from './host.ts'
import { Inbox } from './inbox.ts'
import { PacedChannel } from './paced-channel.ts'
import type { Pacer } from './pacer.ts'
import { hop, stop } from './relay-messages.ts'
import { laneOf } from './segments.ts'
import type { TimeSlice } from './time-slice.ts'
import { updateWindowRarely } from './window-updates.ts'

/** How long the frames of a closed link may take to leave. */
const lingerMs = 1000

/** One connection, with the long-lived stream that carries its frames. Neither outlives the other. */
export class Libp2pLink implements Link {
  readonly remote: string
  readonly dialled: boolean
  readonly relayed: boolean
  maxFrameBytes: number = limits.strangerFrameBytes
  receivedBulkBytes: number = 0
  receivedControlBytes: number = 0
  readonly connection: Connection
  readonly bypass: Bypass | undefined
  /** Resolves once the connection is gone and `closed` has been reported. */
  readonly gone: Promise<unknown>
  private readonly frames: Stream
  private readonly channel: Channel
  private readonly pacer: Pacer | undefined
  private readonly listener: LinkListener
  private readonly streams: Set<Duplex> = new Set()
  private open: boolean = true
  private linger: NodeJS.Timeout | undefined
  private onReported: () => void = () => {}
  private readonly sink: FrameSink = {
    maxFrameBytes: () => this.maxFrameBytes,
    frame: (bytes) => this.open && this.listener.frame(bytes),
    oversized: () => this.open && this.listener.oversized(),
    bulk: (count, isControl) => {
      if (isControl) this.receivedControlBytes += count
      this.receivedBulkBytes += count
    },
  }

  constructor(
    opened: Opened,
    user: NetworkUser,
    private readonly sliceOf: (link: Link) => TimeSlice,
    redial?: Redial,
  ) {
    const { connection, frames, raw } = opened
    this.connection = connection
    this.frames = frames
    this.remote = nodeOf(connection.remotePeer)
    this.dialled = connection.direction === 'outbound'
    this.relayed = raw.kind === 'relayed'
    this.gone = Promise.all([
      new Promise<void>((resolve) => {
        this.onReported = resolve
      }),
      new Promise((resolve) => connection.addEventListener('close', resolve, { once: true })),
    ])
    const paced = frames.protocol === protocols.frames ? new PacedChannel(frames, this.sink, systemClock) : undefined
    this.channel = paced ?? new PlainChannel(frames, this.sink)
    this.pacer = paced?.pacer
    if (paced && !this.relayed) this.bypass = new Bypass(paced, systemClock, (other) => this.readBypass(other), redial)
    this.listener = user.accept(this)
    this.read(opened, this.channel, () => this.abort())
    const abortSoon = (): void => queueMicrotask(() => this.abort())
    frames.addEventListener('close', abortSoon)
    connection.addEventListener('close', abortSoon)
    if (frames.status !== 'open') abortSoon()
  }

  get isOpen(): boolean {
    return this.open
  }

  get carriesCircuits(): boolean {
    return this.connection.streams.some(({ protocol }) => protocol === hop.name || protocol === stop.name)
  }

  get roundTripMs(): number | undefined {
    return this.channel.roundTripMs
  }

  get bytesPerSecond(): number | undefined {
    return this.channel.bytesPerSecond
  }

  send(frame: Uint8Array, priority: Priority = 'control'): OutgoingFrame {
    if (!this.open) return notPending
    const lane = laneOf(frame, priority)
    const channel = lane === 'urgent' || lane === 'control' ? this.bypass?.route() : undefined
    return (channel ?? this.channel).send(frame, priority)
  }

  async openStream(): Promise<Duplex> {
    try {
      if (!this.open) throw new Error('the link is closed')
      const stream = await this.connection.newStream(protocols.stream)
      if (this.open && stream.status === 'open') return this.track(stream)
      stream.abort(brokenOff())
      throw new Error(this.open ? 'it was refused' : 'the link is closed')
    } catch (cause) {
      throw new BerthError('unreachable', `Cannot open a stream to the other node: ${messageOf(cause)}`, { cause })
    }
  }

  /** The other side opened a stream. */
  acceptStream(stream: Stream): void {
    if (this.open) this.listener.stream(this.track(stream))
    else stream.abort(brokenOff())
  }

  close(): void {
    if (!this.open) return
    this.finish()
    // The other side drops the connection when it has read to the end. Dropping it here could discard frames.
    this.linger = setTimeout(() => this.abort(), lingerMs)
    this.frames.close().catch(() => this.abort())
  }

  private read({ raw, frames }: Opened, { reader }: Channel, ended: () => void): void {
    updateWindowRarely(frames)
    raw.onArrival = (): void => {
      if (this.open) this.listener.progress()
    }
    new Inbox(frames, { reader, slice: () => this.sliceOf(this), ended })
  }

  private readBypass(opened: Opened): PacedChannel {
    const channel = new PacedChannel(opened.frames, this.sink, systemClock)
    this.read(opened, channel, () => opened.connection.abort(new Error('the bypass is closed')))
    return channel
  }

  private track(stream: Stream): Duplex {
    const duplex = new StreamDuplex(stream, this.pacer)
    this.streams.add(duplex)
    duplex.once('close', () => this.streams.delete(duplex))
    return duplex
  }

  private abort(): void {
    this.connection.abort(new Error('the link is closed'))
    this.finish()
    clearTimeout(this.linger)
    this.bypass?.close()
  }

  private finish(): void {
    if (!this.open) return
    this.open = false
    for (const stream of this.streams) stream.destroy(brokenOff())
    this.channel.close()
    setImmediate(() => {
      this.onReported()
      this.listener.closed()
    })
  }
}
