import { randomBytes } from 'node:crypto'
import { existsSync, rmSync } from 'node:fs'
import { rm } from 'node:fs/promises'
import { join } from 'node:path'
import type { Launch, RunKey, SessionTerms } from '../host/runtime.ts'
import type { Exit } from '../model/exit.ts'
import { timing } from '../model/limits.ts'
import type { Deadline } from '../protocol/lease.ts'
import { listFolder, tryTo } from '../system/files.ts'
import { removeTree } from '../system/programs.ts'
import { LazyMap } from '../util/lazy-map.ts'
import { Cgroups } from './cgroups/groups.ts'
import { OomWatcher } from './cgroups/oom-watcher.ts'
import { probeContainer, probeProcess } from './command-probe.ts'
import { ContainerDriver } from './container/driver.ts'
import { removeImageVolumes } from './container/image-volumes.ts'
import { type Driver, interrupted, type OutputSink, type RunContext } from './driver.ts'
import { fileName, outputDir, probeSuffix, sessionSocket, supervisorDir, workDir } from './layout.ts'
import type { RunLocator } from './locator.ts'
import { withListeners } from './network/connect-driver.ts'
import { endOrphan } from './orphans.ts'
import { OutputWriter } from './output/writer.ts'
import { Predecessor } from './predecessor.ts'
import { ProcessDriver } from './process/driver.ts'
import { Pipes } from './process/pipes.ts'
import { Spares } from './process/spare.ts'
import type { Setup } from './protocol.ts'
import { type Attempt, Run, type StopCause } from './run.ts'
import { type Outcome, RunStore, unknown } from './run-store.ts'
import { execDriver } from './session/exec-drivers.ts'
import { runOf } from './session/process.ts'
import { Session } from './session/session.ts'
import { isRetiredSocket, retiredSocket } from './succession.ts'

interface ActiveRun {
  attempt: number
  run: Attempt
  /** Of one that this supervisor began. */
  locator?: RunLocator
  record?(): void
  /** Of one that a retired supervisor still has. */
  predecessor?: Predecessor
  /** The execs inside it that have not ended. */
  execs: Set<Attempt>
  /** Resolves once the outcome is recorded. */
  over: Promise<Outcome>
}

/**
 * All runs of one state folder: those that are live, in memory, and the outcomes of the rest, on disk. Its process
 * must be in the supervisor's folder.
 */
export class Supervisor {
  readonly id: string = randomBytes(8).toString('hex')
  readonly spares: Spares
  private readonly current = new Map<string, ActiveRun>()
  private readonly records: RunStore
  private readonly context: RunContext
  /** By their runs' ids. One outlasts its run until the caller has had all the output. */
  private readonly sessions = new Map<string, Session>()
  private busyCount = 0
  private stopping = false

  /** `onEnded` is called whenever something has ended, so that the process can see whether it is still needed. */
  constructor(
    dir: string,
    private readonly onEnded: () => void,
  ) {
    this.records = new RunStore(dir)
    const shared = { dir, cgroups: new Cgroups(), pipes: new Pipes(join(supervisorDir(dir), 'pipes')) }
    this.spares = new Spares({ ...shared, records: this.records }, (work) => this.whileBusy(work))
    this.context = { ...shared, oomWatcher: new OomWatcher(), spares: this.spares }
    this.inherit()
  }

  get busy(): boolean {
    for (const { predecessor } of this.current.values()) if (!predecessor?.superseded) return true
    return this.busyCount > 0 || (this.sessions.size > 0 && !this.stopping)
  }

  killLeftOvers(): void {
    this.context.cgroups.killOthers()
  }

  /** Says whether every outcome is on disk. */
  flush(): boolean {
    return this.records.flush()
  }

