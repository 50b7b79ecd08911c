import type { Readable } from 'node:stream'
import { setTimeout as delay, setImmediate as nextTurn } from 'node:timers/promises'
import type { Exit } from '../model/exit.ts'
import { brief } from '../system/programs.ts'
import type { Cgroups } from './cgroups/groups.ts'
import type { OomWatcher } from './cgroups/oom-watcher.ts'
import { engineErrorLength } from './container/engine.ts'
import type { Handle, RunLocator } from './locator.ts'
import type { Pipes } from './process/pipes.ts'
import type { Spares } from './process/spare.ts'

/** What all runs of a supervisor share. */
export interface RunContext {
  dir: string
  cgroups: Cgroups
  pipes: Pipes
  oomWatcher: OomWatcher
  spares: Spares
}

/** Starts one run, as a process tree or as a container. */
export interface Driver extends Handle {
  readonly locator: RunLocator
  /**
   * Sets it up, and holds it just before its command. `record` stores the locator, and throws if it cannot. Once `ending`
   * has aborted it will not be started.
   */
  prepare(record: () => void, ending: AbortSignal): Promise<void>
  /** Lets the command run. Resolves with whether it has started. */
  start(): Promise<boolean>
  /** Resolves when its main process has ended. */
  ended(): Promise<Exit>
}

/** The end of a run that the machine or the engine cut short. */
export function interrupted(message: string): Exit {
  return { reason: 'Unknown', interrupted: true, message }
}

/** If it returns a promise, no more of that stream is read until then, or until the run has ended. */
export type OutputSink = (stream: 'stdout' | 'stderr', bytes: Buffer) => Promise<void> | void

/** A process outside the tree may have been handed the pipes, and must not hold up the end for ever. */
const drainMs = 1000
const keptErrorBytes = 2048

/** Carries a process's output to a sink. */
export class OutputCapture {
  private lastStderr = ''
  private draining = false
  private readonly closed: Promise<unknown>

  constructor(
    private readonly pipes: { stdout: Readable; stderr: Readable },
    sink: OutputSink,
  ) {
    const closes = (['stdout', 'stderr'] as const).map((stream) => {
      pipes[stream].on('error', () => {})
      pipes[stream].on('data', (bytes: Buffer) => {
        if (stream === 'stderr')
          this.lastStderr = (this.lastStderr + bytes.subarray(-keptErrorBytes)).slice(-keptErrorBytes)
        const room = sink(stream, bytes)
        if (!room || this.draining) return
        pipes[stream].pause()
        void room.then(() => pipes[stream].resume())
      })
      return new Promise((resolve) => pipes[stream].on('close', resolve))
    })
    this.closed = Promise.all(closes)
  }

  get errorText(): string {
    return brief(this.lastStderr, engineErrorLength)
  }

  /** Call once the writers are gone. */
  async drain(): Promise<void> {
    this.draining = true
    this.pipes.stdout.resume()
    this.pipes.stderr.resume()
    const done = new AbortController()
    // The extra turn reads what is waiting, in case this process was held up for the whole time.
    const late = delay(drainMs, undefined, { signal: done.signal }).then(() => nextTurn())
    await Promise.race([this.closed, late])
    done.abort()
    this.pipes.stdout.destroy()
    this.pipes.stderr.destroy()
  }
}
