import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { inspectLogs } from '../../daemon/adapters/level-folder.ts'
import { loadSeed, wasMember } from '../../daemon/state-folder.ts'
import { BerthError, messageOf } from '../../util/errors.ts'
import { type CheckResult, failure, failureFrom } from './finding.ts'

/** What would keep a member's daemon from starting, as far as that shows without opening its store, which writes. */
export async function checkStateFolder(dir: string, isRunning: boolean): Promise<CheckResult[]> {
  const store = join(dir, 'store')
  try {
    if (!(await wasMember(dir))) return []
    // A running daemon writes to its logs, so they are read only if the store is lost anyway.
    if (!isRunning || !existsSync(join(store, 'CURRENT'))) await inspectLogs(store, true)
    await loadSeed(dir, true)
    return []
  } catch (error) {
    if (error instanceof BerthError) return [failureFrom(error.message, 'See docs/troubleshooting.md')]
    return [failure(`cannot read ${store}: ${messageOf(error)}`, "Run this as the daemon's user, or check the disk")]
  }
}
