import { constants } from 'node:fs'
import { mkdir, open, opendir, readFile, rm, stat, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { errnoOf, ifMissing, syncPath } from '../../system/files.ts'
import { syncFileSystem } from '../../system/programs.ts'
import { Mutex } from '../../util/mutex.ts'
import { type Chunk, isContentOf } from './manifest.ts'
import { maxSingleSyncs, orDiskFailure, syncEveryBytes } from './write-chunks.ts'

/** Keeps chunks from being collected until it is released. */
export interface Pin {
  /** Once this resolves, those of them that are here will stay. */
  add(chunks: Iterable<Chunk>): Promise<void>
  release(): void
}

/**
 * A folder of chunks, each named by its hash. A chunk is written in place and synced later, so a crash may leave one
 * damaged. Nothing names it by then but a download, which checks the whole before it counts.
 */
export class ChunkStore {
  private readonly pins: Set<Set<string>> = new Set()
  /** All pins since a collection began. One that is released meanwhile may have left a manifest that it has not read. */
  private pinsOfCollection: Set<Set<string>> | undefined
  private deleting: Promise<unknown> = Promise.resolve()
  /** Undefined if there are many, or they are not known: an earlier process may have left some. */
  private unsynced: Set<string> | undefined
  private unsyncedBytes: number = 0
  private readonly writes: Set<Promise<void>> = new Set()
  private readonly syncs: Mutex = new Mutex()

  constructor(private readonly dir: string) {}

  pin(): Pin {
    const pinned = new Set<string>()
    this.pins.add(pinned)
    this.pinsOfCollection?.add(pinned)
    return {
      add: async (chunks) => {
        for (const { hex } of chunks) pinned.add(hex)
        await this.deleting
      },
      release: () => void this.pins.delete(pinned),
    }
  }

  /** It goes by the size alone. */
  async has({ hex, sizeBytes }: Chunk): Promise<boolean> {
    return (await this.orFailure(stat(join(this.dir, hex)).catch(ifMissing)))?.size === sizeBytes
  }

  /** The bytes as they are on the disk. */
  read({ hex }: Chunk): Promise<Buffer | undefined> {
    return this.orFailure(readFile(join(this.dir, hex)).catch(ifMissing))
  }

  /** Undefined if it is missing or damaged. A damaged one is deleted, so that the next download asks for it. */
  async readChecked(chunk: Chunk): Promise<Buffer | undefined> {
    const bytes = await this.read(chunk)
    if (!bytes || isContentOf(chunk, bytes)) return bytes
    // With a wrong size in a manifest, the chunk itself is sound, and others may need it.
    if (!isContentOf({ ...chunk, sizeBytes: bytes.length }, bytes)) {
      await this.orFailure(rm(join(this.dir, chunk.hex), { force: true }))
    }
    return undefined
  }

  /** `bytes` must match the chunk, which must be pinned. */
  async put(chunk: Chunk, bytes: Buffer): Promise<void> {
    const writing = this.orFailure(this.write(chunk, bytes)).then((isWritten) => {
      if (!isWritten) return
      this.unsyncedBytes += bytes.length
      if (this.unsynced && this.unsynced.add(chunk.hex).size > maxSingleSyncs) this.unsynced = undefined
    })
    this.writes.add(writing)
    await writing.finally(() => this.writes.delete(writing))
    if (this.unsyncedBytes >= syncEveryBytes) await this.sync()
  }

  /** Resolves once all that has been put would survive a power cut. */
  sync(): Promise<void> {
    this.unsyncedBytes = 0
    return this.syncs.run(async () => {
      // The caller may have found a chunk that another is just writing.
      await Promise.allSettled(this.writes)
      const { unsynced } = this
      this.unsynced = new Set()
      try {
        if (!unsynced) return await syncFileSystem(this.dir)
        for (const hex of unsynced) await syncPath(join(this.dir, hex)).catch(ifMissing)
        await syncPath(this.dir)
      } catch (error) {
        this.unsynced = undefined
        await this.orFailure(Promise.reject(error))
      }
    })
  }

  /**
   * Deletes the chunks that are neither pinned nor among those that `findUsed` gives, and resolves with false if a pin
   * kept any. One may run at a time.
   */
  async collect(findUsed: () => Promise<Set<string>>): Promise<boolean> {
    const pins = new Set(this.pins)
    this.pinsOfCollection = pins
    try {
      const used = await findUsed()
      let isThorough = true
      for await (const { name } of (await opendir(this.dir).catch(ifMissing)) ?? []) {
        if (used.has(name)) continue
        if ([...pins].some((pinned) => pinned.has(name))) {
          isThorough = false
          continue
        }
        const deletion = rm(join(this.dir, name), { force: true })
        this.deleting = deletion.catch(() => {})
        await deletion
      }
      return isThorough
    } finally {
      this.pinsOfCollection = undefined
    }
  }

  /** Resolves with false if it was here already. */
  private async write(chunk: Chunk, bytes: Buffer): Promise<boolean> {
    const path = join(this.dir, chunk.hex)
    try {
      await writeFile(path, bytes, { flag: 'wx', mode: 0o600 })
      return true
    } catch (error) {
      if (errnoOf(error) === 'ENOENT') await mkdir(this.dir, { recursive: true, mode: 0o700 })
      else if (errnoOf(error) !== 'EEXIST') throw error
    }
    if ((await this.read(chunk))?.equals(bytes)) return false
    // Not emptied first: another writer may have finished it by now, and rely on it.
    const file = await open(path, constants.O_WRONLY | constants.O_CREAT, 0o600)
    await file
      .writeFile(bytes)
      .then(() => file.truncate(bytes.length))
      .finally(() => file.close())
    return true
  }

  private orFailure<T>(work: Promise<T>): Promise<T> {
    return orDiskFailure(this.dir, work)
  }
}
