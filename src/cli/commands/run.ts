import type { BerthClient } from '../../api/client.ts'
import { defaultGoneAfter } from '../../model/limits.ts'
import type { SpecInput } from '../../model/spec.ts'
import { parseDuration } from '../../util/duration.ts'
import { BerthError, messageOf } from '../../util/errors.ts'
import { emptyVolumesFlag } from '../change.ts'
import { type Command, exit, exitStatusOf, noResult } from '../command.ts'
import { parsePair, parseWhole } from '../input.ts'
import { AttachedRun } from '../run/attached-run.ts'
import { hintAtUnusedInput, type SessionFlags, sessionFlags, terminalName, wantedBy } from '../run/session.ts'
import { submit } from '../run/submit.ts'
import { type AllOptions, allFlags, checkAllFlags } from '../run-all/flags.ts'
import { print, printError, printJson } from '../terminal.ts'
import { uploadFolder } from '../upload/folder.ts'

interface Options extends SessionFlags, AllOptions {
  attached?: true | string
  file?: string
  name?: string
  selector?: string
  image?: string
  files?: string
  env?: [string, string][]
  cpu?: string
  memory?: string
  resource?: [string, string][]
  replicas?: number
  priority?: number
  secret?: [string, string][]
  timeout?: string
  queueTimeout?: number
  detach?: boolean
  emptyVolumes?: boolean
}

const longestName = 63

/** Inside the node's scope. It need only be unlikely to be taken, and `node:crypto` is slow to load. */
async function randomName(client: BerthClient): Promise<string> {
  const { scope = '' } = await client.call('GET /v1/self')
  const rest = `run-${Array.from({ length: 10 }, () => Math.floor(Math.random() * 36).toString(36)).join('')}`
  return scope + rest.slice(Math.max(0, scope.length + rest.length - longestName))
}

async function jobOfFile(client: BerthClient, file: string, ownFiles: boolean): Promise<SpecInput> {
  const { readWorkloadFile, withUploads } = await import('../apply/workload-file.ts')
  const [spec, ...others] = await readWorkloadFile(file)
  const refuse = (why: string): BerthError =>
    new BerthError('invalid', `${file} ${why}, or use: berth apply -f ${file}`)
  if (!spec || others.length > 0) throw refuse('holds several workloads. Keep one')
  if (spec.kind !== 'job') throw refuse('is not a job. Add "kind: job"')
  if (spec.schedule) throw refuse('has a schedule. Remove it')
  return ownFiles ? ((await withUploads(client, [spec], file))[0] as SpecInput) : spec
}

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

function parsePriority(text: string): number {
  return /^-\d+$/.test(text) ? Number(text) : parseWhole(text)
}

/** `hf-token` alone is `HF_TOKEN=hf-token`. */
function parseSecret(text: string): [variable: string, secret: string] {
  return text.includes('=') ? parsePair(text) : [text.toUpperCase().replace(/\W/g, '_'), text]
}

/** A count of devices keeps the selector that the file gives for their kind. */
function resourcesOf({ cpu, memory, resource = [] }: Options, ofFile: SpecInput['resources']): SpecInput['resources'] {
  const flags = [...resource, ...Object.entries({ cpu, memory })].flatMap(([kind, amount]) => {
    if (amount === undefined) return []
    const known = ofFile?.[kind]
    return [[kind, typeof known === 'object' ? { ...known, count: amount } : amount]]
  })
  return flags.length > 0 ? { ...ofFile, ...Object.fromEntries(flags) } : undefined
}

/** What the flags make of a file's `attached`. */
function attachedOf(options: Options, json: boolean, ofFile: SpecInput['attached']): SpecInput['attached'] {
  const { stdin, terminal } = wantedBy(options, json)
  if (!stdin && !terminal && !options.attached && !ofFile) return undefined
  if (options.detach)
    throw new BerthError('invalid', '--detach does not go with an attached job, which needs its caller')
  if (stdin && options.file === '-') throw new BerthError('invalid', '-i does not go with -f -, which has read stdin')
  const goneAfter = typeof options.attached === 'string' && options.attached
  return { ...ofFile, ...(goneAfter && { goneAfter }), ...(stdin && { stdin }), ...(terminal && { terminal }) }
}

/** A flag overrides the file's field. */
async function jobOf(client: BerthClient, options: Options, words: string[], json: boolean): Promise<SpecInput> {
  const { file, name, selector, image, env, replicas, priority, secret, timeout } = options
  if (file === undefined && image === undefined && words.length === 0) {
    throw new BerthError('invalid', 'there is nothing to run. Give a command after --, or --image, or -f FILE')
  }
  if (options.detach && options.queueTimeout !== undefined) {
    throw new BerthError('invalid', '--queue-timeout is kept by this command, so it does not go with --detach')
  }
  const base: SpecInput =
    file === undefined
      ? { name: name ?? (await randomName(client)), kind: 'job' }
      : await jobOfFile(client, file, !options.files)
  const attached = attachedOf(options, json, base.attached)
  if (!attached?.stdin && file !== '-') hintAtUnusedInput()
  const term = attached?.terminal && { TERM: terminalName() }
  const given = {
    attached,
    name,
    selector,
    image,
    timeout,
    command: words.length > 0 ? words : undefined,
    env: env || term ? { ...term, ...base.env, ...Object.fromEntries(env ?? []) } : undefined,
    resources: resourcesOf(options, base.resources),
    replicas,
    priority,
    secrets: secret && { ...base.secrets, ...Object.fromEntries(secret) },
    files: options.files && (await uploadFolder(client, options.files)),
  }
  return { ...base, ...Object.fromEntries(Object.entries(given).filter(([, value]) => value !== undefined)) }
}

export const command: Command<Options, [words: string[]]> = {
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
    { flags: '--priority <number>', description: 'of the jobs that wait, the higher goes first', parse: parsePriority },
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
