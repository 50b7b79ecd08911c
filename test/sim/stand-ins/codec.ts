// Stands in for `src/wire/codec.ts`, with the same bytes and the same values.
import type * as z from 'zod'
import { limits } from '../../../src/model/limits.ts'
import * as real from '../../../src/wire/codec.ts'
import { tryDecode } from './decoder.ts'

export { conform } from '../../../src/wire/codec.ts'
export { encode } from './encoder.ts'

/** A run is too short for it to matter what a slice keeps alive. */
export function detached(bytes: Uint8Array): Uint8Array {
  return bytes
}

export function decodeTrusted<T>(bytes: Uint8Array): T {
  return (tryDecode(bytes, limits.messageValues) ?? real.decodeTrusted(bytes)) as T
}

export function decodePlain(bytes: Uint8Array, mostValues: number = limits.messageValues): unknown {
  return tryDecode(bytes, mostValues) ?? real.decodePlain(bytes, mostValues)
}

export function decode<T>(bytes: Uint8Array, schema: z.ZodType<T>, mostValues?: number): T {
  return real.conform(decodePlain(bytes, mostValues), schema, bytes.length)
}
