import { type Epoch, firstEpoch, raiseEpoch, refuseStaleEpoch } from '../protocol/epoch.ts'
import { Cache } from '../util/cache.ts'
import type { Clock } from '../util/clock.ts'
import { Emitter } from '../util/emitter.ts'
import { BerthError } from '../util/errors.ts'
import { decodeTrusted, encode } from '../wire/codec.ts'
import { type Disk, isLineKey, type Reserve, type Shortage } from './disk.ts'
import { Journal } from './journal.ts'
import { Log } from './log.ts'
import type { Block } from './log-block.ts'
import type { Row } from './page.ts'
import { Pages } from './pages.ts'
import { FencedTable, MemoryTable, Table } from './table.ts'
import type { Fence, FencedTransaction, Transaction } from './transaction.ts'
import { StoredTree } from './tree.ts'

/** The highest that this release reads. A store has it once anything in it is packed or pruned. */
export const storeFormat = 2
/** Until then, so that an earlier release can still open it. */
export const plainFormat = 1

/** For a store that has not counted them: about how many rows are written with each entry of the log. */
const unpackedPerEntry = 4

/** The clocks as they stood at the last write. */
interface Stamp {
  life: number
  ageMs: number
  bootId: string
  uptimeMs: number
  wallMs: number
  /** `Store.unpacked`. An earlier release leaves it out. */
  unpacked?: number
}

/**
 * A node's state and its log. A commit takes effect in memory at once, so logic never waits in the middle of a change
 * and needs no locks. In return, whoever acts on a commit must first wait for `synced` or `durable`.
 */
export class Store {
  readonly log: Log
  /** Counts the starts of the daemon. */
  readonly life: number
  readonly healthChanged: Emitter
  /** A batch is on disk. */
  readonly wrote = new Emitter()
  /** How many rows have been written or removed, since the last packing, that another would save space on. */
  unpacked: number
  private readonly journal: Journal
  private readonly pages: Pages
  private readonly blocks = new Cache<string, Block>(8)
  private readonly epochs: Table<Epoch>
  /** Each message and each commit for a workload reads its epoch several times. */
  private readonly recentEpochs = new Cache<string, Epoch>(256)
  private readonly ageOffsetMs: number
  private readonly deferred = new Map<string, unknown>()
  private format: number
  private open?: Map<string, Uint8Array | undefined>

  constructor(
    private readonly disk: Disk,
    private readonly clock: Clock,
    /** The commit stands by then, so neither its other effects nor its caller may be cut short. */
    private readonly effectFailed: (error: unknown) => void,
  ) {
    const journal = new Journal(disk, clock)
    const format = disk.get('meta/format')
    this.format = format ? decodeTrusted<number>(format) : plainFormat
    checkFormat(this.format)
    this.journal = journal
    this.healthChanged = journal.healthChanged
    disk.shortageChanged?.on(() => this.healthChanged.emit())
    this.pages = new Pages({
      get: (key) => (this.open?.has(key) ? this.open.get(key) : journal.get(key)),
      range: (range) => journal.range(range),
    })
    this.log = new Log(this.pages, clock, this.blocks)
    this.epochs = this.table('epoch')
    const last = this.table<Stamp>('meta').get('stamp')
    this.life = (last?.life ?? 0) + 1
    this.unpacked = last?.unpacked ?? unpackedPerEntry * this.log.size
    this.ageOffsetMs = ageAtStart(last, clock) - clock.now()
    journal.onBatch = (batch) => {
      const times = { ageMs: this.age(), bootId: clock.bootId, uptimeMs: clock.uptime(), wallMs: clock.wall() }
      batch.set('meta/stamp', encode({ life: this.life, ...times, unpacked: this.unpacked } satisfies Stamp))
      for (const [key, value] of this.deferred) batch.set(key, encode(value))
      this.deferred.clear()
      const headSynced = this.log.addHead(batch)
      return () => {
        headSynced()
        this.wrote.emit()
      }
    }
    this.touch()
  }

  /** Causes a write, and so learns whether the disk takes one. */
  touch(): void {
    if (!this.failure) this.commit((tx) => tx.write('meta/format', encode(this.format)))
  }

  /** For a commit that an earlier release would misread. From then on it refuses the store. */
  raiseFormat(tx: Transaction): void {
    const { format } = this
    if (format === storeFormat) return
    this.format = storeFormat
    tx.write('meta/format', encode(storeFormat))
    tx.undo(() => {
      this.format = format
    })
  }

  get packedRows(): number {
    return this.pages.size
  }

  /** The next rows of a table that are not in its pages, from the whole key `gte` on. */
  looseRows(table: string, gte: string, limit: number): Promise<Row[]> {
    return this.journal.range({ gte, lt: `${table}/\x7f`, limit })
  }

  /** Packs the first of them, a page's worth. Returns how many it has dealt with. */
  pack(rows: Row[]): number {
    return this.commit((tx) => {
      this.raiseFormat(tx)
      // Written as they are: a row that has moved into its page must not be marked as deleted.
      return this.pages.pack({ ...tx, write: (key, value) => this.open?.set(key, value) }, rows)
    })
  }

  /** Gives back the space of all that has been removed so far. */
  async compact(): Promise<void> {
    await this.synced()
    await this.disk.compact?.()
  }

  /** Why nothing can be committed, while that is so. */
  get failure(): BerthError | undefined {
    return this.journal.failure
  }

  /** Whether it takes whatever the mesh has to store. */
  get isWritable(): boolean {
    return !this.failure && !this.shortage?.isSevere
  }

