import { type EventKind, Events, type ReportedEvent } from '../../audit/event-report.ts'
import type { ReportFilter } from '../../audit/report-filter.ts'
import type { ExportRoster } from '../../audit/roster.ts'
import { type Run, Runs } from '../../audit/run-report.ts'
import { Authors } from '../../audit/spec-history.ts'
import type { LogSummary, Verdict } from '../../audit/verdict.ts'
import type { Section } from './report-tables.ts'
import { type VerifyRequest, verifySource } from './sources.ts'

export interface Report {
  verdict: Verdict
  /** What the logs no longer hold. */
  notes: string[]
  /** Both are empty unless the verdict is `ok`. */
  runs: Run[]
  events: Map<EventKind, ReportedEvent[]>
}

/** A log that was last witnessed this much before the export's others is not taken to be current. */
const staleMs = 60_000

/** Verifies an export, and tells which of its specs' authors are proved. */
export async function verifyWithAuthors(
  dir: string,
  { visit, ...request }: VerifyRequest,
): Promise<{ verdict: Verdict; authors: Authors; roster?: ExportRoster; notes: string[] }> {
  // It asks for names only once the roster is verified.
  const authors = new Authors((id) => roster?.get(id)?.name)
  const begins = new Map<string, string>()
  const { verdict, roster } = await verifySource(dir, {
    ...request,
    visit(entry, log) {
      if (!begins.has(log.name)) begins.set(log.name, entry.time)
      authors.take(entry)
      visit?.(entry, log)
    },
  })

  const notes = verdict.logs.flatMap(({ name, first }) => (first > 0 ? prunedNote(name, first, begins.get(name)) : []))
  return { verdict, authors, roster, notes }
}

export function prunedNote(log: string, first: number, time?: string): string {
  const start = `entry ${first}${time ? `, at ${time}` : ''}`
  return `the log of ${log} is pruned and starts with ${start}. What began earlier may be missing: see an earlier export`
}

export async function readReport(
  dir: string,
  wanted: Section[],
  filter: ReportFilter,
  request: VerifyRequest,
): Promise<Report> {
  const runs = wanted.includes('runs') ? new Runs(filter) : undefined
  const events = wanted.flatMap((kind) => (kind === 'runs' ? [] : [[kind, new Events(kind, filter)] as const]))
  const lastEntryAt = new Map<string, string>()
  const { verdict, authors, roster, notes } = await verifyWithAuthors(dir, {
    ...request,
    visit(entry, log) {
      lastEntryAt.set(log.name, entry.time)
      runs?.take(entry, log.name)
      for (const [, found] of events) found.take(entry, log)
    },
  })
  if (!verdict.ok) return { verdict, notes: [], runs: [], events: new Map() }
  const newestMs = Math.max(...verdict.logs.map(({ completeAt }) => (completeAt ? Date.parse(completeAt) : 0)))
  const silentSince = ({ name, node, closed, completeAt }: LogSummary): string | undefined => {
    const last = [lastEntryAt.get(name), completeAt ?? undefined]
      .filter((time) => time !== undefined)
      .sort()
      .at(-1)
    const isStale = completeAt !== null && last !== undefined && Date.parse(last) < newestMs - staleMs
    return closed || isStale || roster?.forked.has(node) ? last : undefined
  }
  const silent = new Map(verdict.logs.map((log) => [log.name, silentSince(log)]))
  const folders = new Map(verdict.logs.map(({ node, name }) => [node, name]))
  const listed = runs?.list({
    proofOf: (claim) => authors.proofOf(claim),
    silentSince: (log) => silent.get(log),
    folderOf: (id) => folders.get(id),
  })
  return { verdict, notes, runs: listed ?? [], events: new Map(events.map(([kind, all]) => [kind, all.list(authors)])) }
}
