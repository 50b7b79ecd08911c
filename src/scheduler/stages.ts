import type { NodeId } from '../model/node.ts'
import { percentageOf } from '../model/percentage.ts'
import { matches, parseSelector } from '../model/selector.ts'
import { compareRanks } from '../util/hash.ts'
import { type HostState, isAway, type Situation } from './situation.ts'

// Which nodes the stages of an update have reached.

type HostTest = (host: HostState) => boolean

/** One plan asks several times, and a percentage sorts all the nodes. */
const known = new WeakMap<Situation, HostTest>()

/** Whether a node is in one of the stages so far, the present one included. */
export function withinStages(situation: Situation): HostTest {
  const test = known.get(situation) ?? openStages(situation)
  known.set(situation, test)
  return test
}

/** Whether a node is in the present stage. A percentage includes the stages before it. */
export function inPresentStage(situation: Situation): HostTest {
  const { template, version } = situation.workload
  const stage = template.spec.update.stages?.[version.promoted] ?? ''
  return percentageOf(stage) === undefined ? selecting(stage) : withinStages(situation)
}

function selecting(stage: string): HostTest {
  const selector = parseSelector(stage)
  return (host) => matches(host.labels, selector)
}

function openStages(situation: Situation): HostTest {
  const { template, version } = situation.workload
  const tests: HostTest[] = []
  const isWithin: HostTest = (host) => tests.some((test) => test(host))
  let ranked: HostState[] | undefined
  for (const stage of template.spec.update.stages?.slice(0, version.promoted + 1) ?? []) {
    const percentage = percentageOf(stage)
    if (percentage === undefined) {
      tests.push(selecting(stage))
      continue
    }
    ranked ??= inOrderOfUpdate(situation)
    const others = ranked.filter((host) => !isWithin(host))
    const missing = Math.ceil((percentage * ranked.length) / 100) - (ranked.length - others.length)
    const added = new Set(others.slice(0, Math.max(0, missing)).map(({ id }) => id))
    tests.push(({ id }) => added.has(id))
  }
  return isWithin
}

/**
 * The nodes that a percentage is of. Those that the update has reached come first, so that no other takes the place of
 * one that goes offline. Then come those that can take it now, so that a stage is not spent on nodes that are away.
 */
function inOrderOfUpdate({ workload, decisions, vacated, hosts, host }: Situation): HostState[] {
  const { uid, origin, template } = workload
  const emptied = Object.values(vacated)
  const updated = new Set(decisions.filter((copy) => copy.template === template.hash).map(({ node }) => node))
  const begun = new Set<NodeId>(emptied)
  const pool =
    origin.kind === 'system'
      ? hosts().filter(({ id, labels }) => (origin.nodes?.includes(id) ?? true) && matches(labels, template.selector))
      : [...new Set([...decisions.map(({ node }) => node), ...emptied])].flatMap((node) => host(node) ?? [])
  const salt = Number.parseInt(uid.slice(0, 8), 16)
  const rankOf = (one: HostState): number[] => [
    Number(!updated.has(one.id)),
    Number(!begun.has(one.id)),
    Number(isAway(one) || one.settings.cordoned),
    (Number.parseInt(one.id.slice(0, 8), 16) ^ salt) >>> 0,
  ]
  return pool
    .map((one) => ({ one, rank: rankOf(one) }))
    .sort((a, b) => compareRanks(a.rank, b.rank))
    .map(({ one }) => one)
}
