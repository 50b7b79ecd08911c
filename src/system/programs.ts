import { execFile } from 'node:child_process'
import { accessSync, constants } from 'node:fs'
import { rmdir } from 'node:fs/promises'
import { resolve as resolvePath } from 'node:path'
import { elide } from '../util/elide.ts'
import { errnoOf, tryTo } from './files.ts'

export const plainPath = '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin'

/** The path of a program that may be run. A name with a slash in it is taken from the root. */
export function findProgram(name: string): string | undefined {
  const folders = name.includes('/') ? ['/'] : `${plainPath}:${process.env.PATH ?? ''}`.split(':').filter(Boolean)
  return folders
    .map((folder) => resolvePath(folder, name))
    .find((path) => tryTo(() => accessSync(path, constants.X_OK)))
}

/** Quotes text as one word of a shell script. */
export function quote(text: string): string {
  return `'${text.replaceAll("'", `'\\''`)}'`
}

/** Makes one line of a program's error output. By default it fits into an `Exit`. */
export function brief(text: string, length = 300): string {
  return elide(text.replace(/[\s\p{Cc}]+/gu, ' ').trim(), length)
}

export interface ToolOptions {
  env?: NodeJS.ProcessEnv
  cwd?: string
  user?: { uid: number; gid: number }
  signal?: AbortSignal
  timeoutMs?: number
  /** How much of its error output to keep. */
  errorLength?: number
  onSpawn?(pid: number): void
}

/** Runs a program to its end. Resolves with its output, or rejects with its error output. */
export function runTool([program = '', ...args]: string[], options: ToolOptions = {}): Promise<string> {
  const { env = { PATH: process.env.PATH ?? plainPath }, cwd, signal, timeoutMs: timeout } = options
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted()
    const settings = { env, cwd, ...options.user, signal, timeout, killSignal: 'SIGKILL' } as const
    const { pid } = execFile(program, args, settings, (error, stdout, stderr) => {
      if (!error) resolve(stdout.trim())
      else if (error.killed) reject(new Error(`${program} did not answer in time`))
      else if (errnoOf(error) === 'ENOENT') reject(new Error(`${program} is not installed`))
      else
        reject(
          new Error(
            brief(stderr || stdout, options.errorLength) || `${program} ended with ${error.code ?? error.signal}`,
          ),
        )
    })
    if (pid !== undefined) options.onSpawn?.(pid)
  })
}

/** Deletes a folder that a workload could write to. */
export async function removeTree(path: string): Promise<void> {
  try {
    return await rmdir(path)
  } catch (error) {
    if (errnoOf(error) === 'ENOENT') return
  }
  // `fs.rm` walks by path, so a workload could swap a folder for a link under it. `rm` walks by descriptor.
  const remove = (): Promise<string> => runTool(['rm', '-rf', '--', path])
  await remove().catch(() => runTool(['chmod', '-R', 'u+rwX', '--', path]).then(remove, remove))
}

/** Syncs every file of the file system that the path is on. */
export async function syncFileSystem(path: string): Promise<void> {
  await runTool(['sync', '-f', path])
}
