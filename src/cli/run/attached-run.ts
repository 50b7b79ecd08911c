import { once } from 'node:events'
import type { BerthClient } from '../../api/client.ts'
import { defaultGoneAfter, timing } from '../../model/limits.ts'
import type { SpecInput } from '../../model/spec.ts'
import type { InstanceView, WorkloadView } from '../../model/views.ts'
import { endOf, progressRemark, trueCondition } from '../../model/workload-state.ts'
import { formatDuration, parseDuration } from '../../util/duration.ts'
import { BerthError, hasCode, messageOf } from '../../util/errors.ts'
import { noResult } from '../command.ts'
import { printOutput, resumingOutputEvents } from '../logs.ts'
import { Progress, showsFetch } from '../progress.ts'
import { deadline, withRetry } from '../retry.ts'
import { note, onClosedPipe, printJson, warn } from '../terminal.ts'
import { HookFailures } from '../views/hook-failures.ts'
import { watchWorkload } from '../watch-workload.ts'
import { cancelJob } from './cancel-job.ts'
import { Interrupts, statusOfSignal } from './interrupts.ts'
import { placeLines } from './queue-place.ts'
import { runSession } from './session.ts'
import { type Job, type Submission, submit } from './submit.ts'

/** The exit status that timeout(1) uses. */
const timedOut = 124

interface Outcome {
  status: number
  /** What to say, where the status alone would not explain it. */
  explanation?: string
}

/** Runs one job in the foreground: creates it, prints its output, and cancels it on an interrupt. */
export class AttachedRun {
  /** Why this command cancelled the job, if it did. */
  private cancelled: Outcome | undefined
  private readonly cancelling = new AbortController()
  private readonly detaching = new AbortController()
  private readonly reading = new AbortController()
  private readonly leaving = new AbortController()
  private cancelSent: Promise<void> | undefined
  private last: WorkloadView | undefined
  private started = false
  /** Why its input or output was cut short, if it was. */
  private sessionLost: Outcome | undefined
  private showsProgress = true
  private readonly hookFailures: HookFailures

  constructor(
    private readonly client: BerthClient,
    private readonly submission: Submission,
    private readonly queueTimeoutMs: number | undefined,
  ) {
    this.hookFailures = new HookFailures(client)
  }

  /** Resolves with the exit status. With `json` the result is printed in place of the output. */
  async run(json: boolean): Promise<number> {
    this.handleSignals()
    const job = await submit(this.client, this.submission)
    const { attached } = this.submission.spec
    const output = attached ? this.attach(job, attached, json) : json ? undefined : this.print(job)
    try {
      return await this.follow(job, output, json)
    } finally {
      // So that the terminal is restored.
      this.leaving.abort()
      if (attached) await output
    }
  }

  private async follow(job: Job, output: Promise<void> | undefined, json: boolean): Promise<number> {
    const failure = new Promise<never>((_, reject) => {
      for (const helper of [this.cancelWhenAsked(job), this.enforceQueueTimeout(job)]) helper.catch(reject)
    })
    const end = await Promise.race([this.awaitEnd(job), failure]).catch((cause: unknown) => {
      const fate = this.submission.spec.attached ? 'Its host cancels it if it still runs' : 'It may still run'
      if (hasCode(cause, 'token-revoked', 'token-expired')) note(`The outcome of ${job.name} is unknown. ${fate}`)
      if (!hasCode(cause, 'outcome-unknown')) throw cause
      const [gone, who] = this.client.usesToken ? ['no peer answers', 'one'] : ['the daemon is gone', 'the daemon']
      const advice = `${fate}: see "berth get ${job.name}" once ${who} is back`
      throw new BerthError(cause.code, `${gone}, so the outcome of ${job.name} is unknown. ${advice}`, { cause })
    })
    const succeeded = end?.reason === 'Completed'
    const instances = succeeded && !json ? [] : await this.instances(job)
    if (end) await Promise.race([output, aborted(this.detaching.signal)])
    const { status, explanation } = succeeded
      ? (this.sessionLost ?? { status: 0 })
      : this.outcomeOf(job, end, instances)
    if (end) await this.hookFailures.print(job.name)
    if (explanation) note(`berth: ${explanation}`)
    if (json) printJson({ ...job, exitCode: status, instances })
    return status
  }

  private handleSignals(): void {
    const interrupts = new Interrupts()
    const hangUp = this.submission.spec.attached ? (['SIGHUP'] as const) : []
    for (const signal of ['SIGINT', 'SIGTERM', ...hangUp] as const) {
      process.on(signal, () => {
        const interrupt = interrupts.next()
        if (interrupt === 'first')
          note(`Cancelling ${this.submission.spec.name}. Interrupt again to leave without waiting`)
        this.cancel({ status: statusOfSignal(signal) })
        if (interrupt === 'again') this.detaching.abort()
      })
    }
    // A local program would end on a closed pipe too.
    onClosedPipe(() => {
      this.reading.abort()
      this.cancel({ status: 0 })
    })
  }

  private cancel(why: Outcome): void {
    this.cancelled ??= why
    this.cancelling.abort()
  }

  private async cancelWhenAsked(job: Job): Promise<void> {
    await aborted(this.cancelling.signal)
    this.cancelSent = cancelJob(this.client, job)
    await this.cancelSent
  }

