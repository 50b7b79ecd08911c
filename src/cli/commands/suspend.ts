import { type ChangeOptions, ifGenerationFlag, sendChange } from '../change.ts'
import type { Command } from '../command.ts'
import { deadline } from '../retry.ts'
import { reportApplied, timeoutFlag, waits } from '../rollout.ts'
import { print } from '../terminal.ts'
import { waitUntilStopped } from '../wait-stopped.ts'

export const command: Command<ChangeOptions, [name: string]> = {
  usage: 'suspend <name>',
  summary: "Stop a workload's instances and keep its spec",
  details:
    'A job that runs is left to finish, and nothing further starts. --wait also waits for that job, and for any ' +
    'silent node that may have a copy. It exits with 1 if the workload is resumed or deleted meanwhile.',
  options: [
    ifGenerationFlag,
    { flags: '--wait', description: 'wait until no instance can still be running' },
    timeoutFlag,
  ],
  examples: ['berth suspend web', 'berth suspend db --wait --timeout 2m'],
  async run(context, options, name) {
    const applied = await sendChange(context.client, name, { do: 'suspend' }, options)
    await reportApplied(context, applied, {}, 'suspended')
    if (!waits(options)) return
    await waitUntilStopped(context.client, applied, deadline(options.timeout))
    if (!context.json) print(`${name} has stopped`)
  },
}
