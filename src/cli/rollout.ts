import { setTimeout as sleep } from 'node:timers/promises'
import { timing } from '../model/limits.ts'
import type { Applied, WorkloadView } from '../model/views.ts'
import {
  conditionIn,
  describePassed,
  describeProgress,
  describeSlots,
  isCurrent,
  progressRemark,
} from '../model/workload-state.ts'
import { parseDuration } from '../util/duration.ts'
import { type Context, exit, type Flag } from './command.ts'
import { Progress } from './progress.ts'
import { deadline, withRetryUntil } from './retry.ts'
import {
  isCovered,
  isFailing,
  type RolloutResult,
  resultOf,
  resultOfFailing,
  resultOfPartial,
} from './rollout-result.ts'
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
    failingSinceMs = isFailing(view) ? (failingSinceMs ?? performance.now()) : undefined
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
