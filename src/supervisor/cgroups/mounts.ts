import { join, relative } from 'node:path'

/** One mount of a cgroup hierarchy. */
export interface CgroupMount {
  /** Those of a v1 hierarchy. The v2 hierarchy has only ''. */
  controllers: string[]
  /** The group that is at the mount point. */
  root: string
  mountPoint: string
}

/** mountinfo writes a space or a backslash, as systemd's names have, in octal. */
function unescaped(path: string): string {
  return path.replace(/\\([0-7]{3})/g, (_, octal: string) => String.fromCharCode(Number.parseInt(octal, 8)))
}

/** From the text of /proc/self/mountinfo. */
export function cgroupMounts(mountinfo: string | undefined): CgroupMount[] {
  return (mountinfo ?? '').split('\n').flatMap((line) => {
    const [[, , , root = '', mountPoint = ''] = [], [type, , options = ''] = []] = line
      .split(' - ')
      .map((half) => half.split(' '))
    if (type !== 'cgroup' && type !== 'cgroup2') return []
    const controllers = type === 'cgroup' ? options.split(',') : ['']
    return { controllers, root: unescaped(root), mountPoint: unescaped(mountPoint) }
  })
}

/** From the text of /proc/PID/cgroup: its group in the v1 hierarchy of a controller, or with '' in the v2 hierarchy. */
export function groupIn(membership: string | undefined, controller: string): string | undefined {
  return (membership ?? '')
    .split('\n')
    .map((line) => /^\d+:([^:]*):(.*)$/.exec(line))
    .find((match) => match?.[1]?.split(',').includes(controller))?.[2]
}

/** The folders at which a group is mounted. */
export function foldersOf(mounts: CgroupMount[], controller: string, group: string | undefined): string[] {
  return mounts.flatMap(({ controllers, root, mountPoint }) => {
    if (group === undefined || !controllers.includes(controller)) return []
    const within = relative(root, group)
    return within.startsWith('..') ? [] : join(mountPoint, within)
  })
}
