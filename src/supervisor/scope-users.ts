import { lstatSync, mkdirSync, readlinkSync, symlinkSync } from 'node:fs'
import { dirname, join } from 'node:path'
import type { Launch } from '../host/runtime.ts'
import type { NodeFile } from '../model/node-file.ts'
import { ifPresent, readText } from '../system/files.ts'
import { runTool } from '../system/programs.ts'
import { BerthError, messageOf } from '../util/errors.ts'
import { sha256 } from '../util/hash.ts'
import { volumeDir, workDir } from './layout.ts'
import { hasNamespaces } from './process/mount-namespace.ts'
import { findWorkloadUser, loginVariables, type User } from './user.ts'

/** No distribution gives these out: systemd's range for containers ends below, and its next begins above. */
const scopeUids = { first: 0x7000_0000, count: 0x0ffe_0000 }

/**
 * It starts from a hash, so that a scope has the same id on every host. A client may state any scope within its own, and
 * could search for one with another's hash, so `users/UID` is a link that says whose the id is.
 */
export function uidOfScope(dir: string, scope: string): number {
  const { first, count } = scopeUids
  for (let at = Number.parseInt(sha256(scope).slice(0, 12), 16); ; at++) {
    const uid = first + (at % count)
    const link = join(dir, 'users', String(uid))
    const holder = ifPresent(() => readlinkSync(link))
    if (holder === undefined) {
      mkdirSync(dirname(link), { recursive: true, mode: 0o700 })
      symlinkSync(scope, link)
    }
    if ((holder ?? scope) === scope) return uid
  }
}

/** A daemon inside a container may have only some ids. The map cannot change. */
function mappedIds(): (id: number) => boolean {
  const lines = (readText('/proc/self/uid_map') ?? '0 0 4294967295').trim().split('\n')
  const ranges = lines.map((line) => line.trim().split(/ +/).map(Number))
  return (id) => ranges.some(([first = 0, , count = 0]) => id >= first && id < first + count)
}

interface Account {
  user: User
  /** What a login would set. */
  login: Record<string, string>
}

/** Who a root daemon runs each scope's processes as. Throws if the node file names a user that does not exist. */
export class ScopeUsers {
  private readonly named = new Map<string, Account>()
  private readonly isMapped = mappedIds()

  constructor(
    private readonly dir: string,
    /** The node file's `user`. */
    private readonly usual: User,
    { scopeUsers = {} }: NodeFile,
  ) {
    for (const [scope, name] of Object.entries(scopeUsers)) {
      const user = findWorkloadUser(name, 'scopeUsers')
      if (user) this.named.set(scope, { user, login: loginVariables(name) })
    }
  }

  /** None for a run that keeps the node file's `user`. */
  of({ scope, image, hook }: Launch): Account | undefined {
    if (scope === undefined || image || hook) return undefined
    const { user, login } = this.named.get(scope) ?? this.generated(scope)
    if (user.uid === this.usual.uid) return undefined
    // Without a namespace, only the usual group leads through the folders above its own.
    const groups = hasNamespaces() ? { parentGid: this.usual.gid } : { gid: this.usual.gid }
    return { user: { ...user, ...groups }, login }
  }

  /** Gives a process's user the folders that it starts with, where they are another process user's. */
  async handOver(launch: Launch): Promise<void> {
    if (launch.image || launch.hook) return
    const { uid, gid } = this.of(launch)?.user ?? this.usual
    if (!this.isMapped(uid)) {
      const remedy = `Name a user for it in the node file: scopeUsers: { ${launch.scope}: USER }`
      throw new BerthError(
        'invalid',
        `this machine's user namespace has no id for the scope ${launch.scope}. ${remedy}`,
      )
    }
    const volumes = Object.keys(launch.volumes).map((name) => volumeDir(this.dir, name))
    for (const folder of [workDir(this.dir, launch.id), ...volumes]) {
      const owner = lstatSync(folder, { throwIfNoEntry: false })
      if (!owner || owner.uid === uid || !this.runsProcesses(owner.uid)) continue
      // The folder itself changes last, so one that is interrupted is done again.
      const chown = (from: string, to: string): Promise<string> =>
        runTool(['chown', '--recursive', '--no-dereference', `--from=${from}`, to, '--', folder])
      try {
        await chown(`:+${owner.gid}`, `:+${gid}`)
        await chown(`+${owner.uid}`, `+${uid}`)
      } catch (error) {
        throw new BerthError('invalid', `${folder} cannot be given to the workload's user: ${messageOf(error)}`)
      }
    }
  }

  private runsProcesses(uid: number): boolean {
    if (uid >= scopeUids.first && uid < scopeUids.first + scopeUids.count) return true
    return uid === this.usual.uid || [...this.named.values()].some(({ user }) => user.uid === uid)
  }

  private generated(scope: string): Account {
    let uid: number
    try {
      uid = uidOfScope(this.dir, scope)
    } catch (error) {
      throw new BerthError('invalid', `the user of the scope ${scope} cannot be recorded: ${messageOf(error)}`)
    }
    const name = `berth-${scope.replace(/[^a-z0-9._-]|[._-]+$/g, '')}`
    const login = { USER: name, LOGNAME: name, SHELL: '/bin/sh', LANG: 'C.UTF-8' }
    return { user: { uid, gid: uid, unlistedAs: name }, login }
  }
}
