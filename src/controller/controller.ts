import type { Catalog } from '../catalog/catalog.ts'
import type { Claims } from '../catalog/claims.ts'
import { addFinalizers } from '../catalog/finalizers.ts'
import type { HostNames } from '../catalog/host-names.ts'
import type { Quotas } from '../catalog/quotas.ts'
import { Repairs } from '../catalog/repairs.ts'
import type { Results } from '../catalog/results.ts'
import { SecretRekeyer } from '../catalog/secret-rekeyer.ts'
import type { Secrets } from '../catalog/secrets.ts'
import { StoredBytes } from '../catalog/stored-bytes.ts'
import type { Takeovers } from '../catalog/takeovers.ts'
import type { Caller } from '../mesh/caller.ts'
import type { Dialer } from '../mesh/dialer.ts'
import type { Directory } from '../mesh/directory.ts'
import type { Heartbeats } from '../mesh/heartbeats.ts'
import type { Links } from '../mesh/links.ts'
import type { Presence } from '../mesh/presence.ts'
import type { Records } from '../mesh/records.ts'
import type { Replication } from '../mesh/replication.ts'
import type { Roster } from '../mesh/roster.ts'
import type { Server } from '../mesh/server.ts'
import type { Starts } from '../mesh/starts.ts'
import type { NodeId } from '../model/node.ts'
import type { Decision } from '../protocol/decision.ts'
import type { Rank } from '../scheduler/order.ts'
import { Waiting } from '../scheduler/waiting.ts'
import type { Store } from '../store/store.ts'
import type { MemoryTable } from '../store/table.ts'
import type { FencedTransaction } from '../store/transaction.ts'
import { type Environment, inBackground } from '../util/environment.ts'
import { tell } from '../wire/methods.ts'
import type { MessageSigner } from '../wire/signing.ts'
import { ActiveWorkloads } from './active-workloads.ts'
import { Arbiter } from './arbiter.ts'
import { Backoffs } from './backoff.ts'
import { Census } from './census.ts'
import { Decisions } from './decisions.ts'
import { Executor } from './executor.ts'
import { Fleet } from './fleet.ts'
import { FormerHosts, type OutSince } from './former-hosts.ts'
import { Holds } from './holds.ts'
import { ImagePins } from './image-pins.ts'
import { JobQueue } from './job-queue.ts'
import { Ownership } from './ownership.ts'
import { Polls } from './polls.ts'
import { Queue } from './queue.ts'
import { QuotaReports } from './quota-reports.ts'
import { QuotaUse } from './quota-use.ts'
import { Reconciler } from './reconciler.ts'
import { ReportHandler } from './report-handler.ts'
import { Rollouts } from './rollouts.ts'
import { RouteServer } from './route-server.ts'
import { serveSecrets } from './secret-server.ts'
import { Sender } from './sender.ts'
import { Situations } from './situations.ts'
import { StatusPoller } from './status-poller.ts'
import { type Degraded, Statuses } from './statuses.ts'
import { type PendingTombstone, TombstoneDelivery } from './tombstone-delivery.ts'
import { Transitions } from './transitions.ts'
import { Wakeups } from './wakeups.ts'

export interface ControllerParts {
  env: Environment
  store: Store
  messageSigner: MessageSigner
  records: Records
  roster: Roster
  directory: Directory
  links: Links
  presence: Presence
  heartbeats: Heartbeats
  dialer: Dialer
  server: Server
  caller: Caller
  starts: Starts
  replication: Replication
  catalog: Catalog
  claims: Claims
  hostNames: HostNames
  results: Results
  secrets: Secrets
  takeovers: Takeovers
  quotas: Quotas
}

interface Tables {
  decisions: MemoryTable<Decision>
  ranks: MemoryTable<Rank>
  tombstones: MemoryTable<PendingTombstone>
  outSince: MemoryTable<OutSince>
  degraded: MemoryTable<Degraded>
}

