import { freemem, totalmem } from 'node:os'
import { join } from 'node:path'
import type { RunKey } from '../../host/runtime.ts'
import type { CounterSource, MachineCounters, RunCounters } from '../../host/usage-meter.ts'
import { readText } from '../../system/files.ts'
import type { RunLocator } from '../locator.ts'
import { isAlive } from '../processes.ts'
import { RunStore } from '../run-store.ts'
import { type CgroupMount, cgroupMounts, foldersOf, groupIn } from './mounts.ts'

type Read = (path: string) => string | undefined

const seeDocs = 'See "When it is unknown" in docs/top.md'

/** The number after `key` in a file of keys and values, or with no key the file's one number. */
function numberIn(text: string | undefined, key?: string): number | undefined {
  const found = new RegExp(key ? `^${key} (\\d+)$` : '^(\\d+)$', 'm').exec(text ?? '')
  return found ? Number(found[1]) : undefined
}

function cpuMicrosOf(group: string, read: Read): number | undefined {
  const nanos = numberIn(read(join(group, 'cpuacct.usage')))
  return nanos === undefined ? numberIn(read(join(group, 'cpu.stat')), 'usage_usec') : nanos / 1000
}

/** The working set, as `docker stats` and Kubernetes count it: without the cached files that the kernel drops first. */
function memoryBytesOf(group: string, read: Read): number | undefined {
  const v2 = numberIn(read(join(group, 'memory.current')))
  const total = v2 ?? numberIn(read(join(group, 'memory.usage_in_bytes')))
  if (total === undefined) return undefined
  const inactive = numberIn(
    read(join(group, 'memory.stat')),
    v2 === undefined ? 'total_inactive_file' : 'inactive_file',
  )
  return Math.max(0, total - (inactive ?? 0))
}

/** Each counter from the first of the groups, of either version, that has it. */
export function countersOf(groups: string[], read: Read = readText): { cpuMicros?: number; memoryBytes?: number } {
  let cpuMicros: number | undefined
  let memoryBytes: number | undefined
  for (const group of groups) {
    cpuMicros ??= cpuMicrosOf(group, read)
    memoryBytes ??= memoryBytesOf(group, read)
  }
  return { cpuMicros, memoryBytes }
}

/**
 * The folders of the groups that an engine made for a container, from the /proc/PID/cgroup of its first process and of
 * this one. An engine names them by the container's id, and the process may be in a group below.
 */
export function containerGroups(mounts: CgroupMount[], its: string | undefined, ours: string | undefined): string[] {
  return ['cpuacct', 'memory', ''].flatMap((controller) => {
    const group = /^.*[0-9a-f]{64}[^/]*/.exec(groupIn(its, controller) ?? '')?.[0]
    // Outside this process's cgroup namespace.
    if (!group || group.startsWith('/..')) return []
    // The container has no group, and the id is that of a container in which Berth itself runs.
    if (groupIn(ours, controller)?.startsWith(group)) return []
    return foldersOf(mounts, controller, group).slice(0, 1)
  })
}

/** From the text of /proc/stat. */
export function machineTicks(stat: string | undefined): MachineCounters['cpu'] {
  // user, nice, system, idle, iowait, irq, softirq and steal. What follows is counted in those.
  const ticks = /^cpu +(.*)$/m
    .exec(stat ?? '')?.[1]
    ?.split(' ', 8)
    ?.map(Number)
  if (!ticks) return undefined
  const allTicks = ticks.reduce((sum, one) => sum + one, 0)
  const [, , , idle = 0, iowait = 0, , , steal = 0] = ticks
  return { allTicks, busyTicks: allTicks - idle - iowait - steal, cores: stat?.match(/^cpu\d/gm)?.length ?? 1 }
}

/** Reads what runs have used. It works from the supervisor's records, so it needs nothing of a supervisor itself. */
export class CgroupCounters implements CounterSource {
  private readonly records: RunStore

  constructor(dir: string) {
    this.records = new RunStore(dir)
  }

  machine(): MachineCounters {
    return { cpu: machineTicks(readText('/proc/stat')), memoryBytes: totalmem() - freemem() }
  }

  runReader(): (run: RunKey) => RunCounters | undefined {
    const mounts = cgroupMounts(readText('/proc/self/mountinfo'))
    const ours = readText('/proc/self/cgroup')
    return (run) => {
      const locator = this.records.locator(run)
      if (!locator) return undefined
      return locator.container ? ofContainer(locator, mounts, ours) : ofProcess(locator)
    }
  }
}

function ofProcess({ groups, leader }: RunLocator): RunCounters | undefined {
  const { cpuMicros, memoryBytes } = countersOf(groups)
  const lacks = (what: string): string =>
    groups.length === 0
      ? `no cgroup is delegated to its daemon. ${seeDocs}`
      : `no cgroup counts its ${what}. ${seeDocs}`
  if ((cpuMicros === undefined || memoryBytes === undefined) && !(leader && isAlive(leader))) return undefined
  return { cpuMicros: cpuMicros ?? lacks('CPU time'), memoryBytes: memoryBytes ?? lacks('memory') }
}

function ofContainer(
  { container, leader }: RunLocator,
  mounts: CgroupMount[],
  ours: string | undefined,
): RunCounters | undefined {
  const init = container?.init
  const groups = init ? containerGroups(mounts, readText(`/proc/${init.pid}/cgroup`), ours) : []
  const { cpuMicros, memoryBytes } = countersOf(groups)
  // Checked last, since its pid may have gone to another process.
  const first = init ?? leader
  if (!first || !isAlive(first)) return undefined
  const lacks = (what: string): string =>
    init
      ? `its container engine gives it no cgroup that counts ${what}. ${seeDocs}`
      : `its container is not among the processes that its daemon can see. ${seeDocs}`
  return { cpuMicros: cpuMicros ?? lacks('CPU time'), memoryBytes: memoryBytes ?? lacks('memory') }
}
