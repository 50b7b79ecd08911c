import { homedir, userInfo } from 'node:os'
import { isAbsolute, join } from 'node:path'
import { limits } from '../model/limits.ts'

export function defaultDir(env = process.env, uid = process.geteuid?.()): string {
  if (env.BERTH_DIR) return env.BERTH_DIR
  if (uid === 0) return '/var/lib/berth'
  // The XDG specification says to ignore a relative path.
  const state = env.XDG_STATE_HOME && isAbsolute(env.XDG_STATE_HOME) ? env.XDG_STATE_HOME : undefined
  return join(state ?? join(env.HOME || homedir(), '.local', 'state'), 'berth')
}

/** Under sudo, the person rather than root. */
export function defaultUser(): string {
  const uid = process.geteuid?.()
  try {
    return ((uid === 0 && process.env.SUDO_USER) || userInfo().username).slice(0, limits.nameLength)
  } catch {
    // A container's user may have no entry in /etc/passwd.
    return `uid ${uid}`
  }
}
