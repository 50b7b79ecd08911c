import { createHash } from 'node:crypto'
import { createReadStream } from 'node:fs'
import { open, utimes } from 'node:fs/promises'
import { Readable } from 'node:stream'
import { limits } from '../../model/limits.ts'
import { ifMissing } from '../../system/files.ts'
import { Cache } from '../../util/cache.ts'
import { Emitter } from '../../util/emitter.ts'
import { BerthError } from '../../util/errors.ts'
import { Mutex } from '../../util/mutex.ts'
import { Assembly, type Claim, findPresent } from './assembly.ts'
import { BlobFolder } from './blob-folder.ts'
import { hashOf } from './blob-hash.ts'
import { type BlobName, fileNameOf, scopeIdOf } from './blob-names.ts'
import { collectChunks, sweepBlobs } from './blob-sweep.ts'
import { chunksOf } from './chunker.ts'
import { type Chunk, chunkOf, type Manifest, sizeOf } from './manifest.ts'
import { overlapped } from './overlap.ts'
import { writeChunks } from './write-chunks.ts'

const highWaterMark = 256 * 1024

type Bytes = AsyncIterable<Uint8Array>

/**
 * Blobs named by their `sha256:HEX`, in a folder that one process uses through one `BlobStore`. One that is larger than
 * a chunk is stored as chunks, which blobs share; release 0.1 stored all whole. A `scope` is that of the sender.
 */
export class BlobStore {
  /** A blob has turned out to be damaged, and is gone. */
  readonly lost: Emitter = new Emitter()
  private readonly folder: BlobFolder
  private readonly holds: Set<{ hashes: string[] }> = new Set()
  private readonly sizes: Cache<string, number> = new Cache(4096)
  private readonly collections: Mutex = new Mutex()

  constructor(
    dir: string,
    private readonly maxBytes: number = limits.archiveBytes,
  ) {
    this.folder = new BlobFolder(dir)
  }

  has(hash: string): Promise<boolean> {
    return this.folder.has(hash)
  }

  /** Whether it is here, and that scope has sent all its bytes. With no scope, only whether it is here. */
  async wasSentBy(hash: string, scope: string | undefined): Promise<boolean> {
    const scopeId = scopeIdOf(scope)
    return (!scopeId || (await this.folder.stat({ hash, scopeId, kind: 'sent' })) !== undefined) && this.has(hash)
  }

  /** The ids of the scopes that have sent it, for another peer. */
  async sentBy(hash: string): Promise<string[]> {
    const names = await this.folder.list()
    return names.flatMap((name) => (name.hash === hash && name.kind === 'sent' && name.scopeId) || [])
  }

  /** Whether the blob is here. If so, its modification time is reset, so that sweeps keep it. */
  async renew(hash: string): Promise<boolean> {
    const now = new Date()
    const paths = (['whole', 'manifest'] as const).map((kind) => this.folder.path({ hash, kind }))
    // A disk that cannot be written may still have it.
    await this.folder.locked(() => Promise.allSettled(paths.map((path) => utimes(path, now, now))))
    return this.has(hash)
  }

  /** Lets the next sweep delete the blob, unless that wants to keep it or it is renewed first. */
  expire(hash: string): Promise<void> {
    return this.backdate([
      { hash, kind: 'whole' },
      { hash, kind: 'manifest' },
    ])
  }

  /** As `expire`, for what a transfer from that scope has left. */
  expireUnfinished(hash: string, scope: string): Promise<void> {
    return this.backdate([partialOf(hash, scope), { hash, kind: 'received', scopeId: scopeIdOf(scope) }])
  }

  /** Keeps sweeps from these blobs, and from their downloads, during work that may outlast any grace. */
  async holding<T>(hashes: string[], work: () => Promise<T>): Promise<T> {
    const hold = { hashes }
    this.holds.add(hold)
    try {
      return await work()
    } finally {
      for (const hash of hashes) await this.renew(hash).catch(() => {})
      this.holds.delete(hold)
    }
  }

  /** Deletes a blob that has turned out to be damaged, so that it is fetched again. */
  async remove(hash: string): Promise<void> {
    for (const kind of ['whole', 'manifest'] as const)
      await this.folder.locked(() => this.folder.delete({ hash, kind }))
    this.lost.emit()
  }

