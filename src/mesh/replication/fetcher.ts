import { limits, timing } from '../../model/limits.ts'
import type { NodeId } from '../../model/node.ts'
import { Cache } from '../../util/cache.ts'
import { pause } from '../../util/clock.ts'
import { BerthError } from '../../util/errors.ts'
import type { TimeSlicer } from '../../util/time-slicer.ts'
import { decompress } from '../../wire/compression.ts'
import { fetchRecords, piecesSchema, type Summary } from '../../wire/replicating.ts'
import type { Caller } from '../caller.ts'
import type { PageSizer } from '../page-sizer.ts'
import { shortHash } from '../records.ts'
import type { Roster } from '../roster.ts'
import type { Cursors } from './cursors.ts'
import type { Merger } from './merger.ts'
import { type NearerPeerParts, NearerPeerWaits } from './nearer-peer.ts'

/** A shorter transfer is over before a wait could save anything. */
const longTransferMs = 4000

/** `held`: this node has the record or one that beats it. `gone`: the source has replaced or removed it since. */
export type Outcome = 'held' | 'refused' | 'gone'

interface FetcherParts extends NearerPeerParts {
  roster: Pick<Roster, 'member' | 'peers' | 'self'>
  caller: Caller
  cursors: Pick<Cursors, 'get' | 'pin'>
  merger: Merger
  sizer: PageSizer
  slicer: TimeSlicer
}

/** The beginning of a record that did not fit in a page, and when and from where the last of it came. */
interface Beginning {
  bytes: Uint8Array
  atMs: number
  source: NodeId
}

/** Fetches the records that this node lacks, each once, however many nodes list it and however often a link breaks. */
export class Fetcher {
  /** The records that are on their way, by `keyOf`. */
  private readonly inFlight = new Map<string, { source: NodeId; ended: Promise<unknown> }>()
  /** By `keyOf`. */
  private readonly partial = new Cache<string, Beginning>(limits.partialRecords)
  /** Hashes of work records that were merged, whether or not they won. Peers that lag go on listing the losers. */
  private readonly merged = new Cache<string, true>(16 * limits.page)

  constructor(private readonly parts: FetcherParts) {}

  /** Merges them in the order given, since a record may depend on one before it. */
  async obtain(source: NodeId, summaries: Summary[]): Promise<Outcome[]> {
    const outcomes = new Map<Summary, Outcome>()
    const waits = new NearerPeerWaits(this.parts, source)
    const open = (): Summary[] => summaries.filter((summary) => !outcomes.has(summary))
    while (outcomes.size < summaries.length) {
      await this.parts.slicer.map(open(), (summary) => {
        const outcome = this.withoutFetching(source, summary)
        if (outcome) outcomes.set(summary, outcome)
      })
      const wanted = open()
      const [first] = wanted
      // Another fetch may have ended during the look-ups.
      if (!first || this.withoutFetching(source, first)) continue
      if (this.leavesToOthers(source, first, waits)) {
        await pause(this.parts.clock, timing.heartbeatMs)
        continue
      }
      const isTaken = ({ hash }: Summary): Promise<unknown> | undefined =>
        this.inFlight.get(this.keyOf(source, hash))?.ended
      const end = wanted.findIndex((summary) => summary.feed !== first.feed || isTaken(summary))
      await (isTaken(first) ?? this.fetchAlone(source, end < 0 ? wanted : wanted.slice(0, end), outcomes))
    }
    return summaries.map((summary) => outcomes.get(summary) ?? 'refused')
  }

  private withoutFetching(source: NodeId, { path, hash, size }: Summary): Outcome | undefined {
    const { records, merger, cursors } = this.parts
    const held = records.item(path)?.sealed
    if (this.merged.get(hash) || (held?.length === size && shortHash(held) === hash)) return 'held'
    if (merger.isSetAside(hash)) return 'refused'
    if (size <= limits.recordBytes) return undefined
    // A later release may take longer records.
    cursors.pin(source)
    return 'refused'
  }

  /** Whether a long record is better had from another peer, which is nearer or is sending it already. */
  private leavesToOthers(source: NodeId, summary: Summary, waits: NearerPeerWaits): boolean {
    const { clock, roster } = this.parts
    const transferMs = this.transferMs(source, summary)
    if (transferMs < longTransferMs) return false
    if (roster.member(source)?.role === 'peer') return waits.shouldWait(summary, transferMs)
    const begun = this.partial.get(summary.hash)
    const isBetweenPages = begun && clock.now() - begun.atMs < timing.heartbeatMs
    const peer = (this.inFlight.get(summary.hash) ?? (isBetweenPages ? begun : undefined))?.source
    // Two fetches on one line would each take twice as long.
    return peer !== undefined && this.transferMs(peer, summary) < 2 * transferMs
  }

  /** How long the rest of the record would take to come. */
  private transferMs(source: NodeId, { hash, size }: Summary): number {
    const bytesLeft = size - (this.partial.get(this.keyOf(source, hash))?.bytes.length ?? 0)
    return (1000 * bytesLeft) / (this.parts.links.quality(source)?.bytesPerSecond ?? Number.POSITIVE_INFINITY)
  }

  private async fetchAlone(source: NodeId, wanted: Summary[], outcomes: Map<Summary, Outcome>): Promise<void> {
    const keys = wanted.map(({ hash }) => this.keyOf(source, hash))
    const fetching = this.fetchPage(source, wanted, outcomes).finally(() => {
      for (const key of keys) this.inFlight.delete(key)
    })
    const ended = fetching.catch(() => undefined)
    for (const key of keys) this.inFlight.set(key, { source, ended })
    await fetching
  }

  private async fetchPage(source: NodeId, wanted: Summary[], outcomes: Map<Summary, Outcome>): Promise<void> {
    const { clock, caller, sizer, slicer, merger } = this.parts
    const { feed, hash } = wanted[0] as Summary
    const begun = this.partial.get(this.keyOf(source, hash))?.bytes ?? new Uint8Array()
    const request = { feed, seqs: wanted.map(({ seq }) => seq), offset: begun.length, bytes: sizer.bytesFor(source) }
    const { body } = await sizer.timed(
      source,
      () => caller.call(source, fetchRecords, request),
      (reply) => reply.body.pieces.length,
    )
    const pieces = decompress(body.pieces, piecesSchema)
    if (pieces.length === 0 || pieces.length > wanted.length) throw mismatch()
    await slicer.map(pieces, (piece, at) => {
      const summary = wanted[at] as Summary
      if (piece.length === 0) return void outcomes.set(summary, 'gone')
      const key = this.keyOf(source, summary.hash)
      const sealed = Buffer.concat(at === 0 ? [begun, piece] : [piece])
      if (sealed.length < summary.size && at === pieces.length - 1)
        return void this.partial.set(key, { bytes: sealed, atMs: clock.now(), source })
      this.partial.delete(key)
      if (shortHash(sealed) !== summary.hash) throw mismatch()
      const isHeld = merger.merge(sealed, source)
      if (isHeld && feed === 'work') this.merged.set(summary.hash, true)
      outcomes.set(summary, isHeld ? 'held' : 'refused')
    })
  }

  /** Only peers share a fetch. Any other member could list a hash and then stall, or send a false beginning. */
  private keyOf(source: NodeId, hash: string): string {
    return this.parts.roster.member(source)?.role === 'peer' ? hash : `${source}/${hash}`
  }
}

function mismatch(): BerthError {
  return new BerthError('malformed', 'the records are not those that were listed')
}
