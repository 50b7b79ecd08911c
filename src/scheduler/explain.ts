import { deviceMismatch } from '../model/device-fit.ts'
import type { Explanation } from '../model/views.ts'
import { slotLabel } from '../model/workload.ts'
import {
  type Candidate,
  Chooser,
  compareCandidates,
  criteria,
  isTooSmall,
  keptForOthers,
  notInQuota,
  notListed,
} from './chooser.ts'
import { Copies } from './copies.ts'
import { lacksResource, misspellings } from './misspellings.ts'
import { hasEnded } from './plan.ts'
import { plan } from './planner.ts'
import type { Situation } from './situation.ts'
import { notesOf } from './summary.ts'

function helpFor(candidate: Candidate): string | undefined {
  const { host, template, load, rejection } = candidate
  const { name, facts } = host
  switch (rejection?.reason) {
    case undefined:
      return undefined
    case 'NoMatch':
      if (rejection.message === notListed) return '"nodes" cannot be changed: delete the workload, and apply it again'
      if (rejection.message.startsWith(notInQuota)) return 'an operator can widen the quota. See: berth quota list'
      if (facts && rejection.message === deviceMismatch(facts, template.needs))
        return `change "resources", or the devices in the node file of ${name}. See: berth devices`
      return `change the workload or the node's allow, or its labels: berth node label ${name} KEY=VALUE`
    case 'AdapterMissing':
      return `install or allow the runtime on ${name}, and restart its daemon`
    case 'Cordoned':
      return host.settings.cordoned ? `berth node uncordon ${name}` : `berth device uncordon ${name}/ID`
    case 'Offline':
      return `bring ${name} back`
    case 'SpreadLimit':
      return 'raise "spread.max", or add a node with another value of its label'
    case 'NotAvailable': {
      if (rejection === keptForOthers) return 'wait, or give it a "timeout" that is short enough. See: berth queue'
      const [lacking] =
        Object.entries(template.needs.resources).find(([kind, amount]) => amount > 0 && lacksResource(kind, [host])) ??
        []
      if (lacking) return `change "resources", or list ${lacking} in the node file of ${name}`
      return isTooSmall(candidate)
        ? 'ask for less: waiting will not help'
        : 'ask for less, or wait for other work to end'
    }
    case 'NotReady':
      return `wait for its hook, or after a halt: berth ${load.ready === false ? `node ready ${name}` : `device ready ${name}/ID`}`
    default:
      return 'mend the cause: the node is tried again by itself'
  }
}

/** The planner's own result, for people. */
export function explain(situation: Situation): Explanation {
  const { workload, decisions } = situation
  const planned = plan(situation)
  // A slot that runs an earlier spec meanwhile does not say so itself.
  const waits = situation.hold && !planned.slots.every(hasEnded) ? [situation.hold.message] : []
  const notes = [...waits, ...notesOf(situation, planned), ...misspellings(workload.template, situation.hosts())]
  const nameOf = (node: string): string => situation.host(node)?.name ?? node.slice(0, 12)
  const label = (slot: string): string | number => slotLabel(workload, slot, nameOf)
  // As the nodes stood before this plan put anything on them.
  const copies = new Copies(situation)
  const { candidates } = new Chooser(
    situation,
    decisions.filter((copy) => copies.isStaying(copy)),
  )
  const eligible = candidates.filter(({ rejection }) => !rejection).sort(compareCandidates)
  const [best] = eligible
  const verdict = (candidate: Candidate): { reason: string; message: string } => {
    if (!best || candidate === best) return { reason: 'Best', message: 'it ranks first' }
    const why = criteria.find(([, compare]) => compare(candidate, best) !== 0)?.[0]
    return { reason: 'Outranked', message: `behind ${best.host.name}: ${why}` }
  }
  return {
    workload: workload.name,
    slots: planned.slots.map(({ slot, node, remark }) => ({
      slot: label(slot),
      node: node && nameOf(node),
      ...remark,
    })),
    notes: notes.length > 0 ? notes : undefined,
    actions: [
      ...[...planned.prefetch].map((node) => ({
        action: 'fetch' as const,
        node: nameOf(node),
        why: 'before the old copy stops',
      })),
      ...planned.unload.map(({ decision, reason }) => ({
        action: 'unload' as const,
        slot: label(decision.slot),
        node: nameOf(decision.node),
        why: reason,
      })),
      ...planned.place.map(({ slot, node }) => ({
        action: 'place' as const,
        slot: label(slot),
        node: nameOf(node),
        why: 'it ranks first',
      })),
    ],
    nodes: [...eligible, ...candidates.filter(({ rejection }) => rejection)].map((candidate) => ({
      node: candidate.host.name,
      eligible: !candidate.rejection,
      ...(candidate.rejection ?? verdict(candidate)),
      help: helpFor(candidate),
      tooSmall: isTooSmall(candidate) || undefined,
    })),
  }
}
