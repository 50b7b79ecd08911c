import * as z from 'zod'
import { Cache } from '../util/cache.ts'
import { parseDuration } from '../util/duration.ts'
import { sha256 } from '../util/hash.ts'
import { type Author, authorshipSchema, readAuthor } from './author.ts'
import * as field from './fields.ts'
import { type Needs, needsOf } from './fit.ts'
import { limits } from './limits.ts'
import { combinationsOf, isCombinationSlot, shortSlot } from './matrix.ts'
import type { NodeId } from './node.ts'
import { parseSelector, type Requirement } from './selector.ts'
import { changeOf, slotChangesSchema } from './slot-changes.ts'
import type { Spec } from './spec.ts'
import { specSchema } from './spec-rules.ts'
import { templateHash } from './template-hash.ts'

/** A workload's immutable fields. Its uid is the hash of these as JSON. */
const originSchema = z.object({
  name: field.name,
  /** One more than that of the last workload of this name that its author knew. */
  incarnation: field.count,
  nonce: field.hex16,
  time: field.wallMs,
  owner: field.hex32,
  kind: z.string().max(32),
  scheduled: z.boolean(),
  onLost: z.string().max(32),
  nodes: z.array(field.hex32).optional(),
  lease: z.object({ arbiters: z.array(field.hex32).length(3), ms: field.count.min(2000) }).optional(),
})
export type Origin = z.infer<typeof originSchema>

const origins = new Cache<string, { uid: string; origin: Origin }>(64)

function readOrigin(json: string): { uid: string; origin: Origin } {
  return (
    origins.get(json) ??
    origins.set(json, { uid: sha256(json).slice(0, 32), origin: originSchema.parse(JSON.parse(json)) })
  )
}

export function uidOf(originJson: string): string {
  return readOrigin(originJson).uid
}

export function parseOrigin(json: string): Origin {
  return readOrigin(json).origin
}

export const originJson = z.string().max(limits.specBytes).superRefine(field.readableBy(parseOrigin))

/** A spec as JSON, how often it had been restarted, and who wrote it, if not the version's signer and user just now. */
const revisionSchema = z.object({
  spec: z.string().max(limits.specBytes),
  restarts: field.count,
  author: authorshipSchema.optional(),
  /** Of the salts that hide its variables' values in the log. It must never be logged. */
  seed: field.bytes.refine(({ length }) => length === 16).optional(),
  /** The author's signature of what the log may hold of the spec. See wire/statement.ts. */
  statement: field.bytes.refine(({ length }) => length === 64).optional(),
})
export type Revision = z.infer<typeof revisionSchema>

/** A workload that `after` names, as the author of a version knew it or applied it along with that. */
const markSchema = z.object({
  name: field.name,
  incarnation: field.count,
  generation: field.count,
  template: field.hex12,
})
export type Mark = z.infer<typeof markSchema>

/** One generation of a workload, as it is signed. */
export const versionSchema = revisionSchema.extend({
  origin: originJson,
  generation: field.count.min(1),
  user: z.string().max(256).optional(),
  /** The command that made this generation. */
  change: z.string().max(32),
  /** The forgotten nodes that were known at creation, or at the last `restart`. */
  forgets: z.array(field.hex32).max(limits.members),
  suspended: z.boolean(),
  cancelled: z.boolean(),
  /** How many of `update.stages` have been promoted. */
  promoted: field.count,
  /** What `rollback` goes back to, and what runs outside the stages so far. */
  previous: revisionSchema.extend({ generation: field.count.optional() }).optional(),
  /** Why the owner rolled back to this spec. */
  rolledBack: field.remark.optional(),
  /** Of a schedule: the extra due time that `restart` has asked for. */
  runAt: field.wallMs.optional(),
  /** Of a schedule: its due times count anew from `atMs`, since a wrong clock had carried them into the future. */
  rewind: z.object({ round: field.count, atMs: field.wallMs }).optional(),
  marks: z.array(markSchema).max(256).optional(),
  slots: slotChangesSchema.optional(),
})
export type Version = z.infer<typeof versionSchema>

/** A parsed revision. */
export interface Template {
  /** Instances with the same hash are interchangeable. */
  hash: string
  spec: Spec
  needs: Needs
  selector: Requirement[]
  prefer: Requirement[]
  lostAfterMs: number
}

