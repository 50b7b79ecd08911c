import { closeSync, constants, fstatSync, openSync, readSync } from 'node:fs'
import { join } from 'node:path'
import { setImmediate } from 'node:timers/promises'
import { Header } from 'tar/header'
import { Pax } from 'tar/pax'
import { limits } from '../../model/limits.ts'
import { BerthError, messageOf } from '../../util/errors.ts'
import { firstWhere } from '../../util/search.ts'
import { type ArchiveLimits, blockBytes, checkTotals, type Entry, modeOf, paddingOf, quote } from './entry.ts'
import { IgnoreFile } from './ignore-file.ts'
import { warningsOf } from './pack-warnings.ts'
import { walk } from './walk.ts'

// Files are read with blocking calls, which for many small ones is several times quicker. Only the CLI packs, and it
// gives its event loop a turn between blocks.

export interface PackedFolder {
  /** Reads the files as it goes, and fails if one no longer has the size that was counted. */
  read(): AsyncIterable<Buffer>
  /** Exactly what `read` yields. */
  sizeBytes: number
  /** Reads a part of the tar, from only the files that it covers. */
  readPart(startBytes: number, sizeBytes: number): Buffer
  entries: readonly Entry[]
  warnings: string[]
}

export interface PackOptions extends Partial<ArchiveLimits> {
  /** The folder was put together by Berth: all of it is packed, with no `.berthignore` and no warnings. */
  isStaged?: boolean
}

/** Where an entry is in the tar: its header, then its content and padding. */
interface Placed {
  entry: Entry
  startBytes: number
  contentStartBytes: number
  endBytes: number
}

const readBytes = 256 * 1024
const entriesPerTurn = 512
const trailerBytes = 2 * blockBytes
const tarTypes = { folder: 'Directory', file: 'File', link: 'SymbolicLink' } as const

/** A tar whose bytes depend only on names, contents, link targets and executable bits. Refusals come before any byte. */
export async function packFolder(dir: string, { isStaged, ...bounds }: PackOptions = {}): Promise<PackedFolder> {
  try {
    const ignoreFile = isStaged ? undefined : new IgnoreFile(dir)
    const layout = await layOut(walk(dir, ignoreFile), { ...limits, ...bounds })
    const entries = layout.map(({ entry }) => entry)
    const sizeBytes = (layout.at(-1)?.endBytes ?? 0) + trailerBytes
    const readPart = (startBytes: number, count: number): Buffer => partOf(dir, layout, startBytes, count)
    async function* read(): AsyncGenerator<Buffer> {
      for (let at = 0; at < sizeBytes; at += readBytes) {
        yield readPart(at, Math.min(readBytes, sizeBytes - at))
        await setImmediate()
      }
    }
    const warnings = ignoreFile ? warningsOf(entries, ignoreFile) : []
    return { read, sizeBytes, readPart, entries, warnings }
  } catch (error) {
    throw unreadable(dir, error)
  }
}

async function layOut(entries: Iterable<Entry>, bounds: ArchiveLimits): Promise<Placed[]> {
  const layout: Placed[] = []
  for (const entry of entries) {
    const startBytes = layout.at(-1)?.endBytes ?? 0
    const contentStartBytes = startBytes + headerOf(entry).length
    const endBytes = contentStartBytes + (entry.type === 'file' ? entry.sizeBytes + paddingOf(entry.sizeBytes) : 0)
    layout.push({ entry, startBytes, contentStartBytes, endBytes })
    checkTotals(layout.length, endBytes + trailerBytes, bounds)
    if (layout.length % entriesPerTurn === 0) await setImmediate()
  }
  return layout
}

function headerOf(entry: Entry): Buffer {
  const path = entry.type === 'folder' ? `${entry.path}/` : entry.path
  const linkpath = entry.type === 'link' ? entry.target : ''
  const fits = [path, linkpath].every((text) => /^[ -~]{0,99}$/.test(text))
  const block = Buffer.alloc(blockBytes)
  new Header({
    ...(fits ? { path, linkpath } : { path: 'long', linkpath: linkpath && 'long' }),
    type: tarTypes[entry.type],
    mode: modeOf(entry),
    size: entry.type === 'file' ? entry.sizeBytes : 0,
    uid: 0,
    gid: 0,
    mtime: new Date(0),
  }).encode(block)
  return fits ? block : Buffer.concat([new Pax(linkpath ? { path, linkpath } : { path }).encode(), block])
}

/** Padding and the trailer are the zeros that nothing is written over. */
function partOf(dir: string, layout: Placed[], fromBytes: number, sizeBytes: number): Buffer {
  const part = Buffer.alloc(sizeBytes)
  const first = firstWhere(0, layout.length, (at) => (layout[at] as Placed).endBytes > fromBytes)
  for (let index = first; index < layout.length; index++) {
    const { entry, startBytes, contentStartBytes } = layout[index] as Placed
    if (startBytes >= fromBytes + sizeBytes) break
    if (contentStartBytes > fromBytes) {
      headerOf(entry).copy(part, Math.max(0, startBytes - fromBytes), Math.max(0, fromBytes - startBytes))
    }
    if (entry.type !== 'file') continue
    const contentAt = contentStartBytes - fromBytes
    const target = part.subarray(Math.max(0, contentAt), Math.max(0, contentAt + entry.sizeBytes))
    try {
      readContent(dir, entry, Math.max(0, -contentAt), target)
    } catch (error) {
      throw unreadable(dir, error)
    }
  }
  return part
}

function readContent(dir: string, { path, sizeBytes }: Entry & { type: 'file' }, offset: number, target: Buffer): void {
  const changed = (): BerthError =>
    new BerthError(
      'conflict',
      `${quote(path)} changed while the folder was being packed. Try again, or name it in .berthignore.`,
    )
  // It may have become a link or a pipe since it was counted.
  const file = openSync(join(dir, path), constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK)
  try {
    for (let at = 0; at < target.length; ) {
      const bytesRead = readSync(file, target, at, target.length - at, offset + at)
      if (bytesRead === 0) throw changed()
      at += bytesRead
    }
    if (fstatSync(file).size !== sizeBytes) throw changed()
  } finally {
    closeSync(file)
  }
}

function unreadable(dir: string, cause: unknown): BerthError {
  if (cause instanceof BerthError) return cause
  const { code, path = dir } = cause as NodeJS.ErrnoException
  const reasons: Record<string, string> = {
    ENOENT: 'it does not exist. Check the path.',
    ENOTDIR: 'it is not a folder. Name the folder that holds it.',
    EACCES: 'you may not read it. Change its permissions, or name it in .berthignore.',
  }
  return new BerthError('invalid', `Cannot pack ${quote(path)}: ${reasons[code ?? ''] ?? messageOf(cause)}`, { cause })
}
