import { limits } from '../model/limits.ts'
import type { NodeId } from '../model/node.ts'
import type { Clock } from '../util/clock.ts'
import { farMs, type Links, nearerBy } from './links.ts'

const leastBytes = 2 * 1024
const firstBytes = 16 * 1024
const pageMs = 1000
/** A link is idle for one round trip between two pages, so a page should last several. */
const roundTripsPerPage = 4

/**
 * How long a page for each node should be on the wire: what took about a second last time. That is little to lose when a
 * link breaks. The calls are timed here, since what counts is the share of the link that they get.
 */
export class PageSizer {
  private readonly sizes = new Map<NodeId, { bytes: number; roundTripMs: number }>()

  constructor(
    private readonly clock: Clock,
    private readonly links: Pick<Links, 'quality' | 'up'>,
  ) {
    links.up.on((node) => this.sizes.delete(node))
  }

  /** A size that was found before the line turned slow could hold it for minutes. */
  bytesFor(node: NodeId): number {
    const last = this.sizes.get(node)
    if (!last) return firstBytes
    const hasSlowed = last.bytes > firstBytes && this.roundTripMs(node) > farMs + nearerBy * last.roundTripMs
    return hasSlowed ? firstBytes : last.bytes
  }

  /** Runs a call that moves one page, whose length on the wire `bytesOf` tells. */
  async timed<T>(node: NodeId, call: () => Promise<T>, bytesOf: (result: T) => number): Promise<T> {
    const [startMs, allowed] = [this.clock.now(), this.bytesFor(node)]
    const result = await call().catch((error: unknown) => {
      this.resize(node, allowed / 2)
      throw error
    })
    const wantedMs = Math.max(pageMs, roundTripsPerPage * this.roundTripMs(node))
    const speedUp = wantedMs / Math.max(1, this.clock.now() - startMs)
    const fitting = bytesOf(result) * Math.min(4, speedUp)
    // A short page that came in time says nothing against a longer one.
    if (speedUp < 1 || fitting > allowed) this.resize(node, fitting)
    return result
  }

  private resize(node: NodeId, bytes: number): void {
    const bounded = Math.round(Math.max(leastBytes, Math.min(limits.compressedPageBytes, bytes)))
    this.sizes.set(node, { bytes: bounded, roundTripMs: this.roundTripMs(node) })
  }

  private roundTripMs(node: NodeId): number {
    return this.links.quality(node)?.roundTripMs ?? 0
  }
}
