import { existsSync, realpathSync, rmSync } from 'node:fs'
import type { Socket } from 'node:net'
import { homedir } from 'node:os'
import { resolve } from 'node:path'
import type { Abilities, Image, Launch, PortBinding, Probe, RunKey, Runtime, SessionTerms } from '../host/runtime.ts'
import type { Exit } from '../model/exit.ts'
import type { ImagePin } from '../model/image.ts'
import type { NodeFile } from '../model/node-file.ts'
import type { RuntimeName } from '../model/template.ts'
import type { Deadline } from '../protocol/lease.ts'
import { ifPresent, tryTo } from '../system/files.ts'
import type { Endpoint } from '../system/network.ts'
import { brief } from '../system/programs.ts'
import type { Diagnostics } from '../util/diagnostics.ts'
import { Emitter } from '../util/emitter.ts'
import { hasCode, messageOf } from '../util/errors.ts'
import { type CgroupPlan, planCgroups } from './cgroups/plan.ts'
import { SupervisorConnection } from './connection.ts'
import { runEngine } from './container/engine.ts'
import { EngineFinder } from './container/engine-finder.ts'
import { type EngineCommand, removeContainerFiles } from './container/files.ts'
import { StrayContainers } from './container/strays.ts'
import { ImageCache } from './images/cache.ts'
import { makeSearchOnly, unremovedFlag, workDir, workRoot } from './layout.ts'
import { ConnectClient } from './network/connect-client.ts'
import { withLoopback } from './network/container-network.ts'
import { readOutput } from './output/reader.ts'
import { PortChecker } from './ports/checker.ts'
import { PortPicker } from './ports/picker.ts'
import { within } from './ports/probes.ts'
import { inKeepingShell, throughShell } from './process/variables.ts'
import { isOurs } from './processes.ts'
import type { Setup } from './protocol.ts'
import type { Scope } from './scope.ts'
import { ScopeUsers } from './scope-users.ts'
import { connectToSession } from './session/client.ts'
import { findWorkloadUser, loginVariables, type User } from './user.ts'
import { type VolumeTools, volumeTools } from './volume-tools.ts'
import { processWarnings } from './warnings.ts'

const failureTail = { lines: 20, characters: 2000 }
const removeMs = 600_000

export interface SupervisedRuntimeOptions {
  /** The node's state folder. */
  dir: string
  nodeFile: NodeFile
  /** Where hooks run: the folder of the node file. */
  hookDir: string
  /** Without it the supervisor stays in the daemon's cgroup. */
  scope?: Scope
  diagnostics: Diagnostics
}

/** The daemon's side of the supervisor. Throws if the daemon is root and the node file's `user` does not exist. */
export class SupervisedRuntime implements Runtime {
  /** Something has happened after which the engine may be down, or may have kept a container. */
  readonly engineDoubted = new Emitter()
  readonly connect: ConnectClient
  readonly images: ImageCache
  readonly hasUsers: boolean
  private readonly scopeUsers: ScopeUsers | undefined
  private readonly dir: string
  private readonly connection: SupervisorConnection
  private readonly settings: Omit<Setup, 'engines'>
  private readonly nodeFile: NodeFile
  private readonly scope: Scope | undefined
  private readonly diagnostics: Diagnostics
  private readonly logins: Record<'daemon' | 'workload', Record<string, string>>
  private readonly finder: EngineFinder
  private readonly strays: StrayContainers
  private processWarnings: string[] | undefined
  private readonly ports = new PortPicker()
  private readonly portChecker: PortChecker

