import { limits } from '../model/limits.ts'
import { followsWork, type Member, type NodeId } from '../model/node.ts'
import type { Store } from '../store/store.ts'
import { orderedKey, type Table } from '../store/table.ts'
import type { Transaction } from '../store/transaction.ts'
import { Cache } from '../util/cache.ts'
import { Emitter } from '../util/emitter.ts'
import { BerthError } from '../util/errors.ts'
import { compareRanks, sha256 } from '../util/hash.ts'
import type { Feeds } from '../wire/frames.ts'
import { type MeshRecord, type RecordKind, type RecordOf, recordSchema } from '../wire/records.ts'
import type { Feed, Summary } from '../wire/replicating.ts'
import { type MessageSigner, readSigned, type Signed } from '../wire/signing.ts'

const smallRecordBytes = 4096

export type SignedRecord<K extends RecordKind = RecordKind> = Signed<RecordOf<K>> & { hash: string }

/** How one kind of record merges. */
export interface Rule<K extends RecordKind> {
  /** Every member gets the `roster` feed. Peers get the `work` feed, and clients what is visible to them. */
  feed: Feed
  key(record: SignedRecord<K>): string
  /** `fromPeer`: it came from a current peer, which accepted it while its signer still had the right. */
  admits(record: SignedRecord<K>, fromPeer: boolean): boolean
  /** Of two under one key the higher rank wins, then the higher hash. */
  rank(record: SignedRecord<K>): (number | string)[]
  visibleTo?(record: SignedRecord<K>, member: Member): boolean
  stored(tx: Transaction, record: SignedRecord<K>, replaced: SignedRecord<K> | undefined): void
}

interface Row {
  seq: number
  sealed: Uint8Array
}

interface Heads extends Feeds {
  /** For each feed, the XOR of its records' hashes. Two nodes with the same digest have nothing to ask each other. */
  digests: Record<Feed, string>
}

/** A stored record with its place in its feed. `path` is `KIND/KEY`. */
export interface FeedItem extends Row {
  feed: Feed
  path: string
}

/**
 * The signed records that this node holds. Each is numbered as it is stored, so that another node can ask for what came
 * after the last number that it saw: a comparison costs as much as the difference.
 */
export class Records {
  heads: Heads
  /** The heads that others may be told. After a crash, later numbers are given to other records. */
  syncedHeads: Heads
  readonly changed = new Emitter<[kind: RecordKind, signer: NodeId]>()
  /** Set by the catalog: whether a work record can wait until a node that is behind has the others. */
  historyTest: (record: MeshRecord) => boolean = () => false
  /** Set by the catalog: which records are of workloads that this node has closed for pruning. */
  pruning?: {
    withholds(kind: RecordKind, key: string): boolean
    mayPassOn(record: MeshRecord): boolean
    /** For one from a member that is not trusted. */
    isReplay(record: SignedRecord, from: NodeId): boolean
    /** Such a record counts as beaten. */
    refuses(record: SignedRecord, key: string): boolean
  }
  private readonly rules = new Map<RecordKind, Rule<RecordKind>>()
  /** `null` for a key that has no record. */
  private readonly recent = new Cache<string, SignedRecord | null>(1024)
  /** By hash. Saves verifying again the admissions on each new link, and a record that several peers send. */
  private readonly opened = new Cache<string, SignedRecord>(256)
  /** The same for long ones, such as a spec that comes with each of many placements. */
  private readonly openedLong = new Cache<string, SignedRecord>(4)
  private readonly rows: Table<Row>
  private readonly feeds: Table<string>
  private readonly meta: Table<Heads>

  constructor(
    private readonly store: Store,
    private readonly messageSigner: MessageSigner,
  ) {
    this.rows = store.table('record')
    this.feeds = store.table('feed')
    this.meta = store.table('meta')
    this.heads = this.meta.get('feeds') ?? { roster: 0, work: 0, digests: { roster: '0', work: '0' } }
    this.syncedHeads = this.heads
  }

  define<K extends RecordKind>(kind: K, rule: Rule<K>): void {
    this.rules.set(kind, rule as unknown as Rule<RecordKind>)
  }

