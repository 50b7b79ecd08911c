import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { socketFolderOf } from '../../api/shared-folder.ts'
import { isHost } from '../../model/roles.ts'
import type { NodeView } from '../../model/views.ts'
import type { BerthError } from '../../util/errors.ts'
import { type CheckResult, failure, failureFrom, ok, warning } from './finding.ts'

export function checkDaemon({ name, role, online, ready, reason, cordoned, flagged }: NodeView): CheckResult {
  if (!online || /^out of the mesh|log forked/.test(reason)) {
    return failure(`${name}: ${reason}`, 'See "A lost node" in docs/operations.md')
  }
  if (flagged)
    return warning(`${name} is flagged for how it joined`, `On a peer: berth node accept ${name}, or forget it`)
  if (ready || !isHost({ role })) return ok(`${name} answers, as a member in the role ${role}`)
  if (/\bdisk\b/.test(reason)) return warning(`${name} takes no work: ${reason}`, 'See the finding "disk" below')
  const remedy = cordoned ? `berth node uncordon ${name}` : `If a failed hook halted it: berth node ready ${name}`
  return warning(`${name} takes no work: ${reason}`, remedy)
}

export function checkMissingDaemon(dir: string, error: BerthError, isDamaged: boolean): CheckResult {
  if (error.code === 'forbidden' || (error.code === 'no-daemon' && socketFolderOf(dir) !== dir)) {
    return failureFrom(error.message, 'Ask an operator for access')
  }
  if (error.code !== 'no-daemon') return failure(error.message, 'Restart the daemon. Its workloads keep running')
  if (isDamaged) return failure(`the daemon of ${dir} is not running`, 'See the finding "disk" below')
  return existsSync(join(dir, 'key'))
    ? failure(`the daemon of ${dir} is not running`, 'Start it. If a service stopped, see why: journalctl -u berth')
    : warning(
        `there is no node in ${dir} yet`,
        'Start one with "berth up" or "berth daemon", or name its folder with --dir',
      )
}
