import { setTimeout as sleep } from 'node:timers/promises'
import { timing } from '../model/limits.ts'
import type { Spec } from '../model/spec.ts'
import type { Applied, WorkloadView } from '../model/views.ts'
import {
  conditionIn,
  describePassed,
  describeProgress,
  describeSlots,
  isCurrent,
  progressRemark,
  runsOnce,
  trueCondition,
} from '../model/workload-state.ts'
import { parseDuration } from '../util/duration.ts'
import { type Context, exit, type Flag } from './command.ts'
import { Progress } from './progress.ts'
import { deadline, withRetryUntil } from './retry.ts'
import { note, onClosedPipe, print, printJson, warn } from './terminal.ts'
import { getWorkload, watchWorkload } from './watch-workload.ts'

export interface WaitOptions {
  wait?: boolean
  timeout?: number
  online?: boolean
}

export const timeoutFlag: Flag = {
  flags: '--timeout <duration>',
  description: 'wait for no longer than this, and then exit with 3; implies --wait',
  parse: parseDuration,
}

export const waitFlags: Flag[] = [
  { flags: '--wait', description: 'follow the roll-out to its end' },
  {
    flags: '--online',
    description: "wait only for a system workload's online hosts, and name the others; implies --wait",
  },
  timeoutFlag,
]

export function waits({ wait = false, online = false, timeout }: WaitOptions): boolean {
  return wait || online || timeout !== undefined
}

export function describeStorage({ storedOn, peers }: Pick<Applied, 'storedOn' | 'peers'>): string {
  return `stored on ${storedOn} of ${peers} ${peers === 1 ? 'peer' : 'peers'}`
}

export function printNextRuns(nextRuns: Applied['nextRuns']): void {
  if (nextRuns?.length) print(`  next runs: ${nextRuns.join(', ')}`)
}

/** Prints what was stored, follows it if asked to, and resolves with the exit status. */
export async function reportApplied(
  context: Context,
  answer: Applied | Applied[],
  options: WaitOptions,
  done?: string,
  pruned: object[] = [],
): Promise<number> {
  const all = [answer].flat()
  // The exit status matters even if stdout has been closed.
  onClosedPipe(() => undefined)
  if (context.json) printJson(pruned.length > 0 ? [...all, ...pruned] : answer)
  for (const applied of all) {
    const { name, action, generation, warnings } = applied
    const what = action === 'updated' ? (done ?? action) : action
    if (!context.json) print(`${name} ${what}: generation ${generation}, ${describeStorage(applied)}`)
    if (!context.json) printNextRuns(applied.nextRuns)
    for (const warning of warnings) warn(warning)
  }
  if (!waits(options)) return exit.done
  const signal = deadline(options.timeout)
  const statuses = await Promise.all(
    all.map(async (applied) => {
      const { status, line, passed = [] } = await followRollout(context, applied, signal, options)
      if (status !== exit.done) note(`berth: ${line}`)
      else if (!context.json) print(line)
      for (const nodes of passed) {
        if (context.json) note(`${applied.name}: ${nodes}`)
        else print(`  ${nodes}`)
      }
      return status
    }),
  )
  return statuses.includes(exit.failed) ? exit.failed : Math.max(...statuses)
}

interface RolloutResult {
  status: number
  line: string
  /** The nodes that it has gone past. */
  passed?: string[]
}

export async function followRollout(
  { client }: Context,
  applied: Pick<Applied, 'name' | 'uid' | 'generation' | 'action'>,
  signal: AbortSignal,
  { online = false }: WaitOptions = {},
): Promise<RolloutResult> {
  const { name, generation, action } = applied
  const progress = new Progress()
  let last: WorkloadView | undefined
  let earlierRollback: string | undefined
  let failingSinceMs: number | undefined
  for await (const view of watchWorkload(client, applied, signal)) {
    last = view
    if (view.generation === generation) earlierRollback = view.rolledBack
    if (view.deleting) break
    if (view.rolledBack !== undefined && view.generation > generation && view.rolledBack !== earlierRollback) {
      return {
        status: exit.failed,
        line: `${name} was rolled back: ${view.rolledBack}. Generation ${generation} has failed, and generation ${view.generation} has the earlier spec. See: berth logs ${name} --previous`,
      }
    }
    // While it waits for "after", whatever fails is of an earlier spec.
    const failing =
      progressRemark(view).reason !== 'Waiting' &&
      !view.status.coverage?.failed &&
      ['Unhealthy', 'Restarting'].includes(trueCondition(view, 'Degraded')?.reason ?? '')
    failingSinceMs = failing ? (failingSinceMs ?? performance.now()) : undefined
    const passed = describePassed(view.status.coverage)
    const partial = resultOfPartial(view, online)
    if (partial) return { ...partial, passed }
    const result = resultOf(view) ?? resultOfFailing(view, failingSinceMs)
    if (result?.status === exit.done) result.passed = passed
    if (!result && isCurrent(view))
      progress.show(`${name}: ${describeWait(view, online)}`, ...hintAtOnline(view, online))
    else if (conditionIn(view, 'Ready')?.status === 'Unknown') progress.show(`${name}: ${progressRemark(view).message}`)
    if (!result) continue
    if (result.status !== exit.done || view.spec.kind === 'job' || view.spec.health || action === 'unchanged') {
      return result
    }
    // With no health check, a program that crashes at once is Ready for a moment.
    await sleep(timing.heartbeatMs)
    const later = await withRetryUntil(signal, () => getWorkload(client, name))
    if (later?.uid === view.uid && later.status.resourceVersion === view.status.resourceVersion) return result
  }
  if (!signal.aborted) return { status: exit.failed, line: `${name} was deleted` }
  const why = last ? `${describeProgress(last)}. ` : ''
  return { status: exit.unknown, line: `the time ran out, and ${name} goes on. ${why}See: berth get ${name}` }
}

