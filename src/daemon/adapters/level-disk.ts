import type { Change, Disk, Range } from '../../store/disk.ts'
import { BerthError, messageOf } from '../../util/errors.ts'
import { Mutex } from '../../util/mutex.ts'
import { compactionRanges, trimInfoLog } from './level-compaction.ts'
import {
  type Db,
  damaged,
  diskFailing,
  isIndexed,
  logNames,
  markIndexed,
  openLevel,
  proveRoom,
} from './level-folder.ts'
import { type Batch, batchOf, indexStep, readRange, readRow } from './level-rows.ts'
import { removeScratchStore } from './level-scratch.ts'

/** A LevelDB folder. After a failed write, the next write first puts the store in order, if there is room to. */
export class LevelDisk implements Disk {
  /** A read has found damage. From then on no write is taken: a node that has lost a promise must make no more. */
  readonly damageFound: Promise<void>
  damage: BerthError | undefined
  private onDamage: () => void = () => {}
  /** The log may end in a torn record. LevelDB would append to it, and lose those writes at its next start. */
  private torn: boolean = false
  private closed: boolean = false
  /** Writing, reopening and closing take turns. */
  private readonly turns: Mutex = new Mutex()
  private reopening: Promise<void> | undefined
  private readonly reads: Set<Promise<unknown>> = new Set()
  /** Ends when the checksum index is complete, or when a failure has interrupted the work on it. */
  indexing: Promise<void> = Promise.resolve()

  private constructor(
    readonly path: string,
    private db: Db,
    private indexed: boolean,
  ) {
    this.damageFound = new Promise((resolve) => {
      this.onDamage = resolve
    })
  }

  /** Fails with `folder-in-use`, `damaged` or `disk-failing`. */
  static async open(path: string, createIfMissing = true): Promise<LevelDisk> {
    const indexed = await isIndexed(path).catch(() => false)
    const disk = new LevelDisk(path, await openLevel(path, createIfMissing), indexed)
    await disk.noteIndexed()
    disk.indexing = disk.buildIndex()
    return disk
  }

  get(key: string): Uint8Array | undefined {
    try {
      if (this.db.status !== 'open') {
        this.awaitOpen().catch(() => {})
        throw new Error(this.closed ? 'it is closed' : 'it is being reopened after a failed write')
      }
      return readRow(this.db, key, this.indexed)
    } catch (error) {
      throw this.readFailure(error)
    }
  }

  async range(range: Range): Promise<[key: string, value: Uint8Array][]> {
    try {
      while (this.reopening || this.db.status !== 'open') await this.awaitOpen()
      const read = readRange(this.db, range, this.indexed)
      this.reads.add(read)
      return await read.finally(() => this.reads.delete(read))
    } catch (error) {
      throw this.readFailure(error)
    }
  }

  write(changes: Change[]): Promise<void> {
    const batch = batchOf(changes)
    return this.turns.run(() => this.writeInTurn(batch))
  }

  /** In parts, so that closing never waits long. */
  async compact(): Promise<void> {
    if (this.db.status !== 'open') return
    for (const [from, to] of compactionRanges(this.db)) {
      if (this.closed || this.torn || this.reopening || this.isReadOnly) return
      const compaction = this.db.compactRange(from, to)
      this.reads.add(compaction)
      await compaction.finally(() => this.reads.delete(compaction))
    }
    await trimInfoLog(this.path)
  }

  /** About how many bytes the tables take for the keys that start with any of these. */
  async bytesUnder(prefixes: string[]): Promise<number> {
    const sizes = await Promise.all(prefixes.map((prefix) => this.db.approximateSize(prefix, `${prefix}\x7f`)))
    return sizes.reduce((sum, bytes) => sum + bytes, 0)
  }

  /** Waits for the reads and writes that have begun. */
  close(): Promise<void> {
    return this.turns.run(async () => {
      this.closed = true
      await Promise.allSettled([this.reopening, ...this.reads])
      await this.db.close()
      if (this.isReadOnly) await removeScratchStore(this.db.location)
    })
  }

  private get isReadOnly(): boolean {
    return this.db.location !== this.path
  }

  private async writeInTurn(batch: Batch): Promise<void> {
    if (this.damage) throw this.damage
    try {
      if ((this.torn || this.isReadOnly) && !this.closed) await this.recover()
      await this.db.batch(batch, { sync: true })
    } catch (error) {
      this.torn = true
      throw diskFailing(this.path, error)
    }
  }

  /** For a store that an earlier release wrote. It runs beside other work, so that an upgrade does not wait for it. */
  private async buildIndex(): Promise<void> {
    let from: string | undefined = ''
    const step = async (): Promise<void> => {
      if (this.indexed || this.closed || from === undefined) return
      const { batch, next } = await indexStep(this.db, from).catch((error: unknown) => {
        throw this.readFailure(error)
      })
      await this.writeInTurn(batch)
      from = next
      this.indexed = next === undefined
      await this.noteIndexed()
    }
    try {
      while (!this.indexed && !this.closed) await this.turns.run(step)
    } catch {
      // The next write meets the same failure and reports it. Its recovery starts this again.
      this.torn = true
    }
  }

  /** If the note cannot be written, the next start only has more to check. */
  private async noteIndexed(): Promise<void> {
    if (this.indexed) await markIndexed(this.path).catch(() => {})
  }

  private readFailure(cause: unknown): BerthError {
    const { code } = cause as { code?: string }
    // LevelDB reports a read past the end of a table, or one that is gone, as an I/O error.
    const isCut = /\.(ldb|sst): (Invalid argument|No such file)/.test(messageOf(cause))
    if (code !== 'damaged' && code !== 'LEVEL_CORRUPTION' && !isCut) return diskFailing(this.path, cause)
    // A reopening names the store itself.
    const found = this.db.status === 'open' ? damaged(this.path, messageOf(cause)) : (cause as Error)
    this.damage ??= new BerthError('disk-failing', found.message, { cause: found })
    this.onDamage()
    return this.damage
  }

  private async recover(): Promise<void> {
    // Without room a reopening would fail, and take the reads with it.
    await proveRoom(this.path)
    if (!(await this.replaceLog())) await this.reopen()
    if (this.isReadOnly) throw new Error('No space left on device')
    this.torn = false
    this.indexing = this.indexing.then(() => this.buildIndex())
  }

  /** Any compaction starts a new log while reads go on, unless a failed sync or compaction has stopped LevelDB. */
  private async replaceLog(): Promise<boolean> {
    if (this.reopening || this.db.status !== 'open' || this.isReadOnly) return false
    const before = await logNames(this.path)
    await this.db.compactRange('\0', '\0')
    // LevelDB does not say whether it worked, but deletes the old logs only if it did.
    return (await logNames(this.path)).every((name) => !before.includes(name))
  }

  private reopen(): Promise<void> {
    const reopen = async (): Promise<void> => {
      await Promise.allSettled(this.reads)
      await this.db.close()
      this.db = await openLevel(this.path, false)
      await this.noteIndexed()
    }
    this.reopening ??= reopen().finally(() => {
      this.reopening = undefined
    })
    return this.reopening
  }

  /** A reopening that failed has left the store shut, and reads should not have to wait for a write. */
  private awaitOpen(): Promise<void> {
    return this.closed ? Promise.reject(new Error('it is closed')) : this.reopen()
  }
}
