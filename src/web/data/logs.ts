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

/** The entries from index `from` to just before `size`. */
export async function* readLog(
  { node, source }: Log,
  range: { from: number; size: number; workload?: string },
  signal: AbortSignal,
): AsyncGenerator<Entry[]> {
  const request = { params: { node }, query: { source, ...range }, signal }
  for await (const lines of textLines('GET /v1/audit/logs/:node', request)) yield lines.flatMap(entryOf)
}
