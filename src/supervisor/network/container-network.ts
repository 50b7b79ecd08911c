import { statSync } from 'node:fs'
import { BlockList, isIPv4 } from 'node:net'
import { networkInterfaces } from 'node:os'
import type { Launch, PortBinding } from '../../host/runtime.ts'
import { ifPresent, readText } from '../../system/files.ts'
import { containerInterface, type Endpoint, loopbackAddress } from '../../system/network.ts'
import { canonicalHost, hostOf, takesLoopback } from '../ports/listeners.ts'

// A container's network. /proc shows it to any user, given the pid of the container's first process.

/** Has a container's ports published on ::1 where the machine has no 127.0.0.1. */
export function withLoopback(launch: Launch): Launch {
  if (!launch.image || launch.ports.length === 0) return launch
  const bind = loopbackAddress()
  return { ...launch, ports: launch.ports.map((port) => (port.bind === '127.0.0.1' ? { ...port, bind } : port)) }
}

/** Each network namespace has files of its own there. Comparing `ns/net` would take the right to trace the process. */
export function sharesHostNetwork(pid: number): boolean {
  return ifPresent(() => statSync(`/proc/${pid}/net/tcp`).ino) === statSync('/proc/self/net/tcp').ino
}

/** How many connections its listeners have been given so far, over IPv4 and IPv6. */
export function connectionsTaken(pid: number): number {
  const lines = readText(`/proc/${pid}/net/snmp`)?.match(/^Tcp: .*/gm) ?? []
  const [names = [], values = []] = lines.map((line) => line.split(' '))
  return Number(values[names.indexOf('PassiveOpens')] ?? 0)
}

/** Its addresses on an engine's bridge of this machine. A rootless container has none. */
function bridgedAddresses(pid: number): string[] {
  const bridges = new BlockList()
  for (const [name, infos = []] of Object.entries(networkInterfaces())) {
    for (const { address, cidr, family, scopeid } of containerInterface.test(name) ? infos : []) {
      if (cidr && !scopeid) bridges.addSubnet(address, Number(cidr.split('/')[1]), family === 'IPv4' ? 'ipv4' : 'ipv6')
    }
  }
  const v4 = readText(`/proc/${pid}/net/fib_trie`)?.match(/[\d.]+(?=\s+\/32 host LOCAL)/g) ?? []
  const v6 = readText(`/proc/${pid}/net/if_inet6`)?.match(/^[0-9a-f]{32}/gm) ?? []
  const own = new Set([...v4, ...v6.map((hex) => hostOf(Buffer.from(hex, 'hex')))])
  return [...own].filter((host) => bridges.check(host, isIPv4(host) ? 'ipv4' : 'ipv6'))
}

/**
 * Where this machine reaches a published port. Linux cannot redirect a connection to ::1 into a container, and podman
 * as root has no other way, so the container's own address stands in on a machine without 127.0.0.1.
 */
export function publishedAt({ port, to, bind }: PortBinding, pid: number | undefined): Endpoint[] {
  if (!takesLoopback(bind)) return [{ host: bind, port }]
  const loopbacks = (canonicalHost(bind) === '::' ? ['127.0.0.1', '::1'] : ['127.0.0.1']).map((host) => ({
    host,
    port,
  }))
  if (loopbackAddress() !== '::1') return loopbacks
  const bridged = pid === undefined ? [] : bridgedAddresses(pid)
  return bridged.length > 0 ? bridged.map((host) => ({ host, port: to })) : [{ host: '::1', port }]
}
