import type { Catalog } from '../catalog/catalog.ts'
import type { Directory } from '../mesh/directory.ts'
import type { Roster } from '../mesh/roster.ts'
import { labelsOf } from '../model/labels.ts'
import type { NodeId } from '../model/node.ts'
import { type Labels, labelOf, matches } from '../model/selector.ts'
import { spreadOf } from '../model/template.ts'
import type { Workload } from '../model/workload.ts'
import { BerthError } from '../util/errors.ts'
import { listSome } from '../util/list-some.ts'
import type { TimeSlicer } from '../util/time-slicer.ts'

export interface LabelClaimsComponents {
  roster: Roster
  directory: Directory
  catalog: Catalog
  readSlicer: TimeSlicer
}

/** A worker with a label that it only claims, and its labels with and without that claim. */
interface Claim {
  id: NodeId
  name: string
  key: string
  before: Labels
  after: Labels
}

/**
 * The first invite that fixes a label takes that key from every worker that only claims it. This refuses if that would
 * move a workload, and otherwise returns warnings.
 */
export async function checkClaims(components: LabelClaimsComponents, keys: string[]): Promise<string[]> {
  const { catalog, readSlicer } = components
  const claims = claimsOf(components, keys)
  if (claims.length === 0) return []
  await catalog.index.ready(readSlicer)
  for await (const page of catalog.index.others()) {
    await readSlicer.map(page, ({ uid }) => {
      const workload = catalog.tombstone(uid) ? undefined : catalog.get(uid)
      const relied = workload ? claims.filter((claim) => reliesOn(workload, claim)) : []
      if (relied.length === 0) return
      const why = `once an invite sets a label, workers can no longer give themselves that label, and ${workload?.name} is placed by such labels`
      throw new BerthError('conflict', `${why}: ${describe(relied)}`)
    })
  }
  return [`these labels no longer count, since their workers only claim them: ${describe(claims)}`]
}

function claimsOf({ roster, directory }: LabelClaimsComponents, keys: string[]): Claim[] {
  const vouchedKeys = new Set([...directory.vouchedKeys, ...keys])
  if (vouchedKeys.size === directory.vouchedKeys.size) return []
  return roster.hosts.flatMap(({ id, name, role }) => {
    if (role !== 'worker') return []
    const sources = directory.labelSources(id)
    const [before, after] = [labelsOf(sources), labelsOf({ ...sources, vouchedKeys })]
    return keys.flatMap((key) => (labelOf(before, key) === labelOf(after, key) ? [] : { id, name, key, before, after }))
  })
}

function reliesOn({ origin, template }: Workload, { id, key, before, after }: Claim): boolean {
  if (!template || origin.nodes?.includes(id) === false) return false
  const matched = matches(before, template.selector)
  return matched !== matches(after, template.selector) || (matched && spreadOf(template.spec)?.by === key)
}

function describe(claims: Claim[]): string {
  const all = listSome(claims.map(({ name, key, before }) => `${key}=${before[key]} of ${name}`))
  const [remedy] = claims.map(({ name, key, before }) => {
    const command = `berth node label ${name} ${key}`
    return `Vouch for each, as in "${command}=${before[key]}", or remove it, as in "${command}-"`
  })
  return `${all}. ${remedy}`
}
