import { BerthError, hasCode } from '../../util/errors.ts'
import { type AppOptions, appFlag, nameOrApp, workloadsOf } from '../app.ts'
import { type Command, type Context, exit, exitStatusOf } from '../command.ts'
import { parseWhole } from '../input.ts'
import { type OutputOptions, outputEvents, printOutput, resumingOutputEvents } from '../logs.ts'
import { flushed, note, printJson } from '../terminal.ts'
import { HookFailures } from '../views/hook-failures.ts'

async function printLogs(
  { client, json }: Context,
  name: string,
  options: OutputOptions,
  named: boolean,
): Promise<void> {
  const read = client.usesToken ? resumingOutputEvents : outputEvents
  if (!json) return printOutput(client, name, options, read, named)
  for await (const event of read(client, name, options)) {
    printJson(named ? { workload: name, ...event } : event, { oneLine: true })
    await flushed()
  }
}

/** One workload's trouble does not hide the output of the others. It fails if some is out of reach, or none has any. */
async function printAppLogs(context: Context, app: string, options: OutputOptions): Promise<number> {
  if (options.slot !== undefined) throw new BerthError('invalid', '--slot is for one workload. Leave it out, or --app')
  if (options.previous && options.follow)
    throw new BerthError('invalid', 'a copy that has ended cannot be followed. Leave -f out')
  const statuses: number[] = []
  const printOne = async (name: string): Promise<void> => {
    try {
      await printLogs(context, name, options, true)
      statuses.push(exit.done)
    } catch (error) {
      if (!(error instanceof BerthError)) throw error
      note(`berth: ${name}: ${error.message}`)
      if (!hasCode(error, 'not-started', 'collected', 'not-found')) statuses.push(exitStatusOf(error))
    }
  }
  const names = (await workloadsOf(context.client, app)).map(({ name }) => name)
  if (options.follow) await Promise.all(names.map(printOne))
  else for (const name of names) await printOne(name)
  return statuses.length > 0 ? Math.max(...statuses) : exit.failed
}

export const command: Command<OutputOptions & AppOptions, [name?: string]> = {
  usage: 'logs [name]',
  summary: "Print the output of a workload's instances",
  details:
    'Their stdout goes to stdout, and their stderr to stderr. The output of one slot is unchanged; with several, ' +
    'each line starts with its slot, and with --app with its workload and slot. What failed hooks printed for it follows on stderr.',
  options: [
    appFlag('of every workload that is in this app now'),
    { flags: '-f, --follow', description: 'go on until a job has finished, or a service is deleted' },
    { flags: '--tail <lines>', description: 'start this many lines before the end of each', parse: parseWhole },
    { flags: '--slot <slot>', description: 'only this slot, as "berth ps" shows it' },
    { flags: '--previous', description: 'of the last copy that has ended in each slot, as after a rollback' },
  ],
  examples: ['berth logs web -f --tail 20', 'berth logs train --slot 3', 'berth logs --app shop -f'],
  async run(context, { app, ...options }, name) {
    const target = nameOrApp(name, { app })
    if (target.app !== undefined) return printAppLogs(context, target.app, options)
    const printHookFailures = (): Promise<void> => new HookFailures(context.client).print(target.name, options.slot)
    await printLogs(context, target.name, options, false).then(printHookFailures, async (error: unknown) => {
      // A hook may be why it has not started.
      if (hasCode(error, 'not-started', 'collected')) await printHookFailures()
      throw error
    })
    return exit.done
  },
}
