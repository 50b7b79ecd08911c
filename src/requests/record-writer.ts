import type { Records } from '../mesh/records.ts'
import { timing } from '../model/limits.ts'
import type { Store } from '../store/store.ts'
import type { Transaction } from '../store/transaction.ts'
import { BerthError, hasCode } from '../util/errors.ts'
import type { MeshRecord } from '../wire/records.ts'
import type { Authorizer } from './authorizer.ts'
import { offerToPeers, type PeerOffersComponents } from './peer-offers.ts'

/** Half of what the client of the API allows for each workload of a batch. */
const msPerRecord = timing.batchItemMs / 2

export interface Author {
  /** The user name that the CLI gave. */
  user?: string
}

export interface RecordWriterComponents extends PeerOffersComponents {
  store: Store
  records: Records
  authorizer: Authorizer
}

/** Stores a user's change on this node, and offers it to the peers at once so that the user learns how safe it is. */
export class RecordWriter {
  constructor(private readonly components: RecordWriterComponents) {}

  /** Commits a record under the key of whoever asks. Where that is this node's, it does so before it first waits. */
  async commit(value: MeshRecord): Promise<Uint8Array> {
    const { store, records, authorizer } = this.components
    const { signer, ended } = authorizer.self
    if (!signer) return store.commit((tx) => records.sign(tx, value)).sealed
    const [sealed] = await signer.sign([value])
    ended.throwIfAborted()
    return store.commit((tx) => records.keep(tx, sealed as Uint8Array)).sealed
  }

  /** `commit`, and then `replicate`. */
  async publish(value: MeshRecord): Promise<number> {
    return this.replicate([await this.commit(value)])
  }

  /** Commits records that this node signs, and resolves with the number of peers that are known to have stored them. */
  async write(sign: (tx: Transaction) => Uint8Array[]): Promise<number> {
    return this.replicate(this.components.store.commit(sign))
  }

  /** The same for records that are committed already. */
  async replicate(sealed: Uint8Array[]): Promise<number> {
    await this.components.store.synced().catch((error: unknown) => {
      if (!hasCode(error, 'disk-failing')) throw error
      throw new BerthError(
        'outcome-unknown',
        `${error.message}. The change takes effect if this node can write again before it stops`,
      )
    })
    // A change that only a client holds has no effect, so a client waits for as long as its user does.
    const clientMs = timing.apiMs + msPerRecord * sealed.length
    const stored = await offerToPeers(this.components, sealed, timing.hostAnswerMs, clientMs)
    if (stored.size > 0) return stored.size
    throw new BerthError(
      'outcome-unknown',
      'no peer has confirmed the change. It takes effect when this node reaches one, and is safe to repeat',
    )
  }
}
