import { Remembered } from '../catalog/remembered.ts'
import { withInstance } from '../model/fit.ts'
import { limits } from '../model/limits.ts'
import { isCombinationSlot } from '../model/matrix.ts'
import { type Load, noLoad } from '../model/node.ts'
import { udpOffset } from '../model/template.ts'
import type { Store } from '../store/store.ts'
import { type Index, type MemoryTable, orderedKey, type Table } from '../store/table.ts'
import type { Transaction } from '../store/transaction.ts'
import type { Clock } from '../util/clock.ts'
import { Emitter } from '../util/emitter.ts'
import { hasDevices, type Instance, owesHook } from './instance.ts'

/** What came with a `place`. */
export interface PlaceRequest {
  /** Its sealed header. */
  evidence: Uint8Array
  /** The sealed workload, until the instance is collected. */
  version?: Uint8Array
  previous: boolean
}

const resultKey = ({ uid, slot }: Instance): string =>
  isCombinationSlot(slot) ? `${uid}+/${slot}` : `${uid}/${orderedKey(Number(slot))}`

/**
 * Every decision that this host has heard of. Those that are live or have something left to do are in memory. The rest
 * stay on disk until they are pruned, so that a late or repeated request always gets the same outcome.
 */
export class Instances {
  readonly changed = new Emitter<[Instance]>()
  /** Within the commit in which one that was accepted has nothing left to do. */
  readonly retired = new Emitter<[Transaction, Instance]>()
  /** Within the commit in which one that was live ends. */
  readonly ended = new Emitter<[Transaction, Instance]>()
  /** The ids of those that were pruned while their `place` could still come. */
  readonly removed: Remembered<true>
  readonly placeRequests: Table<PlaceRequest>
  /** Without readiness, which `Hooks` adds, and with devices only counted. */
  load: Load = noLoad
  private readonly closed: Table<Instance>
  /** For each slot of a job, the last decision that ran here. */
  private readonly results: Table<string>
  private readonly byUid: Index<Instance>
  private readonly byHook: Index<Instance>
  private readonly byDevices: Index<Instance>

  constructor(
    clock: Clock,
    private readonly store: Store,
    private readonly active: MemoryTable<Instance>,
  ) {
    this.removed = new Remembered(clock)
    this.closed = store.table('closed-instance')
    this.placeRequests = store.table('papers')
    this.results = store.table('job-result')
    this.byUid = active.index(({ uid }) => uid)
    this.byHook = active.index(({ hook }) => (hook ? 'owed' : 'none'))
    this.byDevices = active.index((instance) => (hasDevices(instance) ? 'granted' : 'none'))
    for (const instance of this.live()) this.load = withInstance(this.load, instance.needs, 1)
  }

  find(id: string): Instance | undefined {
    return this.active.get(id) ?? this.closed.get(id)
  }

  /** For one that is known to be stored. */
  get(id: string): Instance {
    const instance = this.find(id)
    if (!instance) throw new Error(`instance ${id} is not stored`)
    return instance
  }

  all(): Instance[] {
    return this.active.values()
  }

  live(): Instance[] {
    return this.all().filter(({ phase }) => phase !== 'ended')
  }

  /** Numbered as in `Needs`. An `auto` port counts as TCP. */
  takenPorts(): Set<number> {
    const taken = this.live().flatMap(({ ports, needs }) => [
      ...needs.ports,
      ...Object.values(ports).filter((port) => !needs.ports.includes(port + udpOffset)),
    ])
    return new Set(taken)
  }

  of(uid: string): Instance[] {
    return this.byUid.get(uid)
  }

  owingHooks(): Instance[] {
    return this.byHook.get('owed')
  }

  /** Also those that have ended. */
  withDevices(): Instance[] {
    return this.byDevices.get('granted')
  }

  async resultsOf(uid: string, limit: number): Promise<string[]> {
    const rows = await this.results.scan({ prefix: `${uid}/`, reverse: true, limit })
    // Combinations have no order in which the ones that the asker has would come first, so all are listed.
    const combinations = await this.results.scan({ prefix: `${uid}+/`, limit: limits.combinationsPerJob })
    return [...rows, ...combinations].map(([, id]) => id)
  }

  /** Whether it is the last decision that ran here for its slot of a job. */
  isLastTry(instance: Instance): boolean {
    return instance.job && this.results.get(resultKey(instance)) === instance.id
  }

  async *closedPages(): AsyncGenerator<Instance[]> {
    for await (const rows of this.closed.pages()) yield rows.map(([, instance]) => instance)
  }

  /** For a closed one that is pruned. */
  remove(tx: Transaction, instance: Instance): void {
    if (this.isLastTry(instance)) this.results.delete(tx, resultKey(instance))
    this.closed.delete(tx, instance.id)
    this.placeRequests.delete(tx, instance.id)
    this.removed.set(instance.id, true)
  }

  /** Makes a change that the owner should hear of. */
  update(tx: Transaction, id: string, change: Partial<Instance>): Instance {
    const old = this.get(id)
    return this.put(tx, { ...old, ...change, seq: old.seq + 1 })
  }

  put(tx: Transaction, instance: Instance): Instance {
    const { id, phase, recorded, needs } = instance
    const old = this.active.get(id)
    const wasLive = old !== undefined && old.phase !== 'ended'
    const isLive = phase !== 'ended'
    if (isLive || !recorded || owesHook(instance)) this.active.put(tx, id, instance)
    else {
      this.active.delete(tx, id)
      this.closed.put(tx, id, { ...instance, closedAtMs: instance.closedAtMs ?? this.store.age() })
      if (old) this.retired.emit(tx, instance)
    }
    if (wasLive && !isLive) this.ended.emit(tx, instance)
    if (wasLive && !isLive && instance.job && instance.ran) this.results.put(tx, resultKey(instance), id)
    tx.after(() => {
      if (wasLive !== isLive) this.load = withInstance(this.load, needs, isLive ? 1 : -1)
      this.touch()
      this.changed.emit(instance)
    })
    return instance
  }

  /** Marks the load as newer than any that was sent. */
  touch(): void {
    this.load = { ...this.load, seq: this.load.seq + 1 }
  }
}
