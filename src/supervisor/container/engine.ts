import { engineRequired } from '../../model/engine-warnings.ts'
import type { NodeFile } from '../../model/node-file.ts'
import { plainPath, runTool, type ToolOptions } from '../../system/programs.ts'
import { BerthError, messageOf } from '../../util/errors.ts'
import type { Engine } from '../protocol.ts'

const answerMs = 5000
const commandMs = 60_000
/** The error of any command but a pull may become an `Exit`, of which a run's record holds several. */
export const engineErrorLength = 600
/** Proxy settings are left out, since podman would pass them on to containers. */
export const engineVariable = /^(PATH|HOME|TMPDIR|DBUS_SESSION_BUS_ADDRESS|(XDG|DOCKER|CONTAINERS?|STORAGE)_\w+)$/

/** Runs one command of the engine's. */
export type EngineCommand = (args: string[]) => Promise<string>

/** The engines that this node may use, best first. */
export function candidateEngines({ allow, containers }: NodeFile): Engine[] {
  if (allow.runtimes && !allow.runtimes.includes('container')) return []
  const kept = Object.entries(process.env).filter(([name]) => engineVariable.test(name))
  const env = { PATH: plainPath, ...Object.fromEntries(kept) }
  return (containers.engine ? [containers.engine] : [['podman'], ['docker']]).map((argv) => ({ argv, env }))
}

export function runEngine({ argv, env }: Engine, args: string[], options: ToolOptions = {}): Promise<string> {
  return runTool([...argv, ...args], {
    timeoutMs: commandMs,
    errorLength: engineErrorLength,
    cwd: '/',
    ...options,
    env: { ...env, ...options.env },
  })
}

/** Rejects unless it answers. Listing containers needs its storage and its runtime or daemon, and is quick. */
export async function askEngine(engine: Engine, timeoutMs: number): Promise<void> {
  await runEngine(engine, ['ps', '--quiet', '--last', '1'], { timeoutMs })
}

/** The first that answers. */
export async function findEngine(candidates: Engine[]): Promise<Engine> {
  const errors: string[] = []
  for (const engine of candidates) {
    try {
      await askEngine(engine, answerMs)
      return engine
    } catch (error) {
      errors.push(messageOf(error))
    }
  }
  const cause = errors.join('; ') || 'allow.runtimes in its node file rules them out'
  throw new BerthError('unavailable', `${engineRequired}: ${cause}.`, { cause: errors })
}

/** What each candidate said, if the error is of `findEngine`. */
export function engineFaults(error: unknown): string[] | undefined {
  return error instanceof BerthError && Array.isArray(error.cause) ? error.cause : undefined
}

/** With one of these podman would load a file of the host's, and take its tags from whoever wrote it. */
const transport = /^(containers-storage|dir|docker-(archive|daemon)|oci(-archive)?|ostree|sif|tarball|atomic):|:\//

export function checkImage(image: string): string {
  if (/^\w[\w.:/@[\]+-]*$/.test(image) && !transport.test(image)) return image
  throw new BerthError('invalid', `${JSON.stringify(image)} is not the name of an image. Write it as NAME:TAG.`)
}
