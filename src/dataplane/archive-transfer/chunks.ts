import type { Duplex } from 'node:stream'
import { limits } from '../../model/limits.ts'
import type { NodeId } from '../../model/node.ts'
import { hasCode } from '../../util/errors.ts'
import { sha256 } from '../../util/hash.ts'
import { readMessage, writeMessage } from '../../wire/messages.ts'
import { wantedChunksSchema } from '../../wire/streams.ts'
import type { Assembly } from '../archive/assembly.ts'
import type { BlobStore } from '../archive/blob-store.ts'
import {
  type Chunk,
  decodeSelection,
  encodeManifest,
  encodeSelection,
  type Manifest,
  readManifest,
  sizeOf,
} from '../archive/manifest.ts'
import type { TransferReader } from '../transfer-reader.ts'
import { TransferWriter } from '../transfer-writer.ts'

// Both sides of an `archive` stream that carries chunks. They are asked for by their places in the manifest and never by
// their hashes, so the right to fetch one archive gives nothing of another.

/** `digest` goes in the answer, and `carry` follows it. */
export function offerChunks(
  blobs: BlobStore,
  manifest: Manifest,
  request: { hash: string; manifest?: string; compress?: boolean },
): { digest: string; carry(stream: Duplex): Promise<void> } {
  const encoded = encodeManifest(manifest)
  const digest = sha256(encoded)
  const carry = async (stream: Duplex): Promise<void> => {
    const writer = new TransferWriter(stream, request.compress ?? false)
    if (request.manifest !== digest) await writer.write(encoded)
    await writer.flush()
    const { selection, skipBytes } = await readMessage(stream, wantedChunksSchema)
    try {
      for await (const bytes of blobs.readChunks(request.hash, decodeSelection(manifest, selection), skipBytes)) {
        await writer.write(bytes)
      }
    } catch (error) {
      if (!hasCode(error, 'damaged')) throw error
      // Wrong bytes make the receiver name this copy as damaged. A broken stream would look like a bad link.
      await writer.write(Buffer.alloc(limits.maxChunkBytes))
    }
    await writer.end()
  }
  return { digest, carry }
}

export interface ChunkStream {
  source: NodeId
  /** The scope of whoever is sending. */
  scope: string | undefined
  stream: Duplex
  reader: TransferReader
  /** From the answer: the digest of the manifest, and the ids of the scopes that have sent the archive. */
  digest: string
  sentBy: string[] | undefined
}

/** Receives one archive over any number of streams. Nothing that has come is sent again, not even part of a chunk. */
export class ChunkReceiver {
  private listed: { source: NodeId; digest: string; manifest: Manifest } | undefined
  /** The beginning of a chunk, from the source of `listed`. */
  private begun: { hex: string; pieces: Buffer[]; sizeBytes: number } | undefined

  constructor(
    private readonly blobs: BlobStore,
    private readonly hash: string,
    private readonly onProgress: (storedBytes: number, sizeBytes: number) => void,
  ) {}

  /** The digest of the manifest that this source need not send again. */
  knownManifest(source: NodeId): string | undefined {
    return this.listed?.source === source ? this.listed.digest : undefined
  }

  /** Resolves as `Assembly.commit` does. */
  async receive({ source, scope, stream, reader, digest, sentBy }: ChunkStream): Promise<boolean> {
    if (!this.listed || this.knownManifest(source) !== digest) {
      this.listed = { source, digest, manifest: await readManifest(reader) }
      this.begun = undefined
    }
    const { manifest } = this.listed
    return this.blobs.assemble({ hash: this.hash, manifest, scope }, async (assembly) => {
      const { missing } = assembly
      if (this.begun?.hex !== missing[0]?.hex) this.begun = undefined
      const skipBytes = this.begun?.sizeBytes ?? 0
      await writeMessage(stream, { selection: encodeSelection(manifest, missing), skipBytes })
      await assembly.add(this.arriving(reader, assembly, sizeOf(manifest)))
      stream.destroy()
      return assembly.commit(sentBy)
    })
  }

  private async *arriving(reader: TransferReader, assembly: Assembly, total: number): AsyncGenerator<[Chunk, Buffer]> {
    for (const chunk of assembly.missing) {
      this.begun ??= { hex: chunk.hex, pieces: [], sizeBytes: 0 }
      const { begun } = this
      for await (const piece of reader.bytes(chunk.sizeBytes - begun.sizeBytes)) {
        begun.pieces.push(piece)
        begun.sizeBytes += piece.length
        this.onProgress(assembly.storedBytes + begun.sizeBytes, total)
      }
      this.begun = undefined
      yield [chunk, Buffer.concat(begun.pieces)]
    }
  }
}
