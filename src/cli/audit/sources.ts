import type { BerthClient } from '../../api/client.ts'
import type { Bundle, LogFiles } from '../../audit/bundle.ts'
import type { Verdict, VerifyOptions } from '../../audit/verify.ts'
import { timing } from '../../model/limits.ts'
import { isTerminal } from '../terminal.ts'

/** The daemon asks the other nodes three times over, and one that has just died lets each call run out. */
const listingMs = timing.cliMs + 3 * timing.callMs

export interface LiveBundle extends Bundle {
  mesh: string
  logs: (LogFiles & { node: string; source: string; size: number })[]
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
      const { node, source, size } = log
      yield* await client.stream('GET /v1/audit/logs/:node', { params: { node }, query: { source, size, workload } })
    },
  }))
  return { ...manifest, logs }
}

const barWidth = 30

/** Verifies an export's folder, with a progress bar on a terminal. */
export async function verifyFolder(dir: string, options: VerifyOptions): Promise<Verdict> {
  const { openExport, verifyExport } = await import('../../audit/index.ts')
  const bundle = await openExport(dir)
  if (!isTerminal(process.stderr)) return verifyExport(bundle, options)
  let readBytes = 0
  let drawn = -1
  const progress = (bytes: number): void => {
    readBytes += bytes
    const percent = Math.min(100, Math.floor((100 * readBytes) / bundle.eventBytes))
    const bar = '#'.repeat(Math.floor((percent * barWidth) / 100)).padEnd(barWidth)
    if (percent !== drawn) process.stderr.write(`\rverifying [${bar}] ${percent}%`)
    drawn = percent
  }
  try {
    return await verifyExport(bundle, { ...options, progress })
  } finally {
    process.stderr.write('\r\x1b[K')
  }
}
