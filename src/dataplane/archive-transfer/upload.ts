import { timing } from '../../model/limits.ts'
import { type Member, type NodeId, requireUse } from '../../model/node.ts'
import type { UploadEvent } from '../../model/transfers.ts'
import type { Authorizer } from '../../requests/authorizer.ts'
import { pause } from '../../util/clock.ts'
import { BerthError, hasCode } from '../../util/errors.ts'
import { lowest } from '../../util/hash.ts'
import { keepArchive } from '../../wire/streams.ts'
import type { Claim } from '../archive/assembly.ts'
import { type ByteSource, type Chunk, readManifest, readSelection, sizeOf } from '../archive/manifest.ts'
import { type Emit, eventStream } from '../event-stream.ts'
import { TransferReader } from '../transfer-reader.ts'
import { isTransient } from '../transient.ts'
import type { RecentUploads } from './recent-uploads.ts'
import { grantUpload, type UploadProofParts } from './upload-proofs.ts'

export interface UploadParts extends UploadProofParts {
  authorizer: Authorizer
  recentUploads: RecentUploads
}

type Bytes = AsyncIterable<Uint8Array>

/** How long a peer holds back its answer. */
export const answerMs = timing.hostAnswerMs / 4
const maxPollPauseMs = 4000
/** How long an upload waits for a first answer, and for its peer before it turns to another. */
export const silentPeerMs = 15_000

/** Stores an archive. On a client it then has a peer fetch it, so that the client may leave. */
export async function upload(
  parts: UploadParts,
  bytes: Bytes,
  disconnected: AbortSignal,
): Promise<AsyncIterable<UploadEvent>> {
  return finishUpload(parts, await parts.blobs.add(bytes, uploaderScope(parts)), disconnected)
}

/** `bytes` are a manifest. Resolves with the places in it of the chunks that must be sent. */
export async function missingChunks(parts: UploadParts, hash: string, bytes: Bytes): Promise<number[]> {
  const claim = await readClaim(parts, hash, bodyReader(bytes))
  const missing = new Set(await parts.blobs.missing(claim))
  return claim.manifest.flatMap((chunk, index) => (missing.has(chunk) ? index : []))
}

/** As `upload`, where `bytes` are a manifest, a selection of its chunks, and those chunks. */
export async function uploadChunks(
  parts: UploadParts,
  hash: string,
  bytes: Bytes,
  disconnected: AbortSignal,
): Promise<AsyncIterable<UploadEvent>> {
  const body = bodyReader(bytes)
  const claim = await readClaim(parts, hash, body)
  const selected = await readSelection(claim.manifest, body)
  async function* arriving(): AsyncGenerator<[Chunk, Buffer]> {
    for (const chunk of selected) yield [chunk, await body.exactly(chunk.sizeBytes)]
  }
  let storedBytes = 0
  try {
    await parts.blobs.assemble(claim, async (assembly) => {
      await assembly.add(arriving()).finally(() => {
        storedBytes = assembly.storedBytes
      })
      if (await assembly.commit()) return
      throw new BerthError('conflict', `chunks of ${hash} are missing. Ask which, and send those`)
    })
  } catch (error) {
    await parts.recentUploads.noteUnfinished(claim, hash, storedBytes)
    throw hasCode(error, 'damaged') ? new BerthError('invalid', error.message) : error
  }
  return finishUpload(parts, hash, disconnected)
}

/** One that is too large for its quota is refused before any chunk is sent. */
async function readClaim(parts: UploadParts, hash: string, body: ByteSource): Promise<Claim> {
  const scope = uploaderScope(parts)
  const manifest = await readManifest(body)
  parts.recentUploads.requireFit({ scope }, sizeOf(manifest))
  return { hash, manifest, scope }
}

/** Refuses a principal that may not upload. */
export function uploaderScope({ authorizer: { self } }: UploadParts): string | undefined {
  if (self.role !== 'client') requireUse(self, 'files')
  return self.scope
}

function bodyReader(bytes: Bytes): ByteSource {
  const reader = new TransferReader(bytes as AsyncIterable<Buffer>, false)
  const cutShort = (error: unknown): never => {
    throw hasCode(error, 'unreachable')
      ? new BerthError('malformed', 'the request ends too early. Send it again')
      : error
  }
  return { exactly: (sizeBytes) => reader.exactly(sizeBytes).catch(cutShort) }
}

async function finishUpload(
  parts: UploadParts,
  hash: string,
  disconnected: AbortSignal,
): Promise<AsyncIterable<UploadEvent>> {
  await parts.recentUploads.note(parts.authorizer.self, hash)
  return eventStream<UploadEvent>(parts.env, disconnected, async (emit, signal) => {
    if (needsPush(parts.authorizer)) await parts.blobs.holding([hash], () => pushToPeer(parts, hash, emit, signal))
    await grantUpload(parts, parts.authorizer.self.scope, [hash])
    await emit({ type: 'stored', hash })
  })
}

/** A token's holder keeps no copy to send again, so its peer has another keep one too, if another is there. */
export function needsPush({ self, node }: Authorizer): boolean {
  return node.role === 'client' || self.kind === 'token'
}

/** Asks one peer until it has the archive. Another would start from nothing, so it is chosen only after a long silence. */
export async function pushToPeer(
  parts: UploadParts,
  hash: string,
  emit: Emit<Extract<UploadEvent, { type: 'progress' }>>,
  signal: AbortSignal,
): Promise<void> {
  const { env, roster, presence, caller } = parts
  const { clock } = env
  const isSecondCopy = roster.thisNode.role === 'peer'
  const isAway = ({ id }: Member): boolean => presence.isQuiet(id) || !presence.isWritable(id)
  const refused = new Map<NodeId, string>()
  const startMs = clock.now()
  let latest: { peer: NodeId; storedBytes: number; advancedAtMs: number; answeredAtMs: number } | undefined
  const giveUpAtMs = (): number => (latest ? latest.advancedAtMs + timing.transferIdleMs : startMs + silentPeerMs)
  while (!signal.aborted && clock.now() < giveUpAtMs()) {
    const peers = roster.peers.filter(({ id }) => id !== roster.thisNode.id && !refused.has(id))
    if (peers.length === 0 || (isSecondCopy && peers.every(isAway))) break
    const writable = peers.filter(({ id }) => presence.isWritable(id))
    const same = peers.find(({ id }) => id === latest?.peer && clock.now() - latest.answeredAtMs < silentPeerMs)
    const peer = same ?? lowest(writable, ({ id }) => [Number(presence.isQuiet(id))])
    try {
      if (!peer) throw new BerthError('unreachable', 'no peer is online')
      const { done, storedBytes } = (await caller.call(peer.id, keepArchive, { hash })).body
      if (done) return
      const advancedAtMs = latest?.storedBytes === storedBytes ? latest.advancedAtMs : clock.now()
      latest = { peer: peer.id, storedBytes, advancedAtMs, answeredAtMs: clock.now() }
      await emit({ type: 'progress', peer: peer.name, storedBytes })
      // The calls share the link with the archive, so they get rarer as it turns out to be slow.
      await pause(clock, Math.min(maxPollPauseMs, (clock.now() - startMs) / 20), signal)
    } catch (error) {
      if (!(error instanceof BerthError)) throw error
      if (peer && !isTransient(error)) refused.set(peer.id, error.message)
      else await pause(clock, answerMs, signal)
    }
  }
  if (isSecondCopy) return
  const why = [...refused.values()].join('; ') || 'none can be reached. See: berth nodes'
  throw new BerthError('unavailable', `no peer has stored the files: ${why}`)
}
