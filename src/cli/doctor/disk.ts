import { accessSync, constants, existsSync, type StatsFs, statfsSync, statSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { tryTo } from '../../system/files.ts'
import { formatBytes } from '../../util/quantity.ts'
import { type CheckResult, failure, problemsOrOk, warning } from './finding.ts'

const failFreeBytes = 64 * 2 ** 20

const warnFreeBytes = 2 ** 30

/** By their magic numbers, from linux/magic.h. */
const unsuitableFileSystems = new Map([
  [0x01021994, 'tmpfs, which a reboot empties'],
  [0x858458f6, 'ramfs, which a reboot empties'],
  [0x6969, 'NFS, where locks and syncs cannot be relied on'],
  [0xff534d42, 'CIFS, where locks and syncs cannot be relied on'],
  [0xfe534d42, 'SMB, where locks and syncs cannot be relied on'],
])

const makeRoom = 'Delete finished jobs and unused volumes, or grow the disk. See "A full disk" in docs/operations.md'

const makeReserve = 'It needs free space, fallocate from util-linux, and a file system that supports it'

/** The last two are what the daemon reports. The folder need not exist yet. */
export function checkDisk(dir: string, diskFailure: string | undefined, reserveProblem?: string): CheckResult[] {
  let folder = dir
  while (!existsSync(folder)) folder = dirname(folder)
  if (!statSync(folder).isDirectory() || !tryTo(() => accessSync(folder, constants.W_OK | constants.X_OK))) {
    return [failure(`${folder} is not a folder that you may write to`, "Run this as the daemon's user, or give --dir")]
  }
  const key = join(dir, 'key')
  const isKeyOpen = ((statSync(key, { throwIfNoEntry: false })?.mode ?? 0) & 0o077) !== 0
  return [
    ...checkDaemonDisk(diskFailure, reserveProblem),
    ...checkFileSystem(dir, statfsSync(folder)),
    ...(isKeyOpen ? [failure(`other users have access to ${key}`, 'Give it mode 600')] : []),
  ]
}

/** What the daemon itself says. */
export function checkDaemonDisk(diskFailure: string | undefined, reserveProblem?: string): CheckResult[] {
  return [
    ...(diskFailure ? [failure(diskFailure, makeRoom)] : []),
    ...(reserveProblem ? [warning(`there is no reserve for a full disk: ${reserveProblem}`, makeReserve)] : []),
  ]
}

export function checkFileSystem(dir: string, { type, bavail, bsize, files, ffree }: StatsFs): CheckResult[] {
  const freeBytes = bavail * bsize
  const free = `${formatBytes(freeBytes)} is free for ${dir}`
  const unfit = unsuitableFileSystems.get(type)
  return problemsOrOk(
    [
      freeBytes < warnFreeBytes && (freeBytes < failFreeBytes ? failure : warning)(`only ${free}`, makeRoom),
      // A file system with no fixed number of inodes says that it has none.
      files > 0 && ffree < 1000 && failure(`only ${ffree} more files can be made in ${dir}`, makeRoom),
      !!unfit && warning(`${dir} is on ${unfit}`, 'Keep the state folder on a local disk, with --dir'),
    ],
    free,
  )
}
