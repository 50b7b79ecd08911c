import type { Change } from '../../api/routes/watch.ts'
import type { Context } from '../command.ts'
import { resumingWatch } from '../failover.ts'
import { type Columns, Table } from '../table.ts'
import { printJson } from '../terminal.ts'
import { askUsual, noteOmitted } from './listing.ts'

/** Prints the table as it is, and then a row for each change. As JSON it prints the changes, one a line. */
export async function printChanges<Row extends { uid: string } | { id: string }, Query>(
  { client, json }: Context,
  queries: [Query, Query],
  open: (query: Query) => AsyncGenerator<Change<Row>>,
  { command, columns }: { command: string; columns: Columns<Row> },
): Promise<void> {
  const [changes, start] = await askUsual(queries, async (query) => {
    const keyOf = (row: Row): string => ('id' in row ? row.id : row.uid)
    const opened = client.usesToken ? resumingWatch(() => open(query), keyOf) : open(query)
    return [opened, await opened.next()] as const
  })
  const shown = Object.entries(columns).map(([heading, cell]) => [
    heading,
    ({ object }: { object: Row }) => cell(object),
  ])
  const table = new Table<{ type: string; object: Row }>({ EVENT: ({ type }) => type, ...Object.fromEntries(shown) })
  let first: { type: string; object: Row }[] | undefined = []
  for (let next = start; !next.done; next = await changes.next()) {
    const change = next.value
    if (json) printJson(change, { oneLine: true })
    else if (change.type === 'synced') {
      table.print(first ?? [])
      noteOmitted(change.omittedJobs, `${command} --watch`)
      first = undefined
    } else if (first) first.push(change)
    else table.print([change])
  }
}
