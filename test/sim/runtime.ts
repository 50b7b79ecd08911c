import type { FileCache, ImageCheck, Launch, RunKey, Runtime } from '../../src/host/runtime.ts'
import type { Exit } from '../../src/model/exit.ts'
import type { Deadline } from '../../src/protocol/lease.ts'
import { BerthError } from '../../src/util/errors.ts'
import { sha256 } from '../../src/util/hash.ts'
import type { Dice } from './random.ts'
import { Life, type Scheduler } from './scheduler.ts'

// A program is named by its argv: `exit CODE MS` ends by itself, `serve [MS]` takes MS to obey SIGTERM, `stubborn`
// ignores it, and `missing` is not there. `$NAME` is a variable. With HEALTH=bad in its environment it fails its checks.

export interface Process {
  launch: Launch
  /** Why it was first signalled. `Unknown` is a shutdown. */
  signalled?: Exit['reason']
  cancelLease?: () => void
  /** It fails its checks. */
  hung?: boolean
}

interface Run {
  process?: Process
  started: boolean
  exit?: Exit
  waiters: (() => void)[]
}

const keyOf = ({ id, attempt }: RunKey) => `${id}/${attempt}`

/** A machine's supervisor and processes. They are the ground truth, and outlive its daemon. */
export class FakeRuntime {
  readonly running = new Set<Process>()
  /** The most that a start takes. */
  startMs = 5
  fetchMs = 300
  fetchFails = false
  /** Whether a slow fetch of files says that bytes are arriving. */
  reportsProgress = false
  /** The disk has no room for a run's record. */
  full = false
  /** The ids whose working folder cannot be removed. */
  readonly unremovable = new Set<string>()
  /** The ports on which programs that Berth did not start listen. */
  readonly heldPorts = new Set<number>()
  /** Overrides a workload's program. */
  program?: (launch: Launch) => string[] | undefined
  /** Overrides a hook's program. */
  hook?: (launch: Launch) => string[] | undefined
  /** What a tag stands for on this machine, where that is not the hash of its name. */
  readonly tags = new Map<string, string>()
  /** The digests that it cannot get. */
  readonly lostImages = new Set<string>()
  imageCheck?: ImageCheck
  readonly fetched = new Set<string>()
  onStart?: (process: Process) => void
  onExit?: (process: Process, exit: Exit) => void
  private boot = new Life()
  private connection = new Life()
  private readonly runs = new Map<string, Run>()

  constructor(
    private readonly scheduler: Scheduler,
    private readonly dice: Dice,
    /** The machine's clock, and how many of its milliseconds pass in one true one. */
    private readonly clock: { uptime(): number; rate: number },
  ) {}

  /** What a dead daemon had sent may still be carried out, until the next one connects. */
  connect(daemon: Life): Runtime & FileCache {
    this.connection.alive = false
    const connection = new Life()
    this.connection = connection
    const queuedUntilMs = new Map<string, number>()
    const { scheduler, dice } = this
    const request = <T>(id: string, mostMs: number, effect: (answer: (value: T) => void) => void) =>
      new Promise<T>((resolve) => {
        const atMs = Math.max((queuedUntilMs.get(id) ?? 0) + 0.001, scheduler.nowMs + dice.between(0.1, mostMs))
        queuedUntilMs.set(id, atMs)
        const answer = (value: T) => scheduler.after(dice.between(0.1, 2), daemon, () => resolve(value))
        scheduler.after(atMs - scheduler.nowMs, connection, () => effect(answer))
      })
    const fetch = (what: string, signal: AbortSignal) =>
      new Promise<void>((resolve, reject) => {
        const abort = () => reject(new BerthError('unavailable', 'aborted'))
        signal.addEventListener('abort', abort, { once: true })
        scheduler.after(this.fetched.has(what) ? 1 : dice.between(this.fetchMs / 2, this.fetchMs), daemon, () => {
          signal.removeEventListener('abort', abort)
          if (this.fetchFails || what.includes('missing'))
            return reject(new BerthError('not-found', `${what} cannot be had`))
          this.fetched.add(what)
          resolve()
        })
      })
    return {
      hasUsers: true,
      abilities: async () => ({ runtimes: ['process', 'container'], warnings: [] }),
      pull: async (image, signal, pin) => {
        await fetch(image, signal)
        const id = pin?.id ?? this.tags.get(image) ?? `sha256:${sha256(image)}`
        if (this.lostImages.has(id)) throw new BerthError('unavailable', `Could not pull ${id}`)
        return { id, digests: [id], check: this.imageCheck }
      },
      fetch: (hash, signal, _version, onProgress) => {
        if (this.reportsProgress) scheduler.after(2000, daemon, () => onProgress?.(1, 10))
        return fetch(hash, signal)
      },
      unpack: (_hash, id) => request(id, 5, (answer) => answer()),
      start: (launch) => request(launch.id, this.startMs, (answer) => answer(this.start(launch))),
      wait: (key) =>
        request(key.id, 1, (answer) => {
          const run = this.barUnlessKnown(key)
          if (run.exit) answer(run.exit)
          else run.waiters.push(() => answer(run.exit as Exit))
        }),
      stop: (key) =>
        request(key.id, 1, (answer) => {
          this.terminate(this.barUnlessKnown(key).process, 'Stopped')
          answer()
        }),
      stopEverything: (cause) => {
        // The real connection keeps its order, so this comes after every start that was sent.
        queuedUntilMs.set('', Math.max(...queuedUntilMs.values()))
        return request('', 1, (answer) => {
          for (const process of [...this.running])
            if (!process.launch.hook) this.terminate(process, cause ? 'Unknown' : 'Stopped')
          answer()
        })
      },
      renew: (key, lease) => void request(key.id, 1, () => this.lease(this.runs.get(keyOf(key))?.process, lease)),
      probe: (probe) =>
        request('', 2, (answer) => {
          if (probe.kind === 'ports') {
            const held = probe.bindings.find(({ port }) => this.heldPorts.has(port))
            return answer(held && `port ${held.port} is held by another program`)
          }
          const { process } = this.runs.get(keyOf(probe.kind === 'command' ? probe.launch : probe.run)) ?? {}
          answer(process && !process.hung && process.launch.env.HEALTH !== 'bad' ? undefined : 'connection refused')
        }),
      pickPort: (taken) =>
        request('', 2, (answer) => {
          let port = 20_000
          while (taken.has(port)) port++
          answer(port)
        }),
      remove: async (id) => {
        if (this.unremovable.has(id)) throw new BerthError('unavailable', 'permission denied')
        return request(id, 2, (answer) => {
          for (const [key, run] of this.runs) if (run.exit && key.split(/[./]/)[0] === id) this.runs.delete(key)
          answer()
        })
      },
    }
  }

