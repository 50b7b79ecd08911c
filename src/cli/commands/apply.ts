import { BerthError } from '../../util/errors.ts'
import type { ApplyOptions } from '../apply/apply-files.ts'
import { emptyVolumesFlag, ifGenerationFlag } from '../change.ts'
import type { Command } from '../command.ts'
import { composeFlags } from '../compose/flags.ts'
import { waitFlags, waits } from '../rollout.ts'

export const command: Command<ApplyOptions> = {
  usage: 'apply',
  summary: 'Create or update the workloads of a file, or of a Compose project',
  details:
    'It applies all of them or none, and returns once they are stored. With --wait the exit status is 0 once each is ' +
    'ready, complete, scheduled or paused at a stage, and 1 if one is rolled back, passes its deadline, fails, keeps ' +
    'crashing, or is a job that had run before it was changed.',
  options: [
    {
      flags: '-f, --file <file>',
      description: 'a workload file or a Compose file, or - for stdin',
      required: true,
      repeats: true,
    },
    {
      flags: '--dry-run',
      description: 'store nothing, and show the fields that would change and what the planner would do',
    },
    { flags: '--prune', description: "delete the app's workloads that are not in the files; their volumes stay" },
    {
      flags: '--recreate',
      description:
        'where a fixed field such as "onLost" or "nodes" differs, delete, wait until every copy has stopped, and apply; safe to repeat',
    },
    { flags: '--push', description: 'send the images that this machine has, so that their hosts need no registry' },
    { ...ifGenerationFlag, description: `${ifGenerationFlag.description}; 0 means that it must not exist` },
    emptyVolumesFlag,
    ...waitFlags,
    ...composeFlags,
  ],
  examples: [
    'berth apply -f web.yaml --wait',
    'berth apply -f web.yaml --dry-run',
    'berth apply -f agent.yaml --online',
    'berth apply -f web.yaml --recreate',
    'berth apply -f compose.yaml --node n2 --prune',
  ],
  async run(context, options) {
    if (options.dryRun && waits(options))
      throw new BerthError('invalid', 'a dry run has nothing to wait for. Leave one out')
    if (options.recreate && options.ifGeneration !== undefined)
      throw new BerthError('invalid', '--recreate starts the generations anew, so it does not go with --if-generation')
    const { applyFiles } = await import('../apply/apply-files.ts')
    return applyFiles(context, options)
  },
}
