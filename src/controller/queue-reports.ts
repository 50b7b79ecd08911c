import type { Catalog } from '../catalog/catalog.ts'
import type { Caller } from '../mesh/caller.ts'
import type { Directory } from '../mesh/directory.ts'
import type { Presence } from '../mesh/presence.ts'
import type { Roster } from '../mesh/roster.ts'
import type { Server } from '../mesh/server.ts'
import { withInstance } from '../model/fit.ts'
import { limits, timing } from '../model/limits.ts'
import type { Load, NodeId } from '../model/node.ts'
import { templateIn } from '../model/workload.ts'
import { accountOf } from '../scheduler/recent-use.ts'
import { type Demand, type RunningJob, shortId } from '../scheduler/reservations.ts'
import type { Store } from '../store/store.ts'
import { pause, within } from '../util/clock.ts'
import { Emitter } from '../util/emitter.ts'
import type { Environment } from '../util/environment.ts'
import { compareRanks } from '../util/hash.ts'
import { LazyMap } from '../util/lazy-map.ts'
import { Task } from '../util/task.ts'
import { type PassedLoad, type QueueReport, reportQueue } from '../wire/queue.ts'
import type { Fleet } from './fleet.ts'
import { contentOf, type PeerQueue, readReport } from './queue-report.ts'

export interface QueueReportsParts {
  env: Environment
  store: Store
  roster: Roster
  directory: Directory
  presence: Presence
  server: Server
  caller: Caller
  catalog: Catalog
  fleet: Fleet
}

/** A report is sent again after `repeatMs`, and counts for `lapseMs`. */
const repeatMs = 1.5 * timing.heartbeatMs
const lapseMs = 5 * timing.heartbeatMs
/** Changes that come faster than this are sent together. A long report is followed by a longer pause. */
const gap = { leastMs: 20, msPerItem: 0.25, mostMs: 500 }
const nothing: QueueReport = { lines: [], nodeSets: [], running: [], use: [] }
const nothingSent = contentOf(nothing)

interface Inbox {
  report: QueueReport
  heardAtMs: number
  queue: PeerQueue
}

interface Outbox {
  sent: string
  sentAtMs: number
  /** The nodes on which a job of this peer has started or ended since. */
  touched: Set<NodeId>
  task: Task
}

/** Tells the other peers of this one's part of the queue, and keeps what they say. While no job waits, nothing is sent. */
export class QueueReports {
  /** A report has come or has lapsed. */
  readonly changed = new Emitter()
  /** Another peer's jobs have started or ended on these nodes. */
  readonly turnover = new Emitter<[NodeId[]]>()
  private readonly inboxes = new Map<NodeId, Inbox>()
  private readonly latest = new Map<NodeId, number[]>()
  private readonly outboxes = new LazyMap<NodeId, Outbox>((peer) => ({
    sent: nothingSent,
    sentAtMs: 0,
    touched: new Set(),
    task: new Task(this.parts.env, 'reporting the queue', () => this.send(peer), { firstMs: 200, capMs: repeatMs }),
  }))
  private seq = 0

  /** `ownReport` is given what the peer that it is for has said. It gives nothing while no job waits. */
  constructor(
    private readonly parts: QueueReportsParts,
    private readonly ownReport: (theirs: PeerQueue | undefined) => QueueReport | undefined,
  ) {}

  start(): void {
    const { store, server, presence, catalog, fleet } = this.parts
    server.serve(reportQueue, ({ from, body: { life, seq, loads, ...report } }) => {
      if (compareRanks([life, seq], this.latest.get(from.id) ?? [0, 0]) <= 0) return {}
      this.latest.set(from.id, [life, seq])
      if (loads.length > 0) this.turnover.emit(loads.map(({ node }) => node))
      this.take(from.id, report, store.age())
      for (const { node, run, load } of loads) fleet.hear(node, run, load)
      return {}
    })
    catalog.changed.on((uid) => {
      for (const [peer, { report, heardAtMs, queue }] of this.inboxes)
        if (queue.unknown.has(uid)) this.take(peer, report, heardAtMs)
    })
    for (const event of [presence.changed, presence.ticked]) event.on(() => this.dropLapsed())
  }

  all(): PeerQueue[] {
    return [...this.inboxes.values()].map(({ queue }) => queue)
  }

