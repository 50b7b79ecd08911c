import type { Records, SignedRecord } from '../mesh/records.ts'
import type { Roster } from '../mesh/roster.ts'
import { slotCountOf } from '../model/matrix.ts'
import { type Member, mayUse, type NodeId } from '../model/node.ts'
import { withoutOwnProofs } from '../model/revisions.ts'
import { wasUnchecked } from '../model/scope.ts'
import { type Origin, parseOrigin, readWorkload, uidOf, type Version, type Workload } from '../model/workload.ts'
import type { Store } from '../store/store.ts'
import type { Table } from '../store/table.ts'
import type { FencedTransaction, Transaction } from '../store/transaction.ts'
import { Cache } from '../util/cache.ts'
import type { Clock } from '../util/clock.ts'
import { Emitter } from '../util/emitter.ts'
import { lowest } from '../util/hash.ts'
import { type MessageSigner, toBase64 } from '../wire/signing.ts'
import { authorActor, beyondAuthor, keepsToScope } from './authors.ts'
import { Closings } from './closings.ts'
import { Generations } from './generations.ts'
import { NamedFiles } from './named-files.ts'
import { Releases } from './releases.ts'
import { Statements } from './statements.ts'
import { Uploads } from './uploads.ts'
import { VolumeHosts } from './volume-hosts.ts'
import { WorkloadIndex } from './workload-index.ts'

export type Tombstone = SignedRecord<'tombstone'>

const spareParsed = 2048

/** The workloads that this node knows, their names and their tombstones. A worker holds only tombstones. */
export class Catalog {
  /** Something replicated about the workload has changed: its version, tombstone, epoch or results. */
  readonly changed = new Emitter<[uid: string]>()
  /** Within the commit of such a change. */
  readonly touched = new Emitter<[tx: Transaction, uid: string]>()
  readonly closings: Closings
  readonly files: NamedFiles
  readonly generations: Generations
  readonly index: WorkloadIndex
  readonly releases: Releases
  readonly statements: Statements
  readonly uploads: Uploads
  readonly volumeHosts: VolumeHosts
  /** The uids that hold a name. There are two only after a split, until one is tombstoned. */
  private readonly names: Table<string[]>
  private readonly incarnations: Table<number>
  private readonly parsed = new Cache<string, Workload>(spareParsed)
  /** Those that were alone with their name when that was last looked up, which every reconcile does. */
  private readonly unrivalled = new WeakSet<Workload>()

  constructor(
    clock: Clock,
    store: Store,
    private readonly records: Records,
    private readonly roster: Roster,
    messageSigner: MessageSigner,
  ) {
    this.closings = new Closings(clock, store, records, roster)
    this.generations = new Generations(store)
    this.statements = new Statements(store, roster, messageSigner)
    this.files = new NamedFiles(store)
    this.index = new WorkloadIndex(store, (uid) => this.get(uid))
    this.releases = new Releases(records, roster, this)
    this.uploads = new Uploads(store)
    this.volumeHosts = new VolumeHosts(store)
    this.names = store.table('name')
    this.incarnations = store.table('incarnation')
    const visibleTo = ({ value }: { value: { origin: string } }, member: Member): boolean =>
      mayUse(member, parseOrigin(value.origin).name)
    records.define('workload', {
      feed: 'work',
      key: ({ value }) => uidOf(value.origin),
      admits: (record, vouched) =>
        this.authorised(record, vouched) &&
        this.keepsToScope(readWorkload(record), vouched) &&
        roster.self !== undefined &&
        visibleTo(record, roster.self) &&
        !this.isGone(uidOf(record.value.origin)),
      rank: ({ value }) => [value.generation],
      visibleTo,
      stored: (tx, record, replaced) => this.storeVersion(tx, record, replaced),
    })
    records.define('authorship', {
      feed: 'work',
      key: ({ hash }) => hash,
      admits: () => false,
      rank: () => [],
      stored() {},
    })
    records.define('tombstone', {
      feed: 'work',
      key: ({ value }) => uidOf(value.origin),
      admits: (record, vouched) => this.authorised(record, vouched),
      rank: ({ value }) => [Number(value.final)],
      visibleTo,
      stored: (tx, record, replaced) => this.storeTombstone(tx, record, replaced),
    })
  }

