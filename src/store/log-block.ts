import { leafOf } from '../audit/entry.ts'
import { asBuffer, compressValue, expandValue, packHex, unpackHex } from './packing.ts'

/** Consecutive lines of a log, which one row holds compressed. */
export interface Block {
  from: number
  lines: Uint8Array[]
  leaves: string[]
}

/** Whether the line's usual beginning is left out. Then text, and what base64 in it stands for, by turns. */
type PackedLine = [chained: boolean, parts: Uint8Array[]]

const quotedBase64 = /(?<=")[A-Za-z0-9+/]{84,}={0,2}(?=")/g

/** It follows from the line before, and holds the 32 bytes that would compress the least. */
function beginningOf(index: number, prev: string | undefined): string {
  return `{"v":1,"index":${index},"prev":"${prev}"`
}

/** Takes any bytes as lines, since a mirror holds whatever its node has signed. */
export function packBlock(from: number, lines: Uint8Array[]): Uint8Array {
  const packed = lines.map((line, at): PackedLine => {
    const before = lines[at - 1]
    const beginning = before && beginningOf(from + at, leafOf(before))
    const text = asBuffer(line).toString('latin1')
    const chained = beginning !== undefined && text.startsWith(beginning)
    return [chained, partsOf(chained ? text.slice(beginning.length) : text).map(packHex)]
  })
  return compressValue([from, packed])
}

function partsOf(text: string): Buffer[] {
  const parts: Buffer[] = []
  let read = 0
  for (const { 0: base64, index } of text.matchAll(quotedBase64)) {
    const bytes = Buffer.from(base64, 'base64')
    if (bytes.toString('base64') !== base64) continue
    parts.push(Buffer.from(text.slice(read, index), 'latin1'), bytes)
    read = index + base64.length
  }
  return [...parts, Buffer.from(text.slice(read), 'latin1')]
}

export function unpackBlock(bytes: Uint8Array): Block {
  const [from, packed] = expandValue<[number, PackedLine[]]>(bytes)
  const leaves: string[] = []
  const lines = packed.map(([chained, parts], at) => {
    const texts = parts.map((part, turn) => unpackHex(part).toString(turn % 2 === 0 ? 'latin1' : 'base64'))
    const line = Buffer.from((chained ? beginningOf(from + at, leaves.at(-1)) : '') + texts.join(''), 'latin1')
    leaves.push(leafOf(line))
    return line
  })
  return { from, lines, leaves }
}
