import type { Catalog } from '../../catalog/catalog.ts'
import type { Blobs } from '../../catalog/storage-ledger.ts'
import type { StoredBytes } from '../../catalog/stored-bytes.ts'
import type { Links } from '../../mesh/links.ts'
import type { Roster } from '../../mesh/roster.ts'
import type { NodeId } from '../../model/node.ts'
import { mapAtOnce } from '../../util/at-once.ts'
import type { Environment } from '../../util/environment.ts'
import { BerthError } from '../../util/errors.ts'
import { Task } from '../../util/task.ts'
import type { BlobStore } from '../archive/blob-store.ts'
import { layersOf } from '../images/config.ts'
import type { ArchiveFetcher } from './fetcher.ts'
import type { RecentUploads } from './recent-uploads.ts'

export interface ArchiveReplicatorParts {
  env: Environment
  roster: Roster
  links: Links
  catalog: Catalog
  blobs: BlobStore
  recentUploads: RecentUploads
  /** A peer has one. */
  controller: { storedBytes: StoredBytes } | undefined
}

const downloadsAtOnce = 4

/** Has a peer keep a copy of every workload's files and pushed image, so that they outlast the node that they were uploaded on. */
export function replicateArchives(parts: ArchiveReplicatorParts, fetcher: Pick<ArchiveFetcher, 'fetch'>): void {
  const { env, roster, links, catalog, blobs } = parts
  if (!parts.controller) return
  const { storedBytes } = parts.controller
  storedBytes.blobsOf = async (archive) => {
    const sizes: Blobs = new Map()
    for (const hash of [archive, ...(await layersOf(blobs, archive))]) sizes.set(hash, await blobs.size(hash))
    return sizes
  }
  catalog.files.isHeld = async (archive) => {
    const hashes = [archive, ...(await layersOf(blobs, archive))]
    return !(await Promise.all(hashes.map((hash) => blobs.has(hash)))).includes(false)
  }
  storedBytes.wasDropped = (hash) => parts.recentUploads.wasDropped(hash)
  void storedBytes.measure()
  const fetchMissing = async (): Promise<void> => {
    const archives = await catalog.files.all()
    const failures: unknown[] = []
    const copy = async (hash: string, archive: { hash: string; origin: NodeId }): Promise<void> => {
      if (await blobs.has(hash)) return
      // Past a quota it takes only what another peer has already.
      const origin = storedBytes.hasRoomFor(archive.hash) ? archive.origin : roster.thisNode.id
      await fetcher
        .fetch({ hash, origin }, new AbortController().signal)
        .catch((error: unknown) => failures.push(error))
      await storedBytes.measure()
    }
    await mapAtOnce(archives.toReversed(), downloadsAtOnce, async (archive) => {
      await copy(archive.hash, archive)
      for (const layer of await layersOf(blobs, archive.hash)) await copy(layer, archive)
    })
    if (failures.length > 0) throw failures.find((error) => !(error instanceof BerthError)) ?? failures[0]
  }
  const task = new Task(env, 'copying files', fetchMissing, { firstMs: 1000, capMs: 60_000 })
  catalog.files.changed.on(() => void task.wake())
  blobs.lost.on(() => void task.wake())
  links.up.on((node) => roster.member(node)?.role !== 'worker' && void task.wake())
  void task.wake()
}
