import { encode as encodeAnything } from '../../../src/wire/codec.ts'

/** What is encoded is a view of a slab, which is never written again. */
const slabBytes = 256 * 1024
const roomBytes = 32 * 1024

/** Makes a view with none of `Buffer.from`'s checks. */
export const View = (Buffer as unknown as { [Symbol.species]: new (...view: unknown[]) => Buffer })[Symbol.species]

let memory = new ArrayBuffer(slabBytes)
let slab = new View(memory)
let at = 0

/** The same bytes as the product's `encode`, to which it leaves whatever is not plain or does not fit. */
export function encode(value: unknown): Uint8Array {
  if (at > slabBytes - roomBytes) {
    memory = new ArrayBuffer(slabBytes)
    slab = new View(memory)
    at = 0
  }
  const start = at
  if (write(value) && at <= slabBytes) return new View(memory, start, at - start)
  at = start
  return encodeAnything(value)
}

function write(value: unknown): boolean {
  if (typeof value === 'string') return writeText(value)
  if (typeof value === 'number') return writeNumber(value)
  if (typeof value === 'boolean') slab[at++] = value ? 0xc3 : 0xc2
  else if (value === undefined || value === null) slab[at++] = 0xc0
  else if (Array.isArray(value)) {
    if (value.length < 16) slab[at++] = 0x90 | value.length
    else if (!writeSize(0xdc, value.length)) return false
    for (let item = 0; item < value.length; item++) if (!write(value[item])) return false
  } else if (value instanceof Uint8Array) {
    const { length } = value
    if (at + length + 3 > slabBytes || !(length < 256 ? writeByte(0xc4, length) : writeSize(0xc5, length))) return false
    slab.set(value, at)
    at += length
  } else return Object.getPrototypeOf(value) === Object.prototype && writeFields(value)
  return true
}

function writeFields(fields: object): boolean {
  const start = at++
  let count = 0
  // Node 24 would compile and discard a `for in` without end.
  const keys = Object.keys(fields)
  const values = Object.values(fields)
  for (let index = 0; index < keys.length; index++) {
    if (values[index] === undefined) continue
    if (!writeText(keys[index]) || !write(values[index])) return false
    count++
  }
  if (count < 16) {
    slab[start] = 0x80 | count
    return true
  }
  const end = at + 2
  slab.copyWithin(start + 3, start + 1, at)
  at = start
  const fits = writeSize(0xde, count)
  at = end
  return fits
}

function writeText(text: string): boolean {
  const { length } = text
  const start = at
  if (!writeTextSize(length)) return false
  const bytes = slab
  let [end, bits] = [at, 0]
  for (let index = 0; index < length; index++) {
    const code = text.charCodeAt(index)
    bits |= code
    bytes[end++] = code
  }
  at = end
  if (bits < 0x80) return true
  at = start
  const utf8 = Buffer.from(text)
  if (!text.isWellFormed() || !writeTextSize(utf8.length) || at + utf8.length > slabBytes) return false
  at += utf8.copy(slab, at)
  return true
}

function writeTextSize(size: number): boolean {
  if (size >= 32) return size < 256 ? writeByte(0xd9, size) : writeSize(0xda, size)
  slab[at++] = 0xa0 | size
  return true
}

function writeNumber(value: number): boolean {
  if (at + 9 > slabBytes) return false
  if (value >>> 0 === value) {
    if (value >= 0x80 && value < 0x10000) return value < 256 ? writeByte(0xcc, value) : writeSize(0xcd, value)
    if (value < 0x80) slab[at++] = value
    else {
      slab[at++] = 0xce
      at = slab.writeUInt32BE(value, at)
    }
  } else if (value >> 0 === value) return false
  else {
    slab[at++] = 0xcb
    at = slab.writeDoubleBE(value, at)
  }
  return true
}

function writeByte(tag: number, byte: number): boolean {
  slab[at++] = tag
  slab[at++] = byte
  return true
}

function writeSize(tag: number, size: number): boolean {
  writeByte(tag, size >> 8)
  slab[at++] = size
  return size < 0x10000
}
