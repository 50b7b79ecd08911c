import type { ImageUploadEvent } from '../../model/image.ts'
import { limits } from '../../model/limits.ts'
import { BerthError, hasCode } from '../../util/errors.ts'
import { formatBytes } from '../../util/quantity.ts'
import { needsPush, pushToPeer, type UploadParts, uploaderScope } from '../archive-transfer/upload.ts'
import { grantUpload } from '../archive-transfer/upload-proofs.ts'
import { type Emit, eventStream } from '../event-stream.ts'
import { layersOf, readConfig } from './config.ts'
import { notAnImage, readSavedImage } from './saved-image.ts'

/** A peer keeps for an hour what no spec names yet. After a longer upload than this, it is asked for every layer again. */
const askAgainMs = 20 * 60_000
const mostPasses = 3

/** Stores an image's configuration and layers. On a client it then has a peer fetch those that it lacks. */
export async function uploadImage(
  parts: UploadParts,
  bytes: AsyncIterable<Uint8Array>,
  disconnected: AbortSignal,
): Promise<AsyncIterable<ImageUploadEvent>> {
  const { env, blobs, authorizer } = parts
  const scope = uploaderScope(parts)
  const earlier = new Set<string>()
  const store = async (content: AsyncIterable<Buffer>): Promise<string> => {
    const stored = await blobs.add(content, scope).catch((error: unknown) => {
      if (!hasCode(error, 'oversized')) throw error
      throw new BerthError('oversized', `a layer of the image exceeds ${formatBytes(limits.archiveBytes)}. Split it`)
    })
    await parts.recentUploads.note(authorizer.self, stored, earlier)
    earlier.add(stored)
    return stored
  }
  const { config: hash, hashes } = await readSavedImage(bytes, store)
  if (!(await readConfig(blobs, hash))) throw notAnImage('its configuration cannot be read')
  const layers = await layersOf(blobs, hash)
  const missing = layers.find((layer) => !hashes.has(layer))
  if (missing) throw notAnImage(`no layer has the digest ${missing}. If its layers are in zstd, build it with gzip`)
  let sizeBytes = 0
  for (const layer of layers) sizeBytes += (await blobs.size(layer)) ?? 0
  return eventStream<ImageUploadEvent>(env, disconnected, async (emit, signal) => {
    if (needsPush(authorizer))
      await blobs.holding([hash, ...layers], () => sendToPeer(parts, hash, layers, emit, signal))
    await grantUpload(parts, scope, [...layers, hash])
    await emit({ type: 'stored', hash, layers: layers.length, sizeBytes })
  })
}

async function sendToPeer(
  parts: UploadParts,
  config: string,
  layers: string[],
  emit: Emit<ImageUploadEvent>,
  signal: AbortSignal,
): Promise<void> {
  const { env, blobs } = parts
  for (let pass = 0; pass < mostPasses; pass++) {
    const startMs = env.clock.now()
    for (const [index, hash] of layers.entries()) {
      const about = { layer: index + 1, layers: layers.length, sizeBytes: (await blobs.size(hash)) ?? 0 }
      await pushToPeer(parts, hash, (event) => emit({ ...event, ...about }), signal)
    }
    await pushToPeer(parts, config, async () => {}, signal)
    if (env.clock.now() - startMs < askAgainMs) return
  }
}
