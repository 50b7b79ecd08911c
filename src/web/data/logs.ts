import type { AnswerOf } from '../../api/client.ts'
import type { Entry } from '../../audit/entry.ts'
import { call, textLines } from './api.ts'

export type Log = AnswerOf<'GET /v1/audit/logs'>['logs'][number]

export async function listLogs(signal: AbortSignal): Promise<Log[]> {
  return (await call('GET /v1/audit/logs', { signal })).logs
}

/** A node may write anything in its own log. What is no entry is left out here, and the verifier names it. */
function entryOf(line: string): Entry[] {
  try {
    const entry = JSON.parse(line) as Entry
    return typeof entry.index === 'number' && typeof entry.type === 'string' && typeof entry.time === 'string'
      ? [entry]
      : []
  } catch {
    return []
  }
}

/** The entries from index `from` to just before `size`. The daemon refuses a range that begins before `log.first`. */
export async function* readLog(
  { node, source }: Log,
  range: { from: number; size: number; workload?: string },
  signal: AbortSignal,
): AsyncGenerator<Entry[]> {
  const request = { params: { node }, query: { source, ...range }, signal }
  for await (const lines of textLines('GET /v1/audit/logs/:node', request)) yield lines.flatMap(entryOf)
}

export interface Found {
  /** The newest first. */
  entries: Entry[]
  /** The search has covered the entries from this index to just before `end`. */
  from: number
  end: number
}

const entriesPerRead = 1000
/** A log may have millions of entries, so one search stops here, and can be continued. */
const entriesPerSearch = 20_000

/** The last `most` entries before `end`, of all or of those to `keep`. */
export async function searchLog(
  log: Log,
  { end, most, keep }: { end: number; most: number; keep?: (entry: Entry) => boolean },
  signal: AbortSignal,
): Promise<Found> {
  const { first = 0 } = log
  const entries: Entry[] = []
  let from = end
  while (from > first && entries.length < most && end - from < (keep ? entriesPerSearch : most)) {
    const range = { from: Math.max(first, from - (keep ? entriesPerRead : most)), size: from }
    const read: Entry[] = []
    for await (const some of readLog(log, range, signal)) read.push(...(keep ? some.filter(keep) : some))
    entries.push(...read.reverse())
    from = range.from
  }
  const last = entries.length > most ? entries[most - 1] : undefined
  return { entries: entries.slice(0, most), from: last ? Math.max(from, Math.min(last.index, end - 1)) : from, end }
}