  /** All its bytes, whatever it shares with others. */
  async size(hash: string): Promise<number | undefined> {
    const whole = await this.folder.stat({ hash, kind: 'whole' })
    if (whole || !(await this.folder.stat({ hash, kind: 'manifest' }))) return whole?.size
    const known = this.sizes.get(hash)
    const manifest = known === undefined ? await this.manifest(hash) : undefined
    return manifest ? this.sizes.set(hash, sizeOf(manifest)) : known
  }

  /** Undefined unless it is here as chunks. */
  manifest(hash: string): Promise<Manifest | undefined> {
    return this.folder.manifest(hash)
  }

  /** Fails with `not-found` before any byte. The stream must be read to its end, or destroyed. */
  async read(hash: string, offset: number = 0): Promise<Readable> {
    if (!Number.isSafeInteger(offset) || offset < 0) throw new BerthError('invalid', `${offset} is not an offset.`)
    const file = await this.folder.orFailure(open(this.folder.path({ hash, kind: 'whole' }), 'r').catch(ifMissing))
    if (file) return file.createReadStream({ start: offset, highWaterMark })
    const manifest = await this.manifest(hash)
    if (!manifest) throw new BerthError('not-found', `This node does not have the files ${hash}.`)
    let endBytes = 0
    const rest = manifest.filter(({ sizeBytes }) => {
      endBytes += sizeBytes
      return endBytes > offset
    })
    return Readable.from(this.readChunks(hash, rest, offset - (endBytes - sizeOf(rest))), { objectMode: false })
  }

  /** As `read`, but nothing is opened until the first byte is asked for. */
  async *open(hash: string): AsyncGenerator<Buffer> {
    yield* await this.read(hash)
  }

  /** Some chunks of a blob, less the first `skipBytes`. If one is damaged the blob is removed. */
  async *readChunks(hash: string, chunks: readonly Chunk[], skipBytes: number): AsyncGenerator<Buffer> {
    const pin = this.folder.chunks.pin()
    try {
      await pin.add(chunks)
      let start = skipBytes
      const read = async (chunk: Chunk): Promise<Buffer | Chunk> =>
        (await this.folder.chunks.readChecked(chunk)) ?? chunk
      for await (const bytes of overlapped(chunks, read)) {
        if (!Buffer.isBuffer(bytes)) throw await this.lossOf(hash, bytes)
        yield bytes.subarray(start)
        start = 0
      }
    } finally {
      pin.release()
    }
  }

  /** Stores all of `bytes` or nothing, and resolves with the hash once it would survive a power cut. */
  async add(bytes: Bytes, scope?: string): Promise<string> {
    deferErrors(bytes)
    try {
      return await this.store(bytes, scope)
    } catch (error) {
      // At once, since what it wrote may have filled the disk.
      this.folder.mayHaveGarbage = true
      await this.collect().catch(() => {})
      throw error
    }
  }

  /** The chunks that `assemble` would ask for now, in the order of their first places. It writes nothing. */
  async missing(claim: Claim): Promise<Chunk[]> {
    const settled = new Set((await findPresent(this.folder, claim)).map(({ hex }) => hex))
    return claim.manifest.filter(({ hex }) => !settled.has(hex) && settled.add(hex))
  }

  /** Receives a blob as chunks. */
  assemble<T>(claim: Claim, work: (assembly: Assembly) => Promise<T>): Promise<T> {
    const hold = { hashes: [claim.hash] }
    this.holds.add(hold)
    return Assembly.run(this.folder, claim, work).finally(() => this.holds.delete(hold))
  }

  /** How much of a download of plain bytes is here, and so the offset to ask for. */
  async partialSize(hash: string, scope?: string): Promise<number> {
    return (await this.folder.stat(partialOf(hash, scope)))?.size ?? 0
  }

  /** Continues a download at `offset`, which must be its `partialSize`. If `bytes` fails, what came is kept. */
  async append(hash: string, offset: number, bytes: Bytes, scope?: string): Promise<void> {
    const { folder } = this
    deferErrors(bytes)
    await folder.asSoleWriter(fileNameOf(partialOf(hash, scope)), async (path) => {
      const size = await this.partialSize(hash, scope)
      if (size !== offset) throw new BerthError('conflict', `The download of ${hash} is at ${size}, not at ${offset}.`)
      const file = await folder.open(path, 'a')
      const writing = writeChunks(file, this.bounded(bytes, offset), `store files in ${folder.dir}`)
      await writing.finally(() => folder.orFailure(file.close()))
    })
  }

