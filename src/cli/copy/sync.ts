import { lstat, opendir } from 'node:fs/promises'
import { join } from 'node:path'
import { maxSingleSyncs } from '../../dataplane/archive/write-chunks.ts'
import { errnoOf, syncPath } from '../../system/files.ts'
import { syncFileSystem } from '../../system/programs.ts'

/** Some network and shared file systems cannot sync a folder. */
export async function syncIfPossible(path: string): Promise<void> {
  await syncPath(path).catch((error: unknown) => {
    if (errnoOf(error) !== 'EINVAL') throw error
  })
}

/** Syncs a file, or a folder with all that it holds. */
export async function syncTree(root: string): Promise<void> {
  const paths = [root]
  const folders = (await lstat(root)).isDirectory() ? [root] : []
  for (const folder of folders) {
    for await (const entry of await opendir(folder)) {
      if (entry.isSymbolicLink()) continue
      const path = join(folder, entry.name)
      if (paths.push(path) > maxSingleSyncs) return syncFileSystem(root)
      if (entry.isDirectory()) folders.push(path)
    }
  }
  for (const path of paths) await syncIfPossible(path)
}
