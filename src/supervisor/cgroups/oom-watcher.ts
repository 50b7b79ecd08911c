import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { readText } from '../../system/files.ts'
import { sawOutOfMemory } from './groups.ts'

// An engine may miss a kill for memory, since systemd removes a container's cgroup, and its count of kills, as soon as
// it is empty. The machine's count stays, so a kill is laid to a container unless its own cgroup has denied it.

const pollMs = 1000
const killedCode = 137

type Read = (path: string) => string | undefined

function machineKills(read: Read): number {
  return Number(/^oom_kill (\d+)/m.exec(read('/proc/vmstat') ?? '')?.[1] ?? 0)
}

/** The cgroup that counts a process's memory. */
export function memoryGroupOf(pid: number): string | undefined {
  const groups = readText(`/proc/${pid}/cgroup`) ?? ''
  const [, v1] = /^\d+:memory:(.+)$/m.exec(groups) ?? []
  const [, v2] = /^0::(.+)$/m.exec(groups) ?? []
  return v1 ? join('/sys/fs/cgroup/memory', v1) : v2 && join('/sys/fs/cgroup', v2)
}

/** One container, from just before its start. */
export class OomWatch {
  /** Set once it is seen to run. */
  group: string | undefined
  private wasKilled = false
  /** The machine's kills that were not of this container. */
  private others: number

  constructor(private readonly read: Read = readText) {
    this.others = machineKills(read)
  }

  check(kills: number): void {
    if (kills === this.others || !this.group || this.wasKilled) return
    this.wasKilled = sawOutOfMemory([this.group])
    if (!this.wasKilled && existsSync(this.group)) this.others = kills
  }

  /** Whether the container, which has exited with this code, met a kill for memory. */
  explains(code: number): boolean {
    const kills = machineKills(this.read)
    this.check(kills)
    return this.wasKilled || (code === killedCode && kills > this.others)
  }
}

/** Checks all watches on one timer. */
export class OomWatcher {
  private readonly watches = new Set<OomWatch>()
  private timer: NodeJS.Timeout | undefined

  add(): OomWatch {
    const watch = new OomWatch()
    this.watches.add(watch)
    this.timer ??= setInterval(() => {
      const kills = machineKills(readText)
      for (const each of this.watches) each.check(kills)
    }, pollMs)
    return watch
  }

  remove(watch: OomWatch): void {
    this.watches.delete(watch)
    if (this.watches.size > 0) return
    clearInterval(this.timer)
    this.timer = undefined
  }
}
