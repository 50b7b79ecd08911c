import { lstat, opendir } from 'node:fs/promises'
import { join } from 'node:path'

export interface FolderSize {
  bytes: number
  /** It stopped at `mostEntries`. */
  atLeast?: boolean
}

/** As `du -x`, but it counts a file once for each of its names. What has gone or cannot be read counts as nothing. */
export async function folderSize(path: string, mostEntries: number): Promise<FolderSize> {
  const top = await lstat(path).catch(() => undefined)
  const folders = top?.isDirectory() ? [path] : []
  let [bytes, entries] = [0, 0]
  for (let folder = folders.pop(); folder !== undefined; folder = folders.pop()) {
    try {
      for await (const { name } of await opendir(folder)) {
        if (++entries > mostEntries) return { bytes, atLeast: true }
        const stats = await lstat(join(folder, name)).catch(() => undefined)
        if (!stats || stats.dev !== top?.dev) continue
        bytes += 512 * stats.blocks
        if (stats.isDirectory()) folders.push(join(folder, name))
      }
    } catch {
      // Workloads make and remove their folders meanwhile.
    }
  }
  return { bytes }
}
