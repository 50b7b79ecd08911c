import type { Catalog } from '../../catalog/catalog.ts'
import type { Records } from '../../mesh/records.ts'
import { limits, timing } from '../../model/limits.ts'
import { uidOf, type Version } from '../../model/workload.ts'
import type { Store } from '../../store/store.ts'
import { orderedKey, type Table } from '../../store/table.ts'
import type { Transaction } from '../../store/transaction.ts'
import { within } from '../../util/clock.ts'
import type { Environment } from '../../util/environment.ts'
import { BerthError, hasCode } from '../../util/errors.ts'
import { Mutex } from '../../util/mutex.ts'
import { Task } from '../../util/task.ts'
import type { TimeSlicer } from '../../util/time-slicer.ts'
import { readSigned } from '../../wire/signing.ts'
import type { Principal } from '../principal.ts'

/** A version for this node to sign, or one that a token has signed. */
type Pending = Version | Uint8Array

/** So many small versions are signed and stored in about 15 ms. */
const versionsPerCommit = 32

interface OpenBatch {
  size: number
  /** Whether every version has been staged. From then on the batch is applied, whatever happens. */
  accepted: boolean
}

export interface BatchWriterComponents {
  env: Environment
  store: Store
  records: Records
  catalog: Catalog
  writeSlicer: TimeSlicer
}

/**
 * Signs and stores versions of workloads, all or none. One commit of thousands would stall the daemon for seconds, so a
 * large batch is first staged in rows that have no effect, then accepted in one commit, and then applied row by row.
 * After a crash or a failure of the disk, an accepted batch is completed and any other is discarded.
 */
export class BatchWriter {
  private readonly staged: Table<Pending>
  private readonly meta: Table<OpenBatch>
  private readonly oneAtATime = new Mutex()
  private readonly recovery: Task
  private interrupted = false

  constructor(private readonly components: BatchWriterComponents) {
    const { env, store } = components
    this.staged = store.table('staged')
    this.meta = store.table('meta')
    this.recovery = new Task(env, 'completing a batch', () => this.oneAtATime.run(() => this.recover()))
    this.recoverIfOpen()
  }

  /** Whether versions are staged that have yet to be stored. */
  get isOpen(): boolean {
    return this.meta.get('batch') !== undefined
  }

  /** A change that was made before an interrupted batch is complete could be overwritten by it. */
  async requireRecovered(): Promise<void> {
    const { env, store } = this.components
    if (this.interrupted) await within(env.clock, timing.callMs, this.recovery.wake())
    if (!this.interrupted) return
    const message = 'the daemon is completing an earlier batch, so nothing was changed. Try again'
    throw store.failure ?? new BerthError('busy', message)
  }

  /** Resolves with the signed records once they are committed, which is before they are synced. */
  async write(drafts: Version[], { signer, ended }: Pick<Principal, 'signer' | 'ended'>): Promise<Uint8Array[]> {
    const { store, writeSlicer } = this.components
    const versions: Pending[] = signer
      ? await signer.sign(drafts.map((version) => ({ kind: 'workload', ...version })))
      : drafts
    ended.throwIfAborted()
    if (fitsOneCommit(drafts)) {
      return writeSlicer.run(() => store.commit((tx) => versions.flatMap((version) => this.sign(tx, version))))
    }
    return this.oneAtATime.run(async () => {
      try {
        await this.recover()
        await this.stage(versions)
        return await this.drain().catch(outcomeUnknown)
      } finally {
        this.recoverIfOpen()
      }
    })
  }

  private async stage(versions: Pending[]): Promise<void> {
    const { store, writeSlicer } = this.components
    const size = versions.length
    store.commit((tx) => this.meta.put(tx, 'batch', { size, accepted: false }))
    await writeSlicer.map(versions, (version, at) => store.commit((tx) => this.staged.put(tx, orderedKey(at), version)))
    // A disk that has no room for the batch refuses it here, while it can still be refused whole.
    await store.synced()
    store.commit((tx) => this.meta.put(tx, 'batch', { size, accepted: true }))
  }

  /** Removes the staged rows, and applies them if the batch was accepted. */
  private async drain(): Promise<Uint8Array[]> {
    const { store, writeSlicer } = this.components
    const batch = this.meta.get('batch')
    if (!batch) return []
    const signed = await writeSlicer.map(Array.from({ length: batch.size }), (_, at) => {
      const version = this.staged.get(orderedKey(at))
      if (!version) return []
      return store.commit((tx) => {
        this.staged.delete(tx, orderedKey(at))
        return batch.accepted ? this.sign(tx, version) : []
      })
    })
    store.commit((tx) => this.meta.delete(tx, 'batch'))
    return signed.flat()
  }

  private async recover(): Promise<void> {
    await this.drain()
    this.interrupted = false
  }

  private recoverIfOpen(): void {
    this.interrupted = this.isOpen
    if (this.interrupted) void this.recovery.wake()
  }

  private sign(tx: Transaction, pending: Pending): Uint8Array[] {
    const { records, catalog } = this.components
    const isSigned = pending instanceof Uint8Array
    const version = isSigned ? readSigned<Version>(pending).value : pending
    // Another node may have deleted it since the version was made, and storing one would bring it back.
    if (catalog.isGone(uidOf(version.origin))) return []
    return [(isSigned ? records.keep(tx, pending) : records.sign(tx, { kind: 'workload', ...version })).sealed]
  }
}

function fitsOneCommit(versions: Version[]): boolean {
  const bytes = versions.reduce((sum, { spec, author }) => sum + spec.length + (author?.proof?.length ?? 0), 0)
  return versions.length <= versionsPerCommit && bytes <= limits.specBytes
}

function outcomeUnknown(error: unknown): never {
  if (!hasCode(error, 'disk-failing')) throw error
  const message = `${error.message}. The batch is stored in part, and the rest follows when this node can write again`
  throw new BerthError('outcome-unknown', message)
}
