import type { Duplex } from 'node:stream'

/**
 * When a frame leaves. Frames of one priority that are all small, or all large (over `limits.smallFrameBytes`), keep
 * their order, except that small ones may change places while a fast transfer is under way.
 *
 * - `urgent`: at once and whole. Only for what is small and rare: heartbeats, lease renewals.
 * - `control`: before bulk. A large one leaves in pieces, between which small ones pass, and every fourth is bulk's.
 * - `bulk`: in pieces, taking turns with the streams, and only as fast as keeps the round trip short.
 */
export type Priority = 'urgent' | 'control' | 'bulk'

/** A frame that was given to `Link.send`. */
export interface OutgoingFrame {
  /** Whether some of it has yet to leave. It turns false when the frame is cancelled or its link closes, too. */
  readonly pending: boolean
  /** While it is pending, this rises whenever a part of it, or of what it waits behind, leaves. */
  readonly progress: number
  /** Drops the frame, unless it has begun to leave. */
  cancel(): void
}

/** A frame that has left, or never will. */
export const notPending: OutgoingFrame = { pending: false, progress: 0, cancel: (): void => {} }

/** What a link reports. Nothing is reported after `closed`. */
export interface LinkListener {
  /** Bytes have arrived, of a frame that may not be whole yet or of a stream. It is called often, so keep it cheap. */
  progress(): void
  frame(bytes: Uint8Array): void
  /** A frame longer than `maxFrameBytes` was announced. Its bytes are dropped as they come, and the link goes on. */
  oversized(): void
  /** The other side called `openStream`. */
  stream(stream: Duplex): void
  closed(): void
}

/**
 * An encrypted connection to a node that has proved its key. It need not be a member.
 * Callers must bear frames that are lost, late, repeated or out of order.
 */
export interface Link {
  /** The other side's Ed25519 public key, in hex. */
  readonly remote: string
  /** Whether this side dialled. */
  readonly dialled: boolean
  readonly relayed: boolean
  /** Whether a relayed link runs over this one, and would end with it. */
  readonly carriesCircuits: boolean
  /** The longest frame to take. It starts at `limits.strangerFrameBytes`, and is read anew for each frame. */
  maxFrameBytes: number
  /** The smoothed round trip, queues included, once it has been measured. */
  readonly roundTripMs: number | undefined
  /** The rate of the latest transfer, in either direction, that was large enough to measure. */
  readonly bytesPerSecond: number | undefined
  /**
   * How many bytes of bulk frames and of large frames have arrived, whole or not. While it rises, an answer that is
   * awaited may be on its way. Heartbeats do not raise it.
   */
  readonly receivedBulkBytes: number
  /** Those of them that an answer of higher priority than bulk may be, or may wait behind. */
  readonly receivedControlBytes: number
  /** Never throws or waits. A link with too much unsent is closed. The default priority is `control`. */
  send(frame: Uint8Array, priority?: Priority): OutgoingFrame
  /** A stream of bulk beside the frames, with back-pressure and half-close. It is destroyed when the link closes. */
  openStream(): Promise<Duplex>
  /** Frames that were sent get a moment to leave, except bulk that is pending. `closed` follows in a later turn. */
  close(): void
}

/** What the mesh decides, and the network asks. */
export interface NetworkUser {
  /** Called for each new link, whichever side dialled, before any of its frames. */
  accept(link: Link): LinkListener
  /** Whether this node relays for that one. */
  relaysFor(node: string): boolean
}

export interface Network {
  /** Starts listening. */
  start(user: NetworkUser): Promise<void>
  /** The `HOST:PORT` addresses at which others may reach this node now. */
  addresses(): string[]
  /**
   * Opens a new link by one of the `HOST:PORT` addresses, even if there is one already. Resolves after `accept`.
   * Rejects once nothing has arrived for `stallMs`, and after `timing.dialMs` in any case. HOST is an IPv4 address, an
   * IPv6 address in brackets, or a DNS name. A dial that waits its turn is skipped if that node links first.
   */
  dial(node: string, addresses: string[], stallMs: number): Promise<void>
  /** The same, through `relay`, to which both nodes have a direct link. */
  dialThrough(node: string, relay: string, stallMs: number): Promise<void>
}
