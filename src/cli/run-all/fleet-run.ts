import { setMaxListeners } from 'node:events'
import type { BerthClient } from '../../api/client.ts'
import { neverFits } from '../../model/fit.ts'
import { defaultGoneAfter, timing } from '../../model/limits.ts'
import type { SpecInput } from '../../model/spec.ts'
import type { NodeView } from '../../model/views.ts'
import { mapAtOnce } from '../../util/at-once.ts'
import { parseDuration } from '../../util/duration.ts'
import { BerthError, hasCode } from '../../util/errors.ts'
import { listSome } from '../../util/list-some.ts'
import { exit } from '../command.ts'
import { Interrupts, statusOfSignal } from '../run/interrupts.ts'
import { type Submission, submit } from '../run/submit.ts'
import { note, onClosedPipe, printJson, warn } from '../terminal.ts'
import { type AllOptions, defaultAtOnce } from './flags.ts'
import { NodeRun, type RunTerms } from './node-run.ts'
import { type Kept, keptOutput, printedOutput } from './output.ts'
import { interruptedEarly, type NodeResult, type Outcome, printResults } from './result.ts'
import { checkPrefix, jobName, targetsOf, whyPassedOver } from './targets.ts'

/** Runs one job once on every matching host: a job for each, pinned to it, some at a time. */
export class FleetRun {
  private readonly interrupting = new AbortController()
  private readonly leaving = new AbortController()
  private readonly spec: SpecInput
  private readonly terms: RunTerms
  private readonly kept: NodeRun[] = []
  private readonly warned = new Set<string>()
  /** The jobs that may still be listed, although they should not be. */
  private readonly leftOver: string[] = []
  private interruptStatus: number | undefined
  /** What would go wrong for every further node too. */
  private fatal: unknown
  private anySubmitted = false

  constructor(
    private readonly client: BerthClient,
    private readonly submission: Submission,
    private readonly options: AllOptions,
    private readonly json: boolean,
  ) {
    const attached = submission.spec.attached ?? {}
    this.spec = { ...submission.spec, attached }
    const [interrupted, leaving] = [this.interrupting.signal, this.leaving.signal]
    setMaxListeners(0, interrupted, leaving)
    const goneAfterMs = parseDuration(String(attached.goneAfter ?? defaultGoneAfter))
    this.terms = { client, goneAfterMs, queueTimeoutMs: options.queueTimeout, interrupted, leaving }
  }

  /** Resolves with the exit status. */
  async run(): Promise<number> {
    checkPrefix(this.spec.name)
    const targets = await targetsOf(this.client, this.spec)
    this.handleSignals()
    const [names, shared] = [new Set<string>(), new Set<string>()]
    for (const { name } of targets) (names.has(name) ? shared : names).add(name)
    const atOnce = this.options.atOnce ?? defaultAtOnce
    const results = await mapAtOnce(targets, atOnce, (node) => this.runOn(node, shared.has(node.name)))
    if (this.interruptStatus !== undefined) await mapAtOnce(this.kept, atOnce, (run) => this.remove(run))
    if (this.fatal && !this.anySubmitted) throw this.fatal
    if (this.json) printJson(results)
    else printResults(results)
    if (this.leftOver.length > 0)
      warn(
        `${listSome(this.leftOver)} could not be deleted, and will not start. See: berth get --prefix ${this.spec.name}`,
      )
    if (this.fatal) throw this.fatal
    return this.interruptStatus ?? (results.every(({ result }) => result === 'succeeded') ? exit.done : exit.failed)
  }

  private async runOn(node: NodeView, isShared: boolean): Promise<NodeResult & Kept> {
    const passedOver = whyPassedOver(node) ?? this.whyNoMore()
    if (passedOver) return { node: node.name, ...passedOver }
    const name = jobName(this.spec.name, node, isShared)
    const output = this.json ? keptOutput() : printedOutput(node.name)
    let run: NodeRun | undefined
    let outcome: Outcome
    try {
      const spec = { ...this.spec, name, nodes: [node.id] }
      const onWarning = (text: string): void => {
        // That is about the one node, whose result says it.
        if (!text.includes(neverFits)) this.warnOnce(text.replaceAll(name, this.spec.name))
      }
      run = new NodeRun(this.terms, await submit(this.client, { ...this.submission, spec, onWarning }), output)
      this.anySubmitted = true
      outcome = await run.outcome()
    } catch (error) {
      // These are about the one node, such as its release or a job that has its name.
      if (run || !hasCode(error, 'conflict', 'not-found')) this.fatal ??= error
      if (!run && hasCode(error, 'outcome-unknown')) this.leftOver.push(name)
      outcome = {
        result: run ? 'unknown' : 'skipped',
        message: error instanceof BerthError ? error.message : undefined,
      }
    }
    const kept = await output.finish()
    if (run?.isKept) this.kept.push(run)
    else if (run) await this.remove(run)
    return { node: node.name, ...outcome, job: run && name, ...kept }
  }

  private whyNoMore(): Outcome | undefined {
    if (this.fatal) return { result: 'skipped', message: 'an error came before its turn' }
    return this.terms.interrupted.aborted ? interruptedEarly : undefined
  }

  private async remove(run: NodeRun): Promise<void> {
    await run.remove().catch((error: unknown) => {
      this.fatal ??= error
      this.leftOver.push(run.job.name)
    })
  }

  private warnOnce(text: string): void {
    if (!this.warned.has(text)) warn(text)
    this.warned.add(text)
  }

  private handleSignals(): void {
    const interrupts = new Interrupts()
    const cancel = (signal: NodeJS.Signals): void => {
      this.interruptStatus ??= statusOfSignal(signal)
      this.interrupting.abort()
    }
    for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) {
      process.on(signal, () => {
        const interrupt = interrupts.next()
        if (interrupt === 'first') note('Cancelling on every node. Interrupt again to leave without waiting')
        cancel(signal)
        if (interrupt !== 'again' || this.leaving.signal.aborted) return
        this.leaving.abort()
        // Deleting the jobs takes a daemon that answers.
        setTimeout(() => process.exit(this.interruptStatus), timing.cliMs).unref()
      })
    }
    onClosedPipe(() => cancel('SIGPIPE'))
  }
}
