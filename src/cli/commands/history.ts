import { actorName } from '../../audit/describe.ts'
import { describeGeneration } from '../../model/change-text.ts'
import { authorLabel } from '../audit/report-tables.ts'
import type { Command } from '../command.ts'
import { printTallTable } from '../table.ts'
import { note, printJson } from '../terminal.ts'

export const command: Command<object, [name: string]> = {
  usage: 'history <name>',
  summary: "List a workload's generations: who made each, when, and what changed",
  details:
    'It lists those that the peers keep for "berth rollback --to"; "berth audit why" has them all. ' +
    "A variable's value is never shown.",
  examples: ['berth history web'],
  async run({ client, json }, _, name) {
    const views = await client.call('GET /v1/workloads/:name/generations', { params: { name } })
    if (json) return printJson(views)
    const rows = views.map((view) => [
      [`${view.generation}${view.current ? ' (current)' : ''}`],
      [view.time ?? ''],
      [view.change],
      [actorName(view.changedBy)],
      [authorLabel(actorName(view.author), view.authorProof)],
      describeGeneration(view),
    ])
    printTallTable(['GENERATION', 'TIME', 'CHANGE', 'BY', 'AUTHOR', 'DIFF'], rows)
    if ((views[0]?.generation ?? 1) > 1) note(`Earlier generations are not kept. See: berth audit why ${name}`)
  },
}
