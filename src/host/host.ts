import { actorOf } from '../mesh/actor.ts'
import type { Heartbeats } from '../mesh/heartbeats.ts'
import { timing } from '../model/limits.ts'
import { type Load, requireTrusted } from '../model/node.ts'
import type { NodeFile } from '../model/node-file.ts'
import { readWorkload, type Version } from '../model/workload.ts'
import type { MemoryTable } from '../store/table.ts'
import { pause } from '../util/clock.ts'
import { inBackground } from '../util/environment.ts'
import { sha256 } from '../util/hash.ts'
import { Task } from '../util/task.ts'
import { type Outcome, place, ready, status, unload } from '../wire/methods.ts'
import { readSigned } from '../wire/signing.ts'
import { type AdmissionParts, admitPlace, admitUnload } from './admission.ts'
import type { Assignment, VariableProvider } from './assignment.ts'
import { Collector } from './collector.ts'
import { type DeviceState, Devices } from './devices/devices.ts'
import { serveDevices } from './devices/server.ts'
import { EarlierRuns } from './earlier-runs.ts'
import { Hooks } from './hooks/hooks.ts'
import { HookResults, type StoredFailure } from './hooks/results.ts'
import type { PushedImages } from './images.ts'
import { type Instance, owesHook, stateOf } from './instance.ts'
import { Instances } from './instances.ts'
import { launchOf } from './launch.ts'
import { Leases, type LeasesParts } from './leases.ts'
import { Lifecycle, type LifecycleParts } from './lifecycle.ts'
import { OpenConnections } from './open-connections.ts'
import { Orphans, type OrphansParts } from './orphans.ts'
import { type PrefetchParts, servePrefetch } from './prefetch-server.ts'
import { providedVariables } from './preparation.ts'
import { answerQuestions, inventoryOf, newsOf } from './reports/reports.ts'
import { StatusReporter, type StatusReporterParts } from './reports/status-reporter.ts'
import { answerSurvey, type SurveyParts, takeoversFor } from './reports/survey.ts'
import type { FileCache, Launch, Runtime } from './runtime.ts'
import { type SecretProviderParts, secretProvider } from './secrets.ts'
import { Shutdown } from './shutdown.ts'
import { type CounterSource, UsageMeter } from './usage-meter.ts'
import { VolumeStates } from './volumes/states.ts'

export interface HostOptions {
  /** The one in force. After a change, call `devices.announce`. */
  nodeFile(): NodeFile
  runtime: Runtime
  files: FileCache
  counters: CounterSource
  pushedImages?: PushedImages
  variableProviders?: VariableProvider[]
}

type Pieces = AdmissionParts &
  LeasesParts &
  OrphansParts &
  PrefetchParts &
  SecretProviderParts &
  StatusReporterParts &
  SurveyParts

/** What the host's pieces need from outside it. */
export type HostParts = HostOptions &
  Omit<Pieces, 'instances' | 'volumes' | 'earlierRuns' | 'assignment' | 'devices'> & { heartbeats: Heartbeats }

/** The part of a node that accepts `place` and `unload`, and runs what it accepted. */
export class Host {
  readonly instances: Instances
  readonly devices: Devices
  readonly leases: Leases
  readonly shutdown: Shutdown
  readonly connections: OpenConnections
  readonly usage: UsageMeter
  /** From `start` on. */
  collector?: Collector
  private readonly parts: HostParts & LifecycleParts & AdmissionParts & { hookResults: HookResults }
  private readonly lifecycles = new Map<string, Lifecycle>()
  /** For each `place` that waits for its instance to start, what ends the wait. */
  private readonly starting = new Map<string, AbortController>()
  private readonly heardPeer = new AbortController()

  static async open(parts: HostParts): Promise<Host> {
    const earlierRuns = await EarlierRuns.open(parts)
    return new Host(
      { ...parts, earlierRuns },
      await parts.store.memoryTable('instance'),
      await parts.store.memoryTable('device'),
      await parts.store.memoryTable('hook-failure'),
      await VolumeStates.open(parts),
    )
  }

