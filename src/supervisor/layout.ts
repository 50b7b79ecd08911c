import { chmodSync, chownSync, mkdirSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { BerthError } from '../util/errors.ts'
import type { User } from './user.ts'

/** Ids and volume names come from other nodes, and become file names. */
export function fileName(name: string): string {
  if (/^\w[\w.:@-]{0,199}$/.test(name)) return name
  throw new BerthError('invalid', `${JSON.stringify(name)} cannot name a run or a volume.`)
}

/** A probe has a record while it runs, so that a later supervisor ends it and then removes the record. */
export const probeSuffix = '.probe'

export const supervisorDir = (dir: string): string => join(dir, 'supervisor')
export const recordsDir = (dir: string): string => join(dir, 'supervisor', 'runs')
/** The supervisor has no log, so with this file it asks the daemon to remove a container that it could not. */
export const unremovedFlag = (dir: string): string => join(dir, 'supervisor', 'unremoved')
/** In the supervisor's folder. */
export const sessionSocket = (id: string): string => `session-${fileName(id)}.sock`
export const volumesDir = (dir: string): string => join(dir, 'volumes')
export const outputDir = (dir: string, id: string): string => join(dir, 'output', fileName(id))
export const workRoot = (dir: string): string => join(dir, 'work')
export const workDir = (dir: string, id: string): string => join(workRoot(dir), fileName(id))
export const volumeDir = (dir: string, name: string): string => join(volumesDir(dir), fileName(name))

/** Makes a folder that the workloads' user may search but not list, and that other users cannot enter. */
export function makeSearchOnly(path: string, user: User | undefined): void {
  mkdirSync(path, { recursive: true })
  if (user) chownSync(path, 0, user.parentGid ?? user.gid)
  chmodSync(path, user ? 0o710 : 0o700)
}

/** Makes a working folder or a volume, and says whether it is new. One that exists keeps its owner and mode. */
export function makeOwned(path: string, user: User | undefined): boolean {
  makeSearchOnly(dirname(path), user)
  const isNew = mkdirSync(path, { recursive: true, mode: 0o700 }) !== undefined
  if (isNew && user) chownSync(path, user.uid, user.gid)
  return isNew
}
