import { statfs } from 'node:fs/promises'
import type { Change, Disk, Range, Reserve, Shortage } from '../../store/disk.ts'
import type { Clock } from '../../util/clock.ts'
import { Emitter } from '../../util/emitter.ts'
import { messageOf } from '../../util/errors.ts'
import { Mutex } from '../../util/mutex.ts'
import { formatBytes } from '../../util/quantity.ts'
import type { LevelDisk } from './level-disk.ts'
import { diskFailing, isDiskFull } from './level-folder.ts'
import { ReserveFile } from './reserve-file.ts'

const recoveryMs = 1000
const allocationRetryMs = 60_000
/** What LevelDB needs beyond the rows themselves, to write its memory table out and carry on for a while. */
const spareBytes = 3 * 1024 * 1024
const rowsPerWrite = 1000

/** The durable note that the reserve holds changes, without which LevelDB is not the whole store. */
export interface InUseFlag {
  isSet(): Promise<boolean>
  set(inUse: boolean): Promise<void>
}

/**
 * LevelDB with a reserve. While the disk is full, changes go to the reserve file and are read from memory. Once there is
 * room they move to LevelDB, and the reserve is whole again.
 */
export class ReservedDisk implements Disk {
  readonly shortageChanged = new Emitter()
  private reserveProblem: string | undefined
  /** Why the reserve stays in use, if not for want of room. */
  private recoveryFailure: string | undefined
  /** False whenever the flag may be clear on disk. */
  private isFlagged = false
  /** What the reserve holds, while it is in use. */
  private overlay: Map<string, Uint8Array | undefined> | undefined
  private readonly file: ReserveFile
  private readonly turns = new Mutex()

  private constructor(
    private readonly level: LevelDisk,
    private readonly flag: InUseFlag,
    private readonly clock: Clock,
  ) {
    this.file = new ReserveFile(level.path)
  }

  static async open(level: LevelDisk, flag: InUseFlag, clock: Clock): Promise<ReservedDisk> {
    const disk = new ReservedDisk(level, flag, clock)
    if (await flag.isSet()) {
      disk.overlay = new Map(await disk.file.load())
    }
    await disk.allocate()
    if (disk.overlay) await disk.recoverOrRetry()
    return disk
  }

  get reserve(): Reserve {
    return { freeBytes: this.file.freeBytes, problem: this.reserveProblem }
  }

  get shortage(): Shortage | undefined {
    if (!this.overlay) return undefined
    const { freeBytes, usedBytes } = this.file
    const full =
      `the disk of ${this.level.path} is full, so this node takes no new work. ` +
      `Delete or cancel what filled it: ${formatBytes(freeBytes)} of the reserve is left for that`
    const message = this.recoveryFailure
      ? `the disk has room again, but this node cannot leave its reserve: ${this.recoveryFailure}`
      : full
    return { message, isSevere: usedBytes > freeBytes }
  }

  get(key: string): Uint8Array | undefined {
    return this.overlay?.has(key) ? this.overlay.get(key) : this.level.get(key)
  }

  async range(range: Range): Promise<[key: string, value: Uint8Array][]> {
    const newer = [...(this.overlay ?? [])].filter(([key]) => key >= range.gte && key < range.lt)
    if (newer.length === 0) return this.level.range(range)
    // Each of them may delete a row.
    const limit = range.limit === undefined ? undefined : range.limit + newer.length
    const rows = [...new Map([...(await this.level.range({ ...range, limit })), ...newer])]
      .filter((row): row is [string, Uint8Array] => row[1] !== undefined)
      .sort(([a], [b]) => (a < b ? -1 : 1))
    return (range.reverse ? rows.reverse() : rows).slice(0, range.limit)
  }

  write(changes: Change[]): Promise<void> {
    return this.turns.run(async () => {
      if (this.overlay) return this.writeToReserve(changes)
      await this.level.write(changes).catch(async (error: unknown) => {
        if (!isDiskFull(error) || this.file.freeBytes === 0) throw error
        await this.beginShortage().catch(() => Promise.reject(error))
        await this.writeToReserve(changes)
      })
    })
  }

  /** A compaction needs room of its own. */
  async compact(): Promise<void> {
    if (!this.overlay) await this.level.compact()
  }

  close(): Promise<void> {
    return this.turns.run(() => this.level.close())
  }

  private async beginShortage(): Promise<void> {
    await this.file.clear()
    await this.setFlag()
    this.overlay = new Map()
    this.clock.after(recoveryMs, () => void this.recoverOrRetry())
    this.shortageChanged.emit()
  }

  private async setFlag(): Promise<void> {
    if (!this.isFlagged) await this.flag.set(true)
    this.isFlagged = true
  }

  private async writeToReserve(changes: Change[]): Promise<void> {
    if (this.level.damage) throw this.level.damage
    const wasSevere = this.shortage?.isSevere
    try {
      await this.setFlag()
      await this.file.append(changes)
    } catch (error) {
      throw diskFailing(this.level.path, error)
    }
    for (const [key, value] of changes) this.overlay?.set(key, value)
    if (this.shortage?.isSevere !== wasSevere) this.shortageChanged.emit()
  }

  private async recoverOrRetry(): Promise<void> {
    this.recoveryFailure = await this.turns
      .run(() => this.recover())
      .then(
        () => undefined,
        (error: unknown) => (isDiskFull(error) ? undefined : messageOf(error)),
      )
    if (this.overlay) this.clock.after(recoveryMs, () => void this.recoverOrRetry())
  }

  /** Safe to interrupt: until the flag is cleared, the reserve overrides whatever LevelDB has under the same keys. */
  private async recover(): Promise<void> {
    const { bfree, bsize } = await statfs(this.level.path)
    if (bfree * bsize < 2 * this.file.usedBytes + spareBytes) return
    const changes = [...(this.overlay ?? [])]
    // At least one write, which shows that LevelDB works again.
    for (let at = 0; at === 0 || at < changes.length; at += rowsPerWrite) {
      await this.level.write(changes.slice(at, at + rowsPerWrite))
    }
    this.isFlagged = false
    await this.flag.set(false)
    this.overlay = undefined
    this.file.discard()
    this.shortageChanged.emit()
  }

  private async allocate(): Promise<void> {
    try {
      await this.file.allocate()
      this.reserveProblem = undefined
    } catch (error) {
      this.reserveProblem = messageOf(error)
      this.clock.after(allocationRetryMs, () => void this.turns.run(() => this.allocate()))
    }
  }
}
