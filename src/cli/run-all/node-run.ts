import { setTimeout as sleep } from 'node:timers/promises'
import type { BerthClient } from '../../api/client.ts'
import { timing } from '../../model/limits.ts'
import type { InstanceView, WorkloadView } from '../../model/views.ts'
import { endOf, progressRemark, trueCondition } from '../../model/workload-state.ts'
import { formatDuration } from '../../util/duration.ts'
import { BerthError, hasCode, messageOf } from '../../util/errors.ts'
import { deadline, withRetry } from '../retry.ts'
import type { Job } from '../submit.ts'
import { getWorkload, watchWorkload } from '../watch-workload.ts'
import type { NodeOutput } from './output.ts'
import { type Outcome, outcomeOfExit, outcomeOfInstance } from './result.ts'

export interface RunTerms {
  client: BerthClient
  /** How long a host goes on without this command, and so how long a lost one is sought. */
  goneAfterMs: number
  queueTimeoutMs: number | undefined
  interrupted: AbortSignal
  /** The user will not wait for the commands to stop. */
  leaving: AbortSignal
}

/** With no `--queue-timeout`, how long a job may find no room on its node. */
const patienceMs = 60_000
const firstPollMs = 25

const awayReasons = ['Offline', 'Unsettled', 'HostLost']
const finalReasons = ['NoMatch', 'AdapterMissing', 'Cordoned', 'QuotaForbids', 'SecretMissing', 'DependencyFailed']

/**
 * Sees one node's job through. The job is `attached`, so its host starts the command only once this has attached to it.
 * Until then it is certain not to have run, however late its `place` arrives.
 */
export class NodeRun {
  /** Whether the job is left for the user to look up, since its host has yet to say how it ended. */
  isKept = false
  private readonly ended = new AbortController()
  private stuckSinceMs: number | undefined
  private readonly startMs = performance.now()
  private started = false

  constructor(
    private readonly terms: RunTerms,
    readonly job: Job,
    private readonly output: NodeOutput,
  ) {}

  async run(): Promise<Outcome> {
    try {
      const unplaced = await this.awaitPlacement()
      if (unplaced) return unplaced
      const session = this.attach()
      const why = await Promise.race([session.then(() => undefined), this.awaitReasonToStop()])
      return await (why === undefined ? this.conclude(await session) : this.stop(why, session))
    } finally {
      this.ended.abort()
    }
  }

  /** Frees the name at once. A host that is away stops its copy when it hears of that. */
  async remove(force = true): Promise<void> {
    const { name, uid } = this.job
    const request = { params: { name }, query: { force, ifUid: uid } }
    await withRetry(() => this.terms.client.call('DELETE /v1/workloads/:name', request)).catch((error: unknown) => {
      if (!hasCode(error, 'not-found', 'conflict')) throw error
    })
  }

  /** Resolves with nothing once the host has accepted the job. */
  private async awaitPlacement(): Promise<Outcome | undefined> {
    const { client, interrupted } = this.terms
    const { name, uid } = this.job
    for (let pollMs = firstPollMs; ; pollMs = Math.min(2 * pollMs, timing.heartbeatMs)) {
      await sleep(pollMs)
      if (interrupted.aborted) return { result: 'skipped', message: 'interrupted before it started' }
      const decisions = await withRetry(() => client.call('GET /v1/decisions', { query: { workload: name } }))
      if (decisions.some((one) => one.uid === uid && ['placed', 'adopted'].includes(one.state))) return undefined
      const view = await withRetry(() => getWorkload(client, name))
      if (view?.uid !== uid || view.deleting) return { result: 'skipped', message: `${name} was deleted` }
      const { reason, message } = progressRemark(view)
      if (awayReasons.includes(reason)) return { result: 'offline', message: 'it went offline before the start' }
      const why = endOf(view) ? message : this.whyGiveUp(view)
      if (why) return { result: 'skipped', message: why }
    }
  }

