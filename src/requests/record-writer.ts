import type { Presence } from '../mesh/presence.ts'
import type { Records } from '../mesh/records.ts'
import type { Replication } from '../mesh/replication.ts'
import type { Roster } from '../mesh/roster.ts'
import type { Starts } from '../mesh/starts.ts'
import { timing } from '../model/limits.ts'
import type { NodeId } from '../model/node.ts'
import type { Store } from '../store/store.ts'
import type { Transaction } from '../store/transaction.ts'
import { within } from '../util/clock.ts'
import type { Environment } from '../util/environment.ts'
import { BerthError, hasCode } from '../util/errors.ts'
import type { MeshRecord } from '../wire/records.ts'
import type { Authorizer } from './authorizer.ts'

/** Half of what the client of the API allows for each workload of a batch. */
const msPerRecord = timing.batchItemMs / 2

export interface Author {
  /** The user name that the CLI gave. */
  user?: string
}

export interface RecordWriterComponents {
  env: Environment
  id: NodeId
  store: Store
  records: Records
  roster: Roster
  presence: Presence
  replication: Replication
  starts: Starts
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
    const { store, roster, presence, replication, starts, id } = this.components
    await store.synced().catch((error: unknown) => {
      if (!hasCode(error, 'disk-failing')) throw error
      throw new BerthError(
        'outcome-unknown',
        `${error.message}. The change takes effect if this node can write again before it stops`,
      )
    })
    let stored = this.components.authorizer.node.role === 'peer' ? 1 : 0
    const offers = roster.peers
      .filter((peer) => peer.id !== id && presence.isOnline(peer.id))
      .map(async (peer) => {
        await starts.giveWay()
        if (await replication.offerTo(peer.id, sealed)) stored++
      })
    await within(this.components.env.clock, timing.hostAnswerMs, Promise.all(offers))
    // A change that only a client holds has no effect, so a client waits for as long as its user does.
    if (stored === 0)
      await within(this.components.env.clock, timing.apiMs + msPerRecord * sealed.length, Promise.all(offers))
    if (stored > 0) return stored
    throw new BerthError(
      'outcome-unknown',
      'no peer has confirmed the change. It takes effect when this node reaches one, and is safe to repeat',
    )
  }
}
