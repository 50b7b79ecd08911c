import { describeProblem } from './bundle.ts'
import type { LogSummary, Verdict } from './verdict.ts'

/** A verdict in words, for a terminal or a page. The text is not escaped. */
export interface VerdictSummary {
  status: 'verified' | 'caveats' | 'failed'
  headline: string
  logs: { name: string; entries: string; complete: string; witnesses: string }[]
  problems: string[]
  caveats: string[]
}

export function summarize(verdict: Verdict): VerdictSummary {
  const { ok, problems, caveats } = verdict
  const failed = new Set(problems.map(({ log }) => log))
  return {
    status: !ok ? 'failed' : caveats.length > 0 ? 'caveats' : 'verified',
    headline: headlineOf(verdict),
    logs: verdict.logs.map((log) => ({
      name: log.name,
      entries: describeEntries(log),
      ...(failed.has(log.name)
        ? { complete: 'failed', witnesses: '' }
        : { complete: describeCompleteness(log), witnesses: log.completeBy.join(', ') || 'nobody' }),
    })),
    problems: problems.map(describeProblem),
    caveats,
  }
}

function headlineOf({ ok, mesh, logs, problems, signatures }: Verdict): string {
  if (problems.length > 0) return 'FAILED'
  if (!ok) return 'FAILED: no entry is bad, but --strict allows nothing that is not vouched for.'
  const entries = logs.reduce((sum, log) => sum + log.entries - log.first, 0)
  return `OK: ${entries} entries of mesh ${mesh} verified, with ${signatures} signed requests and records.`
}

export function describeEntries({ entries, first, verifiedFrom }: LogSummary): string {
  if (first === 0) return String(entries)
  return `${entries - first} from entry ${first}${verifiedFrom < first ? `, from ${verifiedFrom} with earlier exports` : ''}`
}

export function describeCompleteness({ witnessed, completeAt, closed }: LogSummary): string {
  if (witnessed === 0) return 'not witnessed'
  return `entry ${witnessed - 1}, ${completeAt ?? 'at no known time'}${closed ? ' (out of the mesh)' : ''}`
}
