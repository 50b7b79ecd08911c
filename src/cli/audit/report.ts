import { once } from 'node:events'
import { csvLines } from '../../audit/csv.ts'
import type { ReportFilter } from '../../audit/report-filter.ts'
import { type PageTable, pagePieces } from '../../audit/report-page.ts'
import { summarize } from '../../audit/summary.ts'
import { BerthError } from '../../util/errors.ts'
import { type Command, exit } from '../command.ts'
import { printTallTable } from '../table.ts'
import { note, printJson } from '../terminal.ts'
import { meshFlag, periodFlags } from './flags.ts'
import type { Report } from './read-report.ts'
import {
  cellsOf,
  eventColumns,
  type ReportColumns,
  runColumns,
  type Section,
  sections,
  titles,
} from './report-tables.ts'
import { findingsOf } from './verify.ts'
import { type VerifyFlags, verifyFlags } from './verify-flags.ts'

type Options = ReportFilter & VerifyFlags & { mesh?: string; by?: Section; csv?: boolean; html?: boolean }

const onAuthors =
  'Each is proved by its own signature, but for those marked "author reported", whom only the nodes name'

async function write(pieces: Iterable<string>): Promise<void> {
  for (const piece of pieces) if (!process.stdout.write(piece)) await once(process.stdout, 'drain')
}

function factsOf({ since, until, node, actor, workload }: ReportFilter): [string, string][] {
  const [from, to] = [since, until].map((ms) => (ms === undefined ? ms : new Date(ms).toISOString()))
  const facts = { From: from, Until: to, Node: node, Actor: actor, Workload: workload }
  return Object.entries(facts).flatMap(([label, value]): [string, string][] => (value ? [[label, value]] : []))
}

function tableOf(section: Section, { runs, events }: Report, isFiltered: boolean): PageTable & { rows: string[][][] } {
  const { title, none } = titles[section]
  const of = <Row>(rows: Row[], columns: ReportColumns<Row>): PageTable & { rows: string[][][] } => ({
    title,
    none: `${none}${isFiltered ? ' within these filters' : ''}.`,
    headings: Object.keys(columns),
    rows: rows.map((row) => cellsOf(row, columns)),
  })
  return section === 'runs' ? of(runs, runColumns) : of(events.get(section) ?? [], eventColumns[section])
}

async function writeCsv(section: Section, { runs, events }: Report): Promise<void> {
  if (section === 'runs') return write(csvLines((await import('../../audit/run-report.ts')).runFields, runs))
  const { changeFields, eventFields } = await import('../../audit/event-report.ts')
  return write(csvLines(section === 'changes' ? changeFields : eventFields, events.get(section) ?? []))
}

export const report: Command<Options, [dir: string]> = {
  usage: 'report <dir>',
  summary: 'List who ran, changed or accessed what, where and when, from an export',
  details: 'It verifies the export first, and lists nothing if that fails. It needs no daemon.',
  options: [
    {
      flags: '--by <section>',
      description: 'what to list: by default runs, and on a page all four',
      choices: sections,
    },
    ...periodFlags,
    { flags: '--node <name>', description: 'only what was on, by or about this node' },
    { flags: '--actor <name>', description: 'only what this user, node, token or USER@NODE did' },
    { flags: '--workload <name>', description: 'only this workload' },
    { flags: '--csv', description: 'print CSV for a spreadsheet' },
    { flags: '--html', description: 'print one self-contained page, with the verdict on top' },
    meshFlag,
    ...verifyFlags,
  ],
  examples: [
    'berth audit report ./audit --since 2026-03-01 --until 2026-04-01',
    'berth audit report ./audit --by changes --actor alice --csv',
    'berth audit report ./audit --html > report.html',
  ],
  async run({ json }, { by, csv, html, since, until, node, actor, workload, ...request }, dir) {
    if ([csv, html, json].filter(Boolean).length > 1) {
      throw new BerthError('invalid', 'give only one of --csv, --html and --json')
    }
    if (since !== undefined && until !== undefined && since > until) {
      throw new BerthError('invalid', '--since is later than --until. Swap them')
    }
    const filter = { since, until, node, actor, workload }
    const section = by ?? 'runs'
    const wanted = html && !by ? sections : [section]
    const found = await (await import('./read-report.ts')).readReport(dir, wanted, filter, request)
    const { verdict, notes } = found
    const facts = factsOf(filter)
    for (const line of [...findingsOf(verdict), ...notes]) note(line)
    if (html) {
      const tables = verdict.ok ? wanted.map((one) => tableOf(one, found, facts.length > 0)) : []
      const about: [string, string][] = [
        ['Export', dir],
        ['Made', new Date().toISOString()],
        ...facts,
        ['Authors', onAuthors],
      ]
      await write(pagePieces({ summary: summarize(verdict), facts: about, notes, tables }))
    }
    if (!verdict.ok) return exit.failed
    if (json) printJson(section === 'runs' ? found.runs : found.events.get(section))
    else if (csv) await writeCsv(section, found)
    else if (!html) {
      const { headings, rows, none } = tableOf(section, found, facts.length > 0)
      if (rows.length === 0) note(none)
      else printTallTable(headings, rows)
    }
    return exit.done
  },
}