  constructor({ dir, nodeFile, hookDir, scope, diagnostics }: SupervisedRuntimeOptions) {
    this.dir = ifPresent(() => realpathSync(dir)) ?? resolve(dir)
    this.nodeFile = nodeFile
    this.scope = scope
    this.diagnostics = diagnostics
    this.connection = new SupervisorConnection(this.dir, diagnostics, scope)
    this.portChecker = new PortChecker(this.dir)
    this.finder = new EngineFinder(nodeFile)
    this.connect = new ConnectClient(this.dir, this.finder, nodeFile.containers.runFlags)
    this.images = new ImageCache(this.dir, this.finder)
    this.strays = new StrayContainers(this.dir)
    this.settings = {
      user: findWorkloadUser(nodeFile.user),
      hookDir: resolve(hookDir),
      hookHome: homedir(),
      allowedPaths: nodeFile.allow.paths,
      runFlags: nodeFile.containers.runFlags,
    }
    this.scopeUsers = this.settings.user && new ScopeUsers(this.dir, this.settings.user, nodeFile)
    this.hasUsers = this.scopeUsers !== undefined
    const daemon = loginVariables(String(process.getuid?.()))
    this.logins = { daemon, workload: this.setup.user ? loginVariables(nodeFile.user) : daemon }
    tryTo(() => makeSearchOnly(workRoot(this.dir), this.setup.user))
  }

  /** Disconnects from the supervisor. Workloads keep running, and calls that are pending never settle. */
  close(): void {
    this.connection.close()
  }

  /** Starts the supervisor, and has it keep a process ready for the next instance. */
  keepReady(): void {
    if (this.runsProcesses) this.connection.greetWith({ op: 'keep-spare', user: this.settings.user })
  }

  /** For what starts from now on. */
  allowPaths(paths: string[]): void {
    this.settings.allowedPaths = paths
  }

  /** Its parent exists. The folder itself is made by the first start, unless files were unpacked there before. */
  workDir(id: string): string {
    return workDir(this.dir, id)
  }

  /** Who must own unpacked files. There is none where workloads run as the daemon's own user. */
  workloadUser(): User | undefined {
    return this.setup.user
  }

  /** Asks the engine each time. */
  async abilities(): Promise<Abilities> {
    const hasProcesses = this.runsProcesses
    this.processWarnings ??= hasProcesses ? processWarnings(this.dir, this.setup.user, this.cgroupPlan()) : []
    const { answers, warning } = await this.finder.status()
    const runtimes: RuntimeName[] = hasProcesses ? ['process'] : []
    if (answers) runtimes.push('container')
    return { runtimes, warnings: [...this.processWarnings, ...(warning ? [warning] : [])] }
  }

  async removeStrayContainers(): Promise<void> {
    rmSync(unremovedFlag(this.dir), { force: true })
    const containers = await this.strays.remove(await this.finder.find())
    if (containers.length > 0) this.diagnostics.info({ containers }, 'removed left-over containers')
  }

  /** Deletes a working folder or a volume, also where a container wrote to it as another user. */
  removeFiles(path: string): Promise<void> {
    const engine: EngineCommand = async (args) => runEngine(await this.finder.find(), args, { timeoutMs: removeMs })
    return removeContainerFiles(path, engine, this.setup.runFlags)
  }

  volumeTools(): Promise<VolumeTools> {
    return volumeTools(this.dir, this.setup, () => this.finder.find())
  }

  async pull(image: string, signal: AbortSignal, pin?: ImagePin, login?: string): Promise<Image> {
    return this.images.pull(image, signal, pin, login).catch((error: unknown) => {
      // A report has room for any usual message, and this keeps all of a longer one.
      if (!signal.aborted) {
        this.diagnostics.warn({ image }, messageOf(error))
        this.engineDoubted.emit()
      }
      throw error
    })
  }

  start(asked: Launch): Promise<boolean> {
    const { setup } = this
    const launch = this.connect.withAddresses(withLoopback(asked))
    const fail = (fault: string): Promise<boolean> =>
      this.connection.call('start', { launch: { ...launch, argv: [], env: {} }, setup, fault: brief(fault) })
    const send = async (): Promise<boolean> => {
      await this.scopeUsers?.handOver(launch)
      return this.connection.call('start', { launch: this.prepared(launch), setup: this.setupFor(launch) })
    }
    return send()
      .catch((error: unknown) => {
        if (!hasCode(error, 'oversized', 'invalid')) throw error
        return fail(error.message)
      })
      .catch((error: unknown) => {
        this.diagnostics.error({ id: launch.id, error: messageOf(error) }, 'the supervisor refused a start')
        return false
      })
      .then((started) => {
        if (!started && launch.image) this.engineDoubted.emit()
        return started
      })
  }

