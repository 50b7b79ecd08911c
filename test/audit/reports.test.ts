import { expect, test } from 'vitest'
import { csvLines } from '../../src/audit/csv.ts'
import { describeEntry } from '../../src/audit/describe.ts'
import type { Entry } from '../../src/audit/entry.ts'
import type { Period } from '../../src/audit/report-filter.ts'
import { pagePieces } from '../../src/audit/report-page.ts'
import { type Run, Runs, runFields } from '../../src/audit/run-report.ts'
import { mergeTimeline } from '../../src/audit/timeline.ts'
import { parseTime } from '../../src/cli/audit/flags.ts'

const formatCsv = (runs: Run[]) => [...csvLines(runFields, runs)].join('')
const at = (hour: number) => Date.UTC(2030, 0, 1, hour)
const entry = (hour: number, type: string, fields = {}) =>
  ({ time: new Date(at(hour)).toISOString(), type, decision: 'd', uid: 'u', ...fields }) as Entry

test.for([0, 20])(
  "a story keeps causes before effects with the host's clock at hour %i, and repeats nothing",
  (hour) => {
    const applied = { actor: { node: 'p', id: 'P' }, hash: 'h' }
    const controller = ['decision.made', 'decision.placed', 'decision.ended'].map((type) => entry(10, type))
    const host = [entry(hour, 'place.accepted'), entry(hour, 'instance.exited', { final: true })]
    const steps = mergeTimeline([
      { name: 'q', node: 'Q', entries: [entry(1, 'workload.applied', applied)] },
      { name: 'w', node: 'W', entries: host },
      { name: 'p', node: 'P', entries: [entry(10, 'workload.applied', applied), ...controller] },
    ]).map(({ node, entry: { type } }) => `${node} ${type}`)
    expect(steps.slice(0, 3)).toEqual(['p workload.applied', 'p decision.made', 'w place.accepted'])
    expect(steps.slice(3, 5).sort()).toEqual(['p decision.placed', 'w instance.exited'])
    expect(steps.slice(5)).toEqual(['p decision.ended'])
  },
)

function runsIn(period: Period, command: unknown = ['echo', 'a b']) {
  const runs = new Runs(period)
  for (const one of [
    entry(1, 'place.accepted', { workload: '007', command }),
    entry(2, 'instance.started'),
    entry(3, 'instance.exited', { final: true, reason: 'Exited', exitCode: 3 }),
    entry(5, 'place.accepted', { workload: 'web', decision: 'e' }),
  ]) {
    runs.take(one, 'w')
  }
  return runs.list()
}

test('a report lists what was live at any time in its period', () => {
  const names = (period: Period) => runsIn(period).map(({ workload }) => workload)
  expect(runsIn({})).toMatchObject([{ command: "echo 'a b'", exitCode: 3 }, { ended: null }])
  expect(names({ since: at(2), until: at(2) })).toEqual(['007'])
  expect(names({ since: at(4), until: at(4) })).toEqual([])
  expect(names({ since: at(9) })).toEqual(['web'])
})

test.for(['=1+1', '+1', '-1', '@A1', '\t=1', ' =1', '1e5'])('the cell %j stays text in a spreadsheet', (command) => {
  const [, row] = formatCsv(runsIn({}, command)).split('\r\n')
  expect(row).toContain(`,"'${command}",`)
  expect(row).toMatch(/^"'007",/)
})

test('quotes, commas and line breaks stay inside their cell', () => {
  expect(formatCsv(runsIn({}, 'a",=b\nc'))).toContain(',"a"",=b\nc",')
})

test('characters that a terminal obeys or that turn text around are escaped in CSV and on a page', () => {
  const text = '\x1b[2J\u202e\r<script>&"'
  expect(formatCsv(runsIn({}, text))).toContain(',"\\u{1b}[2J\\u{202e}\\u{d}<script>&""",')
  const logs = [{ name: text, entries: text, complete: text, witnesses: text }]
  const page = pagePieces({
    summary: { status: 'caveats', headline: text, logs, problems: [text], caveats: [text] },
    facts: [[text, text]],
    notes: [text],
    tables: [{ title: text, headings: [text], rows: [[[text, text]]], none: '' }],
  })
  const pieces = [...page].join('').split('\\u{1b}[2J\\u{202e}\\u{d}&#60;script&#62;&#38;&#34;')
  expect(pieces).toHaveLength(15)
  expect(pieces.join('')).not.toContain('[2J')
})

test.for([
  [[], 'may have run'],
  [['decision.unsettled', 'decision.unloading'], 'may have run'],
  [['node.forgotten', 'decision.ended'], 'may have run'],
  [['decision.placed'], 'unknown since'],
  [['decision.placed', 'node.forgotten', 'decision.ended'], 'unknown since'],
  [['decision.placed', 'decision.ended'], 'ended'],
  [['decision.refused'], undefined],
  [['decision.unloading', 'decision.unloaded'], undefined],
  [['unload.accepted'], undefined],
  [['place.refused'], undefined],
  [['instance.started'], 'running'],
] as const)('a decision with no place.accepted, and then %j, is listed as: %s', ([types, state]) => {
  const runs = new Runs({})
  for (const type of ['decision.made', ...types]) {
    const outcome = type === 'decision.ended' ? 'Exited' : undefined
    runs.take(entry(1, type, { nodeId: 'W', node: 'w', command: 'serve', known: false, outcome }), 'p')
  }
  expect(runs.list()).toMatchObject(state ? [{ state, command: 'serve' }] : [])
})

test('an entry whose fields are of the wrong types is still put into words', () => {
  const odd = { toString: 1, valueOf: 1 }
  for (const type of ['decision.made', 'place.accepted', 'instance.exited', 'constructor']) {
    const fields = { actor: 7, workload: odd, slot: odd, try: odd, command: [odd, null], exitCode: odd }
    expect(describeEntry(entry(0, type, fields))).toContain('"toString":1')
  }
})

test('a time is a date, a moment or an age, and nothing else', () => {
  const times = ['2030-01-01', '2030-01-01T02:00', '2030-01-01T05:00:00+02:00', '6h']
  expect(times.map((text) => parseTime(text, at(10)))).toEqual([0, 2, 3, 4].map(at))
  for (const text of ['yesterday', '2030-02-30', '2030-13-01', '1/2/2030', '5', '']) {
    expect(() => parseTime(text)).toThrow(/is not a time/)
  }
})
