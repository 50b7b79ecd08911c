import type { Counts, Details } from '../model/conditions.ts'
import { isPaused } from '../model/revisions.ts'
import type { ReadableWorkload } from '../model/workload.ts'
import type { Decision } from '../protocol/decision.ts'
import type { Copies } from './copies.ts'
import { kindOf } from './kinds/index.ts'
import { statesIn } from './kinds/job.ts'
import type { Plan, SlotPlan } from './plan.ts'
import type { Situation } from './situation.ts'
import { inPresentStage } from './stages.ts'

/** The slots by their state, and the healthy ones by the spec that they run. */
export function countSlots(
  situation: Situation,
  plan: Plan,
  copies: Copies,
): { counts: Counts } & Pick<Details, 'generations' | 'stage'> {
  const { workload } = situation
  const count = (test: (slot: SlotPlan) => boolean): number => plan.slots.filter(test).length
  const { origin, version } = workload
  // The plan of a cancelled job has no slots, and those that had finished keep their results.
  const isCancelled = version.cancelled && !origin.scheduled && !situation.deleted
  const states: string[] = isCancelled ? [...statesIn(situation).values()] : plan.slots.map(({ state }) => state)
  const inState = (...wanted: string[]): number => states.filter((state) => wanted.includes(state)).length
  const [succeeded, failed, cancelled] = [inState('succeeded'), inState('failed'), inState('cancelled', 'skipped')]
  const healthy = count((slot) => slot.healthy)
  const wanted = states.length - succeeded - failed - cancelled
  const counts = { wanted, healthy, updated: healthy, succeeded, failed, ...(cancelled > 0 && { cancelled }) }
  if (!kindOf(workload.origin).rollsOut) return { counts }

  const serving = servingCopies(situation, plan, copies)
  const updated = serving.filter(({ template }) => template === workload.template.hash)
  return {
    counts: { ...counts, updated: updated.length },
    generations: byGeneration(workload, serving),
    stage: stageOf(situation, updated),
  }
}

/** One for each healthy slot: of two that overlap, that of the present spec. */
function servingCopies({ workload, decisions }: Situation, { slots }: Plan, copies: Copies): Decision[] {
  const healthy = new Set(slots.flatMap(({ slot, healthy }) => (healthy ? [slot] : [])))
  const bySlot = new Map<string, Decision>()
  for (const copy of decisions) {
    const counts = !bySlot.has(copy.slot) || copy.template === workload.template.hash
    if (counts && healthy.has(copy.slot) && copies.isHealthy(copy)) bySlot.set(copy.slot, copy)
  }
  return [...bySlot.values()]
}

/** A spec counts as the last generation that had it. */
function byGeneration({ template, previous, version }: ReadableWorkload, serving: Decision[]): Details['generations'] {
  const generationOf = (copy: Decision): number => {
    if (copy.template === template.hash) return version.generation
    const known = copy.template === previous?.hash ? version.previous?.generation : undefined
    return known ?? Math.min(copy.generation, version.generation - 1)
  }
  const healthy = new Map([[version.generation, 0]])
  for (const generation of serving.map(generationOf)) healthy.set(generation, (healthy.get(generation) ?? 0) + 1)
  return [...healthy].sort(([a], [b]) => b - a).map(([generation, count]) => ({ generation, healthy: count }))
}

function stageOf(situation: Situation, updated: Decision[]): Details['stage'] {
  const { workload, host } = situation
  const { promoted } = workload.version
  const stages = workload.template.spec.update.stages ?? []
  if (!isPaused(workload)) return undefined
  const within = updated.flatMap(({ node }) => host(node) ?? []).filter(inPresentStage(situation))
  return { number: promoted + 1, of: stages.length, updated: within.length }
}
