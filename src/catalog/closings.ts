import { isKind, type Records, type SignedRecord } from '../mesh/records.ts'
import type { Roster } from '../mesh/roster.ts'
import type { NodeId } from '../model/node.ts'
import { authorOf, parseOrigin, readWorkload, uidOf, type Workload } from '../model/workload.ts'
import { belowHorizon, type Closing, refuseLate, type VersionId, withholdClosed } from '../protocol/pruning.ts'
import type { Store } from '../store/store.ts'
import type { Table } from '../store/table.ts'
import type { Transaction } from '../store/transaction.ts'
import type { Clock } from '../util/clock.ts'
import type { RecordKind } from '../wire/records.ts'
import { Remembered } from './remembered.ts'

/** The kinds of record whose key starts with a workload's uid. */
export const workloadKinds: readonly RecordKind[] = ['workload', 'tombstone', 'claim', 'result', 'release', 'dues']

interface Row {
  /** Of a job that was closed as finished. */
  version?: VersionId
  /** Once every member has confirmed: the `Store.age` by which it was over. */
  overAtMs?: number
}

/** `isPrunable`: every member has confirmed. */
interface Mark extends Pick<Closing, 'version'> {
  isPrunable?: boolean
}

const prunedJob: Mark = { isPrunable: true, version: { generation: Number.POSITIVE_INFINITY, hash: '' } }
const prunedTombstone: Mark = { isPrunable: true }

/**
 * The workloads that this node has closed for pruning. A closed job can still be read, but nobody changes it, acts for it
 * or passes it on. Drives `protocol/pruning.ts`.
 */
export class Closings {
  /** Also those of which this node holds nothing, or nothing any more. */
  readonly marks: Remembered<Mark>
  readonly rows: Table<Row>
  /** Set once replication exists: whether this node has had the live records of some peer. */
  hasReadPeer: () => boolean = () => false
  private readonly meta: Table<number>
  private storedHorizon: number | undefined

  constructor(
    clock: Clock,
    private readonly store: Store,
    private readonly records: Records,
    private readonly roster: Roster,
  ) {
    this.marks = new Remembered(clock)
    this.rows = store.table('closed-workload')
    this.meta = store.table('meta')
    this.storedHorizon = this.meta.get('horizon')
    records.pruning = {
      withholds: (kind, key) => workloadKinds.includes(kind) && withholdClosed(kind, this.stateOf(uidIn(key))),
      mayPassOn: (record) => record.kind !== 'workload' || !this.isClosedOrPruned(record.origin),
      isReplay: (record, from) => isKind(record, 'workload') && this.isReplay(record, from),
      refuses: (record, key) => workloadKinds.includes(record.value.kind) && this.refuses(record, uidIn(key)),
    }
  }

  /** The latest time in the origin of a workload that was closed here, or by this node's inviter before it joined. */
  get horizon(): number | undefined {
    const inherited = this.roster.admissionOf(this.roster.thisNode.id)?.value.horizon
    return inherited === undefined ? this.storedHorizon : Math.max(inherited, this.storedHorizon ?? 0)
  }

  stateOf(uid: string): 'open' | 'closed' | 'prunable' {
    const row = this.row(uid)
    return !row ? 'open' : row.overAtMs === undefined ? 'closed' : 'prunable'
  }

  isClosed({ uid }: Pick<Workload, 'uid'>): boolean {
    return this.row(uid) !== undefined
  }

  /** Whether a version that has arrived, in a record or a `place`, is one that this node has closed. */
  isLate(uid: string, arrived: () => VersionId): boolean {
    const mark = this.markOf(uid)
    return mark !== undefined && refuseLate(mark, arrived())
  }

  /**
   * Whether a version from a host or a scoped client may be of a pruned workload. Either can keep the signed bytes that
   * it was given, whatever it has agreed to. It is believed only about what is wholly its own, which it could make anew.
   */
  isReplay(record: SignedRecord<'workload'>, from?: NodeId): boolean {
    // A peer whose inviter is lost just after the join has only those members to learn the workloads from.
    const horizon = this.storedHorizon !== undefined || this.hasReadPeer() ? this.horizon : undefined
    const { origin } = record.value
    if (!belowHorizon(parseOrigin(origin), horizon) || this.records.get('workload', uidOf(origin))) return false
    const workload = readWorkload(record)
    return [workload.signer, workload.author.id, authorOf(workload, workload.previous).id].some((key) => key !== from)
  }

  raiseHorizon(tx: Transaction, time: number): void {
    const before = this.storedHorizon
    if (before !== undefined && before >= time) return
    this.meta.put(tx, 'horizon', time)
    this.storedHorizon = time
    tx.undo(() => {
      this.storedHorizon = before
    })
  }

  /** `isHeld`: this node has the version. A tombstone needs no row, since it says as much itself. */
  close(tx: Transaction, { uid, version }: Closing, isHeld: boolean): void {
    if (isHeld && !this.row(uid)) this.rows.put(tx, uid, { version })
    // Two peers may ask about different versions, and each counts on its own being refused.
    const known = this.marks.get(uid)
    const isCovered = known && (known.isPrunable || (version && refuseLate(known, version)))
    this.marks.set(uid, isCovered ? known : { version })
  }

  /** `isHeld`: this node has anything of it. */
  allowPruning(tx: Transaction, { uid, version }: Closing, overForMs: number, isHeld: boolean): void {
    if (!isHeld) this.marks.set(uid, markOfPruned({ version }))
    else if (this.stateOf(uid) !== 'prunable')
      this.rows.put(tx, uid, { version, overAtMs: this.store.age() - overForMs })
  }

  /** For when the closed version is replaced by a later one, or by a tombstone. */
  reopen(tx: Transaction, uid: string): void {
    if (this.row(uid)) this.rows.delete(tx, uid)
  }

  /** In the commit that removes the rest of it. */
  remove(tx: Transaction, uid: string): void {
    this.marks.set(uid, markOfPruned(this.row(uid) ?? {}))
    this.rows.delete(tx, uid)
  }

  /** A node that was never asked has no row, and is spared the read. */
  private row(uid: string): Row | undefined {
    return this.storedHorizon === undefined ? undefined : this.rows.get(uid)
  }

  private isClosedOrPruned(origin: string): boolean {
    const uid = uidOf(origin)
    if (this.records.get('workload', uid)) return this.isClosed({ uid })
    return belowHorizon(parseOrigin(origin), this.storedHorizon)
  }

  private markOf(uid: string): Mark | undefined {
    const row = this.row(uid)
    return row?.overAtMs === undefined ? this.marks.get(uid) : markOfPruned(row)
  }

  private refuses({ value, hash }: SignedRecord, uid: string): boolean {
    if (value.kind === 'workload') return this.isLate(uid, () => ({ generation: value.generation, hash }))
    const mark = this.markOf(uid)
    // A node that keeps a finished job may still delete it.
    return mark?.isPrunable === true && (value.kind !== 'tombstone' || mark === prunedTombstone)
  }
}

function markOfPruned({ version }: Row): Mark {
  return version ? prunedJob : prunedTombstone
}

function uidIn(key: string): string {
  return key.slice(0, 32)
}
