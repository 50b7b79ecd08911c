import { amountOf, type Needs } from '../model/fit.ts'
import { limits } from '../model/limits.ts'
import type { Member } from '../model/node.ts'
import type { Resources } from '../model/template.ts'
import type { Workload } from '../model/workload.ts'

// Use is counted in milliseconds of a whole node, and fades.

export const halfLifeMs = 3_600_000
/**
 * Ended use fades in steps, so that it seldom falls. For the moment in which only one peer knows of a fall, two jobs of one
 * account may go out of their order.
 */
const fadeEveryMs = 600_000
/** What a slot that reserves nothing counts for. */
const leastShare = 0.01

/** Whose use a job adds to. `key` is its author's: a client with a scope has one account, whatever it says of itself. */
export function accountOf({ author }: Workload, key: Pick<Member, 'scope'> | undefined): string {
  const scope = key?.scope || author.scope
  if (scope) return `scope ${scope}`
  return author.user ? `user ${author.user}` : `key ${author.id}`
}

/** The largest share that a slot has of anything on its node. */
export function nodeShareOf({ resources, exclusive }: Needs, capacity: Resources): number {
  const shares = Object.entries(resources).map(([kind, amount]) => amount / (amountOf(capacity, kind) || amount || 1))
  return exclusive ? 1 : Math.min(1, Math.max(leastShare, ...shares))
}

/** Of a slot that has run until now. */
export function useOf(share: number, ranMs: number): number {
  return ((share * halfLifeMs) / Math.LN2) * (1 - 2 ** (-ranMs / halfLifeMs))
}

/** What each account's slots had used when they ended. */
export class EndedUse {
  private accounts = new Map<string, number>()
  private step = 0

  add(account: string, use: number, nowMs: number): void {
    this.fade(nowMs)
    this.accounts.set(account, (this.accounts.get(account) ?? 0) + use)
    if (this.accounts.size > 2 * limits.queueAccounts) this.accounts = largest(this.accounts)
  }

  /** With the use of running slots, in whole numbers, so that every peer adds up to the same. */
  with(running: Iterable<[account: string, use: number]>, nowMs: number): Map<string, number> {
    this.fade(nowMs)
    const all = new Map(this.accounts)
    for (const [account, use] of running) all.set(account, (all.get(account) ?? 0) + use)
    return new Map([...largest(all)].map(([account, use]) => [account, Math.round(use)]))
  }

  private fade(nowMs: number): void {
    const step = Math.floor(nowMs / fadeEveryMs)
    if (step === this.step) return
    const factor = 2 ** (((this.step - step) * fadeEveryMs) / halfLifeMs)
    this.accounts = largest(new Map([...this.accounts].map(([account, use]) => [account, use * factor])))
    this.step = step
  }
}

function largest(accounts: Map<string, number>): Map<string, number> {
  const used = [...accounts].filter(([, use]) => use >= 0.5)
  return new Map(used.sort(([, a], [, b]) => b - a).slice(0, limits.queueAccounts))
}
