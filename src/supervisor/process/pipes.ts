import { spawn, spawnSync } from 'node:child_process'
import { once } from 'node:events'
import { closeSync, constants, fchownSync, mkdirSync, openSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { tryTo } from '../../system/files.ts'
import type { User } from '../user.ts'

const batch = 32

export interface Pipe {
  readFd: number
  writeFd: number
}

/**
 * Real pipes for output. What Node calls a pipe is a socket, on which `echo >/dev/stderr` fails. It has no call that
 * makes a pipe, so named ones are made in batches, opened and unlinked.
 */
export class Pipes {
  private readonly spare: number[] = []

  constructor(private readonly folder: string) {}

  /** There is none when the disk has no room for one. */
  take(user: User | undefined): Pipe | undefined {
    if (this.spare.length === 0) tryTo(() => this.refill())
    const readFd = this.spare.at(-1)
    if (readFd === undefined) return undefined
    // Opening /dev/stderr is checked against the pipe's owner.
    if (user) fchownSync(readFd, user.uid, user.gid)
    const writeFd = openSync(`/proc/self/fd/${readFd}`, constants.O_WRONLY)
    this.spare.pop()
    return { readFd, writeFd }
  }

  private refill(): void {
    const paths = Array.from({ length: batch }, (_, index) => join(this.folder, `${index}`))
    mkdirSync(this.folder, { recursive: true })
    try {
      spawnSync('mkfifo', ['-m', '600', ...paths], { stdio: 'ignore' })
      for (const path of paths) this.spare.push(openSync(path, constants.O_RDONLY | constants.O_NONBLOCK))
    } finally {
      rmSync(this.folder, { recursive: true })
    }
  }
}

/**
 * A pipe for stdin. A named one will not do: opening /dev/stdin after its writer has closed would wait for ever. So a
 * shell makes one, and holds it until it has been opened here.
 */
export async function anonymousPipe(user: User | undefined): Promise<Pipe> {
  const script = `exec 3<&0; : | /bin/sh -c 'exec 4<&0 <&3; echo $$; read -r _'`
  const shell = spawn('/bin/sh', ['-c', script], { stdio: ['pipe', 'pipe', 'ignore'] })
  let readFd: number | undefined
  try {
    await once(shell, 'spawn')
    const [pid] = await Promise.race([once(shell.stdout, 'data'), once(shell.stdout, 'end')])
    const path = `/proc/${Number(pid)}/fd/4`
    readFd = openSync(path, constants.O_RDONLY)
    if (user) fchownSync(readFd, user.uid, user.gid)
    return { readFd, writeFd: openSync(path, constants.O_WRONLY) }
  } catch (error) {
    closeAll([readFd])
    throw error
  } finally {
    shell.stdin?.destroy()
  }
}

export function closeAll(fds: (number | undefined)[]): void {
  for (const fd of fds) if (fd !== undefined) closeSync(fd)
}
