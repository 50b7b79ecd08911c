import { readdirSync } from 'node:fs'
import { readText, tryTo } from '../system/files.ts'

/** With the boot id, this names one process for ever. A pid alone does not. */
export interface Identity {
  pid: number
  startTicks: number
}

export interface ProcessInfo extends Identity {
  parent: number
  session: number
  /** A zombie: it holds no resources, and signals have no effect on it. */
  dead: boolean
}

export function inspect(pid: number): ProcessInfo | undefined {
  const stat = readText(`/proc/${pid}/stat`)
  if (!stat) return undefined
  // The name before these fields may itself hold spaces and brackets.
  const fields = stat.slice(stat.lastIndexOf(')') + 2).split(' ')
  return {
    pid,
    parent: Number(fields[1]),
    session: Number(fields[3]),
    startTicks: Number(fields[19]),
    // A first thread that has ended shows as a zombie while the others run on.
    dead: (fields[0] === 'Z' || fields[0] === 'X') && Number(fields[17]) <= 1,
  }
}

export function identify(pid: number): Identity | undefined {
  const found = inspect(pid)
  return found && { pid, startTicks: found.startTicks }
}

export function isAlive({ pid, startTicks }: Identity): boolean {
  const now = inspect(pid)
  return now?.startTicks === startTicks && !now.dead
}

/** Whether it is `ancestor` or a descendant of that, or has gone. */
function isUnder(pid: number, ancestor: number): boolean {
  if (pid === ancestor) return true
  const parent = inspect(pid)?.parent
  return parent === undefined ? pid > 0 : isUnder(parent, ancestor)
}

/** The state folder that a supervisor of any release was started with. Nothing for another process. */
export function supervisedFolder(pid: number): string | undefined {
  return /\/supervisor\/main\.js\0(\/[^\0]*)\0/.exec(readText(`/proc/${pid}/cmdline`) ?? '')?.[1]
}

/** Whether it is the daemon, a tool that the daemon runs, or a supervisor, which an earlier daemon may have started. */
export function isOurs(pid: number, daemon: number): boolean {
  return isUnder(pid, daemon) || supervisedFolder(pid) !== undefined
}

/** Says whether the signal was sent. */
export function signalProcess(target: Identity, signal: NodeJS.Signals): boolean {
  return isAlive(target) && tryTo(() => process.kill(target.pid, signal))
}

let nextListing: Promise<ProcessInfo[]> | undefined

/** Lists all processes, as they are after the call. Runs that end together share one pass over /proc. */
export function listProcesses(): Promise<ProcessInfo[]> {
  nextListing ??= new Promise((resolve) => setImmediate(resolve)).then(() => {
    nextListing = undefined
    return readdirSync('/proc').flatMap((name) => (/^\d+$/.test(name) && inspect(Number(name))) || [])
  })
  return nextListing
}
