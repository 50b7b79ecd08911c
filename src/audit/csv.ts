import { printable } from '../util/text.ts'

type Value = string | string[] | number | null

function cell(value: Value): string {
  if (value === null || typeof value === 'number') return String(value ?? '')
  const text = [value]
    .flat()
    .join('\n')
    .replace(/[^\t\n]+/g, printable)
  const active = /^\s*[=+\-@＝＋－＠]|^[\t\n]/u.test(text) || (text !== '' && !Number.isNaN(Number(text)))
  return `"${active ? "'" : ''}${text.replaceAll('"', '""')}"`
}

/**
 * RFC 4180, a line at a time. Text that a spreadsheet would take for a formula or a number gets a leading apostrophe,
 * and characters that it or a terminal would obey or hide are escaped.
 */
export function* csvLines<Field extends string>(fields: Field[], rows: Record<Field, Value>[]): Generator<string> {
  yield `${fields.join(',')}\r\n`
  for (const row of rows) yield `${fields.map((field) => cell(row[field])).join(',')}\r\n`
}
