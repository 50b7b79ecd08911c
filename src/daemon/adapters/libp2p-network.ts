import type { Server } from 'node:net'
import type { Connection, PeerId, Stream } from '@libp2p/interface'
import { byteStream } from '@libp2p/utils'
import type { Link, Network, NetworkUser } from '../../mesh/network.ts'
import { limits, timing } from '../../model/limits.ts'
import type { Diagnostics } from '../../util/diagnostics.ts'
import { BerthError, messageOf } from '../../util/errors.ts'
import { LazyMap } from '../../util/lazy-map.ts'
import { type Address, formatAddress, parseAddress, parseListenAddress, reachableAddresses } from './address.ts'
import type { Opened, Redial } from './network/bypass.ts'
import { DialDeadline } from './network/dial-deadline.ts'
import { DialQueue } from './network/dial-queue.ts'
import { createHost, type Host, handshakeMs, nodeOf, peerOf, protocols } from './network/host.ts'
import { Libp2pLink } from './network/link.ts'
import { PendingConnections } from './network/pending-connections.ts'
import { type Candidate, race, staggerMs } from './network/race.ts'
import { Relay } from './network/relay.ts'
import { type Dialled, hangUp, TcpDialler } from './network/tcp-dialler.ts'
import { listen } from './network/tcp-listener.ts'
import { TimeSlice } from './network/time-slice.ts'
import { TlsAcceptor, type TlsUser } from './network/tls-acceptor.ts'
import { Upgrader } from './network/upgrader.ts'

const linkIdBytes = 2

export interface Libp2pNetworkOptions {
  /** The node's 32-byte Ed25519 private seed. */
  seed: Uint8Array
  /** `HOST:PORT`. Port 0 takes any free port. */
  listen: string
  /** `HOST:PORT` addresses to report in place of the machine's own. */
  advertise?: string[] | undefined
  diagnostics: Diagnostics
}

/** The ways to a node, each of which reports when bytes arrive. */
type Attempts = (onProgress: () => void) => Candidate<Dialled>[]

interface Running {
  host: Host
  upgrader: Upgrader
  dialler: TcpDialler
  user: NetworkUser
  relay: Relay
  server: Server
  port: number
}

/** Links over TCP, Noise and Yamux. A connection becomes a link when its dialler opens the stream of frames. */
export class Libp2pNetwork implements Network {
  private readonly local: Address
  private readonly advertised: string[]
  private readonly links: Map<Connection, Libp2pLink> = new Map()
  private readonly pending: PendingConnections = new PendingConnections()
  private readonly dials: Set<DialDeadline> = new Set()
  private readonly queue: DialQueue = new DialQueue()
  private readonly slices: LazyMap<string, TimeSlice> = new LazyMap(() => new TimeSlice())
  private dialledLinks: number = 0
  private tls: TlsAcceptor | undefined
  private running: Running | undefined

  constructor(private readonly options: Libp2pNetworkOptions) {
    this.local = parseListenAddress(options.listen)
    this.advertised = [...new Set(options.advertise?.map(parseAddress).map(formatAddress))]
    if (this.advertised.length > limits.addresses) {
      throw new BerthError('invalid', `A node can advertise at most ${limits.addresses} addresses. Give fewer.`)
    }
  }

  /** The port that `start` bound. */
  get port(): number {
    return this.started().port
  }

  async start(user: NetworkUser): Promise<void> {
    const host = await createHost(this.options.seed)
    const { libp2p } = host
    const upgrader = new Upgrader(host, (secured) => this.pending.add(secured))
    try {
      const once = { maxInboundStreams: 1 }
      await libp2p.handle(
        [protocols.frames, protocols.plainFrames],
        (stream, from) => this.onFrames(from, stream),
        once,
      )
      await libp2p.handle(protocols.bypass, (stream, from) => this.onBypass(from, stream), once)
      await libp2p.handle(protocols.stream, (stream, from) => this.onStream(from, stream), {
        maxInboundStreams: limits.streamsPerLink,
        maxOutboundStreams: limits.streamsPerLink,
      })
      const relay = new Relay(host, upgrader, {
        relaysFor: (key) => user.relaysFor(key),
        directTo: (key) => this.directTo(key).map((link) => link.connection),
      })
      await relay.start()
      const dialler = new TcpDialler(host, upgrader)
      this.running = {
        host,
        upgrader,
        dialler,
        user,
        relay,
        ...(await listen(host, upgrader, this.local, () => this.tls)),
      }
    } catch (error) {
      await libp2p.stop()
      throw error
    }
  }

  acceptTls(user: TlsUser): void {
    this.tls = new TlsAcceptor(this.options.seed, user)
  }

  addresses(): string[] {
    return this.advertised.length > 0 ? this.advertised : reachableAddresses({ ...this.local, port: this.port })
  }

  /** Closes every link as `Link.close` does, and frees the port. */
  async stop(): Promise<void> {
    const { running } = this
    if (!running) return
    this.running = undefined
    running.server.close()
    this.tls?.stop()
    running.upgrader.stop()
    for (const dial of this.dials) dial.abort('this node is stopping')
    const links = [...this.links.values()]
    for (const link of links) link.close()
    await Promise.all(links.map((link) => link.gone))
    // Circuits may have come in while the links lingered.
    running.upgrader.stop()
    this.pending.stop()
    await running.host.libp2p.stop()
  }

