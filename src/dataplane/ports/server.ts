import { once } from 'node:events'
import { connect, type Socket } from 'node:net'
import type { Duplex } from 'node:stream'
import type { Catalog } from '../../catalog/catalog.ts'
import { openPlacement, type Placed } from '../../catalog/placement.ts'
import type { Instance } from '../../host/instance.ts'
import type { OpenConnection } from '../../host/open-connections.ts'
import { bindingOf } from '../../host/ports.ts'
import type { Directory } from '../../mesh/directory.ts'
import { requireIngressNode } from '../../mesh/ingress-nodes.ts'
import type { Records } from '../../mesh/records.ts'
import type { Request, Server } from '../../mesh/server.ts'
import type { Offer, Streams } from '../../mesh/streams.ts'
import { limits, timing } from '../../model/limits.ts'
import { type Member, mayUse } from '../../model/node.ts'
import { routesOf } from '../../model/routes.ts'
import { connectionsOf } from '../../model/template.ts'
import type { Queries } from '../../requests/queries/queries.ts'
import type { Table } from '../../store/table.ts'
import type { SupervisedRuntime } from '../../supervisor/client.ts'
import type { Endpoint } from '../../system/network.ts'
import { Cache } from '../../util/cache.ts'
import { inBackground } from '../../util/environment.ts'
import { BerthError } from '../../util/errors.ts'
import type { MessageSigner } from '../../wire/signing.ts'
import { locate, openPort, type PlacementProof, type PortRequest } from '../../wire/streams.ts'
import type { AccessParts } from '../access.ts'
import { type Access, logAccess, requireAccess } from '../access.ts'
import { healthyHosts } from './endpoint-resolver.ts'
import { splice } from './splice.ts'

export interface PortServerParts extends AccessParts {
  messageSigner: MessageSigner
  records: Records
  directory: Directory
  catalog: Catalog
  server: Server
  streams: Streams
  queries: Queries
  runtime: SupervisedRuntime
}

/** Checks that a peer placed, on the sender, a workload whose `connect` names the target and whose author may use it. */
function verifyPlacementProof(
  parts: PortServerParts,
  from: Member,
  pass: PlacementProof,
  { workload, port }: PortRequest,
): Placed {
  const placed = openPlacement(parts, from, pass)
  const { name, uid } = placed.workload
  if (!connectionsOf(placed.template.spec).some((one) => one.workload === workload && one.port === port)) {
    throw new BerthError('forbidden', `the "connect" of ${name} does not name ${workload}:${port}`)
  }
  if (!mayUse(placed.author, workload))
    throw new BerthError('forbidden', `whoever applied ${name} may not use ${workload}`)
  if (parts.catalog.isGone(uid)) throw new BerthError('forbidden', `${name} has been deleted`)
  return placed
}

function requireRoute(parts: PortServerParts, from: Member, { workload, port }: PortRequest): void {
  requireIngressNode(parts, from)
  if (routesOf(parts.catalog.named(workload)?.template?.spec).some((route) => route.port === port)) return
  throw new BerthError('forbidden', `${workload}:${port} has no host name`)
}

async function carry(socket: Socket, stream: Duplex, connection: OpenConnection): Promise<void> {
  const spliced = splice(socket, stream)
  stream.on('data', () => connection.noteBytes('client'))
  socket.on('data', () => connection.noteBytes('instance'))
  await spliced.finally(connection.close)
}

/** Lets connections from the mesh in to this host's healthy instances. On a peer it also tells workers where they are. */
export class PortServer {
  /** Which accesses have been logged, keyed by instance, then placement or `forward` session, then port. */
  private readonly granted: Table<true>
  private readonly logging = new Map<string, Promise<void>>()
  /** Where each port of an attempt last took a connection. */
  private readonly endpoints = new Cache<string, Endpoint>(limits.instancesPerHost)
  /** The round-robin position for each port of each service. One for all would tie services to each other. */
  private readonly turns = new Cache<string, number>(limits.instancesPerHost)
  /** The ports of each instance that have host names, and so are open to ingress nodes. */
  private readonly routed = new Cache<string, string[]>(limits.instancesPerHost)
  private draining = false

  constructor(private readonly parts: PortServerParts) {
    const { env, host, store, streams, roster, server } = parts
    this.granted = store.table('port-grant')
    // At the start all rows are checked, since a crash may have come between an instance's end and their deletion.
    inBackground(env, 'dropping grants', () => this.dropGrants(''))
    host.instances.ended.on((tx, { id, ports }) => {
      if (Object.keys(ports).length > 0)
        tx.after(() => inBackground(env, 'dropping grants', () => this.dropGrants(`${id}/`)))
    })
    streams.serve(openPort, (request) => this.admit(request))
    if (roster.thisNode.role !== 'peer') return
    server.serve(locate, async ({ from, body }) => {
      if (body.pass) verifyPlacementProof(parts, from, body.pass, body)
      else requireRoute(parts, from, body)
      return { hosts: await healthyHosts(parts, body) }
    })
  }

