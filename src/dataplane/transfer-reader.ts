import type { z } from 'zod'
import { BerthError } from '../util/errors.ts'
import { blockHeaderBytes, inflateBlock, readBlockHeader } from '../wire/blocks.ts'
import { decode } from '../wire/codec.ts'
import { brokenOff, messageSize, prefixBytes } from '../wire/messages.ts'
import { ByteReader } from './byte-reader.ts'

/** The receiving side of a `TransferWriter`. Every transfer says when it is over, so a stream that just ends is broken. */
export class TransferReader extends ByteReader {
  constructor(stream: AsyncIterable<Buffer>, compressed: boolean) {
    const chunks = compressed ? new TransferReader(stream, false).blocks() : stream[Symbol.asyncIterator]()
    const fail = (error: unknown): never => {
      throw error instanceof BerthError ? error : brokenOff()
    }
    super({ next: () => chunks.next().catch(fail) }, brokenOff)
  }

  async message<T>(schema: z.ZodType<T>): Promise<T> {
    return decode(await this.exactly(messageSize(await this.exactly(prefixBytes))), schema)
  }

  private async *blocks(): AsyncGenerator<Buffer> {
    for (;;) {
      const { deflated, sizeBytes } = readBlockHeader(await this.exactly(blockHeaderBytes))
      if (deflated) yield await inflateBlock(await this.exactly(sizeBytes))
      else yield* this.bytes(sizeBytes)
    }
  }
}
