import { randomBytes } from 'node:crypto'
import { Libp2pNetwork } from '../../src/daemon/adapters/libp2p-network.ts'
import type { Link } from '../../src/mesh/network.ts'
import { timing } from '../../src/model/limits.ts'
import { identityFromSeed } from '../../src/wire/keys.ts'
import { memoisedKey } from '../sim/signatures.ts'

/** The CPU time, in ms, of one of each thing that the rig only counts. */
export const prices = { signed: 0, checks: 0, handshakes: 0, frames: 0 }

/** What one reading of `cpuMs` takes, which is no node's cost. */
export const meter = { readingMs: 0 }

export const cpuMs = () => {
  const { user, system } = process.cpuUsage()
  return (user + system) / 1000
}

/** About the size of a request's header, and of a ping. */
const [message, frame] = [randomBytes(400), randomBytes(60)]
const linkCount = 100

/** The mean of one step. As many go before, so that the code is compiled. */
async function meanMs(count: number, step: () => unknown): Promise<number> {
  for (let done = 0; done < count; done++) await step()
  const beforeMs = cpuMs()
  for (let done = 0; done < count; done++) await step()
  return (cpuMs() - beforeMs) / count
}

/** Sets the prices from the real code, as it runs on this machine now. */
export async function measurePrices(): Promise<void> {
  const [real, simulated] = [identityFromSeed(randomBytes(32)), memoisedKey('price')]
  const signature = real.sign(message)
  // The rig's own way of signing is part of the CPU time that it measures.
  prices.signed = Math.max(
    0,
    (await meanMs(1000, () => real.sign(message))) - (await meanMs(1000, () => simulated.sign(message))),
  )
  prices.checks = await meanMs(1000, () => real.verify(real.id, message, signature))
  meter.readingMs = (await meanMs(10, () => Array.from({ length: 1000 }, cpuMs))) / 1000
  Object.assign(prices, await linkPrices())
}

/** Both ends are in this process, on loopback, so each has half of the time. */
async function linkPrices(): Promise<Pick<typeof prices, 'handshakes' | 'frames'>> {
  const quiet = () => undefined
  const diagnostics = { debug: quiet, info: quiet, warn: quiet, error: quiet }
  const seeds = [randomBytes(32), randomBytes(32)]
  const [near, far] = seeds.map((seed) => new Libp2pNetwork({ seed, listen: '127.0.0.1:0', diagnostics }))
  const dialled: Link[] = []
  let arrived = () => {}
  const accept = (link: Link) => {
    if (link.dialled) dialled.push(link)
    return { progress: quiet, oversized: quiet, stream: quiet, closed: quiet, frame: () => arrived() }
  }
  const sendOn = (links: Link[]) =>
    new Promise<void>((resolve) => {
      let left = links.length
      arrived = () => void (--left === 0 && resolve())
      for (const link of links) link.send(frame, 'urgent')
    })
  try {
    for (const network of [near, far]) await network.start({ accept, relaysFor: () => false })
    const { id } = identityFromSeed(seeds[1])
    const handshakeMs = await meanMs(linkCount, async () => {
      await near.dial(id, [`127.0.0.1:${far.port}`], timing.dialMs)
      await sendOn(dialled.slice(-1))
    })
    // One frame on each link, as with pings, so that no two share a packet.
    const roundMs = await meanMs(25, () => sendOn(dialled))
    return { handshakes: handshakeMs / 2, frames: roundMs / dialled.length / 2 }
  } finally {
    await Promise.all([near.stop(), far.stop()])
  }
}