  get(uid: string): Workload | undefined {
    const known = this.parsed.get(uid)
    if (known) return known
    const record = this.records.get('workload', uid)
    return record && this.parsed.set(uid, readWorkload(record))
  }

  /** This many are read again and again. If they did not all stay parsed, each pass over them would parse them all. */
  expectInUse(count: number): void {
    this.parsed.capacity = spareParsed + 1.25 * count
  }

  tombstone(uid: string): Tombstone | undefined {
    return this.records.get('tombstone', uid)
  }

  /** Deleted, with nothing left to wait for. */
  isGone(uid: string): boolean {
    return this.tombstone(uid)?.value.final ?? false
  }

  /** The workload that keeps the name. Every node picks the same: the latest incarnation, then the oldest. */
  named(name: string): Workload | undefined {
    const rank = ({ uid, origin }: Workload): (number | string)[] => [
      // A node that has pruned a job counts the incarnations of its name anew.
      Number(this.closings.isClosed({ uid })),
      Number(this.tombstone(uid) !== undefined),
      -origin.incarnation,
      origin.time,
      uid,
    ]
    return lowest(this.holders(this.names.get(name) ?? []), rank)
  }

  hasRival(workload: Workload): boolean {
    if (this.unrivalled.has(workload)) return false
    if (this.names.get(workload.name)?.some((uid) => uid !== workload.uid)) return true
    this.unrivalled.add(workload)
    return false
  }

  /** In order of name. */
  async all(): Promise<Workload[]> {
    return (await this.names.scan()).flatMap(([, uids]) => this.holders(uids))
  }

  nextIncarnation(name: string): number {
    // A client may have written any number, and the name must stay usable.
    return Math.min((this.incarnations.get(name) ?? 0) + 1, Number.MAX_SAFE_INTEGER)
  }

  /**
   * Whether its spec names what no host lets its author use. A record is checked when it comes, and again when it is
   * used: a release that could not read its spec has stored it unchecked.
   */
  isOutOfScope(workload: Workload): boolean {
    return !beyondAuthor(this.roster, workload, workload.template).every(wasUnchecked)
  }

  /** Signs an owner's own rollback, unless no host would run that spec. */
  rollBack(tx: FencedTransaction, version: Version): boolean {
    const signer = this.roster.thisNode.id
    if (this.isOutOfScope(readWorkload({ value: version, signer, hash: '', sealed: new Uint8Array() }))) return false
    this.records.sign(tx, { kind: 'workload', ...withoutOwnProofs(version, signer) })
    return true
  }

  /** Makes a deleted workload's tombstone final. */
  remove(tx: FencedTransaction, { uid, version }: Workload): void {
    const { reason } = this.tombstone(uid)?.value ?? {}
    this.records.sign(tx, { kind: 'tombstone', origin: version.origin, final: true, reason })
  }

  /** Removes the version or the tombstone of a prunable workload. `isAwaited`: some `after` has its name. */
  prune(tx: Transaction, uid: string, origin: Origin | undefined, isAwaited: boolean): void {
    const workload = this.get(uid)
    if (workload) this.dropVersion(tx, workload)
    this.records.remove(tx, 'tombstone', uid)
    this.closings.remove(tx, uid)
    if (origin && !isAwaited) this.forgetName(tx, origin)
    this.touch(tx, uid)
  }

  touch(tx: Transaction, uid: string): void {
    this.touched.emit(tx, uid)
    tx.after(() => this.changed.emit(uid))
  }

  private holders(uids: string[]): Workload[] {
    return uids.flatMap((uid) => this.get(uid) ?? [])
  }

  private authorised({ signer, value }: { signer: NodeId; value: { origin: string } }, vouched: boolean): boolean {
    const author = this.roster.signer(signer, vouched)
    // A peer may vouch for a signer whose admission never reached this node because it has since become void.
    return author ? mayUse(author, parseOrigin(value.origin).name) : vouched
  }

  private keepsToScope(workload: Workload, vouched: boolean): boolean {
    const { records, roster, files, uploads } = this
    return keepsToScope({ records, roster, files, uploads }, workload, this.get(workload.uid), vouched)
  }

