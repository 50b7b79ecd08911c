import { limits } from '../../model/limits.ts'
import { isTrusted, type NodeId } from '../../model/node.ts'
import type { Store } from '../../store/store.ts'
import type { Table } from '../../store/table.ts'
import type { Transaction } from '../../store/transaction.ts'
import { hasCode } from '../../util/errors.ts'
import type { TimeSlicer } from '../../util/time-slicer.ts'
import { totalBytes } from '../../wire/compression.ts'
import { type Records, type SignedRecord, shortHash } from '../records.ts'
import type { Roster } from '../roster.ts'
import type { Cursors } from './cursors.ts'

interface Unreadable {
  from: NodeId
  sealed: Uint8Array
}

interface Usage {
  records: number
  bytes: number
}

interface MergerParts {
  store: Store
  records: Pick<Records, 'open' | 'merge' | 'itemFor' | 'pruning'>
  roster: Pick<Roster, 'member'>
}

/**
 * Merges records from other nodes. One that this release cannot read may be of a later release, so it is set aside and
 * tried again at each start. It never holds up the records behind it.
 */
export class Merger {
  /** By short hash. */
  private readonly unreadable: Table<Unreadable>
  private readonly meta: Table<Usage>

  constructor(
    private readonly parts: MergerParts,
    private readonly cursors: Cursors,
    private readonly slicer: TimeSlicer,
    private readonly requireRoomFor: (record: SignedRecord) => void,
  ) {
    this.unreadable = parts.store.table('unreadable')
    this.meta = parts.store.table('meta')
  }

  /** Whether this node now holds the record or one that beats it. */
  merge(sealed: Uint8Array, from: NodeId): boolean {
    const record = this.read(sealed)
    if (record === 'unreadable') this.setAside({ from, sealed })
    return typeof record === 'object' && this.mergeRead(record, from)
  }

  mergeAll(page: Uint8Array[], from: NodeId): Promise<boolean[]> {
    return this.slicer.map(page, (sealed) => this.merge(sealed, from))
  }

  isSetAside(hash: string): boolean {
    return this.unreadable.get(hash) !== undefined
  }

  /** Takes the records that were set aside and that this release can read. */
  async retry(): Promise<void> {
    const { store } = this.parts
    const rows = await this.unreadable.scan()
    const read = await this.slicer.map(rows, ([hash, row]) => ({ hash, ...row, record: this.read(row.sealed) }))
    const readable = read.flatMap(({ record, ...row }) => (typeof record === 'object' ? [{ record, ...row }] : []))
    if (readable.length === 0) return
    // Twice, since one may depend on another and they are in no order.
    await this.slicer.map([...readable, ...readable], ({ record, from }) => this.mergeRead(record, from))
    // Others may have been refused for want of these, as a node's info is without its admission.
    store.commit((tx) => {
      this.cursors.reset(tx)
      for (const { hash } of readable) this.unreadable.delete(tx, hash)
      this.count(tx, -readable.length, -totalBytes(readable.map(({ sealed }) => sealed)))
    })
  }

  private read(sealed: Uint8Array): SignedRecord | 'unreadable' | 'invalid' {
    try {
      return this.parts.records.open(sealed)
    } catch (error) {
      if (hasCode(error, 'oversized', 'malformed', 'unsupported-version')) return 'unreadable'
      if (hasCode(error, 'forged', 'other-mesh')) return 'invalid'
      throw error
    }
  }

  private mergeRead(record: SignedRecord, from: NodeId): boolean {
    const { store, records, roster } = this.parts
    // The rest of the reserve is for deleting and cancelling what this node already has.
    if (store.shortage?.isSevere && record.value.kind !== 'tombstone' && !records.itemFor(record.sealed)) {
      store.requireRoom()
    }
    const sender = roster.member(from)
    const role = sender?.role
    // A trusted client may have moved volumes, and the successors that it made have their predecessors' times.
    if (!(sender && isTrusted(sender)) && records.pruning?.isReplay(record, from)) return false
    if (role === 'client') this.requireRoomFor(record)
    return records.merge(record, role === 'peer')
  }

  private setAside(row: Unreadable): void {
    const hash = shortHash(row.sealed)
    if (this.isSetAside(hash)) return
    const { records, bytes } = this.usage()
    const isFull = records >= limits.unreadableRecords || bytes + row.sealed.length > limits.unreadableBytes
    if (isFull || this.parts.store.shortage) {
      this.cursors.pin(row.from)
      return
    }
    this.parts.store.commit((tx) => {
      this.unreadable.put(tx, hash, row)
      this.count(tx, 1, row.sealed.length)
    })
  }

  private usage(): Usage {
    return this.meta.get('unreadable') ?? { records: 0, bytes: 0 }
  }

  private count(tx: Transaction, records: number, bytes: number): void {
    const before = this.usage()
    this.meta.put(tx, 'unreadable', { records: before.records + records, bytes: before.bytes + bytes })
  }
}
