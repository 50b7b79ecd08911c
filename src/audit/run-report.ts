import { actorName, asText, commandLine } from './describe.ts'
import type { Entry } from './entry.ts'
import { hasActor, hasNode, overlaps, type ReportFilter } from './report-filter.ts'
import { type AuthorClaim, type AuthorProof, authorClaimIn } from './spec-history.ts'

/** One instance, as its host logged it, or failing that its controller. Times are by that node's clock. */
export interface Run {
  workload: string
  node: string
  slot: string
  decision: string
  /** Who wrote the spec, and the peer that signed the `place`. */
  author: string
  placedBy: string
  command: string
  image: string
  imageDigest: string
  files: string
  /** When it was decided, if its host's entry is absent. */
  accepted: string
  started: string | null
  /** Null while no log shows an end. */
  ended: string | null
  outcome: string | null
  exitCode: number | null
  restarts: number
  /** Who made the generation that was placed, such as by `scale`. */
  changedBy: string
  state: 'running' | 'ended' | 'may have run' | 'unknown since'
  unknownSince: string | null
  authorProof: AuthorProof
  /** Whose log the state is from. */
  source: 'host' | 'controller'
}

/** What is known only once the export is verified. */
export interface RunContext {
  proofOf(claim: AuthorClaim): AuthorProof
  /** The time after which nothing is known of a node that is out of the mesh, or whose log is not current. */
  silentSince(node: string): string | undefined
  folderOf(id: string): string | undefined
}

interface Draft {
  run: Run
  claim: AuthorClaim
}

interface Decided extends Draft {
  host: string
  /** When its controller last heard that the host had it. */
  heardAt?: string
  neverRan?: boolean
}

type Applied = Record<'hash' | 'actor' | 'author' | 'written', unknown>

const noContext: RunContext = { proofOf: () => 'reported', silentSince: () => undefined, folderOf: () => undefined }

/** Who ran what, where and when: the instances that were or may have been live at some time in a period. */
export class Runs {
  /** By log and decision. */
  private readonly hosted = new Map<string, Draft>()
  private readonly decided = new Map<string, Decided>()
  /** The decisions of which a host's log tells, and whether it tells all. */
  private readonly answered = new Map<string, boolean>()
  /** By log and uid: the latest `workload.applied` of each template. */
  private readonly applied = new Map<string, Map<unknown, Applied>>()
  /** By log and node. A decision that is closed after that says nothing about its instance. */
  private readonly forgotten = new Set<string>()

  constructor(private readonly filter: ReportFilter) {}

  take(entry: Entry, log: string): void {
    const { type, workload, decision } = entry
    if (type === 'node.forgotten') this.forgotten.add(`${log} ${asText(entry.nodeId)}`)
    if (this.filter.workload !== undefined && workload !== this.filter.workload) return
    const key = `${log} ${asText(entry.uid)}`
    if (type === 'workload.applied') {
      const { template, hash, actor, author, generation, written = generation } = entry
      this.applied.set(key, (this.applied.get(key) ?? new Map()).set(template, { hash, actor, author, written }))
    } else if (type === 'workload.removed') this.applied.delete(key)
    else if (decision !== undefined && type.startsWith('decision.'))
      this.takeDecision(entry, log, this.applied.get(key))
    else if (decision !== undefined) this.takeHosted(entry, log)
  }

  /** In the order in which they were accepted. */
  list(context = noContext): Run[] {
    const { filter } = this
    const runs = [...this.hosted.values()].map(({ run, claim }) => ({ run: this.asHosted(run, context), claim }))
    for (const [id, decided] of this.decided) {
      if (!this.answered.has(id) && !decided.neverRan) runs.push({ ...decided, run: asDecided(decided, context) })
    }
    return runs
      .filter(({ run }) => overlaps(filter, run.accepted, run.ended))
      .filter(({ run }) => hasNode(filter, run.node) && hasActor(filter, run.author, run.changedBy))
      .map(({ run, claim }) => ({ ...run, authorProof: context.proofOf(claim) }))
      .sort((a, b) => Date.parse(a.accepted) - Date.parse(b.accepted))
  }

