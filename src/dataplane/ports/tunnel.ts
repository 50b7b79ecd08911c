import { once } from 'node:events'
import { createServer, type Server, type Socket } from 'node:net'
import type { Duplex } from 'node:stream'
import { limits } from '../../model/limits.ts'
import { answers, daemonReturnMs, relay } from '../../supervisor/network/connect-wire.ts'
import { type Endpoint, listenOnLoopback } from '../../system/network.ts'
import { pause } from '../../util/clock.ts'
import { inBackground } from '../../util/environment.ts'
import { BerthError, messageOf } from '../../util/errors.ts'
import type { PortRequest } from '../../wire/streams.ts'
import { giveUpMs, PortDialer, type PortDialerParts } from './dialer.ts'
import type { EndpointResolver } from './endpoint-resolver.ts'
import { reset, splice } from './splice.ts'

export type TunnelParts = PortDialerParts

/** How often the hosts are looked up while no connection comes, so that they are known if the peers then go. */
const refreshEveryMs = { known: 15_000, unknown: 1000 }

/** What differs between a connection that came to the tunnel's own port and one that a supervisor passes on. */
interface ConnectionKind {
  /** How long it waits while a host of the target does not answer. */
  awayMs: number
  join(socket: Socket, stream: Duplex): Promise<void>
  refuse(socket: Socket): void
}

const direct: ConnectionKind = { awayMs: giveUpMs, join: splice, refuse: reset }
const passedOn: ConnectionKind = {
  awayMs: daemonReturnMs,
  join(link, stream) {
    link.write(answers.accepted)
    return relay(stream, link, () => stream.destroy())
  },
  refuse: (link) => void link.end(answers.refused).resume(),
}

/** Leads connections over the mesh to a healthy instance: those to its port or socket, or those that it is given. */
export class Tunnel {
  private readonly servers: [Server, Server]
  private readonly sockets = new Set<Socket>()
  private readonly closed = new AbortController()
  private readonly dialer: PortDialer
  private isWatching = false
  private lastFailure: string | undefined

  constructor(
    private readonly parts: TunnelParts,
    private readonly request: PortRequest,
    private readonly resolver: EndpointResolver,
    /** Called with why a connection failed, unless the one before failed for the same reason. */
    private readonly onFailure: (message: string) => void,
  ) {
    this.dialer = new PortDialer(parts, request, resolver)
    this.servers = [this.makeServer(), this.makeServer()]
  }

  /** It may be called again if it fails. */
  async listen(port: number): Promise<Endpoint> {
    const bound = await listenOnLoopback(this.servers, port).catch((cause: unknown) => {
      throw new BerthError('port-taken', `cannot listen on port ${port}: ${messageOf(cause)}`, { cause })
    })
    if (this.closed.signal.aborted) this.close()
    else this.watch()
    return bound
  }

  /** On a Unix socket, in place of a port. */
  async listenAt(path: string): Promise<void> {
    const [server] = this.servers
    // Such a socket has no reset, and Node throws if it is asked for one.
    server.prependListener('connection', (socket: Socket) => {
      socket.resetAndDestroy = (): Socket => socket.destroy()
    })
    await once(server.listen(path), 'listening')
    if (this.closed.signal.aborted) this.close()
    else this.watch()
  }

  /** Keeps the target's hosts known from now on. */
  watch(): void {
    if (!this.isWatching) inBackground(this.parts.env, 'looking for instances', () => this.refreshPeriodically())
    this.isWatching = true
  }

  /** Answers a supervisor's link, and carries the connection that it stands for. */
  take(link: Socket): void {
    inBackground(this.parts.env, 'a connection', () => this.carry(link, passedOn))
  }

  /** Stops listening, and resolves once its connections have closed. */
  async drain(): Promise<void> {
    await Promise.all(this.servers.map((server) => new Promise((resolve) => server.close(resolve))))
  }

  close(): void {
    this.closed.abort()
    for (const server of this.servers) if (server.listening) server.close()
    for (const socket of this.sockets) socket.destroy()
  }

  private makeServer(): Server {
    const server = createServer({ allowHalfOpen: true, noDelay: true }, (socket) =>
      inBackground(this.parts.env, 'a connection', () => this.carry(socket, direct)),
    )
    server.maxConnections = limits.connectionsPerAddress
    // Such as too many open files. It goes on listening.
    return server.on('error', (error) => {
      if (server.listening) this.report(`cannot take a connection: ${error.message}`)
    })
  }

  private async refreshPeriodically(): Promise<void> {
    const { signal } = this.closed
    while (!signal.aborted) {
      await this.resolver.refresh(refreshEveryMs.unknown)
      await pause(this.parts.env.clock, refreshEveryMs[this.resolver.hosts.length > 0 ? 'known' : 'unknown'], signal)
    }
  }

  private async carry(socket: Socket, kind: ConnectionKind): Promise<void> {
    this.sockets.add(socket)
    socket.on('error', () => {}).once('close', () => this.sockets.delete(socket))
    try {
      const stream = await this.dialer.open(() => socket.destroyed, kind.awayMs)
      this.lastFailure = undefined
      await kind.join(socket, stream)
    } catch (error) {
      if (socket.destroyed) return
      kind.refuse(socket)
      if (!(error instanceof BerthError)) throw error
      this.report(`cannot reach ${this.request.workload}:${this.request.port}: ${error.message}`)
    }
  }

  private report(message: string): void {
    if (message !== this.lastFailure) this.onFailure(message)
    this.lastFailure = message
  }
}
