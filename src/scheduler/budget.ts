import type { Remark } from '../model/conditions.ts'
import { amountOf } from '../model/fit.ts'
import { brokenRule } from '../model/quota-rules.ts'
import {
  describeAmount,
  larger,
  minus,
  noShare,
  passedLimit,
  plus,
  runningLimits,
  type Share,
  shareOf,
  whyNeverFits,
} from '../model/quota-shares.ts'
import type { Template } from '../model/workload.ts'
import type { Decision } from '../protocol/decision.ts'
import { LazyMap } from '../util/lazy-map.ts'
import { listSome } from '../util/list-some.ts'
import type { Copies } from './copies.ts'
import type { Kind } from './kinds/kind.ts'
import type { QuotaUsage } from './plan.ts'
import type { QuotaState } from './situation.ts'

/** Why a quota keeps a copy from starting. */
export interface Denial extends Remark {
  reason: 'QuotaExceeded' | 'QuotaForbids' | 'Census'
}

/**
 * What each slot of one workload has of its quotas, while a plan is made. Only growth needs room: a service's slot
 * keeps its share from one copy to the next, so an update, a drain or a failover goes on at the limit, and past it.
 */
export class Budget implements QuotaUsage {
  readonly shares = new Map<string, Share>()
  total = noShare
  shortOf?: QuotaUsage['shortOf']
  private readonly brokenRules: LazyMap<Template, string | undefined>

  constructor(
    private readonly state: QuotaState,
    private readonly kind: Kind,
    private readonly copies: Copies,
  ) {
    this.brokenRules = new LazyMap(({ spec }) => brokenRule(state.allowances, spec))
  }

  /** Counts the open decisions, of the slots that are wanted and of those that are not, before anything is asked. */
  count(wanted: Map<string, Decision[]>, unwanted: Decision[]): void {
    const { copies, kind, state } = this
    for (const copy of [...wanted.values(), unwanted].flat()) {
      if (copies.blocks(copy)) this.grow(copy.slot, plus, shareOf(copy.needs))
    }
    for (const [slot, all] of wanted) {
      if (all.some((copy) => copies.isStaying(copy))) continue
      for (const lost of all) this.grow(slot, larger, shareOf(lost.needs))
      const held = kind.rollsOut && state.held.get(slot)
      if (held) this.grow(slot, larger, held)
    }
  }

  /** `overlaps`: the slot's present copy runs on beside the new one. */
  whyNot(slot: string, template: Template, overlaps = false): Denial | undefined {
    const rule = this.brokenRules.of(template)
    if (rule) return { reason: 'QuotaForbids', message: rule }
    const own = shareOf(template.needs)
    const more = overlaps ? own : minus(own, this.shares.get(slot) ?? noShare)
    for (const { prefix, limits, usedByOthers, setAside } of this.state.allowances) {
      const used = plus(usedByOthers, this.total)
      const passed = passedLimit(limits, used, more)
      const [kind, most] = passed ?? (setAside && passedLimit(limits, plus(used, setAside), more)) ?? []
      if (kind === undefined || most === undefined) continue
      this.shortOf ??= { prefix, more }
      const why = passed
        ? `has no room for ${overlaps ? 'a second copy' : 'it'}. It starts when there is`
        : 'what is free is kept for a job that comes first'
      const cause =
        whyNeverFits(this.state.allowances, template.needs) ??
        `the quota "${prefix}" allows ${describeAmount(kind, most)}, and ${why}`
      const remedy = overlaps ? 'Use "update.order: stop-first", or see' : 'See'
      return { reason: 'QuotaExceeded', message: `${cause}. ${remedy}: berth quota list` }
    }
    return this.whyUnknown(more)
  }

  take(slot: string, template: Template, overlaps = false): void {
    this.grow(slot, overlaps ? plus : larger, shareOf(template.needs))
  }

  /** For an empty slot that may not be filled. If it kept its share, two such could wait for each other for ever. */
  release(slot: string): void {
    this.total = minus(this.total, this.shares.get(slot) ?? noShare)
    this.shares.delete(slot)
  }

  private whyUnknown(more: Share): Denial | undefined {
    const unknown = this.state.allowances.find(
      ({ limits, awaited }) => awaited.length > 0 && runningLimits(limits).some(([kind]) => amountOf(more, kind) > 0),
    )
    if (!unknown) return undefined
    const message = `it waits to hear from ${listSome(unknown.awaited)} how much of the quota "${unknown.prefix}" is in use`
    return { reason: 'Census', message }
  }

  private grow(slot: string, merge: typeof plus, share: Share): void {
    const had = this.shares.get(slot)
    const has = had ? merge(had, share) : share
    this.total = plus(this.total, minus(has, had ?? noShare))
    this.shares.set(slot, has)
  }
}
