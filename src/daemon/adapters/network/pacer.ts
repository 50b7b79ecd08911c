import { limits } from '../../../model/limits.ts'
import type { Cancel, Clock } from '../../../util/clock.ts'
import { Flight } from './flight.ts'

/** A lane of frames or a stream. */
export interface Source {
  /** Whether it has bytes, and somewhere to write them. When that turns true it calls `Pacer.wake`. */
  readonly isReady: boolean
  /** Writes at most that many bytes, and returns how many it wrote. */
  sendPiece(maxBytes: number): number
}

/** The order in which sources are served. Those of one rank take turns. */
export type Rank = 'control' | 'large-control' | 'bulk'

export type PacerClock = Pick<Clock, 'now' | 'wall' | 'after'>

/** Decides whose bytes leave next on a connection, and when. They wait here, where others can still overtake them. */
export class Pacer {
  readonly flight: Flight = new Flight()
  private readonly ready: Record<Rank, Set<Source>> = {
    control: new Set(),
    'large-control': new Set(),
    bulk: new Set(),
  }
  /** How many pieces of large control frames have left while bulk was waiting. */
  private piecesBeforeBulk: number = 0
  private running: boolean = false
  private cancelTimer: Cancel | undefined

  constructor(
    private readonly clock: PacerClock,
    private readonly sendProbe: () => void,
  ) {}

  wake(source: Source, rank: Rank): void {
    if (!source.isReady) return
    this.ready[rank].add(source)
    this.run()
  }

  probe(): void {
    this.flight.probe(this.clock.now())
    this.sendProbe()
  }

  acknowledge(probes: number): void {
    this.flight.acknowledge(probes, this.clock.now())
    this.run()
  }

  /** Forgets a source that will never be ready again. */
  remove(source: Source): void {
    for (const sources of Object.values(this.ready)) sources.delete(source)
  }

  stop(): void {
    for (const sources of Object.values(this.ready)) sources.clear()
    this.cancelTimer?.()
  }

  private run(): void {
    // A stream that has written one chunk is given the next at once, and wakes this from within.
    if (this.running) return
    this.running = true
    try {
      this.flight.advance(this.clock.now(), this.clock.wall())
      for (let rank = this.nextRank(); rank; rank = this.nextRank()) this.serve(rank)
      if (Object.values(this.ready).some((sources) => sources.size > 0)) return
      if (this.flight.needsProbe(true)) this.probe()
      if (this.flight.isEmpty) this.flight.rate.end()
    } finally {
      this.running = false
    }
  }

  private nextRank(): Rank | undefined {
    const { ready, flight, clock } = this
    if (ready.control.size > 0) return flight.admitsControl ? 'control' : undefined
    const isBulksTurn = ready.bulk.size > 0 && this.piecesBeforeBulk >= limits.controlPiecesInARow
    const rank = ready['large-control'].size > 0 && !isBulksTurn ? 'large-control' : 'bulk'
    if (ready[rank].size === 0) return undefined
    const waitMs = flight.waitMs(clock.now())
    if (waitMs === 0) return rank
    this.cancelTimer?.()
    if (Number.isFinite(waitMs)) this.cancelTimer = clock.after(waitMs, () => this.run())
    return undefined
  }

  private serve(rank: Rank): void {
    const { flight } = this
    const sources = this.ready[rank]
    const [source] = sources
    if (!source) return
    sources.delete(source)
    if (rank === 'bulk') this.piecesBeforeBulk = 0
    else if (rank === 'large-control' && this.ready.bulk.size > 0) this.piecesBeforeBulk++
    if (source.isReady) flight.add(source.sendPiece(flight.pieceBytes), rank === 'control', this.clock.now())
    if (source.isReady) sources.add(source)
    if (flight.needsProbe(false)) this.probe()
  }
}
