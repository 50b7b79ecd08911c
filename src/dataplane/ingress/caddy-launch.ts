import { once } from 'node:events'
import { createServer } from 'node:net'
import type { IngressSettings } from '../../model/ingress.ts'
import { errnoOf } from '../../system/files.ts'
import { findProgram } from '../../system/programs.ts'
import { BerthError } from '../../util/errors.ts'
import { paths } from './caddy-config.ts'
import type { CaddyFolder } from './caddy-folder.ts'

export function findCaddy({ caddy }: IngressSettings): string {
  const program = findProgram(caddy)
  if (program) return program
  const remedy = 'Install it (apt install caddy; systemctl disable --now caddy), or give its path as "ingress.caddy"'
  throw new BerthError('unavailable', `there is no program "${caddy}". ${remedy}`)
}

/** As another user it keeps one right of root's, which is to listen on low ports. */
export function caddyArgv(program: string, { path, user }: CaddyFolder): string[] {
  const rights = ['inh-caps', 'ambient-caps', 'bounding-set'].map((set) => `--${set}=-all,+net_bind_service`)
  const asUser = user ? ['setpriv', `--reuid=${user.uid}`, `--regid=${user.gid}`, '--clear-groups', ...rights] : []
  const home = ['HOME', 'XDG_CONFIG_HOME', 'XDG_DATA_HOME'].map((name) => `${name}=${paths.home}`)
  return ['env', '-C', path, ...home, ...asUser, program, 'run', '--config', paths.config]
}

/** Caddy would share a port with another Caddy of the same user, and each would get half of the requests. */
export async function requireFreePorts({ bind, httpPort, httpsPort }: IngressSettings): Promise<void> {
  for (const port of [httpPort, httpsPort]) {
    const server = createServer((socket) => socket.destroy())
    try {
      await once(server.listen(port, bind), 'listening')
      await once(server.close(), 'close')
    } catch (cause) {
      // Caddy may have rights that the daemon lacks, and says so itself if it does not.
      if (errnoOf(cause) !== 'EADDRINUSE') continue
      const remedy = "Stop that one. If it is Debian's own Caddy: systemctl disable --now caddy"
      throw new BerthError('port-taken', `another program listens on port ${port}. ${remedy}`, { cause })
    }
  }
}