  /** Deletes a download, so that the next begins at 0. */
  async discard(hash: string, scope?: string): Promise<void> {
    const partial = partialOf(hash, scope)
    await this.folder.asSoleWriter(fileNameOf(partial), () => this.folder.delete(partial))
  }

  /** Verifies a download and makes it a blob. One that does not match is deleted, and fails with `damaged`. */
  async commit(hash: string, scope?: string): Promise<void> {
    const { folder } = this
    const partial = partialOf(hash, scope)
    await folder.asSoleWriter(fileNameOf(partial), async (path) => {
      const found = await folder.orFailure(hashOf(createReadStream(path, { highWaterMark })).catch(ifMissing))
      if (found === hash) await folder.orFailure(this.add(createReadStream(path, { highWaterMark }), scope))
      await folder.delete(partial)
      if (await this.wasSentBy(hash, scope)) return
      if (!found) throw new BerthError('not-found', `There is no download of ${hash}.`)
      throw new BerthError('damaged', `The download of ${hash} does not match its hash. Fetch it again.`)
    })
  }

  /** Deletes the blobs and downloads that `keep` does not want and that were last written `olderThanMs` ago or more. */
  async sweep(keep: (hash: string) => boolean, olderThanMs: number): Promise<void> {
    const isHeld = (hash: string): boolean => [...this.holds].some(({ hashes }) => hashes.includes(hash))
    await sweepBlobs(this.folder, { keep, isHeld, olderThanMs })
    await this.collect()
  }

  /** Since the reader got its manifest, the blob may have been sent again with other cuts, and then it is sound. */
  private async lossOf(hash: string, chunk: Chunk): Promise<BerthError> {
    const manifest = await this.manifest(hash)
    if (manifest && !manifest.some(({ hex }) => hex === chunk.hex)) {
      return new BerthError('busy', `${hash} was stored anew while it was being read. Try again`)
    }
    await this.remove(hash)
    return new BerthError('damaged', `this node's copy of ${hash} does not match its hash, and was deleted`)
  }

  private backdate(names: BlobName[]): Promise<void> {
    return this.folder.locked(async () => {
      for (const name of names) await utimes(this.folder.path(name), 0, 0).catch(ifMissing)
    })
  }

  private collect(): Promise<void> {
    return this.collections.run(() => collectChunks(this.folder))
  }

  private async store(bytes: Bytes, scope: string | undefined): Promise<string> {
    const { chunks } = this.folder
    const digest = createHash('sha256')
    const pin = chunks.pin()
    const put = async (content: Buffer): Promise<Chunk> => {
      const chunk = chunkOf(content)
      await pin.add([chunk])
      await chunks.put(chunk, content)
      return chunk
    }
    /** Held back while it may turn out small enough to be stored whole. */
    const first: Buffer[] = []
    let sizeBytes = 0
    async function* unlessSmall(contents: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
      for await (const content of contents) {
        digest.update(content)
        first.push(content)
        sizeBytes += content.length
        if (sizeBytes > limits.maxChunkBytes) yield* first.splice(0)
      }
    }
    try {
      const manifest: Chunk[] = []
      for await (const chunk of overlapped(unlessSmall(chunksOf(this.bounded(bytes, 0))), put)) manifest.push(chunk)
      const hash = `sha256:${digest.digest('hex')}`
      const scopeId = scopeIdOf(scope)
      await this.folder.publish(hash, manifest.length > 0 ? manifest : Buffer.concat(first), scopeId ? [scopeId] : [])
      return hash
    } finally {
      pin.release()
    }
  }

  private async *bounded(bytes: Bytes, offset: number): Bytes {
    let sizeBytes = offset
    for await (const piece of bytes) {
      sizeBytes += piece.length
      if (sizeBytes > this.maxBytes) {
        throw new BerthError('oversized', `The files exceed ${this.maxBytes / 2 ** 20} MiB. Send a smaller folder.`)
      }
      yield piece
    }
  }
}

function partialOf(hash: string, scope: string | undefined): BlobName {
  return { hash, kind: 'partial', scopeId: scopeIdOf(scope) }
}

/** A stream that fails before its first read would end the process. This way that read throws the error. */
function deferErrors(bytes: Bytes): void {
  if (bytes instanceof Readable) bytes.on('error', () => {})
}