/** The part of a peer that decides where workloads go. This file wires its pieces, and says what wakes them. */
export class Controller {
  readonly active: ActiveWorkloads
  readonly decisions: Decisions
  readonly statuses: Statuses
  readonly ownership: Ownership
  readonly holds: Holds
  readonly polls: Polls
  readonly rollouts: Rollouts
  readonly situations: Situations
  readonly waiting: Waiting
  readonly jobQueue: JobQueue
  readonly poller: StatusPoller
  readonly queue: Queue
  readonly routes: RouteServer
  readonly quotaUse: QuotaUse
  readonly storedBytes: StoredBytes
  private readonly backoffs: Backoffs
  private readonly fleet: Fleet
  private readonly formerHosts: FormerHosts
  private readonly imagePins: ImagePins
  private readonly transitions: Transitions
  private readonly reports: ReportHandler
  private readonly sender: Sender
  private readonly wakeups: Wakeups
  private readonly reconciler: Reconciler

  static async open(parts: ControllerParts): Promise<Controller> {
    const { store } = parts
    return new Controller(parts, {
      decisions: await store.memoryTable('decision'),
      ranks: await store.memoryTable('active'),
      tombstones: await store.memoryTable('burial'),
      outSince: await store.memoryTable('out-since'),
      degraded: await store.memoryTable('degraded'),
    })
  }

  private constructor(
    private readonly parts: ControllerParts,
    private readonly tables: Tables,
  ) {
    const { env, store, roster, heartbeats, catalog } = parts
    const active = new ActiveWorkloads(parts, tables.ranks)
    const decisions = new Decisions(parts, tables.decisions)
    const polls = new Polls(store)
    const fleet = new Fleet({ ...parts, decisions })
    const waiting = new Waiting()
    const jobQueue = new JobQueue({ ...parts, decisions, fleet, waiting })
    this.jobQueue = jobQueue
    this.routes = new RouteServer(parts)
    this.quotaUse = new QuotaUse({ ...parts, active, decisions, polls, jobQueue, reports: new QuotaReports(parts) })
    this.storedBytes = new StoredBytes(parts)
    parts.replication.requireRoomFor = (record) => this.storedBytes.requireRoom(record)
    const state = {
      ...parts,
      quotaUse: this.quotaUse,
      active,
      decisions,
      polls,
      waiting,
      jobQueue,
      backoffs: new Backoffs(env, (uid) => active.get(uid) !== undefined),
      fleet,
      formerHosts: new FormerHosts(parts, tables.outSince),
      ownership: new Ownership(parts),
      census: new Census({ ...parts, polls }),
      rollouts: new Rollouts(parts),
      imagePins: new ImagePins({ ...parts, decisions }),
      statuses: new Statuses({ ...parts, routes: this.routes }, tables.degraded),
      repairs: new Repairs(parts),
      queue: new Queue(env, {
        reconcile: (uid) => this.reconciler.reconcile(uid),
        rankOf: (uid) => active.get(uid) ?? [0, 0, uid],
        sizeOf: (uid) => this.reconciler.sizeOf(uid),
      }),
    }
    const transitions = new Transitions(state)
    const reports = new ReportHandler({ ...state, transitions })
    const poller = new StatusPoller({ ...state, transitions, reports })
    const sender = new Sender({ ...state, transitions, reports, poller })
    const executor = new Executor({ ...state, transitions })
    const holds = new Holds(state)
    const [situations, wakeups] = [new Situations({ ...state, holds }), new Wakeups(state)]
    this.reconciler = new Reconciler({ ...state, transitions, poller, executor, holds, situations, wakeups })
    this.holds = holds
    this.active = active
    this.decisions = decisions
    this.statuses = state.statuses
    this.ownership = state.ownership
    this.polls = polls
    this.rollouts = state.rollouts
    this.situations = situations
    this.waiting = state.waiting
    this.poller = poller
    this.queue = state.queue
    this.backoffs = state.backoffs
    this.fleet = state.fleet
    this.formerHosts = state.formerHosts
    this.imagePins = state.imagePins
    this.transitions = transitions
    this.reports = reports
    this.sender = sender
    this.wakeups = wakeups

    heartbeats.unreadable = () => [...this.reconciler.unreadable]
    active.retired.on((uid) => this.backoffs.drop(uid))
    // In the commit that stores another peer's claim.
    catalog.touched.on((tx, uid) => {
      const { key } = store.epoch(uid)
      if (key && key !== roster.thisNode.id) decisions.abandon(tx, uid)
    })
  }

