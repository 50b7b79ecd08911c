import * as z from 'zod'
import * as field from '../model/fields.ts'
import { limits } from '../model/limits.ts'
import { roles } from '../model/node.ts'
import { cosignatureSchema, headSchema, logStartSchema } from './heads.ts'
import { method, nothing } from './methods.ts'

export const linesSchema = z.array(field.bytes).max(limits.entriesPerPage)
/** A client must also have no scope. */
const readers = ['peer', 'auditor', 'client'] as const

const witnessedSchema = z.object({ head: headSchema, cosignature: cosignatureSchema })
/** The last checkpoint of a log that a witness has cosigned, and so how much of it the witness mirrors. */
export type Witnessed = z.infer<typeof witnessedSchema>

/** `lines` lead from `base` to `head`. They are taken only if `base` is what the witness holds. */
export const witness = method({
  name: 'witness',
  priority: 'bulk',
  from: roles,
  durable: false,
  request: z.object({
    base: headSchema,
    lines: linesSchema,
    /** In place of `lines`, for a witness that has answered `takesCompressed`. */
    compressed: field.bytes.optional(),
    /** How much of the first line is left out, because the witness has `begun` it. */
    offset: field.count.optional(),
    /** The one line goes on in the next call. */
    cut: z.boolean().optional(),
    /** In place of lines that are pruned, for a witness that has answered `takesHashes`: the subtrees over them. */
    hashes: z.array(field.hex32).max(128).optional(),
    head: headSchema,
    /** Whether `head` was the whole log a moment ago. Only then is it cosigned with the present time. */
    current: z.boolean().optional(),
  }),
  answer: z.object({
    held: witnessedSchema.optional(),
    takesCompressed: z.boolean().optional(),
    takesHashes: z.boolean().optional(),
    /** How many bytes it has of the line after `held`. */
    begun: field.count.max(limits.entryBytes).optional(),
    /** It needs its link for records, which matter more than logs. */
    catchingUp: z.boolean().optional(),
  }),
})

export const listWitnessed = method({
  name: 'witnessed',
  priority: 'bulk',
  from: readers,
  durable: false,
  request: nothing,
  answer: z.object({
    logs: z.array(witnessedSchema.extend({ node: field.hex32, start: logStartSchema.optional() })).max(limits.members),
  }),
})

export const getCheckpoint = method({
  name: 'checkpoint',
  priority: 'control',
  from: readers,
  durable: false,
  /** `publish`: ask the witnesses first. */
  request: z.object({ publish: z.boolean() }),
  /** `prunedAt`: an export needs this many entries, to have those that account for where logs start. */
  answer: z.object({ head: headSchema, start: logStartSchema.optional(), prunedAt: field.count.optional() }),
})

const excerptSchema = z.object({
  /** Whose log: the target's own, or one that it mirrors. */
  node: field.hex32,
  from: field.count,
  to: field.count,
  workload: field.name.optional(),
})
export type Excerpt = z.infer<typeof excerptSchema>

const entriesRequest = excerptSchema.extend({
  /** Asks for `compressed` of about this length, in place of `lines`. Release 0.1 ignores it. */
  bytes: field.count.min(1).max(limits.compressedPageBytes).optional(),
  /** With `bytes`: how much of the first line the caller has. */
  offset: field.count.max(limits.entryBytes).optional(),
})
export type EntriesRequest = z.infer<typeof entriesRequest>

const entriesSchema = z.object({
  lines: linesSchema,
  compressed: field.bytes.optional(),
  /** The one line goes on in the next page. */
  cut: z.boolean().optional(),
  next: field.count,
})
export type Entries = z.infer<typeof entriesSchema>

export const readEntries = method({
  name: 'entries',
  priority: 'bulk',
  from: readers,
  durable: false,
  request: entriesRequest,
  answer: entriesSchema,
})
