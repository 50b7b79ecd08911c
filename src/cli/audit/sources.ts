import { stat } from 'node:fs/promises'
import { join } from 'node:path'
import type { BerthClient } from '../../api/client.ts'
import type { Bundle, LogFiles } from '../../audit/bundle.ts'
import { withContext } from '../../audit/error-context.ts'
import type { Receipt } from '../../audit/receipt.ts'
import type { VerifyOptions } from '../../audit/verdict.ts'
import type { CheckedExport } from '../../audit/verify.ts'
import { limits, timing } from '../../model/limits.ts'
import { BerthError } from '../../util/errors.ts'
import { readInput } from '../input.ts'
import { isTerminal } from '../terminal.ts'
import type { VerifyFlags } from './verify-flags.ts'

/** The daemon asks the other nodes three times over, and one that has just died lets each call run out. */
const listingMs = timing.cliMs + 3 * timing.callMs

export interface LiveBundle extends Bundle {
  mesh: string
  logs: (LogFiles & { node: string; source: string; size: number; first?: number })[]
}

/** The logs as the daemon can get them now. With `workload`, only the entries about it. */
export async function fetchBundle(
  client: BerthClient,
  { workload, ...query }: { own?: boolean; publish?: boolean; workload?: string },
): Promise<LiveBundle> {
  const manifest = await client.call('GET /v1/audit/logs', { query, timeoutMs: listingMs })
  const logs = manifest.logs.map((log) => ({
    ...log,
    async *events(): AsyncGenerator<Uint8Array> {
      const { node, source, size, first: from } = log
      yield* await client.stream('GET /v1/audit/logs/:node', {
        params: { node },
        query: { source, from, size, workload },
      })
    },
  }))
  return { ...manifest, logs }
}

const barWidth = 30

/** The verifier's options as a command has them. */
export type VerifyRequest = Pick<VerifyOptions, 'mesh' | 'partial' | 'visit'> & VerifyFlags

/** Verifies the exports in `after`, each against the one before it, and then a folder or a bundle against the last. */
export async function verifySource(source: string | Bundle, request: VerifyRequest): Promise<CheckedExport> {
  const { mesh, partial, visit, strict, maxAge: ms, witnesses, witness, after: earlier = [] } = request
  const nowMs = Date.now()
  const { openExport } = await import('../../audit/open-export.ts')
  const { checkExport } = await import('../../audit/verify.ts')
  const opened = typeof source === 'string' ? await openExport(source) : source
  let after: Receipt | undefined
  for (const [at, path] of earlier.entries()) {
    if (!(await stat(path).catch(() => undefined))?.isDirectory()) {
      if (at > 0) throw new BerthError('invalid', `${path} is no folder. Only the first --after may be a receipt`)
      after = await readReceipt(path)
      continue
    }
    const bundle = await openExport(path)
    const { verdict, receipt } = await withProgress(bundle, (progress) =>
      checkExport(bundle, { mesh, after, progress }),
    )
    const problems = verdict.problems.map((problem) => ({ ...problem, log: join(path, problem.log) }))
    if (!receipt) return { verdict: { ...verdict, strict: strict ?? false, logs: [], problems, caveats: [] } }
    after = receipt
  }
  const witnessKeys = witness?.length ? witness : undefined
  const maxAge = ms === undefined ? undefined : { ms, nowMs }
  const options = { mesh, partial, visit, strict, maxAge, witnesses, witnessKeys, after }
  return withProgress(opened, (progress) => checkExport(opened, { ...options, progress }))
}

async function readReceipt(path: string): Promise<Receipt> {
  const { parseReceipt } = await import('../../audit/receipt.ts')
  const text = (await readInput(path, limits.exportTextBytes)).toString()
  return withContext(path, () => parseReceipt(text))
}

/** Draws a bar on a terminal, if it is known how much there is to read. */
async function withProgress(
  { eventBytes }: Bundle & { eventBytes?: number },
  verify: (progress?: VerifyOptions['progress']) => Promise<CheckedExport>,
): Promise<CheckedExport> {
  if (!eventBytes || !isTerminal(process.stderr)) return verify()
  let readBytes = 0
  let drawn = -1
  const progress = (bytes: number): void => {
    readBytes += bytes
    const percent = Math.min(100, Math.floor((100 * readBytes) / eventBytes))
    const bar = '#'.repeat(Math.floor((percent * barWidth) / 100)).padEnd(barWidth)
    if (percent !== drawn) process.stderr.write(`\rverifying [${bar}] ${percent}%`)
    drawn = percent
  }
  try {
    return await verify(progress)
  } finally {
    process.stderr.write('\r\x1b[K')
  }
}