  start(): void {
    const parts = { ...this.parts, decisions: this.decisions }
    const { env, results } = parts
    new Arbiter(parts)
    const tombstones = new TombstoneDelivery(parts, this.tables.tombstones)
    addFinalizers(env, parts, 'to-bury', [(uid) => tombstones.queue(uid), (uid) => results.drop(uid)])
    new SecretRekeyer(parts)
    serveSecrets(parts)
    this.imagePins.serve()
    this.routes.start()
    this.servePushes()
    this.watch()
    this.quotaUse.start()
    this.jobQueue.start()
    this.recover()
    this.poller.start()
    this.sender.start()
    this.reviewAll()
  }

  /** Drops what it has stored about a workload that is pruned. */
  forget(tx: FencedTransaction): void {
    this.reconciler.dropState(tx)
    this.active.retire(tx)
  }

  private watch(): void {
    const { store, roster, directory, presence, catalog, secrets } = this.parts
    const { queue, waiting, decisions } = this
    secrets.changed.on(() => this.enqueue(waiting.all()))
    catalog.changed.on((uid) => queue.add(uid))
    this.routes.changed.on((uids) => this.enqueue(uids))
    decisions.changed.on(({ uid }) => queue.add(uid))
    this.quotaUse.quotaChanged.on((uids) => this.enqueue(uids))
    this.quotaUse.freed.on(() => this.enqueue(waiting.leaders()))
    this.jobQueue.changed.on((uids) => this.enqueue(uids))
    this.fleet.loadChanged.on(() => this.enqueue(waiting.leaders()))
    // It was counted on top of its host's load, which may have held it already.
    decisions.reported.on(() => this.enqueue(waiting.leaders()))
    presence.changed.on((node) => this.nodeChanged(node))
    this.fleet.shutdownChanged.on((node) => this.nodeChanged(node))
    roster.admitted.on((node) => this.nodeChanged(node))
    directory.changed.on((node) => {
      this.backoffs.reset(node)
      this.nodeChanged(node)
    })
    for (const event of [this.ownership.changed, roster.removed, store.healthChanged]) event.on(() => this.reviewAll())
    // A forget of a node that was never a member here, or one that turns out to be void, brings no other event.
    presence.ticked.on(() => this.formerHosts.update())
  }

  /** No call survives a restart, so every decision that was waiting for an answer is unsettled. */
  private recover(): void {
    const { env, store } = this.parts
    const why = 'the controller restarted before it knew the outcome'
    const sent = this.decisions.all().filter(({ state }) => state === 'sent')
    inBackground(env, 'recovering decisions', async () => {
      // One whose owner is deposed meanwhile is refused, and has been abandoned.
      const recover = (decision: Decision): Promise<void> =>
        store.commitEventuallyUnder(decision, (tx) => this.transitions.apply(tx, decision.id, { type: 'restart' }, why))
      await Promise.all(sent.map(recover)).finally(() => this.poller.compareAll())
    })
  }

  private servePushes(): void {
    const { server, claims } = this.parts
    server.serve(tell, ({ from, body }) => {
      this.fleet.hear(from.id, body.run, body.load)
      const workloads = body.workloads.map((news) => {
        const { uid } = news
        const recorded = this.reports.learn(from.id, news)
        if (!recorded && this.ownership.owns(uid)) this.poller.ask(from.id, uid)
        return { uid, claim: claims.get(uid), recorded }
      })
      return { workloads }
    })
  }

  private reviewAll(): void {
    this.formerHosts.update()
    this.enqueue(new Set([...this.active.keys(), ...this.decisions.all().map(({ uid }) => uid)]))
  }

  private nodeChanged(node: NodeId): void {
    const there = [...this.decisions.on(node), ...this.polls.observedOn(node)]
    this.enqueue(there.map(({ uid }) => uid))
    this.wakeups.anyNodeChanged()
  }

  private enqueue(uids: Iterable<string>): void {
    for (const uid of uids) this.queue.add(uid)
  }
}
