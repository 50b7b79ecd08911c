import { open } from 'node:fs/promises'
import { isIPv4, SocketAddress } from 'node:net'
import { endianness } from 'node:os'
import { ifMissing } from '../../system/files.ts'
import type { Endpoint } from '../../system/network.ts'

/** A listening TCP socket. */
export interface Listener extends Endpoint {
  uid: number
  inode: string
}

const listening = '0A'

/** One spelling for each address. Java listens on 127.0.0.1 as `::ffff:127.0.0.1`. */
export function canonicalHost(host: string): string {
  if (isIPv4(host)) return host
  const { address } = new SocketAddress({ address: host.replace(/%.*/, ''), family: 'ipv6' })
  return address.replace(/^::ffff:(?=\d+\.)/, '')
}

/** The address that has these bytes. */
export function hostOf(bytes: Buffer): string {
  return bytes.length === 4 ? bytes.join('.') : canonicalHost(bytes.toString('hex').replace(/(.{4})(?!$)/g, '$1:'))
}

export function isLoopback(host: string): boolean {
  return host === '::1' || host.startsWith('127.')
}

/** Whether a port with this `bind` is reached on loopback, of either family. */
export function takesLoopback(bind: string): boolean {
  return ['127.0.0.1', '0.0.0.0', '::'].includes(canonicalHost(bind))
}

/** The listeners in the network namespace of a process. Any user may read this. */
export async function readListeners(pid: number | 'self'): Promise<Listener[]> {
  const tables = await Promise.all(['tcp', 'tcp6'].map((name) => readTable(`/proc/${pid}/net/${name}`)))
  return tables.flat()
}

async function readTable(path: string): Promise<Listener[]> {
  const file = await open(path).catch(ifMissing)
  if (!file) return []
  const found: Listener[] = []
  try {
    for await (const line of file.readLines({ autoClose: false })) {
      const [number, local = '', , state, , , , uid, , inode = ''] = line.trim().split(/\s+/)
      if (number === 'sl') continue
      // Listeners come first, and a busy machine has a great many connections after them.
      if (state !== listening) break
      const [address = '', port = ''] = local.split(':')
      const bytes = Buffer.from(address, 'hex')
      const host = hostOf(endianness() === 'LE' ? bytes.swap32() : bytes)
      found.push({ host, port: Number.parseInt(port, 16), uid: Number(uid), inode })
    }
  } finally {
    await file.close()
  }
  return found
}

/** Of one port's listeners, those among which the kernel chooses for a connection to `host`: the most specific. */
export function takersOf(listeners: Listener[], host: string): Listener[] {
  const bindings = [canonicalHost(host), ...(isIPv4(host) ? ['0.0.0.0'] : []), '::']
  const best = bindings.find((binding) => listeners.some((listener) => listener.host === binding))
  return listeners.filter((listener) => listener.host === best)
}
