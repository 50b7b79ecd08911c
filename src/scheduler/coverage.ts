import type { Coverage, Names } from '../model/conditions.ts'
import { limits } from '../model/limits.ts'
import type { NodeId } from '../model/node.ts'
import { mismatch, outsideQuota, templatePicker } from './chooser.ts'
import { kindOf } from './kinds/index.ts'
import type { Plan, SlotPlan } from './plan.ts'
import type { HostState, Situation } from './situation.ts'

function namesOf(nodes: Iterable<NodeId>, { nameOf }: Situation): Names | undefined {
  const names = [...new Set(nodes)].map(nameOf).sort()
  return names.length > 0 ? { count: names.length, names: names.slice(0, limits.statusNames) } : undefined
}

/** How far the present spec has got, and which nodes it has gone past. Only for `system`, or with `maxFailures`. */
export function coverageOf(situation: Situation, plan: Plan): Coverage | undefined {
  const { workload, deleted, decisions, hosts, host } = situation
  const { origin, template, version } = workload
  const { rollsOut, slotIsNode } = kindOf(origin)
  const applies = slotIsNode || (rollsOut && template.spec.update.maxFailures !== undefined)
  if (!applies || deleted || version.suspended) return undefined

  const [failed, offline, cordoned]: [NodeId[], NodeId[], NodeId[]] = [[], [], []]
  // One missed heartbeat is not enough to go on without a node.
  const isOffline = (one: HostState | undefined): boolean =>
    !one || one.offline !== undefined || one.silentMs >= template.lostAfterMs
  const isDone = ({ state, steady, updated, degraded }: SlotPlan): boolean =>
    state === 'resting' && steady && updated && !degraded
  let [done, pending] = [0, 0]
  for (const slot of plan.slots) {
    const node = slotIsNode ? slot.slot : slot.node
    if (node !== undefined && slot.passed) failed.push(node)
    else if (slotIsNode && isOffline(host(slot.slot))) offline.push(slot.slot)
    else if (isDone(slot)) done++
    else if (slotIsNode && slot.state === 'resting' && slot.remark.reason === 'Cordoned') cordoned.push(slot.slot)
    else pending++
  }
  const planned = new Set(plan.slots.map(({ slot }) => slot))
  for (const { node } of decisions.filter(({ slot }) => !planned.has(slot))) {
    if (slotIsNode && isOffline(host(node))) offline.push(node)
    else pending++
  }
  const templateFor = templatePicker(situation)
  for (const one of slotIsNode ? hosts() : []) {
    if (planned.has(one.id) || mismatch(workload, templateFor(one), one) || outsideQuota(situation, one)) continue
    if (one.settings.cordoned) cordoned.push(one.id)
    else if (isOffline(one)) offline.push(one.id)
  }
  return {
    done,
    pending,
    failed: namesOf(failed, situation),
    offline: namesOf(offline, situation),
    cordoned: namesOf(cordoned, situation),
  }
}
