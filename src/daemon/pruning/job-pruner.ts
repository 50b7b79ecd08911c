import { pruneDecisions } from '../../controller/decision-pruning.ts'
import { pruneInstances } from '../../host/instance-pruning.ts'
import { timing } from '../../model/limits.ts'
import type { NodeId } from '../../model/node.ts'
import type { HoldUp, JobPruning } from '../../model/pruning.ts'
import { inBackground } from '../../util/environment.ts'
import { Task } from '../../util/task.ts'
import { Ages } from './ages.ts'
import { Agreement, whyUnasked } from './agreement.ts'
import { candidatesOf } from './candidates.ts'
import { serveClosing } from './close-server.ts'
import { awaitedNames, type PruningParts } from './parts.ts'
import { removeWorkload } from './removal.ts'

/** A pass goes through all that is kept, so there are only this many in the time that a job is kept. */
const passesPerRetention = 16
/** How soon a member that was asked in vain is asked again, at the latest. */
const retryMs = 600_000

/** Applies `retain.jobs`. Only a peer makes workloads prunable, and each node removes them by its own setting. */
export class JobPruner {
  private readonly ages: Ages
  private readonly task: Task
  private holdUps = new Map<NodeId, HoldUp>()
  private overdue = 0
  private passedAtMs = Number.NEGATIVE_INFINITY
  private isPassing = false

  constructor(
    private readonly parts: PruningParts,
    private readonly retainMs: () => number | undefined,
  ) {
    const { env, store, records, presence, catalog, host } = parts
    this.ages = new Ages(store, records)
    this.task = new Task(env, 'pruning jobs', () => this.pass())
    serveClosing(parts)
    presence.ticked.on(() => {
      catalog.closings.marks.tick()
      host?.instances.removed.tick()
      if (this.isDue()) void this.task.wake()
    })
    if (parts.roster.thisNode.role === 'client') catalog.changed.on((uid) => this.removeIfReplaced(uid))
  }

  /** Nothing if this node keeps all jobs. */
  report(): JobPruning | undefined {
    const retainMs = this.retainMs()
    if (retainMs === undefined) return undefined
    const holdUps = [...this.holdUps].flatMap(([node, holdUp]) => (this.hasCleared(node, holdUp) ? [] : holdUp))
    return { retainMs, holdUps, unasked: this.parts.controller ? 0 : this.overdue }
  }

  private isDue(): boolean {
    const { env, roster, store } = this.parts
    const retainMs = this.retainMs()
    if (retainMs === undefined || this.isPassing || !roster.self || store.failure) return false
    const sinceMs = env.clock.now() - this.passedAtMs
    if (sinceMs >= retainMs / passesPerRetention) return true
    const isWorthRetrying = ([node, holdUp]: [NodeId, HoldUp]): boolean =>
      this.hasCleared(node, holdUp) || (sinceMs >= retryMs && holdUp.reason === 'failed')
    return sinceMs >= timing.ticketMs && [...this.holdUps].some(isWorthRetrying)
  }

  private hasCleared(node: NodeId, { reason }: HoldUp): boolean {
    const member = this.parts.roster.member(node)
    return !member || (['offline', 'earlier-release'].includes(reason) && !whyUnasked(this.parts, member))
  }

  private async pass(): Promise<void> {
    const { parts } = this
    const { env, host, controller } = parts
    const retainMs = this.retainMs()
    if (retainMs === undefined) return
    this.isPassing = true
    try {
      const old = this.ages.olderThan(retainMs, retainMs / passesPerRetention / 2)
      const awaited = await awaitedNames(parts)
      if (controller) await this.makePrunable(old?.seq ?? 0, retainMs, awaited)
      await this.removePrunable(retainMs, awaited)
      await parts.takeovers.prune(parts.slicer)
      if (controller && old) await pruneDecisions({ ...parts, decisions: controller.decisions }, old.entries)
      const { instances, collector } = host ?? {}
      if (instances && collector) this.overdue = await pruneInstances({ ...parts, instances, collector }, retainMs)
    } finally {
      this.isPassing = false
      this.passedAtMs = env.clock.now()
    }
  }

  private async makePrunable(lastSeq: number, retainMs: number, awaited: Set<string>): Promise<void> {
    const holdUps = new Map<NodeId, HoldUp>()
    for await (const candidates of candidatesOf(this.parts, lastSeq, awaited)) {
      const agreement = new Agreement(this.parts, candidates)
      await agreement.reach(retainMs)
      for (const [node, holdUp] of agreement.holdUps)
        holdUps.set(node, { ...holdUp, workloads: holdUp.workloads + (holdUps.get(node)?.workloads ?? 0) })
    }
    this.holdUps = holdUps
  }

  private async removePrunable(retainMs: number, awaited: Set<string>): Promise<void> {
    const { store, catalog } = this.parts
    for await (const rows of catalog.closings.rows.pages()) {
      const due = rows.filter(([, { overAtMs }]) => overAtMs !== undefined && overAtMs + retainMs <= store.age())
      if (catalog.closings.marks.isFull) return
      await Promise.all(due.map(([uid]) => removeWorkload(this.parts, uid, awaited)))
      await store.synced()
    }
  }

  /** A job that a client has kept gives way to a new workload of its name. No peer may have it any more, to delete it. */
  private removeIfReplaced(uid: string): void {
    const { env, catalog } = this.parts
    const job = catalog.closings.stateOf(uid) === 'prunable' ? catalog.get(uid) : undefined
    if (!job || catalog.named(job.name)?.uid === uid) return
    inBackground(env, 'pruning jobs', () => removeWorkload(this.parts, uid, new Set()))
  }
}
