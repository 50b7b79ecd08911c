import type { Command } from '../command.ts'
import { say, sayJson } from '../terminal.ts'

export const command: Command<{ force?: boolean }, [name: string]> = {
  usage: 'delete <name>',
  summary: 'Stop a workload and remove it',
  options: [{ flags: '--force', description: 'free the name now; a silent host stops its copy when it returns' }],
  examples: ['berth delete web'],
  async run({ client, json }, { force }, name) {
    const deleted = await client.call('DELETE /v1/workloads/:name', { params: { name }, query: { force } })
    if (json) sayJson(deleted)
    else say(`${name} is being deleted`)
  },
}
