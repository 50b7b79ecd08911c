import { type Labels, labelOf } from '../model/selector.ts'
import type { Spec } from '../model/spec.ts'
import { spreadOf } from '../model/template.ts'
import type { Decision } from '../protocol/decision.ts'
import { compareRanks } from '../util/hash.ts'
import type { Situation } from './situation.ts'

// Whether a workload's copies are as far apart as its `spread` asks. `Chooser` keeps new ones apart.

/** The copies by their node's value of the label; under `undefined` those on nodes without it. */
function groupsOf({ host }: Situation, by: string, copies: Decision[]): Map<string | undefined, Decision[]> {
  const groups = new Map<string | undefined, Decision[]>()
  for (const copy of copies) {
    const value = labelOf(host(copy.node)?.labels ?? {}, by)
    const group = groups.get(value) ?? []
    group.push(copy)
    groups.set(value, group)
  }
  return groups
}

/** The copies that break `spread.max`, as after a change of it or of a label. A group's lowest slots stay. */
export function excessCopies(situation: Situation, staying: () => Decision[]): Set<Decision> {
  const { by, max } = spreadOf(situation.workload.template.spec) ?? {}
  if (by === undefined || max === undefined) return new Set()
  const ordered = staying().sort((a, b) => compareRanks([a.slot.length, a.slot, a.id], [b.slot.length, b.slot, b.id]))
  return new Set(
    [...groupsOf(situation, by, ordered)].flatMap(([value, group]) => group.slice(value === undefined ? 0 : max)),
  )
}

/** Says so if copies share a value of a label that has no `max`. */
export function spreadNote(situation: Situation, copies: () => Decision[]): string | undefined {
  const { name, template } = situation.workload
  const { by, max } = spreadOf(template.spec) ?? {}
  if (by === undefined || max !== undefined) return undefined
  const shared = [...groupsOf(situation, by, copies())]
    .filter(([, group]) => group.length > 1)
    .map(
      ([value, { length }]) =>
        `${length} copies ${value === undefined ? `are on nodes with no ${by}` : `share ${by}=${value}`}`,
    )
    .sort()
  if (shared.length === 0) return undefined
  const shown = `${shared.slice(0, 3).join(', ')}${shared.length > 3 ? ', and more' : ''}`
  return `"spread" is not met: ${shown}. Copies are not moved for it; where there is room, this does: berth restart ${name}`
}

/** Says so if the nodes that match cannot hold the replicas apart. */
export function spreadWarning(spec: Spec, matching: () => Labels[]): string | undefined {
  const { by, max } = spreadOf(spec) ?? {}
  if (by === undefined || spec.kind !== 'service') return undefined
  const { size } = new Set(matching().flatMap((labels) => labelOf(labels, by) ?? []))
  const { name, replicas = 1 } = spec
  const beyond = replicas - size * (max ?? 1)
  if (beyond === 0 && max !== undefined && spec.update.order === 'start-first') {
    return `${name}: "spread.max" leaves no place for the extra copy of "start-first", so no update can go on. Use stop-first`
  }
  if (beyond <= 0 || (max === undefined && replicas < 2)) return undefined
  const outcome = max === undefined ? 'so some will share one' : `so with "max: ${max}" ${beyond} will not start`
  const values = `${size} ${size === 1 ? 'value' : 'values'} of "${by}"`
  return `${name}: "spread" cannot be met: it has ${replicas} replicas and its nodes have ${values}, ${outcome}`
}