/** Whether the present spec is steady wherever it can be. */
function isCovered(view: WorkloadView): boolean {
  const { done = 0, pending } = view.status.coverage ?? {}
  return isCurrent(view) && done > 0 && pending === 0
}

/** The end of a roll-out that has gone past some nodes, as its spec or `--online` allows. */
function resultOfPartial(view: WorkloadView, online: boolean): RolloutResult | undefined {
  const { name, status } = view
  const { reason, message } = progressRemark(view)
  const { done, failed, offline } = status.coverage ?? {}
  if (failed && reason === 'Paused') return { status: exit.done, line: `${name} is paused: ${message}` }
  if (!isCovered(view)) return undefined
  if (failed && reason === 'Reconciled')
    return { status: exit.done, line: `${name} is rolled out, within "update.maxFailures": ${done} healthy` }
  const waitsForNodes = ['HostLost', 'Unsettled', 'Updating', 'Stopping'].includes(reason)
  if (!online || !offline || !waitsForNodes) return undefined
  return { status: exit.done, line: `${name} is rolled out to its online hosts: ${done} healthy` }
}

/** The status puts a silent host first, which `--online` does not wait for. */
function describeWait(view: WorkloadView, online: boolean): string {
  const { reason, message } = progressRemark(view)
  const { done = 0, pending = 0, offline } = view.status.coverage ?? {}
  if (!online || !offline || !['HostLost', 'Unsettled'].includes(reason)) return `${describeSlots(view)}; ${message}`
  return `${done} of ${done + pending} online hosts done; ${offline.count} offline`
}

function hintAtOnline(view: WorkloadView, online: boolean): string[] {
  if (view.spec.kind !== 'system') return []
  if (online && !view.status.coverage) return [`${view.name}: --online needs a later release of Berth on ${view.owner}`]
  if (online || !isCovered(view) || !view.status.coverage?.offline) return []
  return [`${view.name}: every online host is done. To end without the others, use --online`]
}

function resultOf(view: WorkloadView): RolloutResult | undefined {
  if (!isCurrent(view)) return undefined
  const { name } = view
  const { reason, message } = progressRemark(view)
  const done = (line: string): RolloutResult => ({ status: exit.done, line })
  const failed = (line: string): RolloutResult => ({ status: exit.failed, line })
  if (trueCondition(view, 'Complete')) return done(`${name} is complete: ${message}`)
  if (reason === 'NotRun') return failed(`${name}: ${message}`)
  if (trueCondition(view, 'Failed')) return failed(`${name} failed: ${message}. See: berth logs ${name}`)
  if (trueCondition(view, 'Suspended')) return failed(`${name} does not roll out: ${message}`)
  if (reason === 'DeadlineExceeded') return failed(`${name} is past its deadline: ${message}`)
  if (reason === 'DependencyFailed' || reason === 'QuotaForbids') return failed(`${name} does not start: ${message}`)
  if (reason === 'DependencyBlocked') return undefined
  const degraded = trueCondition(view, 'Degraded')
  if (reason === 'Paused' && degraded?.reason !== 'Restarting') return done(`${name} is paused: ${message}`)
  if (runsOnce(view) || trueCondition(view, 'Progressing')) return undefined
  if (view.spec.schedule) return resultOfSchedule(view)
  // Its roll-out is over, so no deadline will end the wait.
  const { wanted, updated } = view.status.slots
  if (degraded && (reason === 'Paused' || (wanted > 0 && updated >= wanted)))
    return failed(`${name} is degraded: ${degraded.message}`)
  return trueCondition(view, 'Ready') && !degraded ? done(`${name} is ready: ${describeSlots(view)}`) : undefined
}

/** No deadline runs for a spec that has been rolled out before. This waits as long, and lets the owner's verdict come first. */
function resultOfFailing(view: WorkloadView, sinceMs: number | undefined): RolloutResult | undefined {
  const { update, health } = view.spec as Partial<Spec>
  const allowedMs = Math.max(...[update?.deadline, health?.startWithin].map((text) => parseDuration(text ?? '0s')))
  if (sinceMs === undefined || performance.now() - sinceMs < allowedMs + timing.apiMs) return undefined
  return { status: exit.failed, line: `${view.name} is degraded: ${trueCondition(view, 'Degraded')?.message}` }
}

function resultOfSchedule(view: WorkloadView): RolloutResult | undefined {
  const { name, generation } = view
  const degraded = trueCondition(view, 'Degraded')
  if (!trueCondition(view, 'Ready'))
    return degraded && { status: exit.failed, line: `${name} is degraded: ${degraded.message}` }
  // The change may be what mends it, and the next run may be days away.
  const past = degraded ? `, and generation ${generation} has not run yet. Before it, ${degraded.message}` : ''
  return { status: exit.done, line: `${name} is scheduled${past}` }
}
