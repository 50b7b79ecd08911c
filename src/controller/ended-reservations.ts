import { type Demand, overlapMs, type ShortId } from '../scheduler/reservations.ts'
import type { Store } from '../store/store.ts'

/** The nodes on which a reservation has ended so lately that the other peers may not have acted on that yet. */
export class EndedReservations {
  /** In the order of their ends. */
  private readonly endedAtMs = new Map<ShortId, number>()
  private reported = new Map<string, Demand['reservations']>()

  constructor(private readonly store: Pick<Store, 'age'>) {}

  has(node: ShortId): boolean {
    return this.store.age() - (this.endedAtMs.get(node) ?? Number.NEGATIVE_INFINITY) < overlapMs
  }

  /** For one line's reservations, before and after a change. Returns whether any has ended. */
  note(before: Demand['reservations'] | undefined, after: Demand['reservations'] | undefined): boolean {
    const ended = [...(before?.keys() ?? [])].filter((node) => !after?.has(node))
    for (const node of ended) {
      this.endedAtMs.delete(node)
      this.endedAtMs.set(node, this.store.age())
    }
    for (const node of this.endedAtMs.keys()) {
      if (this.has(node)) break
      this.endedAtMs.delete(node)
    }
    return ended.length > 0
  }

  /** For all the lines that the other peers report now. */
  noteReported(demands: Demand[]): void {
    const now = new Map(demands.map(({ uid, reservations }) => [uid, reservations]))
    for (const [uid, before] of this.reported) this.note(before, now.get(uid))
    this.reported = now
  }
}
