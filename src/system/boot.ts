import { readFileSync } from 'node:fs'
import { uptime } from 'node:os'

export function bootId(): string {
  return readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim()
}

/** What /proc/uptime says. Unlike Node's monotonic clock, it goes on during suspend. */
export function uptimeMs(): number {
  return Math.round(uptime() * 1000)
}
