import type { Catalog } from '../../catalog/catalog.ts'
import type { Caller } from '../../mesh/caller.ts'
import type { Directory } from '../../mesh/directory.ts'
import type { Presence } from '../../mesh/presence.ts'
import type { Roster } from '../../mesh/roster.ts'
import type { Server } from '../../mesh/server.ts'
import { timing } from '../../model/limits.ts'
import { within } from '../../util/clock.ts'
import { type Environment, every } from '../../util/environment.ts'
import { noteUpload } from '../../wire/streams.ts'
import type { BlobStore } from '../archive/blob-store.ts'
import { layersOf } from '../images/config.ts'

// A scope may name an archive once it has shown that it has the bytes. Two scopes may well have the same.

export interface UploadProofParts {
  env: Environment
  roster: Roster
  presence: Presence
  directory: Directory
  catalog: Catalog
  caller: Caller
  server: Server
  blobs: BlobStore
}

const sweepEveryMs = 60 * 60_000
const graceMs = 24 * sweepEveryMs

/** An image's configuration brings its layers with it, so it counts only after all of them. */
export async function grantUpload(parts: UploadProofParts, scope: string | undefined, hashes: string[]): Promise<void> {
  if (!scope) return
  const { uploads } = parts.catalog
  const granted: string[] = []
  for (const hash of hashes) {
    if (!(await layersOf(parts.blobs, hash)).every((layer) => uploads.has(layer, scope))) continue
    uploads.note(hash, scope)
    granted.push(hash)
  }
  await tellPeers(parts, scope, granted)
}

/** So that each peer accepts a spec of the client's that names them. One that misses this gets the spec from this peer. */
async function tellPeers(parts: UploadProofParts, scope: string, hashes: string[]): Promise<void> {
  const { env, roster, presence, directory, caller } = parts
  if (roster.thisNode.role !== 'peer') return
  const calls = roster.peers
    .filter(({ id }) => id !== roster.thisNode.id && presence.isOnline(id))
    .filter(({ id }) => directory.facts(id)?.features?.includes('authors'))
    .map(({ id }) => caller.call(id, noteUpload, { scope, hashes }))
  await within(env.clock, timing.hostAnswerMs, Promise.allSettled(calls))
}

export function keepUploadProofs({ env, server, catalog, blobs }: UploadProofParts): void {
  server.serve(noteUpload, ({ body: { scope, hashes } }) => {
    for (const hash of hashes) catalog.uploads.note(hash, scope)
    return {}
  })
  every(env, sweepEveryMs, 'forgetting uploads', async () => {
    const named = new Set((await catalog.files.all()).map(({ hash }) => hash))
    await catalog.uploads.sweep(async (hash) => named.has(hash) || blobs.has(hash), graceMs)
  })
}
