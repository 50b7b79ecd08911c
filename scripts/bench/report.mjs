// Sets the figures against their targets.
import { lostAfterS } from './splits.mjs'
import { quantile } from './starts.mjs'

/**
 * @typedef {'medianMs' | 'p99Ms' | 'manyMs' | 'manyMb' | 'instanceMb' | 'idleRssMb' | 'idleCpuPercent' | 'psMs'
 *   | 'nodeMs' | 'firstMs' | 'idlePssMb' | 'containerMs' | 'podmanMs' | 'sweepMs' | 'xargsMs' | 'filesMbPerS' | 'connectMbPerS'} Figure
 * @typedef {'samplesMs' | 'shortSplitMs' | 'longSplitMs' | 'hostLostMs' | 'ownerLostMs'} Series
 * @typedef {Partial<Record<Figure, number> & Record<Series, number[]> & { stepsMs: [string, number][] }>} Figures
 * @typedef {{ text: string, isMet: boolean }} Goal
 * @typedef {{ what: string, cells: string[], goals: Goal[] }} Row
 */

/** @param {number} number */
export const rounded = (number) => Number(number.toPrecision(3)).toLocaleString('en')
/** @type {(number: number | undefined, unit: string) => string} */
const shown = (number, unit) => (number === undefined ? '' : `${rounded(number)} ${unit}`)

/**
 * No goal if a figure that it needs was not measured.
 * @type {(value: number, text: string, isMet: boolean) => Goal[]}
 */
const goal = (value, text, isMet) => (Number.isFinite(value) ? [{ text, isMet }] : [])
/** @type {(value: number | undefined, bound: number, unit: string) => Goal[]} */
const below = (value, bound, unit) => goal(Number(value), `under ${bound} ${unit}`, Number(value) < bound)
/** @type {(value: number | undefined, bound: number, unit: string) => Goal[]} */
const above = (value, bound, unit) => goal(Number(value), `${bound} ${unit}`, Number(value) >= bound)
/** @type {(ratio: number, wanted: number) => Goal[]} */
const beats = (ratio, wanted) => goal(ratio, `Nomad / Berth is ${rounded(ratio)}, at least ${wanted}`, ratio >= wanted)
/** @type {(ratio: number, bound: number, other: string) => Goal[]} */
const within = (ratio, bound, other) =>
  goal(ratio, `Berth / ${other} is ${rounded(ratio)}, at most ${bound}`, ratio <= bound)

const ratioOf = (one = Number.NaN, other = Number.NaN) => one / other

/**
 * @param {Record<string, Figures>} figures
 * @param {import('./starts.mjs').Options} options
 */
export function rowsOf({ Berth: berth = {}, Nomad: nomad = {}, spawn = {}, floor = {} }, { instances, jobs }) {
  /** @type {(what: string, key: Figure, unit: string, ...goals: Goal[][]) => Row} */
  const row = (what, key, unit, ...goals) => ({
    what,
    cells: [berth, nomad, floor, spawn].map((figures) => shown(figures[key], unit)),
    goals: goals.flat(),
  })
  /** @type {(what: string, allMs: number[] | undefined, boundMs: number) => Row | undefined} */
  const rounds = (what, allMs, boundMs) =>
    allMs && {
      what: `${what}: median, worst of ${allMs.length}`,
      cells: [[0.5, 1].map((share) => shown(quantile(allMs, share) / 1000, 's')).join(', '), '', '', ''],
      goals: below(quantile(allMs, 1) / 1000, boundMs / 1000, 's'),
    }
  /** @type {(what: string, key: Figure, otherKey: Figure, other: string, bound: number) => Row} */
  const beside = (what, key, otherKey, other, bound) =>
    row(
      what,
      key,
      'ms',
      within(ratioOf(berth[key], berth[otherKey]), bound, `${other} (${shown(berth[otherKey], 'ms')})`),
    )
  /** @param {Figure} key */
  const lead = (key) => ratioOf(nomad[key], berth[key])
  return [
    row('request to running, median', 'medianMs', 'ms', beats(lead('medianMs'), 20)),
    row(
      "the same, the slowest node's first start",
      'firstMs',
      'ms',
      within(ratioOf(berth.firstMs, berth.medianMs), 3, 'its median'),
    ),
    row('the same, p99', 'p99Ms', 'ms'),
    row(
      `${instances} instances running`,
      'manyMs',
      'ms',
      beats(lead('manyMs'), 30),
      within(ratioOf(berth.manyMs, spawn.manyMs), 1.5, 'spawn'),
    ),
    row('PSS of all nodes with those', 'manyMb', 'MB', beats(lead('manyMb'), 30)),
    row('each further instance', 'instanceMb', 'MB', below(berth.instanceMb, 0.5, 'MB')),
    row('an idle node with its supervisor, RSS', 'idleRssMb', 'MB', beats(lead('idleRssMb'), 1)),
    row('the same, PSS', 'idlePssMb', 'MB'),
    row('the same, of a core', 'idleCpuPercent', '%', below(berth.idleCpuPercent, 0.2, '%')),
    beside('a container, request to running', 'containerMs', 'podmanMs', 'podman run -d', 1.2),
    beside(`a sweep of ${jobs.toLocaleString('en')} times true`, 'sweepMs', 'xargsMs', 'xargs -P', 3),
    row('berth ps', 'psMs', 'ms', within(ratioOf(berth.psMs, berth.nodeMs), 2.5, 'node -e 0')),
    row('files', 'filesMbPerS', 'MB/s', above(berth.filesMbPerS, 100, 'MB/s')),
    row('connect', 'connectMbPerS', 'MB/s', above(berth.connectMbPerS, 100, 'MB/s')),
    rounds('settled after a split of 0.5 to 7.5 s', berth.shortSplitMs, 1000),
    rounds('settled after a split of 10 to 70 s', berth.longSplitMs, 1000),
    rounds('fence, host lost', berth.hostLostMs, (lostAfterS + 2) * 1000),
    rounds('fence, host and owner lost', berth.ownerLostMs, (lostAfterS + 7) * 1000),
    ...(berth.stepsMs ?? []).map(([step, ms]) => ({
      what: `step: ${step}`,
      cells: [shown(ms, 'ms'), '', '', ''],
      goals: [],
    })),
  ].flatMap((one) => (one?.cells.some(Boolean) ? one : []))
}

/**
 * As Markdown.
 * @param {Row[]} rows
 */
export function tableOf(rows) {
  /** @param {Goal[]} goals */
  const verdicts = (goals) => goals.map(({ text, isMet }) => `${text}: ${isMet ? 'met' : '**missed**'}`).join('; ')
  return [
    ['', 'Berth', 'Nomad', 'floor', 'spawn', 'target'],
    Array(6).fill('---'),
    ...rows.map(({ what, cells, goals }) => [what, ...cells, verdicts(goals)]),
  ]
    .map((cells) => `| ${cells.join(' | ')} |`)
    .join('\n')
}
