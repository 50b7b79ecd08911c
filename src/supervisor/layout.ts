import { chmodSync, chownSync, mkdirSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { BerthError } from '../model/errors.ts'
import type { User } from './user.ts'

/** Ids and volume names come from other nodes, and become file names. */
export function fileName(name: string): string {
  if (/^\w[\w.:@-]{0,199}$/.test(name)) return name
  throw new BerthError('invalid', `${JSON.stringify(name)} cannot name a run or a volume.`)
}

export const supervisorDir = (dir: string): string => join(dir, 'supervisor')
export const recordsDir = (dir: string): string => join(dir, 'supervisor', 'runs')
export const volumesDir = (dir: string): string => join(dir, 'volumes')
export const outputDir = (dir: string, id: string): string => join(dir, 'output', fileName(id))
export const workDir = (dir: string, id: string): string => join(dir, 'work', fileName(id))
export const volumeDir = (dir: string, name: string): string => join(volumesDir(dir), fileName(name))

/** Makes a folder that workloads may pass through, but not list. */
export function makePassage(path: string): void {
  // The mode is set afterwards, since the umask applies to `mkdir`.
  if (mkdirSync(path, { recursive: true })) chmodSync(path, 0o711)
}

/** Makes a working folder or a volume. One that exists keeps its owner and mode. */
export function makeOwned(path: string, user: User | undefined): void {
  makePassage(dirname(path))
  if (mkdirSync(path, { recursive: true, mode: 0o755 }) && user) chownSync(path, user.uid, user.gid)
}
