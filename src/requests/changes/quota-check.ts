import type { Catalog } from '../../catalog/catalog.ts'
import type { Quotas } from '../../catalog/quotas.ts'
import type { StoredItem } from '../../catalog/storage-ledger.ts'
import { type StoredKind, workloadItem } from '../../catalog/stored-bytes.ts'
import type { Directory } from '../../mesh/directory.ts'
import type { Roster } from '../../mesh/roster.ts'
import type { Quota } from '../../model/quota.ts'
import { brokenRule, quotaAgainst } from '../../model/quota-rules.ts'
import { whyNeverFits } from '../../model/quota-shares.ts'
import { parseOrigin, type Template } from '../../model/workload.ts'
import { BerthError } from '../../util/errors.ts'
import type { TimeSlicer } from '../../util/time-slicer.ts'
import { checkStorage } from '../../wire/quotas.ts'
import type { PeerClient } from '../peer-client.ts'
import type { Draft } from './version-builder.ts'

// Refuses at once what the peers would not start or store. They do not rely on it.

export interface QuotaCheckComponents {
  roster: Roster
  directory: Directory
  catalog: Catalog
  quotas: Quotas
  peers: PeerClient
  writeSlicer: TimeSlicer
}

export async function checkQuotas(components: QuotaCheckComponents, drafts: Draft[]): Promise<void> {
  const { quotas, writeSlicer } = components
  if (quotas.size === 0) return
  const items = await writeSlicer.map(drafts, (draft) => {
    const { name, version, template } = draft
    const covering = quotas.covering(name)
    if (covering.length === 0 || !template || draft.action === 'unchanged' || onlyStops(components, draft)) return []
    const refusal = brokenRule(covering, template.spec) ?? forbiddenNode(components, covering, draft)
    if (refusal) throw new BerthError('forbidden', `${name}: ${refusal}`)
    const neverFits = whyNeverFits(covering, template.needs)
    if (neverFits) draft.warnings.push(`${name} will wait: ${neverFits}`)
    return [workloadItem(version)]
  })
  await requireStorage(components, 'workload', items.flat())
}

/** Every peer is asked, since an upload reaches one of them first, and only that one knows its size. */
export async function requireStorage(
  { quotas, peers }: Pick<QuotaCheckComponents, 'quotas' | 'peers'>,
  of: StoredKind,
  all: StoredItem[],
): Promise<void> {
  const limited = all.filter(({ name }) => quotas.covering(name).some(({ limits }) => limits.storage !== undefined))
  const [first] = limited
  if (!first) return
  const items = limited.map(({ name, bytes, archives }): [string, number, string[]] => [name, bytes, archives])
  const refusal = (await peers.askAll(checkStorage, { of, items })).find((answer) => answer.refusal)?.refusal
  if (refusal) throw new BerthError('forbidden', `${all.length === 1 ? first.name : 'nothing was applied'}: ${refusal}`)
}

/** Whatever a quota says, a workload may be made to use less. */
function onlyStops({ catalog }: QuotaCheckComponents, { uid, version, template }: Draft): boolean {
  const replicasOf = (one: Template | undefined): number => one?.spec.replicas ?? 1
  if (version.change === 'scale') return replicasOf(template) < replicasOf(catalog.get(uid)?.template)
  return version.change === 'suspend' || version.change === 'cancel'
}

function forbiddenNode({ roster, directory }: QuotaCheckComponents, quotas: Quota[], draft: Draft): string | undefined {
  const pinned = parseOrigin(draft.version.origin).nodes ?? []
  const refused = pinned.flatMap((id) => {
    const quota = quotaAgainst(quotas, { id, labels: directory.labels(id) })
    return quota ? [`the quota "${quota.prefix}" does not allow the node ${roster.nameOf(id)}`] : []
  })
  // The list cannot be changed later, so a workload that exists may go on with the nodes that are left.
  if (refused.length === 0 || (draft.action !== 'created' && refused.length < pinned.length)) return undefined
  const remedy = draft.action === 'created' ? 'Take it out of "nodes"' : 'Delete it, and apply it with other "nodes"'
  return `${refused[0]}. ${remedy}. See: berth quota list`
}
