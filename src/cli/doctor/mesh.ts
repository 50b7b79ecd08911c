import type { Checkup } from '../../api/routes/checkup.ts'
import { supportsNodeJs, version } from '../../model/version.ts'
import type { NodeView } from '../../model/views.ts'
import { formatDuration } from '../../util/duration.ts'
import { formatBytes } from '../../util/quantity.ts'
import { isOnlyLoopback } from '../loopback.ts'
import { type CheckResult, failure, ok, problemsOrOk, shortList, warning } from './finding.ts'

// Checks of what a daemon says of its mesh. With no daemon, the lists are empty.

/** More than a heartbeat takes on a link that still counts as up. */
const toleratedSkewMs = 5000
/** No release of Berth is older. */
const earliestMs = Date.UTC(2025, 0)

export function checkLinks(self: NodeView, nodes: NodeView[]): CheckResult[] {
  // A client is a person's laptop, and is often away. Only a peer keeps links to more than the peers.
  const due = nodes.filter(
    ({ id, role }) => id !== self.id && (self.role === 'peer' ? role !== 'client' : role === 'peer'),
  )
  const lost = due.filter(({ link }) => link === 'none')
  const relayed = due.filter(({ link }) => link === 'relayed')
  const isCutOff = self.role !== 'peer' && lost.length === due.length
  const own = self.addresses.join(', ')
  const linked = due.filter(({ link }) => link !== 'none').sort((a, b) => (b.roundTripMs ?? 0) - (a.roundTripMs ?? 0))
  const problems = [
    lost.length > 0 &&
      (isCutOff ? failure : warning)(
        `no link to ${shortList(lost.map(({ name, addresses }) => `${name} (${addresses.join(', ') || 'no address'})`))}`,
        'See "berth nodes" for why. Start its daemon, or open its TCP port. If it is gone for good: berth node forget NAME',
      ),
    relayed.length > 0 &&
      warning(
        `${shortList(relayed.map(({ name }) => name))} can be reached only through another peer`,
        'Open the TCP port of either side, or give a node behind NAT its outside address with --advertise',
      ),
    self.role === 'peer' &&
      isOnlyLoopback(self.addresses) &&
      warning(
        `this node gives out only ${own}, so no other machine can dial it`,
        'Restart it without --listen, or with --advertise HOST:PORT',
      ),
  ]
  if (due.length === 0) return problemsOrOk(problems, `alone in its mesh, and listening at ${own}`)
  const links = linked.length > 0 && ok(`linked to ${shortList(linked.map(describeLink))}`)
  return [...problems, links].filter((result) => !!result)
}

function describeLink({ name, link, roundTripMs, bytesPerSecond }: NodeView): string {
  const facts = [
    link,
    roundTripMs !== undefined && `round trip ${Math.round(roundTripMs)} ms`,
    bytesPerSecond !== undefined && `${formatBytes(bytesPerSecond)}/s`,
  ]
  return `${name} (${facts.filter(Boolean).join(', ')})`
}

export function checkClocks(wallMs: number, clocks: Checkup['clocks']): CheckResult[] {
  const remedy = 'Schedules and the times in logs go by these clocks. Where one is wrong: timedatectl set-ntp true'
  const now = new Date(wallMs).toISOString()
  if (wallMs < earliestMs) return [warning(`this machine's clock says ${now}`, remedy)]
  if (clocks.length === 0) return [ok(`it is ${now} here, and there is no linked node to compare with`)]
  const skewed = clocks
    .filter(({ aheadMs }) => Math.abs(aheadMs) > toleratedSkewMs)
    .map(({ node, aheadMs }) => `${node} is ${formatDuration(Math.abs(aheadMs))} ${aheadMs > 0 ? 'ahead' : 'behind'}`)
  const most = formatDuration(clocks.reduce((ms, { aheadMs }) => Math.max(ms, Math.abs(aheadMs)), 0))
  return problemsOrOk(
    [skewed.length > 0 && warning(shortList(skewed), remedy)],
    `every linked node is within ${most} of this one`,
  )
}

export function checkZoneRules(peers: NonNullable<Checkup['zoneRules']>): CheckResult[] {
  const releases = [...new Set(peers.map(({ release }) => release))].sort()
  if (releases.length < 2) return []
  const holders = (wanted: string): string =>
    shortList(peers.flatMap(({ node, release }) => (release === wanted ? [node] : [])))
  return [
    warning(
      `the peers' time zone rules differ: ${releases.map((release) => `${release} on ${holders(release)}`).join('; ')}`,
      "Where a zone's rules have changed, a schedule's hour depends on its owner. Install the same Node.js and Berth on every peer",
    ),
  ]
}

export function checkVersions(nodeJs: string, self: NodeView | undefined, nodes: NodeView[]): CheckResult[] {
  const others = nodes.filter((node) => node.version !== '' && node.version !== self?.version)
  return problemsOrOk(
    [
      !supportsNodeJs(nodeJs) &&
        failure(
          `Node.js ${nodeJs} is too old`,
          'Install Node.js 24. Releases 20 from 20.20, and 22 from 22.13, work too',
        ),
      self &&
        self.version !== version &&
        warning(
          `this program is ${version}, and the daemon is ${self.version}`,
          'Restart the daemon from the installed release. Its workloads keep running',
        ),
      others.length > 0 &&
        warning(
          `this node runs ${self?.version}, but ${shortList(others.map((node) => `${node.name} runs ${node.version}`))}`,
          'Upgrade the older nodes, peers first. Until then, use no workload field that they lack',
        ),
    ],
    `Berth ${version} on Node.js ${nodeJs}`,
  )
}
