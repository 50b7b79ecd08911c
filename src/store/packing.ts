import { brotliCompressSync, brotliDecompressSync, constants } from 'node:zlib'
import { decodeTrusted, encode } from '../wire/codec.ts'

// Most of what a store holds is ids and hashes in hex, which a compressor cannot bring down to half.

/** Occurs in no UTF-8, and starts no MessagePack value. It is followed by a count of bytes, or by 0 for itself. */
const marker = 0xc1
const hexOrMarker = /(?:[0-9a-f]{2}){12,32}|\xc1/g

export function asBuffer(bytes: Uint8Array): Buffer {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length)
}

/** Any bytes, with each long run of hex digits as the bytes that it spells. */
export function packHex(bytes: Uint8Array): Buffer {
  const text = asBuffer(bytes).toString('latin1')
  const packed = Buffer.allocUnsafe(2 * text.length)
  let [read, written] = [0, 0]
  for (const { 0: run, index } of text.matchAll(hexOrMarker)) {
    written += packed.write(text.slice(read, index), written, 'latin1')
    packed[written++] = marker
    packed[written++] = run.length >> 1
    if (run.length > 1) written += packed.write(run, written, 'hex')
    read = index + run.length
  }
  return packed.subarray(0, written + packed.write(text.slice(read), written, 'latin1'))
}

export function unpackHex(bytes: Uint8Array): Buffer {
  const packed = asBuffer(bytes)
  let text = ''
  let read = 0
  for (let at = packed.indexOf(marker); at >= 0; at = packed.indexOf(marker, read)) {
    const end = at + 2 + (packed[at + 1] ?? 0)
    text += packed.toString('latin1', read, at) + (end === at + 2 ? '\xc1' : packed.toString('hex', at + 2, end))
    read = end
  }
  return Buffer.from(text + packed.toString('latin1', read), 'latin1')
}

/** Higher qualities save nothing more on a store's rows, and take many times as long. */
const params = { [constants.BROTLI_PARAM_QUALITY]: 5, [constants.BROTLI_PARAM_LGWIN]: 18 }

export function compressValue(value: unknown): Uint8Array {
  return brotliCompressSync(encode(value), { params })
}

export function expandValue<T>(bytes: Uint8Array): T {
  return decodeTrusted<T>(brotliDecompressSync(bytes, { chunkSize: 64 * 1024 }))
}
