import { writeFileSync } from 'node:fs'
import { rm } from 'node:fs/promises'
import { uptimeMs } from '../../system/boot.ts'
import { messageOf } from '../../util/errors.ts'
import { unremovedFlag } from '../layout.ts'
import type { ContainerLocator, Handle, RunLocator } from '../locator.ts'
import { isAlive, signalProcess } from '../processes.ts'
import type { Engine } from '../protocol.ts'
import { runEngine } from './engine.ts'
import { endHalfStarted } from './half-started.ts'
import { removeStaged } from './new-volumes.ts'

export interface ContainerState {
  Status: string
  Running: boolean
  Pid: number
  ExitCode: number
  OOMKilled: boolean
  /** Only podman gives it. */
  OciVersion?: string
}

/** How long the engine's command gets to pass on the last output of a killed container. */
const lastOutputMs = 5000

export function isNoSuchContainer(error: unknown): boolean {
  return /no such (container|object)/i.test(messageOf(error))
}

export async function removeContainer(engine: Engine, name: string): Promise<void> {
  await runEngine(engine, ['rm', '--force', '--volumes', name]).catch((error: unknown) => {
    if (!isNoSuchContainer(error)) throw error
  })
}

/** Resolves with nothing if there is no such container, and rejects if the engine cannot tell. */
export async function inspectContainer(engine: Engine, name: string): Promise<ContainerState | undefined> {
  try {
    return JSON.parse(await runEngine(engine, ['container', 'inspect', '--format', '{{json .State}}', name]))
  } catch (error) {
    if (isNoSuchContainer(error)) return undefined
    throw error
  }
}

/** A container, named by its locator's mark. The locator's leader is the engine's `start --attach` command. */
export class Container implements Handle {
  /** Whether the attached command has started the container, and so carries its output. */
  attached = false
  private pendingSignal: string | undefined
  private killedAtMs: number | undefined

  constructor(
    private readonly dir: string,
    private readonly locator: RunLocator,
    private readonly container: ContainerLocator,
  ) {}

  async signalAll(signal?: NodeJS.Signals): Promise<boolean> {
    const { leader, mark } = this.locator
    const { engine, init, stopSignal = 'SIGTERM' } = this.container
    // A signal that comes before the container runs is delivered by a later call.
    this.pendingSignal = signal === 'SIGTERM' ? stopSignal : (signal ?? this.pendingSignal)
    if (leader && signal === 'SIGKILL') {
      this.killedAtMs ??= uptimeMs()
      if (!this.attached || uptimeMs() > this.killedAtMs + lastOutputMs) signalProcess(leader, signal)
    }
    // Checked first: once that command is gone, nothing can start the container.
    const leaderLives = leader !== undefined && isAlive(leader)
    const running = init ? isAlive(init) : (await inspectContainer(engine, mark))?.Running === true
    if (running && this.pendingSignal) {
      // Node has no name for a real-time signal, so that goes through the engine too.
      if (!(init && signalProcess(init, this.pendingSignal as NodeJS.Signals)))
        await runEngine(engine, ['kill', `--signal=${this.pendingSignal}`, mark])
      this.pendingSignal = undefined
    }
    return running || leaderLives
  }

  async release(): Promise<void> {
    const { engine, scratch, staging, holder, init } = this.container
    for (const folder of [scratch, this.locator.secrets]) if (folder) await rm(folder, { recursive: true, force: true })
    for (const name of [this.locator.mark, ...(holder ? [holder] : [])]) {
      await removeContainer(engine, name).catch(() => writeFileSync(unremovedFlag(this.dir), ''))
      if (!this.attached && !init) await endHalfStarted(name)
    }
    if (staging) await removeStaged(staging, (args) => runEngine(engine, args), [])
  }
}
