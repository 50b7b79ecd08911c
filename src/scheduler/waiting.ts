import { runtimeOf, spreadOf } from '../model/template.ts'
import { kindOf } from './kinds/index.ts'
import { type Rank, type Ranked, RankedList } from './order.ts'
import type { Situation } from './situation.ts'

export interface Wait {
  shape: string
  /** Within its line. */
  rank: Rank
  /** How many of its slots could start. */
  slots: number
}

type Waiter = Wait & Ranked

/**
 * All that the planner's filter reads of a workload: where one finds no node, a later one of its shape finds none.
 * One that may wait for a reason of its own, such as a refusal, a stage or a copy to replace, has a shape to itself.
 */
export function shapeOf(situation: Situation, refused: boolean): string {
  const { uid, origin, signer, author, template } = situation.workload
  const { spec, needs, lostAfterMs } = template
  if (!kindOf(origin).wantsOnlyRoom(situation) || refused || spec.update.stages || spreadOf(spec)?.max) return uid
  const { quota } = situation
  // One that has a share of its quotas already needs less room in them than others.
  if (quota && kindOf(origin).rollsOut && quota.held.size > 0) return uid
  const { selector, mounts, secrets, priority, timeout, stopGrace } = spec
  const runtime = runtimeOf(spec)
  return JSON.stringify([
    origin.kind,
    origin.nodes,
    signer,
    author.id,
    selector,
    runtime,
    mounts,
    secrets,
    needs,
    lostAfterMs,
    quota?.allowances.map(({ prefix }) => prefix),
    // What the queue leaves to a job depends on these.
    kindOf(origin).queues && [author.scope, author.user, priority ?? 0, timeout && [timeout, stopGrace]],
  ])
}

/**
 * The workloads that wait for capacity, in one line for each shape. Only a line's leader need be planned again when a
 * node's load changes, so a change costs the same however many wait.
 */
export class Waiting {
  private readonly lines = new Map<string, { waiters: RankedList<Waiter>; slots: number }>()
  private readonly waiters = new Map<string, Waiter>()

  has(uid: string): boolean {
    return this.waiters.has(uid)
  }

  all(): string[] {
    return [...this.waiters.keys()]
  }

  leaders(): string[] {
    return [...this.lines.keys()].flatMap((shape) => this.leaderOf(shape) ?? [])
  }

  leaderOf(shape: string | undefined): string | undefined {
    return this.lines.get(shape ?? '')?.waiters.items[0]?.uid
  }

  /** Of all in the line. */
  slotsOf(shape: string): number {
    return this.lines.get(shape)?.slots ?? 0
  }

  /** Whether it should also be planned again on a timer. The others are when those before them move. */
  isNext(uid: string): boolean {
    return this.leaderOf(this.waiters.get(uid)?.shape) === uid
  }

  /** Notes whether a plan has left the workload waiting. Returns the others that must now be planned again. */
  update(uid: string, wait?: Wait): string[] {
    const shapes = [this.waiters.get(uid)?.shape, wait?.shape]
    const leaders = (): string[] => shapes.flatMap((shape) => this.leaderOf(shape) ?? [])
    const before = leaders()
    this.leave(uid)
    if (wait) this.join({ uid, ...wait })
    return leaders().filter((other) => other !== uid && !before.includes(other))
  }

  private join(waiter: Waiter): void {
    const line = this.lines.get(waiter.shape) ?? { waiters: new RankedList<Waiter>(), slots: 0 }
    line.waiters.add(waiter)
    line.slots += waiter.slots
    this.lines.set(waiter.shape, line)
    this.waiters.set(waiter.uid, waiter)
  }

  private leave(uid: string): void {
    const waiter = this.waiters.get(uid)
    const line = waiter && this.lines.get(waiter.shape)
    if (!line) return
    line.waiters.remove(waiter)
    line.slots -= waiter.slots
    if (line.waiters.items.length === 0) this.lines.delete(waiter.shape)
    this.waiters.delete(uid)
  }
}
