import type { Catalog } from '../catalog/catalog.ts'
import type { Quotas } from '../catalog/quotas.ts'
import type { Presence } from '../mesh/presence.ts'
import type { NodeId } from '../model/node.ts'
import type { QuotaView } from '../model/quota.ts'
import { brokenRule } from '../model/quota-rules.ts'
import {
  asUsed,
  instancesKey,
  larger,
  minus,
  noShare,
  passedLimit,
  plus,
  type Share,
  shareOf,
} from '../model/quota-shares.ts'
import type { ReadableWorkload } from '../model/workload.ts'
import { type Decision, isLive } from '../protocol/decision.ts'
import { kindOf } from '../scheduler/kinds/index.ts'
import { queuedAt, type Rank } from '../scheduler/order.ts'
import type { Allowance, QuotaState } from '../scheduler/situation.ts'
import { Emitter } from '../util/emitter.ts'
import { compareRanks } from '../util/hash.ts'
import type { QuotaReport } from '../wire/quotas.ts'
import type { ActiveWorkloads } from './active-workloads.ts'
import type { Decisions } from './decisions.ts'
import type { Intent } from './executor.ts'
import type { JobQueue } from './job-queue.ts'
import type { Polls } from './polls.ts'
import type { QuotaReports } from './quota-reports.ts'
import { type Charge, QuotaTally } from './quota-tally.ts'

export interface QuotaUseParts {
  presence: Presence
  catalog: Catalog
  quotas: Quotas
  active: ActiveWorkloads
  decisions: Decisions
  polls: Polls
  reports: QuotaReports
  jobQueue: JobQueue
}

export type QuotaFigures = Pick<QuotaView, 'used' | 'waiting' | 'forbidden' | 'unheard'>

/** A job that waits for room in a quota. Its rank changes with its account's use. */
interface QuotaWait {
  rank(): Rank
  more: Share
}

const nothingHeld: ReadonlyMap<string, Share> = new Map()

/** What is in use of each quota: by the workloads that this peer acts for, after their last plans, and by the other peers. */
export class QuotaUse {
  /** With the workloads under it. */
  readonly quotaChanged = new Emitter<[uids: string[]]>()
  /** There may be room for one that waits. */
  readonly freed = new Emitter()
  private readonly charges = new Map<string, Charge>()
  private readonly tallies = new Map<string, QuotaTally>()
  /** For each quota, the first job that waits for it and will fit once this peer's other jobs have ended. */
  private readonly firstInLine = new Map<string, QuotaWait & { uid: string }>()

  constructor(private readonly parts: QuotaUseParts) {}

  start(): void {
    const { quotas, reports } = this.parts
    reports.start((prefix) => this.ownReport(prefix))
    reports.heard.on(() => this.freed.emit())
    quotas.changed.on((prefix) => this.recount([prefix]))
    if (quotas.size > 0) this.recount(quotas.all().map(({ prefix }) => prefix))
  }

  stateFor(workload: ReadableWorkload, queuedAtMs: () => number): QuotaState | undefined {
    const { quotas, reports, jobQueue } = this.parts
    const covering = quotas.covering(workload.name)
    if (covering.length === 0) return undefined
    const own = this.charges.get(workload.uid)
    const allowances = covering.map(({ prefix, limits }): Allowance => {
      const first = kindOf(workload.origin).queues ? this.firstInLine.get(prefix) : undefined
      return {
        prefix,
        limits,
        usedByOthers: minus(this.usedOf(prefix), own?.total ?? noShare),
        setAside:
          first && first.uid !== workload.uid && compareRanks(first.rank(), jobQueue.rankOf(workload, queuedAtMs())) < 0
            ? first.more
            : undefined,
        awaited: reports.awaited(prefix),
      }
    })
    return { allowances, held: own?.shares ?? nothingHeld }
  }

  figuresOf(prefix: string): QuotaFigures {
    const { quotas, reports } = this.parts
    const all = [...reports.of(prefix), this.tallies.get(prefix) ?? new QuotaTally(prefix)]
    return {
      used: asUsed(this.usedOf(prefix), quotas.get(prefix)?.limits ?? {}),
      waiting: all.reduce((sum, { waiting }) => sum + waiting, 0),
      forbidden: all.reduce((sum, { forbidden }) => sum + forbidden, 0),
      unheard: reports.unheard(prefix),
    }
  }

  /** For a plan that has been carried out. `awaited` are the nodes that have yet to say what they run of the workload. */
  record({ situation, plan: { budget } }: Intent, awaited: NodeId[]): void {
    const { workload, quota } = situation
    if (!quota || !budget) return
    const { active, presence, jobQueue } = this.parts
    const { uid, name, origin, template } = workload
    const old = this.charges.get(uid)
    // A stand-in that has claimed asks the hosts anew. Meanwhile nothing else may take the room of what it had found.
    const isAsking = old && awaited.some((node) => presence.isWritable(node))
    const rules = active.get(uid) ? quota.allowances : []
    this.charge(uid, {
      name,
      shares: isAsking ? new Map([...old.shares, ...budget.shares]) : budget.shares,
      total: isAsking ? larger(budget.total, old.total) : budget.total,
      isJob: kindOf(origin).queues,
      waitsFor: budget.shortOf?.prefix,
      forbiddenBy: rules.flatMap((one) => (brokenRule([one], template.spec) ? one.prefix : [])),
    })
    const time = queuedAt(situation)
    const rank = (): Rank => jobQueue.rankOf(workload, time)
    this.queueUp(uid, name, kindOf(origin).queues && budget.shortOf ? { ...budget.shortOf, rank } : undefined)
  }

