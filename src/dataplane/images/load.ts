import { createHash } from 'node:crypto'
import type { LayerProgress } from '../../host/images.ts'
import type { Image } from '../../host/runtime.ts'
import type { Roster } from '../../mesh/roster.ts'
import { describeWrongPlatform, runsOn } from '../../model/image.ts'
import type { Spec } from '../../model/spec.ts'
import type { ImageCache } from '../../supervisor/images/cache.ts'
import { architecture } from '../../system/architecture.ts'
import { BerthError } from '../../util/errors.ts'
import { signerOf } from '../../wire/signing.ts'
import type { BlobStore } from '../archive/blob-store.ts'
import type { ArchiveFetcher } from '../archive-transfer/fetcher.ts'
import { readConfig } from './config.ts'
import { type SavedFile, writeSavedImage } from './saved-image.ts'

export interface LoadParts {
  roster: Roster
  blobs: BlobStore
  runtime: { images: Pick<ImageCache, 'load'> }
}

/**
 * Fetches the layers that this host lacks, and gives the image to the engine. They are fetched even if the engine has
 * the image, so that knowing the id of someone's private image is not enough to run it.
 */
export async function loadImage(
  { roster, blobs, runtime }: LoadParts,
  fetcher: Pick<ArchiveFetcher, 'fetch'>,
  { image: name = '', push }: Spec,
  signal: AbortSignal,
  version: Uint8Array,
  onProgress?: LayerProgress,
): Promise<Image> {
  const hash = String(push)
  const source = { version, origin: signerOf(version) }
  await fetcher.fetch({ hash, ...source }, signal)
  const config = await readConfig(blobs, hash)
  if (!config) throw new BerthError('invalid', `${hash} is not an image. Write "push: true", and apply it again`)
  if (!runsOn(config, architecture))
    throw new BerthError('invalid', describeWrongPlatform(name, config, roster.thisNode.name, architecture))
  const layers = config.rootfs.diff_ids
  return blobs.holding([hash, ...layers], async () => {
    for (const [index, layer] of layers.entries()) {
      await fetcher.fetch({ hash: layer, ...source }, signal, (...bytes) =>
        onProgress?.(index + 1, layers.length, ...bytes),
      )
    }
    const archive = (): AsyncIterable<Buffer> => writeSavedImage(hash, layers, (blob) => openChecked(blobs, blob))
    return runtime.images.load({ name, hash, layers, archive }, signal)
  })
}

/** One that has been damaged on this disk is deleted, so that the next try fetches it again. */
async function openChecked(blobs: BlobStore, hash: string): Promise<SavedFile> {
  async function* content(): AsyncGenerator<Buffer> {
    const digest = createHash('sha256')
    for await (const chunk of await blobs.read(hash)) {
      digest.update(chunk)
      yield chunk
    }
    if (`sha256:${digest.digest('hex')}` === hash) return
    await blobs.remove(hash)
    throw new BerthError('damaged', `this host's copy of the layer ${hash} does not match its digest, and was deleted`)
  }
  return { sizeBytes: (await blobs.size(hash)) ?? 0, content: content() }
}
