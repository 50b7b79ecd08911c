import type { ConnectAddress } from '../../host/networking.ts'
import type { PortBinding } from '../../host/runtime.ts'

// In a container each name of `connect` has a loopback address of its own, which no other container can reach. A
// listener there on the target's port would keep the program from listening on that port of 0.0.0.0. So it has
// another port, and a rule in the container's own network namespace redirects to it.

/** `host:port` is what the program dials, and `host:listenPort` where that arrives. */
export interface Route extends ConnectAddress {
  host: string
  listenPort: number
}

const subnet = '127.77.0.0/16'
/** Above the kernel's usual ephemeral range. */
const firstListenPort = 64_100
/** Any other port of a name would lead to the container's own listener on it. Nothing listens here. */
const refusing = '127.77.255.254:1'

export function routesOf(addresses: ConnectAddress[], published: PortBinding[]): Route[] {
  const names = [...new Set(addresses.map(({ name }) => name))]
  const isOwn = (port: number): boolean => published.some(({ to, count = 1 }) => port >= to && port < to + count)
  return names.flatMap((name, at) => {
    const host = `127.77.${Math.floor(at / 250)}.${(at % 250) + 1}`
    let listenPort = firstListenPort - 1
    return addresses.flatMap((address) => {
      if (address.name !== name) return []
      do listenPort++
      while (isOwn(listenPort))
      return { ...address, host, listenPort }
    })
  })
}

export function hostFlags(routes: Route[]): string[] {
  return [...new Set(routes.map(({ name, host }) => `--add-host=${name}:${host}`))]
}

/** The programs that can add the rules, best first, each with its input. */
export function redirectCommands(routes: Route[]): { argv: string[]; input: string }[] {
  const nft = [
    'table ip berth { chain connect { type nat hook output priority -100;',
    ...routes.map(({ host, port, listenPort }) => `ip daddr ${host} tcp dport ${port} dnat to ${host}:${listenPort}`),
    `ip daddr ${subnet} meta l4proto { tcp, udp } dnat to ${refusing}`,
    '}',
    '}',
  ]
  const iptables = [
    '*nat',
    ...routes.map(
      ({ host, port, listenPort }) =>
        `-A OUTPUT -d ${host} -p tcp --dport ${port} -j DNAT --to-destination ${host}:${listenPort}`,
    ),
    ...['tcp', 'udp'].map((protocol) => `-A OUTPUT -d ${subnet} -p ${protocol} -j DNAT --to-destination ${refusing}`),
    'COMMIT',
  ]
  return [
    { argv: ['nft', '-f', '-'], input: `${nft.join('\n')}\n` },
    { argv: ['iptables-restore', '--noflush'], input: `${iptables.join('\n')}\n` },
  ]
}
