import { limits, timing } from '../../model/limits.ts'
import type { NodeId } from '../../model/node.ts'
import { within } from '../../util/clock.ts'
import { type Environment, taskFailures } from '../../util/environment.ts'
import { BerthError, hasCode } from '../../util/errors.ts'
import { LazyMap } from '../../util/lazy-map.ts'
import type { TimeSlicer } from '../../util/time-slicer.ts'
import { compress, decompress, totalBytes } from '../../wire/compression.ts'
import { announce, offer, summariesSchema } from '../../wire/replicating.ts'
import type { Caller } from '../caller.ts'
import { type Records, summaryOf } from '../records.ts'
import type { Roster } from '../roster.ts'
import type { Server } from '../server.ts'
import type { Fetcher } from './fetcher.ts'
import type { Merger } from './merger.ts'

/** With its envelope, an offer of this much is a small frame, which arrives before a pull could ask for the same. */
const directBytes = limits.smallFrameBytes - 1024
const offering = 'offering records'

interface OffersParts {
  records: Pick<Records, 'itemFor' | 'mayPassOn'>
  roster: Pick<Roster, 'member' | 'self'>
  caller: Caller
  merger: Merger
  fetcher: Fetcher
  slicer: TimeSlicer
}

/** Hands new records to a node without waiting for it to pull them. */
export class Offers {
  /** For each node, the fetches of what it announced that are under way. They outlast their requests. */
  private readonly fetches = new LazyMap<NodeId, { count: number }>(() => ({ count: 0 }))

  constructor(
    private readonly env: Environment,
    private readonly parts: OffersParts,
    server: Server,
  ) {
    server.serve(offer, async ({ from, body }) => ({ accepted: await parts.merger.mergeAll(body.records, from.id) }))
    server.serve(announce, ({ from, body }) => this.fetchAnnounced(from.id, body.summaries))
  }

  /** Resolves with whether the node has stored them all. */
  async send(node: NodeId, sealed: Uint8Array[]): Promise<boolean> {
    // A peer pulls from this node too, so it would get a long offer twice.
    const isLong = totalBytes(sealed) > directBytes && this.parts.roster.member(node)?.role === 'peer'
    try {
      const isStored = await (isLong ? this.announce(node, sealed) : this.offer(node, sealed)).catch(
        (error: unknown) => {
          if (!hasCode(error, 'unknown-method')) throw error
          return this.offer(node, sealed)
        },
      )
      taskFailures(this.env).clear(offering, node)
      return isStored
    } catch (error) {
      taskFailures(this.env).failed(offering, error, node)
      return false
    }
  }

  private async fetchAnnounced(source: NodeId, compressed: Uint8Array): Promise<{ accepted?: boolean[] }> {
    const summaries = decompress(compressed, summariesSchema)
    const fetches = this.fetches.of(source)
    if (fetches.count >= limits.announcementsPerMember) {
      throw new BerthError('busy', 'too many records that this node announced are still being fetched')
    }
    fetches.count++
    const fetching = this.parts.fetcher.obtain(source, summaries).finally(() => fetches.count--)
    const outcomes = await within(this.env.clock, timing.hostAnswerMs, fetching)
    return !outcomes || outcomes.includes('gone') ? {} : { accepted: outcomes.map((outcome) => outcome === 'held') }
  }

  private async offer(node: NodeId, sealed: Uint8Array[]): Promise<boolean> {
    for (const page of pagesOf(sealed, limits.plainPageBytes)) {
      const records = page.filter((record) => this.parts.records.mayPassOn(record))
      const { body } = await this.parts.caller.call(node, offer, { records })
      if (body.accepted.includes(false)) return false
    }
    return true
  }

  private async announce(node: NodeId, sealed: Uint8Array[]): Promise<boolean> {
    const { records, roster, caller, slicer } = this.parts
    const { clock } = this.env
    for (const page of pagesOf(sealed, limits.pageBytes)) {
      // A change that only a client holds has no effect yet, so a client asks again for a while.
      const dueMs = clock.now() + (roster.self?.role === 'client' ? timing.callMs : 0)
      let accepted: boolean[] | undefined
      do {
        const listed = await slicer.map(page, (record) => {
          const item = records.itemFor(record)
          return item ? [summaryOf(item)] : []
        })
        accepted = (await caller.call(node, announce, { summaries: compress(listed.flat()) })).body.accepted
      } while (!accepted && clock.now() < dueMs)
      if (!accepted || accepted.includes(false)) return false
    }
    return true
  }
}

function* pagesOf(sealed: Uint8Array[], mostBytes: number): Generator<Uint8Array[]> {
  let page: Uint8Array[] = []
  let bytes = 0
  for (const record of sealed) {
    if (page.length === limits.page || bytes >= mostBytes) {
      yield page
      page = []
      bytes = 0
    }
    page.push(record)
    bytes += record.length
  }
  if (page.length > 0) yield page
}
