import { formatDuration } from '../util/duration.ts'
import { printable } from '../util/text.ts'
import type { Context } from './command.ts'
import { type Colour, note, paint, printJson } from './terminal.ts'

export type Cell = string | number | null | undefined | { text: string; colour: Colour | undefined }

/** Each heading with what a row shows under it. */
export type Columns<Row> = Record<string, (row: Row) => Cell>

/** A table that can be added to. Its headings come with the first rows, and its columns only ever widen. */
export class Table<Row> {
  private readonly widths: number[] = []

  constructor(
    private readonly columns: Columns<Row>,
    private readonly indent = '',
  ) {}

  print(rows: Row[]): void {
    const { columns, widths } = this
    const lines = rows.map((row) => Object.values(columns).map((column) => cellOf(column(row))))
    if (widths.length === 0) lines.unshift(Object.keys(columns).map((text) => ({ text, colour: 'bold' })))
    for (const line of lines) {
      for (const [at, { text }] of line.entries()) widths[at] = Math.max(widths[at] ?? 0, text.length)
    }
    const padded = lines.map((line) =>
      line.map(({ text, colour }, at) => paint(text, colour) + ' '.repeat((widths[at] ?? 0) - text.length)),
    )
    process.stdout.write(padded.map((cells) => `${this.indent}${cells.join('  ').trimEnd()}\n`).join(''))
  }
}

function cellOf(cell: Cell): { text: string; colour: Colour | undefined } {
  const { text, colour } = typeof cell === 'object' && cell !== null ? cell : { text: cell ?? '', colour: undefined }
  return { text: printable(String(text)) || '-', colour }
}

export function printTable<Row>(rows: Row[], columns: Columns<Row>, indent = ''): void {
  new Table(columns, indent).print(rows)
}

/** A list as JSON or as a table. `none` goes to stderr in place of an empty table. */
export function printList<Row>({ json }: Context, rows: Row[], columns: Columns<Row>, none: string): void {
  if (json) printJson(rows)
  else if (rows.length === 0) note(none)
  else printTable(rows, columns)
}

export function age(time: string): string {
  return formatDuration(Math.max(1000, Date.now() - Date.parse(time)))
}

export function pairs(record: Record<string, string | number>): string {
  return Object.entries(record)
    .map(([key, value]) => `${key}=${value}`)
    .join(',')
}

/** A table whose cells are lists of lines. */
export function printTallTable(headings: string[], rows: string[][][]): void {
  const lines = rows.flatMap((cells) =>
    Array.from({ length: Math.max(1, ...cells.map((cell) => cell.length)) }, (_, at) =>
      cells.map((cell) => cell[at] ?? (at === 0 ? '' : ' ')),
    ),
  )
  printTable(lines, Object.fromEntries(headings.map((heading, at) => [heading, (line: string[]) => line[at]])))
}
