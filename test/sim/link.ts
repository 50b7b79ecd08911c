import {
  type Link,
  type LinkListener,
  type NetworkUser,
  notPending,
  type OutgoingFrame,
  type Priority,
} from '../../src/mesh/network.ts'
import { limits } from '../../src/model/limits.ts'
import { BerthError } from '../../src/util/errors.ts'
import { headerBytes, packetBytes, type Route } from './line.ts'
import type { FakeNetwork } from './network.ts'
import type { Life } from './scheduler.ts'

/** A daemon's place on the network. */
export interface Station {
  name: string
  key: string
  life: Life
  user: NetworkUser
  ends: Set<End>
}

interface Unsent {
  frame: Uint8Array
  priority: Priority
  /** A meddler's. */
  delayMs: number
  sentBytes: number
}

/** Twice the mean of `latencyMs`. */
const fastRoundTripMs = 3.2
const fastBytesPerSecond = 100e6
/** The queue that the real adapter's pacing leaves at the bottleneck. Small control frames may add as much again. */
const targetQueueMs = 150
const pieceBytes = 1024
/** Less than this tells nothing of a link's rate. */
const measurableBytes = 8192
/** How often a sender tries again while its packets vanish. */
const resendMs = 500

const isLarge = (frame: Uint8Array) => frame.length > limits.smallFrameBytes

/** One end of a link. Over fast lines a frame leaves at once; over a slow one it waits for its priority's turn. */
export class End implements Link {
  readonly remote: string
  readonly relayed: boolean
  /** A simulated circuit needs only its relay, so only a test sets this. */
  carriesCircuits = false
  maxFrameBytes: number = limits.strangerFrameBytes
  roundTripMs: number | undefined
  bytesPerSecond: number | undefined
  receivedBulkBytes = 0
  receivedControlBytes = 0
  other!: End
  private listener?: LinkListener
  private readonly station: Station
  private readonly target: Station
  private closed = false
  /** Frames keep their order unless they are meddled with. */
  private lastArrivalMs = 0
  /** In the order in which they are served: small control, large control, and small and large bulk by turns. */
  private readonly queues: Unsent[][] = [[], [], [], []]
  private unsentBytes = 0
  private piecesSent = 0
  private piecesBeforeBulk = 0
  private lastBulk?: Unsent[]
  private cancelWait?: () => void

  constructor(
    private readonly network: FakeNetwork,
    readonly path: Station[],
    readonly dialled: boolean,
  ) {
    this.station = path[0] as Station
    this.target = path.at(-1) as Station
    this.remote = this.target.key
    this.relayed = path.length > 2
    if (!network.routeOf(path)) this.roundTripMs = fastRoundTripMs
  }

  open(): void {
    this.station.ends.add(this)
    this.listener = this.station.user.accept(this)
  }

  send(frame: Uint8Array, priority: Priority = 'control'): OutgoingFrame {
    const { network } = this
    if (this.closed) return notPending
    network.traffic.frames++
    network.traffic.bytes += frame.length
    network.onFrame?.(frame)
    let delays: number[] | undefined
    for (const meddle of network.meddlers) delays ??= meddle(this.station.name, this.target.name, frame)
    const waits = priority !== 'urgent' && (this.unsentBytes > 0 || network.routeOf(this.path))
    let outgoing = notPending
    for (const delayMs of delays ?? [0]) {
      const unsent = { frame, priority, delayMs, sentBytes: 0 }
      if (waits) outgoing = this.enqueue(unsent)
      else this.sendPiece(unsent, frame.length)
    }
    return outgoing
  }

  openStream(): Promise<never> {
    return Promise.reject(new BerthError('unavailable', 'streams are not simulated'))
  }

  close(): void {
    if (this.closed) return
    for (const unsent of this.queues[0]) this.sendPiece(unsent, unsent.frame.length)
    this.transmit(0, 0, () => this.other.end())
    this.end()
  }

  private enqueue(unsent: Unsent): OutgoingFrame {
    const { frame, priority } = unsent
    const queue = this.queues[(priority === 'bulk' ? 2 : 0) + Number(isLarge(frame))]
    queue.push(unsent)
    this.unsentBytes += frame.length
    if (this.unsentBytes > limits.unsentBytes) this.close()
    else this.drain()
    const piecesSent = () => this.piecesSent
    return {
      get pending() {
        return queue.includes(unsent)
      },
      get progress() {
        return piecesSent()
      },
      cancel: () => {
        if (unsent.sentBytes > 0 || !queue.includes(unsent)) return
        queue.splice(queue.indexOf(unsent), 1)
        this.unsentBytes -= frame.length
      },
    }
  }

