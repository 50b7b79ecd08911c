import { chownSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs'
import { open, rename, rm, writeFile } from 'node:fs/promises'

/** Linux's O_PATH, which Node does not name. It pins a file without opening it, and needs no right to read it. */
export const pathOnly = 0o10000000

export function errnoOf(error: unknown): string | undefined {
  return (error as NodeJS.ErrnoException | undefined)?.code
}

export function isDiskFault(error: unknown): boolean {
  return ['ENOSPC', 'EDQUOT', 'EROFS', 'EIO'].includes(errnoOf(error) ?? '')
}

/** For files that may vanish at any moment or belong to someone else, as those in /proc do. */
export function readText(path: string): string | undefined {
  try {
    return readFileSync(path, 'utf8')
  } catch (error) {
    // If these counted as a missing file, a running process would seem to have ended.
    if (['EMFILE', 'ENFILE', 'ENOMEM'].includes(errnoOf(error) ?? '')) throw error
    return undefined
  }
}

/** Returns undefined for a missing file, and rethrows any other failure. */
export function ifPresent<T>(read: () => T): T | undefined {
  try {
    return read()
  } catch (error) {
    if (errnoOf(error) === 'ENOENT') return undefined
    throw error
  }
}

export function readIfPresent(path: string): string | undefined {
  return ifPresent(() => readFileSync(path, 'utf8'))
}

export function listFolder(path: string): string[] {
  return ifPresent(() => readdirSync(path)) ?? []
}

/** For clean-up whose failure changes nothing that follows. Says whether it worked. */
export function tryTo(action: () => unknown): boolean {
  try {
    action()
    return true
  } catch {
    return false
  }
}

/** The same as `ifPresent`, for a promise's `catch`. */
export function ifMissing(error: unknown): undefined {
  if (errnoOf(error) !== 'ENOENT') throw error
  return undefined
}

/** Syncs a file or a folder. */
export async function syncPath(path: string): Promise<void> {
  const handle = await open(path, 'r')
  await handle.sync().finally(() => handle.close())
}

/**
 * Writes `draft`, syncs it and renames it, so that the file is never seen half written. Until its folder is synced too,
 * a power cut may bring the earlier content back.
 */
export async function replaceFile(
  path: string,
  content: string | Uint8Array,
  { mode, draft = `${path}.new` }: { mode?: number; draft?: string } = {},
): Promise<void> {
  try {
    await writeFile(draft, content, { mode, flush: true })
    await rename(draft, path)
  } catch (error) {
    await rm(draft, { force: true }).catch(() => undefined)
    throw error
  }
}

/** The same as `replaceFile`. The file has its mode and its owner before it has its name. */
export function replaceFileSync(
  path: string,
  content: string,
  { mode, owner, flush = true }: { mode?: number; owner?: { uid: number; gid: number }; flush?: boolean } = {},
): void {
  const draft = `${path}.new`
  try {
    // One that a crash has left would keep its own mode and owner.
    rmSync(draft, { force: true })
    writeFileSync(draft, content, { mode, flag: 'wx', flush })
    if (owner) chownSync(draft, owner.uid, owner.gid)
    renameSync(draft, path)
  } catch (error) {
    tryTo(() => rmSync(draft))
    throw error
  }
}
