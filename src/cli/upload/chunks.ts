import { createHash } from 'node:crypto'
import { Readable } from 'node:stream'
import type { BerthClient } from '../../api/client.ts'
import { chunksOf } from '../../dataplane/archive/chunker.ts'
import { quote } from '../../dataplane/archive/entry.ts'
import {
  type Chunk,
  chunkOf,
  decodeSelection,
  encodeManifest,
  encodeSelection,
  isContentOf,
  sizeOf,
} from '../../dataplane/archive/manifest.ts'
import type { PackedFolder } from '../../dataplane/archive/pack.ts'
import type { UploadEvent } from '../../model/transfers.ts'
import { BerthError, hasCode } from '../../util/errors.ts'
import type { ProgressBar } from '../progress.ts'

export interface ChunkedUpload {
  folder: string
  packed: PackedFolder
  /** The whole tar. */
  bytes: AsyncIterable<Buffer>
  progress: ProgressBar
  /** Follows the daemon's answer to its end. */
  stored(events: AsyncIterable<UploadEvent>): Promise<string>
}

type PlacedChunk = Chunk & { startBytes: number }

/** The daemon may lose a chunk between two requests, or find one damaged. With a token, another peer may answer. */
const mostTries = 3
const timeoutMs = Number.POSITIVE_INFINITY

/** Sends only the chunks that the daemon lacks. Resolves with the hash, or with nothing if the daemon is too old for that. */
export async function sendChunks(client: BerthClient, upload: ChunkedUpload): Promise<string | undefined> {
  const { hash, manifest } = await describe(upload.bytes)
  const params = { hash }
  for (let tries = 1; ; tries++) {
    const answer = await client
      .call('POST /v1/files/:hash/missing', { params, bytes: Readable.from(encodeManifest(manifest)), timeoutMs })
      .catch((error: unknown) => (hasCode(error, 'not-found') ? undefined : Promise.reject(error)))
    if (!answer) return undefined
    const missing = answer.missing.flatMap((index) => manifest[index] ?? [])
    const bytes = bodyOf(upload, manifest, missing)
    try {
      return await upload.stored(client.lines('POST /v1/files/:hash', { params, bytes, timeoutMs }))
    } catch (error) {
      if (tries === mostTries || !hasCode(error, 'conflict')) throw error
    }
  }
}

async function describe(bytes: AsyncIterable<Buffer>): Promise<{ hash: string; manifest: PlacedChunk[] }> {
  const digest = createHash('sha256')
  const manifest: PlacedChunk[] = []
  let startBytes = 0
  for await (const content of chunksOf(bytes)) {
    digest.update(content)
    manifest.push({ ...chunkOf(content), startBytes })
    startBytes += content.length
  }
  return { hash: `sha256:${digest.digest('hex')}`, manifest }
}

async function* bodyOf(
  { folder, packed, progress }: ChunkedUpload,
  manifest: PlacedChunk[],
  missing: Chunk[],
): AsyncGenerator<Buffer> {
  const selection = encodeSelection(manifest, missing)
  yield Buffer.concat([encodeManifest(manifest), selection])
  const totalBytes = sizeOf(missing)
  let sentBytes = 0
  for (const chunk of decodeSelection(manifest, selection)) {
    const content = packed.readPart(chunk.startBytes, chunk.sizeBytes)
    if (!isContentOf(chunk, content)) {
      throw new BerthError('conflict', `a file in ${quote(folder)} changed while it was being sent. Try again`)
    }
    yield content
    sentBytes += content.length
    progress.show(`sending ${folder}`, sentBytes, totalBytes)
  }
}
