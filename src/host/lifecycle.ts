import { once } from 'node:events'
import { describeExit, type Exit } from '../model/exit.ts'
import { remarkLength } from '../model/fields.ts'
import type { Transaction } from '../store/transaction.ts'
import { backoffMs, pause } from '../util/clock.ts'
import { inBackground } from '../util/environment.ts'
import type { Assignment } from './assignment.ts'
import { end, logExit } from './ending.ts'
import { type HealthParts, HealthWatcher } from './health.ts'
import type { Hooks } from './hooks/hooks.ts'
import { type Instance, subjectOf } from './instance.ts'
import { type LaunchParts, launchOf } from './launch.ts'
import type { Leases } from './leases.ts'
import { drainMsOf, type OpenConnections } from './open-connections.ts'
import { findHeldPort } from './ports.ts'
import { type PreparationParts, prepare, providedVariables } from './preparation.ts'
import type { Launch } from './runtime.ts'
import { waitFor } from './wait-for-exit.ts'

export interface LifecycleParts extends HealthParts, LaunchParts, PreparationParts {
  hooks: Hooks
  leases: Leases
  connections: OpenConnections
  shuttingDown: AbortSignal
  /** Resolves once a rebooted host has heard from a peer, or has waited long enough. */
  caughtUp(signal: AbortSignal): Promise<void>
}

const restartBackoffMs = { first: 250, cap: 60_000 }
/** A run this long ends a series of crashes. */
const steadyRunMs = 60_000

/** A crash loop is logged in full at first, and then at each power of two, so that it cannot fill the disk. */
function isWorthLogging({ crashes }: Instance): boolean {
  return crashes <= 8 || Number.isInteger(Math.log2(crashes))
}

/** Adds what the host knows of why an attempt ended, which the runtime does not. */
function withCause({ stopping, restartCause, heldPort }: Instance, exit: Exit): Exit {
  if (stopping !== undefined) return exit
  if (exit.reason === 'Stopped' && restartCause) return { ...exit, unhealthy: true, message: restartCause }
  return exit.reason === 'Exited' && exit.code !== 0 && heldPort ? { ...exit, message: heldPort } : exit
}

/** Takes one instance from its stored phase to its end. It stores each step before it takes it, so any daemon can go on. */
export class Lifecycle {
  private readonly stopper = new AbortController()

  constructor(
    private readonly parts: LifecycleParts,
    private readonly id: string,
    readonly assignment: Assignment,
  ) {}

  /** For when `stopping` has been committed. */
  interrupt(): void {
    this.stopper.abort('stopping')
  }

  async run(): Promise<void> {
    const { parts, id, assignment } = this
    for (let { phase } = this.instance; phase !== 'ended'; phase = this.instance.phase) {
      if (phase === 'preparing') await prepare(parts, parts.hooks, id, assignment, this.stopper.signal)
      else if (phase === 'backoff') await this.backOff()
      else await this.runAttempt()
    }
    await parts.store.durable()
    parts.leases.release(this.instance, assignment)
    await parts.hooks.run(id, 'afterUnload')
  }

  private get instance(): Instance {
    return this.parts.instances.get(this.id)
  }

  private get rebooted(): boolean {
    return this.instance.bootId !== this.parts.env.clock.bootId
  }

  private async runAttempt(): Promise<void> {
    const { parts, id, assignment } = this
    const watching = new AbortController()
    const stopWatching = (): void => watching.abort('ended')
    if (!this.rebooted && this.instance.phase === 'launching') await this.start()
    if (!this.rebooted && this.instance.phase === 'running') {
      parts.leases.resume(this.instance, assignment)
      const { spec } = assignment.template
      if (parts.shuttingDown.aborted) stopWatching()
      parts.shuttingDown.addEventListener('abort', stopWatching)
      inBackground(parts.env, 'checking health', () =>
        new HealthWatcher(parts, id, spec, () => this.launch(), watching.signal).run(),
      )
    }
    const drain = (): Promise<void> => parts.connections.drain(id, drainMsOf(assignment.template.spec))
    const seen = await waitFor(parts, { id, attempt: this.instance.attempt }, this.stopper.signal, drain)
    parts.shuttingDown.removeEventListener('abort', stopWatching)
    stopWatching()
    // The runtime's records may not have survived the reboot.
    const lost = this.rebooted && !seen.interrupted && (seen.reason === 'NeverStarted' || seen.reason === 'Unknown')
    const exit: Exit = lost ? { reason: 'Unknown', message: 'the machine restarted' } : seen
    await parts.store.commitEventually((tx) => this.exited(tx, exit))
  }