  async wait({ id, attempt }: RunKey): Promise<Exit> {
    const exit = await this.connection
      .call('wait', { run: { id, attempt } })
      .catch((error: unknown): Exit => ({ reason: 'Unknown', message: messageOf(error) }))
    if (this.finder.found && (exit.reason === 'Unknown' || existsSync(unremovedFlag(this.dir))))
      this.engineDoubted.emit()
    return exit
  }

  async stop({ id, attempt }: RunKey): Promise<void> {
    await this.connection.call('stop', { run: { id, attempt } })
  }

  async stopEverything(cause?: 'shutdown'): Promise<void> {
    await this.connection.call('stop-everything', { cause })
  }

  renew({ id, attempt }: RunKey, lease: Deadline): void {
    this.connection.renew({ id, attempt }, lease)
  }

  probe(probe: Probe, timeoutMs: number): Promise<string | undefined> {
    if (probe.kind === 'ports') return this.portChecker.findHeld(probe.run, probe.bindings, timeoutMs)
    if (probe.kind !== 'command') return this.portChecker.probe(probe, timeoutMs)
    return within(timeoutMs, async (signal) => {
      const launch = this.prepared({ ...probe.launch, argv: probe.argv })
      const request = { launch, setup: this.setupFor(launch), argv: launch.argv ?? [], timeoutMs }
      return (await this.connection.call('probe', request, signal)) ?? undefined
    })
  }

  /** Begins the run `id`, which waits for a caller on its session. `launch` is its instance's, with another command. */
  async exec(id: string, launch: Launch, session: SessionTerms): Promise<void> {
    const prepared = this.prepared({ ...launch, isScript: false })
    await this.connection.call('exec', { id, launch: prepared, setup: this.setupFor(launch), session })
  }

  async detached(id: string): Promise<void> {
    await this.connection.call('wait-detached', { id })
  }

  connectToSession(id: string): Promise<Socket | undefined> {
    return connectToSession(this.dir, id)
  }

  /** Where a run's port is reached from this machine, best first. */
  locate(run: RunKey, binding: PortBinding): Promise<Endpoint[]> {
    return this.portChecker.locate(run, binding)
  }

  pickPort(taken: ReadonlySet<number>): Promise<number> {
    return this.ports.pick(taken)
  }

  async outputTail(id: string): Promise<string> {
    let text = ''
    try {
      for await (const { bytes } of readOutput(this.dir, id, { tail: failureTail.lines }))
        text = (text + Buffer.from(bytes).toString()).slice(-failureTail.characters)
      return text.trim()
    } catch (error) {
      return `(its output cannot be read: ${messageOf(error)})`
    }
  }

  async remove(id: string): Promise<void> {
    await this.connection.call('remove', { id }).catch(async () => {
      // A container may have written files that only the engine can remove.
      await this.removeFiles(this.workDir(id))
      await this.connection.call('remove', { id })
    })
  }

  private get runsProcesses(): boolean {
    return this.nodeFile.allow.runtimes?.includes('process') ?? true
  }

  private cgroupPlan(): CgroupPlan {
    const own = planCgroups((pid) => isOurs(pid, process.pid))
    return this.scope?.plan(own) ?? own
  }

  /** The supervisor starts a process through a shell, which takes only variables whose names are identifiers. */
  private prepared(launch: Launch): Launch {
    if (launch.image) return launch
    const env = {
      ...(this.scopeUsers?.of(launch)?.login ?? this.logins[launch.hook ? 'daemon' : 'workload']),
      ...launch.env,
    }
    const shell = inKeepingShell({ argv: launch.argv ?? [], env }, launch.isScript)
    return { ...launch, ...throughShell({ argv: shell.argv, env: { ...env, ...shell.env } }) }
  }

  private setupFor(launch: Launch): Setup {
    return { ...this.setup, user: this.scopeUsers?.of(launch)?.user ?? this.settings.user }
  }

  private get setup(): Setup {
    return { ...this.settings, engines: this.finder.engines }
  }
}
