import type { BerthClient } from '../../api/client.ts'
import type { WorkloadView } from '../../model/views.ts'
import { isCurrent, progressRemark } from '../../model/workload-state.ts'
import { isClosed } from '../../protocol/decision.ts'
import { listSome } from '../../util/list-some.ts'

// Whether every copy of a workload is known to have stopped. Each function says why not, or returns nothing.

export function forgetting(nodes: string[]): string {
  const [subject, argument] = nodes.length === 1 ? ['it', nodes[0]] : ['one', 'NAME']
  return `If ${subject} is gone for good: berth node forget ${argument}`
}

function waitingFor(names: string[], doubt: string): string | undefined {
  const nodes = [...new Set(names)].sort()
  return nodes.length > 0 ? `${doubt} ${listSome(nodes)}. ${forgetting(nodes)}` : undefined
}

/** An owner keeps a decision open until its host has answered, even after the workload is gone. */
async function whyOpen(client: BerthClient, name: string): Promise<string | undefined> {
  const decisions = await client.call('GET /v1/decisions', { query: { workload: name } })
  const nodes = decisions.flatMap(({ state, node }) => (isClosed(state) ? [] : node))
  return waitingFor(nodes, 'its old copy may still run on')
}

/** For a name whose workload is being deleted, or has been. */
export async function whyNotGone(
  client: BerthClient,
  name: string,
  view: WorkloadView | undefined,
): Promise<string | undefined> {
  return (await whyOpen(client, name)) ?? (view && progressRemark(view).message)
}

/** For a suspended or cancelled workload with `onLost: replace`, of which any peer may have started copies. */
export async function whyMayRun(client: BerthClient, view: WorkloadView): Promise<string | undefined> {
  const { name, epoch } = view
  if (!isCurrent(view)) return progressRemark(view).message
  const peers = (await client.call('GET /v1/nodes')).filter(({ role }) => role === 'peer')
  const away = peers.flatMap((peer) => (peer.online ? [] : peer.name))
  const why = (await whyOpen(client, name)) ?? waitingFor(away, 'a copy may have been started by the offline peer')
  if (why) return why
  // A peer that has just come back may bring a later epoch.
  const latest = await client.call('GET /v1/workloads/:name', { params: { name } })
  // The list of decisions leaves out an owner that does not answer, so that must still be there after it.
  if (!isCurrent(latest)) return progressRemark(latest).message
  if (latest.epoch !== epoch) return `${latest.owner} has taken it over`
  return epoch > 1 || latest.standIn ? whyHostsMayRun(client, view) : undefined
}

/** A later owner does not know what an earlier one placed on a host that it has not heard from. So the hosts are asked. */
async function whyHostsMayRun(client: BerthClient, { name, spec }: WorkloadView): Promise<string | undefined> {
  const pinned = spec.nodes as string[] | undefined
  const hosts = (await client.call('GET /v1/usage', { query: {} })).filter(
    (host) => pinned?.some((node) => node === host.name || host.id.startsWith(node)) ?? true,
  )
  const doubted = hosts.filter(({ instanceCount, memory, instances }) => {
    const hasAnswered = memory.machine !== null
    return instanceCount !== 0 && (!hasAnswered || instances.some(({ workload }) => workload === name))
  })
  return waitingFor(
    doubted.map((host) => host.name),
    'an earlier owner may have left a copy on',
  )
}
