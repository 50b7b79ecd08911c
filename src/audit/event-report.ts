import { describeChange } from '../model/change-text.ts'
import { actorName, asText, describeEntry } from './describe.ts'
import type { Entry } from './entry.ts'
import { hasActor, hasNode, overlaps, type ReportFilter } from './report-filter.ts'
import { type AuthorProof, type Authors, authorClaimIn, SpecHistory } from './spec-history.ts'

export type EventKind = 'changes' | 'access' | 'members'

/** One thing that somebody did. The time is by the clock of the node whose log it is taken from. */
export interface ReportedEvent {
  time: string
  /** The log, and the entry's index in it. */
  node: string
  index: number
  type: string
  actor: string
  workload: string
  text: string
  /** These three are of a workload's generation. */
  author: string
  authorProof: AuthorProof | null
  diff: string[]
}

export const eventFields: (keyof ReportedEvent)[] = ['time', 'node', 'index', 'type', 'actor', 'workload', 'text']
export const changeFields: (keyof ReportedEvent)[] = [...eventFields, 'author', 'authorProof', 'diff']

const patterns: Record<EventKind, RegExp> = {
  changes:
    /^(workload\.(applied|superseded|deleted)|(secret|quota|device)\.changed|volume\.(deleted|imported|frozen|done|cancelled))$/,
  access: /^(access\.granted|exec\.\w+|secret\.delivered|volume\.exported|(requests|strangers)\.refused)$/,
  members: /^((node|invite|token)\.\w+|log\.(forked|pruned))$/,
}

/** For an event that several nodes log, what tells it from the others of its type. */
const identities: Partial<Record<string, (entry: Entry) => unknown[] | undefined>> = {
  'workload.applied': (e) => [e.uid, e.hash],
  'workload.superseded': (e) => [e.uid, e.hash],
  'workload.deleted': (e) => [e.uid],
  'secret.changed': (e) => [e.secret, e.version, e.change, e.actor, e.readers],
  'quota.changed': (e) => [e.prefix, e.seq, e.actor],
  'volume.done': (e) => [e.move],
  'volume.cancelled': (e) => [e.move],
  'invite.revoked': (e) => [e.invite],
  'token.created': (e) => [e.tokenId],
  'token.revoked': (e) => [e.tokenId],
  'node.admitted': (e) => [e.nodeId, e.actor?.id],
  'node.flagged': (e) => [e.nodeId, e.reason],
  'node.changed': (e) => (e.seq === undefined ? undefined : [e.nodeId, e.seq, e.actor]),
  'node.accepted': (e) => [e.nodeId],
  'node.forgotten': (e) => [e.nodeId],
  'log.forked': (e) => [e.nodeId],
}

interface Found {
  entry: Entry
  log: string
  isActors: boolean
}

/** The changes, the accesses or the events of membership in an export, each once. */
export class Events {
  private readonly found = new Map<string, Found>()
  private readonly history = new SpecHistory()

  constructor(
    private readonly kind: EventKind,
    private readonly filter: ReportFilter,
  ) {}

  take(entry: Entry, log: { name: string; node: string }): void {
    if (this.filter.workload !== undefined && entry.workload !== this.filter.workload) return
    if (this.kind === 'changes') this.history.take(entry)
    if (!patterns[this.kind].test(entry.type)) return
    const key = asText([entry.type, identities[entry.type]?.(entry) ?? [log.name, entry.index]])
    const known = this.found.get(key)
    const isActors = entry.actor?.id === log.node
    // Whoever did it knows best when. Others may have heard of it much later.
    const isBetter = !known || (isActors === known.isActors ? entry.time < known.entry.time : isActors)
    if (isBetter) this.found.set(key, { entry, log: log.name, isActors })
  }

  /** In order of time. */
  list(authors: Pick<Authors, 'proofOf'>): ReportedEvent[] {
    const { filter } = this
    return [...this.found.values()]
      .filter(({ entry }) => overlaps(filter, entry.time, entry.time) && hasActor(filter, actorName(entry.actor)))
      .filter(({ entry, log }) => hasNode(filter, log, asText(entry.node), asText(entry.actor?.node)))
      .map(({ entry, log }): ReportedEvent => {
        const isGeneration = entry.type === 'workload.applied'
        return {
          time: entry.time,
          node: log,
          index: entry.index,
          type: entry.type,
          actor: actorName(entry.actor),
          workload: asText(entry.workload),
          text: describeEntry(entry),
          author: isGeneration ? actorName(entry.author) : '',
          authorProof: isGeneration ? authors.proofOf(authorClaimIn(entry)) : null,
          diff: isGeneration ? this.history.diffOf(entry).map(describeChange) : [],
        }
      })
      .sort((a, b) => Date.parse(a.time) - Date.parse(b.time))
  }
}
