import type { NodeId } from '../model/node.ts'
import type { Workload } from '../model/workload.ts'
import { type Custody, censusNodes, holdsCustody, type KnownNodes } from './custody.ts'
import { majority } from './lease.ts'
import { type FormerHost, forgottenRunner } from './tries.ts'

/** Why a slot that has no open decision may still not be filled. */
export type Obstacle =
  /** A census is needed, and every node that it asks is reachable. */
  | { type: 'census'; awaited?: NodeId }
  /** A census is needed, and these nodes cannot answer it. */
  | { type: 'unreachable'; nodes: NodeId[] }
  /** No custody is needed, but a copy that runs should be found before another is started. */
  | { type: 'searching' }
  | { type: 'forgotten-runner'; node: NodeId }
  /** Too many of the lease's arbiters cannot be reached. */
  | { type: 'no-quorum'; arbiters: NodeId[] }

/** What a peer knows that bears on a workload's empty slots. */
export interface Knowledge {
  workload: Pick<Workload, 'origin' | 'version' | 'template'>
  deleted: boolean
  /** A stand-in's questions fence nobody. It plans only to learn whether to claim, and as the owner asks again. */
  isStandIn: boolean
  custody: Custody
  roster: KnownNodes
  formerHosts(): FormerHost[]
  /** Those whose answer to the present census has counted. */
  answered: Pick<ReadonlySet<NodeId>, 'has'>
  /** Linked, and with a disk that can store an epoch. */
  canAnswer(node: NodeId): boolean
  isLost(node: NodeId): boolean
  unreachableArbiters: NodeId[]
}

/** Gives the obstacle for each slot. Without a slot it asks about all of them, as a deletion or a new due time must. */
export function obstaclesOf(knowledge: Knowledge): (slot?: string) => Obstacle | undefined {
  const { workload, deleted, isStandIn, custody, answered, formerHosts } = knowledge
  const holds = holdsCustody(custody)
  // It goes through every node, so only a slot that needs it pays for it.
  let census: { obstacle?: Obstacle } | undefined
  const isLaterOwner = isStandIn || custody.epoch.counter > 1
  return (slot) => {
    // A `system` slot can be on one node only, so that node's answer is a whole census of it.
    if (workload.origin.kind === 'system' && slot !== undefined) {
      return (!isStandIn && custody.all) || answered.has(slot) ? undefined : { type: 'census' }
    }
    if (isStandIn || !holds(slot)) {
      census ??= { obstacle: censusObstacle(knowledge) }
      if (census.obstacle) return census.obstacle
    }
    if (deleted) return undefined
    const node = isLaterOwner ? forgottenRunner(workload, slot, formerHosts) : undefined
    return node ? { type: 'forgotten-runner', node } : quorumObstacle(knowledge.unreachableArbiters)
  }
}

function censusObstacle(knowledge: Knowledge): Obstacle | undefined {
  const { workload, deleted, isStandIn, custody, roster, answered } = knowledge
  const { onLost } = workload.origin
  const asked = censusNodes(workload.origin, custody, roster)
  const awaited = asked.filter((node) => !answered.has(node))
  // `replace` allows two copies, and with `fence` the lease rules them out.
  if (onLost === 'replace' || (onLost === 'fence' && !deleted)) {
    return awaited.every(knowledge.isLost) ? undefined : { type: 'searching' }
  }
  // A stand-in will have to claim, and then ask them all again.
  const nodes = (isStandIn ? asked : awaited).filter((node) => !knowledge.canAnswer(node))
  return nodes.length > 0 ? { type: 'unreachable', nodes } : { type: 'census', awaited: awaited[0] }
}

/** A peer that is cut off from the arbiters would only start copies that cannot get the lease, and depose a sound owner. */
export function quorumObstacle(unreachableArbiters: NodeId[]): Obstacle | undefined {
  return unreachableArbiters.length >= majority ? { type: 'no-quorum', arbiters: unreachableArbiters } : undefined
}
