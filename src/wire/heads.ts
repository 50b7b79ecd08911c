import * as z from 'zod'
import * as field from '../model/fields.ts'
import { limits } from '../model/limits.ts'

// Checkpoints and proofs, as nodes send them to each other.

const signature = field.bytes.refine(({ length }) => length === 64, 'must be 64 bytes')

/** A checkpoint without its text, which follows from the mesh and the node. */
export const headSchema = z.object({ size: field.count, root: field.hex32, signature })
export type Head = z.infer<typeof headSchema>

/** Where a pruned log starts, and the subtrees before that, largest first. */
export const logStartSchema = z.object({ first: field.count, hashes: z.array(field.hex32).max(64) })

export const cosignatureSchema = z.object({ seconds: field.count, signature })
export type Cosignature = z.infer<typeof cosignatureSchema>

/** The signed header of a request or an answer, which names its signer's last synced entry. */
export const signedPositionSchema = z.object({
  domain: z.enum(['request', 'answer']),
  sealed: field.bytes.refine(({ length }) => length <= limits.positionHeaderBytes, 'is too long'),
})
export type SignedPosition = z.infer<typeof signedPositionSchema>

/** That the sender's log holds the entry at `index`, or with `pruning` that it has logged dropping it. */
export const positionProofSchema = z.object({
  index: field.count,
  head: headSchema,
  proof: z.array(field.hex32).max(64),
  /** The line of the `log.pruned` entry, which `proof` is then of. */
  pruning: field.bytes.refine(({ length }) => length <= limits.positionHeaderBytes, 'is too long').optional(),
})
export type PositionProof = z.infer<typeof positionProofSchema>