  /** For one that this peer does not plan. If it is gone or unreadable, its copies may still be running. */
  recordUnplanned(uid: string): void {
    if (this.tallies.size === 0) return
    const { decisions, presence } = this.parts
    const name = this.charges.get(uid)?.name
    if (name !== undefined) this.queueUp(uid, name, undefined)
    this.charge(uid, chargeOf(decisions.of(uid).filter(({ node }) => presence.isOnline(node))))
  }

  private usedOf(prefix: string): Share {
    const own = this.tallies.get(prefix)?.used ?? noShare
    return this.parts.reports.of(prefix).reduce((sum, { used }) => plus(sum, used), own)
  }

  private ownReport(prefix: string): QuotaReport | undefined {
    const tally = this.tallies.get(prefix)
    if (!tally) return undefined
    const { devices = {} } = this.parts.quotas.get(prefix)?.limits ?? {}
    const isShown = (kind: string): boolean =>
      [instancesKey, 'cpu', 'memory'].includes(kind) || Object.hasOwn(devices, kind)
    const used = Object.fromEntries(Object.entries(tally.used).filter(([kind]) => isShown(kind)))
    return { prefix, used, waiting: tally.waiting, forbidden: tally.forbidden }
  }

  private charge(uid: string, given: Charge | undefined): void {
    const { quotas, reports } = this.parts
    const old = this.charges.get(uid)
    const covering = quotas.covering((given ?? old)?.name ?? '')
    const isEmpty = !given || (given.total === noShare && !given.waitsFor && given.forbiddenBy.length === 0)
    const charge = isEmpty || covering.length === 0 ? undefined : given
    if (charge) this.charges.set(uid, charge)
    else this.charges.delete(uid)
    for (const { prefix } of covering) if (this.tallies.get(prefix)?.replace(old, charge)) reports.announce(prefix)
    if (old && Object.keys(minus(old.total, charge?.total ?? noShare)).length > 0) this.freed.emit()
  }

  /** Keeps later, smaller jobs from starving one that waits. */
  private queueUp(uid: string, name: string, wait: (QuotaWait & { prefix: string }) | undefined): void {
    for (const { prefix, limits } of this.parts.quotas.covering(name)) {
      const first = this.firstInLine.get(prefix)
      const lasting = (): Share => minus(this.usedOf(prefix), this.tallies.get(prefix)?.usedByJobs ?? noShare)
      if (wait?.prefix === prefix && !passedLimit(limits, lasting(), wait.more)) {
        if (!first || first.uid === uid || compareRanks(wait.rank(), first.rank()) < 0)
          this.firstInLine.set(prefix, { ...wait, uid })
      } else if (first?.uid === uid) {
        this.firstInLine.delete(prefix)
        this.freed.emit()
      }
    }
  }

  /** Counts what runs before any workload is planned under a new quota, or else the first would find it empty. */
  private recount(prefixes: string[]): void {
    const { catalog, quotas, active, decisions, polls, reports } = this.parts
    for (const prefix of prefixes) {
      this.tallies.delete(prefix)
      this.firstInLine.delete(prefix)
    }
    const affected: string[] = []
    for (const uid of new Set([...active.keys(), ...decisions.all().map(({ uid }) => uid)])) {
      const name = decisions.of(uid)[0]?.workload ?? catalog.get(uid)?.name ?? ''
      if (!prefixes.some((prefix) => name.startsWith(prefix))) continue
      affected.push(uid)
      const observed = polls.observedOf(uid).filter(({ report }) => report && isLive(report))
      if (!this.charges.has(uid)) this.charge(uid, chargeOf([...decisions.of(uid), ...observed]))
    }
    for (const [uid, { name }] of this.charges) if (quotas.covering(name).length === 0) this.charges.delete(uid)
    for (const prefix of prefixes) {
      reports.expect(prefix)
      if (!quotas.get(prefix)) continue
      const tally = new QuotaTally(prefix)
      for (const charge of this.charges.values()) if (charge.name.startsWith(prefix)) tally.replace(undefined, charge)
      this.tallies.set(prefix, tally)
      reports.announce(prefix)
    }
    this.quotaChanged.emit(affected)
  }
}

function chargeOf(copies: Decision[]): Charge | undefined {
  const [first] = copies
  if (!first) return undefined
  return {
    name: first.workload,
    shares: new Map(copies.map(({ slot, needs }) => [slot, shareOf(needs)])),
    total: copies.reduce((sum, { needs }) => plus(sum, shareOf(needs)), noShare),
    isJob: first.job,
    forbiddenBy: [],
  }
}
