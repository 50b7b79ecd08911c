import type { Duplex } from 'node:stream'
import { remarkLength } from '../../model/fields.ts'
import { elide } from '../../util/elide.ts'
import { BerthError, hasCode, messageOf } from '../../util/errors.ts'
import { type TarMessage, tarMessageSchema } from '../../wire/volumes.ts'
import { TransferReader } from '../transfer-reader.ts'
import { TransferWriter } from '../transfer-writer.ts'

/** One end of a stream that carries a volume. */
export class VolumeStream {
  private readonly writer: TransferWriter<TarMessage>
  private reader: TransferReader | undefined

  constructor(private readonly stream: Duplex) {
    this.writer = new TransferWriter(stream, true)
  }

  async send(message: TarMessage): Promise<void> {
    await this.writer.send(message)
    await this.writer.flush()
  }

  /** Resolves with how many bytes it sent. */
  async sendArchive(bytes: AsyncIterable<Uint8Array>): Promise<number> {
    let sizeBytes = 0
    for await (const chunk of bytes) {
      await this.writer.send({ t: 'data', bytes: chunk })
      sizeBytes += chunk.length
    }
    await this.send({ t: 'end' })
    return sizeBytes
  }

  /** Ends this side once the work is done, or with why it failed. */
  async answer(work: () => Promise<unknown>): Promise<void> {
    await work().catch((error: unknown) => {
      const code = hasCode(error, 'invalid', 'disk-failing') ? (error.code as 'invalid' | 'disk-failing') : 'conflict'
      return this.send({ t: 'failed', code, message: elide(messageOf(error), remarkLength) })
    })
    await this.writer.end()
  }

  /** Throws the other side's failure. */
  async next(): Promise<Exclude<TarMessage, { t: 'failed' }>> {
    this.reader ??= new TransferReader(this.stream, true)
    const message = await this.reader.message(tarMessageSchema)
    if (message.t === 'failed') throw new BerthError(message.code, message.message)
    return message
  }

  async *archive(onProgress?: (bytes: number) => void): AsyncGenerator<Uint8Array> {
    let sizeBytes = 0
    for (let message = await this.next(); message.t === 'data'; message = await this.next()) {
      yield message.bytes
      sizeBytes += message.bytes.length
      onProgress?.(sizeBytes)
    }
  }

  /** Reads on to the end, so that a sender that has yet to hear of a failure is not left waiting for room. */
  async drain(): Promise<void> {
    try {
      for (;;) await this.next()
    } catch {
      // The stream has ended, one way or the other.
    }
  }
}
