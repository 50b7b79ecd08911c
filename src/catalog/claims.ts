import { isKind, type Records, type SignedRecord } from '../mesh/records.ts'
import type { Roster } from '../mesh/roster.ts'
import { mayUse, type NodeId } from '../model/node.ts'
import { type Epoch, firstEpoch, ownerIn } from '../protocol/epoch.ts'
import type { Store } from '../store/store.ts'
import type { FencedTransaction } from '../store/transaction.ts'
import { BerthError } from '../util/errors.ts'
import { sameBytes, toBase64 } from '../wire/signing.ts'
import type { Catalog } from './catalog.ts'

const epochOf = ({ value, signer }: SignedRecord<'claim'>): Epoch => ({ counter: value.counter, key: signer })

/** The signed claims that raise a workload's epoch. Only a peer's signature does, so a host cannot depose an owner by itself. */
export class Claims {
  constructor(
    private readonly store: Store,
    private readonly records: Records,
    roster: Roster,
    catalog: Catalog,
  ) {
    records.define('claim', {
      feed: 'work',
      key: ({ value }) => value.uid,
      // A forgotten peer's claim still fences whatever saw it, so an owner has to answer it with a higher one.
      admits: ({ signer }, vouched) => vouched || roster.known(signer)?.role === 'peer',
      rank: ({ value, signer }) => [value.counter, signer],
      visibleTo: ({ value }, member) => mayUse(member, catalog.get(value.uid)?.name ?? ''),
      stored: (tx, record) => {
        const { uid, counter } = record.value
        store.raiseEpoch(tx, uid, epochOf(record))
        const about = { workload: catalog.get(uid)?.name, uid, actor: roster.actor(record.signer) }
        const owner = roster.nameOf(record.signer)
        tx.log({ type: 'owner.changed', ...about, owner, epoch: counter, record: toBase64(record.sealed) })
        catalog.touch(tx, uid)
      },
    })
  }

  /** The highest claim that this node has. A takeover may have raised the epoch further. */
  get(uid: string): Uint8Array | undefined {
    return this.store.epoch(uid).counter === 1 ? undefined : this.records.get('claim', uid)?.sealed
  }

  ownerOf(uid: string, firstOwner: NodeId): NodeId {
    return ownerIn(this.store.epoch(uid), firstOwner)
  }

  /** Raises the stored epoch to that of a message's claim, and returns the message's epoch. */
  learn(uid: string, claim: Uint8Array | undefined, vouched: boolean): Epoch {
    if (!claim) return firstEpoch
    const known = this.store.epoch(uid)
    if (!known.takeover && sameBytes(claim, this.get(uid))) return known
    const record = this.records.open(claim)
    if (!isKind(record, 'claim') || record.value.uid !== uid) {
      throw new BerthError('malformed', 'the claim is not to this workload')
    }
    if (!this.records.merge(record, vouched))
      throw new BerthError('stranger', 'the claim is not signed by a known peer')
    return epochOf(record)
  }

  /** Claims the epoch after the one that the transaction was planned under. */
  take(tx: FencedTransaction): void {
    this.records.sign(tx, { kind: 'claim', uid: tx.fence.uid, counter: tx.fence.epoch.counter + 1 })
  }
}
