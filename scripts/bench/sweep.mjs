import { execFileSync } from 'node:child_process'
import { setTimeout as delay } from 'node:timers/promises'
import { nowMs } from './starts.mjs'

/** @import { Berth } from './berth.mjs' */
/** @import { Options } from './starts.mjs' */

const parallel = 256
/** @param {number} length */
const numbers = (length) => Array.from({ length }, (_, index) => `${index}`)

/**
 * One sweep of `true`, until its status says that every slot has succeeded, and then `xargs -P` of as many.
 * @param {Berth} berth
 * @param {Options} options
 */
export async function sweep(berth, { jobs }) {
  const matrix = { row: numbers(jobs / 100), column: numbers(100) }
  const beganMs = nowMs()
  await berth.apply({ name: 'sweep', kind: 'job', command: ['true'], matrix, parallel })
  for (let after; ; await delay(100)) {
    const { status } = await berth.first.client.call('GET /v1/workloads/:name', {
      params: { name: 'sweep' },
      query: { after },
    })
    const holds = (/** @type {string} */ type) =>
      status?.conditions.some((one) => one.type === type && one.status === 'True')
    if (holds('Complete')) break
    if (holds('Finished')) throw new Error('a slot of the sweep failed')
    after = /** @type {number | undefined} */ (status?.resourceVersion)
  }
  const sweepMs = nowMs() - beganMs
  await berth.sandbox.halt()
  const xargsBeganMs = nowMs()
  execFileSync('xargs', ['-P', `${parallel}`, '-n', '1', 'true'], { input: numbers(jobs).join('\n') })
  return { sweepMs, xargsMs: nowMs() - xargsBeganMs }
}
