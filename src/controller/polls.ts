import type { NodeId } from '../model/node.ts'
import type { Decision } from '../protocol/decision.ts'
import { type Epoch, sameEpoch } from '../protocol/epoch.ts'
import type { Store } from '../store/store.ts'
import { LazyMap } from '../util/lazy-map.ts'
import type { Answers, Survey } from './survey.ts'

/** One round of asking every node about a workload: an owner's census, or a stand-in's view of what runs. */
export interface Poll extends Answers {
  epoch: Epoch
  isStandIn: boolean
  /** How it asks: by itself, or with others. Absent until it has first asked. */
  way?: 'alone' | 'gathering' | Survey
  /** What a stand-in has been told. It stores none of it. */
  observed: Map<NodeId, Decision[]>
}

export function hasAnswered({ way, answered, named }: Poll, node: NodeId): boolean {
  if (typeof way !== 'object') return answered.has(node)
  return way.answered.has(node) && (!named.has(node) || answered.has(node))
}

/** The polls under way. They are in memory only: a census that a restart interrupts begins again. */
export class Polls {
  private readonly byUid = new Map<string, Poll>()
  /** For each node, the workloads of which it has told a stand-in anything. */
  private readonly toldOf = new LazyMap<NodeId, Set<string>>(() => new Set())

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
    this.end(uid)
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
    for (const node of this.byUid.get(uid)?.observed.keys() ?? []) this.toldOf.get(node)?.delete(uid)
    this.byUid.delete(uid)
  }

  /** Notes what the node has told a stand-in, in place of what it told before. */
  observe(uid: string, node: NodeId, decisions: Decision[]): void {
    this.get(uid)?.observed.set(node, decisions)
    this.toldOf.of(node).add(uid)
  }

  /** All that a stand-in has been told of the workload. */
  observedOf(uid: string): Decision[] {
    return [...(this.get(uid)?.observed.values() ?? [])].flat()
  }

  /** All that the node has told this one as a stand-in. */
  observedOn(node: NodeId): Decision[] {
    return [...(this.toldOf.get(node) ?? [])].flatMap((uid) => this.get(uid)?.observed.get(node) ?? [])
  }

  isStandingIn(): boolean {
    for (const { isStandIn } of this.byUid.values()) if (isStandIn) return true
    return false
  }
}
