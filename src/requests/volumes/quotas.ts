import type { Catalog } from '../../catalog/catalog.ts'
import type { Quotas } from '../../catalog/quotas.ts'
import type { Directory } from '../../mesh/directory.ts'
import type { Roster } from '../../mesh/roster.ts'
import type { QuotaView } from '../../model/quota.ts'
import { brokenRule, quotaAgainst } from '../../model/quota-rules.ts'
import { runningLimits } from '../../model/quota-shares.ts'
import type { Move } from '../../model/volume-move.ts'
import { BerthError } from '../../util/errors.ts'
import type { QuotaRequests } from '../quotas.ts'
import { restartedTemplate } from './plan.ts'

export interface MoveQuotaComponents {
  roster: Roster
  directory: Directory
  catalog: Catalog
  quotas: Quotas
  quotaRequests: Pick<QuotaRequests, 'list'>
}

/** A move makes its workloads anew, so it is refused where a quota would keep them from starting again. */
export async function requireQuotasAllow(components: MoveQuotaComponents, move: Move): Promise<void> {
  const { roster, directory, catalog, quotas, quotaRequests } = components
  const covered = move.workloads.filter(({ name }) => quotas.covering(name).length > 0)
  const views = covered.length > 0 ? await quotaRequests.list() : []
  for (const { name, uid } of covered) {
    const covering = quotas.covering(name)
    const against = quotaAgainst(covering, { id: move.to, labels: directory.labels(move.to) })
    const template = restartedTemplate(catalog.get(uid))
    const why = against
      ? `the quota "${against.prefix}" does not allow that node. Choose another`
      : template &&
        (brokenRule(covering, template.spec) ?? whyNoRoom(views.filter(({ prefix }) => name.startsWith(prefix))))
    if (!why) continue
    throw new BerthError(
      'conflict',
      `${name} would not start on ${roster.nameOf(move.to)}: ${why}. See: berth quota list`,
    )
  }
}

function whyNoRoom(views: QuotaView[]): string | undefined {
  const exceeded = views.find(({ excess }) => runningLimits(excess).length > 0)
  if (exceeded) return `the quota "${exceeded.prefix}" is exceeded. First raise it, or stop something else`
  const awaited = views.find(({ waiting }) => waiting > 0)
  const remedy = 'First raise it, or suspend what waits'
  return awaited && `other work waits for the quota "${awaited.prefix}", and could take its room. ${remedy}`
}
