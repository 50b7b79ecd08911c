import { randomBytes, scryptSync } from 'node:crypto'
import { mkdirSync, readFileSync } from 'node:fs'
import { homedir } from 'node:os'
import { dirname, join } from 'node:path'
import { Readable } from 'node:stream'
import * as z from 'zod'
import type { Conversion } from '../../compose/convert.ts'
import type { Project } from '../../compose/load.ts'
import type { SecretSource } from '../../compose/secrets.ts'
import { decodeSecretValue } from '../../model/secret.ts'
import type { Spec } from '../../model/spec.ts'
import { secretFilesOf } from '../../model/template.ts'
import { replaceFile } from '../../system/files.ts'
import { messageOf } from '../../util/errors.ts'
import { sha256 } from '../../util/hash.ts'
import type { Context } from '../command.ts'
import { note, warn } from '../terminal.ts'
import type { Deployed } from './placement.ts'

// The mesh never gives a secret back, and a digest in a spec would let its readers guess it. So whether a value has
// changed is known only from a receipt, which stays on the machine that has the value anyway.

const receiptSchema = z.object({ salt: z.string(), digest: z.string(), changedAt: z.string() })
type Receipt = z.infer<typeof receiptSchema>

/** It counts the changes of a workload's secrets, so that each is rolled out. */
const revisionLabel = 'compose.secrets-revision'

export interface PendingSecret {
  name: string
  value: Uint8Array
  /** `replaced`: it was set from elsewhere, so it may or may not differ. */
  state: 'new' | 'changed' | 'replaced'
}

function receiptPath({ dir }: Context, name: string): string {
  return join(process.env.XDG_STATE_HOME || join(homedir(), '.local/state'), 'berth-compose', sha256(`${dir}\0${name}`))
}

function readReceipt(path: string): Receipt | undefined {
  try {
    return receiptSchema.parse(JSON.parse(readFileSync(path, 'utf8')))
  } catch {
    return undefined
  }
}

function digestOf(value: Uint8Array, salt: string): string {
  return scryptSync(value, salt, 32).toString('hex')
}

function contentOf(project: Project, source: Exclude<SecretSource, { from: 'mesh' }>): Uint8Array | undefined {
  const { section } = source
  if (source.from === 'file') return project.read(section, source.path)
  const text = source.from === 'content' ? source.text : project.scopeOf(section).lookUp(source.name)
  return text === undefined
    ? section.refuse('names a variable that is not set. Set it, or add it to .env')
    : Buffer.from(text)
}

/** The secrets that have to be set. Errors go to the project's findings. */
export async function pendingSecrets(
  context: Context,
  project: Project,
  { secrets }: Conversion,
): Promise<PendingSecret[]> {
  if (secrets.size === 0) return []
  const stored = await context.client.call('GET /v1/secrets')
  return [...secrets].flatMap(([name, source]): PendingSecret[] => {
    const view = stored.find((secret) => secret.name === name)
    if (source.from === 'mesh') {
      if (!view) source.section.refuse(`is external, and the mesh has no such secret. Set it: berth secret set ${name}`)
      return []
    }
    const value = contentOf(project, source)
    if (!value) return []
    if (value.length === 0) return source.section.refuse('is empty, which a secret cannot be') ?? []
    try {
      decodeSecretValue(value)
    } catch (error) {
      return source.section.refuse(`cannot be stored: ${messageOf(error)}`) ?? []
    }
    if (!view) return [{ name, value, state: 'new' }]
    const receipt = readReceipt(receiptPath(context, name))
    if (receipt && receipt.digest !== digestOf(value, receipt.salt)) return [{ name, value, state: 'changed' }]
    return receipt?.changedAt === view.changedAt ? [] : [{ name, value, state: 'replaced' }]
  })
}

export function markRevisions(specs: Spec[], pending: PendingSecret[], deployed: Deployed): void {
  const changed = new Set(pending.flatMap(({ name, state }) => (state === 'changed' ? name : [])))
  for (const spec of specs) {
    const stored = deployed.specs.get(spec.name)
    const isChanged = stored !== undefined && secretFilesOf(spec).some(({ secret }) => changed.has(secret))
    const revision = (Number(stored?.labels?.[revisionLabel]) || 0) + Number(isChanged)
    if (revision > 0) spec.labels = { ...spec.labels, [revisionLabel]: String(revision) }
  }
}

export async function setSecrets({ client }: Context, pending: PendingSecret[]): Promise<void> {
  for (const { name, value, state } of pending) {
    const { usedBy } = await client.call('PUT /v1/secrets/:name', { params: { name }, bytes: Readable.from([value]) })
    note(`secret ${name} set`)
    if (state === 'replaced' && usedBy.length > 0)
      warn(
        `${name} was last set from elsewhere, and running instances keep that value. If it differs, restart ${usedBy.join(', ')}`,
      )
  }
}

/** Once the workloads are stored too, so that a change whose apply failed is still a change the next time. */
export async function keepReceipts(context: Context, pending: PendingSecret[]): Promise<void> {
  if (pending.length === 0) return
  try {
    const stored = await context.client.call('GET /v1/secrets')
    for (const { name, value } of pending) {
      const path = receiptPath(context, name)
      const salt = randomBytes(16).toString('hex')
      const changedAt = stored.find((secret) => secret.name === name)?.changedAt ?? ''
      mkdirSync(dirname(path), { recursive: true, mode: 0o700 })
      const receipt: Receipt = { salt, digest: digestOf(value, salt), changedAt }
      await replaceFile(path, JSON.stringify(receipt), { mode: 0o600, draft: `${path}.${salt}` })
    }
  } catch (error) {
    warn(`the next apply cannot tell whether a secret has changed: ${messageOf(error)}`)
  }
}
