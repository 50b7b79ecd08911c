import { longBodyBytes } from '../mesh/kept-bodies.ts'
import { farMs, type Links } from '../mesh/links.ts'
import type { NodeId } from '../model/node.ts'
import type { Workload } from '../model/workload.ts'

/** Sends a long version's places to a host one at a time if the link is slow, so that only the first carries it. */
export class LongPlaces {
  /** By host and version. */
  private readonly open = new Map<string, Promise<unknown>>()

  constructor(private readonly links: Pick<Links, 'quality'>) {}

  async run(node: NodeId, { hash, sealed }: Workload, send: () => Promise<void>): Promise<void> {
    const key = `${node} ${hash}`
    while (this.open.has(key)) await this.open.get(key)
    if (sealed.length <= longBodyBytes || !this.isSlow(node, sealed.length)) return send()
    const sending = send().finally(() => this.open.delete(key))
    this.open.set(key, Promise.allSettled([sending]))
    await sending
  }

  /** Whether the bytes may take over a second. */
  private isSlow(node: NodeId, bytes: number): boolean {
    const { bytesPerSecond, roundTripMs = 0 } = this.links.quality(node) ?? {}
    return bytesPerSecond ? bytes > bytesPerSecond : roundTripMs > farMs
  }
}