  /** Sends what the bottleneck has room for, and comes back when it has more. */
  private drain(): void {
    const { network, queues } = this
    const { scheduler } = network
    this.cancelWait?.()
    const route = network.routeOf(this.path)
    for (;;) {
      const bulks = queues.slice(2).filter(({ length }) => length > 0)
      const bulk = bulks.find((one) => one !== this.lastBulk) ?? bulks[0]
      const first = queues.slice(0, 2).find(({ length }) => length > 0) ?? bulk
      const isBulksTurn = first === queues[1] && this.piecesBeforeBulk >= limits.controlPiecesInARow
      const queue = (isBulksTurn && bulk) || first
      if (!queue) return
      const allowedMs = queue === queues[0] ? 2 * targetQueueMs : targetQueueMs
      const waitMs = network.carries(this.path) ? (route?.waitMs(scheduler.nowMs) ?? 0) - allowedMs : resendMs
      if (waitMs > 0) {
        // The jitter makes the links of one line take turns.
        this.cancelWait = scheduler.after(waitMs + network.latencyMs(), this.station.life, () => this.drain())
        return
      }
      const [unsent] = queue
      const leftBytes = unsent.frame.length - unsent.sentBytes
      const bytes = route && isLarge(unsent.frame) ? Math.min(leftBytes, pieceBytes) : leftBytes
      this.unsentBytes -= bytes
      this.piecesSent++
      if (queue === bulk) [this.piecesBeforeBulk, this.lastBulk] = [0, bulk]
      else if (queue === queues[1] && bulk) this.piecesBeforeBulk++
      if (bytes === leftBytes) queue.shift()
      this.sendPiece(unsent, bytes)
    }
  }

  private sendPiece(unsent: Unsent, bytes: number): void {
    const { frame, priority, delayMs } = unsent
    unsent.sentBytes += bytes
    const { sentBytes } = unsent
    const isLast = sentBytes === frame.length
    const bulkBytes = priority === 'bulk' || isLarge(frame) ? bytes : 0
    this.transmit(bytes, isLast ? delayMs : 0, (route) => {
      if (sentBytes >= measurableBytes) {
        const rate = route && (1000 * route.bytesPerMs * packetBytes) / (packetBytes + headerBytes)
        this.bytesPerSecond = this.other.bytesPerSecond = rate ?? fastBytesPerSecond
      }
      if (priority !== 'bulk') this.other.receivedControlBytes += bulkBytes
      this.other.receive(bulkBytes, isLast ? frame : undefined)
    })
  }

  private transmit(bytes: number, delayMs: number, arrive: (route?: Route) => void): void {
    const { network } = this
    const { scheduler } = network
    if (!network.carries(this.path)) return
    const route = network.routeOf(this.path)
    const transitMs = network.latencyMs() + (route?.send(bytes, scheduler.nowMs, network.dice) ?? 0)
    const sampleMs = fastRoundTripMs + (route?.roundTripMs(scheduler.nowMs) ?? 0)
    this.lastArrivalMs = Math.max(this.lastArrivalMs + 0.001, scheduler.nowMs + transitMs)
    scheduler.after(this.lastArrivalMs + delayMs - scheduler.nowMs, this.target.life, () => {
      this.roundTripMs = this.roundTripMs === undefined ? sampleMs : (7 * this.roundTripMs + sampleMs) / 8
      arrive(route)
    })
  }

  private receive(bulkBytes: number, frame?: Uint8Array): void {
    if (this.closed) return
    this.receivedBulkBytes += bulkBytes
    this.listener?.progress()
    if (!frame) return
    if (frame.length > this.maxFrameBytes) this.listener?.oversized()
    else this.listener?.frame(frame)
  }

  private end(): void {
    if (this.closed) return
    this.closed = true
    this.cancelWait?.()
    for (const queue of this.queues) queue.length = 0
    this.station.ends.delete(this)
    this.network.scheduler.after(0, this.station.life, () => this.listener?.closed())
  }
}
