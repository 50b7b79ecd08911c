import { Counter, Gauge, Registry } from 'prom-client'
import type { Entry } from '../../audit/entry.ts'
import type { Controller } from '../../controller/controller.ts'
import { type Devices, deviceStatuses } from '../../host/devices/devices.ts'
import type { Host } from '../../host/host.ts'
import type { Mesh } from '../../mesh/mesh.ts'
import { keyOf } from '../../model/devices.ts'
import { type Member, type NodeId, roles } from '../../model/node.ts'
import type { Resources } from '../../model/template.ts'
import { version } from '../../model/version.ts'
import type { Clock } from '../../util/clock.ts'
import { taskFailures } from '../../util/environment.ts'
import type { DiskMeter } from '../disk-meter.ts'
import type { BerthNode } from '../node.ts'
import { measureDecisions } from './decisions.ts'
import { measureDisk } from './disk.ts'
import { measureQuotas } from './quotas.ts'
import { measureUsage } from './usage.ts'

type Sample = [labels: Record<string, string>, value: number]

/** Adds a metric that is read at each scrape: a counter if its name ends in `_total`, and else a gauge. */
type Sampler = (name: string, help: string, labelNames: string[], read: () => Sample[] | number) => void

const degradedListed = 1000

export interface MetricsOptions {
  /** Whether series may name workloads. Anyone who can reach the address reads them. */
  namesWorkloads?: boolean
  diskMeter?: Pick<DiskMeter, 'recent'>
}

/** A node's metrics. All but those of decisions are read from its state at each scrape, and no scrape sends a message. */
export function registryOf(node: BerthNode, { namesWorkloads = false, diskMeter }: MetricsOptions = {}): Registry {
  const { env, mesh, host, controller, quotas } = node
  const registry = new Registry()
  const sampled = samplerFor(registry)
  measureNode(sampled, node)
  if (diskMeter) measureDisk(registry, diskMeter)
  measureLog(sampled, node)
  measureLinks(sampled, node)
  if (host) {
    measureHost(sampled, host)
    const capacity = (): Resources => mesh.directory.facts(mesh.id)?.capacity ?? {}
    measureUsage(registry, { meter: host.usage, capacity, namesWorkloads })
  }
  if (controller) {
    measureDecisions(registry, env, controller.decisions)
    measureQuotas(registry, { roster: mesh.roster, quotas, controller })
    measureDegraded(sampled, controller, namesWorkloads)
  }
  measureProcess(sampled)
  return registry
}

function samplerFor(registry: Registry): Sampler {
  return (name, help, labelNames, read) => {
    const collect = (): void => {
      const samples = read()
      metric.reset()
      if (typeof samples === 'number') metric.inc(samples)
      else for (const [labels, value] of samples) metric.inc(labels, value)
    }
    const options = { name, help, labelNames, registers: [registry], collect }
    const metric = name.endsWith('_total') ? new Counter(options) : new Gauge(options)
  }
}

function measureNode(sampled: Sampler, { env, mesh }: BerthNode): void {
  const { roster, store } = mesh
  sampled('berth_node_info', 'Which node this is.', ['name', 'role', 'version', 'mesh'], () => [
    [{ name: roster.thisNode.name, role: roster.thisNode.role, version, mesh: mesh.messageSigner.mesh }, 1],
  ])
  sampled('berth_member', '0 once this node is out of the mesh, else 1.', [], () => Number(roster.self !== undefined))
  sampled('berth_disk_writable', '0 while the disk of this node is full or fails, else 1.', [], () =>
    Number(!store.failure && !store.shortage),
  )
  sampled(
    'berth_disk_reserve_bytes',
    'What is left of the reserve for a full disk.',
    [],
    () => store.reserve?.freeBytes ?? 0,
  )
  sampled('berth_failing_tasks', 'Background tasks that keep failing, by name.', ['task'], () =>
    taskFailures(env)
      .failing()
      .map(({ task, count }) => [{ task }, count]),
  )
}

function measureLog(sampled: Sampler, { env, mesh }: BerthNode): void {
  const { roster, store } = mesh
  const witnesses = (): Member[] => roster.witnesses.filter(({ id }) => id !== mesh.id)
  sampled(
    'berth_log_first_index',
    "The index at which this node's log starts: 0 until it is pruned.",
    [],
    () => store.log.first,
  )
  sampled(
    'berth_log_pruning_held_back',
    '1 while entries that are older than retain.log have to stay, else 0.',
    [],
    () => Number(mesh.pruner.heldBack !== undefined),
  )
  sampled(
    'berth_witness_lag_seconds',
    "Age of the oldest entry of this node's log that a witness lacks, or 0.",
    ['witness'],
    () => witnesses().map((witness) => [{ witness: witness.name }, witnessLagMs(env.clock, mesh, witness.id) / 1000]),
  )
}