  private whyGiveUp(view: WorkloadView): string | undefined {
    const { queueTimeoutMs } = this.terms
    const { reason, message } = progressRemark(view)
    if (finalReasons.includes(reason)) return message
    // Files and images may take any time to arrive.
    const isMoving = reason === 'Placing' && !trueCondition(view, 'Degraded')
    this.stuckSinceMs = isMoving ? undefined : (this.stuckSinceMs ?? performance.now())
    const sinceMs = queueTimeoutMs === undefined ? this.stuckSinceMs : this.startMs
    const allowedMs = queueTimeoutMs ?? patienceMs
    const isLate = sinceMs !== undefined && performance.now() - sinceMs >= allowedMs
    return isLate ? `it did not start within ${formatDuration(allowedMs)}: ${message}` : undefined
  }

  /** Resolves with the error if the session ends without the command's exit. */
  private attach(): Promise<Outcome | Error> {
    const { client, goneAfterMs } = this.terms
    const session = client.attach(this.job.name, {
      ...this.output.sinks,
      signal: this.ended.signal,
      retryForMs: goneAfterMs,
      onAttached: () => {
        this.started = true
      },
    })
    return session.exit.then(outcomeOfExit, (error: Error) => error)
  }

  /** Resolves with nothing if the run ends first. */
  private async awaitReasonToStop(): Promise<string | undefined> {
    const { client, interrupted } = this.terms
    const signal = AbortSignal.any([interrupted, this.ended.signal])
    while (!signal.aborted) {
      await sleep(timing.heartbeatMs, undefined, { signal }).catch(() => undefined)
      if (this.started || signal.aborted) continue
      // The session finds out for itself if the daemon is gone.
      const view = await getWorkload(client, this.job.name).catch(() => undefined)
      const why = view && !this.started && !awayReasons.includes(progressRemark(view).reason) && this.whyGiveUp(view)
      if (why) return why
    }
    return interrupted.aborted ? 'interrupted' : undefined
  }

  /** The job is deleted only once its owner has the result, so that the log says how it ended. */
  private async conclude(session: Outcome | Error): Promise<Outcome> {
    const isLost = session instanceof Error
    if (isLost && !(session instanceof BerthError)) throw session
    const recorded = await this.awaitResult(isLost && hasCode(session, 'outcome-unknown') ? 0 : timing.cliMs)
    if (!isLost) return session
    if (recorded) {
      const outcome = outcomeOfInstance(recorded)
      const gap = this.started && `some output may be missing. ${messageOf(session)}`
      return { ...outcome, message: [outcome.message, gap].filter(Boolean).join('; ') || undefined }
    }
    this.isKept = true
    const why = hasCode(session, 'outcome-unknown') ? 'it went offline midway' : messageOf(session)
    return { result: 'unknown', message: `${why}. Once it is back: berth ps ${this.job.name}` }
  }

  /** It looks at least once. */
  private async awaitResult(waitMs: number): Promise<InstanceView | undefined> {
    const { client, leaving } = this.terms
    try {
      const signal = AbortSignal.any([deadline(waitMs), leaving])
      for await (const view of watchWorkload(client, this.job, signal)) if (endOf(view)) break
      const instances = await client.call('GET /v1/instances', { query: { workload: this.job.name } })
      return instances.find(({ state }) => state === 'exited')
    } catch (error) {
      if (error instanceof BerthError) return undefined
      throw error
    }
  }

  /** The session stays open meanwhile, for the last of the output and in case the command ends by itself first. */
  private async stop(why: string, session: Promise<Outcome | Error>): Promise<Outcome> {
    const { client, leaving } = this.terms
    await this.remove(false)
    let isGone = true
    for await (const view of watchWorkload(client, this.job, leaving)) {
      isGone = !awayReasons.includes(progressRemark(view).reason)
      if (!isGone) break
    }
    const last = await Promise.race([session, sleep(this.started && isGone ? timing.hostAnswerMs : 0)])
    if (last && !(last instanceof Error)) return last.result === 'cancelled' ? { ...last, message: why } : last
    if (isGone && !leaving.aborted) return { result: 'cancelled', message: why }
    const fate = `its host stops it within ${formatDuration(this.terms.goneAfterMs)}`
    return { result: 'unknown', message: `${why}, and not known to have stopped: ${fate}` }
  }
}
