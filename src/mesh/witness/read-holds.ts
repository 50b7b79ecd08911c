import type { NodeId } from '../../model/node.ts'
import type { StoredTree } from '../../store/tree.ts'
import type { Clock } from '../../util/clock.ts'

/** As long as a reader waits for a source that is cut off. */
const holdMs = 60_000

/** Keeps pruned lines on the disk while an export, which was told that the log starts before them, may yet read them. */
export class ReadHolds {
  /** For each log, until when each start that was given out is held. */
  private readonly holds = new Map<NodeId, Map<number, number>>()

  constructor(private readonly clock: Clock) {}

  /** A reader has been told where the log starts. */
  begin(node: NodeId, tree: StoredTree): void {
    this.holds.set(node, this.current(node).set(tree.first, this.clock.now() + holdMs))
  }

  /** A reader has come as far as `index`. */
  renew(node: NodeId, tree: StoredTree, index: number): void {
    const starts = this.current(node)
    const start = Math.max(...[...starts.keys()].filter((one) => one <= index))
    if (start >= 0 && (index < tree.first || start === tree.first)) starts.set(start, this.clock.now() + holdMs)
  }

  /** The first line that must stay. */
  lowest(node: NodeId): number {
    return Math.min(...this.current(node).keys())
  }

  private current(node: NodeId): Map<number, number> {
    const starts = this.holds.get(node) ?? new Map<number, number>()
    for (const [start, untilMs] of starts) if (untilMs <= this.clock.now()) starts.delete(start)
    if (starts.size === 0) this.holds.delete(node)
    return starts
  }
}
