import type { BerthClient } from '../../api/client.ts'
import type { InstanceView } from '../../model/views.ts'
import { BerthError, hasCode } from '../../util/errors.ts'
import type { Command } from '../command.ts'
import { changedOn, listedOn } from '../instances-on.ts'
import { askUsual, type ListOptions, listFlags, noneOf, printListing, queriesOf } from '../listing.ts'
import { type SelectorOption, selectHosts, selectorFlag } from '../node-selector.ts'
import { type Cell, type Columns, pairs } from '../table.ts'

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
      const { printChanges } = await import('../watch-table.ts')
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
    return printListing(context, list, options, { ...table, none, ifEmpty })
  },
}
