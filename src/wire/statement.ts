// What an author signs for the log: its spec, with a salted commitment in place of each variable's value.
import { createHmac } from 'node:crypto'
import { claimOf } from '../model/author.ts'
import type { Spec } from '../model/spec.ts'
import { parseOrigin, type Revision, readTemplate, type Version } from '../model/workload.ts'
import { canonicalJson, sha256 } from '../util/hash.ts'
import { payloadOf } from './signing.ts'

export const seedBytes = 16
export const signatureBytes = 64
/** A shorter value is too likely to be in a command by chance. */
const recognisableLength = 4

/** Each field is as the log has it, where a node may have written anything. */
export interface Statement {
  workload?: unknown
  /** The one in which the spec was applied. */
  generation?: unknown
  user?: unknown
  command?: unknown
  image?: unknown
  files?: unknown
  /** The other fields, but for `replicas` and `nodes`, which others may change. */
  spec?: unknown
}

/** The seed's tag, which tells whether two commitments can be compared, and the hash of a salt and the value. */
export function commitmentTo(seed: Uint8Array, field: string, value: string): string {
  const salt = createHmac('sha256', seed).update(field).digest()
  const digest = Buffer.from(sha256(Buffer.concat([salt, Buffer.from(value)])), 'hex')
  return `${sha256(seed).slice(0, 4)}:${digest.subarray(0, 16).toString('base64url')}`
}

/** A Compose file often puts a password both in a variable and in the command of its health check. */
export function concealed({ env, health, ...rest }: Spec, seed: Uint8Array): Record<string, unknown> {
  const variables = Object.entries(env ?? {})
  const words = [health?.command ?? []].flat()
  const repeatsValue = variables.some(
    ([, value]) => value.length >= recognisableLength && words.some((word) => word.includes(value)),
  )
  return {
    ...rest,
    env: env && Object.fromEntries(variables.map(([name, value]) => [name, commitmentTo(seed, `env.${name}`, value)])),
    health: repeatsValue ? { ...health, command: commitmentTo(seed, 'health.command', JSON.stringify(words)) } : health,
  }
}

export function needsSeed({ env = {} }: Spec): boolean {
  return Object.keys(env).length > 0
}

/** Of the version's own spec or its previous one. None if this release cannot read it, or its variables have no seed. */
export function statementOf(version: Version, revision: Revision): Statement | undefined {
  const written = readTemplate(revision)?.spec
  if (!written || (needsSeed(written) && !revision.seed)) return undefined
  const { command, image, files, ...rest } = concealed(written, revision.seed ?? new Uint8Array())
  const { generation, user } = claimOf(version, revision)
  const spec = { ...rest, name: undefined, replicas: undefined, nodes: undefined }
  return { workload: parseOrigin(version.origin).name, generation, user, command, image, files, spec }
}

/** It is signed in the domain `record`, and is never stored: whoever checks the signature makes it again. */
export function statementPayload(mesh: string, statement: Statement): Uint8Array {
  return payloadOf(mesh, { kind: 'statement', digest: sha256(canonicalJson(statement)) })
}

/** Whether this generation applied the spec, and did not carry it over from an earlier one. */
export function isFreshlyWritten(version: Version): boolean {
  return claimOf(version, version).generation === version.generation
}

// The signature is a part of the version. So that a token's holder is asked only once, a peer's draft ends with zeros in
// its place, and both sides fill them in.

export const blankSignature: Uint8Array = new Uint8Array(signatureBytes)

export function endsBlank(payload: Uint8Array): boolean {
  return Buffer.compare(payload.subarray(-signatureBytes), blankSignature) === 0
}

export function filledIn(payload: Uint8Array, signature: Uint8Array): Uint8Array {
  return Buffer.concat([payload.subarray(0, -signatureBytes), signature])
}
