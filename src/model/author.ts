import * as z from 'zod'
import { canonicalJson, sha256 } from '../util/hash.ts'
import * as field from './fields.ts'
import { hostGrants } from './ingress.ts'
import { limits } from './limits.ts'
import type { Member, NodeId } from './node.ts'
import { mayClaim } from './routes.ts'

// Who wrote a spec, as apart from who signed its latest generation. catalog/authors.ts checks the proofs.

/** What an author says of itself. */
export const authorClaimSchema = z.object({
  user: z.string().max(256).optional(),
  /** With `hosts`: rights that are narrower than its key's, as when a node signs for one of its Unix users. */
  scope: z.string().max(limits.nameLength).optional(),
  hosts: hostGrants.optional(),
  /** The one that it applied. */
  generation: field.count,
})
export type AuthorClaim = z.infer<typeof authorClaimSchema>

/**
 * The author's key is that of `proof`, a record that it signed: the workload as it applied it, or an `authorship`.
 * With none the author is the version's own signer, so nobody can name another without a proof.
 */
export const authorshipSchema = authorClaimSchema.extend({ proof: field.bytes.optional() })
export type Authorship = z.infer<typeof authorshipSchema>

export interface Author extends AuthorClaim {
  id: NodeId
}

/** The hash of what an author answers for. `scale` and a volume's move change the two fields that are left out. */
export function contentOf({ spec }: { spec: string }): string {
  try {
    return sha256(canonicalJson({ ...JSON.parse(spec), replicas: undefined, nodes: undefined }))
  } catch {
    return sha256(spec)
  }
}

/** All that is read here of a version, and of its own revision or its `previous`. */
type Signing = Pick<AuthorClaim, 'user' | 'generation'>
type Written = { author?: Authorship; generation?: number }

export function claimOf(version: Signing, revision: Written): AuthorClaim {
  if (!revision.author) return { user: version.user, generation: revision.generation ?? version.generation }
  const { user, scope, hosts, generation } = revision.author
  return { user, scope, hosts, generation }
}

/** Of the version's own spec, or of its `previous`. A signed record starts with its signer's key. */
export function readAuthor(version: Signing, revision: Written, signer: NodeId): Author {
  const proof = revision.author?.proof
  return { ...claimOf(version, revision), id: proof ? Buffer.from(proof.subarray(0, 32)).toString('hex') : signer }
}

/** Those of the author's key, which is `member`, within the scope that it has stated. A wider one adds nothing. */
export function rightsOf({ scope, hosts = [] }: AuthorClaim, member: Member | undefined): Member | undefined {
  if (!member || scope === undefined || (member.role !== 'peer' && member.role !== 'client')) return member
  if (!scope.startsWith(member.scope ?? '')) return member
  return { ...member, role: 'client', scope, hosts: hosts.filter((host) => mayClaim(member, host)) }
}
