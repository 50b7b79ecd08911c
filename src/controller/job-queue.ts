import type { Remark } from '../model/conditions.ts'
import { type Needs, whyNoRoom } from '../model/fit.ts'
import { limits } from '../model/limits.ts'
import type { NodeId } from '../model/node.ts'
import { spreadOf } from '../model/template.ts'
import type { ReadableWorkload } from '../model/workload.ts'
import { keptForOthers } from '../scheduler/chooser.ts'
import { awaitedNodes, emptySlots, whyWaiting } from '../scheduler/demand.ts'
import { queuedAt, queueRank, type Rank, type Standing, withoutUse } from '../scheduler/order.ts'
import {
  type Demand,
  leftoverOf,
  type OwnReservations,
  type RunningJob,
  reserve,
  type ShortId,
  shortId,
} from '../scheduler/reservations.ts'
import type { Situation } from '../scheduler/situation.ts'
import type { Waiting } from '../scheduler/waiting.ts'
import { Emitter } from '../util/emitter.ts'
import { compareRanks } from '../util/hash.ts'
import { LazyMap } from '../util/lazy-map.ts'
import type { QueueReport } from '../wire/queue.ts'
import { EndedReservations } from './ended-reservations.ts'
import type { Intent } from './executor.ts'
import { type OwnDemand, type PeerQueue, writeReport } from './queue-report.ts'
import { QueueReports, type QueueReportsParts } from './queue-reports.ts'
import { RunningJobs, type RunningJobsParts } from './running-jobs.ts'

export interface JobQueueParts extends QueueReportsParts, RunningJobsParts {
  waiting: Waiting
}

/** A job that this peer acts for, with slots that have yet to start. */
export interface WaitingJob {
  workload: ReadableWorkload
  account: string
  time: number
  slots: number
  remark: Remark
  /** Its line, if it waits for capacity. */
  shape?: string
}

/** A line of this peer's jobs that lack only room. */
interface Line extends Pick<Demand, 'nodes' | 'slots' | 'wantsMore'> {
  leader: WaitingJob
  reservations: OwnReservations
  /** How often it has been passed over since its last start, and since when it has waited after that. */
  passed: number
  sinceMs: number
  /** Its leader has left some room to a job that comes first. */
  gaveWay: boolean
}

type Job = Pick<WaitingJob, 'workload' | 'account' | 'time'>

/**
 * A line is passed over when, after this long, other jobs come and go on its nodes. Each time it counts half as much of its
 * account's use and reserves twice the nodes, so none waits for ever. Time alone would favour a sweep of long slots.
 */
export const patienceMs = 600_000

const byRank = (a: Demand, b: Demand): number => compareRanks(a.rank, b.rank)

/**
 * The one queue of jobs, as this peer knows it: its own lines, and those that the other peers report. Each line's rank
 * is the one that its owner reports, so that two peers never each wait for the other. It only ever holds a placement back.
 */
export class JobQueue {
  /** With the jobs that may now get room, or should reserve other nodes. */
  readonly changed = new Emitter<[uids: string[]]>()
  private readonly jobs = new Map<string, WaitingJob>()
  private readonly lines = new Map<string, Line>()
  private readonly reserving = new Set<Line>()
  private readonly running: RunningJobs
  private readonly reports: QueueReports
  private readonly ended: EndedReservations
  /** Counted at most once a second, so that the order does not change faster than the peers can agree on it. */
  private ownUse?: Map<string, number>
  private ordered?: Demand[]
  private reviewed = ''

  constructor(private readonly parts: JobQueueParts) {
    this.running = new RunningJobs(parts)
    this.ended = new EndedReservations(parts.store)
    this.reports = new QueueReports(parts, (theirs) => this.reportFor(theirs))
  }

  start(): void {
    const { presence, decisions } = this.parts
    this.running.start()
    this.reports.start()
    this.reports.changed.on(() => {
      this.ended.noteReported(this.reports.demands())
      this.review()
    })
    this.reports.turnover.on((nodes) => this.noteTurnover(nodes))
    decisions.changed.on(({ job, node }) => job && this.reports.touch(node))
    presence.ticked.on(() => {
      this.ownUse = undefined
      if (this.someWait) this.review()
    })
  }

  /** The planner's view of the queue, for one job. */
  leftoverFor(workload: ReadableWorkload, time: () => number): Situation['leftover'] {
    if (!this.someWait && this.reports.all().length === 0) return undefined
    let ahead: Demand[] | undefined
    return (host, load, template) => {
      ahead ??= this.aheadOf({ workload, time: time(), account: this.running.accountOf(workload) }, this.inOrder())
      const withSent = this.reports.withSent(host.id, load)
      if (withSent !== load && whyNoRoom(host.facts, withSent, template.needs)) return { fits: false }
      const node = { host, running: () => this.runningOn(host.id), wasReserved: this.ended.has(shortId(host.id)) }
      return leftoverOf(node, withSent, template, ahead, this.parts.store.age())
    }
  }

