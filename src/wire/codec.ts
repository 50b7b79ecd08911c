import { Packr, Unpackr } from 'msgpackr'
import * as z from 'zod'
// Internal, so zod is pinned. The public `compile` may parse a bad message again in full: 2 s for 1 MB, against 5 ms.
import { compileFn } from 'zod/v4/core'
import { limits } from '../model/limits.ts'
import { BerthError } from '../util/errors.ts'

const plain = { useRecords: false, mapsAsObjects: true, int64AsType: 'number' } as const
// With `useToJSON`, a map that has the keys "constructor" and "toJSON", as labels may, could not be encoded.
const packr = new Packr({ ...plain, useToJSON: false, variableMapSize: true, encodeUndefinedAsNil: true })
const unpackr = new Unpackr(plain)
const copyingUnpackr = new Unpackr({ ...plain, copyBuffers: true })

/** msgpackr's buffer grows a little whenever a value passes its end, and never shrinks. Each slice that is kept holds all of it. */
const bufferBytes = { first: 8192, most: 256 * 1024 }

export function encode(value: unknown): Uint8Array {
  const bytes = packr.pack(withoutUndefined(value))
  if (bytes.buffer.byteLength > bufferBytes.most) packr.useBuffer(Buffer.allocUnsafeSlow(bufferBytes.first))
  return bytes
}

/**
 * Leaves out undefined fields. msgpackr's `skipValues` does the same, but with a `for in`
 * that Node 24 compiles and discards without end.
 */
function withoutUndefined(value: unknown): unknown {
  if (typeof value !== 'object' || value === null || value instanceof Uint8Array) return value
  if (Array.isArray(value)) return value.map(withoutUndefined)
  const fields = Object.values(value)
  const kept = fields.map(withoutUndefined)
  if (kept.every((field, at) => field !== undefined && field === fields[at])) return value
  const map = new Map<string, unknown>()
  for (const [at, key] of Object.keys(value).entries()) if (kept[at] !== undefined) map.set(key, kept[at])
  return map
}

/** Copies a slice, which would otherwise keep its whole buffer alive: a frame, Node's pool, or the encoder's. */
export function detached(bytes: Uint8Array): Uint8Array {
  return bytes.length === bytes.buffer.byteLength ? bytes : Uint8Array.prototype.slice.call(bytes)
}

/** For bytes that this node encoded or has checked before. The result shares no memory with them, so it may be kept. */
export function decodeTrusted<T>(bytes: Uint8Array): T {
  return copyingUnpackr.unpack(bytes) as T
}

/** For bytes from another node. */
export function decode<T>(bytes: Uint8Array, schema: z.ZodType<T>, mostValues?: number): T {
  return conform(decodePlain(bytes, mostValues), schema, bytes.length)
}

export function decodePlain(bytes: Uint8Array, mostValues: number = limits.messageValues): unknown {
  checkPlain(bytes, mostValues)
  return unpackr.unpack(bytes)
}

const compiled = new WeakMap<z.ZodType, (value: unknown) => unknown>()
/** To say what is wrong, zod gathers every fault. In a larger message that could take seconds and gigabytes. */
const explainedBytes = 8192

export function conform<T>(value: unknown, schema: z.ZodType<T>, sizeBytes: number): T {
  if (!compiled.has(schema)) compiled.set(schema, compileFn(schema))
  const parsed = compiled.get(schema)?.(value)
  if (parsed !== z.INVALID) return parsed as T
  if (sizeBytes > explainedBytes) throw malformed('a field is missing or wrong')
  const result = schema.safeParse(value)
  if (result.success) return result.data
  const [issue] = result.error.issues
  throw malformed(`${issue?.path.join('.')}: ${issue?.message}`.slice(0, 200))
}

function malformed(why: string): BerthError {
  return new BerthError('malformed', `the message cannot be read: ${why}`)
}

/** Sizes of the fixed-size types from 0xca (float 32) to 0xd3 (int 64). */
const numberBytes = [4, 8, 1, 2, 4, 8, 1, 2, 4, 8]

/**
 * Checks that the bytes are exactly one value of plain MessagePack. msgpackr cannot be told to refuse its
 * extensions, allocates an array before it has read the items, and recurses without a bound.
 */
function checkPlain(bytes: Uint8Array, mostValues: number): void {
  let at = 0
  let values = 0
  const length = (size: number): number => {
    let value = 0
    for (const end = at + size; at < end; at++) value = value * 256 + (bytes[at] ?? 0)
    return value
  }
  const skip = (size: number): void => {
    at += size
  }
  const items = (count: number, depth: number, keyed: boolean): void => {
    if (depth > limits.nesting) throw malformed(`it is nested more than ${limits.nesting} deep`)
    values += count
    if (values > mostValues) throw malformed(`it holds more than ${mostValues} values`)
    for (let item = 0; item < count; item++) {
      const tag = bytes[at] ?? 0xa0
      if (keyed && !((tag >= 0xa0 && tag <= 0xbf) || (tag >= 0xd9 && tag <= 0xdb))) throw malformed('a key is not text')
      if (keyed) value(depth)
      value(depth)
    }
  }
  const value = (depth: number): void => {
    const tag = bytes[at++]
    if (tag === undefined) throw malformed('it is cut short')
    if (tag <= 0x7f || tag >= 0xe0 || tag === 0xc0 || tag === 0xc2 || tag === 0xc3) return
    if (tag <= 0x9f) items(tag & 0x0f, depth + 1, tag <= 0x8f)
    else if (tag <= 0xbf) skip(tag & 0x1f)
    else if (tag >= 0xc4 && tag <= 0xc6) skip(length(1 << (tag - 0xc4)))
    else if (tag >= 0xca && tag <= 0xd3) skip(numberBytes[tag - 0xca] ?? 0)
    else if (tag >= 0xd9 && tag <= 0xdb) skip(length(1 << (tag - 0xd9)))
    else if (tag >= 0xdc) items(length(tag % 2 === 0 ? 2 : 4), depth + 1, tag >= 0xde)
    else throw malformed('it uses a MessagePack extension')
  }
  value(0)
  if (at !== bytes.length) throw malformed(at > bytes.length ? 'it is cut short' : 'it has bytes after its end')
}
