import type { Roster } from '../../mesh/roster.ts'
import type { NodeId } from '../../model/node.ts'
import type { VolumeView } from '../../model/transfers.ts'
import { type Move, volumesOf } from '../../model/volume-move.ts'
import { isOver, mayWrite, type Phase } from '../../protocol/handover.ts'
import type { Store } from '../../store/store.ts'
import type { MemoryTable, Table } from '../../store/table.ts'
import type { Transaction } from '../../store/transaction.ts'

export interface StoredMove {
  move: Move
  phase: Phase
  /** On the target: the digest of each volume that has been copied and checked, or '' if the source had none. */
  digests?: Record<string, string>
  /** On the target: the volumes whose old copies make way. */
  displaced?: string[]
}

/** What a host has stored of moves, and so which of its volumes may be used. */
export class VolumeStates {
  /** The volumes that are being deleted, seeded or replaced. An instance that has one waits for that. */
  readonly busy = new Map<string, Promise<unknown>>()
  /** By name, the node that each went to. */
  readonly oldCopies: Table<NodeId>
  /** Kept for good, so that a late step cannot begin a move again. */
  private readonly closed: Table<Phase>
  /** By uid, the node on which a workload is made anew. A `place` may come before the tombstone does. */
  private readonly movedWorkloads: Table<NodeId>

  static async open({ store, roster }: { store: Store; roster: Roster }): Promise<VolumeStates> {
    return new VolumeStates(store, roster, await store.memoryTable('volume-move'))
  }

  private constructor(
    store: Store,
    private readonly roster: Roster,
    readonly moves: MemoryTable<StoredMove>,
  ) {
    this.oldCopies = store.table('old-volume')
    this.closed = store.table('closed-move')
    this.movedWorkloads = store.table('moved-workload')
  }

  phaseOf(id: string): Phase | undefined {
    return this.moves.get(id)?.phase ?? this.closed.get(id)
  }

  moveOf(volume: string): StoredMove | undefined {
    return this.moves.values().find(({ move }) => move.volumes.some(({ name }) => name === volume))
  }

  /** Whether an unfinished move has the workload. */
  isMoving(uid: string): boolean {
    return this.moves.values().some(({ move }) => move.workloads.some((workload) => workload.uid === uid))
  }

  put(tx: Transaction, stored: StoredMove): void {
    const { move, phase } = stored
    if (isOver(phase)) {
      this.moves.delete(tx, move.id)
      this.closed.put(tx, move.id, phase)
    } else this.moves.put(tx, move.id, stored)
    for (const { uid } of move.workloads) {
      if (phase === 'frozen') this.movedWorkloads.put(tx, uid, move.to)
      if (phase === 'cancelled' && this.movedWorkloads.get(uid) === move.to) this.movedWorkloads.delete(tx, uid)
    }
  }

  /** Marks the volume as busy until the work has ended. */
  async occupy<T>(name: string, work: () => Promise<T>): Promise<T> {
    const working = work().finally(() => this.busy.delete(name))
    this.busy.set(name, working)
    return working
  }

  /** Why an instance of that workload, with these volumes, may not be placed here. */
  whyRefuse(uid: string, volumes: string[]): string | undefined {
    const closed = volumes.find((name) => !mayWrite(this.moveOf(name)?.phase, this.oldCopies.get(name) !== undefined))
    if (closed !== undefined) return this.explain(closed)
    const to = this.movedWorkloads.get(uid)
    return to && `it is being moved to ${this.roster.nameOf(to)} with its app's volumes. See: berth volume list`
  }

  /** What keeps a volume from being changed, if anything. */
  explain(name: string): string | undefined {
    const move = this.moveOf(name)?.move
    const wentTo = this.oldCopies.get(name)
    if (!move) return wentTo && `the volume "${name}" was moved to ${this.roster.nameOf(wentTo)}`
    const [from, to] = [move.from, move.to].map((node) => this.roster.nameOf(node))
    const remedy = `If that has stopped, go on with: berth volume move ${name} --to ${to}`
    return `the volume "${name}" is being moved from ${from} to ${to}. ${remedy}`
  }

  view(name: string): Pick<VolumeView, 'state' | 'otherNode'> {
    const { roster } = this
    const move = this.moveOf(name)?.move
    if (move?.to === roster.thisNode.id) return { state: 'arriving', otherNode: roster.nameOf(move.from) }
    const to = move?.to ?? this.oldCopies.get(name)
    return to ? { state: move ? 'leaving' : 'moved', otherNode: roster.nameOf(to) } : {}
  }

  /** Those of unfinished moves, which may have no folder yet. */
  moving(): string[] {
    return this.moves.values().flatMap(({ move }) => volumesOf(move))
  }
}
