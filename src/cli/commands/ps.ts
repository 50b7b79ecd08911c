import type { InstanceView } from '../../model/views.ts'
import type { Command } from '../command.ts'
import { type Cell, type Columns, pairs, sayList } from '../table.ts'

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

export const command: Command<{ watch?: boolean }, [name?: string]> = {
  usage: 'ps [name]',
  summary: 'List the instances of every workload, or of one',
  options: [{ flags: '-w, --watch', description: 'go on to print each change' }],
  examples: ['berth ps', 'berth ps web --watch'],
  async run(context, { watch }, workload) {
    if (watch) {
      const { sayChanges } = await import('../watch.ts')
      return sayChanges(context, context.client.lines('GET /v1/watch/instances', { query: { workload } }), columns)
    }
    const instances = await context.client.call('GET /v1/instances', { query: { workload } })
    sayList(context, instances, columns, 'There are no instances.')
  },
}
