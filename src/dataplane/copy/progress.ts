import { createHash, type Hash } from 'node:crypto'
import type { CopyEvent } from '../../model/transfers.ts'
import { BerthError } from '../../util/errors.ts'
import type { CopyMessage, CopyPosition } from '../../wire/streams.ts'

/** A file that changes more often than this while it is being sent fails the copy. */
const maxRestarts = 3

interface OpenFile {
  path: string
  sizeBytes: number
  version: string
  offset: number
  hash: Hash
}

/** Turns the messages of one copy, over any number of streams, into its events, and knows where the next stream starts. */
export class CopyProgress {
  private isFolder: boolean | undefined
  /** The last entry that is whole. */
  private after: string | undefined
  private file: OpenFile | undefined
  private restarts = 0

  constructor(private readonly hostName: string) {}

  get position(): CopyPosition | undefined {
    const { after, file } = this
    if (!file) return after === undefined ? undefined : { after }
    const { path, hash, ...partial } = file
    return { after: path, partial: { ...partial, sha256: hash.copy().digest('hex') } }
  }

  /** Throws if the copy has failed for good. After any other `failed`, open a new stream. */
  eventOf(message: Exclude<CopyMessage, { t: 'end' }>): CopyEvent | undefined {
    switch (message.t) {
      case 'begin':
        return this.begin(message.isFolder)
      case 'entry':
        return this.entry(message)
      case 'data':
        return this.data(message.bytes)
      case 'skipped':
        return { type: 'note', message: `left out: ${message.message}` }
      case 'failed':
        return this.failed(message)
    }
  }

  private begin(isFolder: boolean): CopyEvent | undefined {
    if (this.isFolder === isFolder) return undefined
    if (this.isFolder !== undefined) throw this.conflict('the path was replaced while it was being copied. Try again')
    this.isFolder = isFolder
    return { type: 'begin', isFolder }
  }

  private entry({ entry, version = '' }: Extract<CopyMessage, { t: 'entry' }>): CopyEvent {
    const { type, path } = entry
    if (type === 'file' && entry.sizeBytes > 0) {
      this.file = { path, sizeBytes: entry.sizeBytes, version, offset: 0, hash: createHash('sha256') }
    } else this.after = type === 'folder' ? `${path}/` : path
    return { type: 'entry', entry }
  }

  private data(bytes: Uint8Array): CopyEvent {
    const { file } = this
    if (!file) throw new BerthError('malformed', `${this.hostName} sent data that belongs to no file`)
    file.hash.update(bytes)
    file.offset += bytes.length
    if (file.offset >= file.sizeBytes) [this.after, this.file, this.restarts] = [file.path, undefined, 0]
    return { type: 'data', data: Buffer.from(bytes).toString('base64') }
  }

  private failed({ message, changed }: Extract<CopyMessage, { t: 'failed' }>): CopyEvent {
    const error = this.conflict(message)
    if (!changed || !this.file || ++this.restarts > maxRestarts) throw error
    this.file = undefined
    return { type: 'error', code: error.code, message: error.message, restartsFile: true }
  }

  private conflict(message: string): BerthError {
    return new BerthError('conflict', `${this.hostName}: ${message}`)
  }
}