  private async launch(): Promise<Launch> {
    const provided = await providedVariables(this.parts, this.id, this.assignment, this.stopper.signal)
    return launchOf(this.parts, this.instance, this.assignment.template.spec, provided)
  }

  private async start(): Promise<void> {
    const { store, runtime, leases, instances, shuttingDown } = this.parts
    const { signal } = this.stopper
    await store.durable()
    const launch = await this.launch().catch((error: unknown) => (signal.aborted ? undefined : Promise.reject(error)))
    const { spec } = this.assignment.template
    const heldPort = await findHeldPort(runtime, this.instance, spec)
    const lease = await leases.hold(this.instance, this.assignment, signal)
    if (!launch || signal.aborted || shuttingDown.aborted) return
    if (lease) launch.env.BERTH_FENCING_TOKEN = String(lease.token)
    const starting = runtime.start({ ...launch, lease: lease?.deadline })
    // One that waits for its caller is stopped without waiting for that.
    if (!(await (launch.session ? Promise.race([starting, once(signal, 'abort').then(() => false)]) : starting))) return
    if (lease) runtime.renew(launch, lease.deadline)
    await store.commitEventually((tx) => {
      const { attempt, stopping } = this.instance
      const isChecked = spec.health !== undefined || this.instance.image?.check !== undefined
      const isEnding = stopping !== undefined || shuttingDown.aborted
      const healthy = attempt === 0 && !isEnding && !isChecked && heldPort === undefined
      const running = { phase: 'running', ran: true, detail: heldPort, heldPort } as const
      instances.update(tx, this.id, { ...running, healthy, startedAtMs: store.age() })
      this.logStart(tx, lease?.token)
    })
  }

  private logStart(tx: Transaction, fencingToken?: number): void {
    const { instance } = this
    if (!isWorthLogging(instance)) return
    const { attempt: restarts, image, ports, devices } = instance
    tx.log({
      type: 'instance.started',
      ...subjectOf(instance),
      restarts,
      imageDigest: image?.digest,
      ports,
      devices,
      fencingToken,
    })
  }

  private exited(tx: Transaction, seen: Exit): void {
    const { parts, id, instance } = this
    const exit = withCause(instance, seen)
    // No fault of the workload's, so it keeps its try, and may go elsewhere.
    if (exit.disk && !instance.ran) {
      end(parts, tx, id, { refusal: { reason: 'DiskFailing', message: exit.message ?? '' } })
      return
    }
    const started = exit.interrupted || !['NeverStarted', 'StartFailed', 'Unknown'].includes(exit.reason)
    // An earlier daemon started it, and died before it could say so.
    if (instance.phase === 'launching' && started && exit.reason !== 'Fenced') this.logStart(tx)
    if (instance.job || instance.stopping !== undefined || exit.reason === 'Fenced') {
      end(parts, tx, id, { exit })
      return
    }
    if (isWorthLogging(instance)) logExit(tx, instance, exit, false)
    const steady = instance.phase === 'running' && parts.store.age() - (instance.startedAtMs ?? 0) >= steadyRunMs
    const crashes = steady ? 1 : instance.crashes + 1
    const detail = `it ${describeExit(exit)}`.slice(0, remarkLength)
    const attemptOver = { heldPort: undefined, restartCause: undefined }
    parts.instances.update(tx, id, {
      phase: 'backoff',
      ran: true,
      healthy: false,
      exit,
      crashes,
      detail,
      ...attemptOver,
    })
  }

  private async backOff(): Promise<void> {
    const { parts, id } = this
    const { clock, random } = parts.env
    const { signal } = this.stopper
    if (this.rebooted) await parts.caughtUp(signal)
    else
      await pause(
        clock,
        backoffMs(random, this.instance.crashes - 1, restartBackoffMs.first, restartBackoffMs.cap),
        signal,
      )
    // Its next run is in the next boot.
    if (parts.shuttingDown.aborted && !signal.aborted) await once(signal, 'abort')
    await parts.store.commitEventually((tx) => {
      const { stopping, attempt } = this.instance
      if (stopping !== undefined) end(parts, tx, id, {})
      else parts.instances.update(tx, id, { phase: 'launching', attempt: attempt + 1, bootId: clock.bootId })
    })
  }
}
