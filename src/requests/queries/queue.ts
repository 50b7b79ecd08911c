import type { Directory } from '../../mesh/directory.ts'
import type { Roster } from '../../mesh/roster.ts'
import { limits } from '../../model/limits.ts'
import { type NodeId, requireUse } from '../../model/node.ts'
import type { QueuedJob, QueueView } from '../../model/queue.ts'
import { BerthError } from '../../util/errors.ts'
import { countQueue, type ListedJob, listQueue } from '../../wire/queue.ts'
import type { Authorizer } from '../authorizer.ts'
import type { PeerClient } from '../peer-client.ts'
import { compareListed } from './queue-server.ts'

export interface QueueQueriesComponents {
  roster: Roster
  directory: Directory
  authorizer: Authorizer
  peers: PeerClient
}

/** Lists the waiting jobs of all peers in their one order. */
export class QueueQueries {
  constructor(private readonly components: QueueQueriesComponents) {}

  async list({ workload, limit = limits.queueListed }: { workload?: string; limit?: number } = {}): Promise<QueueView> {
    const { roster, directory, authorizer, peers } = this.components
    const { self } = authorizer
    requireUse(self, workload ?? self.scope ?? '')
    const listing = peers.reachable().filter((peer) => directory.facts(peer)?.features?.includes('queue'))
    const asked = listing.map(async (peer) => ({ peer, answer: await peers.ask(peer, listQueue, { workload, limit }) }))
    const given = (await Promise.all(asked)).flatMap(({ peer, answer }) => (answer ? { peer, ...answer } : []))
    if (given.length === 0)
      throw new BerthError('unavailable', 'no peer of a release that lists its queue can be reached. See: berth nodes')

    const all = given.flatMap(({ jobs }) => jobs).sort(compareListed)
    // An owner and a stand-in may both list a job for a moment.
    const once = [...new Map(all.map((job) => [job.uid, job])).values()]
    const jobs = once.slice(0, limit)
    const total = (of: 'count' | 'places'): number => given.reduce((sum, answer) => sum + answer[of], 0)
    const placed = jobs.filter(({ hasPlace }) => hasPlace)
    const seesAll = workload === undefined && !self.scope
    const queueing = given.flatMap(({ peer, places }) => (places > 0 ? peer : []))
    const before = seesAll ? placed.map((_, at) => at) : await this.countBefore(placed, queueing)
    return {
      jobs: jobs.map((job, at) => viewOf(job, before[at])),
      places: Math.max(total('places'), (before.at(-1) ?? -1) + 1),
      more: total('count') - (all.length - once.length) - jobs.length,
      unheard: roster.peers.flatMap(({ id, name }) => (given.some(({ peer }) => peer === id) ? [] : name)),
    }
  }

  private async countBefore(placed: ListedJob[], queueing: NodeId[]): Promise<number[]> {
    if (placed.length === 0) return []
    const jobs = placed.map(({ uid, priority, use, time }) => ({ uid, priority, use, time }))
    const answers = await Promise.all(queueing.map((peer) => this.components.peers.ask(peer, countQueue, { jobs })))
    let last = -1
    // The queue may have moved since it was listed, and no two jobs are to show the same place.
    return jobs.map((_, at) => {
      last = Math.max(
        last + 1,
        answers.reduce((sum, answer) => sum + (answer?.before[at] ?? 0), 0),
      )
      return last
    })
  }
}

function viewOf({ use, time, hasPlace: _, ...job }: ListedJob, before: number | undefined): QueuedJob {
  return {
    place: before === undefined ? null : before + 1,
    ...job,
    recentUseMs: use,
    queuedAt: new Date(time).toISOString(),
  }
}
