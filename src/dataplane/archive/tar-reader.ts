// The `tar` package decodes each header, and this file only steps from one to the next. The libraries' own readers take
// too much from a peer. `tar` 7.5 inflates 1,100 bytes of gzip to 1 MiB even with `gzip: false`, which defeats the size
// limit, and skips a sparse file with no error. `tar-stream` 3.3 reads entries that follow the end marker. Both accept
// an archive that is cut short between two entries.

import { Header } from 'tar/header'
import { Pax } from 'tar/pax'
import { limits } from '../../model/limits.ts'
import { BerthError } from '../../util/errors.ts'
import { ByteReader } from '../byte-reader.ts'
import { blockBytes, type Entry, type EntrySource, paddingOf, refusal } from './entry.ts'

/** A path and a target, with room to spare. */
const maxPaxBytes = 4 * limits.archivePathBytes

function malformed(reason: string): BerthError {
  return new BerthError('malformed', `The archive ${reason}. Pack the folder again.`)
}

/** Reads the entries of an uncompressed tar file. */
export class TarReader implements EntrySource {
  private readonly source: ByteReader

  constructor(chunks: AsyncIterator<Buffer>) {
    this.source = new ByteReader(chunks, () => malformed('is cut short'))
  }

  async next(): Promise<Entry | undefined> {
    let header = await this.header()
    if (header.nullBlock) return undefined
    let long: Pax | undefined
    if (header.type === 'ExtendedHeader') {
      if ((header.size ?? 0) > maxPaxBytes) throw malformed('has an oversized header')
      long = Pax.parse((await this.read(header.size ?? 0)).toString())
      header = await this.header()
    }
    const path = long?.path ?? header.path ?? ''
    const sizeBytes = header.size ?? 0
    if (header.type === 'File') return { type: 'file', path, sizeBytes, executable: ((header.mode ?? 0) & 0o100) !== 0 }
    if (header.type === 'Directory') return { type: 'folder', path: path.replace(/\/$/, '') }
    if (header.type === 'SymbolicLink') return { type: 'link', path, target: long?.linkpath ?? header.linkpath ?? '' }
    throw refusal(path, `is of the type ${header.type}. Only files, folders and symbolic links can be unpacked.`)
  }

  async *content(sizeBytes: number): AsyncGenerator<Buffer> {
    yield* this.source.bytes(sizeBytes)
    await this.source.skip(paddingOf(sizeBytes))
  }

  private async header(): Promise<Header> {
    const block = await this.read(blockBytes)
    try {
      const header = new Header(block)
      if (header.nullBlock || header.cksumValid) return header
    } catch {
      // A number that cannot be decoded makes a bad header too.
    }
    throw malformed('has a bad header, or is not a plain tar file')
  }

  private async read(sizeBytes: number): Promise<Buffer> {
    const chunks: Buffer[] = []
    for await (const chunk of this.content(sizeBytes)) chunks.push(chunk)
    return Buffer.concat(chunks)
  }
}
