import type { Socket } from 'node:net'
import type { Assignment, VariableProvider } from '../../host/assignment.ts'
import type { Host } from '../../host/host.ts'
import type { Instance } from '../../host/instance.ts'
import type { ConnectAddress } from '../../host/networking.ts'
import type { NodeId } from '../../model/node.ts'
import type { Spec } from '../../model/spec.ts'
import { type Connection, connectionsOf, variableFor } from '../../model/template.ts'
import type { Store } from '../../store/store.ts'
import type { Table } from '../../store/table.ts'
import type { SupervisedRuntime } from '../../supervisor/client.ts'
import { isFree } from '../../supervisor/ports/picker.ts'
import { formatEndpoint, loopbackAddress } from '../../system/network.ts'
import { inBackground } from '../../util/environment.ts'
import { BerthError, messageOf } from '../../util/errors.ts'
import { Task } from '../../util/task.ts'
import type { PlacementProof } from '../../wire/streams.ts'
import type { ResolverParts } from './endpoint-resolver.ts'
import { EndpointResolver } from './endpoint-resolver.ts'
import { type OwnPortParts, ownPortOf, serveOwnPorts } from './own-ports.ts'
import type { TunnelParts } from './tunnel.ts'
import { Tunnel } from './tunnel.ts'

export interface UpstreamParts extends TunnelParts, ResolverParts, OwnPortParts {
  store: Store
  host: Host
  runtime: SupervisedRuntime
}

/** What is stored for one target of `connect`, so that its address is the same after a restart of the daemon. */
interface StoredUpstream {
  port?: number
  hosts: NodeId[]
}

interface Upstream {
  tunnel: Tunnel
  /** Only while the run is one that release 0.1 started, whose supervisor does not listen. */
  listening?: Promise<unknown>
}

interface Target extends Connection {
  key: string
  /** Its place among the targets of its name. */
  index: number
}

/** In a container, the port of a target that has none of its own. */
const firstSparePort = 20_000

function targetsOf(spec: Spec | undefined): Target[] {
  return connectionsOf(spec).map((connection, at, all) => {
    const index = at - all.findIndex(({ name }) => name === connection.name)
    return { ...connection, index, key: index === 0 ? connection.name : `${connection.name}/${index}` }
  })
}

function proofOf({ evidence, workload }: Assignment): PlacementProof {
  return { evidence, version: workload.sealed }
}

/** Chooses the addresses of `connect` for this host's instances, and carries what their supervisors accept there. */
export class Upstreams {
  /** By the instance, then the target's key. */
  private readonly table: Table<StoredUpstream>
  private readonly upstreams = new Map<string, Map<string, Upstream>>()
  private closed = false

  constructor(private readonly parts: UpstreamParts) {
    const { env, host, store } = parts
    this.table = store.table('address')
    serveOwnPorts(parts)
    host.instances.ended.on((tx, { id }) => {
      const keys = this.upstreams.get(id)?.keys() ?? targetsOf(host.assignment(id)?.template.spec).map(({ key }) => key)
      for (const key of keys) this.table.delete(tx, `${id}/${key}`)
      tx.after(() => this.release(id))
    })
    for (const { id, phase } of host.instances.live()) {
      const assignment = host.assignment(id)
      // In an earlier phase the host still calls `provideVariables`, which opens them.
      if (!assignment?.template.spec.connect || (phase !== 'running' && phase !== 'launching')) continue
      void new Task(env, 'listening for an instance', () => this.open(host.instances.get(id), assignment)).wake()
    }
  }

  readonly provideVariables: VariableProvider = async (instance, assignment, signal) => {
    const { connect } = this.parts.runtime
    const { id, phase } = instance
    const { spec } = assignment.template
    if (phase === 'preparing') await connect.requireNetworking(spec)
    const targets = targetsOf(spec)
    if (targets.length === 0) return {}
    await this.open(instance, assignment)
    const variables: Record<string, string> = {}
    const addresses: ConnectAddress[] = []
    for (const target of targets) {
      const { key, name, index } = target
      const port = await this.portOf(instance, assignment, target, signal)
      if (addresses.some((other) => other.name === name && other.port === port)) {
        throw new BerthError('invalid', `"connect.${name}" has two targets on port ${port}. Give each its own name`)
      }
      addresses.push({ key, name, port })
      const host = spec.image === undefined ? loopbackAddress() : name
      if (index === 0) variables[variableFor('ADDR', name)] = formatEndpoint({ host, port })
    }
    if (this.upstreams.has(id)) connect.addresses.set(id, addresses)
    return variables
  }

