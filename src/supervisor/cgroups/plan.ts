import { accessSync, constants } from 'node:fs'
import { basename, dirname, join } from 'node:path'
import { readText, tryTo } from '../../system/files.ts'
import { cgroupMounts, foldersOf, groupIn } from './mounts.ts'

export type Controller = 'cpu' | 'memory'

/** A cgroup under which runs get their own. */
export interface Parent {
  version: 1 | 2
  path: string
}

export interface CgroupPlan {
  /** Holds each run's whole tree. */
  tree?: Parent
  cpu?: Parent
  memory?: Parent
  /** Counts CPU time in v1. In v2 every group does. */
  cpuacct?: Parent
  /** Whether our own processes must move into a leaf first: in v2, no group both holds some and limits its children. */
  vacate: boolean
}

/** The v2 group for Berth's own processes, beside those of its runs. systemd makes it, given `DelegateSubgroup=`. */
export const leafName = 'berth-daemon'

export interface CgroupFiles {
  read(path: string): string | undefined
  writable(path: string): boolean
}

const realFiles: CgroupFiles = { read: readText, writable: (path) => tryTo(() => accessSync(path, constants.W_OK)) }

export function words(text: string | undefined): string[] {
  return text?.match(/\S+/g) ?? []
}

/** This process's own group in the v1 hierarchy of a controller, or with '' in the v2 hierarchy. */
function ownGroup(files: CgroupFiles, controller: string): string | undefined {
  const own = groupIn(files.read('/proc/self/cgroup'), controller)
  return foldersOf(cgroupMounts(files.read('/proc/self/mountinfo')), controller, own).find(
    (path) => files.writable(path) && files.writable(join(path, 'cgroup.procs')),
  )
}

/** Works out what cgroups can do for this process, and changes nothing. `isOurs` is true of the daemon and supervisor. */
export function planCgroups(isOurs: (pid: number) => boolean, files: CgroupFiles = realFiles): CgroupPlan {
  const v1 = (controller: string): Parent | undefined => {
    const path = ownGroup(files, controller)
    return path ? { version: 1, path } : undefined
  }
  // Where both versions are mounted, v1 comes first: joining a v2 group waits on a lock of the whole kernel.
  const plan: CgroupPlan = { tree: v1('pids') ?? v1('freezer'), cpu: v1('cpu'), memory: v1('memory'), vacate: false }
  plan.cpuacct = v1('cpuacct')
  const own = ownGroup(files, '')
  if (!own) return plan

  const path = basename(own) === leafName && files.writable(dirname(own)) ? dirname(own) : own
  const parent: Parent = { version: 2, path }
  plan.tree ??= parent
  // Only the true root lacks this file, and it is exempt from the rule.
  const isRoot = files.read(join(path, 'cgroup.type')) === undefined
  const members = isRoot ? [] : words(files.read(join(path, 'cgroup.procs'))).map(Number)
  // systemd could not start the daemon again in a service's own group once that limits its children.
  if (members.length > 0 && (path.endsWith('.service') || !members.every(isOurs))) return plan

  for (const controller of words(files.read(join(path, 'cgroup.controllers')))) {
    if (controller !== 'cpu' && controller !== 'memory') continue
    plan[controller] = parent
    plan.vacate = members.length > 0
  }
  return plan
}
