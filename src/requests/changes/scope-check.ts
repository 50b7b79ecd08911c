import { beyondAuthor, describeBeyondAuthor, findScopeViolation } from '../../catalog/authors.ts'
import type { Catalog } from '../../catalog/catalog.ts'
import type { Directory } from '../../mesh/directory.ts'
import type { Records } from '../../mesh/records.ts'
import type { Roster } from '../../mesh/roster.ts'
import { claimOf, contentOf } from '../../model/author.ts'
import { requireFeature } from '../../model/features.ts'
import { listsSigner } from '../../model/fit.ts'
import type { NodeId } from '../../model/node.ts'
import { withoutOwnProofs } from '../../model/revisions.ts'
import { describeOutside, wasUnchecked } from '../../model/scope.ts'
import { parseOrigin, readWorkload, uidOf, type Version, type Workload } from '../../model/workload.ts'
import { BerthError } from '../../util/errors.ts'
import type { RecordOf } from '../../wire/records.ts'
import type { MessageSigner } from '../../wire/signing.ts'
import type { Authorizer } from '../authorizer.ts'
import type { Draft } from './version-builder.ts'

export interface ScopeCheckComponents {
  records: Records
  roster: Roster
  directory: Directory
  catalog: Catalog
  messageSigner: MessageSigner
  authorizer: Authorizer
}

/** Refuses a draft that names what its author, or whoever asks, may not use. Returns warnings. A dry run uploads nothing. */
export function checkScope(components: ScopeCheckComponents, draft: Draft, dryRun = false): string[] {
  const { records, roster, catalog, authorizer } = components
  const { self } = authorizer
  const { name, uid, version, action } = draft
  if (action === 'unchanged') return []
  const workload = readWorkload({ value: version, signer: self.id, hash: '', sealed: new Uint8Array() })
  const uploads = dryRun ? { has: () => true } : catalog.uploads
  const found = findScopeViolation({ records, roster, files: catalog.files, uploads }, self, workload, catalog.get(uid))
  if (found) {
    const where = found.isPrevious ? `the spec that ${name} would roll back to` : name
    const isOwn = !found.isPrevious && workload.author.id === self.id
    throw new BerthError('forbidden', `${where} ${describeOutside(isOwn ? self : found.member, found.what)}`)
  }
  const { template } = workload
  if (!template || version.suspended || version.cancelled) return []
  requireAuthorChecks(components, workload)
  const beyond = beyondAuthor(roster, workload, template)
  const what = beyond.find((one) => !wasUnchecked(one)) ?? beyond[0]
  if (!what) return []
  const why = describeBeyondAuthor(roster, workload, template, what)
  if (!wasUnchecked(what)) throw new BerthError('forbidden', `no host would run ${name}: ${why}`)
  return [`${name} starts only on hosts that have run it before: ${why}`]
}

/** A host of an earlier release takes the signer for the author, and would run what its `allow.signers` is to keep off. */
function requireAuthorChecks(
  { roster, directory }: Pick<ScopeCheckComponents, 'roster' | 'directory'>,
  { name, origin, author, signer }: Pick<Workload, 'name' | 'origin' | 'author' | 'signer'>,
): void {
  if (author.id === signer) return
  const misled = roster.hosts.filter((host) => {
    const facts = directory.facts(host.id)
    if (!facts || origin.nodes?.includes(host.id) === false) return false
    const lists = (id: NodeId): boolean => listsSigner(facts, { id, name: roster.nameOf(id) })
    return lists(signer) && !lists(author.id)
  })
  const what = `a change to ${name}, whose author ${roster.nameOf(author.id)} is not in allow.signers,`
  requireFeature('authors', misled, (node) => directory.facts(node), what)
}

/**
 * The versions as they are to be signed. A record with no proof in it is the proof for those who change it later. One that
 * carries another author's gets a statement of its own, or each proof would hold all that came before it.
 */
export async function withProofs(
  { authorizer, messageSigner }: ScopeCheckComponents,
  drafted: Version[],
): Promise<Version[]> {
  const { id, signer } = authorizer.self
  const versions = drafted.map((version) => withoutOwnProofs(version, id))
  const unproved = versions.filter(({ author, previous }) => previous?.author?.proof && !author?.proof)
  if (unproved.length === 0) return versions
  const statements = unproved.map(statementOf)
  const proofs = (await signer?.sign(statements)) ?? statements.map((one) => messageSigner.sign('record', one))
  const proofOf = new Map(unproved.map((version, at) => [version, proofs[at]]))
  return versions.map((version) => {
    const proof = proofOf.get(version)
    return proof ? { ...version, author: { ...claimOf(version, version), proof } } : version
  })
}

function statementOf(version: Version): RecordOf<'authorship'> {
  const about = { uid: uidOf(version.origin), name: parseOrigin(version.origin).name }
  return { kind: 'authorship', ...about, content: contentOf(version), claim: claimOf(version, version) }
}
