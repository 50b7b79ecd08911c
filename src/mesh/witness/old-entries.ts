import { parseEntry } from '../../audit/entry.ts'
import { blockLines } from '../../store/log-rows.ts'
import { asBuffer } from '../../store/packing.ts'
import type { StoredTree } from '../../store/tree.ts'
import type { Clock } from '../../util/clock.ts'
import { TimeSlicer } from '../../util/time-slicer.ts'

/** An entry that is further ahead of this node's clock was dated by a wrong one. */
const aheadMs = 3_600_000

/** The beginning of a log that is older than some time. */
export interface OldPart {
  /** The index after it. */
  to: number
  /** Its first entry that is not itself about pruning, or infinity. */
  firstOrdinary: number
}

/** Finds how much of a log is old. Clocks step, so it reads every entry: a search could pass over a recent one. */
export class OldEntries {
  private readonly slicer: TimeSlicer
  /** So that a log whose pruning is held back is not read again each time. */
  private readonly found = new WeakMap<StoredTree, OldPart & { first: number; beforeMs: number }>()

  constructor(private readonly clock: Clock) {
    this.slicer = new TimeSlicer(clock)
  }

  /** An entry without a believable time is as old as the next one that has one. */
  async find(tree: StoredTree, size: number, beforeMs: number): Promise<OldPart> {
    const { first } = tree
    const last = this.found.get(tree)
    const isOfUse = last?.first === first && last.beforeMs <= beforeMs
    const part = { ...(isOfUse ? last : { to: first, firstOrdinary: Number.POSITIVE_INFINITY }), first, beforeMs }
    let index = part.to
    const readPage = (): boolean => {
      if (index >= size || tree.first !== first) return false
      for (const line of tree.page(index, Math.min(size, index + blockLines))) {
        const { timeMs, type } = this.dateOf(line)
        if (timeMs >= beforeMs) return false
        if (type !== 'log.pruned') part.firstOrdinary = Math.min(part.firstOrdinary, index)
        index++
        if (timeMs < beforeMs) part.to = index
      }
      return true
    }
    while (await this.slicer.run(readPage));
    this.found.set(tree, part)
    return part
  }

  /** How many of a mirror's earlier spans have ended before that time, or are followed by old entries. */
  async earlierSpans(tree: StoredTree, { to }: OldPart, beforeMs: number): Promise<number> {
    if (to > tree.first) return tree.earlier.length
    const areOld = await this.slicer.map(tree.earlier, ([, end]) => this.dateOf(tree.line(end - 1)).timeMs < beforeMs)
    return [...areOld, false].indexOf(false)
  }

  private dateOf(line: Uint8Array): { timeMs: number; type?: string } {
    const entry = parseEntry(asBuffer(line))
    const timeMs = Date.parse(entry?.time ?? '')
    return { timeMs: timeMs <= this.clock.wall() + aheadMs ? timeMs : Number.NaN, type: entry?.type }
  }
}
