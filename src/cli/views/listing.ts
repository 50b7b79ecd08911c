import type { BerthClient, List } from '../../api/client.ts'
import { BerthError, hasCode } from '../../util/errors.ts'
import { appFlag, nameAndApp } from '../app.ts'
import type { Context, Flag } from '../command.ts'
import { parseWhole } from '../input.ts'
import { type Columns, printList } from '../table.ts'
import { note, printJsonList } from '../terminal.ts'

/** How many finished jobs a table shows unless it is told otherwise. */
const finishedShown = 50

export interface ListOptions {
  watch?: boolean
  all?: boolean
  finished?: number
  app?: string
  prefix?: string
  limit?: number
  after?: string
}

interface ListQuery {
  app?: string
  prefix?: string
  finishedJobs?: number
  limit?: number
  after?: string
}

export const limitFlag: Flag = { flags: '--limit <count>', description: 'at most this many rows', parse: parseLimit }

export function listFlags(place: string): Flag[] {
  return [
    { flags: '-w, --watch', description: 'go on to print each change' },
    {
      flags: '-a, --all',
      description: `include every finished job, as --json does, and not only the newest ${finishedShown}`,
    },
    { flags: '--finished <count>', description: 'include only this many finished jobs, the newest', parse: parseWhole },
    appFlag('only the workloads of this app'),
    { flags: '--prefix <text>', description: 'only workloads whose name starts with this' },
    limitFlag,
    { flags: `--after <${place}>`, description: 'start after this row' },
  ]
}

function parseLimit(text: string): number {
  const limit = parseWhole(text)
  if (limit < 1) throw new BerthError('invalid', 'it must be at least 1')
  return limit
}

/** What the flags ask the daemon for, and what a table asks for besides. */
export function queriesOf(
  { json }: Context,
  options: ListOptions,
  name: string | undefined,
): [asked: ListQuery, usual: ListQuery] {
  const { watch, all, finished, app, prefix, limit, after } = options
  if (all && finished !== undefined) throw new BerthError('invalid', '--all and --finished disagree. Leave one out')
  if (watch && (limit ?? after) !== undefined)
    throw new BerthError('invalid', '--watch has no pages. Leave out --limit and --after')
  if (name !== undefined && (prefix ?? finished) !== undefined) {
    throw new BerthError('invalid', '--prefix and --finished choose among workloads. Leave them out, or the name')
  }
  if (name !== undefined && app !== undefined) throw nameAndApp()
  // One more row tells whether there are more.
  const asked = { app, prefix, finishedJobs: finished, after, limit: limit && (json ? limit : limit + 1) }
  const isBrief = !json && !all && name === undefined && finished === undefined
  return [asked, isBrief ? { ...asked, finishedJobs: finishedShown } : asked]
}

/** A daemon that has not been restarted since an upgrade knows no filters. It is asked without those that nobody gave. */
export function askUsual<Query, T>([asked, usual]: [Query, Query], ask: (query: Query) => Promise<T>): Promise<T> {
  return ask(usual).catch((error: unknown) => {
    if (asked === usual || !hasCode(error, 'invalid') || !error.message.includes('has no parameter')) throw error
    return ask(asked)
  })
}

export function noteOmitted(count: number | undefined, command: string): void {
  if (!count) return
  const jobs = count === 1 ? '1 older finished job is' : `${count.toLocaleString('en')} older finished jobs are`
  note(`${jobs} not shown. To see every job: berth ${command} --all`)
}

/** What to say of an empty list, which may be empty only through its filters. */
export function noneOf(things: string, { app, prefix, after }: ListOptions, { omittedJobs }: List<unknown>): string {
  return (app ?? prefix ?? after) !== undefined || omittedJobs > 0 ? `No ${things} match.` : `There are no ${things}.`
}

interface TableOf<Row> {
  command: string
  columns: Columns<Row>
  /** Said in place of an empty table. */
  none: string
  /** What `--after` takes. */
  placeOf(row: Row): string
  /** Those that only some rows need. */
  moreColumns?(rows: Row[]): Columns<Row>
  /** Runs before an empty list is printed, and may throw. */
  ifEmpty?(): Promise<void>
}

function withAppColumn<Row extends { app?: string }>(columns: Columns<Row>): Columns<Row> {
  const cells = Object.entries(columns)
  const at = cells.findIndex(([heading]) => heading === 'NAME' || heading === 'WORKLOAD') + 1
  return Object.fromEntries(cells.toSpliced(at, 0, ['APP', ({ app }) => app]))
}

/** Prints a list, and says on stderr what it leaves out. Resolves with the rows, if they were for a table. */
export async function printListing<Row extends { app?: string }>(
  context: Context,
  list: List<Row>,
  { limit }: ListOptions,
  table: TableOf<Row>,
): Promise<Row[]> {
  const { command, columns, none, placeOf, ifEmpty } = table
  async function* pages(): AsyncGenerator<Row[]> {
    let count = 0
    for await (const page of list.pages) {
      count += page.length
      yield page
    }
    if (count === 0) await ifEmpty?.()
  }
  const rows: Row[] = []
  if (context.json) await printJsonList(pages())
  else {
    for await (const page of pages()) for (const row of page) rows.push(row)
    const last = limit === undefined ? undefined : rows[limit - 1]
    const shown = last ? rows.filter((row, at) => at < (limit ?? 0) || placeOf(row) === placeOf(last)) : rows
    const hasApps = shown.some(({ app }) => app !== undefined)
    printList(context, shown, { ...(hasApps ? withAppColumn(columns) : columns), ...table.moreColumns?.(shown) }, none)
    if (last && rows.length > (limit ?? 0)) note(`The list is cut here. For the rest, add: --after ${placeOf(last)}`)
  }
  noteOmitted(list.omittedJobs, command)
  return rows
}

/** While no peer acts for a workload, an empty list would wrongly say that nothing of it runs. */
export async function requireObserved(
  client: BerthClient,
  name: string | undefined,
  { app, prefix }: ListOptions,
): Promise<void> {
  const asked =
    name === undefined
      ? askUsual(
          [
            { app, prefix },
            { app, prefix, finishedJobs: 0 },
          ],
          (query) => client.call('GET /v1/workloads', { query }),
        )
      : client.call('GET /v1/workloads/:name', { params: { name } }).then((view) => [view])
  // A worker lists only what it runs itself, and may not ask.
  const workloads = await asked.catch((error: unknown) => (hasCode(error, 'forbidden') ? [] : Promise.reject(error)))
  for (const { name, status } of workloads) {
    const [ready] = status.conditions
    if (ready?.status === 'Unknown')
      throw new BerthError('unavailable', `where ${name} runs is not known: ${ready.message}`)
  }
}
