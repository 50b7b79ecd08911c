import { setTimeout as sleep } from 'node:timers/promises'
import type { BerthClient, Session } from '../../api/client.ts'
import { neverFits } from '../../model/fit.ts'
import { timing } from '../../model/limits.ts'
import type { InstanceView, WorkloadView } from '../../model/views.ts'
import { endOf, progressRemark, trueCondition } from '../../model/workload-state.ts'
import { formatDuration } from '../../util/duration.ts'
import { BerthError, hasCode, messageOf } from '../../util/errors.ts'
import { deadline, withRetry } from '../retry.ts'
import type { Job } from '../run/submit.ts'
import { getWorkload, watchWorkload } from '../watch-workload.ts'
import type { NodeOutput } from './output.ts'
import { interruptedEarly, type Outcome, outcomeOfExit, outcomeOfInstance } from './result.ts'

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
const defaultQueueMs = 60_000

const awayReasons = ['Offline', 'Unsettled', 'HostLost']
const finalReasons = ['NoMatch', 'AdapterMissing', 'Cordoned', 'QuotaForbids', 'SecretMissing', 'DependencyFailed']
const wentOffline: Outcome = { result: 'offline', message: 'it went offline before the start' }

/**
 * Follows one node's job to its end. The job is `attached`, so its host starts the command only once this has reached it.
 * Until then it is certain not to have run, however late its `place` arrives.
 */
export class NodeRun {
  /** Whether the job is left for the user to look up, since its host has yet to say how it ended. */
  isKept = false
  private readonly ended = new AbortController()
  private readonly session: Session
  /** Resolves with the error if the session ends without the command's exit. */
  private readonly sessionEnd: Promise<Outcome | Error>
  private readonly startMs = performance.now()
  private stuckSinceMs: number | undefined
  private started = false

  constructor(
    private readonly terms: RunTerms,
    readonly job: Job,
    output: NodeOutput,
  ) {
    this.session = terms.client.attach(job.name, {
      ...output.sinks,
      signal: this.ended.signal,
      retryForMs: terms.goneAfterMs,
      onAttached: () => {
        this.started = true
      },
    })
    this.sessionEnd = this.session.exit.then(outcomeOfExit, (error: Error) => error)
  }

  async outcome(): Promise<Outcome> {
    try {
      const why = await Promise.race([this.sessionEnd.then(() => undefined), this.awaitReasonToStop()])
      return await (why ? this.stop(why) : this.conclude(await this.sessionEnd))
    } finally {
      this.ended.abort()
    }
  }

  /** With `force` the name is free at once, and a host that is away stops its copy when it hears of that. */
  async remove(force = true): Promise<void> {
    const { name, uid } = this.job
    const request = { params: { name }, query: { force, ifUid: uid } }
    await withRetry(() => this.terms.client.call('DELETE /v1/workloads/:name', request)).catch((error: unknown) => {
      if (!hasCode(error, 'not-found', 'conflict')) throw error
    })
  }

  /** Resolves with the outcome in case it has not started, or with nothing if the run ends first. */
  private async awaitReasonToStop(): Promise<Outcome | undefined> {
    const { client, interrupted } = this.terms
    const signal = AbortSignal.any([interrupted, this.ended.signal])
    while (!signal.aborted) {
      await sleep(timing.heartbeatMs, undefined, { signal }).catch(() => undefined)
      if (this.started || signal.aborted) continue
      // The session finds out for itself if the daemon is gone.
      const view = await getWorkload(client, this.job.name, { signal }).catch(() => undefined)
      const why = view && !this.started && this.whyGiveUp(view)
      if (why) return why
    }
    return interrupted.aborted ? interruptedEarly : undefined
  }

  private whyGiveUp(view: WorkloadView): Outcome | undefined {
    const { queueTimeoutMs } = this.terms
    const { reason, message } = progressRemark(view)
    if (awayReasons.includes(reason)) return this.session.mayHaveStarted ? undefined : wentOffline
    if (finalReasons.includes(reason) || message.includes(neverFits)) return { result: 'skipped', message }
    // Files and images may take any time to arrive.
    const isMoving = reason === 'Placing' && !trueCondition(view, 'Degraded')
    this.stuckSinceMs = isMoving ? undefined : (this.stuckSinceMs ?? performance.now())
    const sinceMs = queueTimeoutMs === undefined ? this.stuckSinceMs : this.startMs
    const allowedMs = queueTimeoutMs ?? defaultQueueMs
    if (sinceMs === undefined || performance.now() - sinceMs < allowedMs) return undefined
    return { result: 'skipped', message: `it did not start within ${formatDuration(allowedMs)}: ${message}` }
  }

  /** The job is deleted only once its owner has the result, so that the log says how it ended. */
  private async conclude(end: Outcome | Error): Promise<Outcome> {
    if (end instanceof Error && !(end instanceof BerthError)) throw end
    const isLost = end instanceof BerthError && end.code === 'outcome-unknown'
    const recorded = await this.awaitResult(isLost ? 0 : timing.cliMs)
    if (!(end instanceof Error)) return end
    if (recorded) {
      const outcome = outcomeOfInstance(recorded)
      const gap = this.started && `some output may be missing: ${end.message}`
      return { ...outcome, message: [outcome.message, gap].filter(Boolean).join('; ') || undefined }
    }
    if (!this.session.mayHaveStarted) return isLost ? wentOffline : { result: 'skipped', message: end.message }
    this.isKept = true
    const why = isLost ? 'it went out of reach midway' : messageOf(end)
    return { result: 'unknown', message: `${why}. To see how it ended: berth ps ${this.job.name}` }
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

  /** The session stays open meanwhile: only its own end shows that it has not reached the host at the last moment. */
  private async stop(unstarted: Outcome): Promise<Outcome> {
    const { client, leaving, goneAfterMs } = this.terms
    await this.remove(false)
    let isGone = true
    for await (const view of watchWorkload(client, this.job, leaving)) {
      isGone = !awayReasons.includes(progressRemark(view).reason)
      if (!isGone) break
    }
    await this.remove()
    const waitMs = this.session.mayHaveStarted ? timing.hostAnswerMs : timing.dialMs
    const abandoned = AbortSignal.any([leaving, this.ended.signal])
    const late = sleep(waitMs, undefined, { signal: abandoned }).catch(() => undefined)
    const end = await Promise.race([this.sessionEnd, late])
    if (end instanceof Error && !this.session.mayHaveStarted) return unstarted
    const message = unstarted === interruptedEarly ? 'interrupted' : unstarted.message
    if (end && !(end instanceof Error)) return end.result === 'cancelled' ? { ...end, message } : end
    if (isGone && !leaving.aborted) return { result: 'cancelled', message }
    const outlook = `Its host stops it within ${formatDuration(goneAfterMs)}`
    return { result: 'unknown', message: `it was cancelled, and is not known to have stopped. ${outlook}` }
  }
}
