import type { Launch } from '../../host/runtime.ts'
import type { Exit } from '../../model/exit.ts'
import { variableFor } from '../../model/template.ts'
import { plainPath } from '../../system/programs.ts'
import { type Limits, sawOutOfMemory } from '../cgroups/groups.ts'
import type { Driver, OutputSink, RunContext } from '../driver.ts'
import { makeOwned, volumeDir, workDir } from '../layout.ts'
import { type Handle, markVariable, newMark, type RunLocator } from '../locator.ts'
import type { Setup } from '../protocol.ts'
import { secretPath, secretsFolder, writeProcessSecrets } from '../secret-files.ts'
import { hangUp, spawnInSession } from '../session/process.ts'
import type { Session } from '../session/session.ts'
import { GatedOutput, startFailure } from './gated-output.ts'
import { mountNamespaceWrapper } from './mount-namespace.ts'
import type { Command, GatedProcess } from './start-gate.ts'
import { processHandle } from './tree.ts'

/** A run that is a tree of processes. */
export class ProcessDriver implements Driver {
  readonly locator: RunLocator
  private readonly handle: Handle
  private gated: GatedProcess | undefined
  private output: GatedOutput | undefined
  private started = false

  constructor(
    private readonly context: RunContext,
    private readonly launch: Launch,
    private readonly setup: Setup,
    private readonly sink: OutputSink,
    private readonly isInstance: boolean,
    private readonly session?: Session,
  ) {
    const mark = newMark()
    const groups = context.cgroups.paths(mark, this.limits)
    this.locator = { mark, groups, decision: isInstance && groups.length === 0 ? launch.env.BERTH_DECISION : undefined }
    this.handle = processHandle(this.locator, true)
  }

  async prepare(record: () => void): Promise<void> {
    const { launch, setup, locator } = this
    locator.secrets = secretsFolder(launch, locator.mark)
    const command = commandOf(this.context, launch, setup, locator)
    locator.user = command.user
    locator.fencingToken = launch.env.BERTH_FENCING_TOKEN
    const spare = this.takeSpare(command, record)
    const gated = spare ?? (await this.spawn(command, record))
    this.gated = gated
    this.output = new GatedOutput(gated, this.sink)
    locator.leader = gated.leader
    if (!spare) record()
  }

  async start(): Promise<boolean> {
    this.started = (await this.gated?.open()) ?? false
    this.output?.settle(this.started)
    return this.started
  }

  async ended(): Promise<Exit> {
    const status = await this.gated?.exited
    if (status?.code !== 0 && sawOutOfMemory(this.locator.groups)) return { reason: 'OutOfMemory', ...status }
    return this.started ? { reason: 'Exited', ...status } : startFailure(status, this.output)
  }

  signalAll(signal?: NodeJS.Signals): Promise<boolean> {
    if (signal === 'SIGTERM') hangUp(this.gated, this.session)
    return this.handle.signalAll(signal)
  }

  async release(): Promise<void> {
    this.gated?.abandon()
    await this.gated?.exited
    await this.output?.drain()
    await this.handle.release()
  }

  private get limits(): Limits {
    return { ...this.launch, metered: this.isInstance }
  }

  private takeSpare(command: Omit<Command, 'joins'>, record: () => void): GatedProcess | undefined {
    const { context, locator, limits } = this
    // The folder of secret files is named after the mark.
    if (!this.isInstance || this.session || locator.secrets) return undefined
    return context.spares.take(command, limits, ({ mark, groups, leader }) => {
      Object.assign(locator, { mark, groups, leader })
      record()
      context.cgroups.setLimits(mark, limits)
    })
  }

  private spawn(command: Omit<Command, 'joins'>, record: () => void): Promise<GatedProcess> {
    const { context, launch, locator } = this
    // Once before the groups exist, so that a later supervisor finds them, and again with the process.
    record()
    if (locator.secrets) writeProcessSecrets(locator.secrets, launch.secretFiles ?? [], this.setup.user)
    const joins = context.cgroups.create(locator.mark, this.limits)
    return spawnInSession({ ...command, joins }, context.pipes, this.session)
  }
}

/** How the run with that locator is started, but for its cgroups. */
export function commandOf(
  context: RunContext,
  launch: Launch,
  setup: Setup,
  locator: RunLocator,
): Omit<Command, 'joins'> {
  if (!launch.argv?.length) throw new Error('it has no command')
  const cwd = launch.hook ? setup.hookDir : workDir(context.dir, launch.id)
  const user = launch.hook ? undefined : setup.user
  if (!launch.hook) makeOwned(cwd, user)
  const env: Record<string, string> = { PATH: plainPath, HOME: launch.hook ? setup.hookHome : cwd, ...launch.env }
  for (const name of Object.keys(launch.volumes)) {
    makeOwned(volumeDir(context.dir, name), setup.user)
    env[variableFor('VOLUME', name)] = volumeDir(context.dir, name)
  }
  for (const file of launch.secretFiles ?? [])
    env[variableFor('SECRET', file.name)] = secretPath(locator.secrets ?? '', file)
  if (locator.groups.length === 0) env[markVariable] = locator.mark
  return {
    argv: launch.argv,
    env,
    cwd,
    user,
    wrapper: launch.hook ? undefined : mountNamespaceWrapper(context.dir, launch, setup),
  }
}
