import { randomBytes } from 'node:crypto'
import { existsSync } from 'node:fs'
import { constants, readdir, readFile, rm, stat, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { Level } from 'level'
import { ifMissing, ifPresent } from '../../system/files.ts'
import { BerthError, hasCode, messageOf } from '../../util/errors.ts'
import { findLogDamage } from './level-log.ts'
import { makeScratchStore, removeScratchStore, removeScratchStores } from './level-scratch.ts'
import { isTableDamaged } from './level-table.ts'

/** `level` types only what browsers have too. */
export type Db = Level<string, Uint8Array> & {
  compactRange(start: string, end: string): Promise<void>
  approximateSize(start: string, end: string): Promise<number>
  getProperty(name: string): string
}

const isLog = /^\d+\.log$/
const isData = /^\d+\.(log|ldb|sst)$/
const isTable = /^\d+\.(ldb|sst)$/
/** How much of the newest tables every start checks. A row and the copy of its checksum can share a block only there. */
const newestTableBytes = 8 * 1024 * 1024
const indexedName = 'indexed'
const probeName = 'room'
const spareBytes = 1024 * 1024
/** The defaults are 8 and 4 MiB. Five threads fill them, and in time malloc keeps room for them in each one's arena. */
const memory = { cacheSize: 1024 * 1024, writeBufferSize: 1024 * 1024 }

export function diskFailing(path: string, cause: unknown): BerthError {
  if (hasCode(cause, 'disk-failing')) return cause
  const remedy = 'Free some space there, or check the disk'
  return new BerthError('disk-failing', `Cannot use the store in ${path}: ${messageOf(cause)}. ${remedy}`, { cause })
}

/** LevelDB gives the cause only as text. */
export function isDiskFull(error: unknown): boolean {
  return /no space left on device|quota exceeded|EDQUOT/i.test(messageOf(error))
}

export function damaged(path: string, reason: string): BerthError {
  const remedy = 'Its data was left as it is. Run "berth node reset", forget this node, and join again'
  return new BerthError('damaged', `The store in ${path} is damaged: ${reason}. ${remedy}`)
}

/** Damage that a read finds, once the store is open, is reported as a failing disk. */
export function isDamage(error: unknown): boolean {
  return hasCode(error, 'damaged') || (hasCode(error, 'disk-failing') && isDamage((error as Error).cause))
}

async function sizeOf(path: string, pattern: RegExp): Promise<number> {
  let bytes = 0
  for (const name of await readdir(path)) {
    // LevelDB deletes files while it runs.
    if (pattern.test(name)) bytes += (await stat(join(path, name)).catch(ifMissing))?.size ?? 0
  }
  return bytes
}

export async function logNames(path: string): Promise<string[]> {
  return (await readdir(path)).filter((name) => isLog.test(name))
}

/** Refuses the kinds of damage that LevelDB would answer by going on without the data. */
/** Only reads. Resolves with the names of the store's files, and rejects if its logs or `CURRENT` are lost or damaged. */
export async function inspectLogs(path: string, mustExist: boolean): Promise<string[]> {
  const names = (await readdir(path).catch(ifMissing)) ?? []
  const logs = names.filter((name) => isLog.test(name))
  if (mustExist && names.length === 0) throw damaged(path, 'it is missing or empty')
  if (mustExist || (names.length > 0 && (await sizeOf(path, isData)) > 0)) {
    if (!names.includes('CURRENT')) throw damaged(path, 'the file CURRENT is missing')
    if (logs.length === 0) throw damaged(path, 'its file NUMBER.log is missing, which held the latest changes')
  }
  for (const name of logs) {
    const offset = findLogDamage((await readFile(join(path, name)).catch(ifMissing)) ?? Buffer.alloc(0))
    if (offset !== undefined) throw damaged(path, `${name} has a bad record at byte ${offset}`)
  }
  return names
}

async function inspect(path: string, mustExist: boolean): Promise<void> {
  const names = await inspectLogs(path, mustExist)
  const bad = await damagedTables(path, names, (await isIndexed(path)) ? newestTableBytes : Number.POSITIVE_INFINITY)
  if (bad.length > 0 && !(await opensWithout(path, bad))) {
    throw damaged(path, `${bad.join(', ')} does not match its checksums`)
  }
}

async function damagedTables(path: string, names: string[], budgetBytes: number): Promise<string[]> {
  const newestFirst = names.filter((name) => isTable.test(name)).sort((a, b) => parseInt(b, 10) - parseInt(a, 10))
  const bad: string[] = []
  let checkedBytes = 0
  for (const name of newestFirst) {
    if (checkedBytes >= budgetBytes) break
    // Another daemon may hold the folder, and delete tables.
    const size = (await stat(join(path, name)).catch(ifMissing))?.size ?? 0
    if (ifPresent(() => isTableDamaged(join(path, name)))) bad.push(name)
    checkedBytes += size
  }
  return bad
}

/**
 * A crash leaves half-written tables that the manifest does not list, and those are no damage. LevelDB reads the
 * manifest for us, in a scratch folder that lacks them.
 */
async function opensWithout(path: string, tables: string[]): Promise<boolean> {
  const scratch = await makeScratchStore(path, (name) => isTable.test(name) && !tables.includes(name))
  try {
    const db = new Level(scratch, { createIfMissing: false })
    await db.open()
    await db.close()
    return true
  } catch (error) {
    if ((error as { cause?: { code?: string } }).cause?.code === 'LEVEL_CORRUPTION') return false
    throw error
  } finally {
    await removeScratchStore(scratch)
  }
}

/**
 * Whether the checksum index is complete. Each opening gives the manifest a new name, so this turns false once the store
 * has been opened by a release that does not keep the index.
 */
export async function isIndexed(path: string): Promise<boolean> {
  const read = (name: string): Promise<string | undefined> => readFile(join(path, name), 'utf8').catch(ifMissing)
  return (await read('CURRENT')) === (await read(indexedName))
}

export async function markIndexed(path: string): Promise<void> {
  // Written in place, which needs no free block. A torn write only causes the index to be checked again.
  await writeFile(join(path, indexedName), await readFile(join(path, 'CURRENT')), {
    flag: constants.O_WRONLY | constants.O_CREAT,
    flush: true,
  })
}

async function openAt(location: string, createIfMissing: boolean): Promise<Db> {
  const options = { keyEncoding: 'utf8', valueEncoding: 'view', createIfMissing, ...memory }
  const db = new Level<string, Uint8Array>(location, options)
  await db.open()
  return db as Db
}

/** The linked LOCK keeps other daemons out of the store itself. */
async function openForReading(path: string): Promise<Db> {
  const isLinked = (name: string): boolean => isTable.test(name) || name === 'LOCK'
  const scratch = await makeScratchStore(path, isLinked, (name) => isLog.test(name))
  return openAt(scratch, false).catch(async (error: unknown) => {
    await removeScratchStore(scratch)
    throw error
  })
}

/** LevelDB writes as it opens. With no room for that, a store is opened at another `location`, and must only be read. */
export async function openLevel(path: string, createIfMissing: boolean): Promise<Db> {
  try {
    await inspect(path, !createIfMissing)
    const db = await openAt(path, createIfMissing).catch((error: Error) =>
      isDiskFull(error.cause) && existsSync(join(path, 'CURRENT')) ? openForReading(path) : Promise.reject(error),
    )
    await removeScratchStores(path, db.location)
    return db
  } catch (error) {
    if (error instanceof BerthError) throw error
    const cause = (error as Error).cause ?? error
    const { code } = cause as { code?: string }
    if (code === 'LEVEL_LOCKED') {
      throw new BerthError('folder-in-use', `Another daemon holds ${path}. Stop it, or use another state folder.`)
    }
    const reason = messageOf(cause)
    if (code === 'LEVEL_CORRUPTION' || /MANIFEST-\d+: No such file/.test(reason)) throw damaged(path, reason)
    throw diskFailing(path, cause)
  }
}

/** Rejects unless there is room to turn the logs into a table. Only a write tells: quotas do not show in statfs. */
export async function proveRoom(path: string): Promise<void> {
  const neededBytes = (await sizeOf(path, /^\d+\.log$|^MANIFEST-/)) + spareBytes
  // Random, so that a file system that compresses cannot make it small.
  const block = randomBytes(256 * 1024)
  const probe = join(path, probeName)
  try {
    await writeFile(probe, Array(Math.ceil(neededBytes / block.length)).fill(block), { flush: true })
  } finally {
    await rm(probe, { force: true })
  }
}
