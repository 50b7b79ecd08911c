import { signHead } from '../../audit/checkpoint.ts'
import type { Position } from '../../model/report.ts'
import type { Log, RunPosition } from '../../store/log.ts'
import { Cache } from '../../util/cache.ts'
import type { Head, PositionProof } from '../../wire/heads.ts'
import type { MessageSigner } from '../../wire/signing.ts'

/** What this node signs about its own log. None of it reaches past what is synced, so no crash can take it back. */
export class Checkpoints {
  /** Every witness is sent the same ones. */
  private readonly signed = new Cache<number, Head>(8)

  constructor(
    private readonly log: Log,
    private readonly messageSigner: MessageSigner,
  ) {}

  latest(): Head {
    return this.at(this.log.size)
  }

  at(size: number): Head {
    if (size > this.log.size) throw new Error('a checkpoint may cover only synced entries')
    const { identity, mesh } = this.messageSigner
    return (
      this.signed.get(size) ?? this.signed.set(size, signHead(identity, mesh, { size, root: this.log.tree.root(size) }))
    )
  }

  /** Whether the log holds that entry, or did until it was pruned. */
  holds(position: RunPosition): boolean {
    const { size, tree } = this.log
    const { index, hash } = position
    return index < size && (index >= tree.first ? tree.leaf(index) === hash : this.log.hadEntry(position))
  }

  /** For an entry that it holds. Nothing while the pruning of that entry is not synced. */
  prove({ index }: Position): PositionProof | undefined {
    const { size, tree, lastPruning = size } = this.log
    if (index >= tree.first) return { index, head: this.latest(), proof: tree.inclusion(index, size) }
    if (lastPruning >= size) return undefined
    return { index, head: this.latest(), proof: tree.inclusion(lastPruning, size), pruning: tree.line(lastPruning) }
  }

  /** Whether that is certainly not a checkpoint of this log. Of a part that is pruned it may be unable to tell. */
  contradicts({ size, root }: Head): boolean {
    const { tree } = this.log
    return size > this.log.size || (tree.reaches(size) && tree.root(size) !== root)
  }
}
