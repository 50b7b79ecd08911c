import { setTimeout as sleep } from 'node:timers/promises'
import type { BerthClient } from '../api/client.ts'
import { timing } from '../model/limits.ts'
import type { Applied, WorkloadView } from '../model/views.ts'
import { endOf, isCurrent, progressRemark, trueCondition } from '../model/workload-state.ts'
import { isClosed } from '../protocol/decision.ts'
import { BerthError } from '../util/errors.ts'
import { listSome } from '../util/list-some.ts'
import { forgetting, whyMayRun } from './apply/old-copies.ts'
import { Progress } from './progress.ts'
import { withRetryUntil } from './retry.ts'
import { getWorkload } from './watch-workload.ts'

type Suspended = Pick<Applied, 'name' | 'uid' | 'generation'>

const firstPollMs = 50

/** Resolves once no instance of a suspended workload can be running. It polls, since no status changes as they stop. */
export async function waitUntilStopped(client: BerthClient, suspended: Suspended, signal: AbortSignal): Promise<void> {
  const { name } = suspended
  const progress = new Progress()
  for (let pollMs = firstPollMs; ; pollMs = Math.min(2 * pollMs, timing.heartbeatMs)) {
    const why = (await withRetryUntil(signal, () => whyNotStopped(client, suspended))) ?? 'the daemon does not answer'
    if (why === false) return
    if (signal.aborted) throw new BerthError('outcome-unknown', `the time ran out, and ${name} stays suspended: ${why}`)
    if (pollMs === timing.heartbeatMs) progress.show(`${name} waits: ${why}`)
    await sleep(pollMs)
  }
}

/** False once it has stopped. */
async function whyNotStopped(client: BerthClient, suspended: Suspended): Promise<string | false> {
  const view = await getSuspended(client, suspended)
  // Until the owner has seen the suspension, it may still place a copy.
  const unseen = whyUnseen(view, suspended)
  const why = (await whyPlaced(client, view)) ?? unseen ?? (await whyOtherOwner(client, view))
  if (why) return why
  // The list of decisions leaves out a peer that does not answer, so the owner must still be there after it.
  const latest = await getSuspended(client, suspended)
  const isSame = latest.generation === view.generation && latest.epoch === view.epoch
  return whyUnseen(latest, suspended) ?? (isSame ? false : 'it has just been changed or taken over')
}

/** Throws if it is no longer suspended. */
async function getSuspended(client: BerthClient, { name, uid, generation }: Suspended): Promise<WorkloadView> {
  const view = await getWorkload(client, name)
  if (view?.uid !== uid || view.deleting)
    throw new BerthError('conflict', `${name} was deleted meanwhile, and may not have stopped yet`)
  // A job that has ended says so in place of `Suspended`.
  const isActive = isCurrent(view) && !trueCondition(view, 'Suspended') && !endOf(view)
  if (view.generation >= generation && (isActive || view.changedBy?.change === 'resume'))
    throw new BerthError('conflict', `${name} was resumed meanwhile. To see by whom: berth history ${name}`)
  return view
}

function whyUnseen(view: WorkloadView, { generation }: Suspended): string | undefined {
  const { owner } = view
  if (view.standIn) return `its owner ${owner} is silent. ${forgetting([owner])}`
  if (!isCurrent(view)) return progressRemark(view).message
  return view.generation < generation ? `its owner ${owner} has yet to act on generation ${generation}` : undefined
}

/** A decision stays open until its host has said that the instance has ended, however long the host is silent. */
async function whyPlaced(client: BerthClient, { name, spec }: WorkloadView): Promise<string | undefined> {
  const decisions = await client.call('GET /v1/decisions', { query: { workload: name } })
  const open = decisions.filter(({ state }) => !isClosed(state))
  if (open.length === 0) return undefined
  const copies = `${listSome(open.map(({ slot, node }) => `slot ${slot} on ${node}`))} may still be running`
  const nodes = await client.call('GET /v1/nodes')
  const silent = nodes.filter(({ id, online }) => !online && open.some(({ nodeId }) => nodeId === id))
  const names = silent.map((node) => node.name)
  if (names.length > 0) return `${copies}. There is no answer from ${listSome(names)}. ${forgetting(names)}`
  return spec.kind === 'job' ? `${copies}. A job is left to finish. To stop it: berth cancel ${name}` : copies
}

/** An earlier owner, or a peer that has taken over across a split, may have placed a copy that this one does not know of. */
async function whyOtherOwner(client: BerthClient, view: WorkloadView): Promise<string | undefined> {
  const { name, epoch, spec } = view
  const pinned = spec.nodes as string[] | undefined
  // Another peer would first have to hear from every host, and so from the owner.
  if (epoch === 1 && !pinned && spec.kind !== 'system' && (spec.onLost ?? 'wait') === 'wait') return undefined
  const why = await whyMayRun(client, view)
  if (!why || !pinned) return why
  // A peer that is offline does not matter if every host that could have a copy says that it has none.
  const hosts = await client.call('GET /v1/usage', { query: {} })
  const areIdle = pinned.every((node) => {
    const host = hosts.find((one) => one.name === node) ?? hosts.find(({ id }) => id.startsWith(node))
    return host && host.memory.machine !== null && !host.instances.some(({ workload }) => workload === name)
  })
  return areIdle ? undefined : why
}
