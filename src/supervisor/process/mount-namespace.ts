import { spawnSync } from 'node:child_process'
import { accessSync, constants, existsSync, realpathSync, statSync } from 'node:fs'
import { dirname, relative } from 'node:path'
import type { Launch } from '../../host/runtime.ts'
import { ifPresent, tryTo } from '../../system/files.ts'
import { quote } from '../../system/programs.ts'
import { supervisorDir, volumeDir, volumesDir, workDir } from '../layout.ts'
import type { Setup } from '../protocol.ts'
import type { User } from '../user.ts'

const readWrite = constants.R_OK | constants.W_OK

function mayAccess(path: string, user: User | undefined, wanted: number): boolean {
  if (!user || user.uid === 0) return tryTo(() => accessSync(path, wanted))
  const { uid, gid, mode } = statSync(path)
  return ((mode >> (uid === user.uid ? 6 : gid === user.gid ? 3 : 0)) & wanted) === wanted
}

/** The outermost folder on the way to `path`, itself included, that the user cannot search. */
export function firstUnsearchable(path: string, user: User): string | undefined {
  if (path === '/') return undefined
  return firstUnsearchable(dirname(path), user) ?? (mayAccess(path, user, constants.X_OK) ? undefined : path)
}

/** Follows the links in a mount's source, since a workload may have left one that leads out of `allow.paths`. */
export function mountSource(from: string, { allowedPaths }: Setup): string {
  const real = ifPresent(() => realpathSync(from))
  if (!real) throw new Error(`${from} does not exist on this node, so it cannot be mounted`)
  const roots = allowedPaths.flatMap((path) => ifPresent(() => realpathSync(path)) ?? [])
  if (roots.some((root) => root === '/' || `${real}/`.startsWith(`${root}/`))) return real
  throw new Error(`${from} leads outside this node's allow.paths, so it cannot be mounted`)
}

export function devicePath(path: string): string {
  const real = ifPresent(() => realpathSync(path))
  if (real) return real
  throw new Error(`the device ${path} is missing. Attach it, or correct "devices" in the node file`)
}

let mayUnshare: boolean | undefined

/** Root inside a container often may not. */
export function hasNamespaces(): boolean {
  mayUnshare ||= spawnSync('unshare', ['--mount', 'setpriv', '--version'], { stdio: 'ignore' }).status === 0
  return mayUnshare
}

function mountSteps(launch: Launch, setup: Setup): string[] {
  return launch.mounts.flatMap(({ from, to, readOnly }) => {
    const source = mountSource(from, setup)
    if (from === to && !readOnly) return []
    if (!setup.user || !hasNamespaces()) {
      throw new Error(
        `mounting ${from} for a process needs a daemon that is root and may mount, with unshare and setpriv. ` +
          'Use an image, or give the same path as "from" and "to" without "readOnly"',
      )
    }
    if (!existsSync(to)) throw new Error(`${to} does not exist on this node. Create it, or use an image`)
    return `mount --bind -o ${readOnly ? 'ro' : 'bind'} ${quote(source)} ${quote(to)}`
  })
}

/** The workload gets a device node of its own over the real one, so no other gains access and nothing needs undoing. */
function deviceSteps(dir: string, launch: Launch, { user }: Setup): string[] {
  const stage = supervisorDir(dir)
  const steps = launch.devicePaths.map(devicePath).flatMap((path, index) => {
    const stats = statSync(path)
    const isNode =
      stats.isCharacterDevice() || stats.isBlockDevice() || (stats.isDirectory() && path.startsWith('/dev/'))
    if (stats.isDirectory() ? !(isNode && user) : mayAccess(path, user, readWrite)) return []
    if (!user || !isNode || !hasNamespaces()) {
      throw new Error(`the workload's user may not read and write the device ${path}. Change its owner or mode`)
    }
    const copy = quote(`${stage}/${index}`)
    return [
      `cp -R ${quote(path)} ${copy}`,
      `chown -hR ${user.uid}:${user.gid} ${copy}`,
      `chmod -R u+rw ${copy}`,
      `mount --bind ${copy} ${quote(path)}`,
    ]
  })
  return steps.length > 0 ? [`mount -t tmpfs -o mode=700,size=1m berth ${quote(stage)}`, ...steps] : []
}

/** Mounts over the folders that the user cannot search, so that the workload reaches its own folders and no others. */
function reachabilitySteps(dir: string, launch: Launch, { user }: Setup): string[] {
  const work = workDir(dir, launch.id)
  const volumes = Object.keys(launch.volumes).map((name) => volumeDir(dir, name))
  const isApart = user?.parentGid !== undefined
  const blocking = user && (isApart || launch.hasFiles || volumes.length > 0) && firstUnsearchable(dir, user)
  if (blocking) return hasNamespaces() ? coverSteps(blocking, [work, ...volumes]) : []
  if (!isApart) return []
  return [
    ...coverSteps(dirname(work), [work]),
    ...(existsSync(volumesDir(dir)) ? coverSteps(volumesDir(dir), volumes) : []),
  ]
}

function coverSteps(folder: string, kept: string[]): string[] {
  return [
    // Relative paths still lead into the covered folder.
    `cd ${quote(folder)}`,
    `mount -t tmpfs -o mode=755,size=1m berth ${quote(folder)}`,
    ...kept.flatMap((path) => [
      `mkdir -p ${quote(path)}`,
      `mount --no-canonicalize --rbind ${quote(`./${relative(folder, path)}`)} ${quote(path)}`,
    ]),
  ]
}

/** ssh, git and PostgreSQL refuse a user with no entry. The copies lie in the cover of the working folders. */
function accountSteps(dir: string, launch: Launch, { user }: Setup): string[] {
  if (user?.unlistedAs === undefined || user.parentGid === undefined) return []
  const { unlistedAs: name, uid, gid } = user
  const home = workDir(dir, launch.id)
  const lines = { passwd: `${name}:x:${uid}:${gid}::${home}:/bin/sh`, group: `${name}:x:${gid}:` }
  return Object.entries(lines).flatMap(([file, line]) => {
    const copy = quote(`${dirname(home)}/.${file}`)
    return [
      `(umask 22; printf '%s\\n' "$(cat /etc/${file})" ${quote(line)} >${copy})`,
      `mount --bind ${copy} /etc/${file}`,
    ]
  })
}

/**
 * Where a process needs its own view of the file system, a command that sets one up in a private mount namespace,
 * then runs its arguments as the workload's user. Throws if what it needs cannot be given.
 */
export function mountNamespaceWrapper(dir: string, launch: Launch, setup: Setup): string[] | undefined {
  const steps = [
    ...mountSteps(launch, setup),
    ...deviceSteps(dir, launch, setup),
    ...reachabilitySteps(dir, launch, setup),
    ...accountSteps(dir, launch, setup),
  ]
  if (steps.length === 0 || !setup.user) return undefined
  const script = [
    ...steps,
    `cd ${quote(workDir(dir, launch.id))}`,
    `exec setpriv --reuid ${setup.user.uid} --regid ${setup.user.gid} --clear-groups -- "$@"`,
  ]
  return ['unshare', '--mount', '--propagation', 'slave', '/bin/sh', '-ec', script.join('\n'), 'berth']
}
