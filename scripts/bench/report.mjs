// Sets the figures against their targets.
import { lostAfterS } from './splits.mjs'
import { quantile } from './starts.mjs'

export const rounded = (number) => Number(number.toPrecision(3)).toLocaleString('en')
const shown = (number, unit) => (Number.isFinite(number) ? `${rounded(number)} ${unit}` : '')

/** Each returns nothing if a figure that it needs was not measured. */
const goal = (value, text, isMet) => (Number.isFinite(value) ? [{ text, isMet }] : [])
const below = (value, bound, unit) => goal(value, `under ${bound} ${unit}`, value < bound)
const above = (value, bound, unit) => goal(value, `${bound} ${unit}`, value >= bound)
const beats = (ratio, wanted) => goal(ratio, `Nomad / Berth is ${rounded(ratio)}, at least ${wanted}`, ratio >= wanted)
const within = (ratio, bound, other) =>
  goal(ratio, `Berth / ${other} is ${rounded(ratio)}, at most ${bound}`, ratio <= bound)

export function rowsOf({ Berth: berth = {}, Nomad: nomad = {}, spawn = {} }, { instances }) {
  const row = (what, key, unit, ...goals) => ({
    what,
    cells: [berth, nomad, spawn].map((figures) => shown(figures[key], unit)),
    goals: goals.flat(),
  })
  const rounds = (what, allMs, boundMs) =>
    allMs && {
      what: `${what}: median, worst of ${allMs.length}`,
      cells: [[0.5, 1].map((share) => shown(quantile(allMs, share) / 1000, 's')).join(', '), '', ''],
      goals: below(quantile(allMs, 1) / 1000, boundMs / 1000, 's'),
    }
  const lead = (key) => nomad[key] / berth[key]
  return [
    row('request to running, median', 'medianMs', 'ms', beats(lead('medianMs'), 20)),
    row('request to running, p99', 'p99Ms', 'ms'),
    row(
      `${instances} instances running`,
      'manyMs',
      'ms',
      beats(lead('manyMs'), 30),
      within(berth.manyMs / spawn.manyMs, 2, 'spawn'),
    ),
    row('PSS of all nodes with those', 'manyMb', 'MB', beats(lead('manyMb'), 30)),
    row('each further instance', 'instanceMb', 'MB', below(berth.instanceMb, 0.5, 'MB')),
    row('an idle node, RSS', 'idleRssMb', 'MB', beats(lead('idleRssMb'), 1)),
    row('an idle node, of a core', 'idleCpuPercent', '%', below(berth.idleCpuPercent, 0.5, '%')),
    row('berth ps', 'psMs', 'ms', within(berth.psMs / berth.nodeMs, 2.5, 'node -e 0')),
    row('files', 'filesMbPerS', 'MB/s', above(berth.filesMbPerS, 100, 'MB/s')),
    row('connect', 'connectMbPerS', 'MB/s', above(berth.connectMbPerS, 100, 'MB/s')),
    rounds('settled after a split of 0.5 to 7.5 s', berth.shortSplitMs, 1000),
    rounds('settled after a split of 10 to 70 s', berth.longSplitMs, 1000),
    rounds('fence, host lost', berth.hostLostMs, (lostAfterS + 2) * 1000),
    rounds('fence, host and owner lost', berth.ownerLostMs, (lostAfterS + 7) * 1000),
  ].filter((one) => one?.cells.some(Boolean))
}

/** As Markdown. */
export function tableOf(rows) {
  const verdicts = (goals) => goals.map(({ text, isMet }) => `${text}: ${isMet ? 'met' : '**missed**'}`).join('; ')
  return [
    ['', 'Berth', 'Nomad', 'spawn', 'target'],
    Array(5).fill('---'),
    ...rows.map(({ what, cells, goals }) => [what, ...cells, verdicts(goals)]),
  ]
    .map((cells) => `| ${cells.join(' | ')} |`)
    .join('\n')
}