  demands(): Demand[] {
    return this.all().flatMap(({ demands }) => demands)
  }

  runningOn(node: NodeId): RunningJob[] {
    return this.all().flatMap(({ running }) => running.get(shortId(node)) ?? [])
  }

  /** Another peer's job leaves the queue before its host has it, and must not be beaten to its room meanwhile. */
  withSent(node: NodeId, reported: Load): Load {
    let load = reported
    for (const { needs, count, sent } of this.runningOn(node))
      for (let copy = 0; sent && copy < count; copy++) load = withInstance(load, needs, 1)
    return load
  }

  /** Whether another peer has said that a job waits. */
  get someWait(): boolean {
    for (const { report } of this.inboxes.values()) if (report.lines.length > 0) return true
    return false
  }

  /** Sends each peer what it has not been told yet. */
  announce(): void {
    const { roster, directory } = this.parts
    for (const { id } of roster.peers) {
      if (id !== roster.thisNode.id && directory.facts(id)?.features?.includes('queue'))
        void this.outboxes.of(id).task.wake()
    }
  }

  /** One of this peer's jobs has changed on the node. */
  touch(node: NodeId): void {
    for (const [peer, { queue }] of this.inboxes) {
      if (!queue.nodes.has(shortId(node))) continue
      const { touched, task } = this.outboxes.of(peer)
      if (touched.size < limits.reservations) touched.add(node)
      void task.wake()
    }
  }

  private take(peer: NodeId, report: QueueReport, heardAtMs: number): void {
    const { catalog, roster } = this.parts
    const queue = readReport(report, heardAtMs, (uid, hash) => {
      const workload = catalog.get(uid)
      const template = templateIn(workload, hash)
      return workload && template && { template, account: accountOf(workload, roster.known(workload.author.id)) }
    })
    if (report.lines.length + report.running.length + report.use.length === 0) this.inboxes.delete(peer)
    else this.inboxes.set(peer, { report, heardAtMs, queue })
    if (!this.dropLapsed()) this.changed.emit()
  }

  /** A peer that is silent, or cannot store a decision, would not start the jobs that room is kept for. */
  private dropLapsed(): boolean {
    const { store, roster, presence } = this.parts
    const before = this.inboxes.size
    for (const [peer, { heardAtMs }] of this.inboxes) {
      const isAway = !roster.member(peer) || presence.isQuiet(peer) || !presence.isWritable(peer)
      if (isAway || store.age() - heardAtMs >= lapseMs) this.inboxes.delete(peer)
    }
    if (this.inboxes.size < before) this.changed.emit()
    return this.inboxes.size < before
  }

  private async send(peer: NodeId): Promise<void> {
    const { env, store, roster, presence, caller } = this.parts
    if (!roster.self || !roster.member(peer) || !presence.isOnline(peer)) return
    const outbox = this.outboxes.of(peer)
    const report = this.ownReport(this.inboxes.get(peer)?.queue) ?? nothing
    const content = contentOf(report)
    const loads = this.loadsOf(outbox.touched)
    outbox.touched.clear()
    const isDue = content !== nothingSent && store.age() - outbox.sentAtMs >= repeatMs
    if (content === outbox.sent && loads.length === 0 && !isDue) return
    // If the call fails, it is not known what the peer has.
    outbox.sent = ''
    outbox.sentAtMs = store.age()
    const call = caller.call(peer, reportQueue, { life: store.life, seq: ++this.seq, ...report, loads })
    // A call waits longer on a slow link, and one that was lost must not hold up the later reports for that long.
    if (await within(env.clock, timing.callMs, call)) outbox.sent = content
    const items = report.nodeSets.reduce((sum, { length }) => sum + length, report.lines.length + report.running.length)
    await pause(env.clock, Math.min(gap.mostMs, Math.max(gap.leastMs, items * gap.msPerItem)))
  }

  /** A long one is left to the host's next heartbeat. */
  private loadsOf(nodes: Set<NodeId>): PassedLoad[] {
    return [...nodes].flatMap((node) => {
      const known = this.parts.fleet.reportOf(node)
      const { ports = [], devices } = known?.load ?? {}
      const items = ports.length + Object.values(devices ?? {}).flat().length
      return known && items <= limits.page ? { node, ...known } : []
    })
  }
}
