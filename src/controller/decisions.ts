import type { Roster } from '../mesh/roster.ts'
import { limits } from '../model/limits.ts'
import { labelFor } from '../model/matrix.ts'
import type { NodeId } from '../model/node.ts'
import { checkTransition, type Decision, isClosed, type OpenState } from '../protocol/decision.ts'
import { sameEpoch } from '../protocol/epoch.ts'
import { invariant } from '../protocol/invariant.ts'
import type { Store } from '../store/store.ts'
import { type Index, type MemoryTable, orderedKey, type Table } from '../store/table.ts'
import type { FencedTransaction, Transaction } from '../store/transaction.ts'
import { Emitter } from '../util/emitter.ts'

export interface DecisionsParts {
  store: Store
  roster: Roster
}

function isUnreported({ state, report }: Decision): boolean {
  return !report && (state === 'sent' || state === 'unsettled')
}

/** The table of this controller's decisions. `Transitions` says how they change; each change of state is one log entry. */
export class Decisions {
  readonly changed = new Emitter<[Decision]>()
  /** One no longer counts among the node's `unreported`. */
  readonly reported = new Emitter<[NodeId]>()
  /** Within the commit in which one is made or found. */
  readonly opened = new Emitter<[Transaction, Decision]>()
  private readonly roster: Roster
  private readonly closed: Table<Decision>
  /** Closed decisions in the order of their closing: under `*` all, and under each name its own. */
  private readonly history: Table<string>
  private readonly byUid: Index<Decision>
  private readonly byNode: Index<Decision>
  private readonly byState: Index<Decision>

  constructor(
    { store, roster }: DecisionsParts,
    private readonly open: MemoryTable<Decision>,
  ) {
    this.roster = roster
    this.closed = store.table('closed-decision')
    this.history = store.table('history')
    this.byUid = open.index(({ uid }) => uid)
    this.byNode = open.index(({ node }) => node)
    this.byState = open.index(({ node, state, report }) => `${state} ${report ? 'reported' : 'unreported'} ${node}`)
  }

  /** An open one. */
  get(id: string): Decision | undefined {
    return this.open.get(id)
  }

  /** Open or closed. */
  find(id: string): Decision | undefined {
    return this.open.get(id) ?? this.closed.get(id)
  }

  all(): Decision[] {
    return this.open.values()
  }

  of(uid: string): Decision[] {
    return this.byUid.get(uid)
  }

  on(node: NodeId): Decision[] {
    return this.byNode.get(node)
  }

  nodes(): NodeId[] {
    return this.byNode.keys()
  }

  inState(state: OpenState, node: NodeId): Decision[] {
    return [...this.byState.get(`${state} unreported ${node}`), ...this.byState.get(`${state} reported ${node}`)]
  }

  /** Those that may be missing from the node's last report of its load. */
  unreported(node: NodeId): Decision[] {
    return [...this.byState.get(`sent unreported ${node}`), ...this.byState.get(`unsettled unreported ${node}`)]
  }

  /** The latest closed ones, of one name or of all, oldest first. */
  async recentIds(workload = '*'): Promise<string[]> {
    const rows = await this.history.scan({ prefix: `${workload}/`, reverse: true, limit: limits.decisionHistory })
    return rows.reverse().map(([, id]) => id)
  }

  /** The ids of those that were closed before that entry of the log, in pages. */
  async *closedBefore(index: number): AsyncGenerator<string[]> {
    for await (const rows of this.history.pages('*/')) {
      const ids = rows.flatMap(([key, id]) => (key < `*/${orderedKey(index)}` ? [id] : []))
      yield ids
      if (ids.length < rows.length) return
    }
  }

  /** For a closed one that is pruned. */
  remove(tx: Transaction, { id, workload, entry }: Decision): void {
    this.closed.delete(tx, id)
    for (const name of ['*', workload]) this.history.delete(tx, `${name}/${orderedKey(entry.index)}`)
  }

  /** The one way to store a decision. `details` go into its log entry, if its state has changed. */
  write(tx: FencedTransaction, next: Omit<Decision, 'entry'>, details: object): Decision {
    const old = this.find(next.id)
    checkTransition(old?.state, next.state)
    invariant(next.uid === tx.fence.uid && sameEpoch(next.epoch, tx.fence.epoch), 'a decision is under another fence')
    const type = next.state === 'sent' ? 'decision.made' : (`decision.${next.state}` as const)
    const entry = old?.state === next.state ? old.entry : tx.log({ type, ...this.subjectOf(next), ...details })
    const decision = { ...next, entry }
    if (old && !isUnreported(decision)) this.noteReported(tx, old)
    if (isClosed(decision.state)) this.archive(tx, decision)
    else this.open.put(tx, decision.id, decision)
    tx.after(() => this.changed.emit(decision))
    if (!old) this.opened.emit(tx, decision)
    return decision
  }

  /** A deposed owner closes nothing. It leaves its open decisions to its successor, which finds them on their hosts. */
  abandon(tx: Transaction, uid: string): void {
    for (const decision of this.of(uid)) {
      this.noteReported(tx, decision)
      this.open.delete(tx, decision.id)
    }
  }

  private archive(tx: Transaction, decision: Decision): void {
    const { id, workload, entry } = decision
    this.open.delete(tx, id)
    this.closed.put(tx, id, decision)
    for (const name of ['*', workload]) this.history.put(tx, `${name}/${orderedKey(entry.index)}`, id)
  }

  private noteReported(tx: Transaction, old: Decision): void {
    if (isUnreported(old)) tx.after(() => this.reported.emit(old.node))
  }

  private subjectOf(decision: Omit<Decision, 'entry'>): object {
    const { workload, uid, id, slot, node, epoch, job } = decision
    const { roster } = this
    const target = {
      node: roster.nameOf(node),
      nodeId: node,
      epoch: epoch.counter,
      try: job ? decision.try : undefined,
    }
    return {
      workload,
      uid,
      decision: id,
      actor: roster.actor(roster.thisNode.id),
      slot,
      ...labelFor(decision),
      ...target,
    }
  }
}