  private constructor(
    given: HostParts & { earlierRuns: EarlierRuns },
    table: MemoryTable<Instance>,
    deviceStates: MemoryTable<DeviceState>,
    hookFailures: MemoryTable<StoredFailure>,
    readonly volumes: VolumeStates,
  ) {
    this.instances = new Instances(given.env.clock, given.store, table)
    this.connections = new OpenConnections(given.env.clock)
    this.devices = new Devices({ ...given, instances: this.instances }, deviceStates)
    const { instances, connections, devices } = this
    const parts = {
      ...given,
      instances,
      connections,
      volumes,
      devices,
      hookResults: new HookResults(given, hookFailures),
    }
    const variableProviders = [secretProvider(parts), ...(given.variableProviders ?? [])]
    const hooks = new Hooks(parts)
    this.leases = new Leases(parts)
    this.usage = new UsageMeter(parts)
    this.shutdown = new Shutdown(parts, (id) => this.assignment(id))
    this.parts = {
      ...parts,
      assignment: (id) => this.assignment(id),
      variableProviders,
      hooks,
      leases: this.leases,
      shuttingDown: this.shutdown.signal,
      caughtUp: (signal) => this.caughtUp(signal),
    }
    given.heartbeats.load = () => this.load()
  }

  start(): void {
    const { parts } = this
    const { env, roster, links, heartbeats, instances } = parts
    this.collector = new Collector(parts)
    parts.store.healthChanged.on(() => instances.touch())
    this.serve(new StatusReporter(parts, () => this.load()))
    servePrefetch(parts)
    serveDevices(parts)
    instances.changed.on((instance) => {
      if (stateOf(instance) !== 'in-flight') this.starting.get(instance.id)?.abort('started')
      if (this.mattersToOthers(instance)) heartbeats.announce('peers')
      this.drive(instance)
    })
    // A peer that has news sends it as soon as the link is up.
    const catchUp = (ms: number): void => void env.clock.after(ms, () => this.heardPeer.abort('heard'))
    catchUp(roster.peers.every(({ id }) => id === roster.thisNode.id) ? timing.hostAnswerMs : timing.rebootWaitMs)
    links.up.on((node) => {
      if (roster.member(node)?.role === 'peer' && !this.heardPeer.signal.aborted) catchUp(timing.callMs)
    })
    new Orphans(parts)
    for (const instance of instances.all()) this.drive(instance)
  }

  load(): Load {
    const load = this.devices.addTo(this.instances.load)
    if (this.shutdown.signal.aborted) {
      return { ...load, ready: false, reason: 'it is shutting down', shuttingDown: true }
    }
    const reason = this.parts.store.shortage ? 'its disk is full' : this.parts.hooks.whyNotReady()
    return { ...load, ready: reason === undefined, reason }
  }

  /** What the instance was placed to run, unless it has been collected. */
  assignment(id: string): Assignment | undefined {
    const request = this.instances.placeRequests.get(id)
    if (!request?.version) return undefined
    const workload = readWorkload({ ...readSigned<Version>(request.version), hash: sha256(request.version) })
    const template = request.previous ? workload.previous : workload.template
    return template && { workload, template, evidence: request.evidence }
  }

  /** What a live instance would be started with now. */
  async launch(id: string, assignment: Assignment, signal: AbortSignal): Promise<Launch> {
    const provided = await providedVariables(this.parts, id, assignment, signal)
    return launchOf(this.parts, this.instances.get(id), assignment.template.spec, provided)
  }

  /** The live instances that have each volume. */
  volumeUsers(): (volume: string) => Instance[] {
    const live = this.instances.live().map((instance) => ({ instance, ...this.assignment(instance.id)?.template.spec }))
    return (name) => live.flatMap(({ instance, volumes = {} }) => (Object.hasOwn(volumes, name) ? instance : []))
  }

