import { lstat, readdir, readlink, stat } from 'node:fs/promises'
import type { Duplex } from 'node:stream'
import type { Streams } from '../../mesh/streams.ts'
import type { SupervisedRuntime } from '../../supervisor/client.ts'
import { type PinnedPath, resolveInside } from '../../supervisor/work-files.ts'
import { BerthError, messageOf } from '../../util/errors.ts'
import { type CopyMessage, type CopyPosition, openCopy, type PartialFile } from '../../wire/streams.ts'
import { type AccessParts, logAccess, readableInstance } from '../access.ts'
import { checkEntry, quote, refusal } from '../archive/entry.ts'
import { TransferWriter } from '../transfer-writer.ts'
import { FileChanged, sendFile } from './file.ts'

export interface CopyServerParts extends AccessParts {
  streams: Streams
  runtime: SupervisedRuntime
}

/** Serves files and folders from instances' working folders. */
export function serveCopies(parts: CopyServerParts): void {
  parts.streams.serve(openCopy, async ({ from, body: { instance: id, path, user, resume, compress } }) => {
    const instance = await readableInstance(parts, from, id)
    // Before the lookup, which would itself tell whether the path exists.
    await logAccess(parts, from, instance, { access: 'cp', user, path })
    const folder = parts.runtime.workDir(id)
    const pinned = await resolveInside(folder, path)
    const carry = async (stream: Duplex): Promise<void> => {
      const writer = new TransferWriter<CopyMessage>(stream, compress ?? false)
      try {
        // A container writes as any user, and sees nothing outside that it could link to.
        const owner = instance.image ? undefined : (await stat(folder)).uid
        await new TreeSender(writer, owner).send(pinned, path, resume)
      } catch (error) {
        const changed = error instanceof FileChanged || undefined
        await writer.send({ t: 'failed', message: messageOf(error).slice(0, 2000), changed })
      } finally {
        await pinned.close()
      }
      await writer.end()
    }
    return { answer: { resumable: true, compressed: compress }, carry }
  })
}

/** Sends a tree that its workload may be changing. Every step is taken from a pinned folder, and follows no link out. */
export class TreeSender {
  constructor(
    private readonly writer: TransferWriter<CopyMessage>,
    /** The workload's user. A file of another user that has a second name may be a hard link from outside. */
    private readonly owner: number | undefined,
  ) {}

  async send(root: PinnedPath, asked: string, resume?: CopyPosition): Promise<void> {
    const isFolder = root.stats.isDirectory()
    await this.writer.send({ t: 'begin', isFolder })
    if (isFolder) {
      if (resume?.partial) await this.finishFile(root, resume.after, resume.partial)
      await this.folder(root, '', resume?.after.split('/') ?? [])
    } else if (!resume || resume.partial) {
      const { path: source } = this.requireOwn(root, asked)
      await sendFile(this.writer, { source, path: 'file', shown: asked, partial: resume?.partial })
    }
    await this.writer.send({ t: 'end' })
  }

  private async finishFile(root: PinnedPath, path: string, partial: PartialFile): Promise<void> {
    const pinned = await resolveInside(root.path, path).catch(() => undefined)
    try {
      if (!pinned?.stats.isFile()) throw new FileChanged(path)
      await sendFile(this.writer, { source: this.requireOwn(pinned, path).path, path, shown: path, partial })
    } finally {
      await pinned?.close()
    }
  }

  /** Goes in the order of the names, so that one path, `sent`, can say how far an earlier stream came. */
  private async folder(folder: PinnedPath, prefix: string, [sent = '', ...sentBelow]: string[]): Promise<void> {
    for (const name of (await readdir(folder.path)).sort()) {
      const isBegun = name === sent
      if (name < sent || (isBegun && sentBelow.length === 0)) continue
      const path = prefix + name
      const found = await this.open(folder, name, path).catch(async (error: NodeJS.ErrnoException) => {
        const why = error instanceof BerthError ? error.message : `${quote(path)} cannot be read (${error.code})`
        await this.writer.send({ t: 'skipped', message: why.slice(0, 2000) })
      })
      if (typeof found === 'object')
        await this.entry(found, path, isBegun ? sentBelow : []).finally(() => found.close())
      else if (found && !isBegun) await this.writer.send({ t: 'entry', entry: { type: 'link', path, target: found } })
    }
  }

  private async entry(pinned: PinnedPath, path: string, sentBelow: string[]): Promise<void> {
    const isFolder = pinned.stats.isDirectory()
    if (sentBelow.length === 0) {
      if (isFolder) await this.writer.send({ t: 'entry', entry: { type: 'folder', path } })
      else await sendFile(this.writer, { source: pinned.path, path, shown: path })
    }
    if (isFolder) await this.folder(pinned, `${path}/`, sentBelow)
  }

  /** A link's target, or the pinned file or folder. */
  private async open(folder: PinnedPath, name: string, path: string): Promise<string | PinnedPath> {
    checkEntry({ type: 'folder', path })
    const stats = await lstat(`${folder.path}/${name}`)
    if (stats.isSymbolicLink()) {
      const target = await readlink(`${folder.path}/${name}`)
      checkEntry({ type: 'link', path, target })
      return target
    }
    if (!stats.isFile() && !stats.isDirectory()) throw refusal(path, 'is a socket, pipe or device.')
    const pinned = await resolveInside(folder.path, name)
    try {
      return this.requireOwn(pinned, path)
    } catch (error) {
      await pinned.close()
      throw error
    }
  }

  private requireOwn(pinned: PinnedPath, path: string): PinnedPath {
    const { stats } = pinned
    if (this.owner === undefined || !stats.isFile() || stats.nlink <= 1 || stats.uid === this.owner) return pinned
    throw refusal(path, "is a hard link to another user's file.")
  }
}
