import { chmodSync, chownSync, closeSync, lstatSync, mkdirSync, openSync } from 'node:fs'
import { join } from 'node:path'
import type { IngressSettings } from '../../model/ingress.ts'
import { findWorkloadUser, type User } from '../../supervisor/user.ts'
import { pathOnly, replaceFileSync } from '../../system/files.ts'
import { runTool } from '../../system/programs.ts'
import { BerthError } from '../../util/errors.ts'
import { paths } from './caddy-config.ts'

/** Who Caddy runs as, unless that is the daemon's own user. */
export function findCaddyUser({ user: name }: IngressSettings, workloadUser: User | undefined): User | undefined {
  let user: User | undefined
  try {
    user = findWorkloadUser(name ?? 'caddy')
  } catch (cause) {
    if (name === undefined) return undefined
    throw new BerthError('invalid', `there is no user "${name}". Create it, or change "ingress.user"`, { cause })
  }
  if (user === undefined || user.uid === 0) return undefined
  if (user.uid !== workloadUser?.uid) return user
  const why = "workloads run as Caddy's user, and could read its keys and change its routes"
  throw new BerthError('invalid', `${why}. Give "ingress.user" one of its own`)
}

/** The folder in which Caddy runs. Only the daemon writes to it, but for `paths.home`, which is Caddy's alone. */
export class CaddyFolder {
  private constructor(
    readonly path: string,
    readonly user: User | undefined,
    private readonly fd: number,
  ) {}

  static async open(dir: string, user: User | undefined): Promise<CaddyFolder> {
    const path = join(dir, 'ingress')
    const home = join(path, paths.home)
    mkdirSync(home, { recursive: true, mode: 0o700 })
    if (user) chownSync(path, 0, user.gid)
    chmodSync(path, user ? 0o710 : 0o700)
    const uid = user?.uid ?? process.getuid?.()
    if (lstatSync(home).uid !== uid) await runTool(['chown', '-hR', `${uid}:${user?.gid ?? 0}`, '--', home])
    return new CaddyFolder(path, user, openSync(path, pathOnly))
  }

  /** A path that is short enough for a socket. */
  socket(name: string): string {
    return `/proc/self/fd/${this.fd}/${name}`
  }

  /** Gives a file of the daemon's to Caddy's user and to nobody else. */
  share(name: string): void {
    chmodSync(join(this.path, name), 0o600)
    if (this.user) chownSync(join(this.path, name), this.user.uid, this.user.gid)
  }

  writeConfig(config: string): void {
    replaceFileSync(join(this.path, paths.config), config, { mode: 0o600, owner: this.user, flush: false })
  }

  close(): void {
    closeSync(this.fd)
  }
}
