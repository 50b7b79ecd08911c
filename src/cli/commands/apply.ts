import { readWorkloads } from '../../model/document/read.ts'
import type { Command } from '../command.ts'
import { readInput } from '../input.ts'
import { say, sayJson, warn } from '../terminal.ts'

export const command: Command<{ file: string }> = {
  usage: 'apply',
  summary: 'Create or update the workloads of a file',
  options: [{ flags: '-f, --file <file>', description: 'the workload file, or - for stdin', required: true }],
  examples: ['berth apply -f web.yaml'],
  async run({ client, json }, { file }) {
    const body = readWorkloads(await readInput(file), file === '-' ? 'stdin' : file)
    const all = await client.call('POST /v1/workloads', { body })
    if (json) sayJson(all)
    for (const { name, action, generation, storedOn, peers, warnings } of all) {
      if (!json) say(`${name} ${action}: generation ${generation}, stored on ${storedOn} of ${peers} peers`)
      for (const warning of warnings) warn(warning)
    }
  },
}
