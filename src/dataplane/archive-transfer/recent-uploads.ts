import type { Quotas } from '../../catalog/quotas.ts'
import { limits } from '../../model/limits.ts'
import type { Member } from '../../model/node.ts'
import { Cache } from '../../util/cache.ts'
import { Emitter } from '../../util/emitter.ts'
import { BerthError } from '../../util/errors.ts'
import { lowest } from '../../util/hash.ts'
import { LazyMap } from '../../util/lazy-map.ts'
import { formatBytes } from '../../util/quantity.ts'
import type { BlobStore } from '../archive/blob-store.ts'

interface Upload {
  hash: string
  sizeBytes: number
  /** If not, it broke off, and what had come is kept for the next try. */
  isFinished: boolean
}

interface StorageLimit {
  prefix: string
  storage: number
}

const keyOf = (hash: string, isFinished: boolean): string => (isFinished ? hash : `part of ${hash}`)

/**
 * An upload is kept for a while before any workload names it, and so before a quota counts it. Of a scope's uploads only
 * the newest are kept so, up to its quota of storage. Older ones are dropped rather than newer ones refused, so that
 * uploads which were never used do not stand in the way of one that fits.
 */
export class RecentUploads {
  /** Some blob is no longer kept unless it is named. */
  readonly expired = new Emitter()
  /** Oldest first. */
  private readonly byScope = new LazyMap<string, Map<string, Upload>>(() => new Map())
  private readonly dropped = new Cache<string, true>(limits.recentUploads)

  constructor(private readonly parts: { quotas: Pick<Quotas, 'covering'>; blobs: BlobStore }) {}

  wasDropped(hash: string): boolean {
    return this.dropped.get(hash) ?? false
  }

  /** Throws if no workload of the scope could name an upload of this size. */
  requireFit({ scope = '' }: Pick<Member, 'scope'>, sizeBytes: number): void {
    const limit = this.limitOf(scope)
    if (limit && sizeBytes > limit.storage) throw tooLarge(limit, sizeBytes)
  }

  /** For a blob that has been stored, after the `others` of its image. Throws as `requireFit` does. */
  async note(
    { scope = '' }: Pick<Member, 'scope'>,
    hash: string,
    others: ReadonlySet<string> = new Set(),
  ): Promise<void> {
    const limit = this.limitOf(scope)
    if (!limit) return
    const upload = { hash, sizeBytes: (await this.parts.blobs.size(hash)) ?? 0, isFinished: true }
    const recent = this.byScope.of(scope)
    recent.delete(keyOf(hash, false))
    const uploadBytes = [...others].reduce(
      (sum, other) => sum + (other === hash ? 0 : (recent.get(other)?.sizeBytes ?? 0)),
      upload.sizeBytes,
    )
    if (uploadBytes > limit.storage) {
      await this.expire(scope, [upload])
      throw tooLarge(limit, uploadBytes)
    }
    this.dropped.delete(hash)
    await this.add(scope, limit, upload)
  }

  /** For a transfer that has failed with `sizeBytes` of the blob here. */
  async noteUnfinished({ scope = '' }: Pick<Member, 'scope'>, hash: string, sizeBytes: number): Promise<void> {
    const limit = this.limitOf(scope)
    if (!limit) return
    // A later try that fails at once leaves what an earlier one got.
    const earlierBytes = this.byScope.of(scope).get(keyOf(hash, false))?.sizeBytes ?? 0
    const upload = { hash, sizeBytes: Math.max(sizeBytes, earlierBytes), isFinished: false }
    await (upload.sizeBytes > limit.storage ? this.expire(scope, [upload]) : this.add(scope, limit, upload))
  }

  private limitOf(scope: string): StorageLimit | undefined {
    const limited = this.parts.quotas
      .covering(scope)
      .flatMap(({ prefix, limits: { storage } }) => (storage === undefined ? [] : [{ prefix, storage }]))
    return lowest(limited, ({ storage }) => [storage])
  }

  private add(scope: string, { storage }: StorageLimit, upload: Upload): Promise<void> {
    const recent = this.byScope.of(scope)
    const key = keyOf(upload.hash, upload.isFinished)
    recent.delete(key)
    recent.set(key, upload)
    let totalBytes = [...recent.values()].reduce((sum, { sizeBytes }) => sum + sizeBytes, 0)
    const dropped: Upload[] = []
    for (const [oldestKey, oldest] of recent) {
      if (totalBytes <= storage && recent.size <= limits.recentUploads) break
      recent.delete(oldestKey)
      totalBytes -= oldest.sizeBytes
      dropped.push(oldest)
    }
    return this.expire(scope, dropped)
  }

  /** The hash of an unfinished upload is only a claim, so the blob of that name, which may be another's, is left alone. */
  private async expire(scope: string, uploads: Upload[]): Promise<void> {
    const { blobs } = this.parts
    for (const { hash, isFinished } of uploads) {
      if (isFinished) this.dropped.set(hash, true)
      await (isFinished ? blobs.expire(hash) : blobs.expireUnfinished(hash, scope))
    }
    if (uploads.length > 0) this.expired.emit()
  }
}

function tooLarge({ prefix, storage }: StorageLimit, sizeBytes: number): BerthError {
  const allows = `the quota "${prefix}" allows ${formatBytes(storage)} of storage`
  return new BerthError(
    'forbidden',
    `${allows}, and this upload has at least ${formatBytes(sizeBytes)}. Send less, or have it raised`,
  )
}