  /** For a daemon that is about to stop: new connections go to other hosts, and the open ones get `ms`. */
  async drain(ms: number): Promise<void> {
    const { connections } = this.parts.host
    this.draining = true
    await Promise.all(connections.instances().map((id) => connections.drain(id, ms)))
  }

  private async admit({ from, body }: Request<PortRequest>): Promise<Offer<Record<string, never>>> {
    const { workload, port, pass, session, user, ingress = false } = body
    const placed = pass && verifyPlacementProof(this.parts, from, pass, body)
    if (ingress) requireIngressNode(this.parts, from)
    else if (!placed) requireAccess(this.parts, from, workload)
    const instance = this.pick(body)
    const access: Access = placed
      ? { access: 'connect', port, for: placed.workload.name, forDecision: placed.about.decision }
      : { access: ingress ? 'ingress' : 'forward', port, user }
    const { id: asker } = from.principal ?? from
    const holder = placed ? placed.about.decision : `${asker}.${ingress ? 'ingress' : `${session}.${user}`}`
    const connection = this.parts.host.connections.add(instance.id, ingress)
    try {
      await this.logOnce(`${instance.id}/${holder}/${port}`, () => logAccess(this.parts, from, instance, access))
      const socket = await this.dial(instance, port)
      return { answer: {}, carry: (stream) => carry(socket, stream, connection) }
    } catch (error) {
      connection.close()
      throw error
    }
  }

  /** One that is to stop is not healthy, so this is where it leaves every route and address at once. */
  private pick({ workload, port, ingress }: PortRequest): Instance {
    const { instances, shutdown } = this.parts.host
    if (this.draining || shutdown.signal.aborted) throw new BerthError('unavailable', 'it is stopping')
    const healthy = instances.all().filter((one) => one.workload === workload && one.healthy)
    const serving = healthy.filter(
      ({ id, phase, ports }) =>
        phase === 'running' && Object.hasOwn(ports, port) && (!ingress || this.routedPorts(id).includes(port)),
    )
    const key = `${workload}:${port}`
    const turn = this.turns.get(key) ?? 0
    const instance = serving[turn % serving.length]
    if (!instance)
      throw new BerthError('unavailable', `it has no healthy instance of ${workload} with a port "${port}"`)
    this.turns.set(key, turn + 1)
    return instance
  }

  private routedPorts(id: string): string[] {
    const read = (): string[] => routesOf(this.parts.host.assignment(id)?.template.spec).map(({ port }) => port)
    return this.routed.get(id) ?? this.routed.set(id, read())
  }

  /** The row is written after the entry, so a crash between them logs the grant twice rather than never. */
  private async logOnce(key: string, log: () => Promise<void>): Promise<void> {
    if (this.granted.get(key)) return
    const logged =
      this.logging.get(key) ??
      log()
        .then(() => this.parts.store.commit((tx) => this.granted.put(tx, key, true)))
        .finally(() => this.logging.delete(key))
    this.logging.set(key, logged)
    await logged
  }

  /** Deletes the rows of instances that have ended. */
  private async dropGrants(prefix: string): Promise<void> {
    const { host, store } = this.parts
    const keys = (await this.granted.scan({ prefix })).map(([key]) => key)
    const ended = keys.filter(
      (key) => (host.instances.find(key.slice(0, key.indexOf('/')))?.phase ?? 'ended') === 'ended',
    )
    if (ended.length === 0) return
    await store.commitEventually((tx) => {
      for (const key of ended) this.granted.delete(tx, key)
    })
  }

  private async dial(instance: Instance, port: string): Promise<Socket> {
    const { host, runtime } = this.parts
    const { id, attempt, workload } = instance
    const key = `${id}/${attempt}/${port}`
    const known = this.endpoints.get(key)
    const again = known && (await tryConnect(known))
    if (again) return again
    this.endpoints.delete(key)
    const spec = host.assignment(id)?.template.spec
    if (!spec) throw new BerthError('unavailable', `${workload} has ended`)
    for (const endpoint of await runtime.locate({ id, attempt }, bindingOf(instance, spec, port))) {
      const isKnown = endpoint.host === known?.host && endpoint.port === known.port
      const socket = isKnown ? undefined : await tryConnect(endpoint)
      if (!socket) continue
      this.endpoints.set(key, endpoint)
      return socket
    }
    throw new BerthError('unavailable', `${workload} takes no connection on its port "${port}"`)
  }
}

async function tryConnect(endpoint: Endpoint): Promise<Socket | undefined> {
  const socket = connect({ ...endpoint, allowHalfOpen: true, noDelay: true }).on('error', () => {})
  try {
    await once(socket, 'connect', { signal: AbortSignal.timeout(timing.hostAnswerMs) })
    return socket
  } catch {
    socket.destroy()
    return undefined
  }
}
