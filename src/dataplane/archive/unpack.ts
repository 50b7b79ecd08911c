import { chmod, lchown, mkdir, open, readdir, rename, rm, symlink } from 'node:fs/promises'
import { basename, dirname, join, resolve } from 'node:path'
import { limits } from '../../model/limits.ts'
import { errnoOf, ifMissing, syncPath } from '../../system/files.ts'
import { syncFileSystem } from '../../system/programs.ts'
import { type ArchiveLimits, checkEntry, checkTotals, type Entry, type EntrySource, modeOf, refusal } from './entry.ts'
import { TarReader } from './tar-reader.ts'
import { diskFailure, maxSingleSyncs, writeChunks } from './write-chunks.ts'

type Bytes = AsyncIterable<Buffer>

export interface Owner {
  uid: number
  gid: number
}

const unpacking = new Map<string, Promise<void>>()

/**
 * Unpacks what `packFolder` made. `dest` appears whole or not at all, also across a power cut. So a `dest` that holds
 * anything counts as unpacked, and is left alone with whatever has been written there since: `archive` is then not read.
 * Only the caller may be able to write to the parent of `dest`.
 */
export function unpackArchive(
  archive: Bytes,
  dest: string,
  owner?: Owner,
  bounds: ArchiveLimits = limits,
): Promise<void> {
  const path = resolve(dest)
  const work = unpacking.get(path) ?? unpackOnce(archive, path, owner, bounds).finally(() => unpacking.delete(path))
  unpacking.set(path, work)
  return work
}

async function unpackOnce(
  archive: Bytes,
  dest: string,
  owner: Owner | undefined,
  bounds: ArchiveLimits,
): Promise<void> {
  // A fixed name, so that the next try clears what a crash left.
  const staging = join(dirname(dest), `.${basename(dest)}.unpacking`)
  const clear = (): Promise<void> => rm(staging, { recursive: true, force: true })
  try {
    if ((await readdir(dest).catch(ifMissing))?.length) return
    await clear()
    await mkdir(dirname(dest), { recursive: true })
    // Closed to the owner until the end, who could otherwise swap a folder for a link.
    await mkdir(staging, { mode: 0o700 })
    const toSync = await extract(archive, staging, owner, bounds)
    if (toSync.length > maxSingleSyncs) await syncFileSystem(staging)
    else for (const path of toSync) await syncPath(path)
    await chmod(staging, 0o755)
    if (owner) await lchown(staging, owner.uid, owner.gid)
    await syncPath(staging)
    await rename(staging, dest)
    await syncPath(dirname(dest))
  } catch (error) {
    await clear().catch(() => {})
    throw diskFailure(`unpack into ${dest}`, error)
  }
}

/** Resolves with the files and folders that it made, up to one more than `maxSingleSyncs`. */
async function extract(
  archive: Bytes,
  root: string,
  owner: Owner | undefined,
  bounds: ArchiveLimits,
): Promise<string[]> {
  let sizeBytes = 0
  async function* counted(): AsyncGenerator<Buffer> {
    for await (const bytes of archive) {
      sizeBytes += bytes.length
      checkTotals(0, sizeBytes, bounds)
      yield bytes
    }
  }
  const bytes = counted()
  try {
    const made: string[] = []
    let count = 0
    for await (const { entry, path } of writeEntries(new TarReader(bytes), root)) {
      checkTotals(++count, sizeBytes, bounds)
      if (owner) await lchown(path, owner.uid, owner.gid)
      if (entry.type !== 'link' && made.length <= maxSingleSyncs) made.push(path)
    }
    return made
  } finally {
    await bytes.return(undefined)
  }
}

/** Makes each entry in the empty folder `root`, and yields it. Whatever the source says, nothing is written outside. */
export async function* writeEntries(source: EntrySource, root: string): AsyncGenerator<{ entry: Entry; path: string }> {
  let lastFolder = ''
  for (let entry = await source.next(); entry; entry = await source.next()) {
    checkEntry(entry)
    // The last folder and those above it were all made here, so nothing is ever written through a link.
    if (!lastFolder.startsWith(entry.path.slice(0, entry.path.lastIndexOf('/') + 1))) {
      throw refusal(entry.path, 'does not follow its folder in the archive.')
    }
    const path = join(root, entry.path)
    await create(entry, path, source)
    if (entry.type === 'folder') lastFolder = `${entry.path}/`
    yield { entry, path }
  }
}

/** Never replaces or follows anything that is at `path` already. */
async function create(entry: Entry, path: string, reader: EntrySource): Promise<void> {
  try {
    if (entry.type === 'link') return await symlink(entry.target, path)
    if (entry.type === 'folder') await mkdir(path)
    else {
      const file = await open(path, 'wx')
      await writeChunks(file, reader.content(entry.sizeBytes), 'unpack the files').finally(() => file.close())
    }
    await chmod(path, modeOf(entry))
  } catch (error) {
    const code = errnoOf(error)
    if (code === 'EEXIST') throw refusal(entry.path, 'is in the archive twice.')
    if (code === 'ENAMETOOLONG') throw refusal(entry.path, 'has too long a name for this machine. Shorten it.')
    throw error
  }
}
