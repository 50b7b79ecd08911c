import { accessSync, constants, lstatSync, mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs'
import { homedir } from 'node:os'
import { join } from 'node:path'
import { registryOf } from '../../model/registry-login.ts'
import { listFolder, readText, tryTo } from '../../system/files.ts'
import { sha256 } from '../../util/hash.ts'

/** Hands an engine a login for one pull, in a file that is in memory where the machine allows. */
export class LoginFiles {
  private readonly parent: string
  private readonly prefix: string

  /** Deletes any that a killed daemon of this state folder left. */
  constructor(dir: string) {
    this.parent = tryTo(() => accessSync('/dev/shm', constants.W_OK)) ? '/dev/shm' : join(dir, 'images')
    this.prefix = `berth-login-${sha256(dir).slice(0, 16)}-`
    for (const name of listFolder(this.parent).filter((name) => name.startsWith(this.prefix))) {
      const path = join(this.parent, name)
      tryTo(() => lstatSync(path).uid === process.getuid?.() && rmSync(path, { recursive: true }))
    }
  }

  /** `pull` gets the variables with which podman and Docker use this login, and none of the machine's. */
  async with<T>(image: string, login: string, pull: (env: Record<string, string>) => Promise<T>): Promise<T> {
    mkdirSync(this.parent, { recursive: true, mode: 0o700 })
    const folder = mkdtempSync(join(this.parent, this.prefix))
    try {
      const registry = registryOf(image)
      const key = registry === 'docker.io' ? 'https://index.docker.io/v1/' : registry
      const auths = { [key]: { auth: Buffer.from(login).toString('base64') } }
      // Docker's own folder also says which engine to talk to, as for a rootless one.
      const own = process.env.DOCKER_CONFIG || join(homedir(), '.docker')
      const currentContext = /"currentContext"\s*:\s*"([^"]+)"/.exec(readText(join(own, 'config.json')) ?? '')?.[1]
      for (const name of ['contexts', 'ca.pem', 'cert.pem', 'key.pem']) symlinkSync(join(own, name), join(folder, name))
      const file = join(folder, 'config.json')
      writeFileSync(file, JSON.stringify({ auths, currentContext }), { mode: 0o600 })
      return await pull({ DOCKER_CONFIG: folder, REGISTRY_AUTH_FILE: file })
    } finally {
      rmSync(folder, { recursive: true, force: true })
    }
  }
}