  async start(launch: Launch, setup: Setup, fault?: string): Promise<boolean> {
    const { id, attempt, stopGraceMs, lease } = launch
    const folder = outputDir(this.context.dir, id)
    for (let other = this.current.get(id); other; other = this.current.get(id)) {
      if (other.attempt === attempt) return other.run.started
      if (this.records.outcome(launch)) break
      await other.over
    }
    const earlier = this.records.outcome(launch)
    if (earlier) return earlier.started
    if (fault) {
      this.records.end(launch, { started: false, exit: { reason: 'StartFailed', message: fault } })
      return false
    }

    const output = new OutputWriter(folder)
    const session = launch.session && this.openSession(id, launch.session, false)
    const sink: OutputSink = (stream, bytes) => {
      output.write(stream, bytes)
      return session?.sink(stream, bytes)
    }
    const driver: Driver =
      launch.image && !launch.hook
        ? new ContainerDriver(this.context, launch, setup, sink, session)
        : withListeners(new ProcessDriver(this.context, launch, setup, sink, !launch.hook, session), launch)
    // A later supervisor cannot know whether the lease still holds, so it must kill the run with no grace.
    const graceMs = lease ? 0 : stopGraceMs
    const live = { attempt, boot: this.records.boot, graceMs, supervisor: this.id, trace: driver.locator }
    const record = (): void => this.records.begin(id, live)
    const run = runOf(driver, session, (held) => new Run(held, launch, record, true))
    this.track(launch, run, { locator: driver.locator, record }, () => output.close())
    return run.started
  }

  /** Like `start`, it begins an id at most once. Throws if the instance does not run. */
  exec(id: string, launch: Launch, setup: Setup, terms: SessionTerms): void {
    const key = { id, attempt: 0 }
    if (this.current.has(id) || this.records.outcome(key)) return
    const instance = this.find(launch)
    const inside = instance?.locator ?? this.records.locator(launch)
    if (!instance || !inside?.leader || instance.run.ending?.aborted) throw new Error('its instance is not running')
    const session = this.openSession(id, terms, true)
    const driver = execDriver(this.context, { launch, setup, inside }, session)
    const live = { attempt: 0, boot: this.records.boot, graceMs: 0, supervisor: this.id, trace: driver.locator }
    const record = (): void => this.records.begin(id, live)
    const run = runOf(driver, session, (held) => new Run(held, { stopGraceMs: timing.execGraceMs }, record))
    instance.execs.add(run)
    this.track(key, run, { locator: driver.locator, record }, () => instance.execs.delete(run))
  }

  async detached(id: string): Promise<void> {
    await this.sessions.get(id)?.closed
  }

  async wait(key: RunKey): Promise<Exit> {
    return (await (this.find(key)?.over ?? this.outcomeOrTombstone(key))).exit
  }

  stop(key: RunKey): void {
    const current = this.find(key)
    if (current) current.run.stop({ reason: 'Stopped' })
    else this.outcomeOrTombstone(key)
  }

  /** Hooks, whose ids have a suffix, are left to finish. */
  stopEverything(why?: 'shutdown'): void {
    const cause: StopCause = why ? interrupted('the machine was shutting down') : { reason: 'Stopped' }
    for (const [id, { run }] of this.current) if (!id.includes('.')) run.stop(cause)
  }

  renew(key: RunKey, lease: Deadline): void {
    this.find(key)?.run.renew(lease)
  }

  /** Resolves with what is wrong, if anything. */
  probe(launch: Launch, setup: Setup, argv: string[], timeoutMs: number): Promise<string | null> {
    return this.whileBusy(async () => {
      if (!launch.image) return probeProcess(this.context, this.records, { ...launch, argv }, setup, timeoutMs)
      const locator = this.current.get(launch.id)?.locator ?? this.records.locator(launch)
      if (!locator?.container) return 'its container is not running'
      return probeContainer(locator.mark, locator.container.engine, { argv, env: launch.env }, timeoutMs)
    })
  }

