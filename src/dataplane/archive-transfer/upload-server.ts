import { limits } from '../../model/limits.ts'
import type { Member, NodeId } from '../../model/node.ts'
import { within } from '../../util/clock.ts'
import { BerthError } from '../../util/errors.ts'
import { LazyMap } from '../../util/lazy-map.ts'
import { keepArchive } from '../../wire/streams.ts'
import type { ArchiveFetcher } from './fetcher.ts'
import { answerMs, silentPeerMs, type UploadParts } from './upload.ts'
import { grantUpload, keepUploadProofs } from './upload-proofs.ts'

/** A peer's side: it fetches the archive from the client, and says how far it is. A scope never learns that it had it. */
export function serveUploads(parts: UploadParts, fetcher: Pick<ArchiveFetcher, 'fetch' | 'progressOf'>): void {
  const { env, server, roster, recentUploads } = parts
  keepUploadProofs(parts)
  const fetching = new LazyMap<NodeId, Map<string, Promise<boolean>>>(() => new Map())
  const keep = async (from: Member, hash: string): Promise<void> => {
    const { id: origin, scope } = from
    let storedBytes = 0
    try {
      await fetcher.fetch({ hash, origin, scope }, new AbortController().signal, (bytes) => {
        storedBytes = Math.max(storedBytes, bytes)
      })
    } catch (error) {
      await recentUploads.noteUnfinished(from, hash, storedBytes)
      throw error
    }
    await recentUploads.note(from, hash)
    await grantUpload(parts, scope, [hash])
  }
  server.serve(keepArchive, async ({ from, body: { hash } }) => {
    if (roster.thisNode.role !== 'peer') throw new BerthError('forbidden', 'only a peer keeps files for others')
    const { scope } = from
    const key = `${hash} ${scope ?? ''}`
    const own = fetching.of(from.id)
    if (!own.has(key) && own.size >= limits.uploadsPerMember) {
      throw new BerthError('busy', 'too many uploads of this node are under way')
    }
    const fetch = own.get(key) ?? keep(from, hash).then(() => true)
    const forget = (): void => void (own.get(key) === fetch && own.delete(key))
    if (!own.has(key)) {
      own.set(key, fetch)
      // A failure is kept for the client's next call, which would otherwise start the download again.
      fetch.then(forget, () => env.clock.after(silentPeerMs, forget))
    }
    const done = await within(env.clock, answerMs, fetch).catch((error: unknown) => {
      forget()
      throw error
    })
    return { done: done ?? false, storedBytes: fetcher.progressOf(hash, scope)?.storedBytes ?? 0 }
  })
}
