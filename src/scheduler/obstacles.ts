import type { Remark } from '../model/conditions.ts'
import { slotCountOf } from '../model/matrix.ts'
import type { Obstacle } from '../protocol/obstacles.ts'
import type { Situation } from './situation.ts'

/** Whether it waits for a node that is away or gone, and not just for answers that are on their way. */
export function isLasting({ type }: Obstacle): boolean {
  return type !== 'census' && type !== 'searching'
}

/** An obstacle for people. `subject` is what it holds up, such as "slot 0". */
export function describeObstacle(situation: Situation, obstacle: Obstacle, subject?: string): Remark {
  const message = [subject, predicateOf(situation, obstacle)].filter(Boolean).join(' ')
  return { reason: isLasting(obstacle) ? 'HostLost' : 'Census', message }
}

function predicateOf({ nameOf, workload }: Situation, obstacle: Obstacle): string {
  const asking = 'waits until the nodes have said what they run'
  switch (obstacle.type) {
    case 'searching':
      return asking
    case 'census':
      return obstacle.awaited ? `waits for an answer from ${nameOf(obstacle.awaited)}` : asking
    case 'unreachable': {
      const shown = obstacle.nodes.slice(0, 3).map(nameOf)
      const more = obstacle.nodes.length > shown.length ? ` and ${obstacle.nodes.length - shown.length} more` : ''
      const remedy = `Wait, or for a node that is gone for good: berth node forget ${shown[0]}`
      return `waits for an answer from ${shown.join(', ')}${more}, where a copy may be running. ${remedy}`
    }
    case 'forgotten-runner': {
      const restart = `berth restart ${workload.name}${slotCountOf(workload.template.spec) > 1 ? ' --failed' : ''}`
      return `may have run on ${nameOf(obstacle.node)}, which was forgotten. To run it all the same: ${restart}`
    }
    case 'no-quorum':
      return `needs two of its three arbiters, and ${obstacle.arbiters.map(nameOf).join(' and ')} cannot be reached`
  }
}
