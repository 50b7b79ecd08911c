import type { Duplex } from 'node:stream'

/** What a link reports. Nothing is reported after `closed`. */
export interface LinkListener {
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
  /** Never throws or waits. A link with too much unsent is closed. */
  send(frame: Uint8Array): void
  /** A byte stream beside the frames, with back-pressure and half-close. It is destroyed when the link closes. */
  openStream(): Promise<Duplex>
  /** Frames that were sent get a moment to leave. `closed` follows in a later turn. */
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
   * Opens a new link by one of the `HOST:PORT` addresses, even if there is one already. Resolves after `accept`, and
   * rejects within `timeoutMs`. HOST is an IPv4 address, an IPv6 address in brackets, or a DNS name.
   */
  dial(node: string, addresses: string[], timeoutMs: number): Promise<void>
  /** The same, through `relay`, to which both nodes have a direct link. */
  dialThrough(node: string, relay: string, timeoutMs: number): Promise<void>
}
