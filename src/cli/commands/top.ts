import { setTimeout as delay } from 'node:timers/promises'
import type { NodeUsage } from '../../model/usage.ts'
import { BerthError, hasCode, messageOf } from '../../util/errors.ts'
import { appFlag, nameAndApp } from '../app.ts'
import type { Command, Context } from '../command.ts'
import { isTerminal, note, printJson } from '../terminal.ts'
import { limitFlag, requireObserved } from '../views/listing.ts'
import { printUsage, sortOrders, type UsageLayout } from '../views/usage-tables.ts'

interface TopOptions extends UsageLayout {
  watch?: boolean
  node?: string[]
  app?: string
}

const refreshMs = 2000
const clearScreen = '\x1b[H\x1b[J'

async function measure({ client }: Context, options: TopOptions, workload: string | undefined): Promise<NodeUsage[]> {
  const { node, app, nodes: totalsOnly } = options
  const query = { workload, app, nodes: node?.join(','), instances: !totalsOnly }
  const { pages } = await client.list('GET /v1/usage', { query }).catch((error: unknown) => {
    if (!hasCode(error, 'not-found') || !/^nodes?$/.test(workload ?? '')) throw error
    throw new BerthError('not-found', `there is no workload "${workload}". For the nodes alone: berth top --nodes`)
  })
  const hosts: NodeUsage[] = []
  for await (const page of pages) hosts.push(...page)
  if (hosts.length === 0) await requireObserved(client, workload, { app })
  return hosts
}

/** A daemon that restarts, or a peer that goes, ends no watch that has begun. */
async function watch(context: Context, options: TopOptions, workload: string | undefined): Promise<never> {
  const redraws = isTerminal(process.stdout) && !context.json
  let hosts: NodeUsage[] | BerthError = await measure(context, options, workload)
  for (;;) {
    if (redraws) process.stdout.write(clearScreen)
    if (hosts instanceof BerthError) note(`Not measured: ${messageOf(hosts)}. Trying again`)
    else if (context.json) printJson(hosts, { oneLine: true })
    else printUsage(hosts, { ...options, screenRows: redraws ? process.stdout.rows : undefined })
    await delay(refreshMs)
    hosts = await measure(context, options, workload).catch((error: unknown) =>
      hasCode(error, 'no-daemon', 'no-answer', 'unavailable', 'busy') ? error : Promise.reject(error),
    )
    if (!redraws && !context.json) process.stdout.write('\n')
  }
}

export const command: Command<TopOptions, [name?: string]> = {
  usage: 'top [name]',
  summary: 'Show CPU and memory, used against reserved, for nodes and instances',
  details:
    "CPU is in cores, over the last second or more. A node's figures are those of all its instances, and MACHINE counts " +
    'its other programs too. What cannot be measured is "unknown", with the cause on stderr.',
  options: [
    { flags: '-w, --watch', description: `measure again every ${refreshMs / 1000} s` },
    { flags: '--node <node>', description: 'only this node; may be repeated', repeats: true },
    appFlag('only the workloads of this app'),
    { flags: '--nodes', description: 'only the totals of each node, and no instances' },
    { flags: '--sort <column>', description: 'the order of the tables', choices: sortOrders, default: 'cpu' },
    { ...limitFlag, description: 'at most this many rows in each table' },
  ],
  examples: ['berth top', 'berth top web --watch', 'berth top --node n2 --sort memory', 'berth top --nodes --json'],
  async run(context, options, workload) {
    if (workload !== undefined && options.app !== undefined) throw nameAndApp()
    if (context.json && options.limit !== undefined)
      throw new BerthError('invalid', '--limit cuts the tables, and JSON has every row. Leave one of them out')
    if (options.watch) return watch(context, options, workload)
    const hosts = await measure(context, options, workload)
    if (context.json) printJson(hosts)
    else printUsage(hosts, options)
  },
}
