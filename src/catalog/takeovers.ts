import type { Roster } from '../mesh/roster.ts'
import type { NodeId } from '../model/node.ts'
import { type Epoch, surveyFences } from '../protocol/epoch.ts'
import type { Store } from '../store/store.ts'
import type { Table } from '../store/table.ts'
import { BerthError } from '../util/errors.ts'
import { sha256 } from '../util/hash.ts'
import type { TimeSlicer } from '../util/time-slicer.ts'
import { type MessageSigner, readSigned } from '../wire/signing.ts'
import { packUids, takeoverSchema, unpackUids } from '../wire/survey.ts'
import type { Catalog } from './catalog.ts'

export interface TakeoversParts {
  store: Store
  roster: Roster
  messageSigner: MessageSigner
}

/** Signed statements of many claims at once. One raises each epoch as the claim itself would, at 16 bytes a workload. */
export class Takeovers {
  /** By hash. An epoch that one has raised names it. */
  private readonly table: Table<Uint8Array>

  constructor(
    private readonly parts: TakeoversParts,
    private readonly catalog: Catalog,
  ) {
    this.table = parts.store.table('takeover')
  }

  /** For workloads that this peer has claimed with that counter. */
  sign(counter: number, uids: string[]): Uint8Array {
    return this.parts.messageSigner.sign('record', { kind: 'takeover', counter, uids: packUids(uids) })
  }

  /** Raises the epochs. With a `sender`, that must be its signer. */
  learn(sealed: Uint8Array, sender?: NodeId): { epoch: Epoch; uids: string[] } {
    const { store, roster, messageSigner } = this.parts
    const { signer, value } = messageSigner.verify('record', sealed, takeoverSchema)
    if (roster.known(signer)?.role !== 'peer')
      throw new BerthError('stranger', 'the takeover is not signed by a known peer')
    if (signer !== (sender ?? signer)) throw new BerthError('forbidden', "the takeover is not the sender's own")
    const epoch = { counter: value.counter, key: signer }
    const uids = unpackUids(value.uids)
    // Its signer has the claims themselves.
    const raised = signer === messageSigner.id ? [] : surveyFences(uids, epoch, (uid) => store.epoch(uid))
    if (raised.length === 0) return { epoch, uids }
    const hash = sha256(sealed).slice(0, 32)
    store.commit((tx) => {
      this.table.put(tx, hash, sealed)
      for (const uid of raised) {
        store.raiseEpoch(tx, uid, { ...epoch, takeover: hash })
        // One that is gone may still have open decisions here.
        if (this.catalog.get(uid) ?? this.catalog.tombstone(uid)) this.catalog.touch(tx, uid)
      }
      const owner = roster.nameOf(signer)
      tx.log({
        type: 'owner.surveyed',
        actor: roster.actor(signer),
        owner,
        epoch: epoch.counter,
        workloads: raised.length,
      })
    })
    return { epoch, uids }
  }

  /** Removes those that no epoch names any more, since claims have taken their place or the workloads are pruned. */
  async prune(slicer: TimeSlicer): Promise<void> {
    for await (const rows of this.table.pages()) {
      await slicer.map(rows, ([hash, sealed]) => {
        const uids = unpackUids(readSigned<{ uids: Uint8Array }>(sealed).value.uids)
        if (!uids.some((uid) => this.hashFor(uid) === hash))
          this.parts.store.commit((tx) => this.table.delete(tx, hash))
      })
    }
  }

  /** What proves the workload's epoch, where this node has no claim that does. */
  hashFor(uid: string): string | undefined {
    return this.parts.store.epoch(uid).takeover
  }

  get(hash: string): Uint8Array | undefined {
    return this.table.get(hash)
  }
}
