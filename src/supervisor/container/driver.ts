import { chmodSync, closeSync, existsSync, mkdirSync, openSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import type { Launch } from '../../host/runtime.ts'
import type { Exit } from '../../model/exit.ts'
import { readText, tryTo } from '../../system/files.ts'
import { memoryGroupOf, type OomWatch } from '../cgroups/oom-watcher.ts'
import { type Driver, interrupted, OutputCapture, type OutputSink, type RunContext } from '../driver.ts'
import { readImageConfig } from '../images/config.ts'
import { makeOwned, supervisorDir, workDir } from '../layout.ts'
import { type ContainerLocator, newMark, type RunLocator } from '../locator.ts'
import { NetworkSetup } from '../network/setup.ts'
import type { GatedProcess } from '../process/start-gate.ts'
import { throughShell } from '../process/variables.ts'
import { identify } from '../processes.ts'
import type { Engine, Setup } from '../protocol.ts'
import { secretsFolder, writeContainerSecrets } from '../secret-files.ts'
import { inputFlags, spawnInSession } from '../session/process.ts'
import type { Session } from '../session/session.ts'
import { Container, type ContainerState, inspectContainer } from './container.ts'
import { findEngine, runEngine } from './engine.ts'
import { type CreateArguments, describeContainer, type Sources } from './flags.ts'
import { imageVolumesOf, recordImageVolumes } from './image-volumes.ts'
import { engineStopped, whatInterrupted } from './interruption.ts'
import { fileMountSources, linkVolumeFiles } from './mount-sources.ts'
import { fillNewVolumes, newVolumesOf, stagingPrefix } from './new-volumes.ts'
import { selinuxEnforces } from './selinux.ts'

/** Creating may copy a whole image, with a storage driver that has no layers. */
const createMs = 600_000
const maxPauseMs = 500

function hasRun(state: ContainerState | undefined): state is ContainerState {
  return state !== undefined && !['created', 'configured', 'initialized'].includes(state.Status)
}

/** A run that is a container. The engine's `start --attach` stays as the supervisor's child, and carries its output. */
export class ContainerDriver implements Driver {
  readonly locator: RunLocator = { mark: newMark(), groups: [] }
  private container: Container | undefined
  private network: NetworkSetup | undefined
  private gated: GatedProcess | undefined
  private capture: OutputCapture | undefined
  private oomWatch: OomWatch | undefined
  private containerId = ''
  private signalled = false
  private record: () => void = () => {}

  constructor(
    private readonly context: RunContext,
    private readonly launch: Launch,
    private readonly setup: Setup,
    private readonly sink: OutputSink,
    private readonly session?: Session,
  ) {}

  async prepare(record: () => void): Promise<void> {
    const { context, launch, setup, locator } = this
    // Before the first wait, since a successor knows this supervisor's runs by their records.
    record()
    const [only, other] = setup.engines
    const engine = only && !other ? only : await findEngine(setup.engines)
    const scratch = join(supervisorDir(context.dir), locator.mark)
    const { dir } = context
    const { mark } = locator
    const config = await readImageConfig(engine, launch.image ?? '')
    const stages = newVolumesOf(dir, launch).length > 0 || launch.volumeMounts?.some(({ path }) => path)
    const staging = stages ? stagingPrefix(dir, mark) : undefined
    locator.secrets = secretsFolder(launch, mark)
    // A shell on a terminal ignores SIGTERM.
    const stopSignal = launch.container?.stopSignal ?? (launch.session?.terminal ? 'SIGHUP' : config.stopSignal)
    locator.container = { engine, scratch, stopSignal, staging }
    this.record = record
    record()
    this.container = new Container(dir, locator, locator.container)
    mkdirSync(scratch)
    const sources = await this.prepareSources(engine, config.volumes, staging)
    const described = describeContainer(dir, launch, setup, sources, selinuxEnforces())
    this.network = new NetworkSetup({ dir, launch, setup, mark, container: locator.container, record })
    await this.create(engine, scratch, { ...described, args: await this.network.beforeCreate(described.args) })
    await this.network.beforeStart()

    const argv = [...engine.argv, 'start', '--attach', ...(await inputFlags(engine, this.session)), locator.mark]
    const command = { argv, env: engine.env, cwd: scratch, joins: [] }
    this.gated = await spawnInSession(command, context.pipes, this.session, 'raw')
    this.capture = new OutputCapture(this.gated, this.sink)
    locator.leader = this.gated.leader
    record()
  }

  async start(): Promise<boolean> {
    const { gated, container } = this
    this.oomWatch = this.context.oomWatcher.add()
    if (!container || !(await gated?.open())) return false
    let over = false
    const exited = gated?.exited.then(() => {
      over = true
    })
    for (let pauseMs = 50; ; pauseMs = Math.min(maxPauseMs, pauseMs * 1.5)) {
      await Promise.race([exited, delay(pauseMs)])
      const wasOver = over
      const state = await this.inspect()
      if (state !== 'unknown' && hasRun(state)) {
        container.attached = true
        this.findInit(state)
        void this.watchMemory(state)
        return true
      }
      // If the engine cannot be asked, the container may have run, so it counts as started.
      if (wasOver) return state === 'unknown'
    }
  }

  async ended(): Promise<Exit> {
    await this.gated?.exited
    await this.capture?.drain()
    const state = await this.inspect()
    const errorText = this.capture?.errorText ?? ''
    if (state === 'unknown') return interrupted(engineStopped)
    if (state?.Running || (this.container?.attached && !hasRun(state))) {
      return { reason: 'Unknown', message: 'the container engine lost sight of it' }
    }
    if (!hasRun(state)) {
      const code = /executable file.*not found|no such file/i.test(errorText) ? 127 : 126
      return { reason: 'StartFailed', code, message: errorText || 'the container engine gave no reason' }
    }
    // Some versions of podman say nothing of it, though their monitor leaves this file.
    const outOfMemory = state.OOMKilled || existsSync(join(this.locator.container?.scratch ?? '', 'oom'))
    const code = state.ExitCode
    if (code !== 0 && (outOfMemory || this.oomWatch?.explains(code))) return { reason: 'OutOfMemory', code }
    // Of a run that Berth ended, the cause is known.
    const { engine } = this.locator.container as ContainerLocator
    const cause = this.signalled ? undefined : await whatInterrupted(engine, this.locator.mark, state)
    return cause ? { ...interrupted(cause), code } : { reason: 'Exited', code }
  }

  async signalAll(signal?: NodeJS.Signals): Promise<boolean> {
    this.signalled = true
    // A container that was never started has no processes, so the engine need not be asked.
    return this.gated && this.container ? this.container.signalAll(signal) : false
  }

  async release(): Promise<void> {
    this.stopWatchingMemory()
    this.gated?.abandon()
    await this.capture?.drain()
    await this.container?.release()
    await this.network?.release()
  }

  private async prepareSources(engine: Engine, ofImage: string[], staging: string | undefined): Promise<Sources> {
    const { launch, setup } = this
    const { dir } = this.context
    const { mark, secrets } = this.locator
    const command = (args: string[]): Promise<string> => this.runRecorded(engine, args)
    makeOwned(workDir(dir, launch.id), setup.user)
    const files = launch.container?.fileMounts && (await fileMountSources(dir, launch, setup.user))
    // An image may run as any user. The folder above this one keeps this machine's other users out.
    if (!files) chmodSync(workDir(dir, launch.id), 0o777)
    await fillNewVolumes({ dir, mark, launch, setup }, command)
    if (staging) await linkVolumeFiles(dir, launch, staging)
    if (secrets) await writeContainerSecrets(secrets, launch.secretFiles ?? [], command)
    const imageVolumes = imageVolumesOf(ofImage, launch, setup)
    recordImageVolumes(dir, launch.id, { engine, names: Object.values(imageVolumes) })
    return { imageVolumes, files, secrets, staging }
  }

  private async create(engine: Engine, scratch: string, { args, envFile, env }: CreateArguments): Promise<void> {
    const { mark } = this.locator
    const passed = throughShell({ argv: engine.argv, env })
    // The file may hold secrets, so it is unlinked before it is written, and the engine reads it as its stdin.
    const envFd = openSync(join(scratch, 'env'), 'wx', 0o600)
    const redirectStdin = ['/bin/sh', '-c', 'exec "$@" <"$0"', `/proc/${process.pid}/fd/${envFd}`]
    try {
      rmSync(join(scratch, 'env'))
      writeFileSync(envFd, envFile)
      const create = ['create', `--name=${mark}`, '--env-file=/dev/stdin', ...args]
      this.containerId = await this.runRecorded(
        { ...engine, argv: [...redirectStdin, ...passed.argv] },
        create,
        passed.env,
      )
    } finally {
      closeSync(envFd)
    }
    if (Object.keys(env).length === 0) return
    // podman trims a name, and a script or sudo in front of an engine may drop or change a variable, all in silence.
    const stored: string[] =
      JSON.parse(await runEngine(engine, ['container', 'inspect', '--format', '{{json .Config.Env}}', mark])) ?? []
    const lost = Object.keys(env).find((name) => !stored.includes(`${name}=${env[name]}`))
    if (lost === undefined) return
    throw new Error(
      `the container engine did not take the variable ${JSON.stringify(lost)} as it is. ` +
        'Give it a value of one line, and a name with no space and no "#" at its start',
    )
  }

  /** Runs a command of the engine's that may take long, so that a later supervisor can end it. */
  private runRecorded(engine: Engine, args: string[], env?: Record<string, string>): Promise<string> {
    const onSpawn = (pid: number): void => {
      this.locator.leader = identify(pid)
      tryTo(this.record)
    }
    return runEngine(engine, args, { env, timeoutMs: createMs, onSpawn })
  }

  private inspect(): Promise<ContainerState | undefined | 'unknown'> {
    return inspectContainer((this.locator.container as ContainerLocator).engine, this.locator.mark).catch(
      () => 'unknown',
    )
  }

  /** One that runs elsewhere, or has no cgroup of its own, is not watched: it would be blamed for the kills of others. */
  private async watchMemory({ Running, Pid }: ContainerState): Promise<void> {
    if (!Running || !this.oomWatch) return
    const group = memoryGroupOf(Pid)
    if (group?.includes(this.containerId)) this.oomWatch.group = group
    else {
      // It may only have died since the engine answered.
      const state = await this.inspect()
      if (state === 'unknown' || state?.Running) this.stopWatchingMemory()
    }
  }

  private stopWatchingMemory(): void {
    if (this.oomWatch) this.context.oomWatcher.remove(this.oomWatch)
    this.oomWatch = undefined
  }

  /** An engine on another machine, or outside this pid namespace, reports a pid that means something else here. */
  private findInit({ Running, Pid }: ContainerState): void {
    tryTo(() => {
      const init = Running && identify(Pid)
      const isIts = (file: string): boolean => readText(`/proc/${Pid}/${file}`)?.includes(this.containerId) === true
      if (!init || !this.locator.container || !/^[0-9a-f]{64}$/.test(this.containerId)) return
      // A rootless container may have no cgroup, but its /etc/hostname is mounted from a folder with its id.
      const hasItsHostname = new RegExp(`${this.containerId}\\S* /etc/hostname `)
      if (!isIts('cgroup') && !hasItsHostname.test(readText(`/proc/${Pid}/mountinfo`) ?? '')) return
      this.locator.container.init = init
      this.record()
    })
  }
}
