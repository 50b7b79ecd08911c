import { createHash, type Hash } from 'node:crypto'
import type { Stats } from 'node:fs'
import { type FileHandle, open } from 'node:fs/promises'
import { BerthError } from '../../util/errors.ts'
import type { CopyMessage, PartialFile } from '../../wire/streams.ts'
import { quote, refusal } from '../archive/entry.ts'
import type { TransferWriter } from '../transfer-writer.ts'

const tailBytes = 4096
const hashChunkBytes = 256 * 1024

/** What was sent of a file is not the start of the file as it is now, so the rest must not be added to it. */
export class FileChanged extends BerthError {
  constructor(path: string) {
    super('conflict', `${quote(path)} changed while it was being copied. Try again when it is not being written.`)
  }
}

export interface FileToSend {
  source: string
  /** Its name in the copy, and in messages. */
  path: string
  shown: string
  /** What the receiver has of it from an earlier stream. */
  partial?: PartialFile
}

/** Sends one version of a file, or throws before its last byte. One that only grows is sent as far as it had come. */
export async function sendFile(writer: TransferWriter<CopyMessage>, toSend: FileToSend): Promise<void> {
  const { source, path, shown, partial } = toSend
  const file = await open(source, 'r').catch((error: NodeJS.ErrnoException) => {
    throw refusal(shown, `cannot be read (${error.code}).`)
  })
  try {
    const opened = await file.stat()
    const { sizeBytes, offset: startOffset } = partial ?? { sizeBytes: opened.size, offset: 0 }
    const version = await versionOf(file, opened, sizeBytes)
    const sent = await hashOf(file, startOffset)
    if (!partial) {
      const executable = (opened.mode & 0o100) !== 0
      await writer.send({ t: 'entry', entry: { type: 'file', path, sizeBytes, executable }, version })
    } else if (partial.version !== version || partial.sha256 !== sent.copy().digest('hex')) throw new FileChanged(shown)

    const isIntact = async (): Promise<boolean> => {
      const now = await file.stat()
      if (now.ctimeMs === opened.ctimeMs && now.size === opened.size) return true
      // It was written to, which does no harm if that only added to its end.
      if ((await versionOf(file, now, sizeBytes)) !== version) return false
      return (await hashOf(file, sizeBytes)).digest().equals(sent.digest())
    }
    for (let offset = startOffset; offset < sizeBytes; ) {
      const bytes = await read(file, offset, Math.min(sizeBytes - offset, writer.blockBytes))
      sent.update(bytes)
      offset += bytes.length
      if (bytes.length === 0 || (offset === sizeBytes && !(await isIntact()))) throw new FileChanged(shown)
      await writer.send({ t: 'data', bytes })
    }
  } finally {
    await file.close()
  }
}

/**
 * Stays the same while a file only grows. It tells a longer file that starts with the same bytes from the one that was
 * announced, which would otherwise be cut at the old length.
 */
async function versionOf(file: FileHandle, { ino }: Stats, sizeBytes: number): Promise<string> {
  const tail = await read(file, Math.max(0, sizeBytes - tailBytes), Math.min(sizeBytes, tailBytes))
  return createHash('sha256').update(`${ino} `).update(tail).digest('hex').slice(0, 24)
}

async function hashOf(file: FileHandle, sizeBytes: number): Promise<Hash> {
  const hash = createHash('sha256')
  for (let offset = 0; offset < sizeBytes; ) {
    const bytes = await read(file, offset, Math.min(sizeBytes - offset, hashChunkBytes))
    if (bytes.length === 0) break
    hash.update(bytes)
    offset += bytes.length
  }
  return hash
}

async function read(file: FileHandle, position: number, length: number): Promise<Buffer> {
  const { buffer, bytesRead } = await file.read(Buffer.allocUnsafe(length), 0, length, position)
  return buffer.subarray(0, bytesRead)
}
