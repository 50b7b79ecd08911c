import { once } from 'node:events'
import { type AddressInfo, createServer, type Server, type Socket } from 'node:net'
import { ipPortToMultiaddr } from '@libp2p/utils'
import { limits } from '../../../model/limits.ts'
import { BerthError, messageOf } from '../../../util/errors.ts'
import { type Address, formatAddress } from '../address.ts'
import type { Host } from './host.ts'
import { SocketConnection } from './tcp-socket.ts'
import type { TlsAcceptor } from './tls-acceptor.ts'
import type { Upgrader } from './upgrader.ts'

const maxLinks = 2 * limits.members + limits.strangerLinks

export async function listen(
  { log }: Host,
  upgrader: Upgrader,
  address: Address,
  tls: () => TlsAcceptor | undefined,
): Promise<{ server: Server; port: number }> {
  const server = createServer((socket: Socket) => {
    const { remoteAddress, remotePort } = socket
    // It has neither if it was reset while it waited to be accepted.
    if (!remoteAddress || !remotePort) return void socket.destroy()
    const remoteAddr = ipPortToMultiaddr(remoteAddress.replace(/%.*|^::ffff:(?=\d+\.)/g, ''), remotePort)
    const upgrade = (): void => upgrader.accept(new SocketConnection(socket, { remoteAddr, direction: 'inbound', log }))
    const acceptor = tls()
    if (acceptor) acceptor.accept(socket, upgrade)
    else upgrade()
  })
  server.maxConnections = maxLinks + limits.handshakes + limits.tokenLinks
  // An `accept` that fails, for want of file descriptors perhaps, must not end the daemon. The dialler tries again.
  server.on('error', () => {})
  try {
    await once(server.listen({ host: address.host, port: address.port, backlog: limits.handshakes }), 'listening')
    return { server, port: (server.address() as AddressInfo).port }
  } catch (cause) {
    throw explain(formatAddress(address), cause)
  }
}

function explain(address: string, cause: unknown): BerthError {
  const { code, syscall } = cause as NodeJS.ErrnoException
  if (code === 'EADDRINUSE') {
    const remedy = 'Stop the program that listens there, or choose another port with --listen.'
    return new BerthError('port-taken', `Cannot listen on ${address}: the port is taken. ${remedy}`, { cause })
  }
  let reason = messageOf(cause)
  if (code === 'EADDRNOTAVAIL') reason = 'this machine has no such address'
  if (code === 'EAFNOSUPPORT') reason = 'this machine has no IPv6'
  if (code === 'EACCES') reason = 'only root may use that port'
  if (syscall === 'getaddrinfo') reason = 'the name does not resolve'
  return new BerthError('invalid', `Cannot listen on ${address}: ${reason}. Choose another with --listen.`, { cause })
}
