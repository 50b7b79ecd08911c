// The job that the flags, the file and the words of `berth run` describe.

import type { BerthClient } from '../../api/client.ts'
import { limits } from '../../model/limits.ts'
import type { SpecInput } from '../../model/spec.ts'
import { BerthError } from '../../util/errors.ts'
import type { AllOptions } from '../run-all/flags.ts'
import { uploadFolder } from '../upload/folder.ts'
import { hintAtUnusedInput, type SessionFlags, terminalName, wantedBy } from './session.ts'

export interface RunOptions extends SessionFlags, AllOptions {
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

/** Inside the node's scope. It need only be unlikely to be taken, and `node:crypto` is slow to load. */
async function randomName(client: BerthClient): Promise<string> {
  const { scope = '' } = await client.call('GET /v1/self')
  const rest = `run-${Array.from({ length: 10 }, () => Math.floor(Math.random() * 36).toString(36)).join('')}`
  return scope + rest.slice(Math.max(0, scope.length + rest.length - limits.nameLength))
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

/** A count of devices keeps the selector that the file gives for their kind. */
function resourcesOf(
  { cpu, memory, resource = [] }: RunOptions,
  ofFile: SpecInput['resources'],
): SpecInput['resources'] {
  const flags = [...resource, ...Object.entries({ cpu, memory })].flatMap(([kind, amount]) => {
    if (amount === undefined) return []
    const known = ofFile?.[kind]
    return [[kind, typeof known === 'object' ? { ...known, count: amount } : amount]]
  })
  return flags.length > 0 ? { ...ofFile, ...Object.fromEntries(flags) } : undefined
}

/** What the flags make of a file's `attached`. */
function attachedOf(options: RunOptions, json: boolean, ofFile: SpecInput['attached']): SpecInput['attached'] {
  const { stdin, terminal } = wantedBy(options, json)
  if (!stdin && !terminal && !options.attached && !ofFile) return undefined
  if (options.detach)
    throw new BerthError('invalid', '--detach does not go with an attached job, which needs its caller')
  if (stdin && options.file === '-') throw new BerthError('invalid', '-i does not go with -f -, which has read stdin')
  const goneAfter = typeof options.attached === 'string' && options.attached
  return { ...ofFile, ...(goneAfter && { goneAfter }), ...(stdin && { stdin }), ...(terminal && { terminal }) }
}

/** A flag overrides the file's field. */
export async function jobOf(
  client: BerthClient,
  options: RunOptions,
  words: string[],
  json: boolean,
): Promise<SpecInput> {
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
