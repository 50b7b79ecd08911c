import { limits } from '../model/limits.ts'
import { isWitness, type NodeId } from '../model/node.ts'
import { LazyMap } from '../util/lazy-map.ts'
import { fileNames } from './bundle.ts'
import type { CheckedLog } from './check-log.ts'
import type { Resolution } from './references.ts'
import type { ExportRoster, RosterRecord } from './roster.ts'
import { entriesAre, type Verdict, type VerifyOptions } from './verdict.ts'

const disagreements: Partial<Record<Resolution['outcome'], (entry: string) => string>> = {
  'other-entry': (entry) => `holds a request whose decision is not ${entry}, as its signer said that it was`,
  'other-program': (entry) => `names another command, image or files than were decided in ${entry}`,
  'accepted-twice': (entry) => `accepts the decision of ${entry} a second time`,
}

/** Checks the logs that match their nodes' signatures against each other and the roster. */
export class LogComparison {
  /** For each log, the first entry whose request could not be compared with its decision. */
  readonly uncomparedFrom = new Map<NodeId, number>()
  /** What the roster lacks and a log holds, or held in an earlier export. */
  readonly unlisted = new Map<string, RosterRecord>()

  constructor(
    private readonly members: ExportRoster,
    private readonly logs: Map<NodeId, CheckedLog>,
    private readonly verdict: Pick<Verdict, 'problems' | 'caveats'>,
    private readonly options: Pick<VerifyOptions, 'partial' | 'after'>,
  ) {}

  run(): void {
    this.followRequests()
    this.findStale()
    this.checkStarts()
    this.checkRoster()
  }

  private followRequests(): void {
    const { members, logs, verdict, uncomparedFrom } = this
    const unchecked = new LazyMap<NodeId, { beyond: number; pruned: number }>(() => ({ beyond: 0, pruned: 0 }))
    for (const { node, summary, replay, earlier } of logs.values()) {
      const { references } = replay
      const leftOver = earlier?.uncomparedFrom ?? Number.POSITIVE_INFINITY
      const comparedBefore = Math.min(earlier?.size ?? 0, leftOver)
      if (leftOver < summary.first) {
        uncomparedFrom.set(node, leftOver)
        const what = `the request in entry ${leftOver} of ${summary.name}`
        verdict.caveats.push(`no export has the decision for ${what}, and perhaps for later ones`)
      }
      for (const controller of references.controllers()) {
        const theirs = logs.get(controller)
        const trusted = members.trustedSize(controller)
        const { first = 0, entries = 0 } = theirs?.summary ?? {}
        for (const { from, to, outcome } of references.resolve(controller, theirs?.replay.references, first, entries)) {
          const message = disagreements[outcome]?.(`entry ${to} of ${members.nameOf(controller)}`)
          const wasCompared = outcome === 'pruned' && from < comparedBefore && from >= (earlier?.verifiedFrom ?? 0)
          if (message !== undefined) {
            if (verdict.problems.length < limits.problemsSought)
              verdict.problems.push({ log: summary.name, index: from, message })
          } else if (to >= trusted || (outcome !== 'agrees' && !wasCompared)) {
            unchecked.of(controller)[outcome === 'pruned' ? outcome : 'beyond']++
            uncomparedFrom.set(node, Math.min(from, uncomparedFrom.get(node) ?? from))
          }
        }
      }
    }
    for (const controller of unchecked.keys()) {
      const { beyond, pruned } = unchecked.of(controller)
      const note = (count: number, why: string): void => {
        const signed = `${members.nameOf(controller)} signed ${count} of the requests`
        if (count > 0) verdict.caveats.push(`${signed}, and its log, which holds their decisions, ${why}`)
      }
      note(beyond, this.options.partial ? 'is not checked here' : 'is absent, bad, or does not stand that far')
      note(pruned, 'is pruned past them')
    }
  }

  private findStale(): void {
    const { logs, verdict } = this
    const stale = new Set<NodeId>()
    for (const { summary, mentions } of logs.values()) {
      for (const node of mentions.nodes()) {
        const other = logs.get(node)
        const [index, ...more] = other && !stale.has(node) ? mentions.lackedBy(other.mentions) : []
        if (index === undefined) continue
        stale.add(node)
        const told = `entry ${index} of ${summary.name}${more.length > 0 ? ` and ${more.length} more tell` : ' tells'}`
        verdict.caveats.push(`the log of ${other?.summary.name} is stale: ${told} of what it did, and it lacks that`)
      }
    }
  }

  /** Anyone can cut the beginning off a log and write its `start`, so a node must have logged that it pruned it. */
  private checkStarts(): void {
    const { members, logs, verdict } = this
    const witnesses = members.all().filter(isWitness)
    const isLogged = ({ node, summary }: CheckedLog): boolean =>
      [node, ...witnesses.map(({ id }) => id)].some((by) => (logs.get(by)?.pruned.get(node) ?? 0) >= summary.first)
    // A witness that has pruned its own log may have lost the entry about a mirror.
    const mayBeLost = witnesses.some(({ id }) => {
      const log = logs.get(id)
      return log !== undefined && log.summary.first > 0 && isLogged(log)
    })
    for (const log of logs.values()) {
      const { name, first, verifiedFrom } = log.summary
      if (first > 0 && !mayBeLost && !isLogged(log)) {
        verdict.problems.push({
          log: name,
          index: 0,
          message: `is missing: no node logged that it pruned the log up to entry ${first}`,
        })
      }
      if (verifiedFrom === 0) continue
      const { skipped } = log.replay
      const checks = skipped > 0 ? `, nor are ${skipped} of the rules' checks of later ones` : ''
      verdict.caveats.push(
        `${entriesAre(name, 0, verifiedFrom)} pruned and not verified${checks}. Give the exports before this one with --after`,
      )
    }
  }

  private checkRoster(): void {
    const { members, logs, verdict } = this
    const forgotten = new Set<NodeId>()
    for (const { summary, replay } of logs.values()) {
      for (const [node, index] of replay.missingForgets) {
        if (forgotten.has(node)) continue
        forgotten.add(node)
        const message = `it lacks the forget of ${members.nameOf(node)} that entry ${index} of ${summary.name} holds`
        verdict.problems.push({ log: fileNames.roster, message })
      }
    }
    const held = [...logs.values()].flatMap(({ replay }) => replay.missingFromRoster)
    for (const record of [...(this.options.after?.unlisted ?? []), ...held]) {
      if (!members.lists(record)) this.unlisted.set(`${record.kind} ${record.node} ${record.signer}`, record)
    }
    for (const node of new Set([...this.unlisted.values()].map((record) => record.node))) {
      if (!forgotten.has(node))
        verdict.caveats.push(`the roster lacks a record about ${members.nameOf(node)} that a log holds`)
    }
  }
}
