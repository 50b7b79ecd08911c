import { setTimeout as delay } from 'node:timers/promises'
import { nowMs, quantile } from './starts.mjs'

/** @import { Berth } from './berth.mjs' */
/** @import { Bell, Options } from './starts.mjs' */

export const probed = { NODE_OPTIONS: `--import ${new URL('step-probe.mjs', import.meta.url)}` }

/** Each step, and the mark of step-probe.mjs that ends it, on the owner (0) or the host (1). */
const path = /** @type {const} */ ([
  ['the client connects and sends', 0, 'request'],
  ['the owner checks and signs the spec, and plans', 0, 'write'],
  ['it syncs', 0, 'synced'],
  ['it signs the `place`, which reaches the host', 1, 'place'],
  ['the host checks and admits it', 1, 'write'],
  ['it syncs', 1, 'synced'],
  ['it writes to its supervisor', 1, 'start'],
])
const lastStep = 'the supervisor records it, the spare shell execs, and the command starts and writes'

/**
 * Where the time of a start on another node goes.
 * @param {Berth} berth
 * @param {Options} options
 * @param {Bell} bell
 */
export async function steps(berth, { samples }, bell) {
  /** @type {[askedMs: number, rungMs: number][]} */
  const spans = []
  for (let sample = 0; sample < samples; sample++) {
    await delay(100)
    const job = { name: `step-${sample}`, count: 1, node: 'n2', argv: bell.argv }
    const askedMs = nowMs()
    spans.push([askedMs, (await Promise.all([bell.rung(1), berth.submit(job)]))[0]])
    await delay(50)
    await berth.remove(job.name)
  }
  /** @type {[number, string][][]} */
  const marks = []
  for (const node of berth.nodes) {
    node.signal('SIGUSR2')
    marks.push(JSON.parse(await berth.until('its marks', () => /^marks: (.*)\n/m.exec(node.diagnostics())?.[1])))
  }
  const times = spans.map(([askedMs, rungMs]) => {
    const ends = [askedMs]
    for (const [, node, what] of path) {
      const sinceMs = Number(ends.at(-1))
      ends.push(marks[node]?.find(([atMs, other]) => other === what && atMs >= sinceMs)?.[0] ?? Number.NaN)
    }
    return [...ends, rungMs]
  })
  // Where other traffic was taken for a step, the marks are not all within the start.
  const whole = times.filter((ends) => Number(ends.at(-2)) <= Number(ends.at(-1)))
  if (whole.length < samples / 2) throw new Error('the probe no longer sees the steps of a start')
  /** @type {(step: string, at: number) => [string, number]} */
  const medianOf = (step, at) => [
    step,
    quantile(
      whole.map((ends) => Number(ends[at + 1]) - Number(ends[at])),
      0.5,
    ),
  ]
  return { stepsMs: [...path.map(([step]) => step), lastStep].map(medianOf) }
}