  /** Its successor ends what is left, and cannot say how. */
  killSupervisor(): void {
    for (const process of this.running) this.exit(process, { reason: 'Unknown' })
  }

  /** The real supervisor keeps only an instance's last few attempts. */
  forgetAllRunsBut(latest: number): void {
    for (const key of [...this.runs.keys()].slice(0, -latest)) this.runs.delete(key)
  }

  /** The supervisor's records are not synced, so any of them may be lost. */
  powerOff(): void {
    this.killSupervisor()
    for (const key of this.runs.keys()) if (this.dice.chance(0.5)) this.runs.delete(key)
    this.boot.alive = false
    this.connection.alive = false
    this.boot = new Life()
  }

  exit(process: Process, exit: Exit): void {
    if (!this.running.delete(process)) return
    const run = this.runs.get(keyOf(process.launch)) as Run
    run.exit = { ...exit, reason: exit.reason === 'Exited' ? (process.signalled ?? 'Exited') : exit.reason }
    if (process.signalled === 'Unknown' && exit.reason === 'Exited') run.exit.interrupted = true
    run.process = undefined
    this.onExit?.(process, run.exit)
    for (const waiter of run.waiters.splice(0)) waiter()
  }

  private barUnlessKnown(key: RunKey): Run {
    const run = this.runs.get(keyOf(key)) ?? { started: false, exit: { reason: 'NeverStarted' }, waiters: [] }
    this.runs.set(keyOf(key), run)
    return run
  }

  private start(asked: Launch): boolean {
    const known = this.runs.get(keyOf(asked))
    if (known) return known.started
    const launch = { ...asked, argv: (asked.hook ? this.hook : this.program)?.(asked) ?? asked.argv }
    const [program, code, ms] = launch.argv ?? ['serve']
    const run: Run = { started: false, waiters: [] }
    this.runs.set(keyOf(launch), run)
    if (launch.lease && this.clock.uptime() >= launch.lease.termAtMs) run.exit = { reason: 'Fenced' }
    else if (this.full && !launch.hook) run.exit = { reason: 'StartFailed', message: 'no space left', disk: true }
    else if (program === 'missing') run.exit = { reason: 'StartFailed', code: 127, message: 'no such program' }
    if (run.exit) return false
    const process: Process = { launch }
    run.started = true
    run.process = process
    this.running.add(process)
    this.onStart?.(process)
    const numberOf = (word = '') => Number(word.startsWith('$') ? launch.env[word.slice(1)] : word)
    if (program === 'exit')
      this.after(numberOf(ms), () => this.exit(process, { reason: 'Exited', code: numberOf(code) }))
    if (launch.timeoutMs) this.after(launch.timeoutMs, () => this.terminate(process, 'TimedOut'))
    if (launch.lease) this.lease(process, launch.lease)
    return true
  }

  private terminate(process: Process | undefined, reason: Exit['reason']): void {
    if (!process || process.signalled) return
    process.signalled = reason
    const [program, ms = 1] = process.launch.argv ?? []
    const obey = () => this.exit(process, { reason: 'Exited', code: 143, signal: 'SIGTERM' })
    if (program !== 'stubborn') this.after(program === 'serve' ? Number(ms) : 1, obey)
    if (reason !== 'Fenced') this.after(process.launch.stopGraceMs, () => this.kill(process))
  }

  private kill(process: Process): void {
    this.exit(process, { reason: 'Exited', code: 137, signal: 'SIGKILL' })
  }

  private lease(process: Process | undefined, { termAtMs, killAtMs }: Deadline): void {
    if (!process || process.signalled === 'Fenced') return
    process.cancelLease?.()
    const term = this.after(termAtMs - this.clock.uptime(), () => this.terminate(process, 'Fenced'))
    const kill = this.after(killAtMs - this.clock.uptime(), () => this.kill(process))
    process.cancelLease = () => {
      term()
      kill()
    }
  }

  private after(ms: number, run: () => void): () => void {
    return this.scheduler.after(Math.max(0, ms) / this.clock.rate, this.boot, run)
  }
}
