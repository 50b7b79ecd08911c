import { existsSync, mkdirSync, readdirSync, rmdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { errnoOf, ifPresent, readText, tryTo } from '../../system/files.ts'
import { isOurs } from '../processes.ts'
import { daemonVariable } from '../protocol.ts'
import { type CgroupPlan, type Controller, leafName, type Parent, planCgroups, words } from './plan.ts'

export interface Limits {
  cpuMillis?: number
  memoryBytes?: number
  /** Its CPU time and memory are to be counted, also where it has no limit on them. */
  metered?: boolean
}

/** The files that set a limit, in order. An optional one is absent where the kernel does not account for swap. */
export function limitFiles(
  controller: Controller,
  version: 1 | 2,
  amount: number,
): { name: string; value: string; optional?: true }[] {
  if (controller === 'memory') {
    const [limit, swap] =
      version === 2 ? ['memory.max', 'memory.swap.max'] : ['memory.limit_in_bytes', 'memory.memsw.limit_in_bytes']
    return [
      { name: limit, value: `${amount}` },
      { name: swap, value: version === 2 ? '0' : `${amount}`, optional: true },
    ]
  }
  // The kernel's smallest quota is 1 ms, so a small share needs a longer period.
  const periodUs = amount < 10 ? 1_000_000 : 100_000
  const quotaUs = Math.max(1000, Math.round((amount * periodUs) / 1000))
  if (version === 2) return [{ name: 'cpu.max', value: `${quotaUs} ${periodUs}` }]
  return [
    { name: 'cpu.cfs_period_us', value: `${periodUs}` },
    { name: 'cpu.cfs_quota_us', value: `${quotaUs}` },
  ]
}

function set(group: string, name: string, value: string): void {
  writeFileSync(join(group, name), value, { flag: 'r+' })
}

/** In v1 a single thread that moves itself through `tasks` takes no global lock. */
export function joinFile(group: string): string {
  return join(group, existsSync(join(group, 'tasks')) ? 'tasks' : 'cgroup.procs')
}

function planForSupervisor(): CgroupPlan {
  // The daemon gives its pid, since after its death the parent is a stranger. One of release 0.1 does not.
  const daemon = Number(process.env[daemonVariable] ?? process.ppid)
  return planCgroups((pid) => isOurs(pid, daemon))
}

/** Makes the groups of runs, beneath the supervisor's own. */
export class Cgroups {
  constructor(private readonly plan: CgroupPlan = planForSupervisor()) {}

  /** The groups that a run is to have, for its record. The first holds its tree. */
  paths(name: string, { cpuMillis, memoryBytes, metered }: Limits): string[] {
    const { tree, cpu, memory, cpuacct } = this.plan
    const parents = [tree, cpuMillis ? cpu : undefined, memoryBytes ? memory : undefined]
    if (metered) parents.push(memory, cpuacct)
    return [...new Set(parents.flatMap((parent) => (parent ? join(parent.path, name) : [])))]
  }

  /** Returns the files to which a process writes 0 to join. */
  create(name: string, limits: Limits): string[] {
    const groups = this.paths(name, limits)
    for (const group of groups) mkdirSync(group)
    this.setLimits(name, limits)
    const { memory } = this.plan
    // A run that cannot be measured is still to start.
    if (limits.metered && memory?.version === 2) tryTo(() => this.delegate(memory, 'memory'))
    return groups.map(joinFile)
  }

  setLimits(name: string, limits: Limits): void {
    this.limit('cpu', name, limits.cpuMillis)
    this.limit('memory', name, limits.memoryBytes)
  }

  /** Kills every other process of the scope that this supervisor was started in. */
  killOthers(): void {
    const scope = this.plan.tree?.path
    if (!scope?.endsWith('.scope')) return
    for (const pid of groupMembers(scope)) if (pid > 0 && pid !== process.pid) tryTo(() => process.kill(pid, 'SIGKILL'))
  }

  private limit(controller: Controller, name: string, amount: number | undefined): void {
    const parent = this.plan[controller]
    if (!parent || !amount) return
    if (parent.version === 2) this.delegate(parent, controller)
    const group = join(parent.path, name)
    for (const file of limitFiles(controller, parent.version, amount)) {
      if (file.optional && !existsSync(join(group, file.name))) continue
      try {
        set(group, file.name, file.value)
      } catch (error) {
        // v1 refuses a quota above that of a group further up, which then is the limit.
        if (file.name !== 'cpu.cfs_quota_us' || errnoOf(error) !== 'EINVAL') throw error
      }
    }
  }

  private delegate({ path }: Parent, controller: Controller): void {
    if (words(readText(join(path, 'cgroup.subtree_control'))).includes(controller)) return
    if (this.plan.vacate) {
      mkdirSync(join(path, leafName), { recursive: true })
      // Listed anew, since the daemon may have been restarted, and either of us may have started a tool.
      for (const pid of words(readText(join(path, 'cgroup.procs')))) {
        tryTo(() => set(join(path, leafName), 'cgroup.procs', pid))
      }
    }
    set(path, 'cgroup.subtree_control', `+${controller}`)
  }
}

/** A workload with the rights to may have made groups of its own. Children come before their parent. */
function withSubgroups(group: string): string[] {
  const children = ifPresent(() => readdirSync(group, { withFileTypes: true }))?.filter((entry) => entry.isDirectory())
  return [...(children ?? []).flatMap(({ name }) => withSubgroups(join(group, name))), group]
}

export function groupMembers(group: string): number[] {
  return withSubgroups(group).flatMap((path) => words(readText(join(path, 'cgroup.procs'))).map(Number))
}

/** Keeps a tree from forking faster than it is killed, where the kernel offers a way. */
export function killGroup(group: string): void {
  if (!tryTo(() => set(group, 'cgroup.kill', '1'))) tryTo(() => set(group, 'pids.max', '0'))
}

export function sawOutOfMemory(groups: string[]): boolean {
  const counters = groups.flatMap((group) => [join(group, 'memory.events'), join(group, 'memory.oom_control')])
  return counters.some((path) => /^oom_kill [1-9]/m.test(readText(path) ?? ''))
}

/** Says whether they are all gone. The kernel refuses while a process is still on its way out. */
export function removeGroups(groups: string[]): boolean {
  return groups.flatMap(withSubgroups).every((path) => tryTo(() => rmdirSync(path)) || !existsSync(path))
}
