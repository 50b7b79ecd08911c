// LevelDB skips a damaged part of its write-ahead log without a word, and then deletes the log. So Berth looks first.
// The format is in LevelDB's doc/log_format.md: blocks of fragments, each with a checksum, a length and a type.

const blockBytes = 32 * 1024
const headerBytes = 7
const fragment = { whole: 1, first: 2, last: 4 } as const

const crcTable = Uint32Array.from({ length: 256 }, (_, byte) => {
  let crc = byte
  for (let bit = 0; bit < 8; bit++) crc = crc & 1 ? 0x82f63b78 ^ (crc >>> 1) : crc >>> 1
  return crc
})

/** CRC-32C, rotated and offset as LevelDB stores it. */
function checksum(log: Buffer, start: number, end: number): number {
  let crc = ~0
  for (let i = start; i < end; i++) crc = (crcTable[(crc ^ (log[i] ?? 0)) & 0xff] ?? 0) ^ (crc >>> 8)
  crc = ~crc
  return (((crc >>> 15) | (crc << 17)) + 0xa282ead8) >>> 0
}

/** Where the fragment at `start` ends, if there is a sound one there of a type up to `highestType`. */
function endOfFragment(log: Buffer, start: number, highestType: number): number | undefined {
  const type = log[start + 6] ?? 0
  if (type < fragment.whole || type > highestType) return undefined
  const end = start + headerBytes + log.readUInt16LE(start + 4)
  if (end > log.length || end - start > blockBytes - (start % blockBytes)) return undefined
  return checksum(log, start + 6, end) === log.readUInt32LE(start) ? end : undefined
}

/**
 * The offset at which acknowledged writes were damaged, if any were. A crash can tear only the last write, because each
 * is synced before the next starts. So a bad fragment is damage exactly when another write starts after it.
 */
export function findLogDamage(log: Buffer): number | undefined {
  let offset = 0
  for (;;) {
    const leftInBlock = blockBytes - (offset % blockBytes)
    if (leftInBlock < headerBytes) offset += leftInBlock
    const end = endOfFragment(log, offset, fragment.last)
    if (end === undefined) break
    offset = end
  }
  for (let later = offset + 1; later < log.length; later++) {
    if (endOfFragment(log, later, fragment.first) !== undefined) return offset
  }
  return undefined
}