  private storeVersion(tx: Transaction, record: SignedRecord<'workload'>, replaced?: SignedRecord<'workload'>): void {
    const workload = readWorkload(record)
    const { uid, name, origin, version, hash, template } = workload
    const about = { workload: name, uid, generation: version.generation }
    if (replaced?.value.generation === version.generation) {
      const actor = this.roster.actor(replaced.signer, replaced.value.user)
      tx.log({ type: 'workload.superseded', ...about, actor, hash: replaced.hash, by: hash })
    }
    const { app, replicas, command, image, files } = template?.spec ?? {}
    const what = {
      change: version.change,
      app,
      kind: origin.kind,
      onLost: origin.onLost,
      replicas,
      combinations: template?.spec.matrix && slotCountOf(template.spec),
      picked: version.slots?.picked,
      command,
      image,
      files,
    }
    const actor = this.roster.actor(record.signer, version.user)
    const applied = {
      type: 'workload.applied',
      ...about,
      actor,
      author: authorActor(this.roster, workload.author),
      written: workload.author.generation === version.generation ? undefined : workload.author.generation,
      hash,
      template: template?.hash,
      ...what,
      reason: version.rolledBack,
    } as const
    this.statements.logWith(tx, workload, !replaced, (statement) => tx.log({ ...applied, statement }).index)
    if (this.roster.self?.role === 'peer') this.generations.keep(tx, workload, replaced && readWorkload(replaced))
    if (!replaced) {
      const rivals = this.names.get(name) ?? []
      this.names.put(tx, name, [...rivals, uid])
      this.index.add(tx, workload)
      this.noteIncarnation(tx, origin)
      for (const rival of this.holders(rivals)) this.unrivalled.delete(rival)
      for (const rival of rivals) this.touch(tx, rival)
    }
    if (replaced) this.closings.reopen(tx, uid)
    if (replaced) this.files.count(tx, replaced.value, replaced.signer, -1)
    this.files.count(tx, version, record.signer, 1)
    this.volumeHosts.note(tx, origin, template)
    this.parsed.set(uid, workload)
    tx.undo(() => this.parsed.delete(uid))
    this.touch(tx, uid)
  }

  private storeTombstone(tx: Transaction, record: Tombstone, replaced?: Tombstone): void {
    const { final, reason, user } = record.value
    const origin = parseOrigin(record.value.origin)
    const uid = uidOf(record.value.origin)
    const about = { workload: origin.name, uid, actor: this.roster.actor(record.signer, user) }
    if (!replaced) tx.log({ type: 'workload.deleted', ...about, reason, record: toBase64(record.sealed) })
    // A worker applies nothing, and so need not know.
    if (!replaced && this.roster.self?.role !== 'worker') this.volumeHosts.note(tx, origin, this.get(uid)?.template)
    const removed = final && !replaced?.value.final && this.get(uid)
    if (removed) {
      tx.log({ type: 'workload.removed', ...about })
      this.dropVersion(tx, removed)
      this.closings.reopen(tx, uid)
    }
    this.noteIncarnation(tx, origin)
    this.touch(tx, uid)
  }

  private dropVersion(tx: Transaction, workload: Workload): void {
    const { uid, name } = workload
    this.files.count(tx, workload.version, workload.signer, -1)
    this.index.remove(tx, workload)
    this.generations.drop(tx, uid)
    this.statements.drop(tx, uid)
    const others = (this.names.get(name) ?? []).filter((holder) => holder !== uid)
    if (others.length > 0) this.names.put(tx, name, others)
    else this.names.delete(tx, name)
    this.records.remove(tx, 'workload', uid)
    this.parsed.delete(uid)
  }

  /** A name's count stays while a workload has the name, a later one had it, or volumes are noted under it. */
  private forgetName(tx: Transaction, { name, incarnation }: Origin): void {
    if (this.names.get(name) || (this.incarnations.get(name) ?? 0) > incarnation) return
    if (this.volumeHosts.dropIfUnknown(tx, name)) this.incarnations.delete(tx, name)
  }

  private noteIncarnation(tx: Transaction, { name, incarnation }: Origin): void {
    if (incarnation >= this.nextIncarnation(name)) this.incarnations.put(tx, name, incarnation)
  }
}
