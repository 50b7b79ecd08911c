import { setTimeout as sleep } from 'node:timers/promises'
import type { AnswerOf, BerthClient } from '../../api/client.ts'
import { timing } from '../../model/limits.ts'
import { formatDuration } from '../../util/duration.ts'
import { BerthError } from '../../util/errors.ts'
import { Progress } from '../progress.ts'
import { deadline, withRetryUntil } from '../retry.ts'

const pollMs = timing.heartbeatMs / 4
/** What it waits for is printed again this often, even if nothing has changed. */
const reminderMs = 3 * timing.cliMs
const linesShown = 20

function linesOf({ holdUps, doubt }: AnswerOf<'GET /v1/nodes/:name/drain'>): string[] {
  const lines = holdUps
    .toSorted((a, b) => Number(b.stuck) - Number(a.stuck))
    .map(({ workload, slot, stuck, message }) => `${stuck ? 'stuck' : 'waiting for'} ${workload}/${slot}: ${message}`)
  const more = lines.length > linesShown ? [`and ${lines.length - linesShown} more`] : []
  return [...(doubt ? [`waiting: ${doubt}`] : []), ...lines.slice(0, linesShown), ...more]
}

/** Resolves once the drain is done, and prints meanwhile what it waits for. */
export async function awaitDrain(
  client: BerthClient,
  name: string,
  timeoutMs: number,
  startMs: number = performance.now(),
): Promise<void> {
  const signal = deadline(Math.max(0, startMs + timeoutMs - performance.now()))
  const unreachable = { done: false, holdUps: [], doubt: 'the daemon or its peers do not answer' }
  let progress = new Progress()
  for (let remindAtMs = reminderMs; ; await sleep(pollMs)) {
    const state =
      (await withRetryUntil(signal, () => client.call('GET /v1/nodes/:name/drain', { params: { name } }))) ??
      unreachable
    if (state.done) return
    const elapsedMs = performance.now() - startMs
    if (elapsedMs >= timeoutMs) {
      const late = `${name} is not drained after ${formatDuration(timeoutMs)}:`
      const remedy = `The drain goes on. To end it: berth node uncordon ${name}`
      throw new BerthError('outcome-unknown', [late, ...linesOf(state).map((line) => `  ${line}`), remedy].join('\n'))
    }
    if (elapsedMs >= remindAtMs) {
      progress = new Progress()
      remindAtMs = elapsedMs + reminderMs
    }
    progress.show(...linesOf(state))
  }
}
