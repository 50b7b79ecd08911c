import { execFile } from 'node:child_process'
import { readdirSync, readFileSync } from 'node:fs'
import { rmdir } from 'node:fs/promises'
import { uptime } from 'node:os'

export const plainPath = '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin'

export function errnoOf(error: unknown): string | undefined {
  return (error as NodeJS.ErrnoException | undefined)?.code
}

export function isDiskFault(error: unknown): boolean {
  return ['ENOSPC', 'EDQUOT', 'EROFS', 'EIO'].includes(errnoOf(error) ?? '')
}

/** For files that may vanish at any moment or belong to someone else, as those in /proc do. */
export function readText(path: string): string | undefined {
  try {
    return readFileSync(path, 'utf8')
  } catch (error) {
    // Taking these for absence would pass a running process off as ended.
    if (['EMFILE', 'ENFILE', 'ENOMEM'].includes(errnoOf(error) ?? '')) throw error
    return undefined
  }
}

/** Turns a missing file into no answer, and leaves other failures as they are. */
export function ifPresent<T>(read: () => T): T | undefined {
  try {
    return read()
  } catch (error) {
    if (errnoOf(error) === 'ENOENT') return undefined
    throw error
  }
}

export function readIfPresent(path: string): string | undefined {
  return ifPresent(() => readFileSync(path, 'utf8'))
}

export function listFolder(path: string): string[] {
  return ifPresent(() => readdirSync(path)) ?? []
}

/** For clean-up whose failure changes nothing that follows. Says whether it worked. */
export function tryTo(action: () => unknown): boolean {
  try {
    action()
    return true
  } catch {
    return false
  }
}

export function bootId(): string {
  return readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim()
}

/** What /proc/uptime says. Unlike Node's monotonic clock, it goes on during suspend. */
export function uptimeMs(): number {
  return Math.round(uptime() * 1000)
}

/** Quotes text as one word of a shell script. */
export function quote(text: string): string {
  return `'${text.replaceAll("'", `'\\''`)}'`
}

/** Makes a program's complaint fit into an `Exit`. */
export function brief(text: string): string {
  return text
    .replace(/[\s\p{Cc}]+/gu, ' ')
    .trim()
    .slice(-300)
}

export interface ToolOptions {
  env?: NodeJS.ProcessEnv
  cwd?: string
  signal?: AbortSignal
  timeoutMs?: number
  onSpawn?(pid: number): void
}

/** Runs a program to its end. Resolves with its output, or rejects with its complaint. */
export function runTool([program = '', ...args]: string[], options: ToolOptions = {}): Promise<string> {
  const { env = { PATH: process.env.PATH ?? plainPath }, cwd, signal, timeoutMs: timeout } = options
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted()
    const settings = { env, cwd, signal, timeout, killSignal: 'SIGKILL' } as const
    const { pid } = execFile(program, args, settings, (error, stdout, stderr) => {
      if (!error) resolve(stdout.trim())
      else if (error.killed) reject(new Error(`${program} did not answer in time`))
      else if (errnoOf(error) === 'ENOENT') reject(new Error(`${program} is not installed`))
      else reject(new Error(brief(stderr || stdout) || `${program} ended with ${error.code ?? error.signal}`))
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
