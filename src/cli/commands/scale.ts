import { type ChangeOptions, change, ifGenerationFlag } from '../change.ts'
import type { Command } from '../command.ts'
import { parseWhole } from '../input.ts'
import { waitFlags } from '../rollout.ts'

export const command: Command<ChangeOptions, [name: string, replicas: string]> = {
  usage: 'scale <name> <replicas>',
  summary: 'Change the number of replicas',
  options: [ifGenerationFlag, ...waitFlags],
  examples: ['berth scale web 5 --wait'],
  run: (context, options, name, replicas) =>
    change(context, name, { do: 'scale', replicas: parseWhole(replicas) }, `scaled to ${replicas}`, options),
}
