import type { NodeId } from '../../model/node.ts'
import type { Store } from '../../store/store.ts'
import type { Table } from '../../store/table.ts'

const table = 'offered'
/** The two ends of the last page, and of one before it whose call may still be on its way. */
const sizesKept = 4

/**
 * The sizes at which each witness may hold this node's log. A witness cosigns only what is shown to have grown from its
 * last checkpoint, so pruning keeps the hashes that show that for each of these.
 */
export class OfferedSizes {
  private readonly rows: Table<number[]>
  private readonly known = new Map<NodeId, number[]>()

  constructor(private readonly store: Store) {
    this.rows = store.table(table)
  }

  /** Nothing if the witness has never answered this release. */
  of(witness: NodeId): number[] | undefined {
    return this.known.get(witness) ?? this.rows.get(witness)
  }

  /** Resolves once they are on disk. A node whose disk fails is still witnessed, and writes them when it can. */
  async note(witness: NodeId, sizes: number[]): Promise<void> {
    const before = this.of(witness) ?? []
    if (sizes.every((size) => before.includes(size))) return
    const all = [...new Set([...before.filter((size) => !sizes.includes(size)), ...sizes])].slice(-sizesKept)
    this.known.set(witness, all)
    this.store.putWithNextBatch(table, witness, all)
    this.store.touch()
    await this.store.synced().catch(() => undefined)
  }
}