  get<K extends RecordKind>(kind: K, key: string): SignedRecord<K> | undefined {
    const path = `${kind}/${key}`
    let record = this.recent.get(path)
    if (record === undefined) {
      const row = this.rows.get(path)
      record = this.recent.set(path, row ? withHash(readSigned<MeshRecord>(row.sealed)) : null)
    }
    return (record ?? undefined) as SignedRecord<K> | undefined
  }

  async scan<K extends RecordKind>(kind: K, prefix = ''): Promise<SignedRecord<K>[]> {
    const rows = await this.rows.scan({ prefix: `${kind}/${prefix}` })
    return rows.map(([, { sealed }]) => withHash(readSigned<RecordOf<K>>(sealed)))
  }

  /** The highest number in its feed among the records whose key has the prefix, or 0. */
  async lastSeq(kind: RecordKind, prefix: string): Promise<number> {
    const rows = await this.rows.scan({ prefix: `${kind}/${prefix}` })
    return rows.reduce((last, [, { seq }]) => Math.max(last, seq), 0)
  }

  /** Checks the signature and the form of a record from another node. */
  open(sealed: Uint8Array): SignedRecord {
    if (sealed.length > limits.recordBytes)
      throw new BerthError('oversized', `a record may hold at most ${limits.recordBytes} bytes`)
    const hash = sha256(sealed)
    const opened = sealed.length > smallRecordBytes ? this.openedLong : this.opened
    return (
      opened.get(hash) ?? opened.set(hash, withHash(this.messageSigner.verify('record', sealed, recordSchema), hash))
    )
  }

  /** Signs a record of this node's own and stores it, unless one that beats it is there. */
  sign<R extends MeshRecord>(tx: Transaction, value: R): SignedRecord<R['kind']> {
    return this.keep(tx, this.messageSigner.sign('record', value)) as SignedRecord<R['kind']>
  }

  /** The same for one that this node has drafted and had a token sign. */
  keep(tx: Transaction, sealed: Uint8Array): SignedRecord {
    const record = withHash(readSigned<MeshRecord>(sealed))
    if (this.beatsStored(record)) this.put(tx, record)
    return record
  }

  /** What `merge` would return for a record that no peer has passed on. */
  wouldHold(record: SignedRecord): boolean {
    return !this.beatsStored(record) || this.ruleOf(record.value.kind).admits(record, false)
  }

  /** Returns whether this node now holds the record or one that beats it. */
  merge(record: SignedRecord, fromPeer: boolean): boolean {
    if (!this.beatsStored(record)) return true
    if (!this.ruleOf(record.value.kind).admits(record, fromPeer)) return false
    this.store.commit((tx) => this.put(tx, record))
    return true
  }

  remove(tx: Transaction, kind: RecordKind, key: string): void {
    const row = this.rows.get(`${kind}/${key}`)
    if (!row) return
    const { feed } = this.ruleOf(kind)
    this.rows.delete(tx, `${kind}/${key}`)
    this.feeds.delete(tx, `${feed}/${orderedKey(row.seq)}`)
    this.setHeads(tx, feed, this.heads[feed], sha256(row.sealed))
    this.hold(tx, `${kind}/${key}`, null)
  }

  /** The numbers and paths of a feed's next records after `after`, up to `last`: a page at most. */
  async paths(feed: Feed, after: number, last: number): Promise<[seq: number, path: string][]> {
    const prefix = `${feed}/`
    const rows = await this.feeds.scan({ prefix, after: prefix + orderedKey(after), limit: limits.page })
    return rows
      .map(([key, path]): [number, string] => [Number.parseInt(key.slice(prefix.length), 16), path])
      .filter(([seq]) => seq <= last)
  }

  item(path: string): FeedItem | undefined {
    const feed = this.rules.get(path.slice(0, path.indexOf('/')) as RecordKind)?.feed
    const row = feed && this.rows.get(path)
    return row && { feed, path, ...row }
  }

  itemAt(feed: Feed, seq: number): FeedItem | undefined {
    const path = this.feeds.get(`${feed}/${orderedKey(seq)}`)
    return path === undefined ? undefined : this.item(path)
  }

