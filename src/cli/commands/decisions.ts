import type { DecisionView } from '../../model/views.ts'
import { BerthError } from '../../util/errors.ts'
import type { Command } from '../command.ts'
import { age, type Columns, printList } from '../table.ts'
import { note } from '../terminal.ts'
import { askUsual, limitFlag } from '../views/listing.ts'

export const decisionColumns: Columns<DecisionView> = {
  ID: ({ id }) => id,
  WORKLOAD: ({ workload }) => workload,
  SLOT: ({ slot }) => slot,
  NODE: ({ node }) => node,
  STATE: ({ state }) => ({ text: state, colour: state === 'unsettled' ? 'red' : undefined }),
  EXIT: ({ exitCode }) => exitCode,
  AGE: ({ madeAt }) => age(madeAt),
  REASON: ({ reason }) => reason,
}

/** How many a table shows unless it is told otherwise. */
const usuallyShown = 100

export const command: Command<
  { unsettled?: boolean; all?: boolean; limit?: number; before?: string },
  [name?: string]
> = {
  usage: 'decisions [name]',
  summary: 'List the attempts to fill a slot on a node, oldest first',
  details: `A table has the latest ${usuallyShown}. Each peer lists its open ones and its latest 1,000 closed ones.`,
  options: [
    { flags: '--unsettled', description: 'only those that were sent and whose outcome is not known, and all of those' },
    { flags: '-a, --all', description: 'all that the peers list, as --json does' },
    { ...limitFlag, description: 'only the latest this many' },
    { flags: '--before <time>', description: 'only those that were made before this time, as in 2030-01-31T12:00:00Z' },
  ],
  examples: ['berth decisions web', 'berth decisions --unsettled'],
  async run(context, { unsettled, all, limit, before }, workload) {
    const { client, json } = context
    if (all && limit) throw new BerthError('invalid', '--all and --limit disagree. Leave one out')
    const shown = json ? undefined : (limit ?? (all || unsettled ? undefined : usuallyShown))
    const asked = { workload, unsettled, before, limit }
    // One more row tells whether there are more.
    const usual = shown ? { ...asked, limit: shown + 1 } : asked
    const list = (query: typeof asked): Promise<DecisionView[]> =>
      askUsual([asked, query], (sent) => client.call('GET /v1/decisions', { query: sent }))
    const decisions = await list(usual)
    const from = shown ? decisions.at(-shown)?.madeAt : undefined
    const rows = decisions.filter(({ madeAt }) => madeAt >= (from ?? ''))
    const none = unsettled ? 'Nothing is unsettled.' : 'There are no decisions.'
    printList(context, rows, decisionColumns, before ? 'No decisions match.' : none)
    if (!shown || !from || decisions.length <= shown) return
    // The extra row tells nothing if it was made in the same millisecond as the first that is shown.
    const earlier = rows.length < decisions.length ? decisions : await list({ ...asked, before: from, limit: 1 })
    if (earlier.some(({ madeAt }) => madeAt < from)) {
      note(`Only the latest ${rows.length} are shown. For earlier ones, add: --before ${from}`)
    }
  },
}
