import type { BerthClient } from '../../api/client.ts'
import type { InstanceView } from '../../model/views.ts'
import { describeSlots, runsOnce, slotTotal } from '../../model/workload-state.ts'
import { hasCode } from '../../util/errors.ts'
import { quote } from '../../util/text.ts'
import type { Command } from '../command.ts'
import { type SelectorOption, selectHosts, selectorFlag } from '../node/selector.ts'
import { type Cell, type Columns, pairs } from '../table.ts'
import { note } from '../terminal.ts'
import { changedOn, listedOn } from '../views/instances-on.ts'
import {
  askUsual,
  type ListOptions,
  listFlags,
  noneOf,
  printListing,
  queriesOf,
  requireObserved,
} from '../views/listing.ts'

function stateOf({ state, healthy, exitCode }: InstanceView): Cell {
  if (state === 'running') return healthy ? { text: state, colour: 'green' } : { text: 'unhealthy', colour: 'yellow' }
  if (state === 'exited') return { text: state, colour: exitCode === 0 ? undefined : 'red' }
  return { text: state, colour: state === 'unknown' || state === 'backoff' ? 'red' : 'yellow' }
}

const columns: Columns<InstanceView> = {
  ID: ({ id }) => id,
  WORKLOAD: ({ workload }) => workload,
  SLOT: ({ slot }) => slot,
  NODE: ({ node }) => node,
  STATE: stateOf,
  EXIT: ({ exitCode }) => exitCode,
  RESTARTS: ({ restarts }) => restarts,
  PORTS: ({ ports }) => pairs(ports),
  MESSAGE: ({ message }) => message,
}

/** A slot's label shows plain values as they are, and ends with "@" and a hash where it cannot. */
const valuesColumn: Columns<InstanceView> = {
  VALUES: ({ slot, matrix = {} }) =>
    String(slot).includes('@')
      ? Object.entries(matrix)
          .map(([name, value]) => `${name}=${quote(value)}`)
          .join(' ')
      : undefined,
}

/** A slot that has not started has no instance, and so no row. */
async function noteAbsentSlots(client: BerthClient, name: string, rows: InstanceView[]): Promise<void> {
  const view = await client
    .call('GET /v1/workloads/:name', { params: { name } })
    .catch((error: unknown) => (hasCode(error, 'forbidden', 'not-found') ? undefined : Promise.reject(error)))
  const total = view && runsOnce(view) ? slotTotal(view.status.slots) : 0
  const absent = total - new Set(rows.map(({ slot }) => slot)).size
  if (!view || total < 2 || absent <= 0) return
  note(
    `${absent} of ${total} slots ${absent === 1 ? 'has' : 'have'} not started (${describeSlots(view)}). See: berth explain ${name}`,
  )
}

export const command: Command<ListOptions & SelectorOption, [name?: string]> = {
  usage: 'ps [name]',
  summary: 'List the instances of every workload, or of one',
  options: [...listFlags('workload/slot'), selectorFlag('only those on the hosts whose labels match now')],
  examples: [
    'berth ps',
    'berth ps --app shop',
    'berth ps --selector site=north',
    'berth ps --finished 0',
    'berth ps web --watch',
  ],
  async run(context, options, workload) {
    const { client } = context
    const queries = queriesOf(context, options, workload)
    const table = { command: 'ps', columns, placeOf: (view: InstanceView) => `${view.workload}/${view.slot}` }
    const hosts = options.selector === undefined ? undefined : await selectHosts(client, options.selector)
    const nodes = hosts && new Set(hosts.map(({ id }) => id))
    if (options.watch) {
      const { printChanges } = await import('../views/watch-table.ts')
      return printChanges(
        context,
        queries,
        (query) => {
          const changes = client.lines('GET /v1/watch/instances', { query: { ...query, workload } })
          return nodes ? changedOn(changes, nodes) : changes
        },
        table,
      )
    }
    const list = await askUsual(queries, async ({ limit, ...query }) => {
      const all = await client.list('GET /v1/instances', {
        query: { ...query, workload, limit: nodes ? undefined : limit },
      })
      return nodes ? listedOn(all, nodes, limit) : all
    })
    const none = nodes ? 'No instances match.' : noneOf('instances', options, list)
    const ifEmpty = (): Promise<void> => requireObserved(client, workload, options)
    const rows = await printListing(context, list, options, {
      ...table,
      none,
      ifEmpty,
      moreColumns: (shown) => (shown.some(({ slot }) => String(slot).includes('@')) ? valuesColumn : {}),
    })
    const isWhole = !context.json && (options.limit ?? options.after ?? nodes) === undefined
    if (workload !== undefined && isWhole) await noteAbsentSlots(client, workload, rows)
  },
}
