import type { Workload } from '../model/workload.ts'
import { compareRanks } from '../util/hash.ts'
import { firstWhere } from '../util/search.ts'
import { kindOf } from './kinds/index.ts'
import type { Situation } from './situation.ts'

/** The lowest goes first. */
export type Rank = (number | string)[]

/** The order in which a controller plans its workloads: by priority, then age. */
export function rankOf({ template, origin, uid }: Workload): Rank {
  return [-(template?.spec.priority ?? 0), origin.time, uid]
}

/** What gives a waiting job its place. */
export interface Standing {
  uid: string
  priority: number
  /** Its account's recent use, as the job's owner counts it. */
  use: number
  /** Unix milliseconds. */
  time: number
}

/** The one order of waiting jobs: by priority, then least recent use, then age. */
export function queueRank({ priority, use, time, uid }: Standing): Rank {
  return [-priority, use, time, uid]
}

export function withoutUse(rank: Rank): Rank {
  return rank.toSpliced(1, 1)
}

/** A schedule's run is as old as its due time. By the schedule's own age, each run would pass every job applied since. */
export function queuedAt({
  workload,
  results,
  decisions,
}: Pick<Situation, 'workload' | 'results' | 'decisions'>): number {
  const { origin } = workload
  if (!origin.scheduled) return origin.time
  const begun = new Set(decisions.map(({ slot }) => slot))
  const dues = [...results.keys()]
  return Number(dues.find((due) => !results.get(due) && !begun.has(due)) ?? dues.at(-1) ?? origin.time)
}

export interface Ranked {
  uid: string
  rank: Rank
}

/**
 * Of the workloads that have changes yet to be planned, those that must be planned before this one may place anything,
 * since they may want the same room. So the order of jobs does not depend on when the controller gets round to each.
 */
export function goFirst(workload: Workload, unplanned: Ranked[]): Ranked[] {
  if (!kindOf(workload.origin).queues) return []
  const own = rankOf(workload)
  return unplanned.filter(({ rank }) => compareRanks(rank, own) < 0)
}

/** Items in the order of their ranks, which must all differ. */
export class RankedList<T extends Ranked> {
  readonly items: T[] = []

  static of<T extends Ranked>(items: T[]): RankedList<T> {
    const list = new RankedList<T>()
    for (const item of items.toSorted((a, b) => compareRanks(a.rank, b.rank))) list.items.push(item)
    return list
  }

  add(item: T): void {
    this.items.splice(this.indexOf(item.rank), 0, item)
  }

  before(rank: Rank): T[] {
    return this.items.slice(0, this.indexOf(rank))
  }

  /** For an item that is in the list. */
  remove(item: T): void {
    this.items.splice(this.indexOf(item.rank), 1)
  }

  /** How many come before the rank. */
  indexOf(rank: Rank): number {
    const { items } = this
    return firstWhere(0, items.length, (at) => compareRanks(items[at]?.rank ?? rank, rank) >= 0)
  }
}
