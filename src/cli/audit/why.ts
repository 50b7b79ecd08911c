import { describeChange } from '../../model/change-text.ts'
import { BerthError } from '../../util/errors.ts'
import { quote } from '../../util/text.ts'
import { type Command, exit } from '../command.ts'
import { printTallTable } from '../table.ts'
import { printJson } from '../terminal.ts'
import { meshFlag } from './flags.ts'
import type { DescribedStep } from './story.ts'

function cellsOf({ node, entry, text, authorProof, diff = [] }: DescribedStep): string[][] {
  const what = authorProof ? `${text}  [author ${authorProof}]` : text
  const details = diff.map((change) => `  ${describeChange(change)}`)
  return [[entry.time], [node], [String(entry.index)], [what, ...details]]
}

export const why: Command<{ from?: string; mesh?: string }, [name: string]> = {
  usage: 'why <name>',
  summary: "Tell one workload's story across the nodes, causes before effects",
  details:
    "Each generation has its author and what it changed. Times are by each node's own clock. " +
    'Only a story from an export is verified.',
  options: [{ flags: '--from <dir>', description: 'read an export, with no daemon' }, meshFlag],
  examples: ['berth audit why web', 'berth audit why web --from ./audit'],
  async run({ client, json }, { from, mesh }, name) {
    if (mesh !== undefined && from === undefined) throw new BerthError('invalid', '--mesh is for an export. Add --from')
    const { storyFromExport, storyFromMesh } = await import('./story.ts')
    const steps = await (from === undefined ? storyFromMesh(client, name) : storyFromExport(from, name, mesh))
    if (!steps) return exit.failed
    if (steps.length === 0) throw new BerthError('not-found', `no log tells of a workload ${quote(name)}`)
    if (json) printJson(steps)
    else printTallTable(['TIME', 'NODE', 'ENTRY', 'WHAT'], steps.map(cellsOf))
    return exit.done
  },
}
