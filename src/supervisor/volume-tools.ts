import { plainPath, runTool } from '../system/programs.ts'
import { runEngine } from './container/engine.ts'
import { hostProgramsFlags } from './container/files.ts'
import { mountFlag } from './container/flags.ts'
import { makeSearchOnly, volumesDir } from './layout.ts'
import type { Engine, Setup } from './protocol.ts'

/** How this machine's programs get at all files of its volumes, and see their owners as a container does. */
export interface VolumeTools {
  /** Put before a program and its arguments. */
  prefix: string[]
  env: NodeJS.ProcessEnv
  /** Not for a daemon that is not root and has no engine. All its files are its own. */
  setsOwners: boolean
  /** The user of processes, as `UID:GID`. */
  user: string
}

const capabilities = ['CHOWN', 'FSETID', 'SETFCAP']
/** Messages are read by a program, and nothing in the daemon's environment may add an option. */
const plainly = ['env', '-i', `PATH=${plainPath}`, 'LC_ALL=C']

export async function volumeTools(
  dir: string,
  { user, runFlags }: Pick<Setup, 'user' | 'runFlags'>,
  findEngine: () => Promise<Engine>,
): Promise<VolumeTools> {
  makeSearchOnly(volumesDir(dir), user)
  const engine = user ? undefined : await findEngine().catch(() => undefined)
  if (!engine) {
    const ids = user ? `${user.uid}:${user.gid}` : `${process.getuid?.()}:${process.getgid?.()}`
    return { prefix: plainly, env: { PATH: plainPath }, setsOwners: user !== undefined, user: ids }
  }
  const run = (args: string[]): Promise<string> => runEngine(engine, args)
  // Only rootless podman has `unshare`.
  const wrapper = await run(['unshare', 'true']).then(
    () => ['unshare', ...plainly],
    async () => [
      ...['run', '--interactive', ...capabilities.map((name) => `--cap-add=${name}`)],
      mountFlag('type=bind', `source=${volumesDir(dir)}`, `target=${volumesDir(dir)}`),
      ...(await hostProgramsFlags('env', run, runFlags)),
      ...plainly.slice(1),
    ],
  )
  const tools = { prefix: [...engine.argv, ...wrapper], env: engine.env, setsOwners: true }
  return { ...tools, user: await runOnVolumes(tools, ['stat', '--format=%u:%g', '--', volumesDir(dir)]) }
}

export function runOnVolumes({ prefix, env }: Pick<VolumeTools, 'prefix' | 'env'>, argv: string[]): Promise<string> {
  return runTool([...prefix, ...argv], { env, cwd: '/' })
}