  close(): void {
    this.closed = true
    this.parts.runtime.connect.close()
    for (const id of this.upstreams.keys()) this.release(id)
  }

  private async open(instance: Instance, assignment: Assignment): Promise<void> {
    const { host, runtime } = this.parts
    const { id } = instance
    if (this.closed || host.instances.get(id).phase === 'ended') return
    const own = this.upstreams.get(id) ?? new Map<string, Upstream>()
    this.upstreams.set(id, own)
    const { spec } = assignment.template
    const mustListen = spec.image === undefined && runtime.connect.listenerOf(instance) === 'daemon'
    const listenings = targetsOf(spec).map((target) => {
      const { key } = target
      // The next run gets the port from its supervisor.
      if (!mustListen && own.get(key)?.listening) {
        own.get(key)?.tunnel.close()
        own.delete(key)
      }
      const upstream = own.get(key) ?? { tunnel: this.tunnelFor(id, target, assignment) }
      own.set(key, upstream)
      const port = this.table.get(`${id}/${key}`)?.port
      if (!mustListen || port === undefined) return upstream.tunnel.watch()
      upstream.listening ??= upstream.tunnel.listen(port).catch((error: unknown) => {
        upstream.listening = undefined
        this.warn(assignment, messageOf(error))
        throw error
      })
      return upstream.listening
    })
    await Promise.all([...listenings, runtime.connect.serve((...link) => this.take(...link))])
  }

  private take(id: string, key: string, link: Socket): boolean {
    const upstream = this.upstreams.get(id)?.get(key)
    upstream?.tunnel.take(link)
    return upstream !== undefined
  }

  private tunnelFor(id: string, { key, workload, port }: Target, assignment: Assignment): Tunnel {
    const { parts } = this
    const request = { workload, port, pass: proofOf(assignment) }
    const remember = (hosts: NodeId[]): void =>
      inBackground(parts.env, 'noting hosts', () => this.save(id, key, { hosts }))
    const resolver = new EndpointResolver(parts, request, this.table.get(`${id}/${key}`)?.hosts, remember)
    return new Tunnel(parts, request, resolver, (message) => this.warn(assignment, message))
  }

  /** An instance keeps its ports. Only a process that is about to start is told another, if its own has been taken. */
  private async portOf(
    instance: Instance,
    assignment: Assignment,
    target: Target,
    signal: AbortSignal,
  ): Promise<number> {
    const { host, runtime, store } = this.parts
    const isContainer = assignment.template.spec.image !== undefined
    const stored = this.table.get(`${instance.id}/${target.key}`)?.port
    if (stored !== undefined) {
      if (isContainer || instance.phase === 'running' || (await isFree(stored))) return stored
      // An earlier daemon has started it.
      if (runtime.connect.listenerOf(instance)) return stored
    }
    const port = isContainer
      ? ((await ownPortOf(this.parts, target, proofOf(assignment), signal)) ?? firstSparePort + target.index)
      : await runtime.pickPort(host.instances.takenPorts())
    await this.save(instance.id, target.key, { port })
    await store.durable()
    return port
  }

  private save(id: string, key: string, change: Partial<StoredUpstream>): Promise<void> {
    const { host, store } = this.parts
    const row = `${id}/${key}`
    return store.commitEventually((tx) => {
      if (host.instances.get(id).phase !== 'ended')
        this.table.put(tx, row, { hosts: [], ...this.table.get(row), ...change })
    })
  }

  private release(id: string): void {
    for (const { tunnel } of this.upstreams.get(id)?.values() ?? []) tunnel.close()
    this.upstreams.delete(id)
    this.parts.runtime.connect.addresses.delete(id)
  }

  private warn({ workload }: Assignment, message: string): void {
    this.parts.env.diagnostics.warn({ workload: workload.name }, message)
  }
}
