import * as z from 'zod'
import * as field from '../model/fields.ts'
import { limits } from '../model/limits.ts'

// The messages by which a peer has the holder of a token sign what it has drafted.

export const signRequestSchema = z.object({
  id: field.count,
  /** The stream that carries the request for which these were drafted. */
  stream: field.count,
  payloads: z.array(field.bytes).min(1).max(limits.page),
  /** No more follow. The peer stores nothing until it has every signature. */
  last: z.boolean(),
})
export type SignRequest = z.infer<typeof signRequestSchema>

export const signAnswerSchema = z.object({
  id: field.count,
  signatures: z.array(field.bytes.refine(({ length }) => length === 64)).max(limits.page),
  /** For each payload: the signature that it has put in the blank for a statement, or no bytes. */
  statements: z
    .array(field.bytes.refine(({ length }) => length === 64 || length === 0))
    .max(limits.page)
    .optional(),
  /** Why it signs none. */
  refused: field.remark.optional(),
})
export type SignAnswer = z.infer<typeof signAnswerSchema>
