import { formatDuration } from '../model/duration.ts'
import { printable } from '../model/wording.ts'
import type { Context } from './command.ts'
import { type Colour, note, paint, sayJson } from './terminal.ts'

export type Cell = string | number | null | undefined | { text: string; colour: Colour | undefined }

/** Each heading with what a row shows under it. */
export type Columns<Row> = Record<string, (row: Row) => Cell>

export function formatTable<Row>(rows: Row[], columns: Columns<Row>, indent = ''): string[] {
  const cells = [
    Object.keys(columns).map((text) => ({ text, colour: 'bold' as const })),
    ...rows.map((row) => Object.values(columns).map((column) => cellOf(column(row)))),
  ]
  const widths = Object.keys(columns).map((_, at) =>
    cells.reduce((widest, line) => Math.max(widest, line[at]?.text.length ?? 0), 0),
  )
  return cells.map((line) => {
    const padded = line.map(({ text, colour }, at) => paint(text, colour) + ' '.repeat((widths[at] ?? 0) - text.length))
    return indent + padded.join('  ').trimEnd()
  })
}

function cellOf(cell: Cell): { text: string; colour: Colour | undefined } {
  const { text, colour } = typeof cell === 'object' && cell !== null ? cell : { text: cell ?? '', colour: undefined }
  return { text: printable(String(text)) || '-', colour }
}

export function sayTable<Row>(rows: Row[], columns: Columns<Row>, indent = ''): void {
  process.stdout.write(`${formatTable(rows, columns, indent).join('\n')}\n`)
}

/** A list as JSON or as a table. `none` goes to stderr in place of an empty table. */
export function sayList<Row>({ json }: Context, rows: Row[], columns: Columns<Row>, none: string): void {
  if (json) sayJson(rows)
  else if (rows.length === 0) note(none)
  else sayTable(rows, columns)
}

export function age(time: string): string {
  return formatDuration(Math.max(1000, Date.now() - Date.parse(time)))
}

export function pairs(record: Record<string, string | number>): string {
  return Object.entries(record)
    .map(([key, value]) => `${key}=${value}`)
    .join(',')
}
