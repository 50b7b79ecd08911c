import type { Roster } from '../mesh/roster.ts'
import { readAuthor } from '../model/author.ts'
import { type Revision, revisionsOf, type Version, type Workload } from '../model/workload.ts'
import { ownerIn } from '../protocol/epoch.ts'
import type { Store } from '../store/store.ts'
import type { Table } from '../store/table.ts'
import type { Transaction } from '../store/transaction.ts'
import { Cache } from '../util/cache.ts'
import { type MessageSigner, sameBytes, signedBytes, toBase64 } from '../wire/signing.ts'
import { isFreshlyWritten, type Statement, statementOf, statementPayload } from '../wire/statement.ts'
import { authorActor } from './authors.ts'

/** The start of a statement's signature, and the entry of this node's log that holds it. */
type Logged = [id: string, index: number]

/** A spec, its previous one, and one that an owner may roll back to. */
const loggedPerWorkload = 3

type SignedStatement = Statement & { signature: Uint8Array }

/**
 * Puts authors' statements in the log. A signature does not compress and every peer mirrors every log, so a statement is
 * logged by the workload's owner, whose log an export needs for its decisions anyway, and seldom by anyone else.
 */
export class Statements {
  private readonly logged: Table<Logged[]>
  /** By payload: the signatures that this node has just made, and need not check. */
  private readonly own = new Cache<string, Uint8Array>(256)

  constructor(
    private readonly store: Store,
    private readonly roster: Roster,
    private readonly messageSigner: MessageSigner,
  ) {
    this.logged = store.table('stated')
  }

  /** Of the version's spec, under this node's key. */
  sign(version: Version): Uint8Array | undefined {
    const { mesh, identity } = this.messageSigner
    const statement = statementOf(version, version)
    const payload = statement && statementPayload(mesh, statement)
    return payload && this.own.set(toBase64(payload), identity.sign(signedBytes('record', payload)))
  }

  /** The revision's statement, if its author has signed it. */
  signed({ version, signer }: Workload, revision: Revision): SignedStatement | undefined {
    const { mesh, identity } = this.messageSigner
    const { statement: signature } = revision
    const statement = signature && statementOf(version, revision)
    if (!statement) return undefined
    const { id } = readAuthor(version, revision, signer)
    const payload = statementPayload(mesh, statement)
    const isOwn = id === identity.id && sameBytes(this.own.get(toBase64(payload)), signature)
    return isOwn || identity.verify(id, signedBytes('record', payload), signature)
      ? { ...statement, signature }
      : undefined
  }

  /** For a version that is being stored. `logApplied` writes its entry, which holds the statement if that is due. */
  logWith(tx: Transaction, workload: Workload, isFirst: boolean, logApplied: (statement?: object) => number): void {
    const { uid, origin, version, signer } = workload
    const { id } = this.messageSigner
    const isOwner = ownerIn(this.store.epoch(uid), origin.owner) === id || (isFirst && origin.owner === id)
    // An owner that is away may never see a later generation. A token has no log, so the peers stand in for it.
    const speaksForSigner =
      signer === id || (this.roster.self?.role === 'peer' && this.roster.tokens?.signer(signer) !== undefined)
    const isMine = isOwner || (version.generation > 1 && speaksForSigner && isFreshlyWritten(version))
    if (isOwner && version.previous) this.logApart(tx, workload, version.previous, isFirst)
    const statement = isMine ? this.due(workload, version, isFirst) : undefined
    const index = logApplied(statement && entryField(statement))
    if (statement) this.note(tx, workload, version, index)
  }

  /** For an owner that places it, whose log may be pruned, and for a stand-in, whose owner's log may be lost. */
  ensureLogged(tx: Transaction, workload: Workload): void {
    for (const revision of revisionsOf(workload.version)) this.logApart(tx, workload, revision, false)
  }

  drop(tx: Transaction, uid: string): void {
    if (this.logged.get(uid)) this.logged.delete(tx, uid)
  }

  private logApart(tx: Transaction, workload: Workload, revision: Revision, isFirst: boolean): void {
    const statement = this.due(workload, revision, isFirst)
    if (!statement) return
    const { name, uid, version, signer } = workload
    const { generation: written, command, image, files } = statement
    const author = authorActor(this.roster, readAuthor(version, revision, signer))
    const fields = { written, author, command, image, files, statement: entryField(statement) }
    this.note(tx, workload, revision, tx.log({ type: 'workload.stated', workload: name, uid, ...fields }).index)
  }

  private due(workload: Workload, revision: Revision, isFirst: boolean): SignedStatement | undefined {
    if (!revision.statement) return undefined
    const isLogged = this.needsNoRow(workload, revision)
      ? !isFirst
      : this.logged.get(workload.uid)?.some(([id, index]) => id === idOf(revision) && index >= this.store.log.first)
    return isLogged ? undefined : this.signed(workload, revision)
  }

  /** A job's first owner logs its first spec on hearing of it. Most jobs end there, and a row for each would add up. */
  private needsNoRow({ origin, version, signer }: Workload, revision: Revision): boolean {
    const isFirstSpec = readAuthor(version, revision, signer).generation === 1
    return origin.kind === 'job' && !origin.scheduled && origin.owner === this.messageSigner.id && isFirstSpec
  }

  private note(tx: Transaction, workload: Workload, revision: Revision, index: number): void {
    if (this.needsNoRow(workload, revision)) return
    const logged: Logged[] = [...(this.logged.get(workload.uid) ?? []), [idOf(revision), index]]
    this.logged.put(tx, workload.uid, logged.slice(-loggedPerWorkload))
  }
}

function idOf({ statement = new Uint8Array() }: Revision): string {
  return toBase64(statement.subarray(0, 9))
}

/** The rest of the statement is in the entry's own fields. */
function entryField({ spec, signature }: SignedStatement): object {
  return { spec, signature: toBase64(signature) }
}
