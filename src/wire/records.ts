import * as z from 'zod'
import { authorClaimSchema } from '../model/author.ts'
import * as field from '../model/fields.ts'
import { hostGrants } from '../model/ingress.ts'
import { limits } from '../model/limits.ts'
import { factsSchema, roles, settingsSchema } from '../model/node.ts'
import { resultSchema } from '../model/report.ts'
import { originJson, versionSchema } from '../model/workload.ts'
import { zoneMarkSchema } from '../model/zone-mark.ts'
import { headSchema, signedPositionSchema } from './heads.ts'
import { inviteRecordSchemas, inviteUseSchema } from './invite-records.ts'
import { quotaRecordSchema } from './quotas.ts'
import { tokenRecordSchemas } from './token-records.ts'

// The signed statements that nodes replicate.

const user = z.string().max(256).optional()
/** A due time is also a slot, which has at most 15 digits. */
const due = field.count.lt(1e15)

export const recordSchema = z.discriminatedUnion('kind', [
  z.object({
    kind: z.literal('admission'),
    node: field.hex32,
    name: field.name,
    role: z.enum(roles),
    scope: z.string().max(limits.nameLength).optional(),
    hosts: hostGrants.optional(),
    labels: field.labels.optional(),
    invite: inviteUseSchema.optional(),
    /** For a peer: its inviter's horizon of pruning. */
    horizon: field.wallMs.optional(),
    user,
  }),
  ...inviteRecordSchemas,
  ...tokenRecordSchemas,
  quotaRecordSchema,
  z.object({
    kind: z.literal('forget'),
    node: field.hex32,
    /** The hashes of the admissions and tokens signed by that node which stay valid. */
    stands: z.array(field.hex32).max(limits.members),
    /** The last checkpoint of its log that stays valid, if any was witnessed. */
    checkpoint: headSchema.optional(),
    /** Who asked for it. Every peer that accepts a forget signs it anew. */
    by: field.hex32,
    user,
  }),
  z.object({
    kind: z.literal('fork'),
    node: field.hex32,
    /** What the node signed earlier, as a checkpoint or in a header, and a checkpoint of a log that lacks it. */
    before: headSchema.optional(),
    /** The header. */
    word: signedPositionSchema.optional(),
    after: headSchema,
    /** From a witness: the root that the log of `before` had at the size of `after`, and the proof of that. */
    prefix: z.object({ root: field.hex32, proof: z.array(field.hex32).max(64) }).optional(),
  }),
  /** A node's own info. */
  z.object({ kind: z.literal('card'), seq: field.count, facts: factsSchema }),
  /** The scopes that its signer has given to the Unix users who share its daemon. */
  z.object({
    kind: z.literal('user-scopes'),
    seq: field.count,
    scopes: z.array(z.string().min(1).max(limits.nameLength)).max(limits.sharingUsers),
  }),
  settingsSchema.extend({ kind: z.literal('settings'), node: field.hex32, seq: field.count, user }),
  versionSchema.extend({ kind: z.literal('workload') }),
  /** Its signer wrote the spec with that hash. It travels only within a version. */
  z.object({
    kind: z.literal('authorship'),
    uid: field.hex16,
    name: field.name,
    content: field.hex32,
    claim: authorClaimSchema,
  }),
  z.object({
    kind: z.literal('tombstone'),
    origin: originJson,
    /** Nothing is waited for any more, and the name is free. */
    final: z.boolean(),
    reason: field.remark.optional(),
    user,
  }),
  z.object({ kind: z.literal('claim'), uid: field.hex16, counter: field.count.min(2) }),
  resultSchema.extend({ kind: z.literal('result') }),
  z.object({
    kind: z.literal('release'),
    uid: field.hex16,
    name: field.name,
    generation: field.count,
    seq: field.count,
    template: field.hex12,
    previous: field.hex12.optional(),
  }),
  z.object({
    kind: z.literal('dues'),
    uid: field.hex16,
    /** A schedule's latest decided due times, oldest first. */
    dues: z.array(due).max(limits.scheduleHistory),
    /** The highest due time that was decided or skipped. */
    through: due,
    /** Absent for 0. A later round begins with no due time decided. */
    round: field.count.optional(),
    zone: zoneMarkSchema.optional(),
  }),
  z.object({
    kind: z.literal('secret'),
    name: field.name,
    /** Counts the times that it was set or deleted. The next four fields are of the last such change. */
    version: field.count.min(1),
    by: field.hex32,
    user,
    time: field.wallMs,
    nonce: field.hex12,
    /** How often peers have encrypted this version anew. */
    rekeyed: field.count,
    /** Absent once it is deleted. */
    box: field.bytes.refine(({ length }) => length <= limits.pageBytes).optional(),
    /** Its value is not text, which a node that cannot decrypt it needs to know too. */
    binary: z.literal(true).optional(),
    readers: z.array(field.hex32).max(limits.members),
    /** The peers that were known to be out, so that one which has yet to hear of that does not add them again. */
    out: z.array(field.hex32).max(limits.members),
  }),
])

export type MeshRecord = z.infer<typeof recordSchema>
export type RecordKind = MeshRecord['kind']
export type RecordOf<K extends RecordKind> = Extract<MeshRecord, { kind: K }>
