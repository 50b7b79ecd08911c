import type { Catalog } from '../../catalog/catalog.ts'
import type { IndexEntry } from '../../catalog/workload-index.ts'
import type { Member } from '../../model/node.ts'
import { connectionsOf } from '../../model/template.ts'
import { didYouMean } from '../../util/nearest.ts'
import type { TimeSlicer } from '../../util/time-slicer.ts'
import { type Authorizer, UnknownWorkload } from '../authorizer.ts'
import type { Draft } from './version-builder.ts'

// What a user is told who names a workload that there is not.

/** Of jobs, the newest first, and of the other workloads. A mesh may have far more than a hint is worth reading. */
const namesCompared = 512
/** Each warning compares that many names. */
const targetsChecked = 16

/** The same error with the nearest name. Finding that reads from disk, which the lookup that failed does not. */
export async function withNearestName(
  catalog: Catalog,
  asker: Member,
  error: UnknownWorkload,
): Promise<UnknownWorkload> {
  const { workload } = error
  // The name of one that was deleted is no typo, and whoever waits for a deletion asks for it.
  if (catalog.nextIncarnation(workload) > 1) return error
  return new UnknownWorkload(workload, didYouMean(workload, await someNames(catalog, asker)))
}

/** Warns of a `connect` to what looks like a typo. Any other unknown target may be about to be applied. */
export async function warnOfTargets(
  { catalog, authorizer, writeSlicer }: { catalog: Catalog; authorizer: Authorizer; writeSlicer: TimeSlicer },
  drafts: Draft[],
): Promise<void> {
  const specs = new Map(drafts.map(({ name, template }) => [name, template?.spec]))
  const connecting = drafts.filter(({ template }) => template?.spec.connect)
  const lists = await writeSlicer.map(connecting, (draft) =>
    connectionsOf(specs.get(draft.name)).flatMap(({ workload: name, port }) => {
      const spec = specs.get(name) ?? authorizer.named(name)?.template?.spec
      return Object.hasOwn(spec?.ports ?? {}, port) ? [] : { draft, name, port, spec }
    }),
  )
  const unknown = lists.flat()
  if (unknown.length === 0) return
  const names = [...[...specs.keys()].slice(0, namesCompared), ...(await someNames(catalog, authorizer.self))]
  for (const { draft, name, port, spec } of unknown.slice(0, targetsChecked)) {
    const hint = spec
      ? didYouMean(port, Object.keys(spec.ports ?? {}))
      : didYouMean(
          name,
          names.filter((other) => other !== draft.name),
        )
    const what = spec ? `${name} has no port "${port}"` : `there is no workload "${name}"`
    if (hint) draft.warnings.push(`${draft.name}: in "connect", ${what}.${hint}`)
  }
}

async function someNames({ index }: Catalog, { scope }: Member): Promise<string[]> {
  if (scope) return firstNames(index.byName(scope))
  return [...(await firstNames(index.others())), ...(await firstNames(index.jobs()))]
}

async function firstNames(pages: AsyncIterable<IndexEntry[]>): Promise<string[]> {
  const names: string[] = []
  for await (const entries of pages) {
    if (names.push(...entries.map(({ name }) => name)) >= namesCompared) break
  }
  return names
}
