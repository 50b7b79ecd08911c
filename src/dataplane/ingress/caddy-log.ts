import * as z from 'zod'
import { readOutput } from '../../supervisor/output/reader.ts'
import { parseObject } from '../../supervisor/protocol.ts'
import { brief } from '../../system/programs.ts'

export const caddyRunId = 'ingress.caddy'

const linesRead = 1000
const keptLength = 1024 * 1024
const causeLength = 500

async function lastLines(dir: string): Promise<string[]> {
  let text = ''
  for await (const { bytes } of readOutput(dir, caddyRunId, { tail: linesRead })) {
    text = (text + Buffer.from(bytes).toString()).slice(-keptLength)
  }
  return text.split('\n').filter(Boolean)
}

/** What Caddy said as it ended. */
export async function lastMessage(dir: string): Promise<string> {
  const line = (await lastLines(dir)).at(-1) ?? ''
  const { msg = line } = (parseObject(line) ?? {}) as { msg?: unknown }
  return brief(String(msg), causeLength)
}

/** A line of Caddy's log that says why a name has no certificate. `problem` is in the ACME server's own words. */
const failureSchema = z.object({
  level: z.literal('error'),
  ts: z.number(),
  identifier: z.string(),
  error: z.string().optional(),
  problem: z.object({ detail: z.string() }).optional(),
})

/** A reload cancels what is under way, and the other only follows from a challenge that has failed. */
const noCause = /context canceled|no solvers available/

/** For each name, why Caddy last failed to get its certificate since `sinceMs`. */
export async function certificateErrors(dir: string, sinceMs: (host: string) => number): Promise<Map<string, string>> {
  const errors = new Map<string, string>()
  for (const line of await lastLines(dir)) {
    const failure = failureSchema.safeParse(parseObject(line)).data
    const cause = failure?.problem?.detail ?? failure?.error
    if (!failure || !cause || noCause.test(cause) || failure.ts * 1000 < sinceMs(failure.identifier)) continue
    errors.set(failure.identifier, brief(cause, causeLength))
  }
  return errors
}
