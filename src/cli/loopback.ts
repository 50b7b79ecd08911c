import { warn } from './terminal.ts'

/** Each address is `HOST:PORT`. */
export function isOnlyLoopback(addresses: string[]): boolean {
  return addresses.every((address) => /^(127\.|\[::1\]:|localhost:)/.test(address))
}

/** `peers` are those that an invite or a token names. */
export function warnIfOnlyLoopback(what: 'invite' | 'token', peers: { addresses: string[] }[]): void {
  const addresses = peers.flatMap((peer) => peer.addresses)
  if (!isOnlyLoopback(addresses)) return
  const remedy = `For that, restart the peer without --listen, or with --advertise HOST:PORT, and make a new ${what}`
  warn(`this ${what} holds only ${addresses.join(', ')}, so no other machine can use it. ${remedy}`)
}
