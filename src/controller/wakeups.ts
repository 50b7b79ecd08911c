import type { Presence } from '../mesh/presence.ts'
import { timing } from '../model/limits.ts'
import type { NodeId } from '../model/node.ts'
import type { ReadableWorkload } from '../model/workload.ts'
import { kindOf } from '../scheduler/kinds/index.ts'
import { queuedAt } from '../scheduler/order.ts'
import { shapeOf, type Wait, type Waiting } from '../scheduler/waiting.ts'
import type { Environment } from '../util/environment.ts'
import type { ActiveWorkloads } from './active-workloads.ts'
import type { Backoffs } from './backoff.ts'
import type { Intent } from './executor.ts'
import type { JobQueue } from './job-queue.ts'
import type { Queue } from './queue.ts'

export interface WakeupsParts {
  env: Environment
  presence: Presence
  active: ActiveWorkloads
  backoffs: Backoffs
  waiting: Waiting
  jobQueue: JobQueue
  queue: Queue
}

const never = Number.POSITIVE_INFINITY
/** A slot that waits for a node is woken by each change that could help, and after this long in any case. */
const replanMs = 1000
/** Nodes come and go by the hundred. So many watchers are woken only once in some times as long as their reconciles take. */
const watcherLimit = { leastCount: 20, msEach: 0.5 }

function waitOf({ situation, plan }: Intent, shape: string): Wait {
  const { uid, template } = situation.workload
  return { shape, rank: [-(template.spec.priority ?? 0), queuedAt(situation), uid], slots: plan.waitingSlots }
}

/** Notes, after each reconcile, which events and which time should bring the next. A workload at rest needs few. */
export class Wakeups {
  /** Those that any change of any node may affect. The rest care only about the nodes that they run on. */
  private readonly watchingNodes = new Set<string>()
  /** Set while the watchers may not be woken again. */
  private pause: { missedChange: boolean } | undefined

  constructor(private readonly parts: WakeupsParts) {}

  anyNodeChanged(): void {
    const { env, queue } = this.parts
    if (this.pause) {
      this.pause.missedChange = true
      return
    }
    for (const uid of this.watchingNodes) queue.add(uid)
    const { size } = this.watchingNodes
    if (size < watcherLimit.leastCount) return
    const pause = { missedChange: false }
    this.pause = pause
    env.clock.after(size * watcherLimit.msEach, () => {
      this.pause = undefined
      if (pause.missedChange) this.anyNodeChanged()
    })
  }

  /** Returns in how many milliseconds to reconcile again. `awaited` are the nodes that have yet to answer a poll. */
  update(intent: Intent, isOwner: boolean, awaited: NodeId[]): number {
    const { situation, plan, dueTimes } = intent
    const { presence, active, backoffs, waiting } = this.parts
    const { workload, deleted } = situation
    const { uid, origin } = workload
    const kind = kindOf(origin)
    // A stand-in needs no answer from a host that is away, and compares inventories with one that comes.
    const hasHeard = isOwner
      ? awaited.length === 0
      : !origin.scheduled && !awaited.some((node) => presence.isWritable(node))
    const atRest =
      hasHeard && !deleted && plan.slots.every(({ state, holdsUpDrain }) => state === 'resting' && !holdsUpDrain)
    // Its next run needs those nodes. Any other schedule looks at the nodes on its timer.
    const isPinnedSchedule = origin.scheduled && origin.nodes !== undefined
    const dependsOnNodes = !atRest || kind.slotIsNode || isPinnedSchedule || origin.lease !== undefined
    if (dependsOnNodes && (active.get(uid) || plan.waitsForCapacity)) this.watchingNodes.add(uid)
    else this.watchingNodes.delete(uid)

    const backoffMs = plan.waitsForCapacity ? backoffs.of(workload).expiryInMs() : never
    const shape = plan.waitsForCapacity ? (isOwner ? shapeOf(situation, backoffMs < never) : uid) : undefined
    this.wait(uid, shape === undefined ? undefined : waitOf(intent, shape), kind.queues ? intent : undefined)
    const timers = [
      dueTimes?.nextInMs ?? never,
      waiting.isNext(uid) ? replanMs : never,
      atRest ? never : this.lostInMs(awaited, workload),
    ]
    return Math.min(plan.wakeInMs, backoffMs, ...timers)
  }

  /** For a stand-in that has yet to hear any host, and so has nothing to plan from. Returns as `update` does. */
  awaitSurvey({ uid }: ReadableWorkload): number {
    this.watchingNodes.add(uid)
    this.parts.queue.addOnDemand(uid)
    return timing.inventoryMs
  }

  clear(uid: string): void {
    this.watchingNodes.delete(uid)
    this.wait(uid, undefined)
  }

  private wait(uid: string, wait: Wait | undefined, job?: Intent): void {
    const { waiting, jobQueue, queue } = this.parts
    for (const other of waiting.update(uid, wait)) queue.add(other)
    for (const other of jobQueue.update(uid, job, wait?.shape)) if (other !== uid) queue.add(other)
  }

  /** A time before which the nodes cannot all count as lost. */
  private lostInMs(nodes: NodeId[], { template }: ReadableWorkload): number {
    const waitOf = (node: NodeId): number => template.lostAfterMs - this.parts.presence.silentMs(node)
    const heard = nodes.find((node) => waitOf(node) > 0)
    return heard === undefined ? never : waitOf(heard) + this.parts.presence.pausedForMs
  }
}
