import type { BerthClient } from '../../api/client.ts'
import type { Spec } from '../../model/spec.ts'
import type { WorkloadView } from '../../model/views.ts'
import { BerthError, hasCode, messageOf } from '../../util/errors.ts'

export interface Pruned {
  name: string
  uid: string
  action: 'deleted'
}

/** The workloads of the specs' apps that are neither among them nor `spared`. */
export async function leftBehind(client: BerthClient, specs: Spec[], spared: string[]): Promise<WorkloadView[]> {
  const apps = new Set<unknown>(specs.flatMap(({ app }) => app ?? []))
  if (apps.size === 0)
    throw new BerthError('invalid', '--prune goes by "app", which no workload of the file has. Add it')
  const kept = new Set([...specs.map(({ name }) => name), ...spared])
  const all = await client.call('GET /v1/workloads')
  return all.filter(({ name, spec, deleting }) => apps.has(spec.app) && !kept.has(name) && !deleting)
}

/** `outcome` says what has become of the file if this fails. */
export async function prune(client: BerthClient, { name, uid }: WorkloadView, outcome: string): Promise<void> {
  try {
    await client.call('DELETE /v1/workloads/:name', { params: { name }, query: { ifUid: uid } })
  } catch (cause) {
    if (hasCode(cause, 'not-found')) return
    const message = `${outcome} ${name} was not pruned: ${messageOf(cause)}`
    throw cause instanceof BerthError ? new BerthError(cause.code, message, { cause }) : cause
  }
}
