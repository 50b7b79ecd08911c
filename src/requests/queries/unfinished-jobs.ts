import type { Catalog } from '../../catalog/catalog.ts'
import { type IndexEntry, runsOnce } from '../../catalog/workload-index.ts'
import type { NodeId } from '../../model/node.ts'
import { mayEndEarly } from '../../protocol/slot-states.ts'
import { Mutex } from '../../util/mutex.ts'
import type { TimeSlicer } from '../../util/time-slicer.ts'
import { listActiveJobs } from '../../wire/queries.ts'
import type { PeerClient } from '../peer-client.ts'
import type { Inspector } from './inspector.ts'

export interface UnfinishedJobsComponents {
  id: NodeId
  catalog: Catalog
  readSlicer: TimeSlicer
  peers: PeerClient
  inspector: Inspector
}

/**
 * Finds the jobs that have yet to finish without looking at those that have. Every peer knows which are active. Two
 * kinds of job need a look at their status all the same: one that may end early, which only its owner retires, and every job
 * when all peers are of a release that cannot be asked. One that is seen finished is remembered until it changes.
 */
export class UnfinishedJobs {
  private readonly seenFinished = new Set<string>()
  /** So that listings that come together do not each look at the same jobs. */
  private readonly oneAtATime = new Mutex()

  constructor(private readonly components: UnfinishedJobsComponents) {
    components.catalog.changed.on((uid) => this.seenFinished.delete(uid))
  }

  async find(): Promise<IndexEntry[]> {
    const { catalog, readSlicer } = this.components
    const active = await this.active()
    if (!active) return this.withoutFinished(await this.allJobs())
    const [running, cancelled]: [IndexEntry[], IndexEntry[]] = [[], []]
    await readSlicer.map(
      active.filter((uid) => !this.seenFinished.has(uid)),
      (uid) => {
        const job = catalog.get(uid)
        if (job && runsOnce(job.origin)) (mayEndEarly(job) ? cancelled : running).push({ name: job.name, uid })
      },
    )
    return running.concat(await this.withoutFinished(cancelled))
  }

  /** From this node if it is a peer, or else from the first peer that can say. */
  private async active(): Promise<string[] | undefined> {
    const { id, peers } = this.components
    const reachable = peers.reachable()
    for (const peer of reachable.includes(id) ? [id] : reachable) {
      const uids = await this.activeOn(peer)
      if (uids) return uids
    }
    return undefined
  }

  private async activeOn(peer: NodeId): Promise<string[] | undefined> {
    const { catalog, peers, readSlicer } = this.components
    const uids = new Set<string>()
    for (let after: string | undefined; ; ) {
      const answer = await readSlicer.run(() => peers.ask(peer, listActiveJobs, { after }))
      if (!answer) return undefined
      const { size } = uids
      for (const uid of answer.uids) uids.add(uid)
      after = answer.uids.at(-1)
      // No answer, however false, keeps this going for longer than there are jobs.
      if (!answer.more || uids.size === size || uids.size > catalog.index.jobCount) return [...uids]
    }
  }

  private async allJobs(): Promise<IndexEntry[]> {
    const jobs: IndexEntry[] = []
    for await (const page of this.components.catalog.index.jobs()) {
      jobs.push(...page.filter(({ uid }) => !this.seenFinished.has(uid)))
    }
    return jobs
  }

  private async withoutFinished(jobs: IndexEntry[]): Promise<IndexEntry[]> {
    const { catalog, inspector } = this.components
    const unknown = (): IndexEntry[] => jobs.filter(({ uid }) => !this.seenFinished.has(uid))
    if (jobs.length === 0) return jobs
    await this.oneAtATime.run(async () => {
      for await (const page of inspector.pages([unknown()])) {
        for (const one of page) {
          const { uid, hash } = one.workload
          if (inspector.hasFinished(one) && catalog.get(uid)?.hash === hash) this.seenFinished.add(uid)
        }
      }
    })
    return unknown()
  }
}
