import { randomInt } from 'node:crypto'
import { createServer } from 'node:net'
import { readText } from '../../system/files.ts'
import { BerthError } from '../../util/errors.ts'
import { words } from '../cgroups/plan.ts'

const firstPort = 1024
/** Most programs' own ports lie below this, and they may not be running yet. */
const firstPreferred = 20_000
const lastPort = 65_535
const maxProbes = 1000

export function isFree(port: number): Promise<boolean> {
  return new Promise((resolve) => {
    // With no address this binds every one, IPv4 and IPv6, and so collides with a listener on any.
    const server = createServer((socket) => socket.destroy())
    server.on('error', () => resolve(false)).listen(port, () => server.close(() => resolve(true)))
  })
}

/** Goes round the range from a random point, so that neither two calls nor two nodes on a machine pick alike. */
export class PortPicker {
  private turn = randomInt(lastPort)

  async pick(taken: ReadonlySet<number>): Promise<number> {
    const [low = 32_768, high = 60_999] = words(readText('/proc/sys/net/ipv4/ip_local_port_range')).map(Number)
    for (const [first, last] of [
      [firstPreferred, lastPort],
      [firstPort, firstPreferred - 1],
    ] as const) {
      const below = Math.max(0, Math.min(last + 1, low) - first)
      const firstAbove = Math.max(first, high + 1)
      const count = below + Math.max(0, last + 1 - firstAbove)
      const from = this.turn++
      for (let step = 0, probes = 0; step < count && probes < maxProbes; step++) {
        const index = (from + step) % count
        const port = index < below ? first + index : firstAbove + index - below
        if (taken.has(port)) continue
        probes++
        this.turn = Math.max(this.turn, from + step + 1)
        if (await isFree(port)) return port
      }
    }
    throw new BerthError(
      'unavailable',
      `No port is free outside the kernel's ephemeral range, ${low} to ${high}. ` +
        'Narrow net.ipv4.ip_local_port_range, or give the workload a fixed port.',
    )
  }
}
