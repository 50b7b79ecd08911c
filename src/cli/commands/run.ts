import { defaultGoneAfter } from '../../model/limits.ts'
import { parseDuration } from '../../util/duration.ts'
import { messageOf } from '../../util/errors.ts'
import { emptyVolumesFlag } from '../change.ts'
import { type Command, exit, exitStatusOf, noResult } from '../command.ts'
import { parsePair, parseSigned, parseWhole } from '../input.ts'
import { AttachedRun } from '../run/attached-run.ts'
import { jobOf, type RunOptions } from '../run/job-spec.ts'
import { sessionFlags } from '../run/session.ts'
import { submit } from '../run/submit.ts'
import { allFlags, checkAllFlags } from '../run-all/flags.ts'
import { print, printError, printJson } from '../terminal.ts'

function parseGoneAfter(text: string): string {
  try {
    parseDuration(text)
    return text
  } catch (error) {
    throw new Error(`${messageOf(error)}. Put -- before the command`)
  }
}

function parseReplicas(text: string): number {
  const count = parseWhole(text)
  if (count === 0) throw new Error('it must be at least 1, or nothing would run')
  return count
}

/** `hf-token` alone is `HF_TOKEN=hf-token`. */
function parseSecret(text: string): [variable: string, secret: string] {
  return text.includes('=') ? parsePair(text) : [text.toUpperCase().replace(/\W/g, '_'), text]
}

export const command: Command<RunOptions, [words: string[]]> = {
  usage: 'run [command...]',
  summary: 'Run one job, print its output, and exit with its code',
  details:
    'The words after -- are run as they are, with no shell. Ctrl-C or SIGTERM cancels the job and waits for its end. ' +
    "The exit status is the job's code, 128 + a signal, 124 past --timeout, and 125 when Berth has no result. " +
    'The job stays listed for "berth logs" and "berth cp", until "berth delete". ' +
    "A file's job that has ended runs again under its name, in place of that result; one that has not is refused. " +
    'With --all each line of output starts with its node, a table of results comes last, and the jobs are deleted.',
  options: [
    {
      flags: '-f, --file <file>',
      description: 'a workload file with one job, or - for stdin; other flags override it',
    },
    {
      flags: '--name <name>',
      description: "a name that is not taken (default: the file's, or a random one in this node's scope)",
    },
    { flags: '--selector <selector>', description: 'run only on a node whose labels match' },
    ...allFlags,
    { flags: '--image <image>', description: 'run in a container' },
    { flags: '--files <dir>', description: 'send this folder along, as the working folder' },
    { flags: '-e, --env <key=value>', description: 'a variable; may be repeated', repeats: true, parse: parsePair },
    { flags: '--cpu <cores>', description: 'reserve this much, as "resources.cpu" does' },
    { flags: '--memory <size>', description: 'reserve this much, as "resources.memory" does' },
    {
      flags: '--resource <kind=count>',
      description: 'reserve devices, as in gpu=1; may be repeated',
      repeats: true,
      parse: parsePair,
    },
    {
      flags: '--replicas <count>',
      description: 'run this many slots, each with its number as BERTH_SLOT',
      parse: parseReplicas,
    },
    { flags: '--priority <number>', description: 'of the jobs that wait, the higher goes first', parse: parseSigned },
    {
      flags: '--secret <variable=name>',
      description: 'a stored secret as a variable; hf-token alone sets HF_TOKEN; may be repeated',
      repeats: true,
      parse: parseSecret,
    },
    { flags: '--timeout <duration>', description: 'stop it once it has run this long' },
    { flags: '--queue-timeout <duration>', description: 'cancel it unless it starts by then', parse: parseDuration },
    ...sessionFlags,
    {
      flags: '--attached [duration]',
      description: `have its host cancel it once this command has been gone that long (default: ${defaultGoneAfter}); -i and -t imply it`,
      parse: parseGoneAfter,
    },
    emptyVolumesFlag,
    { flags: '-d, --detach', description: 'print its name and return at once' },
  ],
  examples: [
    'berth run -- uname -a',
    "berth run --selector arch=arm64 --files . -- sh -c 'make && make test'",
    'berth run --all --selector site=north -- df -h /',
    'berth run -it --selector board=stm32 -- bash',
    'tar c . | berth run -i -- tar t',
    'berth run --attached 1m --files . -- make test',
    'berth run --resource gpu=1 --secret HF_TOKEN=hf-token --files . -- python train.py',
    'berth run --detach -f train.yaml',
  ],
  async run({ client, json, debug }, options, words) {
    try {
      checkAllFlags(options)
      const spec = await jobOf(client, options, words, json)
      const submission = { spec, again: options.file !== undefined, emptyVolumes: options.emptyVolumes }
      if (options.all) {
        const { FleetRun } = await import('../run-all/fleet-run.ts')
        return await new FleetRun(client, submission, options, json).run()
      }
      if (!options.detach) return await new AttachedRun(client, submission, options.queueTimeout).run(json)
      const job = await submit(client, submission)
      if (json) printJson(job)
      else print(job.name)
      return exit.done
    } catch (error) {
      // Any other status could be taken for the job's own.
      if (options.detach || exitStatusOf(error) === exit.usage) throw error
      printError(error, debug)
      return noResult
    }
  },
}
