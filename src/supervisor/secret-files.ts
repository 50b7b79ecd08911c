import { chmodSync, chownSync, mkdirSync, statfsSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import type { Launch, SecretContent } from '../host/runtime.ts'
import { ifPresent } from '../system/files.ts'
import { messageOf } from '../util/errors.ts'
import type { EngineCommand } from './container/engine.ts'
import { fileName } from './layout.ts'
import type { User } from './user.ts'

const tmpfsMagic = 0x01021994

/** Where a run's secret files are to be, if it has any. It is in memory, and is removed with the run. */
export function secretsFolder({ secretFiles }: Launch, mark: string): string | undefined {
  if (!secretFiles?.length) return undefined
  const uid = process.geteuid?.()
  const places = [uid === 0 ? '/run' : `/run/user/${uid}`, '/dev/shm']
  const place = places.find((path) => ifPresent(() => statfsSync(path))?.type === tmpfsMagic)
  if (place) return join(place, mark)
  throw new Error(`its secret files need a file system in memory. Mount a tmpfs at ${places.join(' or ')}`)
}

export function secretPath(folder: string, { name }: SecretContent): string {
  return join(folder, fileName(name))
}

function write(folder: string, file: SecretContent, usualMode: string): string {
  const path = secretPath(folder, file)
  writeFileSync(path, Buffer.from(file.base64, 'base64'), { flag: 'wx', mode: 0o600 })
  chmodSync(path, Number.parseInt(file.mode ?? usualMode, 8) & 0o777)
  return path
}

export function writeProcessSecrets(folder: string, files: SecretContent[], user: User | undefined): void {
  mkdirSync(folder, { mode: 0o700 })
  for (const file of files) {
    const path = write(folder, file, '400')
    if (user) chownSync(path, user.uid, user.gid)
  }
  if (!user) return
  chownSync(folder, 0, user.gid)
  chmodSync(folder, 0o710)
}

/** Each is mounted by itself, so their folder keeps this machine's other users out. */
export async function writeContainerSecrets(
  folder: string,
  files: SecretContent[],
  engine: EngineCommand,
): Promise<void> {
  mkdirSync(folder, { mode: 0o700 })
  for (const file of files) {
    const { uid, gid } = file
    const hasOwner = uid !== undefined || gid !== undefined
    // An image may run as any user.
    const path = write(folder, file, hasOwner ? (gid === undefined ? '400' : '440') : '444')
    if (!hasOwner) continue
    if (process.geteuid?.() === 0) chownSync(path, uid ?? 0, gid ?? 0)
    else {
      await engine(['unshare', 'chown', `${uid ?? 0}:${gid ?? 0}`, path]).catch((error: unknown) => {
        const remedy = 'That takes rootless podman, or a daemon that is root. Leave out "uid" and "gid"'
        throw new Error(`the secret file ${file.name} cannot be given its owner (${messageOf(error)}). ${remedy}`)
      })
    }
  }
}
