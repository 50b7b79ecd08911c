import { Level } from 'level'
import { BerthError, messageOf } from '../../model/errors.ts'
import type { Change, Disk, Range } from '../../store/disk.ts'

type Db = Level<string, Uint8Array>

export class LevelDisk implements Disk {
  private constructor(private readonly db: Db) {}

  static async open(path: string): Promise<LevelDisk> {
    const db: Db = new Level(path, { keyEncoding: 'utf8', valueEncoding: 'view' })
    try {
      await db.open()
    } catch (error) {
      const cause = (error as Error).cause ?? error
      const { code } = cause as { code?: string }
      if (code === 'LEVEL_LOCKED') {
        throw new BerthError('folder-in-use', `Another daemon holds ${path}. Stop it, or use another folder.`)
      }
      if (code === 'LEVEL_CORRUPTION') throw new BerthError('damaged', `${path} is damaged: ${messageOf(cause)}`)
      throw failing(cause)
    }
    return new LevelDisk(db)
  }

  get(key: string): Uint8Array | undefined {
    try {
      return this.db.getSync(key)
    } catch (error) {
      throw failing(error)
    }
  }

  async range(range: Range): Promise<[string, Uint8Array][]> {
    try {
      return await this.db.iterator(range).all()
    } catch (error) {
      throw failing(error)
    }
  }

  async write(changes: Change[]): Promise<void> {
    try {
      const batch = changes.map(([key, value]) =>
        value ? { type: 'put' as const, key, value } : { type: 'del' as const, key },
      )
      await this.db.batch(batch, { sync: true })
    } catch (error) {
      throw failing(error)
    }
  }

  close(): Promise<void> {
    return this.db.close()
  }
}

function failing(cause: unknown): BerthError {
  return new BerthError('disk-failing', `The disk is failing: ${messageOf(cause)}`, { cause })
}
