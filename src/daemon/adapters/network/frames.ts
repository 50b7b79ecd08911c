import { limits } from '../../../model/limits.ts'

const prefixBytes = 4

/** A frame on the wire: its length as 32 bits, big-endian, then its bytes. */
export function encodeFrame(frame: Uint8Array): Uint8Array {
  const bytes = Buffer.allocUnsafe(prefixBytes + frame.length)
  bytes.writeUInt32BE(frame.length)
  bytes.set(frame, prefixBytes)
  return bytes
}

export interface FrameSink {
  maxFrameBytes(): number
  frame(bytes: Uint8Array): void
  oversized(): void
  /** That many bytes of a bulk frame or a large one have been read. */
  bulk?(count: number, isControl: boolean): void
}

/** Cuts a byte stream into frames, and holds at most one frame of it. */
export class FrameReader {
  private reading: 'prefix' | 'frame' | 'oversized' = 'prefix'
  private part: Buffer = Buffer.allocUnsafe(prefixBytes)
  private missingBytes: number = prefixBytes

  constructor(
    private readonly sink: FrameSink,
    private readonly isBulk: boolean = false,
  ) {}

  /** Reads up to the end of the next frame, and returns how many bytes of the chunk that took. */
  take(chunk: Uint8Array): number {
    let offset = 0
    // An empty frame is complete with no further byte.
    while (offset < chunk.length || this.missingBytes === 0) {
      const count = Math.min(this.missingBytes, chunk.length - offset)
      if (this.reading !== 'oversized') {
        this.part.set(chunk.subarray(offset, offset + count), this.part.length - this.missingBytes)
      }
      if (this.reading === 'frame' && (this.isBulk || this.part.length > limits.smallFrameBytes))
        this.sink.bulk?.(count, !this.isBulk)
      offset += count
      this.missingBytes -= count
      if (this.missingBytes > 0) continue
      this.advance()
      if (this.reading === 'prefix') break
    }
    return offset
  }

  private advance(): void {
    const { reading, part } = this
    if (reading !== 'prefix') {
      this.expect('prefix', prefixBytes)
      if (reading === 'frame') this.sink.frame(part)
      return
    }
    const length = part.readUInt32BE()
    this.expect(length > this.sink.maxFrameBytes() ? 'oversized' : 'frame', length)
    if (this.reading === 'oversized') this.sink.oversized()
  }

  private expect(reading: FrameReader['reading'], count: number): void {
    this.reading = reading
    this.missingBytes = count
    this.part = Buffer.allocUnsafe(reading === 'oversized' ? 0 : count)
  }
}
