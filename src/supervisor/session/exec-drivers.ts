import { mkdirSync, statSync } from 'node:fs'
import { join } from 'node:path'
import type { Launch } from '../../host/runtime.ts'
import type { Exit } from '../../model/exit.ts'
import { joinFile } from '../cgroups/groups.ts'
import { runEngine } from '../container/engine.ts'
import type { Driver, RunContext } from '../driver.ts'
import { workDir } from '../layout.ts'
import { execVariable, type Handle, newMark, type RunLocator } from '../locator.ts'
import { commandOf } from '../process/driver.ts'
import { GatedOutput, startFailure } from '../process/gated-output.ts'
import type { GatedProcess } from '../process/start-gate.ts'
import { processHandle } from '../process/tree.ts'
import { inKeepingShell } from '../process/variables.ts'
import { isAlive, signalProcess } from '../processes.ts'
import type { Engine, Setup } from '../protocol.ts'
import type { User } from '../user.ts'
import { hangUp, inputFlags, spawnInSession } from './process.ts'
import type { Session } from './session.ts'

export interface ExecTarget {
  /** That of the instance, with the exec's command. */
  launch: Launch
  setup: Setup
  /** Of the instance's live attempt. */
  inside: RunLocator
}

const killInsideMs = 10_000

/** Drives a command inside an instance that runs. */
export function execDriver(context: RunContext, target: ExecTarget, session: Session): Driver {
  const engine = target.inside.container?.engine
  return engine ? new ContainerExec(context, target, session, engine) : new ProcessExec(context, target, session)
}

abstract class Exec implements Driver {
  readonly locator: RunLocator = { mark: newMark(), groups: [], exec: true }
  protected gated: GatedProcess | undefined
  private output: GatedOutput | undefined
  private started = false

  constructor(
    protected readonly context: RunContext,
    protected readonly target: ExecTarget,
    protected readonly session: Session,
  ) {}

  abstract signalAll(signal?: NodeJS.Signals): Promise<boolean>
  protected abstract spawn(record: () => void): Promise<GatedProcess>

  async prepare(record: () => void): Promise<void> {
    this.gated = await this.spawn(record)
    this.output = new GatedOutput(this.gated, this.session.sink)
    this.locator.leader = this.gated.leader
    record()
  }

  async start(): Promise<boolean> {
    this.started = (await this.gated?.open()) ?? false
    this.output?.settle(this.started)
    return this.started
  }

  async ended(): Promise<Exit> {
    const status = await this.gated?.exited
    return this.started ? { reason: 'Exited', ...status } : startFailure(status, this.output)
  }

  async release(): Promise<void> {
    this.gated?.abandon()
    await this.gated?.exited
    await this.output?.drain()
  }
}

/** Its tree is a child of the instance's, so whatever ends that, a lease's watchdog too, ends it. */
class ProcessExec extends Exec {
  private readonly handle: Handle = processHandle(this.locator, true)

  signalAll(signal?: NodeJS.Signals): Promise<boolean> {
    if (signal === 'SIGTERM') hangUp(this.gated, this.session)
    return this.handle.signalAll(signal)
  }

  override async release(): Promise<void> {
    await super.release()
    await this.handle.release()
  }

  protected spawn(record: () => void): Promise<GatedProcess> {
    const { context, locator } = this
    const { launch, setup, inside } = this.target
    const command = commandOf(context, launch, { ...setup, user: this.user() }, inside)
    command.env[execVariable] = locator.mark
    if (inside.fencingToken) command.env.BERTH_FENCING_TOKEN = inside.fencingToken
    const [tree, ...limiting] = inside.groups
    if (tree) locator.groups.push(join(tree, locator.mark))
    record()
    for (const group of locator.groups) mkdirSync(group)
    const joins = [...locator.groups, ...limiting].map(joinFile)
    return spawnInSession({ ...command, joins }, context.pipes, this.session)
  }

  /** The node file may have changed since the instance started. Release 0.1 records no user, and gives it the folder. */
  private user(): User | undefined {
    const { launch, setup, inside } = this.target
    if (inside.user) return setup.user && inside.user
    const { uid, gid } = statSync(workDir(this.context.dir, launch.id))
    return setup.user && { uid, gid }
  }
}

/** The engine's `exec` is its leader. Ending that ends nothing in the container, so those are found by their mark. */
class ContainerExec extends Exec {
  private readonly handle: Handle = processHandle({ ...this.locator }, false)
  private wasKilled = false

  constructor(
    context: RunContext,
    target: ExecTarget,
    session: Session,
    private readonly engine: Engine,
  ) {
    super(context, target, session)
  }

  async signalAll(signal?: NodeJS.Signals): Promise<boolean> {
    const { leader } = this.locator
    if (signal === 'SIGTERM' && this.session.terms.terminal) await this.handle.signalAll('SIGHUP')
    const hasMembers = await this.handle.signalAll(signal)
    if (!leader || !isAlive(leader)) return hasMembers
    // Last, since the engine would pass the loss of its command on as the end of the input.
    if (signal === 'SIGKILL' && !hasMembers) {
      if (!this.wasKilled && process.geteuid?.() !== 0) await this.killFromInside()
      this.wasKilled = true
      signalProcess(leader, signal)
    }
    return true
  }

  protected async spawn(): Promise<GatedProcess> {
    const { engine, session } = this
    const { launch, inside } = this.target
    const { argv, env } = inKeepingShell({ argv: launch.argv ?? [], env: launch.env })
    const flags = [
      ...(await inputFlags(engine, session)),
      ...(session.terms.terminal ? ['--tty', `--env=TERM=${launch.env.TERM}`] : []),
      ...[`${execVariable}=${this.locator.mark}`, ...Object.keys(env)].map((variable) => `--env=${variable}`),
    ]
    const command = { argv: [...engine.argv, 'exec', ...flags, inside.mark, ...argv], env: { ...engine.env, ...env } }
    return spawnInSession({ ...command, cwd: '/', joins: [] }, this.context.pipes, session, 'raw')
  }

  /** A supervisor that is not root may not signal what an engine that is root has started. */
  private async killFromInside(): Promise<void> {
    const script = 'cd /proc; for pid in [0-9]*; do case $(cat $pid/environ) in *"$0"*) kill -9 $pid; esac; done'
    const args = ['exec', this.target.inside.mark, 'sh', '-c', script, `${execVariable}=${this.locator.mark}`]
    await runEngine(this.engine, args, { timeoutMs: killInsideMs }).catch(() => {})
  }
}
