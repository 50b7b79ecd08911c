import { readlinkSync } from 'node:fs'
import { readdir, readlink } from 'node:fs/promises'
import { limits } from '../../model/limits.ts'
import { errnoOf, listFolder, readText } from '../../system/files.ts'
import { Cache } from '../../util/cache.ts'
import type { RunLocator } from '../locator.ts'
import { ProcessTree } from '../process/tree.ts'
import { listProcesses, type ProcessInfo } from '../processes.ts'
import type { Listener } from './listeners.ts'

/** In place of a descriptor's path, for a socket that can only be a hidden process's. */
const inferred = ''

const linkOf = ({ inode }: Listener): string => `socket:[${inode}]`
const isDenied = (error: unknown): boolean => errnoOf(error) === 'EACCES' || errnoOf(error) === 'EPERM'

/** Throws only if it is not allowed. The descriptor may have been closed. */
function readLink(path: string): string | undefined {
  try {
    return readlinkSync(path)
  } catch (error) {
    if (isDenied(error)) throw error
    return undefined
  }
}

/** Takes out of `wanted` the sockets that the process holds. Says whether its descriptors could be seen. */
async function search(
  pid: number,
  wanted: Map<string, Listener>,
  onFound?: (listener: Listener, path: string) => void,
): Promise<boolean> {
  try {
    let folder = `/proc/${pid}/fd`
    // A first thread that has ended shows none, while the others run on.
    if ((await readdir(folder)).length === 0) folder = `/proc/${pid}/task/${listFolder(`/proc/${pid}/task`).at(-1)}/fd`
    for (const fd of await readdir(folder)) {
      const link = readLink(`${folder}/${fd}`) ?? ''
      const listener = wanted.get(link)
      if (listener) onFound?.(listener, `${folder}/${fd}`)
      wanted.delete(link)
      if (wanted.size === 0) break
    }
    return true
  } catch (error) {
    if (errnoOf(error) === 'ENOENT' || errnoOf(error) === 'ESRCH') return true
    if (isDenied(error)) return false
    throw error
  }
}

function usersOf(pid: number): number[] {
  const uids = /^Uid:\s*(.*)/m.exec(readText(`/proc/${pid}/status`) ?? '')?.[1]
  return uids?.split(/\s+/).map(Number) ?? [process.getuid?.() ?? -1]
}

/**
 * With no cgroup, a daemon that has left the run's session and rewritten its environment, as nginx does, is out of the
 * tree's sight. It is taken to be the run's if it is younger, and shares the working folder of the first process.
 */
async function daemonsOf({ groups, leader, decision }: RunLocator): Promise<ProcessInfo[]> {
  if (groups.length > 0 || !leader || decision === undefined) return []
  const folderOf = (pid: number): Promise<string | undefined> => readlink(`/proc/${pid}/cwd`).catch(() => undefined)
  const folder = await folderOf(leader.pid)
  // Anything may be running in a folder that is not the instance's own.
  if (!folder?.includes(decision)) return []
  const younger = (await listProcesses()).filter(({ startTicks }) => startTicks >= leader.startTicks)
  const folders = await Promise.all(younger.map(({ pid }) => folderOf(pid)))
  return younger.filter((_, at) => folders[at] === folder)
}

/** Finds out which listening sockets a run's processes hold, and remembers under which descriptor. */
export class SocketHolders {
  private readonly paths = new Cache<string, string>(4 * limits.instancesPerHost)

  /** Whether the descriptor under which the run was found to hold it is still that socket. */
  stillHolds({ mark }: RunLocator, listener: Listener): boolean {
    const path = this.paths.get(`${mark}/${listener.inode}`)
    try {
      return Boolean(path) && readLink(path ?? '') === linkOf(listener)
    } catch {
      return false
    }
  }

  /** `listeners` must have been read just now. */
  async heldBy(locator: RunLocator, listeners: Listener[]): Promise<Listener[]> {
    const keyOf = ({ inode }: Listener): string => `${locator.mark}/${inode}`
    const held = listeners.filter((one) => this.stillHolds(locator, one) || this.paths.get(keyOf(one)) === inferred)
    const wanted = new Map(listeners.filter((one) => !held.includes(one)).map((one) => [linkOf(one), one]))
    if (wanted.size === 0) return held
    const note = (listener: Listener, path: string): void => {
      this.paths.set(keyOf(listener), path)
      held.push(listener)
    }
    const hiddenUsers = new Set<number>()
    for (const { pid } of await new ProcessTree(locator, true).members()) {
      if (wanted.size > 0 && !(await search(pid, wanted, note))) for (const uid of usersOf(pid)) hiddenUsers.add(uid)
    }
    for (const { pid } of wanted.size > 0 ? await daemonsOf(locator) : []) await search(pid, wanted, note)
    // One that runs as another user may have bound its port as root first.
    if ([...hiddenUsers].some((uid) => uid !== process.getuid?.())) hiddenUsers.add(0)
    // Only root sees the descriptors of a program with capabilities of its own, as a web server on port 80 has. Such a
    // program is taken to hold a socket of its user that no process in sight holds.
    for (const [link, { uid }] of wanted) if (!hiddenUsers.has(uid)) wanted.delete(link)
    for (const { pid } of wanted.size > 0 ? await listProcesses() : []) if (wanted.size > 0) await search(pid, wanted)
    for (const listener of wanted.values()) note(listener, inferred)
    return held
  }
}
