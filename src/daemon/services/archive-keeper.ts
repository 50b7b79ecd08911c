import type { Cancel } from '../../model/clock.ts'
import { attempt, every } from '../../model/environment.ts'
import { BerthError } from '../../model/errors.ts'
import { Worker } from '../../model/worker.ts'
import { type Archives, filesOf } from './archives.ts'
import type { Want } from './download.ts'
import type { ServiceParts } from './parts.ts'

/** An archive is uploaded or fetched before anything names it. */
const graceMs = 60 * 60_000
const sweepEveryMs = 10 * 60_000
/** A sweep waits this long after a change, so that a burst of changes causes one. */
const sweepSoonMs = 1000
const copiesAtOnce = 4

/** Has a peer keep a copy of every workload's files, and deletes the archives that nothing here needs. */
export class ArchiveKeeper {
  /** On a peer: what each workload that has files names, by uid. */
  private readonly named = new Map<string, Want[]>()
  private readonly copier: Worker
  private readonly loaded: Promise<void>
  private sweepTimer: Cancel | undefined

  constructor(
    private readonly parts: ServiceParts,
    private readonly archives: Archives,
  ) {
    const { env, mesh, node } = parts
    this.copier = new Worker(env, 'copying files', () => this.copy(), { firstMs: 1000, capMs: 60_000 })
    this.loaded = mesh.self.role === 'peer' ? this.watchCatalog() : Promise.resolve()
    node.host?.instances.retired.on((tx) => tx.after(() => this.sweepSoon()))
    every(env, sweepEveryMs, 'sweeping files', () => this.sweep())
    attempt(env, 'sweeping files', () => this.sweep())
  }

  private async watchCatalog(): Promise<void> {
    const { catalog, links, roster } = this.parts.mesh
    catalog.changed.on((uid) => this.review(uid))
    links.up.on((node) => roster.member(node)?.role !== 'worker' && void this.copier.wake())
    for (const { uid } of await catalog.all()) this.review(uid)
  }

  private review(uid: string): void {
    const workload = this.parts.mesh.catalog.get(uid)
    const wants = workload ? filesOf(workload.version).map((hash) => ({ hash, origin: workload.signer })) : []
    const hashesOf = (list: Want[] = []): string => list.map(({ hash }) => hash).join()
    if (hashesOf(wants) === hashesOf(this.named.get(uid))) return
    if (wants.length > 0) this.named.set(uid, wants)
    else this.named.delete(uid)
    void this.copier.wake()
    this.sweepSoon()
  }

  private async copy(): Promise<void> {
    const queue = [...this.named.values()].flat()
    const failures: unknown[] = []
    const work = async (): Promise<void> => {
      for (let want = queue.pop(); want; want = queue.pop()) {
        if (await this.parts.blobs.has(want.hash)) continue
        await this.archives.fetch(want, new AbortController().signal).catch((error: unknown) => failures.push(error))
      }
    }
    await Promise.all(Array.from({ length: copiesAtOnce }, work))
    if (failures.length > 0) throw failures.find((error) => !(error instanceof BerthError)) ?? failures[0]
  }

  private sweepSoon(): void {
    const { env } = this.parts
    this.sweepTimer ??= env.clock.after(sweepSoonMs, () => {
      this.sweepTimer = undefined
      attempt(env, 'sweeping files', () => this.sweep())
    })
  }

  private async sweep(): Promise<void> {
    const { node, blobs, mesh } = this.parts
    await this.loaded
    // A deletion that is lost in a crash must find its files still there.
    await mesh.store.synced()
    const keep = new Set([...this.named.values()].flat().map(({ hash }) => hash))
    for (const { id } of node.host?.instances.live() ?? []) {
      const files = node.host?.assignment(id)?.template.spec.files
      if (files) keep.add(files)
    }
    await blobs.sweep((hash) => keep.has(hash) || this.archives.isFetching(hash), graceMs)
  }
}