  async dial(node: string, addresses: string[], stallMs: number): Promise<void> {
    const peer = peerOf(node)
    const attempts = (onProgress: () => void): Candidate<Dialled>[] =>
      [...new Set(addresses)].map(
        (text) => async (signal) => this.started().dialler.dial(peer, parseAddress(text), signal, onProgress),
      )
    // Each side dials the other when a peer starts, and one link is enough.
    if ((await this.linksWhileQueued(node)).some(({ dialled }) => !dialled)) return
    await this.dialLink(attempts, stallMs, `Cannot reach ${addresses.join(', ') || 'a node with no address'}`)
  }

  async dialThrough(node: string, relay: string, stallMs: number): Promise<void> {
    const peer = peerOf(node)
    if (this.directTo(relay).length === 0) throw new BerthError('unreachable', 'There is no direct link to the relay.')
    const attempts = (onProgress: () => void): Candidate<Dialled>[] =>
      this.started().relay.attempts(peer, relay, onProgress)
    if ((await this.linksWhileQueued(node)).length > 0) return
    await this.dialLink(attempts, stallMs, 'Cannot reach the node through the relay')
  }

  /** Waits for a dial's turn, and resolves with the direct links to the node that have opened meanwhile. */
  private async linksWhileQueued(node: string): Promise<Libp2pLink[]> {
    const before = this.directTo(node)
    await this.queue.next()
    return this.directTo(node).filter((link) => !before.includes(link))
  }

  /** Newest first. */
  private directTo(node: string): Libp2pLink[] {
    return [...this.links.values()].filter((link) => link.remote === node && link.isOpen && !link.relayed).reverse()
  }

  /** A member's links have one slice between them. So have all strangers', who can make keys at will. */
  private sliceOf({ remote, maxFrameBytes }: Link): TimeSlice {
    return this.slices.of(maxFrameBytes > limits.strangerFrameBytes ? remote : 'strangers')
  }

  private started(): Running {
    if (!this.running) throw new BerthError('unreachable', 'The network is not running.')
    return this.running
  }

  private async dialLink(attempts: Attempts, stallMs: number, failure: string): Promise<void> {
    try {
      await this.open(attempts, stallMs, [protocols.frames, protocols.plainFrames], ({ connection, address }, frames) =>
        this.establish(connection, frames, address && this.redialOf(connection.remotePeer, address)),
      )
    } catch (cause) {
      throw new BerthError('unreachable', [failure, ...causesOf(cause).map(messageOf)].join(': '), { cause })
    }
  }

  /** Races the attempts, opens a stream on the winner's connection, and hands both to `use`. */
  private async open<T>(
    attemptsOf: Attempts,
    stallMs: number,
    names: string[],
    use: (dialled: Dialled, stream: Stream) => T,
  ): Promise<T> {
    const deadline = new DialDeadline(stallMs)
    const { signal } = deadline
    let dialled: Dialled | undefined
    this.dials.add(deadline)
    try {
      const attempts = attemptsOf(deadline.progress)
      // Every address gets at least half of the time.
      dialled = await race(attempts, Math.min(staggerMs, stallMs / 2 / attempts.length), signal, hangUp)
      this.pending.add(dialled)
      return use(dialled, await dialled.connection.newStream(names, { signal }))
    } catch (cause) {
      if (!dialled) throw cause
      hangUp(dialled)
      throw signal.reason ?? cause
    } finally {
      deadline.clear()
      this.dials.delete(deadline)
    }
  }

  private redialOf(peer: PeerId, address: Address): Redial {
    const linkId = this.dialledLinks++ % 2 ** (8 * linkIdBytes)
    const attempts: Attempts = (onProgress) => [
      (signal) => this.started().dialler.dial(peer, address, signal, onProgress),
    ]
    const introduce = ({ connection }: Dialled, frames: Stream): Opened => {
      frames.send(Uint8Array.of(linkId >> 8, linkId))
      return this.pending.takeBare(connection, frames)
    }
    return { linkId, open: () => this.open(attempts, timing.callMs, [protocols.bypass], introduce) }
  }

  private onFrames(connection: Connection, frames: Stream): void {
    try {
      if (connection.direction === 'outbound') throw new Error('only the dialler opens the stream of frames')
      this.establish(connection, frames)
    } catch (error) {
      this.refuse(connection, error)
    }
  }

  private async onBypass(connection: Connection, frames: Stream): Promise<void> {
    try {
      const bytes = byteStream(frames)
      const linkId = (await bytes.read({ bytes: linkIdBytes, signal: AbortSignal.timeout(handshakeMs) })).getUint16(0)
      bytes.unwrap()
      const link = this.directTo(nodeOf(connection.remotePeer)).find(({ bypass }) => bypass?.linkId === linkId)
      if (!link?.bypass) throw new Error('the bypass names no open link')
      link.bypass.attach(this.pending.takeBare(connection, frames))
    } catch (error) {
      this.refuse(connection, error)
    }
  }

  private onStream(connection: Connection, stream: Stream): void {
    const link = this.links.get(connection)
    if (link) link.acceptStream(stream)
    else this.pending.hold(connection, stream)
  }

  private refuse(connection: Connection, error: unknown): void {
    this.options.diagnostics.debug({ from: `${connection.remoteAddr}`, error: messageOf(error) }, 'link not accepted')
    connection.abort(new Error('the link was not accepted'))
  }

  private establish(connection: Connection, frames: Stream, redial?: Redial): void {
    const { raw, streams } = this.pending.take(connection)
    const link = new Libp2pLink({ connection, raw, frames }, this.started().user, (own) => this.sliceOf(own), redial)
    this.links.set(connection, link)
    void link.gone.then(() => this.links.delete(connection))
    for (const stream of streams) link.acceptStream(stream)
  }
}

function causesOf(error: unknown): unknown[] {
  return error instanceof AggregateError ? error.errors.flatMap(causesOf) : [error]
}