  rankOf(workload: ReadableWorkload, time: number): Rank {
    return queueRank(this.standingOf({ workload, time, account: this.running.accountOf(workload) }))
  }

  /** After each plan of a job, once `Waiting` has its `shape`. Returns the others that must now be planned again. */
  update(uid: string, planned: Intent | undefined, shape: string | undefined): string[] {
    const before = this.jobs.get(uid)
    if (planned && planned.plan.place.length > 0) this.noteStart(planned)
    const job = planned && this.waitingJobOf(planned, shape)
    if (job) this.jobs.set(uid, job)
    else this.jobs.delete(uid)
    const left = before?.shape === undefined || before.shape === shape ? [] : this.refresh(before.shape)
    return job && shape !== undefined ? [...left, ...this.refresh(shape, planned)] : left
  }

  /** This peer's jobs. One that has a line has a place in the queue. */
  list(): (WaitingJob & Standing & { hasPlace: boolean; reserved: ShortId[] })[] {
    const { waiting } = this.parts
    return [...this.jobs].map(([uid, job]) => {
      const line = this.lines.get(job.shape ?? '')
      // Only a line's leader is planned often, and the others wait for the same.
      const { remark } = (line && this.jobs.get(waiting.leaderOf(job.shape) ?? '')) ?? job
      const reserved = line?.leader.workload.uid === uid ? [...line.reservations.keys()] : []
      return { ...job, remark, ...this.standingOf(job), hasPlace: line !== undefined, reserved }
    })
  }

  private get someWait(): boolean {
    return this.lines.size > 0 || this.reports.someWait
  }

  private runningOn(node: NodeId): RunningJob[] {
    return [...this.running.on(node), ...this.reports.runningOn(node)]
  }

  private waitingJobOf({ situation, plan }: Intent, shape: string | undefined): WaitingJob | undefined {
    const remark = whyWaiting(plan)
    if (!remark) return undefined
    const { workload } = situation
    const account = this.running.accountOf(workload)
    return { workload, account, time: queuedAt(situation), slots: emptySlots(plan).length, remark, shape }
  }

  /** An account's later jobs are not passed over by its earlier ones. */
  private noteStart({ situation, plan }: Intent): void {
    if (this.lines.size === 0) return
    const { workload } = situation
    const [account, time] = [this.running.accountOf(workload), queuedAt(situation)]
    for (const line of this.lines.values()) {
      const { leader } = line
      if (leader.workload.uid === workload.uid || (leader.account === account && leader.time >= time))
        Object.assign(line, { passed: 0, sinceMs: this.parts.store.age() })
    }
    this.noteTurnover(plan.place.map(({ node }) => node))
  }

  private noteTurnover(nodes: NodeId[]): void {
    const nowMs = this.parts.store.age()
    for (const line of this.lines.values()) {
      if (nowMs - line.sinceMs >= patienceMs && nodes.some((node) => line.nodes.has(shortId(node))))
        Object.assign(line, { passed: line.passed + 1, sinceMs: nowMs })
    }
    this.ordered = undefined
  }

  /** A line keeps its nodes from one leader to the next, so that there is no moment in which it can be passed. */
  private refresh(shape: string, planned?: Intent): string[] {
    const { store, waiting } = this.parts
    const old = this.lines.get(shape)
    const leader = this.jobs.get(waiting.leaderOf(shape) ?? '')
    const kept = leader && { passed: 0, sinceMs: store.age(), ...old, leader, slots: waiting.slotsOf(shape) }
    const isLeader = planned?.situation.workload.uid === leader?.workload.uid
    const line = kept && planned && isLeader ? this.lineOf(kept, planned, old) : old && kept && { ...old, ...kept }
    if (old) this.reserving.delete(old)
    if (line?.reservations.size) this.reserving.add(line)
    if (line) this.lines.set(shape, line)
    else this.lines.delete(shape)
    if (!old && !line) return []
    this.ordered = undefined
    this.reports.announce()
    if (this.ended.note(old?.reservations, line?.reservations)) return this.leaders(() => true)
    const hasMoved = old && (old.leader.workload.uid !== line?.leader.workload.uid || line.slots < old.slots)
    const wantsLess = old?.wantsMore && !line?.wantsMore
    const hasLostNodes = [...(old?.nodes ?? [])].some((node) => !line?.nodes.has(node))
    return hasMoved || wantsLess || hasLostNodes ? this.leaders(({ gaveWay }) => gaveWay) : []
  }

