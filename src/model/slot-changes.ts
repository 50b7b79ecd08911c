import * as z from 'zod'
import * as field from './fields.ts'
import { limits } from './limits.ts'
import { slotsOfSpec } from './matrix.ts'
import type { Spec } from './spec.ts'

// What users have done to single slots of a job. A version goes with every `place`, so it lists no slot by name.

/**
 * `cancelled`: by `cancel --slot`. `skipped`: the job had ended early when another slot was restarted.
 * `named`: restarted by `--slot`, and so not stopped by `maxFailures`.
 */
const marks = ['none', 'cancelled', 'skipped', 'named'] as const

export interface SlotChange {
  /** The round in which it was last restarted on its own, or 0. */
  round: number
  mark: (typeof marks)[number]
}

export const labelsPicked = 8

export const slotChangesSchema = z.object({
  /** How often some slots were restarted. Each time began a round. */
  restarts: field.count,
  /** That count at the last restart of all slots. */
  base: field.count,
  /** Consecutive slots that are alike, in the order of the spec: how many, their round, and their mark's index. */
  runs: z
    .array(z.tuple([field.count.max(limits.replicas), field.count, field.count.lt(marks.length)]))
    .max(limits.replicas),
  /** Each forgotten node, with the first round that began after it was known to be out. */
  forgets: z.array(z.tuple([field.hex32, field.count])).max(limits.members),
  /** How many combinations have been taken out of `matrix`. Their results are kept. */
  dropped: field.count,
  /** The slots that this generation was made for, for the log. */
  picked: z
    .object({
      count: field.count,
      labels: z.array(z.string().max(128)).max(labelsPicked),
      failed: z.boolean().optional(),
    })
    .optional(),
})
export type SlotChanges = z.infer<typeof slotChangesSchema>

export const noSlotChanges: SlotChanges = { restarts: 0, base: 0, runs: [], forgets: [], dropped: 0 }
const unchanged: SlotChange = { round: 0, mark: 'none' }

/** All that is read here of a workload. */
interface Changed {
  version: { restarts: number; slots?: SlotChanges }
  template?: { spec: Spec }
}

const decoded = new WeakMap<SlotChanges, Map<string, SlotChange>>()

function decode(runs: SlotChanges['runs'], slots: readonly string[]): Map<string, SlotChange> {
  const changes = new Map<string, SlotChange>()
  let from = 0
  for (const [length, round, mark] of runs) {
    const change = { round, mark: marks[mark] ?? 'none' }
    for (const slot of slots.slice(from, from + length)) changes.set(slot, change)
    from += length
  }
  return changes
}

export function changeOf({ version: { slots }, template }: Changed, slot: string): SlotChange {
  if (!slots || !template || slots.runs.length === 0) return unchanged
  if (!decoded.has(slots)) decoded.set(slots, decode(slots.runs, slotsOfSpec(template.spec)))
  return decoded.get(slots)?.get(slot) ?? unchanged
}

export function encodeRuns(spec: Spec, changeFor: (slot: string) => SlotChange): SlotChanges['runs'] {
  const runs: SlotChanges['runs'] = []
  for (const { round, mark } of slotsOfSpec(spec).map(changeFor)) {
    const last = runs.at(-1)
    if (last?.[1] === round && marks[last[2]] === mark) last[0]++
    else runs.push([1, round, marks.indexOf(mark)])
  }
  const last = runs.at(-1)
  return last?.[1] === 0 && last[2] === 0 ? runs.slice(0, -1) : runs
}

export function hasStoppedSlots({ slots }: Changed['version']): boolean {
  return slots?.runs.some(([, , mark]) => marks[mark] === 'cancelled' || marks[mark] === 'skipped') ?? false
}

/** For the next generation, which has `spec` and `restarts`. Each slot keeps its own change, wherever it has moved. */
export function carrySlotChanges(workload: Required<Changed>, spec: Spec, restarts: number): SlotChanges | undefined {
  const { version, template } = workload
  if (!version.slots && !template.spec.matrix) return undefined
  const { picked: _, ...known } = version.slots ?? noSlotChanges
  const kept = new Set(spec.matrix && slotsOfSpec(spec))
  const gone = template.spec.matrix ? slotsOfSpec(template.spec).filter((slot) => !kept.has(slot)) : []
  const dropped = known.dropped + gone.length
  if (!version.slots && dropped === 0) return undefined
  return restarts > version.restarts
    ? { ...known, dropped, base: known.restarts, runs: [], forgets: [] }
    : { ...known, dropped, runs: encodeRuns(spec, (slot) => changeOf(workload, slot)) }
}
