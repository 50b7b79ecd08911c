import { actorName } from '../../audit/describe.ts'
import type { GenerationView } from '../../model/generation-view.ts'
import { describeChange } from '../../model/spec-diff.ts'
import type { Command } from '../command.ts'
import { printTable } from '../table.ts'
import { note, printJson } from '../terminal.ts'

function linesOf(view: GenerationView): string[] {
  const { generation, written, change, reason, diffFrom, diff, hasFiles } = view
  return [
    ...(change === 'rollback' ? [`back to the spec of generation ${written}${reason ? `: ${reason}` : ''}`] : []),
    ...(diffFrom !== null && diffFrom < generation - 1 ? [`since generation ${diffFrom}:`] : []),
    ...diff.map(describeChange),
    ...(hasFiles ? [] : ['(its files are no longer kept)']),
  ]
}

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
    const rows = views.flatMap((view): { view?: GenerationView; line?: string }[] => {
      const [first, ...rest] = linesOf(view)
      return [{ view, line: first }, ...rest.map((line) => ({ line }))]
    })
    const once = (cell: (view: GenerationView) => string | null) => (row: (typeof rows)[number]) =>
      row.view ? cell(row.view) : ' '
    printTable(rows, {
      GENERATION: once(({ generation, current }) => `${generation}${current ? ' (current)' : ''}`),
      TIME: once(({ time }) => time),
      CHANGE: once(({ change }) => change),
      BY: once(({ changedBy }) => actorName(changedBy)),
      AUTHOR: once(
        ({ author, authorProof }) => `${actorName(author)}${authorProof === 'proved' ? '' : ' (author reported)'}`,
      ),
      DIFF: ({ line }) => line,
    })
    if ((views[0]?.generation ?? 1) > 1) note(`Earlier generations are not kept. See: berth audit why ${name}`)
  },
}