  remove(id: string): Promise<void> {
    return this.whileBusy(async () => {
      const ids = [id, `${id}.before`, `${id}.after`]
      await Promise.all(ids.map((each) => this.current.get(each)?.over))
      this.sessions.get(id)?.close()
      rmSync(sessionSocket(id), { force: true })
      await removeImageVolumes(this.context.dir, id)
      await removeTree(workDir(this.context.dir, id))
      for (const each of ids) {
        await rm(outputDir(this.context.dir, each), { recursive: true, force: true })
        this.records.remove(each)
      }
    })
  }

  /** They are interrupted: nobody asked for these instances to stop. */
  stopAll(): void {
    this.stopping = true
    this.spares.drop()
    for (const { run } of this.current.values())
      run.stop(interrupted('the supervisor was told to stop, as at a shutdown'))
  }

  private openSession(id: string, terms: SessionTerms, isExec: boolean): Session {
    const session = new Session(id, terms, isExec)
    this.sessions.set(id, session)
    void session.closed.then(() => {
      this.sessions.delete(id)
      this.onEnded()
    })
    return session
  }

  private find({ id, attempt }: RunKey): ActiveRun | undefined {
    const current = this.current.get(id)
    return current?.attempt === attempt ? current : undefined
  }

  /** An attempt that is not known is recorded as never started, so that a late `start` cannot run it. */
  private outcomeOrTombstone(key: RunKey): Outcome {
    fileName(key.id)
    const earlier = this.records.outcome(key)
    if (earlier) return earlier
    const outcome: Outcome = this.records.isDamaged(key.id)
      ? unknown('its record is damaged, as after a power loss')
      : { started: false, exit: { reason: 'NeverStarted' } }
    this.records.end(key, outcome)
    return outcome
  }

  private track(
    { id, attempt }: RunKey,
    run: Attempt,
    source: Pick<ActiveRun, 'locator' | 'record' | 'predecessor'> = {},
    cleanUp?: () => void,
  ): void {
    const execs = new Set<Attempt>()
    const stopExecs = (): void => {
      for (const exec of execs) exec.stop({ reason: 'Stopped', message: 'its instance ended' })
    }
    run.ending?.addEventListener('abort', stopExecs)
    const over = run.outcome.then((outcome) => {
      stopExecs()
      cleanUp?.()
      if (id.endsWith(probeSuffix)) tryTo(() => this.records.remove(id))
      else this.records.end({ id, attempt }, outcome)
      this.current.delete(id)
      this.onEnded()
      return outcome
    })
    this.current.set(id, { attempt, run, execs, over, ...source })
  }

  /** Takes on the runs that earlier supervisors began. */
  private inherit(): void {
    tryTo(() => this.records.removeDamaged(probeSuffix))
    const unused = new Set(listFolder('.').filter(isRetiredSocket))
    // As release 0.1 exits, it writes the records that it could not before, over those of any later attempt.
    const exited = (): void => {
      for (const { record } of this.current.values()) if (record) tryTo(record)
    }
    const predecessors = new LazyMap((path: string) => new Predecessor(path, { superseded: this.onEnded, exited }))
    for (const [id, live] of this.records.unfinished()) {
      const key = { id, attempt: live.attempt }
      const end = (): Promise<Outcome> => endOrphan(this.context.dir, this.records, key, this.id)
      const socket = retiredSocket(live.supervisor)
      // A supervisor does not answer for its probes.
      if (existsSync(socket) && !id.endsWith(probeSuffix)) {
        const predecessor = predecessors.of(socket)
        unused.delete(socket)
        this.track(key, predecessor.inherit(key, end), { predecessor })
      } else this.track(key, { started: Promise.resolve(true), outcome: end(), stop() {}, renew() {} })
    }
    for (const socket of unused) tryTo(() => rmSync(socket))
  }

  private async whileBusy<T>(work: () => Promise<T>): Promise<T> {
    this.busyCount++
    try {
      return await work()
    } finally {
      this.busyCount--
      this.onEnded()
    }
  }
}
