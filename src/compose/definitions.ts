// The top-level `networks`, `volumes`, `secrets` and `configs` that services name.

import { didYouMean } from '../util/nearest.ts'
import { quote } from '../util/text.ts'
import type { Section } from './section.ts'

/** The entry of a top-level section that a service names. */
export function definitionOf(top: Section, kind: string, name: string, user: Section): Section | undefined {
  const all = top.get(kind)
  if (all.get(name).tree) return all.get(name)
  const known = all.entries().map(([key]) => key)
  return user.refuse(
    `names ${quote(name)}, which is not under the top-level "${kind}".${didYouMean(name, known) || ' Add it there'}`,
  )
}

/** Its name outside the project, if it is `external`. */
export function externalName(definition: Section, key: string): string | undefined {
  const external = definition.get('external')
  const name = definition.get('name').text() || key
  if (external.isMapping) return external.get('name').text() || name
  return external.flag() ? name : undefined
}
