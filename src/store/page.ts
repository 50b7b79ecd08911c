import { crc32 } from 'node:zlib'
import { firstWhere } from '../util/search.ts'
import { compressValue, expandValue, packHex, unpackHex } from './packing.ts'

export type Row = [key: string, value: Uint8Array]

/** About one absent key in a hundred then passes the filter. */
const filterBitsPerKey = 10
const filterProbes = 6

/** Rows of one table in the order of their keys, which one row of the disk holds compressed. */
export class Page {
  /** Keys and values by turns, each unpacked only when it is needed. */
  private constructor(private readonly packed: Uint8Array[]) {}

  static read(bytes: Uint8Array): Page {
    return new Page(expandValue(bytes))
  }

  static write(rows: Row[]): Uint8Array {
    const bytes = compressValue(rows.flatMap(([key, value]) => [packHex(Buffer.from(key)), packHex(value)]))
    // This is about to be the only copy.
    const back = Page.read(bytes)
    if (!rows.every(([key, value], at) => back.keyAt(at) === key && back.valueAt(at).equals(value))) {
      throw new Error(`the page of ${rows[0]?.[0]} does not give its rows back`)
    }
    return bytes
  }

  get length(): number {
    return this.packed.length / 2
  }

  get(key: string): Uint8Array | undefined {
    const at = this.find(key)
    return at < this.length && this.keyAt(at) === key ? this.valueAt(at) : undefined
  }

  /** The place of the first key that is not below this one. */
  find(key: string): number {
    return firstWhere(0, this.length, (at) => this.keyAt(at) >= key)
  }

  rowAt(at: number): Row {
    return [this.keyAt(at), this.valueAt(at)]
  }

  rows(): Row[] {
    return Array.from({ length: this.length }, (_, at) => this.rowAt(at))
  }

  private keyAt(at: number): string {
    return unpackHex(this.packed[2 * at] as Uint8Array).toString()
  }

  private valueAt(at: number): Buffer {
    return unpackHex(this.packed[2 * at + 1] as Uint8Array)
  }
}

/** A Bloom filter, so that looking for a key that is absent, as every new job does, reads no page. */
export function filterOf(keys: string[]): Uint8Array {
  const filter = new Uint8Array(Math.ceil((keys.length * filterBitsPerKey) / 8) + 1)
  for (const key of keys)
    for (const bit of bitsOf(key, filter)) filter[bit >> 3] = (filter[bit >> 3] ?? 0) | (1 << (bit & 7))
  return filter
}

export function mayHold(filter: Uint8Array, key: string): boolean {
  return bitsOf(key, filter).every((bit) => (filter[bit >> 3] ?? 0) & (1 << (bit & 7)))
}

function bitsOf(key: string, filter: Uint8Array): number[] {
  const hash = crc32(key)
  const step = ((hash >>> 17) | (hash << 15)) >>> 0
  const bits: number[] = []
  for (let probe = 0; probe < filterProbes; probe++) bits.push(((hash + probe * step) >>> 0) % (8 * filter.length))
  return bits
}