  private async enforceQueueTimeout(job: Job): Promise<void> {
    if (this.queueTimeoutMs === undefined) return
    await aborted(deadline(this.queueTimeoutMs))
    const begun = (await this.instances(job)).some((one) => one.try > 1 || !['starting', 'unknown'].includes(one.state))
    if (begun || this.started) return
    const why = this.last ? `: ${progressRemark(this.last).message}` : ''
    const explanation = `${job.name} did not start within ${formatDuration(this.queueTimeoutMs)}, and is cancelled${why}`
    this.cancel({ status: noResult, explanation })
    // The node that it waits for may never answer.
    await aborted(deadline(timing.cliMs))
    this.detaching.abort()
  }

  /** Resolves with nothing if the job is deleted first, or the user detaches. */
  private async awaitEnd(job: Job): Promise<{ reason: string; message: string } | undefined> {
    const progress = new Progress()
    const startMs = performance.now()
    for await (const view of watchWorkload(this.client, job, this.detaching.signal)) {
      const end = endOf(view)
      if (end) return end
      this.last = view
      this.started ||= view.status.slots.healthy > 0
      const { reason, message } = progressRemark(view)
      if (['HookFailed', 'NotReady'].includes(reason) && this.showsProgress) await this.hookFailures.print(job.name)
      const isUsual =
        ['Reconciled', 'Pending', 'Stopping', 'ParallelLimit'].includes(reason) || view.status.slots.failed > 0
      const quietMs = reason === 'Placing' && !showsFetch(message) ? timing.apiMs : timing.heartbeatMs
      const isSlow = trueCondition(view, 'Degraded') || performance.now() - startMs > quietMs
      if (!isSlow || isUsual || !this.showsProgress) progress.show()
      else progress.show(`${job.name} is waiting: ${message}`, ...(await placeLines(this.client, job.name, reason)))
    }
    await this.cancelSent
    return undefined
  }

  private async print({ name }: Job): Promise<void> {
    const { signal } = this.reading
    try {
      await printOutput(this.client, name, { follow: true, signal }, resumingOutputEvents)
    } catch (error) {
      if (signal.aborted || hasCode(error, 'not-started', 'not-found', 'outcome-unknown')) return
      warn(`some output may be missing: ${messageOf(error)}`)
    }
  }

  private async attach({ name }: Job, attached: NonNullable<SpecInput['attached']>, json: boolean): Promise<void> {
    const { signal } = this.leaving
    const retryForMs = parseDuration(String(attached.goneAfter ?? defaultGoneAfter)) + timing.cliMs
    try {
      await runSession(attached, (local) =>
        this.client.attach(name, {
          ...local,
          ...(json && { stdout: undefined, stderr: undefined }),
          signal,
          retryForMs,
          onAttached: () => {
            this.started = true
            this.showsProgress = !attached.terminal
            local.onAttached?.()
          },
        }),
      )
    } catch (error) {
      // If no session began, the job's result gives the reason.
      if (signal.aborted || (!this.started && hasCode(error, 'not-found', 'collected'))) return
      this.sessionLost = { status: noResult, explanation: `the session with ${name} failed: ${messageOf(error)}` }
      // A job that its host has ended is not cancelled, which would hide its result.
      if (!hasCode(error, 'not-found')) this.cancel(this.sessionLost)
    }
  }

  private async instances({ name }: Job): Promise<InstanceView[]> {
    try {
      return await withRetry(() => this.client.call('GET /v1/instances', { query: { workload: name } }))
    } catch (error) {
      if (hasCode(error, 'not-found')) return []
      throw error
    }
  }

  private outcomeOf({ name }: Job, end: { reason: string; message: string } | undefined, all: InstanceView[]): Outcome {
    if (!end && !this.detaching.signal.aborted)
      return { status: noResult, explanation: `${name} was deleted before it ended` }
    if (!end) {
      const open = `${name} is cancelled, and not yet known to have stopped. See: berth get ${name}`
      return { status: this.cancelled?.status ?? noResult, explanation: this.cancelled?.explanation ?? open }
    }
    if (end.reason === 'NotRun') return { status: noResult, explanation: `${name}: ${end.message}` }
    if (end.reason === 'Cancelled' && this.cancelled) return this.cancelled
    const unsuccessful = all.filter(({ reason, exitCode }) => reason !== 'Exited' || exitCode !== 0)
    // The code of a slot that was stopped says nothing of the cause.
    const failed =
      unsuccessful.find(({ reason }) => reason !== 'Stopped') ?? (all.length > 1 ? undefined : unsuccessful[0])
    const explanation = `${name}: ${end.message}`
    if (failed?.reason === 'TimedOut') return { status: timedOut, explanation }
    if (!failed?.exitCode || ['Unknown', 'Interrupted', 'Cancelled'].includes(failed.reason ?? ''))
      return { status: noResult, explanation }
    // A program that exits by itself has printed its own error, which is easily missed among several.
    const isPlain =
      failed.reason === 'Exited' && failed.exitCode <= 128 && all.length === 1 && end.reason !== 'TooManyFailures'
    return {
      status: failed.exitCode,
      explanation: isPlain ? undefined : explanation,
    }
  }
}

async function aborted(signal: AbortSignal): Promise<void> {
  if (!signal.aborted) await once(signal, 'abort')
}
