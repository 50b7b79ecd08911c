import type { LogCheckup } from '../../api/routes/log-checkup.ts'
import type { HoldUp, JobPruning } from '../../model/pruning.ts'
import { formatDuration } from '../../util/duration.ts'
import { type CheckResult, ok, problemsOrOk, shortList, warning } from './finding.ts'

const explanations: Record<HoldUp['reason'], { why: string; remedy: (node: string) => string }> = {
  offline: {
    why: 'offline',
    remedy: (node) => `Start it. If it is gone for good: berth node forget ${node}`,
  },
  'earlier-release': { why: 'of an earlier release', remedy: () => 'Upgrade Berth there' },
  'in-use': {
    why: 'still using them',
    remedy: (node) => `This clears once it has caught up. If it stays, run berth doctor on ${node}`,
  },
  failed: { why: 'not agreeing', remedy: (node) => `It is asked again. If this stays, run berth doctor on ${node}` },
}

export function checkJobPruning(pruning: JobPruning | undefined, isPeer: boolean): CheckResult[] {
  if (!pruning) return []
  const { retainMs, holdUps, unasked } = pruning
  const problems = Object.entries(explanations).map(([reason, { why, remedy }]) => {
    const theirs = holdUps.filter((holdUp) => holdUp.reason === reason)
    const [first] = theirs
    if (!first) return undefined
    const count = Math.max(...theirs.map(({ workloads }) => workloads))
    const what = count === 1 ? '1 finished or deleted workload' : `${count} finished or deleted workloads`
    const who = `${shortList(theirs.map(({ node }) => node))}, which ${theirs.length > 1 ? 'are' : 'is'} ${why}`
    return warning(
      `pruning of ${what} waits for ${who}${first.message ? ` (${first.message})` : ''}`,
      remedy(first.node),
    )
  })
  const waitsForPeers =
    unasked > 0 &&
    warning(
      `the outcomes of ${unasked} old job run${unasked > 1 ? 's' : ''} stay, since no peer has pruned their jobs`,
      'Set retain.jobs on a peer. If one has it, berth doctor there names who holds pruning back',
    )
  const once = isPeer ? '' : ', once a peer has pruned them'
  return problemsOrOk(
    [...problems, waitsForPeers],
    `finished jobs are removed after ${formatDuration(retainMs)}${once}`,
  )
}

export function checkLogRetention(log: LogCheckup | undefined): CheckResult[] {
  if (!log || (log.first === 0 && log.retainMs === undefined)) return []
  const { first, size, retainMs, heldBack, stranded } = log
  const kept = retainMs === undefined ? 'nothing is pruned by age' : `entries are kept for ${formatDuration(retainMs)}`
  return [
    heldBack
      ? warning(`pruning of the log is held back: ${heldBack.why}`, heldBack.remedy)
      : ok(`the log holds entries ${first} to ${size - 1}, and ${kept}`),
    ...stranded.map(({ node, cause }) =>
      cause === 'release'
        ? warning(
            `${node} does not witness this log, since its release cannot start from a pruned one`,
            'Upgrade Berth there',
          )
        : warning(
            `${node} does not witness this log, since the checkpoint that it holds is in the pruned part and can no longer be checked`,
            `One of the two may have been restored from a backup. There run "berth node reset", forget it on a peer, and join again`,
          ),
    ),
  ]
}
