import type { Catalog } from '../../catalog/catalog.ts'
import { describeCycle, startOrder } from '../../model/after.ts'
import { nextVersion } from '../../model/revisions.ts'
import { isReadable, type Mark, type Origin, parseOrigin, type Template, type Version } from '../../model/workload.ts'
import { BerthError } from '../../util/errors.ts'
import { canonicalJson } from '../../util/hash.ts'
import type { TimeSlicer } from '../../util/time-slicer.ts'
import type { Authorizer } from '../authorizer.ts'
import type { Draft } from './version-builder.ts'

interface Components {
  catalog: Catalog
  authorizer: Authorizer
  writeSlicer: TimeSlicer
}

interface Named {
  origin: Origin
  version: Version
  template?: Template
}

/**
 * Refuses a cycle, and writes into each draft with `after` the generations that it must not start ahead of. An owner
 * that has the draft but not yet the rest of its batch then waits for the rest, and does not go by their earlier state.
 */
export async function markDependencies(
  { catalog, authorizer, writeSlicer }: Components,
  drafts: Draft[],
  user: string | undefined,
): Promise<Draft[]> {
  const waiting = drafts.filter(({ template }) => template?.spec.after).map(({ name }) => name)
  if (waiting.length === 0) return drafts
  const batch = new Map(drafts.map((draft) => [draft.name, draft]))
  const find = (name: string): Named | undefined => {
    const draft = batch.get(name)
    if (draft) return { ...draft, origin: parseOrigin(draft.version.origin) }
    const stored = authorizer.named(name)
    // Its successor may come from a node that has pruned it, and counts the name's incarnations anew.
    return stored && !catalog.closings.isClosed(stored) ? stored : undefined
  }
  const sorted = startOrder(waiting, (name) => (batch.get(name) ?? authorizer.named(name))?.template?.spec.after)
  if (sorted.cycle) throw new BerthError('invalid', describeCycle(sorted.cycle))
  // In this order, since a new generation of one changes the marks of those that name it.
  await writeSlicer.map(sorted.order, (name) => {
    const draft = batch.get(name)
    if (draft?.template?.spec.after) batch.set(name, marked(catalog, draft, marksOf(draft, find), user))
  })
  return [...batch.values()]
}

function marksOf({ name: own, template, warnings }: Draft, find: (name: string) => Named | undefined): Mark[] {
  return [...new Set(template?.spec.after)].flatMap((name) => {
    const other = find(name)
    if (other?.origin.scheduled) {
      throw new BerthError(
        'invalid',
        `${own}: "after" names ${name}, which has a schedule and so is never complete. Remove that`,
      )
    }
    if (!other)
      warnings.push(`${own}: in "after", there is no workload "${name}". No new spec of ${own} starts until there is`)
    if (!other?.template) return []
    const { origin, version } = other
    return { name, incarnation: origin.incarnation, generation: version.generation, template: other.template.hash }
  })
}

/** A spec that still waits gets a new generation when what it waits for does, so that its status is about that one. */
function marked(catalog: Catalog, draft: Draft, marks: Mark[], user: string | undefined): Draft {
  if (draft.action !== 'unchanged') return { ...draft, version: { ...draft.version, marks } }
  const stored = catalog.get(draft.uid)
  if (!stored || !isReadable(stored) || !catalog.releases.isHeld(stored)) return draft
  if (canonicalJson(marks) === canonicalJson(stored.version.marks ?? [])) return draft
  return { ...draft, action: 'updated', sealed: undefined, version: nextVersion(stored, 'apply', user, { marks }) }
}
