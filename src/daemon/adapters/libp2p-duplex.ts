import { Duplex } from 'node:stream'
import type { Stream } from '@libp2p/interface'
import { brokenOff } from '../../wire/messages.ts'

/** A frame waits behind at most this much of each stream. */
const sliceBytes = 64 * 1024

type Done = (error?: Error | null) => void

/** A libp2p stream as a Node stream. It ends only if the other side ended it; any other close is an error. */
export class StreamDuplex extends Duplex {
  private full: boolean = false
  private resuming: boolean = false
  private remoteEnded: boolean = false
  private onDrain: (() => void) | undefined

  constructor(private readonly stream: Stream) {
    super({ allowHalfOpen: true, highWaterMark: 4 * sliceBytes })
    // The other side can break a stream at any moment, which must not end the process. `errored` keeps the cause.
    this.on('error', () => {})
    stream.addEventListener('message', ({ data }) => {
      for (const chunk of data instanceof Uint8Array ? [data] : data) this.full = !this.push(chunk)
      if (!this.resuming) this.pauseIfFull()
    })
    // libp2p's `end` also fires when the connection is lost, and would pass a cut stream off as whole.
    stream.addEventListener('remoteCloseWrite', () => this.endReading())
    stream.addEventListener('close', ({ error }) => this.onClose(error))
    // Not `stream.onDrain()`, which waits only the first time that it is called.
    stream.addEventListener('drain', () => queueMicrotask(() => this.continueWriting()))
    // What came while the protocol was agreed is delivered in the microtask before this one.
    const { status, remoteWriteStatus } = stream
    queueMicrotask(() => {
      if (status !== 'open') this.destroy(brokenOff())
      else if (remoteWriteStatus === 'closed') this.endReading()
    })
  }

  override _read(): void {
    this.full = false
    this.resumeStream()
    this.pauseIfFull()
  }

  override _write(chunk: Buffer, _encoding: BufferEncoding, done: Done): void {
    let offset = 0
    const write = (): void => {
      try {
        while (offset < chunk.length && !this.stream.writableNeedsDrain) {
          this.stream.send(chunk.subarray(offset, offset + sliceBytes))
          offset += sliceBytes
        }
      } catch {
        done(brokenOff())
        return
      }
      if (offset >= chunk.length && this.stream.writeBufferLength === 0) done()
      else if (this.stream.status === 'open') this.onDrain = write
      else done(brokenOff())
    }
    write()
  }

  override _final(done: Done): void {
    this.stream.close().then(
      () => done(),
      () => done(brokenOff()),
    )
  }

  override _destroy(error: Error | null, done: Done): void {
    this.stream.abort(error ?? brokenOff())
    this.continueWriting()
    done(error)
  }

  private continueWriting(): void {
    const write = this.onDrain
    this.onDrain = undefined
    write?.()
  }

  private resumeStream(): void {
    if (this.stream.readStatus !== 'paused') return
    // Yamux forgets a pause that is made during `resume`, and would let the sender overrun the read buffer.
    this.resuming = true
    this.stream.resume()
    this.resuming = false
  }

  private pauseIfFull(): void {
    if (this.full && !this.remoteEnded && this.stream.readStatus === 'readable') this.stream.pause()
  }

  private endReading(): void {
    if (this.remoteEnded) return
    this.remoteEnded = true
    // No more than one window is left, so it can all move into this stream's buffer.
    this.resumeStream()
    this.push(null)
  }

  private onClose(error: Error | undefined): void {
    if (!this.remoteEnded) this.destroy(brokenOff())
    else if (!error) return
    // A reset after the end takes nothing from the reader.
    else if (this.readableEnded) this.destroy()
    else this.once('end', () => this.destroy())
    this.continueWriting()
  }
}