  private lineOf(
    base: Pick<Line, 'leader' | 'slots' | 'passed' | 'sinceMs'>,
    planned: Intent,
    old?: Line,
  ): Line | undefined {
    const { situation, plan } = planned
    const candidates = awaitedNodes(situation, plan)
    if (candidates.length === 0) return undefined
    const { template } = situation.workload
    const reserving = [...this.reserving].flatMap((line) => (line === old ? [] : this.demandOf(line)))
    const reserved = new LazyMap<ShortId, Needs[]>(() => [])
    for (const demand of this.aheadOf(base.leader, [...reserving, ...this.reports.demands()], base.passed))
      for (const node of demand.reservations.keys()) reserved.of(node).push(demand.template.needs)
    const clearable = candidates.map(({ host }) => ({
      host,
      running: this.runningOn(host.id),
      reserved: reserved.get(shortId(host.id)) ?? [],
    }))
    // A quota or `spread.max` may let just one more start.
    const starts = situation.quota || spreadOf(template.spec)?.max ? 1 : base.slots
    const count = Math.min(limits.reservations, starts * 2 ** base.passed)
    // A slot that starts has used its node's reservation up. The next is better served by another node that is being cleared.
    const unused = new Map(old?.reservations)
    for (const { node } of plan.place) unused.delete(shortId(node))
    const reservations = reserve(template.needs, clearable, count, unused, this.parts.store.age())
    return {
      ...base,
      nodes: new Set(candidates.map(({ host }) => shortId(host.id))),
      reservations,
      wantsMore: reservations.size < count,
      gaveWay: candidates.some(({ rejection }) => rejection === keptForOthers),
    }
  }

  private timesPassed({ workload: { uid } }: Job): number {
    const line = this.lines.get(this.jobs.get(uid)?.shape ?? '')
    return line?.leader.workload.uid === uid ? line.passed : 0
  }

  private standingOf(job: Job, passed = this.timesPassed(job)): Standing {
    const { uid, template } = job.workload
    this.ownUse ??= this.running.use()
    const all = [this.ownUse, ...this.reports.all().map(({ use }) => use)]
    const use = all.reduce((sum, accounts) => sum + (accounts.get(job.account) ?? 0), 0)
    const counted = Math.floor(use / 2 ** passed)
    return { uid, priority: template.spec.priority ?? 0, use: counted, time: job.time }
  }

  private demandOf(line: Line): OwnDemand {
    const { leader, slots, nodes, reservations, wantsMore } = line
    const standing = this.standingOf(leader, line.passed)
    const {
      account,
      workload: { template },
    } = leader
    return { ...standing, rank: queueRank(standing), account, template, slots, nodes, reservations, wantsMore }
  }

  private ownDemands(): OwnDemand[] {
    return [...this.lines.values()].map((line) => this.demandOf(line)).sort(byRank)
  }

  private inOrder(): Demand[] {
    this.ordered ??= [...this.ownDemands(), ...this.reports.demands()].sort(byRank)
    return this.ordered
  }

  /**
   * A job does not wait for itself, as a former owner reported it. Two peers learn of an account's use at different
   * moments, so its own jobs go by age whatever their ranks say, until one has been passed over.
   */
  private aheadOf(job: Job, demands: Demand[], passed = this.timesPassed(job)): Demand[] {
    const standing = this.standingOf(job, passed)
    const own = queueRank(standing)
    const isOlder = ({ account, rank }: Demand): boolean =>
      account === job.account && passed === 0 && compareRanks(withoutUse(rank), withoutUse(own)) < 0
    return demands.filter(
      (demand) => demand.uid !== standing.uid && (compareRanks(demand.rank, own) < 0 || isOlder(demand)),
    )
  }

  private leaders(wanted: (line: Line) => boolean): string[] {
    return [...this.lines.values()].flatMap((line) => (wanted(line) ? line.leader.workload.uid : []))
  }

  /** For when use has been counted anew, or another peer has spoken. Use that leaves the order as it was wakes nobody. */
  private review(): void {
    this.ordered = undefined
    this.reports.announce()
    if (this.lines.size === 0) return
    const seen = JSON.stringify([
      this.inOrder().map(({ uid, slots, nodes, reservations, wantsMore }) => [
        uid,
        slots,
        nodes.size,
        wantsMore,
        ...reservations.keys(),
      ]),
      this.reports
        .all()
        .map(({ running }) => [...running].map(([node, jobs]) => [node, jobs.map(({ count, sent }) => [count, sent])])),
    ])
    if (seen !== this.reviewed) this.changed.emit(this.leaders(() => true))
    this.reviewed = seen
  }

  private reportFor(theirs: PeerQueue | undefined): QueueReport | undefined {
    if (!this.someWait) return undefined
    this.ownUse ??= this.running.use()
    return writeReport(this.ownDemands(), this.running.onEach(theirs?.nodes ?? []), this.ownUse, this.parts.store.age())
  }
}
