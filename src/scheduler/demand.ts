import type { Remark } from '../model/conditions.ts'
import { fitsWithout } from '../model/device-fit.ts'
import { hasRoom } from '../model/fit.ts'
import { type Load, noLoad } from '../model/node.ts'
import type { Candidate } from './chooser.ts'
import type { Plan, SlotPlan } from './plan.ts'
import type { Situation } from './situation.ts'

// What a plan shows a job to be waiting for.

/** The slots that have yet to be sent to a node, for whatever reason. */
export function emptySlots({ slots }: Plan): SlotPlan[] {
  return slots.filter(({ node, state }) => node === undefined && (state === 'working' || state === 'troubled'))
}

export function whyWaiting(plan: Plan): Remark | undefined {
  return plan.noNode ?? emptySlots(plan)[0]?.remark
}

/** A device that is halted or cordoned stays so when the work ends. */
function emptied({ devices }: Load): Load {
  return { ...noLoad, devices: devices && { ...devices, used: [] } }
}

/** The nodes on which the job lacks nothing but room. With none it has no place in the queue, and holds nobody up. */
export function awaitedNodes(situation: Situation, plan: Plan): Candidate[] {
  const { template } = situation.workload
  if (!plan.noNode || situation.missingSecret(template)) return []
  return plan.chooser().candidates.filter((candidate) => {
    const { host, load, rejection } = candidate
    if (rejection?.reason !== 'NotAvailable' && rejection?.reason !== 'NotReady') return false
    const empty = emptied(load)
    return (
      candidate.template === template &&
      hasRoom(host.facts, empty, template.needs) &&
      !situation.avoided(host, (devices) => fitsWithout(host.facts, empty, template.needs, devices))
    )
  })
}
