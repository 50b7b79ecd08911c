import { join } from 'node:path'
import { isMemberStore } from '../mesh/mesh.ts'
import type { Clock } from '../util/clock.ts'
import { LevelDisk } from './adapters/level-disk.ts'
import { damaged } from './adapters/level-folder.ts'
import { ReservedDisk } from './adapters/reserved-disk.ts'
import { loadSeed, makeStateFolder, reserveFlag, wasMember } from './state-folder.ts'

/** What must be closed, in the order in which it was opened. */
export type Closers = (() => unknown)[]

export async function closeAll(closers: Closers): Promise<void> {
  for (const closer of closers.splice(0).reverse()) await closer()
}

export interface OpenStore {
  level: LevelDisk
  disk: ReservedDisk
  seed: Uint8Array
}

/** Locks a state folder, which is made if it is new, and opens its store and its key. */
export async function openStore(dir: string, clock: Clock, closers: Closers): Promise<OpenStore> {
  const member = await wasMember(dir)
  await makeStateFolder(dir)
  // The store's lock is the folder's lock, so it comes before anything else is touched.
  const level = await LevelDisk.open(join(dir, 'store'), !member)
  closers.push(() => level.close())
  const disk = await ReservedDisk.open(level, reserveFlag(dir), clock)
  closers.push(() => disk.close())
  if (member && !isMemberStore(disk)) throw damaged(join(dir, 'store'), 'it is empty')
  return { level, disk, seed: await loadSeed(dir, isMemberStore(disk)) }
}
