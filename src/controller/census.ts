import type { Roster } from '../mesh/roster.ts'
import type { Member, NodeId } from '../model/node.ts'
import type { Origin, Workload } from '../model/workload.ts'
import {
  afterCensus,
  afterSeeing,
  type Custody,
  censusNodes,
  custodyIn,
  forgetEndsCustody,
  needsCensus,
} from '../protocol/custody.ts'
import type { Store } from '../store/store.ts'
import type { FencedTable } from '../store/table.ts'
import type { FencedTransaction } from '../store/transaction.ts'
import type { Poll, Polls } from './polls.ts'

export interface CensusParts {
  store: Store
  roster: Roster
  polls: Polls
}

/** Drives `protocol/custody.ts`: stores each workload's custody, and holds the census that earns it. */
export class Census {
  private readonly table: FencedTable<Custody>
  /** The census of every workload without `nodes` asks the same, and a takeover begins thousands. */
  private readonly everyHost = new WeakMap<Member[], NodeId[]>()

  constructor(private readonly parts: CensusParts) {
    this.table = parts.store.fencedTable('custody')
  }

  custodyOf(uid: string): Custody {
    return custodyIn(this.parts.store.epoch(uid), this.table.get(uid))
  }

  /** Starts, continues or completes the poll that the workload needs, and returns the nodes that have yet to answer. */
  advance({ uid, origin }: Workload, isStandIn: boolean): NodeId[] {
    const { store, roster, polls } = this.parts
    const custody = this.custodyOf(uid)
    if (!isStandIn && !needsCensus(custody)) {
      polls.end(uid)
      return []
    }
    const poll = polls.start(uid, isStandIn)
    const awaited =
      typeof poll.way === 'object' ? poll.way.awaitedBy(poll, roster) : this.unanswered(origin, custody, poll)
    if (!isStandIn && awaited.length === 0) {
      store.commitUnder({ uid, epoch: custody.epoch }, (tx) => this.table.put(tx, afterCensus(custody)))
      polls.end(uid)
    }
    return awaited
  }

  /** For the slots of live decisions in an answer to this epoch's own `status`. */
  see(tx: FencedTransaction, slots: string[]): void {
    const custody = this.custodyOf(tx.fence.uid)
    const next = afterSeeing(custody, slots)
    if (next !== custody) this.table.put(tx, next)
  }

  endCustody(tx: FencedTransaction, slot: string): void {
    const { uid } = tx.fence
    this.table.put(tx, forgetEndsCustody(this.custodyOf(uid), slot))
    // Answers from before the forget do not count for the new census.
    tx.after(() => this.parts.polls.end(uid))
  }

  drop(tx: FencedTransaction): void {
    this.table.delete(tx)
  }

  private unanswered(origin: Origin, custody: Custody, { answered }: Poll): NodeId[] {
    const { roster } = this.parts
    const { hosts } = roster
    const asked = (origin.nodes ? undefined : this.everyHost.get(hosts)) ?? censusNodes(origin, custody, roster)
    if (!origin.nodes) this.everyHost.set(hosts, asked)
    return answered.size === 0 ? asked : asked.filter((node) => !answered.has(node))
  }
}