function measureLinks(sampled: Sampler, { mesh, controller }: BerthNode): void {
  const { roster, links, presence } = mesh
  sampled('berth_links', 'Members to which this node has a link, by its kind.', ['kind'], () => {
    const best = roster.members.flatMap((member) => links.best(member.id) ?? [])
    const relayed = best.filter(({ link }) => link.relayed).length
    return [
      [{ kind: 'direct' }, best.length - relayed],
      [{ kind: 'relayed' }, relayed],
    ]
  })
  // Only a peer keeps a link to everyone, so any other node knows only which peers are offline.
  sampled('berth_nodes', 'Members as this node sees them, itself included.', ['role', 'state'], () =>
    (controller ? roles : ['peer']).flatMap((role): Sample[] => {
      const members = roster.members.filter((member) => member.role === role)
      const online = members.filter((member) => presence.isOnline(member.id)).length
      return [
        [{ role, state: 'online' }, online],
        [{ role, state: 'offline' }, members.length - online],
      ]
    }),
  )
  sampled('berth_refusals_total', 'Frames and requests that this node refused, by code.', ['code'], () =>
    [...links.refusals].map(([code, count]) => [{ code }, count]),
  )
}

function measureHost(sampled: Sampler, host: Host): void {
  sampled('berth_instances', 'Live instances on this host.', [], () => host.instances.live().length)
  sampled('berth_leases', 'Slot leases that this host holds or is renewing.', [], () => host.leases.size)
  sampled('berth_devices', "This host's devices, by kind and state.", ['kind', 'state'], () =>
    deviceSamples(host.devices),
  )
}

function measureDegraded(sampled: Sampler, controller: Controller, namesWorkloads: boolean): void {
  const { degraded } = controller.statuses
  sampled(
    'berth_degraded_workloads',
    'Workloads that this peer acts for and that are Degraded.',
    [],
    () => degraded.size,
  )
  sampled('berth_degraded_workloads_by_reason', 'The same, for each reason that any has.', ['reason'], () =>
    degraded.values().map(({ reason }) => [{ reason }, 1]),
  )
  if (!namesWorkloads) return
  // Those that are active come before jobs that have failed.
  sampled(
    'berth_workload_degraded',
    `1 for each Degraded workload, up to ${degradedListed}.`,
    ['workload', 'reason'],
    () =>
      degraded
        .keys()
        .sort((a, b) => Number(!controller.active.get(a)) - Number(!controller.active.get(b)))
        .slice(0, degradedListed)
        .flatMap((uid) => degraded.get(uid) ?? [])
        .map(({ name, reason }) => [{ workload: name, reason }, 1]),
  )
}

/** The library's default metrics would sample the event loop 100 times a second, on an idle node too. */
function measureProcess(sampled: Sampler): void {
  sampled('process_resident_memory_bytes', 'Resident memory of the daemon.', [], () => process.memoryUsage.rss())
  sampled('nodejs_heap_size_used_bytes', 'Heap in use, garbage included.', [], () => process.memoryUsage().heapUsed)
  sampled('nodejs_active_resources', 'Timers, sockets and requests that the event loop waits for.', ['type'], () =>
    process.getActiveResourcesInfo().map((type) => [{ type }, 1]),
  )
  sampled(
    'process_start_time_seconds',
    'Unix time at which the daemon started.',
    [],
    () => performance.timeOrigin / 1e3,
  )
  sampled('process_cpu_seconds_total', 'Processor time that the daemon has used.', [], () => {
    const { user, system } = process.cpuUsage()
    return (user + system) / 1e6
  })
}

/** Every state of a kind has a series, also with no device in it. */
function deviceSamples(devices: Devices): Sample[] {
  const holders = devices.holders()
  return devices.all().flatMap((device) => {
    const status = devices.statusOf(device, holders.get(keyOf(device))?.instance)
    return deviceStatuses.map((state): Sample => [{ kind: device.kind, state }, Number(state === status)])
  })
}

function witnessLagMs(clock: Clock, { publisher, store: { log } }: Mesh, witness: NodeId): number {
  const size = Math.max(log.first, publisher.confirmed.get(witness)?.head.size ?? 0)
  if (size >= log.size) return 0
  const { time } = JSON.parse(Buffer.from(log.tree.line(size)).toString()) as Entry
  // What a witness holds is known only once it has answered this daemon. Until then the lag counts from the start.
  const mostMs = publisher.confirmed.has(witness) ? Number.POSITIVE_INFINITY : process.uptime() * 1000
  return Math.min(mostMs, Math.max(0, clock.wall() - Date.parse(time)))
}