  /** What is stored under the key of this record, which has been checked. */
  itemFor(sealed: Uint8Array): FeedItem | undefined {
    const record = withHash(readSigned<MeshRecord>(sealed))
    return this.item(`${record.value.kind}/${this.ruleOf(record.value.kind).key(record)}`)
  }

  /** Whether a record that was read earlier may still be sent. */
  mayPassOn(sealed: Uint8Array): boolean {
    return this.pruning?.mayPassOn(readSigned<MeshRecord>(sealed).value) ?? true
  }

  isVisible(item: FeedItem, member: Member): boolean {
    const { feed, sealed } = item
    if (this.isWithheld(item)) return false
    if (feed === 'roster' || member.role === 'peer') return true
    if (!followsWork(member)) return false
    const record = withHash(readSigned<MeshRecord>(sealed))
    return this.ruleOf(record.value.kind).visibleTo?.(record, member) ?? false
  }

  isHistory({ sealed }: FeedItem): boolean {
    return this.historyTest(readSigned<MeshRecord>(sealed).value)
  }

  private isWithheld({ path }: FeedItem): boolean {
    const at = path.indexOf('/')
    return this.pruning?.withholds(path.slice(0, at) as RecordKind, path.slice(at + 1)) ?? false
  }

  private beatsStored(record: SignedRecord): boolean {
    const rule = this.ruleOf(record.value.kind)
    const key = rule.key(record)
    if (this.pruning?.refuses(record, key)) return false
    const held = this.get(record.value.kind, key)
    return !held || compareRanks([...rule.rank(record), record.hash], [...rule.rank(held), held.hash]) > 0
  }

  private put(tx: Transaction, record: SignedRecord): void {
    const { kind } = record.value
    const rule = this.ruleOf(kind)
    const key = rule.key(record)
    const replaced = this.get(kind, key)
    if (replaced) this.remove(tx, kind, key)
    const seq = this.heads[rule.feed] + 1
    this.rows.put(tx, `${kind}/${key}`, { seq, sealed: record.sealed })
    this.feeds.put(tx, `${rule.feed}/${orderedKey(seq)}`, `${kind}/${key}`)
    this.setHeads(tx, rule.feed, seq, record.hash)
    this.hold(tx, `${kind}/${key}`, record)
    rule.stored(tx, record, replaced)
    tx.after(() => this.changed.emit(kind, record.signer))
  }

  private hold(tx: Transaction, key: string, record: SignedRecord | null): void {
    this.recent.set(key, record)
    tx.undo(() => this.recent.delete(key))
  }

  private setHeads(tx: Transaction, feed: Feed, seq: number, toggled: string): void {
    const old = this.heads
    this.heads = { ...old, [feed]: seq, digests: { ...old.digests, [feed]: toggle(old.digests[feed], toggled) } }
    this.meta.put(tx, 'feeds', this.heads)
    tx.undo(() => {
      this.heads = old
    })
    tx.after(async () => {
      const { heads } = this
      await this.store.durable()
      this.syncedHeads = heads
    })
  }

  private ruleOf(kind: RecordKind): Rule<RecordKind> {
    const rule = this.rules.get(kind)
    if (!rule) throw new Error(`no rule for records of kind ${kind}`)
    return rule
  }
}

export function isKind<K extends RecordKind>(record: SignedRecord, kind: K): record is SignedRecord & SignedRecord<K> {
  return record.value.kind === kind
}

export function shortHash(sealed: Uint8Array): string {
  return sha256(sealed).slice(0, 32)
}

export function summaryOf({ feed, seq, path, sealed }: FeedItem): Summary {
  return { feed, seq, path, hash: shortHash(sealed), size: sealed.length }
}

function withHash<T>(signed: Signed<T>, hash = sha256(signed.sealed)): Signed<T> & { hash: string } {
  const { value, signer, sealed } = signed
  return { value, signer, sealed, hash }
}

function toggle(digest: string, hash: string): string {
  return (BigInt(`0x${digest}`) ^ BigInt(`0x${hash.slice(0, 32)}`)).toString(16)
}