  private takeHosted(entry: Entry, log: string): void {
    const { type } = entry
    const id = asText(entry.decision)
    const key = `${log} ${id}`
    if (type === 'place.refused' || (type === 'unload.accepted' && entry.known === false)) this.answered.set(id, true)
    const isOfInstance = type === 'instance.started' || type === 'instance.exited' || type === 'instance.fenced'
    // A pruned log may begin in the middle of a run.
    if (type === 'place.accepted' || (isOfInstance && !this.hosted.has(key))) {
      this.hosted.set(key, draftOf(type === 'place.accepted' ? entry : { ...entry, actor: undefined }, log))
      this.answered.set(id, false)
    }
    const run = this.hosted.get(key)?.run
    if (!run || run.ended !== null) return
    if (typeof entry.restarts === 'number') run.restarts = entry.restarts
    if (type === 'instance.started') {
      run.started ??= entry.time
      run.imageDigest = asText(entry.imageDigest)
    }
    if (type !== 'place.refused' && entry.final !== true) return
    Object.assign(run, endOf(entry, entry.reason))
    if (!overlaps(this.filter, run.accepted, run.ended)) this.hosted.delete(key)
    if (run.placedBy === '') return
    this.answered.set(id, true)
    this.decided.delete(id)
  }

  private takeDecision(entry: Entry, log: string, applied: Map<unknown, Applied> | undefined): void {
    const { type, time, outcome } = entry
    const [id, host] = [asText(entry.decision), asText(entry.nodeId)]
    if (this.answered.get(id)) return
    let decided = this.decided.get(id)
    if (!decided || type === 'decision.made') {
      const spec = applied?.get(entry.template)
      const changedBy = [...(applied?.values() ?? [])].find(({ hash }) => hash === entry.version)?.actor
      const made = draftOf({ ...entry, author: spec?.author, changedBy, written: spec?.written }, asText(entry.node))
      // A later owner's log may have been read first.
      const { ended, outcome, exitCode, state } = decided?.run ?? made.run
      decided = { ...decided, ...made, host, run: { ...made.run, ended, outcome, exitCode, state } }
      this.decided.set(id, decided)
    }
    if (this.forgotten.has(`${log} ${host}`)) return
    if (type === 'decision.placed' || type === 'decision.adopted' || entry.header) decided.heardAt = time
    else if (outcome !== undefined) Object.assign(decided.run, endOf(entry, outcome))
    else if (type === 'decision.refused' || type === 'decision.unloaded') decided.neverRan = true
  }

  private asHosted(hosted: Run, { silentSince }: RunContext): Run {
    const decided = this.decided.get(hosted.decision)?.run
    const { author, placedBy, changedBy, command, image, files } = hosted.placedBy === '' && decided ? decided : hosted
    const run = { ...hosted, author, placedBy, changedBy, command, image, files }
    if (run.ended !== null) return run
    if (decided?.ended) {
      const { ended, outcome, exitCode } = decided
      return { ...run, ended, outcome, exitCode, state: 'ended', source: 'controller' }
    }
    const unknownSince = silentSince(run.node)
    return unknownSince === undefined ? run : { ...run, state: 'unknown since', unknownSince }
  }
}

function asDecided({ run, host, heardAt }: Decided, { folderOf }: RunContext): Run {
  const known = { ...run, node: folderOf(host) ?? run.node, source: 'controller' as const }
  if (run.ended !== null) return known
  return heardAt ? { ...known, state: 'unknown since', unknownSince: heardAt } : { ...known, state: 'may have run' }
}

function endOf({ time, exitCode }: Entry, outcome: unknown): Partial<Run> {
  return {
    ended: time,
    outcome: asText(outcome),
    exitCode: typeof exitCode === 'number' ? exitCode : null,
    state: 'ended',
  }
}

function draftOf(entry: Entry, node: string): Draft {
  const run: Run = {
    workload: asText(entry.workload),
    node,
    slot: asText(entry.slotLabel ?? entry.slot),
    decision: asText(entry.decision),
    author: actorName(entry.author),
    placedBy: actorName(entry.actor),
    command: commandLine(entry.command),
    image: asText(entry.image),
    imageDigest: '',
    files: asText(entry.files),
    accepted: entry.time,
    started: null,
    ended: null,
    outcome: null,
    exitCode: null,
    restarts: 0,
    changedBy: actorName(entry.changedBy ?? entry.author),
    state: 'running',
    unknownSince: null,
    authorProof: 'reported',
    source: 'host',
  }
  return { run, claim: authorClaimIn(entry) }
}

/** In the order of a CSV file's columns. */
export const runFields = Object.keys(draftOf({} as Entry, '').run) as (keyof Run)[]
