import type { NodeId } from '../model/node.ts'
import type { Decision } from '../protocol/decision.ts'
import { type Epoch, sameEpoch } from '../protocol/epoch.ts'
import type { Store } from '../store/store.ts'
import type { Survey } from './surveys.ts'

/** One round of asking every node about a workload: an owner's census, or a stand-in's view of what runs. */
export interface Poll {
  epoch: Epoch
  isStandIn: boolean
  /** How it asks: by itself, or with others. Absent until it has first asked. */
  way?: 'alone' | 'gathering' | Survey
  /** The nodes whose answer about this workload has counted. */
  answered: Set<NodeId>
  /** The nodes that have named it in their answer to the survey. */
  named: Set<NodeId>
  /** What a stand-in has been told. It stores none of it. */
  observed: Map<NodeId, Decision[]>
}

export function hasAnswered({ way, answered, named }: Poll, node: NodeId): boolean {
  return typeof way === 'object' && way.answered.has(node) && !named.has(node) ? true : answered.has(node)
}

/** The polls under way. They are in memory only: a census that a restart interrupts begins again. */
export class Polls {
  private readonly byUid = new Map<string, Poll>()

  constructor(private readonly store: Store) {}

  /** A poll ends with its epoch. */
  get(uid: string): Poll | undefined {
    const poll = this.byUid.get(uid)
    return poll && sameEpoch(poll.epoch, this.store.epoch(uid)) ? poll : undefined
  }

  /** Or goes on with the one that is under way. */
  start(uid: string, isStandIn: boolean): Poll {
    const known = this.get(uid)
    if (known?.isStandIn === isStandIn) return known
    const poll: Poll = {
      epoch: this.store.epoch(uid),
      isStandIn,
      answered: new Set(),
      named: new Set(),
      observed: new Map(),
    }
    this.byUid.set(uid, poll)
    return poll
  }

  end(uid: string): void {
    this.byUid.delete(uid)
  }

  /** All that a stand-in has been told of the workload. */
  observedOf(uid: string): Decision[] {
    return [...(this.get(uid)?.observed.values() ?? [])].flat()
  }

  /** All that the node has told this one as a stand-in. */
  observedOn(node: NodeId): Decision[] {
    return [...this.byUid].flatMap(([uid, { observed }]) =>
      observed.get(node)?.length && this.get(uid) ? (observed.get(node) ?? []) : [],
    )
  }

  isStandingIn(): boolean {
    for (const { isStandIn } of this.byUid.values()) if (isStandIn) return true
    return false
  }
}
