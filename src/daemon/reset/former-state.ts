import { existsSync, rmdirSync } from 'node:fs'
import { mkdir, rename, rm } from 'node:fs/promises'
import { dirname, join } from 'node:path'
import { copiesOfMoves } from '../../dataplane/volumes/folders.ts'
import { volumeDir, volumesDir } from '../../supervisor/layout.ts'
import { ifMissing, syncPath, tryTo } from '../../system/files.ts'

const ofTheMember = ['store', 'supervisor', 'work', 'output', 'blobs']

/** Where a reset puts what belonged to the old key. A reset that was cut off goes on in the same place. */
export class FormerState {
  readonly path: string

  constructor(private readonly dir: string) {
    this.path = join(dir, 'former', 'unfinished')
  }

  /** Whether there is anything to reset. */
  get isDue(): boolean {
    return existsSync(this.path) || ['key', 'format'].some((name) => existsSync(join(this.dir, name)))
  }

  /** Only the daemon's user may enter, since working folders were private. */
  async make(): Promise<void> {
    await mkdir(this.path, { recursive: true, mode: 0o700 })
  }

  /**
   * Only the store knew that the old copies are out of date, so the next node must not find them. It would delete the
   * copy of an unfinished move, whose source may be lost.
   */
  async takeVolumes(oldCopies: string[]): Promise<void> {
    const { dir, path } = this
    const entries = [...oldCopies, ...copiesOfMoves(dir)]
    if (entries.length === 0) return
    await mkdir(volumesDir(path), { recursive: true })
    for (const entry of entries) {
      await rename(join(volumesDir(dir), entry), volumeDir(path, entry.replace(/^\./, ''))).catch(ifMissing)
    }
  }

  /** After this the old node can never run again. */
  async deleteKey(): Promise<void> {
    await rm(join(this.dir, 'key'), { force: true })
    await syncPath(this.dir)
  }

  /** Resolves with the folder's final path. */
  async finish(now: Date): Promise<string> {
    const { dir, path } = this
    const stamp = now.toISOString().replaceAll(':', '-')
    for (const name of ofTheMember) {
      const from = join(dir, name)
      // An empty one may have been made anew since an earlier try.
      tryTo(() => rmdirSync(from))
      await rename(from, join(path, existsSync(join(path, name)) ? `${name}-${stamp}` : name)).catch(ifMissing)
    }
    const final = join(dirname(path), stamp)
    await rename(path, final)
    for (const folder of [final, dirname(final), dir]) await syncPath(folder)
    // While this is there and the key is not, no release takes the folder for a new one.
    await rename(join(dir, 'format'), join(final, 'format')).catch(ifMissing)
    await syncPath(dir)
    return final
  }
}
