import { connect, createServer, type Server, type Socket } from 'node:net'
import { join } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import type { ConnectAddress } from '../../host/networking.ts'
import { limits } from '../../model/limits.ts'
import { readText } from '../../system/files.ts'
import { listenOnLoopback } from '../../system/network.ts'
import { messageOf } from '../../util/errors.ts'
import { answers, connectSocketName, daemonReturnMs, nextBytes, relay } from './connect-wire.ts'

const retryMs = { first: 10, cap: 200 }

/** Each connection takes two descriptors, and half of all are kept for the runs themselves. */
const maxConnections = Number(/^Max open files +(\d+)/m.exec(readText('/proc/self/limits') ?? '')?.[1] ?? 4096) / 4
let connections = 0

function reset(socket: Socket): void {
  if (!socket.destroyed) socket.resetAndDestroy()
}

/** The addresses of one run's `connect`. They are the supervisor's, so they stay open while the daemon is away. */
export class ConnectListeners {
  private readonly servers: Server[] = []

  /** `folder` has the daemon's socket. A socket's path must be short, so the supervisor gives its working folder. */
  constructor(
    private readonly id: string,
    private readonly folder = '.',
    private readonly waitMs = daemonReturnMs,
  ) {}

  async listenOnLoopback(addresses: ConnectAddress[]): Promise<void> {
    for (const { key, name, port } of addresses) {
      await listenOnLoopback([this.serverFor(key), this.serverFor(key)], port).catch((error: unknown) => {
        throw new Error(`cannot listen on port ${port} for "connect.${name}": ${messageOf(error)}`)
      })
    }
  }

  /** Takes over a socket that listens elsewhere. */
  adopt(key: string, listening: Server): void {
    this.serverFor(key).listen(listening)
  }

  /** Connections that are open may still deliver what the run sent last. The daemon ends them with the instance. */
  close(): void {
    for (const server of this.servers.splice(0)) if (server.listening) server.close()
  }

  private serverFor(key: string): Server {
    const server = createServer({ allowHalfOpen: true, noDelay: true }, (socket) => {
      socket.on('error', () => {})
      if (connections >= maxConnections) return reset(socket)
      connections++
      void this.carry(socket, key).finally(() => connections--)
    })
    server.maxConnections = limits.connectionsPerAddress
    this.servers.push(server)
    // Failing to accept one connection is no reason to abandon the runs.
    return server.on('error', () => {})
  }

  private async carry(socket: Socket, key: string): Promise<void> {
    // A daemon that has the connection may wait as long again for the target's. One that is frozen never answers.
    const timer = setTimeout(reset, 2 * this.waitMs + retryMs.cap, socket)
    const link = await this.openLink(socket, key)
    clearTimeout(timer)
    if (link) await relay(socket, link, () => reset(socket))
    else reset(socket)
  }

  private async openLink(socket: Socket, key: string): Promise<Socket | undefined> {
    const deadlineMs = performance.now() + this.waitMs
    for (let pauseMs = retryMs.first; !socket.destroyed; pauseMs = Math.min(retryMs.cap, 2 * pauseMs)) {
      const link = connect(join(this.folder, connectSocketName)).on('error', () => {})
      const abandon = (): void => void link.destroy()
      socket.once('close', abandon)
      link.write(`${this.id}/${key}\n`)
      const answer = (await nextBytes(link, 1))?.toString()
      socket.off('close', abandon)
      if (answer === answers.accepted) return link
      link.destroy()
      if (answer !== undefined || performance.now() > deadlineMs) break
      await delay(pauseMs)
    }
    return undefined
  }
}
