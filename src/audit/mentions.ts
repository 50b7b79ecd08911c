import { hash } from 'node:crypto'
import type { NodeId } from '../model/node.ts'
import { LazyMap } from '../util/lazy-map.ts'
import { firstWhere } from '../util/search.ts'
import type { Entry } from './entry.ts'
import type { ExportRoster } from './roster.ts'

/** A node logs a record that it signs. These fields tell one from another, in whichever log. */
const signedEvents = new Map<string, string[]>([
  ['workload.applied', ['hash']],
  ['workload.deleted', ['uid']],
  ['owner.changed', ['record']],
  ['node.admitted', ['nodeId']],
  ['node.forgotten', ['nodeId']],
  ['token.created', ['tokenId']],
  ['secret.changed', ['secret', 'version']],
])

/** What a controller logs only on its host's report, that an instance has started or has ended. */
const started = new Set(['decision.placed', 'decision.adopted'])
const ended = new Set(['decision.ended', 'decision.unloaded', 'decision.refused'])

/** How far a controller's clock may be ahead of its host's. */
const skewMs = 5 * 60_000
const openKept = 100_000

/** Lists of plain numbers, which take 8 bytes each, since a long log has hundreds of thousands. */
interface Mentioned {
  /** In threes: the key of an event, the index of the entry that tells of it, and a time before it or else 0. */
  happened: number[]
  /** In twos: the key of a decision that has ended, and the index. */
  ended: number[]
}

/** What one log tells of other nodes' doings, and which of its own node's it holds. That shows a log that is stale. */
export class Mentions {
  private readonly mentioned = new LazyMap<NodeId, Mentioned>(() => ({ happened: [], ended: [] }))
  private readonly held: number[] = []
  private sorted?: Float64Array
  private readonly running = new Set<number>()
  private readonly madeAtMs = new Map<number, number>()
  /** When a pruned log begins. It may have had whatever came before that. */
  private prunedAtMs?: number

  constructor(
    private readonly members: ExportRoster,
    private readonly node: NodeId,
    private readonly first: number,
  ) {
    if (first > 0) this.prunedAtMs = Number.POSITIVE_INFINITY
  }

  take(entry: Entry): void {
    const { type, index, decision, nodeId, actor } = entry
    if (index === this.first && index > 0) this.prunedAtMs = Date.parse(entry.time)
    if (typeof decision !== 'string') {
      const fields = signedEvents.get(type)
      if (!fields || typeof actor?.id !== 'string') return
      const key = eventKey(entry, fields)
      this.held.push(key)
      if (this.isOther(actor.id)) this.mentioned.of(actor.id).happened.push(key, index, 0)
    } else if (type === 'place.accepted') {
      const key = keyOf(decision)
      this.held.push(key)
      this.running.add(key)
    } else if (type === 'place.refused' || entry.final) this.running.delete(keyOf(decision))
    else if (type.startsWith('decision.') && this.isOther(nodeId)) this.followDecision(entry, keyOf(decision), nodeId)
  }

  nodes(): NodeId[] {
    return [...this.mentioned.keys()]
  }

  /** The entries of this log that tell of something which the other node's log should hold, and does not. */
  lackedBy(other: Mentions): number[] {
    const { happened, ended } = this.mentioned.of(other.node)
    const lacked: number[] = []
    for (let at = 0; at < happened.length; at += 3) {
      const [key = 0, index = 0, afterMs = 0] = happened.slice(at, at + 3)
      const mayBePruned = other.prunedAtMs !== undefined && !(afterMs > other.prunedAtMs + skewMs)
      if (!mayBePruned && !other.holds(key)) lacked.push(index)
    }
    // Forgetting a host ends its decisions with no report.
    for (let at = 0; at < ended.length && !this.members.isOut(other.node); at += 2) {
      if (other.running.has(ended[at] as number)) lacked.push(ended[at + 1] as number)
    }
    return [...new Set(lacked)].sort((a, b) => a - b)
  }

  private followDecision({ type, index, time, exitCode }: Entry, key: number, host: NodeId): void {
    const mentioned = this.mentioned.of(host)
    if (type === 'decision.made' && this.madeAtMs.size < openKept) this.madeAtMs.set(key, Date.parse(time))
    // A short job may end before its start is reported.
    if (started.has(type) || typeof exitCode === 'number')
      mentioned.happened.push(key, index, this.madeAtMs.get(key) ?? 0)
    if (!ended.has(type)) return
    mentioned.ended.push(key, index)
    this.madeAtMs.delete(key)
  }

  private isOther(node: unknown): node is NodeId {
    return node !== this.node && typeof node === 'string' && this.members.has(node)
  }

  private holds(key: number): boolean {
    this.sorted ??= Float64Array.from(this.held).sort()
    const { sorted } = this
    return sorted[firstWhere(0, sorted.length, (at) => (sorted[at] as number) >= key)] === key
  }
}

function eventKey(entry: Entry, fields: string[]): number {
  if (entry.type === 'workload.applied' && typeof entry.hash === 'string') return keyOf(entry.hash)
  return keyOf(hash('sha256', JSON.stringify([entry.type, ...fields.map((name) => entry[name])]), 'hex'))
}

/** 52 bits of a random id or a hash. */
function keyOf(hex: string): number {
  return Number.parseInt(hex.slice(-13), 16) || 0
}
