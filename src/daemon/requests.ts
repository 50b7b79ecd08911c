import type { CatalogParts } from '../catalog/parts.ts'
import type { Caller } from '../mesh/caller.ts'
import type { Mesh } from '../mesh/mesh.ts'
import type { Streams } from '../mesh/streams.ts'
import type { InstanceView } from '../model/views.ts'
import { Authorizer } from '../requests/authorizer.ts'
import { Authorship } from '../requests/authorship.ts'
import { BatchWriter } from '../requests/changes/batch-writer.ts'
import { Changes } from '../requests/changes/changes.ts'
import { resubmit } from '../requests/changes/resubmission.ts'
import { VersionBuilder } from '../requests/changes/version-builder.ts'
import { DeviceRequests } from '../requests/devices.ts'
import { InviteRequests } from '../requests/invite-requests.ts'
import { Maintenance } from '../requests/maintenance.ts'
import { NameLocks } from '../requests/name-locks.ts'
import { PeerClient } from '../requests/peer-client.ts'
import { delegationOf, nodePrincipal, type Principal } from '../requests/principal.ts'
import { AuditQueries } from '../requests/queries/audit.ts'
import { historyOf } from '../requests/queries/generations.ts'
import { Inspector } from '../requests/queries/inspector.ts'
import { Listings } from '../requests/queries/listings.ts'
import { NodeViews } from '../requests/queries/node-views.ts'
import { Queries } from '../requests/queries/queries.ts'
import { QueueQueries } from '../requests/queries/queue.ts'
import { UnfinishedJobs } from '../requests/queries/unfinished-jobs.ts'
import { UsageQueries } from '../requests/queries/usage.ts'
import { Watches } from '../requests/queries/watches.ts'
import { WorkloadSelector } from '../requests/queries/workload-selector.ts'
import { QuotaRequests } from '../requests/quotas.ts'
import { RecordWriter } from '../requests/record-writer.ts'
import { SecretRequests } from '../requests/secrets.ts'
import { TokenRequests } from '../requests/token-requests.ts'
import type { Emitter } from '../util/emitter.ts'
import type { Environment } from '../util/environment.ts'
import type { TimeSlicer } from '../util/time-slicer.ts'

/** What a spread of the mesh has. */
type MeshParts = { [K in keyof Mesh as Mesh[K] extends (...given: never[]) => unknown ? never : K]: Mesh[K] }

export interface NodeParts extends MeshParts, CatalogParts {
  env: Environment
  readSlicer: TimeSlicer
  writeSlicer: TimeSlicer
  /** Fires when a status or an instance changes on this node. */
  localChanges: Emitter
  /** Set on a worker, which knows of no workloads but lists what it runs itself. */
  ownInstances?: () => InstanceView[]
}

/** All that requests remember or wait on. A node has one, whatever the number of principals. */
export interface SharedParts extends NodeParts {
  batches: BatchWriter
  locks: NameLocks
  unfinishedJobs: UnfinishedJobs
}

export function sharedParts(parts: NodeParts): SharedParts {
  const asking = { ...parts, peers: new PeerClient(parts), principal: nodePrincipal(parts.roster.thisNode) }
  return {
    ...parts,
    batches: new BatchWriter(parts),
    locks: new NameLocks(parts.env.clock),
    unfinishedJobs: new UnfinishedJobs({ ...asking, inspector: new Inspector(asking) }),
  }
}

/** What one principal can ask of this node. One is made for each connection, so nothing in it has state of its own. */
export class Requests {
  readonly authorizer: Authorizer
  /** These three tell other nodes whom they call for. */
  readonly caller: Caller
  readonly streams: Streams
  readonly peers: PeerClient
  readonly versions: VersionBuilder
  readonly writer: RecordWriter
  readonly nodeViews: NodeViews
  readonly queries: Queries
  readonly listings: Listings
  readonly watches: Watches
  readonly usage: UsageQueries
  readonly queue: QueueQueries
  readonly audit: AuditQueries
  readonly changes: Changes
  readonly maintenance: Maintenance
  readonly devices: DeviceRequests
  readonly inviteRequests: InviteRequests
  readonly tokenRequests: TokenRequests
  readonly resubmit: (sealed: Uint8Array[]) => ReturnType<typeof resubmit>
  readonly history: (name: string) => ReturnType<typeof historyOf>
  readonly authorship: Authorship
  readonly secretRequests: SecretRequests
  readonly quotaRequests: QuotaRequests

  constructor(
    shared: SharedParts,
    readonly principal: Principal,
  ) {
    this.authorizer = new Authorizer(shared, principal)
    this.caller = shared.caller.actingFor(delegationOf(principal))
    this.streams = shared.streams.callingWith(this.caller)
    const parts = { ...shared, principal, authorizer: this.authorizer, caller: this.caller, streams: this.streams }
    this.peers = new PeerClient(parts)
    this.nodeViews = new NodeViews(parts)
    this.audit = new AuditQueries(parts)
    const base = { ...parts, nodeViews: this.nodeViews, peers: this.peers }
    const inspector = new Inspector(base)
    const selector = new WorkloadSelector(base)
    this.listings = new Listings({ ...base, selector, inspector })
    const reads = { ...base, selector, inspector, listings: this.listings }
    this.watches = new Watches({ ...reads, isWorker: shared.roster.thisNode.role === 'worker' })
    this.queries = new Queries(reads)
    this.usage = new UsageQueries(reads)
    this.queue = new QueueQueries(reads)
    this.versions = new VersionBuilder(reads)
    this.writer = new RecordWriter(reads)
    const writes = { ...reads, queries: this.queries, versions: this.versions, writer: this.writer }
    this.changes = new Changes(writes)
    this.maintenance = new Maintenance(writes)
    this.devices = new DeviceRequests(writes)
    this.inviteRequests = new InviteRequests(reads)
    this.tokenRequests = new TokenRequests(reads)
    this.resubmit = (sealed) => resubmit(writes, sealed)
    this.history = (name) => historyOf(reads, name)
    this.authorship = new Authorship(reads)
    this.secretRequests = new SecretRequests(writes)
    this.quotaRequests = new QuotaRequests(writes)
  }
}
