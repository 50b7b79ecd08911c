import { lstat, mkdir, mkdtemp, readdir, rename, rm, stat } from 'node:fs/promises'
import { basename, dirname, join, normalize, resolve } from 'node:path'
import { type Entry, type EntrySource, quote } from '../../dataplane/archive/entry.ts'
import { writeEntries } from '../../dataplane/archive/unpack.ts'
import type { CopyEvent } from '../../model/transfers.ts'
import { ifMissing } from '../../system/files.ts'
import { BerthError, messageOf } from '../../util/errors.ts'
import { errorOf } from '../events.ts'
import { ProgressBar } from '../progress.ts'
import { warn } from '../terminal.ts'

export interface Received {
  path: string
  files: number
  sizeBytes: number
}

/**
 * Writes what a host sends for `asked` to `dest`, as `cp -r` would. The host chooses no name at the top, except for
 * the whole working folder, and nothing appears until all of it has come.
 */
export async function receiveCopy(events: AsyncIterable<CopyEvent>, asked: string, dest: string): Promise<Received> {
  const source = new CopyEntries(events[Symbol.asyncIterator](), asked)
  let staging: string | undefined
  try {
    const isFolder = await source.begin()
    const name = basename(normalize(asked))
    const intoFolder = (await stat(dest).catch(ifMissing))?.isDirectory() ?? false
    if (!intoFolder && !isFolder && dest.endsWith('/'))
      throw new BerthError('invalid', `there is no folder ${quote(dest)}`)
    const path = intoFolder ? resolve(dest, name) : resolve(dest)
    const asContents = intoFolder && name === '.'
    if (!asContents) await requireReplaceable(path, isFolder)
    staging = await mkdtemp(join(intoFolder ? dest : dirname(path), '.berth-cp-'))
    const root = join(staging, 'copy')
    await mkdir(root)
    const received = { path, files: 0, sizeBytes: 0 }
    for await (const { entry, path: written } of writeEntries(source, root)) {
      if (!isFolder && (entry.type !== 'file' || entry.path !== 'file')) throw unexpectedEvent()
      if (source.isWithdrawn) await rm(written)
      else if (entry.type === 'file') {
        received.files++
        received.sizeBytes += entry.sizeBytes
      }
    }
    if (asContents) await moveContents(root, path)
    else await rename(isFolder ? root : join(root, 'file'), path)
    return received
  } catch (cause) {
    if (!(cause instanceof Error && 'syscall' in cause)) throw cause
    throw new BerthError('invalid', `cannot write to ${quote(dest)}: ${messageOf(cause)}`, { cause })
  } finally {
    source.progress.clear()
    if (staging) await rm(staging, { recursive: true, force: true })
  }
}

/** A file replaces a file. Folders are never merged, since a link in the old one could lead anywhere. */
async function requireReplaceable(path: string, isFolder: boolean): Promise<void> {
  const old = await lstat(path).catch(ifMissing)
  if (!old || (!isFolder && old.isFile())) return
  if (isFolder && old.isDirectory() && (await readdir(path)).length === 0) return
  throw new BerthError('conflict', `${quote(path)} is in the way. Remove it, or copy to another place`)
}

async function moveContents(from: string, to: string): Promise<void> {
  const entries = await readdir(from, { withFileTypes: true })
  for (const entry of entries) await requireReplaceable(join(to, entry.name), entry.isDirectory())
  for (const { name } of entries) await rename(join(from, name), join(to, name))
}

function unexpectedEvent(): BerthError {
  return new BerthError('malformed', 'the host sent something other than what was asked for')
}

class CopyEntries implements EntrySource {
  /** The last file changed on its host before it was whole. It comes again if it is still there. */
  isWithdrawn = false

  readonly progress = new ProgressBar()
  private isFolder = false
  private label = ''
  private files = 0
  private receivedBytes = 0

  constructor(
    private readonly events: AsyncIterator<CopyEvent>,
    private readonly asked: string,
  ) {}

  /** Resolves with whether a folder follows. */
  async begin(): Promise<boolean> {
    const event = await this.take()
    if (event?.type !== 'begin') throw unexpectedEvent()
    this.isFolder = event.isFolder
    return event.isFolder
  }

  async next(): Promise<Entry | undefined> {
    this.isWithdrawn = false
    const event = await this.take()
    if (event && event.type !== 'entry') throw unexpectedEvent()
    if (event?.entry.type === 'file') {
      // A host does not know the size of a folder in advance, so the bar is that of each file.
      const before = `file ${++this.files}, after ${(this.receivedBytes / 2 ** 20).toFixed(1)} MiB`
      this.label = this.isFolder ? `(${before}) ${event.entry.path}` : this.asked
    }
    return event?.entry
  }

  async *content(sizeBytes: number): AsyncGenerator<Buffer> {
    for (let leftBytes = sizeBytes; leftBytes > 0; ) {
      const event = await this.take()
      this.isWithdrawn = event?.type === 'error'
      if (this.isWithdrawn) return
      const bytes = event?.type === 'data' && Buffer.from(event.data, 'base64')
      if (!bytes || bytes.length > leftBytes) throw unexpectedEvent()
      leftBytes -= bytes.length
      this.receivedBytes += bytes.length
      this.progress.show(this.label, sizeBytes - leftBytes, sizeBytes)
      yield bytes
    }
  }

  private async take(): Promise<CopyEvent | undefined> {
    for (;;) {
      const { value, done } = await this.events.next()
      if (done) return undefined
      if (value.type === 'error' && !value.restartsFile) throw errorOf(value)
      if (value.type !== 'note') return value
      this.progress.clear()
      warn(value.message)
    }
  }
}
