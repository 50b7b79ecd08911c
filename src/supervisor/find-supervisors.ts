import { readlinkSync, realpathSync } from 'node:fs'
import { dirname } from 'node:path'
import { readText, tryTo } from '../system/files.ts'
import { emptyGateArgv } from './process/start-gate.ts'
import { type Identity, listProcesses, supervisedFolder } from './processes.ts'

export interface FoundSupervisor extends Identity {
  /** Its state folder, where that is now. None if it was deleted. */
  dir: string | undefined
}

/** Every supervisor on this machine, of any release, whether current or retired. */
export async function findSupervisors(): Promise<FoundSupervisor[]> {
  const found = (await listProcesses()).flatMap(({ pid, startTicks, parent, dead }) => {
    const given = supervisedFolder(pid)
    return given === undefined || dead ? [] : { pid, startTicks, parent, dir: folderOf(pid, given) }
  })
  // Between fork and exec a child looks like its parent.
  return found.filter(({ parent }) => !found.some(({ pid }) => pid === parent)).map(({ parent: _, ...one }) => one)
}

export async function supervisorsIn(dir: string): Promise<FoundSupervisor[]> {
  const own = resolved(dir)
  return (await findSupervisors()).filter((found) => found.dir === own)
}

export interface ForeignSupervisor {
  message: string
  remedy: string
}

/** The mesh of `dir` knows nothing of what these run, and may start a second copy of it. */
export async function foreignSupervisors(dir: string): Promise<ForeignSupervisor[]> {
  const own = resolved(dir)
  // Asked together, they share one pass over /proc.
  const [supervisors, processes] = await Promise.all([findSupervisors(), listProcesses()])
  const isSpare = (pid: number): boolean => readText(`/proc/${pid}/cmdline`) === `${emptyGateArgv.join('\0')}\0`
  const hasRuns = (supervisor: number): boolean =>
    processes.some(({ pid, parent, dead }) => parent === supervisor && !dead && !isSpare(pid))
  const others = supervisors.filter((found) => found.dir !== own && hasRuns(found.pid))
  return others.map(({ pid, dir: other }) => ({
    message: `process ${pid} supervises the workloads of ${other ? `another state folder, ${other}` : 'a deleted state folder'}`,
    remedy: other
      ? `If that node is no longer wanted, stop its daemon and run: berth node reset --dir ${other}`
      : `To stop them, each with its grace: kill ${pid}`,
  }))
}

function resolved(dir: string): string {
  let real = dir
  tryTo(() => (real = realpathSync(dir)))
  return real
}

/** A supervisor works in a folder of its state folder, so that follows a move. Only its own user may look. */
function folderOf(pid: number, given: string): string | undefined {
  let cwd = ''
  tryTo(() => (cwd = readlinkSync(`/proc/${pid}/cwd`)))
  if (cwd.endsWith('/supervisor (deleted)')) return undefined
  return cwd.endsWith('/supervisor') ? dirname(cwd) : given
}
