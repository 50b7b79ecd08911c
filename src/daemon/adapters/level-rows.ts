// LevelDB does not check what it reads, so each value ends in a CRC-32 of its key and itself. That cannot tell of a row
// which damage has hidden, nor of an older or deleted one which then shows in its place. So the checksum index holds
// each row's checksum a second time, far from the row, and every read compares the two.

import { crc32 } from 'node:zlib'
import { type Change, logPrefixOf, type Range } from '../../store/disk.ts'
import { BerthError } from '../../util/errors.ts'
import type { Db } from './level-folder.ts'

const checksumBytes = 4
const indexPrefix = '~'
const rowsPerStep = 1000

type Row = [key: string, value: Uint8Array]
export type Batch = ({ type: 'put'; key: string; value: Uint8Array } | { type: 'del'; key: string })[]

/** Hex keeps the order, and shares no text with the key: compression would store shared text once, for both. */
const indexKey = (key: string): string => indexPrefix + Buffer.from(key).toString('hex')
const rowKey = (key: string): string => Buffer.from(key.slice(indexPrefix.length), 'hex').toString()
const isIndexedKey = (key: string): boolean => logPrefixOf(key) === undefined
const checksumOf = (stored: Uint8Array): Uint8Array => stored.subarray(-checksumBytes)

export function batchOf(changes: Change[]): Batch {
  const batch: Batch = []
  for (const [key, value] of changes) {
    const stored = value && withChecksum(key, value)
    batch.push(operation(key, stored))
    if (isIndexedKey(key)) batch.push(operation(indexKey(key), stored && checksumOf(stored)))
  }
  return batch
}

/** `indexed`: the checksum index is complete. */
export function readRow(db: Db, key: string, indexed: boolean): Uint8Array | undefined {
  // A write on another thread may land between the two reads. No second one can begin while this runs.
  for (let tries = 0; tries < 2; tries++) {
    const stored = db.getSync(key)
    const value = stored && withoutChecksum(key, stored)
    if (!indexed || !isIndexedKey(key) || agree(stored, db.getSync(indexKey(key)))) return value
  }
  throw notAsWritten(key)
}

export async function readRange(db: Db, range: Range, indexed: boolean): Promise<Row[]> {
  const snapshot = db.snapshot()
  try {
    const [stored, index] = await Promise.all([
      rowsOf(db, { ...range, snapshot }),
      indexed ? rowsOf(db, { ...range, gte: indexKey(range.gte), lt: indexKey(range.lt), snapshot }) : undefined,
    ])
    const rows = stored.map(([key, bytes]): Row => [key, withoutChecksum(key, bytes)])
    if (index) compare(stored, index, stored.length === range.limit)
    return rows
  } finally {
    await snapshot.close()
  }
}

/**
 * An iterator sets room aside for as many rows as it is asked for, and keeps it until it is garbage collected. Most ranges
 * are empty, and `all` would take 64 kB for each.
 */
async function rowsOf(db: Db, range: Range & { snapshot: ReturnType<Db['snapshot']> }): Promise<Row[]> {
  const iterator = db.iterator(range)
  const rows: Row[] = []
  try {
    for (;;) {
      const more = await iterator.nextv(Math.min(Math.max(8, 8 * rows.length), 1000))
      if (more.length === 0) return rows
      rows.push(...more)
    }
  } finally {
    await iterator.close()
  }
}

/** What makes the index right for some of the rows from `from` on, and where to go on. No write may come between. */
export async function indexStep(db: Db, from: string): Promise<{ batch: Batch; next?: string }> {
  const rows = await db.iterator({ gte: from, lt: indexPrefix, limit: rowsPerStep }).all()
  const last = rows[rowsPerStep - 1]?.[0]
  const logPrefix = last && logPrefixOf(last)
  const next = last && (logPrefix ? `${logPrefix}\x7f` : `${last}\0`)
  const stale = new Map(await db.iterator({ gte: indexKey(from), lt: indexKey(next ?? indexPrefix) }).all())
  const batch: Batch = []
  for (const [key, stored] of rows.filter(([key]) => isIndexedKey(key))) {
    withoutChecksum(key, stored)
    if (!agree(stored, stale.get(indexKey(key)))) batch.push(operation(indexKey(key), checksumOf(stored)))
    stale.delete(indexKey(key))
  }
  for (const key of stale.keys()) batch.push(operation(key, undefined))
  return { batch, next }
}

/** `cutShort`: the rows stop at a limit, so the index may go further. */
function compare(rows: Row[], index: Row[], cutShort: boolean): void {
  let at = 0
  for (const [key, stored] of rows) {
    if (!isIndexedKey(key)) continue
    const [listed, checksum] = index[at++] ?? []
    // The checksum covers the key.
    if (!agree(stored, checksum)) throw notAsWritten(listed && listed < indexKey(key) ? rowKey(listed) : key)
  }
  const missing = index[at]
  if (missing && !cutShort) throw notAsWritten(rowKey(missing[0]))
}

function agree(stored: Uint8Array | undefined, checksum: Uint8Array | undefined): boolean {
  return stored && checksum ? Buffer.compare(checksumOf(stored), checksum) === 0 : stored === checksum
}

function notAsWritten(key: string): BerthError {
  return new BerthError('damaged', `the record ${JSON.stringify(key)} is missing, or is not the one last written`)
}

function operation(key: string, value: Uint8Array | undefined): Batch[number] {
  return value ? { type: 'put', key, value } : { type: 'del', key }
}

function withChecksum(key: string, value: Uint8Array): Uint8Array {
  const stored = Buffer.allocUnsafe(value.length + checksumBytes)
  stored.set(value)
  stored.writeUInt32BE(crc32(value, crc32(key)), value.length)
  return stored
}

function withoutChecksum(key: string, stored: Uint8Array): Uint8Array {
  const bytes = Buffer.from(stored.buffer, stored.byteOffset, stored.length)
  const value = bytes.subarray(0, -checksumBytes)
  if (bytes.length < checksumBytes || bytes.readUInt32BE(value.length) !== crc32(value, crc32(key))) {
    throw new BerthError('damaged', `the record ${JSON.stringify(key)} does not match its checksum`)
  }
  return value
}
