import { execFileSync } from 'node:child_process'
import { closeSync, mkdirSync, openSync, rmSync, writeSync } from 'node:fs'
import { join } from 'node:path'
import { errnoOf } from '../../src/system/files.ts'

/** A file system of its own at `dir`, in memory. Needs root. */
export class SmallDisk {
  private readonly filler: string

  constructor(
    readonly dir: string,
    sizeMiB: number,
  ) {
    mkdirSync(dir, { recursive: true })
    execFileSync('mount', ['-t', 'tmpfs', '-o', `size=${sizeMiB}m,mode=711`, 'tmpfs', dir])
    this.filler = join(dir, 'filler')
  }

  /** Takes all the room that is left. */
  readonly fill = () => {
    const block = Buffer.alloc(1024 * 1024)
    const fd = openSync(this.filler, 'a')
    try {
      for (;;) writeSync(fd, block)
    } catch (error) {
      if (errnoOf(error) !== 'ENOSPC') throw error
    } finally {
      closeSync(fd)
    }
  }

  readonly free = () => rmSync(this.filler, { force: true })

  remove() {
    execFileSync('umount', ['--lazy', this.dir])
  }
}
