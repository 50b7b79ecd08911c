import type { Catalog } from '../../catalog/catalog.ts'
import type { Host } from '../../host/host.ts'
import type { Roster } from '../../mesh/roster.ts'
import { archivesOf } from '../../model/template.ts'
import type { Store } from '../../store/store.ts'
import type { Cancel } from '../../util/clock.ts'
import type { Environment } from '../../util/environment.ts'
import { every, inBackground } from '../../util/environment.ts'
import type { BlobStore } from '../archive/blob-store.ts'
import { layersOf } from '../images/config.ts'
import type { ArchiveFetcher } from './fetcher.ts'

export interface ArchiveCollectorParts {
  env: Environment
  store: Store
  roster: Roster
  catalog: Catalog
  blobs: BlobStore
  /** A client has none. */
  host: Host | undefined
}

/** An archive is uploaded or fetched before anything names it. */
const graceMs = 60 * 60_000
const sweepEveryMs = 10 * 60_000
/** A sweep waits this long after a change, so that a burst of changes causes one. */
const sweepSoonMs = 1000

/** Deletes the archives that nothing here needs. */
export class ArchiveCollector {
  /** The archives of each instance that was live at the last sweep. */
  private inUse = new Map<string, string[]>()
  private sweepTimer: Cancel | undefined

  constructor(
    private readonly parts: ArchiveCollectorParts,
    private readonly fetcher: Pick<ArchiveFetcher, 'progressOf'>,
  ) {
    const { env, roster, catalog, host } = parts
    if (roster.thisNode.role === 'peer') catalog.files.changed.on(() => this.sweepSoon())
    host?.instances.retired.on((tx) => tx.after(() => this.sweepSoon()))
    every(env, sweepEveryMs, 'sweeping files', () => this.sweep())
    inBackground(env, 'sweeping files', () => this.sweep())
  }

  sweepSoon(): void {
    const { env } = this.parts
    this.sweepTimer ??= env.clock.after(sweepSoonMs, () => {
      this.sweepTimer = undefined
      inBackground(env, 'sweeping files', () => this.sweep())
    })
  }

  private async sweep(): Promise<void> {
    const { blobs, store, roster, catalog, host } = this.parts
    // A deletion that is lost in a crash must find its files still there.
    await store.synced()
    const named = roster.thisNode.role === 'peer' ? await catalog.files.all() : []
    const filesOf = (id: string): string[] => {
      const spec = this.inUse.has(id) ? undefined : host?.assignment(id)?.template.spec
      return spec ? archivesOf(spec) : (this.inUse.get(id) ?? [])
    }
    this.inUse = new Map(host?.instances.live().map(({ id }) => [id, filesOf(id)]))
    const keep = new Set([...named.map(({ hash }) => hash), ...[...this.inUse.values()].flat()])
    for (const hash of [...keep]) for (const layer of await layersOf(blobs, hash)) keep.add(layer)
    await blobs.sweep((hash) => keep.has(hash) || this.fetcher.progressOf(hash) !== undefined, graceMs)
  }
}
