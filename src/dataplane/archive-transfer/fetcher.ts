import { BerthError } from '../../util/errors.ts'
import type { FetchProgress } from '../../wire/streams.ts'
import { ArchiveDownload, type ArchiveRef, type DownloadParts } from './download.ts'

interface SharedDownload {
  download: ArchiveDownload
  done: Promise<void>
  waiters: number
  giveUp: AbortController
}

/** A scope's upload gets a download of its own, since it must end only when that scope has sent all. */
function keyOf(hash: string, scope: string | undefined): string {
  return scope ? `${hash} ${scope}` : hash
}

/** Fetches the archives that this node lacks. */
export class ArchiveFetcher {
  private readonly downloads = new Map<string, SharedDownload>()

  constructor(private readonly parts: DownloadParts) {}

  /** All who want one archive share one download, which goes on while any of them waits. */
  async fetch(
    archive: ArchiveRef,
    signal: AbortSignal,
    onProgress?: (storedBytes: number, sizeBytes: number) => void,
  ): Promise<void> {
    const { hash, scope } = archive
    const key = keyOf(hash, scope)
    const givenUp = new BerthError('unavailable', `the download of ${hash} was given up`)
    const { blobs } = this.parts
    if ((await blobs.wasSentBy(hash, scope)) && (await blobs.renew(hash))) return
    // One that was given up must have closed its file first.
    while (this.downloads.get(key)?.giveUp.signal.aborted) await this.downloads.get(key)?.done.catch(() => {})
    if (signal.aborted) throw givenUp
    const shared = this.downloads.get(key) ?? this.begin(key, archive)
    const over = new AbortController()
    shared.download.sources.addOrigin(archive.origin)
    const stopListening = onProgress && shared.download.advanced.on(onProgress)
    shared.waiters++
    try {
      await new Promise((resolve, reject) => {
        signal.addEventListener('abort', () => reject(givenUp), { signal: over.signal })
        shared.done.then(resolve, reject)
      })
    } finally {
      over.abort()
      stopListening?.()
      if (--shared.waiters === 0) shared.giveUp.abort()
    }
  }

  /** Undefined unless it is being fetched. */
  progressOf(hash: string, scope?: string): FetchProgress | undefined {
    return this.downloads.get(keyOf(hash, scope))?.download.progress
  }

  close(): void {
    for (const { giveUp } of this.downloads.values()) giveUp.abort()
  }

  private begin(key: string, archive: ArchiveRef): SharedDownload {
    const giveUp = new AbortController()
    const download = new ArchiveDownload(this.parts, archive, giveUp.signal)
    const done = download.run().finally(() => this.downloads.delete(key))
    const shared = { download, done, giveUp, waiters: 0 }
    this.downloads.set(key, shared)
    return shared
  }
}
