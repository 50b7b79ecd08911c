import { setTimeout as sleep } from 'node:timers/promises'
import type { BerthClient } from '../../api/client.ts'
import { timing } from '../../model/limits.ts'
import type { Applied, WorkloadView } from '../../model/views.ts'
import { BerthError, hasCode } from '../../util/errors.ts'
import { Progress } from '../progress.ts'
import { withRetryUntil } from '../retry.ts'
import { note } from '../terminal.ts'
import { getWorkload } from '../watch-workload.ts'
import { whyMayRun, whyNotGone } from './old-copies.ts'

// The first half of `apply --recreate`. Every step is read from the mesh, so that a later command can go on from any.

const firstPollMs = 50

/** No wait would mend these. */
const permanentReasons = ['NoMatch', 'AdapterMissing', 'QuotaForbids']

/** A workload that runs is not deleted for one that could not start. `setsSecrets`: this `apply` is yet to set some. */
export function requireStartable(planned: Applied[], setsSecrets: boolean): void {
  const reasons = setsSecrets ? permanentReasons : [...permanentReasons, 'SecretMissing']
  for (const { name, recreates, plan } of planned) {
    if (!recreates?.field || !plan) continue
    const isNowhere = plan.nodes.every(({ reason, tooSmall }) => tooSmall || permanentReasons.includes(reason))
    const stuck = plan.slots.length > 0 && plan.slots.every(({ reason }) => reasons.includes(reason))
    if (!stuck && !isNowhere) continue
    const fits = plan.nodes.some(({ tooSmall }) => tooSmall) ? 'matches it and is large enough' : 'matches it'
    const why = stuck ? plan.slots[0]?.message : `no node ${fits}`
    const remedy = 'Mend that first. To see every node, add --dry-run'
    throw new BerthError('conflict', `nothing was deleted, since the new ${name} could not start: ${why}. ${remedy}`)
  }
}

/** Resolves once nothing is left of the workloads that had the names of those to be created. */
export async function removeOld(client: BerthClient, planned: Applied[], signal: AbortSignal): Promise<void> {
  for (const { name, recreates } of planned) {
    if (recreates?.field) note(`${name} is to be deleted and made again, since "${recreates.field}" has changed`)
  }
  const progress = new Progress()
  let left = planned.filter(({ action }) => action === 'created')
  for (let pollMs = firstPollMs; ; pollMs = Math.min(2 * pollMs, timing.heartbeatMs)) {
    const waiting = new Map<Applied, string>()
    for (const one of left) {
      const why = await withRetryUntil(signal, () => advance(client, one))
      if (why !== false) waiting.set(one, `${one.name} waits: ${why ?? 'the daemon does not answer'}`)
    }
    left = [...waiting.keys()]
    if (left.length === 0) return
    if (signal.aborted) {
      const late = 'the time ran out, and the file was not applied. To go on, give the same command again'
      throw new BerthError('outcome-unknown', [late, ...waiting.values()].join('\n  '))
    }
    if (pollMs === timing.heartbeatMs) progress.show(...waiting.values())
    await sleep(pollMs)
  }
}

/** Takes the next step, and says what it waits for then. False once there is nothing. */
async function advance(client: BerthClient, { name, recreates }: Applied): Promise<string | false> {
  const view = recreates && (await getWorkload(client, name))
  if (view && view.uid !== recreates.uid)
    throw new BerthError('conflict', `someone else has made ${name} again meanwhile. See: berth get ${name}`)
  if (!view || view.deleting) return (await whyNotGone(client, name, view)) ?? false
  try {
    // Its deletion would not wait for a lost host, and would leave no trace of what to wait for.
    const why = view.spec.onLost === 'replace' ? await stop(client, view) : undefined
    if (why) return why
    await client.call('DELETE /v1/workloads/:name', { params: { name }, query: { ifUid: view.uid } })
  } catch (error) {
    if (!hasCode(error, 'not-found')) throw error
  }
  return 'its copies are being stopped'
}

async function stop(client: BerthClient, view: WorkloadView): Promise<string | undefined> {
  const { name, uid, spec } = view
  const body = { do: spec.kind === 'job' ? 'cancel' : 'suspend' } as const
  const request = { params: { name }, query: { ifUid: uid }, body }
  const { action } = await client.call('POST /v1/workloads/:name/changes', request)
  if (action === 'unchanged') return whyMayRun(client, view)
  note(`${name} is ${spec.kind === 'job' ? 'cancelled' : 'suspended'} until every copy is known to have stopped`)
  return 'its copies are being stopped'
}
