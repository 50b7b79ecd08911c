import type { QueuedJob } from '../../model/queue.ts'
import { queueColumns } from '../../model/queue-text.ts'
import { listSome } from '../../util/list-some.ts'
import type { Command } from '../command.ts'
import { age, type Columns, printList } from '../table.ts'
import { note, warn } from '../terminal.ts'
import { limitFlag } from '../views/listing.ts'

const columns: Columns<QueuedJob> = {
  PLACE: ({ place }) => place,
  NAME: ({ name }) => name,
  SLOTS: ({ slots }) => slots,
  PRIORITY: ({ priority }) => priority,
  BY: queueColumns.by,
  USE: queueColumns.use,
  AGE: ({ queuedAt }) => age(queuedAt),
  'WAITS FOR': queueColumns.waitsFor,
}

export const command: Command<{ limit?: number }, [name?: string]> = {
  usage: 'queue [name]',
  summary: 'List the waiting jobs in their order, each with what it waits for',
  details:
    'The order is priority, then the user or scope with the least recent USE (time of a whole node), then age. A job ' +
    'with no PLACE waits for something other than room, and holds up nobody. With a scope you see only your own jobs.',
  options: [{ ...limitFlag, description: 'only the first this many, of at most 1,000' }],
  examples: ['berth queue', 'berth queue train --json'],
  async run(context, { limit }, workload) {
    const { client, json } = context
    const { jobs, places, more, unheard } = await client.call('GET /v1/queue', { query: { workload, limit } })
    // So that a misspelt name is an error.
    if (workload && jobs.length === 0) await client.call('GET /v1/workloads/:name', { params: { name: workload } })
    const others = places - jobs.filter(({ place }) => place !== null).length
    printList(
      context,
      jobs,
      columns,
      workload ? `${workload} is not waiting.` : `No job${others > 0 ? ' of yours' : ''} is waiting.`,
    )
    if (more > 0) note(`${more} more ${more === 1 ? 'is' : 'are'} waiting. For the place of one: berth queue NAME`)
    else if (others > 0 && !json) note(`The whole queue has ${places}.`)
    if (unheard.length > 0)
      warn(`the jobs of ${listSome(unheard)} are missing: no answer, or an earlier release. See: berth nodes`)
  },
}
