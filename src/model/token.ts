import * as z from 'zod'
import * as field from './fields.ts'
import { hostGrants } from './ingress.ts'
import { limits } from './limits.ts'
import type { Member, NodeId } from './node.ts'

/** What a token lets its holder do. With no scope, that is all that a client may. */
export const tokenTermsSchema = z.object({
  name: field.name,
  scope: z.string().min(1).max(limits.nameLength).optional(),
  hosts: hostGrants.optional(),
  readOnly: z.boolean(),
})
export type TokenTerms = z.infer<typeof tokenTermsSchema>

/** `void`: its maker was forgotten by a peer that did not know of it. */
const tokenStates = ['valid', 'expired', 'revoked', 'void'] as const
export type TokenState = (typeof tokenStates)[number]

/** No node's name has a colon, so neither the log nor `allow.signers` can take a token for a node. */
export const tokenPrefix = 'token:'

/** The client that a token acts as. */
export function clientOf(key: NodeId, { name, scope, hosts }: TokenTerms): Member {
  return { id: key, name: tokenPrefix + name, role: 'client', scope, hosts }
}

const actorSchema = z.object({ node: z.string(), user: z.string().optional() })

export const tokenViewSchema = tokenTermsSchema.extend({
  /** Its public key. */
  id: z.string(),
  state: z.enum(tokenStates),
  createdAt: z.string(),
  createdBy: actorSchema,
  expiresAt: z.string(),
  revokedBy: actorSchema.optional(),
})
export type TokenView = z.infer<typeof tokenViewSchema>

export const madeTokenSchema = tokenViewSchema.extend({
  mesh: z.string(),
  /** Those that the token's text is to name, in the order in which to try them. */
  peers: z.array(z.object({ id: z.string(), name: z.string(), addresses: z.array(z.string()) })),
  /** The peers that are not known to have stored it. */
  unconfirmed: z.array(z.string()),
})
export type MadeToken = z.infer<typeof madeTokenSchema>

export const revokedTokensSchema = z.object({
  /** Several if one name was given twice, as on both sides of a split. */
  tokens: z.array(tokenViewSchema),
  /** The peers that are not known to have stored the revocation, and so may still serve the token. */
  unconfirmed: z.array(z.string()),
})
export type RevokedTokens = z.infer<typeof revokedTokensSchema>
