import { type ChangeOptions, change, ifGenerationFlag } from '../change.ts'
import type { Command } from '../command.ts'
import { parseWhole } from '../input.ts'
import { waitFlags } from '../rollout.ts'

export const command: Command<ChangeOptions & { to?: number }, [name: string]> = {
  usage: 'rollback <name>',
  summary: 'Go back to the previous spec, or to that of an earlier generation',
  details:
    'The spec keeps its author, and the number of replicas stays as it is. ' +
    'A second rollback undoes the first, unless that was automatic.',
  options: [
    { flags: '--to <generation>', description: 'one that "berth history" lists', parse: parseWhole },
    ifGenerationFlag,
    ...waitFlags,
  ],
  examples: ['berth rollback web --wait', 'berth rollback web --to 3'],
  run: (context, options, name) => change(context, name, { do: 'rollback', to: options.to }, 'rolled back', options),
}
