import { addAbortSignal, type Duplex } from 'node:stream'
import type { Dialer } from '../../mesh/dialer.ts'
import type { Streams } from '../../mesh/streams.ts'
import { timing } from '../../model/limits.ts'
import type { NodeId } from '../../model/node.ts'
import { backoffMs, type Cancel, pause } from '../../util/clock.ts'
import { Emitter } from '../../util/emitter.ts'
import type { Environment } from '../../util/environment.ts'
import { BerthError, hasCode } from '../../util/errors.ts'
import { brokenOff } from '../../wire/messages.ts'
import { type FetchProgress, openArchive } from '../../wire/streams.ts'
import type { BlobStore } from '../archive/blob-store.ts'
import { TransferReader } from '../transfer-reader.ts'
import { isTransient } from '../transient.ts'
import { ChunkReceiver, type ChunkStream } from './chunks.ts'
import { ArchiveSources, type SourceParts } from './sources.ts'

export interface DownloadParts extends SourceParts {
  env: Environment
  dialer: Dialer
  streams: Streams
  blobs: BlobStore
}

/** How long a download waits for its first byte, while a node that may have the archive is out of reach. */
const firstByteMs = 60_000
/** A source that sends nothing for this long is left for the next. */
const firstStallMs = 15_000
/** How often a download begins again because chunks that were here turn out damaged. */
const maxRepairs = 3
const retryMs = { first: 100, cap: 2000 }

export interface ArchiveRef {
  hash: string
  /** The signed workload that names it. */
  version?: Uint8Array
  /** The node that it was uploaded on. */
  origin: NodeId
  /** It is an upload by this scope. Then the bytes must come from `origin`, even if this node or another has them. */
  scope?: string
}

/** Fetches one archive into the blob store, from whichever peers have it or from where it was uploaded. */
export class ArchiveDownload {
  readonly sources: ArchiveSources
  readonly progress: FetchProgress = { storedBytes: 0, sizeBytes: 0, fromAfar: false }
  /** More has arrived, here or at a peer that this download waits for. */
  readonly advanced: Emitter<[storedBytes: number, sizeBytes: number]> = new Emitter()
  /** Who has sent the bytes that are here so far. `''` stands for bytes from before a restart. */
  private readonly senders = new Set<NodeId>()
  /** Set once bytes of several senders did not match: from then on each sends the whole, which shows whose copy is bad. */
  private singleSource = false
  private readonly chunks: ChunkReceiver
  private repairs = 0
  private stallMs = firstStallMs
  private giveUpAtMs: number

  constructor(
    private readonly parts: DownloadParts,
    private readonly archive: ArchiveRef,
    private readonly signal: AbortSignal,
  ) {
    this.sources = new ArchiveSources(parts, Boolean(archive.scope))
    this.chunks = new ChunkReceiver(parts.blobs, archive.hash, (storedBytes, sizeBytes) =>
      this.advance(Object.assign(this.progress, { storedBytes, sizeBytes })),
    )
    this.giveUpAtMs = parts.env.clock.now() + firstByteMs
  }

  async run(): Promise<void> {
    const { env, blobs, roster, presence } = this.parts
    const { sources } = this
    const { hash, scope } = this.archive
    if ((await blobs.partialSize(hash, scope)) > 0) this.senders.add('')
    for (let round = 0; ; round++) {
      for (const source of sources.list()) {
        if (this.signal.aborted) throw new BerthError('unavailable', `the download of ${hash} was given up`)
        if (await blobs.wasSentBy(hash, scope)) return
        if (sources.isDeferred(source)) continue
        this.progress.fromAfar = sources.isFar(source)
        if (await this.tryFrom(source)) return
        this.progress.fromAfar = false
      }
      // An upload is not finished until a peer has it, so a client that has left is not waited for.
      const worthWaiting = (node: NodeId): boolean =>
        roster.member(node)?.role === 'peer' ||
        presence.isOnline(node) ||
        this.senders.has(node) ||
        this.chunks.knownManifest(node) !== undefined
      if (!sources.list().some(worthWaiting) || env.clock.now() > this.giveUpAtMs) throw this.failure()
      await pause(env.clock, backoffMs(env.random, round, retryMs.first, retryMs.cap), this.signal)
      sources.nextRound()
    }
  }