export interface Workload {
  uid: string
  name: string
  origin: Origin
  version: Version
  /** Of the signed version, which tells apart two of one generation. */
  hash: string
  /** Who made this generation, by whatever command. */
  signer: NodeId
  /** Who wrote the spec. */
  author: Author
  sealed: Uint8Array
  /** Absent if the spec is of a later release than this node: it then neither runs nor owns it. */
  template?: Template
  previous?: Template
}

export type ReadableWorkload = Workload & { template: Template }

export function isReadable(workload: Workload): workload is ReadableWorkload {
  return workload.template !== undefined
}

const templates = new Cache<string, Template>(256)

export function readTemplate(revision: Revision): Template | undefined {
  const key = `${revision.restarts} ${sha256(revision.spec)}`
  const known = templates.get(key)
  if (known) return known
  const spec = readSpec(revision.spec)
  if (!spec) return undefined
  return templates.set(key, {
    hash: templateHash(spec, revision.restarts),
    spec,
    needs: needsOf(spec),
    selector: parseSelector(spec.selector ?? ''),
    prefer: parseSelector(spec.prefer ?? ''),
    lostAfterMs: parseDuration(spec.lostAfter),
  })
}

function readSpec(json: string): Spec | undefined {
  try {
    return specSchema.parse(JSON.parse(json))
  } catch {
    return undefined
  }
}

/** Which field of the spec contradicts what is fixed with the uid, if any. */
export function fixedFieldChanged(origin: Origin, spec: Spec): string | undefined {
  if (spec.name !== origin.name) return 'name'
  if (spec.kind !== origin.kind) return 'kind'
  if (spec.onLost !== origin.onLost) return 'onLost'
  if ((spec.schedule !== undefined) !== origin.scheduled) return 'schedule'
  if (spec.onLost === 'fence' && parseDuration(spec.lostAfter) !== origin.lease?.ms) return 'lostAfter'
  return undefined
}

export function readWorkload(signed: { value: Version; signer: NodeId; hash: string; sealed: Uint8Array }): Workload {
  const { value: version, signer, hash, sealed } = signed
  const origin = parseOrigin(version.origin)
  const read = (revision: Revision | undefined): Template | undefined => {
    const template = revision && readTemplate(revision)
    return template && !fixedFieldChanged(origin, template.spec) ? template : undefined
  }
  const uid = uidOf(version.origin)
  return {
    uid,
    name: origin.name,
    origin,
    version,
    hash,
    signer,
    author: readAuthor(version, version, signer),
    sealed,
    template: read(version),
    previous: read(version.previous),
  }
}

export function revisionsOf(version: Version): Revision[] {
  return version.previous ? [version, version.previous] : [version]
}

/** `template` is the workload's own or its previous one. */
export function authorOf(workload: Workload, template: Template | undefined): Author {
  const { version, signer } = workload
  const isPrevious = template !== undefined && template !== workload.template && template === workload.previous
  return isPrevious && version.previous ? readAuthor(version, version.previous, signer) : workload.author
}

/**
 * A job's tries count anew with each `restart`, of all slots or of the one given. A schedule's do only if it is rewound:
 * each due time is tried on its own.
 */
export function roundOf(workload: Pick<Workload, 'origin' | 'version' | 'template'>, slot?: string): number {
  const { origin, version } = workload
  if (origin.scheduled) return version.rewind?.round ?? 0
  if (origin.kind !== 'job') return 0
  return Math.max(
    version.restarts + (version.slots?.base ?? 0),
    slot === undefined ? 0 : changeOf(workload, slot).round,
  )
}

/** A slot as people see it: a replica's number, a combination, a node's name, or a due time. */
export function slotLabel(
  { origin, template }: Pick<Workload, 'origin' | 'template'>,
  slot: string,
  nameOf: (node: NodeId) => string,
): number | string {
  if (origin.kind === 'system') return nameOf(slot)
  if (isCombinationSlot(slot)) return combinationsOf(template?.spec)?.labelOf(slot) ?? shortSlot(slot)
  return origin.scheduled ? new Date(Number(slot)).toISOString() : Number(slot)
}

export function templateIn(workload: Workload | undefined, hash: string): Template | undefined {
  return [workload?.template, workload?.previous].find((one) => one?.hash === hash)
}
