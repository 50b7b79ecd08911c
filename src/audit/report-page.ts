import { printable } from '../util/text.ts'
import type { VerdictSummary } from './summary.ts'

export interface PageTable {
  title: string
  headings: string[]
  /** A cell may have several lines. */
  rows: Iterable<string[][]>
  /** Said in place of a table with no rows. */
  none: string
}

export interface ReportPage {
  summary: VerdictSummary
  /** What the report covers, such as its period, by label. */
  facts: [label: string, value: string][]
  notes: string[]
  tables: PageTable[]
}

const style = `
body { font: 14px/1.45 system-ui, sans-serif; color: #1b1f24; background: #fff; margin: 2rem }
h1 { font-size: 1.5rem } h2 { font-size: 1.15rem; margin-top: 2rem } h3 { font-size: 1rem; margin-bottom: 0 }
header { border: 1px solid; border-left-width: 8px; padding: 0 1rem 0.5rem; overflow-wrap: anywhere }
header h2 { margin-top: 1rem }
.verified { border-color: #1a7f37 } .caveats { border-color: #9a6700 } .failed { border-color: #cf222e }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 0 1rem } dt { font-weight: 600 } dd { margin: 0 }
table { border-collapse: collapse; width: 100%; font-size: 13px }
th, td { border-bottom: 1px solid #d0d7de; padding: 0.3rem 0.6rem; text-align: left; vertical-align: top }
th { background: #f6f8fa } td, dd, li { unicode-bidi: isolate } td { white-space: pre-wrap; overflow-wrap: break-word }
td:first-child { white-space: nowrap } td:last-child { overflow-wrap: anywhere; min-width: 20ch } tr { break-inside: avoid }
@page { size: landscape } @media print { body { margin: 0; font-size: 11px } table { font-size: 9px } }
`

function escaped(text: string): string {
  return printable(text).replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`)
}

function list(title: string, items: string[]): string {
  if (items.length === 0) return ''
  return `<h3>${title}</h3>\n<ul>\n${items.map((item) => `<li>${escaped(item)}</li>\n`).join('')}</ul>\n`
}

function* table({ title, headings, rows, none }: PageTable): Generator<string> {
  yield `<h2>${escaped(title)}</h2>\n`
  let isEmpty = true
  for (const row of rows) {
    if (isEmpty)
      yield `<table>\n<thead><tr>${headings.map((one) => `<th>${escaped(one)}</th>`).join('')}</tr></thead>\n`
    isEmpty = false
    yield `<tr>${row.map((lines) => `<td>${lines.map(escaped).join('<br>')}</td>`).join('')}</tr>\n`
  }
  yield isEmpty ? `<p>${escaped(none)}</p>\n` : '</table>\n'
}

/** One page that runs no script and loads nothing, a piece at a time. */
export function* pagePieces({ summary, facts, notes, tables }: ReportPage): Generator<string> {
  yield `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Berth audit report</title>
<style>${style}</style>
<h1>Berth audit report</h1>
<header class="${summary.status}">
<h2>${escaped(summary.headline)}</h2>
${list('Problems', summary.problems)}${list('Not vouched for', summary.caveats)}${list('Not in this report', notes)}</header>
<dl>
${facts.map(([label, value]) => `<dt>${escaped(label)}</dt><dd>${escaped(value)}</dd>\n`).join('')}</dl>
`
  const rows = summary.logs.map(({ name, entries, complete, witnesses }) => [
    [name],
    [entries],
    [complete],
    [witnesses],
  ])
  const headings = ['Log', 'Entries', 'Complete up to', 'Witnessed by']
  for (const one of [{ title: 'Logs', headings, rows, none: 'No log could be checked.' }, ...tables]) yield* table(one)
  yield '</html>\n'
}