  private async caughtUp(signal: AbortSignal): Promise<void> {
    const sources = [signal, this.heardPeer.signal]
    if (sources.some(({ aborted }) => aborted)) return
    // With AbortSignal.any or the option `signal`, Node.js would never free a simulated host that dies meanwhile.
    const either = new AbortController()
    const abort = (): void => either.abort()
    for (const source of sources) source.addEventListener('abort', abort)
    await pause(this.parts.env.clock, timing.rebootWaitMs, either.signal)
    for (const source of sources) source.removeEventListener('abort', abort)
  }

  /** Its owner is told at once in any case. Other controllers need to hear soon only of room, readiness and a drain. */
  private mattersToOthers({ needs, seq, phase, hadDeviceHooks = false }: Instance): boolean {
    const takesRoom = needs.exclusive || needs.ports.length + Object.keys(needs.resources).length > 0
    const { roster, directory, nodeFile } = this.parts
    const { draining } = directory.settings(roster.thisNode.id)
    const { beforePlace, afterUnload } = nodeFile().hooks
    const hasHooks = hadDeviceHooks || beforePlace !== undefined || afterUnload !== undefined
    return draining || hasHooks || (takesRoom && (seq === 1 || phase === 'ended'))
  }

  private serve(reporter: StatusReporter): void {
    const { parts } = this
    const { server, records, roster, hooks } = parts
    const outcome = (instance: Instance): Outcome => ({
      news: newsOf(parts, instance.uid, [instance], [instance.id]),
      load: this.load(),
    })
    server.serve(place, async (request) => {
      const { id } = admitPlace(parts, request, this.load())
      return outcome(await reporter.whileAnswering(id, () => this.started(id)))
    })
    server.serve(unload, (request) => outcome(admitUnload(parts, request)))
    server.serve(status, async ({ from, body }) => ({
      named: body.survey && (await answerSurvey(parts, from.id, body.survey)),
      workloads: await answerQuestions(parts, body.workloads),
      takeovers: takeoversFor(parts, from.id, body.workloads),
      inventory: body.inventory ? inventoryOf(parts) : undefined,
      load: this.load(),
      roster: { digest: records.heads.digests.roster, head: records.heads.roster },
    }))
    server.serve(ready, ({ from, body }) => {
      if (from.id !== roster.thisNode.id || from.principal) requireTrusted(from, 'end a halt')
      hooks.endHalt(actorOf(roster, from, body.user))
      return {}
    })
  }

  /** The instance once it has started, or as it is when the answer is due. */
  private async started(id: string): Promise<Instance> {
    if (stateOf(this.instances.get(id)) === 'in-flight' && !this.starting.has(id)) {
      const waiting = new AbortController()
      this.starting.set(id, waiting)
      await pause(this.parts.env.clock, 0.8 * timing.hostAnswerMs, waiting.signal)
      this.starting.delete(id)
    }
    return this.instances.get(id)
  }

  private drive(instance: Instance): void {
    const { id, phase, stopping } = instance
    if (phase === 'ended' && !owesHook(instance)) return
    if (!this.lifecycles.has(id)) inBackground(this.parts.env, 'resuming an instance', () => this.resume(id))
    if (stopping !== undefined) this.lifecycles.get(id)?.interrupt()
  }

  private resume(id: string): void {
    const assignment = this.assignment(id)
    if (!assignment) throw new Error(`instance ${id} was placed by a later release, and is left as it is`)
    const lifecycle = new Lifecycle(this.parts, id, assignment)
    this.lifecycles.set(id, lifecycle)
    const run = async (): Promise<void> => {
      await lifecycle.run()
      this.lifecycles.delete(id)
    }
    void new Task(this.parts.env, 'running an instance', run).wake()
  }
}
