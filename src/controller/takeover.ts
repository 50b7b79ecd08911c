import type { Results } from '../catalog/results.ts'
import type { Presence } from '../mesh/presence.ts'
import type { NodeId } from '../model/node.ts'
import type { Workload } from '../model/workload.ts'
import { isLive } from '../protocol/decision.ts'
import type { Findings } from '../protocol/ownership.ts'
import { spentTry } from '../protocol/tries.ts'
import type { Intent } from './executor.ts'
import type { Polls } from './polls.ts'

export interface TakeoverParts {
  presence: Presence
  results: Results
  polls: Polls
}

/** What a stand-in would gain by a claim. `awaited` are the nodes that have yet to answer its poll. */
export function findingsOf(parts: TakeoverParts, intent: Intent, awaited: NodeId[]): Findings {
  const { presence } = parts
  const { situation, plan, rollBack, dueTimes } = intent
  const canUnload = plan.unload.some(
    ({ decision }) => presence.isWritable(decision.node) && decision.report?.state !== 'stopping',
  )
  const needsAllSlots = situation.deleted || (dueTimes?.run.length ?? 0) > 0
  const obstacle = needsAllSlots ? situation.obstacle() : undefined
  return {
    stillAsking: awaited.some((node) => presence.isWritable(node)),
    hasWork: plan.place.length + plan.prefetch.size > 0 || canUnload || rollBack !== undefined,
    hasResult: hasUnrecordedResult(parts, situation.workload),
    censusWouldHelp: plan.needsCensus || (needsAllSlots && (obstacle === undefined || obstacle.type === 'census')),
  }
}

function hasUnrecordedResult({ results, polls }: TakeoverParts, { uid, origin }: Workload): boolean {
  return polls.observedOf(uid).some((decision) => {
    const { id, report } = decision
    const exit = report && !isLive(report) ? spentTry(origin, undefined, report) : undefined
    return exit !== undefined && results.isNews({ ...decision, decision: id, exit })
  })
}
