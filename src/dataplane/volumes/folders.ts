import { existsSync, mkdirSync, renameSync } from 'node:fs'
import { join } from 'node:path'
import type { SupervisedRuntime } from '../../supervisor/client.ts'
import { fileName, makeSearchOnly, volumeDir, volumesDir } from '../../supervisor/layout.ts'
import { listFolder, syncPath } from '../../system/files.ts'
import { syncFileSystem } from '../../system/programs.ts'
import { randomId } from '../../util/clock.ts'
import { type Environment, inBackground } from '../../util/environment.ts'

export interface FolderParts {
  env: Environment
  runtime: Pick<SupervisedRuntime, 'removeFiles' | 'volumeTools' | 'workloadUser'>
  /** The state folder. */
  dir: string
}

const prefixes = {
  /** Being filled or deleted. It is worth nothing after a restart. */
  scratch: '.scratch-',
  /** The checked copy of an unfinished move. */
  copy: '.copy-',
  /** A whole import. Once it has this name it replaces the volume, also after a crash. */
  imported: '.imported-',
}

/** The names of the folders in `volumes/` that hold the checked copies of unfinished moves. */
export function copiesOfMoves(dir: string): string[] {
  return listFolder(volumesDir(dir)).filter((entry) => entry.startsWith(prefixes.copy))
}

/** A volume is filled under another name and then renamed, so that no instance ever finds a part of one. */
export class VolumeFolders {
  private readonly root: string

  constructor(private readonly parts: FolderParts) {
    this.root = volumesDir(parts.dir)
  }

  path(name: string): string {
    return volumeDir(this.parts.dir, name)
  }

  exists(name: string): boolean {
    return existsSync(this.path(name))
  }

  copyPath(move: string, name: string): string {
    return join(this.root, `${prefixes.copy}${move}-${fileName(name)}`)
  }

  /** Runs `fill` on a new folder that only this daemon can enter, and deletes that unless it was renamed. */
  async withScratch<T>(fill: (path: string) => Promise<T>): Promise<T> {
    makeSearchOnly(this.root, this.parts.runtime.workloadUser())
    const path = this.scratchPath()
    mkdirSync(path, { mode: 0o700 })
    try {
      return await fill(path)
    } finally {
      await this.parts.runtime.removeFiles(path).catch(() => this.removeLater(path))
    }
  }

  /** Syncs all that is in the folders. One sync of the file system is far quicker than one of each file. */
  async syncFiles(): Promise<void> {
    await syncFileSystem(this.root)
  }

  async rename(from: string, to: string): Promise<void> {
    renameSync(from, to)
    await this.syncNames()
  }

  syncNames(): Promise<void> {
    return syncPath(this.root)
  }

  /** Makes a synced folder the volume, in place of any that there is. */
  async replace(name: string, folder: string): Promise<void> {
    await this.rename(folder, join(this.root, `${prefixes.imported}${fileName(name)}`))
    await this.finishImport(name)
  }

  /** Completes a `replace` that was cut short, if there is one. It must come before any use of the volume. */
  async finishImport(name: string): Promise<void> {
    const imported = join(this.root, `${prefixes.imported}${fileName(name)}`)
    if (!existsSync(imported)) return
    const former = this.scratchPath()
    if (this.exists(name)) renameSync(this.path(name), former)
    await this.rename(imported, this.path(name))
    this.removeLater(former)
  }

  /** For the daemon's start. The imports are in place when this returns, and synced soon after. */
  recover(isOpen: (move: string) => boolean): void {
    for (const entry of listFolder(this.root)) {
      if (entry.startsWith(prefixes.imported)) {
        inBackground(this.parts.env, 'completing an import', () =>
          this.finishImport(entry.slice(prefixes.imported.length)),
        )
      }
      const isStale = entry.startsWith(prefixes.copy) && !isOpen(entry.split('-')[1] ?? '')
      // A seed is unpacked beside its folder, under one more dot.
      if (isStale || entry.replace(/^\.\./, '.').startsWith(prefixes.scratch)) this.removeLater(join(this.root, entry))
    }
  }

  private removeLater(path: string): void {
    inBackground(this.parts.env, "removing a volume's remains", () => this.parts.runtime.removeFiles(path))
  }

  private scratchPath(): string {
    return join(this.root, `${prefixes.scratch}${randomId(this.parts.env.random, 12)}`)
  }
}
