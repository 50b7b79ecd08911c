// Stands in for `node:zlib`, where setting up for a page of a few kilobytes costs more than compressing it.
// Snappy's output is larger, so slow lines have more to carry.
import { compress, uncompress } from 'snappyjs'

export { brotliCompressSync, brotliDecompressSync, constants, crc32, deflateRaw, inflateRaw } from 'node:zlib'

export function deflateRawSync(bytes: Buffer): Buffer {
  return compress(bytes)
}

export function inflateRawSync(bytes: Buffer, { maxOutputLength }: { maxOutputLength: number }): Buffer {
  return uncompress(bytes, maxOutputLength)
}