  get reserve(): Reserve | undefined {
    return this.disk.reserve
  }

  get shortage(): Shortage | undefined {
    return this.disk.shortage
  }

  /** For what can wait until a full disk has room, so that the reserve is left for what makes room. */
  requireRoom(): void {
    if (this.shortage) throw new BerthError('disk-failing', this.shortage.message)
  }

  /** Unix milliseconds, by the clock of the log's entries. */
  wall(): number {
    return Math.max(0, Math.floor(this.clock.wall()))
  }

  /** Milliseconds since the store was made. It goes on across restarts, and ignores steps of the wall clock. */
  age(): number {
    return Math.floor(this.clock.now() + this.ageOffsetMs)
  }

  table<T>(name: string): Table<T> {
    return new Table<T>(this.pages, name)
  }

  fencedTable<T>(name: string): FencedTable<T> {
    return new FencedTable(this.table<T>(name))
  }

  /** The copy of another node's log, of which `size` lines are stored. */
  mirror(node: string, size: number): StoredTree {
    return new StoredTree(this.pages, `mirror/${node}`, size, this.blocks)
  }

  async memoryTable<T>(name: string): Promise<MemoryTable<T>> {
    const table = this.table<T>(name)
    return new MemoryTable(table, new Map(await table.scan()))
  }

  /** The one epoch that this node's host and controller share for a workload. */
  epoch(uid: string): Epoch {
    return this.recentEpochs.get(uid) ?? this.recentEpochs.set(uid, this.epochs.get(uid) ?? firstEpoch)
  }

  /** For a write that is planned now. */
  fence(uid: string): Fence {
    return { uid, epoch: this.epoch(uid) }
  }

  raiseEpoch(tx: Transaction, uid: string, epoch: Epoch): void {
    this.epochs.put(tx, uid, raiseEpoch(this.epoch(uid), epoch))
    this.epochChanged(tx, uid)
  }

  /** Only for a workload that is pruned. */
  dropEpoch(tx: Transaction, uid: string): void {
    if (this.epochs.get(uid)) this.epochs.delete(tx, uid)
    this.epochChanged(tx, uid)
  }

  private epochChanged(tx: Transaction, uid: string): void {
    this.recentEpochs.delete(uid)
    tx.undo(() => this.recentEpochs.delete(uid))
  }

  /** Makes all of `change` or, if it throws, none. */
  commit<R>(change: (tx: Transaction) => R): R {
    if (this.open) throw new Error('commits do not nest')
    if (this.failure) throw this.failure
    const changes = new Map<string, Uint8Array | undefined>()
    const effects: (() => void)[] = []
    const reverts: (() => void)[] = []
    const tx: Transaction = {
      log: (event) => this.log.append(tx, event),
      after: (effect) => effects.push(effect),
      write: (key, value) => {
        changes.set(key, value ?? this.pages.deletionOf(key))
        if (this.pages.takes(key) || (value && isLineKey(key))) this.unpacked++
      },
      undo: (revert) => reverts.push(revert),
    }
    this.open = changes
    let result: R
    try {
      result = change(tx)
    } catch (error) {
      for (const revert of reverts.reverse()) revert()
      throw error
    } finally {
      this.open = undefined
    }
    this.journal.add(changes)
    for (const effect of effects) {
      try {
        effect()
      } catch (error) {
        this.effectFailed(error)
      }
    }
    return result
  }

  /** A commit for a workload, refused if a later owner has appeared since it was planned. */
  commitUnder<R>({ uid, epoch }: Fence, change: (tx: FencedTransaction) => R): R {
    const known = this.epoch(uid)
    if (refuseStaleEpoch(known, epoch)) {
      throw new BerthError(
        'stale-epoch',
        `epoch ${epoch.counter} has been replaced by a claim to epoch ${known.counter}`,
      )
    }
    return this.commit((tx) => change({ ...tx, fence: { uid, epoch } } as FencedTransaction))
  }

  /** For a row that must be on disk with any later commit, and is not worth a write of its own. */
  putWithNextBatch(table: string, key: string, value: unknown): void {
    this.deferred.set(`${table}/${key}`, value)
  }

  /** For facts that must not be lost: commits as soon as the disk allows. */
  async commitEventually<R>(change: (tx: Transaction) => R): Promise<R> {
    while (this.failure) await this.durable()
    return this.commit(change)
  }

  async commitEventuallyUnder<R>(fence: Fence, change: (tx: FencedTransaction) => R): Promise<R> {
    while (this.failure) await this.durable()
    return this.commitUnder(fence, change)
  }

  /** Resolves once all commits so far are on disk, and rejects if the disk is failing. */
  synced(): Promise<void> {
    return this.journal.synced()
  }

  /** The same, however long the disk fails first. */
  durable(): Promise<void> {
    return this.journal.durable()
  }
}

export function checkFormat(format: number): void {
  if (format > storeFormat) {
    throw new BerthError(
      'newer-format',
      `the state folder is of format ${format}, and this release reads up to ${storeFormat}. Upgrade Berth`,
    )
  }
}

/** Only across a reboot does the wall clock have a say, since nothing else knows how long the machine was off. */
function ageAtStart(last: Stamp | undefined, clock: Clock): number {
  if (!last) return 0
  const awayMs = last.bootId === clock.bootId ? clock.uptime() - last.uptimeMs : clock.wall() - last.wallMs
  return last.ageMs + Math.max(0, awayMs)
}
