import { limits } from '../../../src/model/limits.ts'
import { View } from './encoder.ts'

/** Thrown for whatever is left to the product's decoder: rare types, and all that it may refuse. */
const unusual = new Error('unusual')

/** A sequence of keys that maps have begun with. */
interface Shape {
  keys: string[]
  /** The last key, encoded. */
  encoded: Uint8Array
  next: Shape[]
  /** An object literal with these keys, which is much faster than adding them one by one. */
  make?: (values: unknown[], from: number) => object
}

const noKeys: Shape = { keys: [], encoded: new Uint8Array(), next: [] }
/** Other keys are names and ids, of which there is no end. */
const fieldName = /^[a-zA-Z][a-zA-Z_]{0,23}$/
let shapesLeft = 10_000

/** Recent strings, by a hash. The same id is then mostly the same string, which maps and `===` deal with faster. */
const texts: string[] = Array(4096).fill('')
const keptTextBytes = 80

/** The values of the maps that are being read. */
const stack: unknown[] = Array(256).fill(undefined)
let top = 0
let source: Buffer
let at = 0
let valuesLeft = 0

/** The one value of plain MessagePack that the bytes hold, or undefined if they are unusual in any way. */
export function tryDecode(bytes: Uint8Array, mostValues: number): unknown {
  source = bytes instanceof View ? bytes : new View(bytes.buffer, bytes.byteOffset, bytes.length)
  at = top = 0
  valuesLeft = mostValues
  try {
    const value = read(0)
    return at === bytes.length ? value : undefined
  } catch {
    return undefined
  }
}

function read(depth: number): unknown {
  const tag = source[at++]
  if (tag < 0x80) return tag
  if (tag < 0x90) return readMap(tag & 15, depth + 1)
  if (tag < 0xa0) return readArray(tag & 15, depth + 1)
  if (tag < 0xc0) return readText(tag & 31)
  switch (tag) {
    case 0xc0:
      return null
    case 0xc2:
    case 0xc3:
      return tag === 0xc3
    case 0xc4:
    case 0xc5: {
      const size = tag === 0xc4 ? source[at++] : readSize()
      const from = skip(size)
      return new View(source.buffer, source.byteOffset + from, size)
    }
    case 0xcb:
      return source.readDoubleBE(skip(8))
    case 0xcc:
      return source[at++]
    case 0xcd:
      return readSize()
    case 0xce:
      return source.readUInt32BE(skip(4))
    case 0xd9:
      return readText(source[at++])
    case 0xda:
      return readText(readSize())
    case 0xdc:
      return readArray(readSize(), depth + 1)
    case 0xde:
      return readMap(readSize(), depth + 1)
    default:
      throw unusual
  }
}

function readSize(): number {
  return (source[at++] << 8) | source[at++]
}

/** Returns where the skipped bytes begin. */
function skip(size: number): number {
  at += size
  if (!(at <= source.length)) throw unusual
  return at - size
}

function readText(size: number): string {
  const from = skip(size)
  const bytes = source
  if (size === 0 || size > keptTextBytes) return bytes.toString('utf8', from, at)
  let slot = size
  for (let index = from; index < at; index += 1 + (size >> 3)) slot = (Math.imul(slot, 31) + bytes[index]) | 0
  slot = Math.imul(slot + bytes[at - 1], 0x9e3779b1) >>> 20
  const known = texts[slot]
  let same = 0
  if (known.length === size) while (same < size && known.charCodeAt(same) === bytes[from + same]) same++
  if (same === size) return known
  const text = bytes.toString('utf8', from, at)
  if (text.length === size && !text.includes('\ufffd')) texts[slot] = text
  return text
}

function count(values: number, depth: number): void {
  valuesLeft -= values
  if (valuesLeft < 0 || depth > limits.nesting) throw unusual
}

function readArray(length: number, depth: number): unknown[] {
  count(length, depth)
  const items = []
  while (items.length < length) items.push(read(depth))
  return items
}

function readMap(size: number, depth: number): object {
  count(size, depth)
  const from = top
  let shape = noKeys
  for (let left = size; left > 0; left--) {
    const next = knownKey(shape) ?? newKey(shape)
    if (!next) return readRest(build(shape, from), left, depth)
    shape = next
    const value = read(depth)
    stack[top++] = value
  }
  return build(shape, from)
}

function knownKey({ next }: Shape): Shape | undefined {
  const bytes = source
  for (let index = 0; index < next.length; index++) {
    const shape = next[index]
    const { encoded } = shape
    let same = 0
    while (same < encoded.length && encoded[same] === bytes[at + same]) same++
    if (same < encoded.length) continue
    at += same
    // So the common keys drift to the front.
    if (index > 0) [next[index - 1], next[index]] = [shape, next[index - 1]]
    return shape
  }
  return undefined
}

function newKey({ keys, next }: Shape): Shape | undefined {
  const from = at
  const key = readKey()
  if (shapesLeft === 0 || !fieldName.test(key)) {
    at = from
    return undefined
  }
  shapesLeft--
  next.push({ keys: [...keys, key], encoded: Uint8Array.from(source.subarray(from, at)), next: [], make: undefined })
  return next.at(-1)
}

function readKey(): string {
  const key = read(limits.nesting)
  if (typeof key !== 'string' || key === '__proto__') throw unusual
  return key
}

function build(shape: Shape, from: number): object {
  top = from
  shape.make ??= new Function(
    'values',
    'from',
    `return {${shape.keys.map((key, index) => `${key}: values[from + ${index}]`)}}`,
  ) as NonNullable<Shape['make']>
  return shape.make(stack, from)
}

function readRest(fields: object, size: number, depth: number): object {
  for (let left = size; left > 0; left--) (fields as Record<string, unknown>)[readKey()] = read(depth)
  return fields
}
