import type { Checkup } from '../../api/routes/checkup.ts'
import { defaultListen } from '../../daemon/defaults.ts'
import type { Delegation } from '../../model/principal.ts'
import { isHost } from '../../model/roles.ts'
import type { NodeView } from '../../model/views.ts'
import { BerthError, hasCode } from '../../util/errors.ts'
import type { Context } from '../command.ts'
import { checkDaemonFlags, type DaemonFlags } from '../daemon-flags.ts'
import { checkPrincipal, checkSharing, checkTokenFailure } from './access.ts'
import { checkDaemon, checkMissingDaemon } from './daemon.ts'
import { checkDaemonDisk, checkDisk } from './disk.ts'
import { checkDiskUse } from './disk-use.ts'
import type { Check, CheckResult, Finding } from './finding.ts'
import { checkCaddy, checkIngress } from './ingress.ts'
import { checkClocks, checkLinks, checkVersions, checkZoneRules } from './mesh.ts'
import { checkInviter, checkListenAddress } from './ports.ts'
import { checkJobPruning, checkLogRetention } from './pruning.ts'
import { checkCgroups, checkRuntimes, probeAbilities } from './runtimes.ts'
import { checkStateFolder } from './state-folder.ts'
import { checkSupervisors } from './supervisors.ts'
import { checkTasks } from './tasks.ts'

export type DoctorFlags = Pick<DaemonFlags, 'listen' | 'join' | 'config'>

interface Answers {
  self: NodeView
  nodes: NodeView[]
  checkup: Checkup
  principal?: Delegation
}

/** Asks the daemon if one runs, since it may have other rights and another cgroup than this shell. */
export async function runChecks(context: Context, flags: DoctorFlags): Promise<Finding[]> {
  const { dir } = context
  const { nodeFile } = await checkDaemonFlags(flags)
  const outcome = await ask(context).catch((error: unknown) => {
    if (error instanceof BerthError) return error
    throw error
  })
  // This machine is to run no daemon, so nothing else about it matters.
  if (outcome instanceof BerthError && context.client.usesToken)
    return [{ check: 'daemon', ...checkTokenFailure(outcome) }]
  const answers = outcome instanceof BerthError ? undefined : outcome
  const { self, nodes = [], checkup, principal } = answers ?? {}
  const abilities = self ?? (await probeAbilities(dir, nodeFile))
  const runsWork = !self || isHost(self)
  const damage = principal ? [] : await checkStateFolder(dir, !hasCode(outcome, 'no-daemon'))
  const results: Record<Check, CheckResult[]> = {
    daemon: [
      outcome instanceof BerthError ? checkMissingDaemon(dir, outcome, damage.length > 0) : checkDaemon(outcome.self),
      ...checkPrincipal(principal),
      ...checkSharing(checkup?.sharing),
      ...checkTasks(checkup?.failingTasks),
    ],
    reachability: [
      ...(self ? checkLinks(self, nodes) : []),
      ...(hasCode(outcome, 'no-daemon') ? [await checkListenAddress(flags.listen ?? defaultListen)] : []),
      ...(flags.join === undefined ? [] : [await checkInviter(flags.join.join(''))]),
    ],
    clocks: [...checkClocks(Date.now(), checkup?.clocks ?? []), ...checkZoneRules(checkup?.zoneRules ?? [])],
    // The state folder of a daemon that is shared or remote is out of reach.
    disk: [
      ...damage,
      ...(principal
        ? checkDaemonDisk(checkup?.diskFailure, checkup?.reserveProblem)
        : checkDisk(dir, checkup?.diskFailure, checkup?.reserveProblem)),
      ...checkDiskUse(checkup?.diskUse),
    ],
    pruning: [...checkLogRetention(checkup?.log), ...checkJobPruning(checkup?.jobPruning, self?.role === 'peer')],
    cgroups: runsWork ? checkCgroups(abilities) : [],
    runtimes: runsWork ? checkRuntimes(abilities) : [],
    // The folder of a daemon that is shared or remote is not known here.
    supervisors: principal ? [] : await checkSupervisors(dir),
    ingress: checkup ? checkIngress(checkup.ingress) : checkCaddy(nodeFile.ingress),
    versions: checkVersions(process.versions.node, self, nodes),
  }
  return Object.entries(results).flatMap(([check, list]) => list.map((one) => ({ check: check as Check, ...one })))
}

async function ask({ client }: Context): Promise<Answers> {
  const [{ id, principal }, nodes, checkup] = await Promise.all([
    client.call('GET /v1/self'),
    client.call('GET /v1/nodes'),
    client.call('GET /v1/checkup'),
  ])
  const self = nodes.find((node) => node.id === id)
  if (!self) throw new BerthError('internal', 'the daemon does not list its own node')
  return { self, nodes, checkup, principal }
}
