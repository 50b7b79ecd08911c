import { createHash } from 'node:crypto'
import type { FileHandle } from 'node:fs/promises'
import { limits } from '../../model/limits.ts'
import { BerthError } from '../../util/errors.ts'
import type { BlobFolder } from './blob-folder.ts'
import { type BlobName, scopeIdOf } from './blob-names.ts'
import { type Chunk, encodeChunks, isContentOf, type Manifest, sizeOf } from './manifest.ts'
import { overlapped } from './overlap.ts'

/** What a sender says that a blob is made of. Nothing of it is trusted until the whole matches the hash. */
export interface Claim {
  hash: string
  manifest: Manifest
  /** The sender's. */
  scope: string | undefined
}

/** Puts one blob together from the chunks that are here and those that a sender adds. The chunks that it got are kept for the next try. */
export class Assembly {
  /** How much of the blob is here, with all the places of a chunk that repeats. */
  storedBytes: number
  /** By hash, each with the bytes of the blob that it makes up. */
  private readonly lacking: Map<string, { chunk: Chunk; shareBytes: number }> = new Map()

  private constructor(
    private readonly folder: BlobFolder,
    private readonly claim: Claim,
    private readonly received: FileHandle,
    present: Set<string>,
  ) {
    this.storedBytes = sizeOf(claim.manifest.filter(({ hex }) => present.has(hex)))
    for (const chunk of claim.manifest.filter(({ hex }) => !present.has(hex))) {
      this.lacking.set(chunk.hex, {
        chunk,
        shareBytes: (this.lacking.get(chunk.hex)?.shareBytes ?? 0) + chunk.sizeBytes,
      })
    }
  }

  static async run<T>(folder: BlobFolder, claim: Claim, work: (assembly: Assembly) => Promise<T>): Promise<T> {
    const path = folder.path(receivedOf(claim))
    const pin = folder.chunks.pin()
    try {
      await pin.add(claim.manifest)
      const present = await findPresent(folder, claim)
      const received = await folder.locked(() => folder.open(path, 'w'))
      try {
        await folder.orFailure(received.writeFile(encodeChunks(present)))
        return await work(new Assembly(folder, claim, received, new Set(present.map(({ hex }) => hex))))
      } finally {
        await folder.orFailure(received.close())
      }
    } finally {
      pin.release()
    }
  }

  /** In the order of their first places. */
  get missing(): Chunk[] {
    return [...this.lacking.values()].map(({ chunk }) => chunk)
  }

  /** Stores each as it comes. One that does not match its hash fails with `damaged`. */
  async add(arriving: AsyncIterable<[Chunk, Buffer]>): Promise<void> {
    const { folder } = this
    const store = async ([chunk, bytes]: [Chunk, Buffer]): Promise<void> => {
      if (!isContentOf(chunk, bytes)) throw mismatch(this.claim.hash)
      const entry = this.lacking.get(chunk.hex)
      if (!entry) return
      this.lacking.delete(chunk.hex)
      this.storedBytes += entry.shareBytes
      await folder.chunks.put(chunk, bytes)
      await folder.orFailure(this.received.write(encodeChunks([chunk])))
    }
    for await (const _stored of overlapped(arriving, store));
  }

  /**
   * Checks the whole, and makes it a blob. It resolves with false if chunks are missing, or were damaged here: begin
   * again to get them. It fails with `damaged` if the claim is false. `sentBy` adds the ids of scopes that have sent it.
   */
  async commit(sentBy: readonly string[] = []): Promise<boolean> {
    const { folder, claim } = this
    const { hash, manifest } = claim
    if (this.lacking.size > 0) return false
    const digest = createHash('sha256')
    let isComplete = true
    for await (const bytes of overlapped(manifest, (chunk) => folder.chunks.read(chunk).then(sizedAs(chunk)))) {
      if (bytes) digest.update(bytes)
      else isComplete = false
    }
    const matches = isComplete && `sha256:${digest.digest('hex')}` === hash
    if (!matches && !(await this.areChunksSound())) return false
    const { scopeId } = receivedOf(claim)
    if (matches) await folder.publish(hash, manifest, scopeId ? [scopeId] : sentBy)
    await folder.delete(receivedOf(claim))
    if (!matches) throw mismatch(hash)
    return true
  }

  /** It reads them all, so that every damaged one is deleted. */
  private async areChunksSound(): Promise<boolean> {
    let areSound = true
    for await (const bytes of overlapped(this.claim.manifest, (chunk) => this.folder.chunks.readChecked(chunk))) {
      areSound &&= bytes !== undefined
    }
    return areSound
  }
}

function sizedAs({ sizeBytes }: Chunk): (bytes: Buffer | undefined) => Buffer | undefined {
  return (bytes) => (bytes?.length === sizeBytes ? bytes : undefined)
}

function mismatch(hash: string): BerthError {
  return new BerthError('damaged', `What was sent as ${hash} does not match its hash. Send it again.`)
}

function receivedOf({ hash, scope }: Claim): BlobName {
  return { hash, kind: 'received', scopeId: scopeIdOf(scope) }
}

/** A scope is spared only what it has sent itself. Otherwise it could ask whether another has some content, or take it. */
export async function findPresent(folder: BlobFolder, { manifest, scope }: Claim): Promise<Chunk[]> {
  const scopeId = scopeIdOf(scope)
  const allowed = scopeId ? await chunksSentBy(folder, scopeId) : undefined
  const distinct = new Map(manifest.map((chunk) => [chunk.hex, chunk]))
  const candidates = [...distinct.values()].filter(({ hex }) => allowed?.has(hex) ?? true)
  const present: Chunk[] = []
  for await (const chunk of overlapped(candidates, async (chunk) => (await folder.chunks.has(chunk)) && chunk)) {
    if (chunk) present.push(chunk)
  }
  return present
}

/** Those of its latest transfers, whole or not. */
async function chunksSentBy(folder: BlobFolder, scopeId: string): Promise<Set<string>> {
  const names = await folder.list()
  const chunked = new Set(names.filter(({ kind }) => kind === 'manifest').map(({ hash }) => hash))
  const lists: { name: BlobName; atMs: number }[] = []
  for (const name of names.filter((name) => name.scopeId === scopeId)) {
    const { hash, kind } = name
    if (kind !== 'received' && !(kind === 'sent' && chunked.has(hash))) continue
    const atMs = (await folder.stat(name))?.mtimeMs ?? 0
    lists.push({ name: kind === 'sent' ? { hash, kind: 'manifest' } : name, atMs })
  }
  const sent = new Set<string>()
  let count = 0
  for (const { name } of lists.sort((a, b) => b.atMs - a.atMs)) {
    if (count >= limits.scopeChunks) break
    const chunks = await folder.chunksIn(name)
    for (const { hex } of chunks) sent.add(hex)
    count += chunks.length
  }
  return sent
}
