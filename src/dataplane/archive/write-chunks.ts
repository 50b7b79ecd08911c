import type { FileHandle } from 'node:fs/promises'
import { BerthError, messageOf } from '../../util/errors.ts'

/** One sync of a whole large file would hold up the store's own syncs for seconds. */
export const syncEveryBytes = 32 * 1024 * 1024
/** With more files than this, one sync of the file system is quicker than a sync of each. */
export const maxSingleSyncs = 100

export function diskFailure(doing: string, cause: unknown): BerthError {
  if (cause instanceof BerthError) return cause
  const remedy = 'Free some space, or check the disk.'
  return new BerthError('disk-failing', `Cannot ${doing}: ${messageOf(cause)}. ${remedy}`, { cause })
}

export function orDiskFailure<T>(dir: string, work: Promise<T>): Promise<T> {
  return work.catch((error: unknown) => Promise.reject(diskFailure(`use the files in ${dir}`, error)))
}

/** Writes at the file's position. A failure of `chunks` passes through as it is. */
export async function writeChunks(file: FileHandle, chunks: AsyncIterable<Uint8Array>, doing: string): Promise<void> {
  let unsyncedBytes = 0
  for await (const chunk of chunks) {
    try {
      await file.writeFile(chunk)
      unsyncedBytes += chunk.length
      if (unsyncedBytes < syncEveryBytes) continue
      await file.datasync()
      unsyncedBytes = 0
    } catch (error) {
      throw diskFailure(doing, error)
    }
  }
}
