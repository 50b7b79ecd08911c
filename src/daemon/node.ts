import type { Catalog } from '../catalog/catalog.ts'
import type { Claims } from '../catalog/claims.ts'
import { type CatalogParts, createCatalog } from '../catalog/parts.ts'
import type { Quotas } from '../catalog/quotas.ts'
import type { Results } from '../catalog/results.ts'
import type { Secrets } from '../catalog/secrets.ts'
import { Controller } from '../controller/controller.ts'
import { shortestLostAfter } from '../controller/lost-after.ts'
import { Host, type HostOptions } from '../host/host.ts'
import { reportOf } from '../host/instance.ts'
import { Mesh, type MeshOptions } from '../mesh/mesh.ts'
import type { Roster } from '../mesh/roster.ts'
import { isHost } from '../model/node.ts'
import type { Cipher } from '../model/secret.ts'
import type { InstanceView } from '../model/views.ts'
import { nodePrincipal, type Principal } from '../requests/principal.ts'
import { serveGenerations } from '../requests/queries/generations.ts'
import { serveQueries } from '../requests/queries/query-server.ts'
import { serveQueue } from '../requests/queries/queue-server.ts'
import { serveUsage } from '../requests/queries/usage-server.ts'
import { instanceView } from '../requests/queries/views.ts'
import { serveQuotas } from '../requests/quota-server.ts'
import { TokenGate } from '../requests/token-gate.ts'
import type { Disk } from '../store/disk.ts'
import { Store } from '../store/store.ts'
import { Emitter } from '../util/emitter.ts'
import { type Environment, inBackground, taskFailures } from '../util/environment.ts'
import { TimeSlicer } from '../util/time-slicer.ts'
import { JobPruner } from './pruning/job-pruner.ts'
import { Requests, type SharedParts, sharedParts } from './requests.ts'

export interface NodeOptions extends Omit<MeshOptions, 'store'> {
  disk: Disk
  cipher?: Cipher
  /** Called only on a peer or a worker. */
  hosting(): HostOptions
}

/**
 * All of a node's logic, on whichever adapters it is given. It stops when its clock and adapters do. The requests that
 * it has itself are made with the node's own rights.
 */
export class BerthNode extends Requests {
  /** Reads and changes each have their own share of the event loop, so that no number of reads holds a change up. */
  readonly readSlicer: TimeSlicer
  readonly writeSlicer: TimeSlicer
  readonly catalog: Catalog
  readonly claims: Claims
  readonly quotas: Quotas
  readonly results: Results
  readonly secrets: Secrets
  readonly tokenGate: TokenGate
  readonly jobPruner: JobPruner
  private readonly shared: SharedParts

  static async start(env: Environment, options: NodeOptions): Promise<BerthNode> {
    const store = new Store(options.disk, env.clock, (error) => taskFailures(env).failed('acting on a commit', error))
    const meshOptions = { ...options, store }
    const mesh = await Mesh.open(env, meshOptions)
    const replicated = createCatalog(env.clock, mesh, options.cipher)
    await replicated.quotas.load()
    mesh.joinServer.laterNeeds.push(() => ['quotas', replicated.quotas.size > 0, 'quotas'])
    const { closings } = replicated.catalog
    closings.hasReadPeer = () => mesh.replication.hasReadPeer
    mesh.joinServer.horizon = () => closings.horizon
    mesh.joinServer.laterNeeds.push(() => [
      'job-pruning',
      closings.horizon !== undefined && mesh.tokens.count > 0,
      'tokens and pruned jobs',
    ])
    await mesh.connect(meshOptions)
    const parts = { ...mesh, ...replicated, env }
    const controller = mesh.roster.thisNode.role === 'peer' ? await Controller.open(parts) : undefined
    const host = isHost(mesh.roster.thisNode) ? await Host.open({ ...parts, ...options.hosting() }) : undefined
    if (controller) mesh.pings.lostAfterMsOn = shortestLostAfter(controller.decisions, replicated.catalog)
    host?.start()
    mesh.start()
    controller?.start()
    return new BerthNode(env, mesh, replicated, host, controller, options)
  }

  private constructor(
    readonly env: Environment,
    readonly mesh: Mesh,
    replicated: CatalogParts,
    readonly host: Host | undefined,
    readonly controller: Controller | undefined,
    { retention }: Pick<NodeOptions, 'retention'>,
  ) {
    const localChanges = new Emitter()
    controller?.statuses.changed.on(() => localChanges.emit())
    host?.instances.changed.on(() => localChanges.emit())
    const isWorker = mesh.roster.thisNode.role === 'worker'
    const shared = sharedParts({
      ...mesh,
      ...replicated,
      env,
      readSlicer: new TimeSlicer(env.clock),
      writeSlicer: new TimeSlicer(env.clock),
      localChanges,
      ownInstances: isWorker && host ? () => instancesOn(host, mesh.roster) : undefined,
    })
    super(shared, nodePrincipal(mesh.roster.thisNode))
    this.shared = shared
    this.catalog = replicated.catalog
    this.claims = replicated.claims
    this.quotas = replicated.quotas
    this.results = replicated.results
    this.secrets = replicated.secrets
    this.tokenGate = new TokenGate(env, mesh)
    this.readSlicer = shared.readSlicer
    this.writeSlicer = shared.writeSlicer
    const pruning = { ...shared, host, controller, slicer: new TimeSlicer(env.clock) }
    this.jobPruner = new JobPruner(pruning, () => retention?.().jobsMs)
    if (controller) {
      serveQueries({ ...shared, nodeViews: this.nodeViews, controller })
      serveQuotas({ ...shared, controller })
      serveQueue({ ...shared, controller })
      serveUsage(shared)
      serveGenerations(shared)
    }
    inBackground(env, 'indexing workloads', () => replicated.catalog.index.ready(this.readSlicer))
  }

  requestsFor(principal: Principal): Requests {
    return new Requests(this.shared, principal)
  }
}

function instancesOn(host: Host, roster: Roster): InstanceView[] {
  return host.instances.all().map((instance) => {
    const copy = { ...instance, node: roster.thisNode.id, slotLabel: instance.slotLabel ?? instance.slot }
    return { ...instanceView(roster, copy, reportOf(instance), true), matrix: instance.matrix }
  })
}
