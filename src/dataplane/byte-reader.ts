/** Takes exact amounts from a stream. */
export class ByteReader {
  private buffered: Buffer = Buffer.alloc(0)

  /** `cutShort` makes the error for a stream that ends too early. */
  constructor(
    private readonly chunks: AsyncIterator<Uint8Array>,
    private readonly cutShort: () => Error,
  ) {}

  /** The next `sizeBytes`, as they arrive. */
  async *bytes(sizeBytes: number): AsyncGenerator<Buffer> {
    for (let leftBytes = sizeBytes; leftBytes > 0; ) {
      while (this.buffered.length === 0) {
        const { done, value } = await this.chunks.next()
        if (done) throw this.cutShort()
        this.buffered = Buffer.from(value.buffer, value.byteOffset, value.length)
      }
      const piece = this.take(leftBytes)
      leftBytes -= piece.length
      yield piece
    }
  }

  async exactly(sizeBytes: number): Promise<Buffer> {
    if (this.buffered.length >= sizeBytes) return this.take(sizeBytes)
    const pieces: Buffer[] = []
    for await (const piece of this.bytes(sizeBytes)) pieces.push(piece)
    return Buffer.concat(pieces)
  }

  async skip(sizeBytes: number): Promise<void> {
    for await (const _ of this.bytes(sizeBytes));
  }

  private take(maxBytes: number): Buffer {
    const taken = this.buffered.subarray(0, maxBytes)
    this.buffered = this.buffered.subarray(taken.length)
    return taken
  }
}
