import { isKind, type Records } from '../mesh/records.ts'
import type { Roster } from '../mesh/roster.ts'
import { type Author, type AuthorClaim, claimOf, contentOf, readAuthor, rightsOf } from '../model/author.ts'
import { limits } from '../model/limits.ts'
import { type Actor, isTrusted, type Member, mayUse } from '../model/node.ts'
import { namesOutside, type SpecName, wasUnchecked } from '../model/scope.ts'
import {
  authorOf,
  parseOrigin,
  type Revision,
  revisionsOf,
  type Template,
  uidOf,
  type Workload,
} from '../model/workload.ts'
import { BerthError } from '../util/errors.ts'
import { canonicalJson } from '../util/hash.ts'
import { filesOf, type NamedFiles } from './named-files.ts'
import type { Uploads } from './uploads.ts'

/** What a proof's signer has said that it wrote. */
interface Statement {
  uid: string
  name: string
  content: string
  claim: AuthorClaim
}

function statementsIn(records: Records, proof: Uint8Array): Statement[] {
  const record = records.open(proof)
  if (isKind(record, 'authorship')) return [record.value]
  if (!isKind(record, 'workload')) return []
  const { value: version } = record
  const about = { uid: uidOf(version.origin), name: parseOrigin(version.origin).name }
  return revisionsOf(version)
    .filter(({ author }) => !author?.proof)
    .map((revision) => ({ ...about, content: contentOf(revision), claim: claimOf(version, revision) }))
}

/** The uid that the author wrote the revision for, which a volume's move leaves behind. None if its proof does not hold. */
function writtenFor(records: Records, { uid, name, version }: Workload, revision: Revision): string | undefined {
  const proof = revision.author?.proof
  if (!proof) return uid
  const wanted = canonicalJson([name, contentOf(revision), claimOf(version, revision)])
  try {
    return statementsIn(records, proof).find((one) => canonicalJson([one.name, one.content, one.claim]) === wanted)?.uid
  } catch (error) {
    if (error instanceof BerthError) return undefined
    throw error
  }
}

export function provesAuthors(records: Records, workload: Workload): boolean {
  return revisionsOf(workload.version).every((revision) => writtenFor(records, workload, revision) !== undefined)
}

/** What the author of one of the workload's templates may do. None if this node has not heard of its key. */
export function authorRights(roster: Roster, workload: Workload, template: Template | undefined): Member | undefined {
  const author = authorOf(workload, template)
  return rightsOf(author, roster.known(author.id))
}

/** For the log and for views. */
export function authorActor(roster: Roster, author: Author): Actor & { scope?: string } {
  return { ...roster.actor(author.id, author.user), scope: rightsOf(author, roster.known(author.id))?.scope }
}

/** What the template names that its author may not, archives aside. */
export function beyondAuthor(roster: Roster, workload: Workload, template: Template | undefined): SpecName[] {
  const rights = authorRights(roster, workload, template)
  return rights ? namesOutside(rights, template?.spec) : []
}

/** For a status or a host's refusal, which is read by the author and by operators. */
export function describeBeyondAuthor(roster: Roster, workload: Workload, template: Template, what: SpecName): string {
  const { name, scope } = authorRights(roster, workload, template) ?? {}
  const own = what.kind === 'host' || !scope ? 'Take that out' : `Use a name that starts with "${scope}"`
  return `its spec names "${what.name}", which ${name} may not use. ${own}, or have a peer apply the spec`
}

export interface ScopeParts {
  records: Records
  roster: Roster
  files: NamedFiles
  uploads: Pick<Uploads, 'has'>
}

export interface ScopeViolation {
  member: Member
  what: SpecName
  isPrevious: boolean
}

/**
 * The first name in a new version that `signer`, or the author of that spec, may not use. The previous spec counts, since
 * a rollback would run it. A spec that `stored` has from the same author is spared the checks that release 0.1 lacked.
 */
export function findScopeViolation(
  { roster, files, uploads }: ScopeParts,
  signer: Member,
  workload: Workload,
  stored: Workload | undefined,
): ScopeViolation | undefined {
  for (const [at, revision] of revisionsOf(workload.version).entries()) {
    const spec = (at === 0 ? workload.template : workload.previous)?.spec
    const author = readAuthor(workload.version, revision, workload.signer)
    const key = roster.known(author.id)
    const rights = rightsOf(author, key)
    // A release that knows no authors checks these against the signer.
    const bySigner = namesOutside(signer, spec).find((what) => !wasUnchecked(what))
    if (bySigner) return { member: signer, what: bySigner, isPrevious: at > 0 }
    if (!rights || isTrusted(rights) || isStored(workload, revision, stored)) continue
    const mayName = (hash: string): boolean =>
      uploads.has(hash, rights.scope ?? '') ||
      (rights.scope === key?.scope && files.isNamedBy(hash, author.id)) ||
      (stored !== undefined && filesOf(stored.version).includes(hash))
    const [what] = namesOutside(rights, spec, mayName)
    if (what) return { member: rights, what, isPrevious: at > 0 }
  }
  return undefined
}

function isStored(workload: Workload, revision: Revision, stored: Workload | undefined): boolean {
  if (!stored) return false
  const written = ({ version, signer }: Workload, one: Revision): string => {
    const { id, scope } = readAuthor(version, one, signer)
    return canonicalJson([id, scope, contentOf(one)])
  }
  const wanted = written(workload, revision)
  return revisionsOf(stored.version).some((one) => written(stored, one) === wanted)
}

/** Whether a version may be stored. `vouched`: a peer has accepted it, by what that peer had stored then. */
export function keepsToScope(
  parts: ScopeParts,
  workload: Workload,
  stored: Workload | undefined,
  vouched: boolean,
): boolean {
  const { records, roster } = parts
  if (!provesAuthors(records, workload)) return false
  const signer = roster.known(workload.signer)
  if (!signer || isTrusted(signer)) return true
  if (vouched) {
    return [workload.template, workload.previous].every((one) => namesOutside(signer, one?.spec).every(wasUnchecked))
  }
  return (
    revisionsOf(workload.version).every((revision) => mayCarry(parts, workload, revision, stored)) &&
    !findScopeViolation(parts, signer, workload, stored)
  )
}

/** A client may not take a spec to another workload, which could have other `nodes`, nor bring in that of a key that is out. */
export function mayCarry(
  { records, roster }: Pick<ScopeParts, 'records' | 'roster'>,
  workload: Workload,
  revision: Revision,
  stored: Workload | undefined,
): boolean {
  // Whoever changes the workload next has to carry this.
  if ((revision.author?.proof ?? workload.sealed).length > limits.proofBytes) return false
  if (isStored(workload, revision, stored)) return true
  const { id } = readAuthor(workload.version, revision, workload.signer)
  const author = roster.known(id)
  if (!author || roster.isOut(id) || !mayUse(author, workload.name)) return false
  return writtenFor(records, workload, revision) === workload.uid
}
