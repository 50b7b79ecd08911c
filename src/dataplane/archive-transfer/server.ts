import type { Duplex } from 'node:stream'
import type { Catalog } from '../../catalog/catalog.ts'
import { filesOf, pushedImagesOf } from '../../catalog/named-files.ts'
import { openWorkload } from '../../host/assignment.ts'
import type { Records } from '../../mesh/records.ts'
import type { Roster } from '../../mesh/roster.ts'
import type { Streams } from '../../mesh/streams.ts'
import { limits } from '../../model/limits.ts'
import { type Member, mayUse, type NodeId } from '../../model/node.ts'
import { BerthError } from '../../util/errors.ts'
import { LazyMap } from '../../util/lazy-map.ts'
import { openArchive } from '../../wire/streams.ts'
import type { BlobStore } from '../archive/blob-store.ts'
import { layersOf } from '../images/config.ts'
import { TransferWriter } from '../transfer-writer.ts'
import { offerChunks } from './chunks.ts'
import type { ArchiveFetcher } from './fetcher.ts'

export interface ArchiveServerParts {
  roster: Roster
  records: Records
  catalog: Catalog
  streams: Streams
  blobs: BlobStore
}

/** Serves this node's archives to other hosts. */
export function serveArchives(parts: ArchiveServerParts, fetcher: Pick<ArchiveFetcher, 'progressOf'>): void {
  const { blobs, streams } = parts
  const open = new LazyMap<NodeId, Set<Duplex>>(() => new Set())
  streams.serve(openArchive, async ({ from, body }) => {
    const { hash, offset, version, compress, orProgress } = body
    if (from.role !== 'peer') await requireNamed(parts, from, hash, version)
    // Taken first: a download that ends in between has put the archive there.
    const fetching = orProgress ? fetcher.progressOf(hash) : undefined
    const sizeBytes = await blobs.size(hash)
    if (sizeBytes === undefined) {
      if (!fetching) throw new BerthError('not-found', 'it does not have them')
      return { answer: { sizeBytes: 0, fetching }, carry: async (stream) => void stream.end() }
    }
    const sendBytes = async (stream: Duplex): Promise<void> => {
      const writer = new TransferWriter(stream, compress ?? false)
      for await (const chunk of await blobs.read(hash, offset)) await writer.write(chunk)
      await writer.end()
    }
    const answer = { sizeBytes, compressed: compress }
    if (sizeBytes <= limits.maxChunkBytes) return { answer, carry: sendBytes }
    // Each holds a manifest in memory.
    const own = open.of(from.id)
    if (own.size >= limits.chunkStreamsPerMember)
      throw new BerthError('busy', 'it is sending this node too many archives')
    const manifest = body.chunks ? await blobs.manifest(hash) : undefined
    const offer = manifest && offerChunks(blobs, manifest, body)
    const sentBy =
      offer && from.role === 'peer' ? (await blobs.sentBy(hash)).slice(0, limits.archiveSenders) : undefined
    const carry = async (stream: Duplex): Promise<void> => {
      if (own.size >= limits.chunkStreamsPerMember) return void stream.destroy()
      own.add(stream)
      await (offer?.carry ?? sendBytes)(stream).finally(() => own.delete(stream))
    }
    return { answer: { ...answer, manifest: offer?.digest, sentBy }, carry }
  })
}

/** A signed workload reaches a worker only with a `place` or a `prefetch`, and it cannot sign one itself. */
async function requireNamed(
  parts: ArchiveServerParts,
  from: Member,
  hash: string,
  version: Uint8Array | undefined,
): Promise<void> {
  const workload = version && openWorkload(parts, version)
  const author = workload && parts.roster.known(workload.signer)
  const refusal = new BerthError('forbidden', `${from.name} was sent no workload that has these files`)
  if (!author || !mayUse(author, workload.name) || parts.catalog.isGone(workload.uid)) throw refusal
  if (filesOf(workload.version).includes(hash)) return
  let lacksImage = false
  for (const image of pushedImagesOf(workload.version)) {
    if (!(await parts.blobs.has(image))) lacksImage = true
    else if ((await layersOf(parts.blobs, image)).includes(hash)) return
  }
  // It may be a layer of an image whose configuration has yet to arrive here, and then the worker should ask again.
  throw lacksImage ? new BerthError('not-found', 'it does not have them') : refusal
}