  private async tryFrom(source: NodeId): Promise<boolean> {
    const { roster, dialer } = this.parts
    let hasAnswered = false
    try {
      // A link to every peer is kept anyway.
      if (roster.member(source)?.role !== 'peer') await dialer.reach(source)
      return await this.receive(source, () => {
        hasAnswered = true
      })
    } catch (error) {
      if (this.signal.aborted || isTransient(error)) return false
      // Once the source has answered, the disk that fails is this node's.
      if (!(error instanceof BerthError) || (error.code === 'disk-failing' && hasAnswered)) throw error
      if (error.code === 'not-found') this.sources.lacks(source)
      else if (error.code === 'damaged') this.rejectCopy(source)
      else this.sources.reject(source, error.message)
      return false
    }
  }

  private rejectCopy(source: NodeId): void {
    const { env, roster } = this.parts
    const reason = `${roster.nameOf(source)}: its copy does not match the hash`
    this.sources.reject(source, reason)
    env.diagnostics.warn({ files: this.archive.hash }, reason)
  }

  /** Resolves with whether the archive is stored. It fails with `damaged` if this source is to blame. */
  private async receive(source: NodeId, onAnswer: () => void): Promise<boolean> {
    const { blobs, streams, roster } = this.parts
    const { hash, version, scope } = this.archive
    const fromStart = this.singleSource && !this.senders.has(source)
    const offset = fromStart ? 0 : await blobs.partialSize(hash, scope)
    const manifest = this.chunks.knownManifest(source)
    const request = { hash, offset, version, compress: true, orProgress: true, chunks: true, manifest }
    const { answer, stream } = await streams.open(source, openArchive, request)
    try {
      onAnswer()
      const { fetching, sizeBytes, compressed = false, manifest: digest } = answer
      if (fetching) {
        if (this.sources.lacks(source, fetching)) this.advance(fetching)
        return false
      }
      const reader = new TransferReader(this.untilStalled(stream), compressed)
      if (digest) {
        const sender = roster.member(source)
        if (!sender) return false
        const sentBy = sender.role === 'peer' ? answer.sentBy : undefined
        return await this.receiveChunks({ source, scope: scope || sender.scope, stream, reader, digest, sentBy })
      }
      if (fromStart) this.senders.clear()
      this.senders.add(source)
      if (fromStart) await blobs.discard(hash, scope)
      Object.assign(this.progress, { storedBytes: offset, sizeBytes })
      await blobs.append(hash, offset, this.counted(reader.bytes(sizeBytes - offset)), scope)
    } finally {
      stream.destroy()
    }
    return this.commitBytes()
  }

  private async receiveChunks(stream: ChunkStream): Promise<boolean> {
    if (await this.chunks.receive(stream)) return true
    if (++this.repairs <= maxRepairs) return false
    throw new BerthError(
      'disk-failing',
      `parts of ${this.archive.hash} keep changing on this node's disk. Check the disk`,
    )
  }

  private async commitBytes(): Promise<boolean> {
    try {
      await this.parts.blobs.commit(this.archive.hash, this.archive.scope)
      return true
    } catch (error) {
      if (!hasCode(error, 'damaged')) throw error
      const areSeveral = this.senders.size > 1
      this.senders.clear()
      if (!areSeveral) throw error
      this.singleSource = true
      return false
    }
  }

  private async *counted(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    for await (const chunk of chunks) {
      yield chunk
      this.progress.storedBytes += chunk.length
      this.advance(this.progress)
    }
  }

  private advance({ storedBytes, sizeBytes }: FetchProgress): void {
    this.giveUpAtMs = this.parts.env.clock.now() + timing.transferIdleMs
    this.advanced.emit(storedBytes, sizeBytes)
  }

  private async *untilStalled(stream: Duplex): AsyncGenerator<Buffer> {
    const watch = (): Cancel =>
      this.parts.env.clock.after(this.stallMs, () => {
        // The link may just be shared with many other transfers, and then the next try must wait longer.
        this.stallMs = Math.min(timing.transferIdleMs, 2 * this.stallMs)
        stream.destroy(brokenOff())
      })
    let cancel = watch()
    try {
      for await (const chunk of addAbortSignal(this.signal, stream)) {
        cancel()
        yield chunk
        cancel = watch()
      }
    } finally {
      cancel()
    }
  }

  private failure(): BerthError {
    const why = this.sources.reasons().slice(0, 8).join('; ')
    const remedy = 'Apply the workload again from its folder'
    return new BerthError('not-found', `no node has the files ${this.archive.hash}${why && ` (${why})`}. ${remedy}`)
  }
}
