import { type ChildProcess, type StdioOptions, spawn } from 'node:child_process'
import { once } from 'node:events'
import { openSync } from 'node:fs'
import { Socket } from 'node:net'
import { constants } from 'node:os'
import type { Duplex, Readable, Writable } from 'node:stream'
import { errnoOf } from '../../system/files.ts'
import { plainPath, quote } from '../../system/programs.ts'
import { type Identity, identify } from '../processes.ts'
import type { User } from '../user.ts'
import { closeAll, type Pipe, type Pipes } from './pipes.ts'
import { checkVariable, type Invocation, isIdentifier } from './variables.ts'

export interface Command {
  argv: string[]
  /** Each name must be an identifier: see `throughShell`. */
  env: Record<string, string>
  cwd: string
  user?: User
  /** The files through which it joins its cgroups. */
  joins: string[]
  /** A command that runs first, with the supervisor's rights, and then runs its arguments as the workload's user. */
  wrapper?: string[]
  /** Without it, stdin is /dev/null. */
  stdinFd?: number
}

export interface Status {
  code: number
  signal?: string
}

/** A process that is held before it execs the command, so that it can be recorded first. It exits if the supervisor dies. */
export interface GatedProcess {
  leader: Identity
  stdout: Readable
  stderr: Readable
  exited: Promise<Status>
  /** Lets it exec. Resolves with whether the command itself now runs. */
  open(): Promise<boolean>
  abandon(): void
}

/** Variables that a shell, or the loader that starts it, sets or obeys by itself. */
const shellVariables = /^(PWD|OLDPWD|SHLVL|_|IFS|OPTIND|PPID|ENV|BASH_ENV|PS[124]|LD_\w+|GLIBC_TUNABLES)$/
const firstJoinFd = 4
/** In characters. It is well below what Linux allows a command, and bash reads a script a byte at a time. */
const longestLoad = 16_384

// Node cannot run code between fork and exec, so a shell does that part.

const awaitGate = ['read -r BERTH_GATE <&3 || exit 126', 'unset PWD OLDPWD SHLVL _']
/** Writes "+" on descriptor 3 just before the exec, which closes that descriptor. If the exec fails, the trap adds a "-". */
const execLines = [
  // Unless told to, bash exits on a failed exec without giving the descriptor back to the trap.
  '[ -n "$BASH_VERSION" ] && shopt -s execfail',
  `trap 'printf - >&3' EXIT`,
  'printf + >&3',
  '{ exec "$@"; } 3>&-',
]

function joinLines(joins: string[]): string[] {
  return joins.map((_, index) => `echo 0 >&${firstJoinFd + index} || exit 126; exec ${firstJoinFd + index}>&-`)
}

function checkInvocation({ argv, env }: Invocation): void {
  if (argv.some((word) => word.includes('\0'))) throw new Error('its command holds a NUL byte')
  for (const [name, value] of Object.entries(env)) {
    checkVariable(name, value)
    // The name may become part of the script.
    if (!isIdentifier(name)) throw new Error(`${JSON.stringify(name)} cannot pass through a shell`)
  }
}

export async function spawnGated(command: Command, pipes: Pipes): Promise<GatedProcess> {
  const { argv, wrapper, joins, stdinFd = 'ignore' } = command
  checkInvocation(command)
  const lines = [...joinLines(joins), ...awaitGate]
  const env: Record<string, string> = wrapper ? { PATH: plainPath } : {}
  Object.entries(command.env).forEach(([name, value], index) => {
    // A wrapper has the supervisor's rights, so it must not see the likes of LD_PRELOAD under their own names.
    const aliased = wrapper ? !/^BERTH_(DECISION|RUN)$/.test(name) : shellVariables.test(name)
    env[aliased ? `BERTH_GATE_${index}` : name] = value
    if (aliased) lines.push(`export ${name}="$BERTH_GATE_${index}"; unset BERTH_GATE_${index}`)
  })
  const shell = ['/bin/sh', '-c', [...lines, ...execLines].join('\n'), 'berth', ...argv]
  return (await spawnShell({ ...command, argv: [...(wrapper ?? []), ...shell], env }, stdinFd, pipes)).gated
}

export const emptyGateArgv = ['/bin/sh', '-s']

/** The same shell, started before its command is known. */
export interface EmptyGate extends GatedProcess {
  /** `folder` is a child of the shell's `cwd`. Throws, having changed nothing, if no shell could run the command. */
  load(command: Invocation, folder: string): void
}

/** Whether the command would run in an `EmptyGate` just as it does from `spawnGated`. */
export function fitsEmptyGate({ argv, env, wrapper }: Omit<Command, 'joins'>): boolean {
  const length = [...argv, ...Object.entries(env).flat()].reduce((sum, word) => sum + word.length + 1, 0)
  // bash takes these two from its environment, but not from a script.
  return !wrapper && length <= longestLoad && !('UID' in env || 'EUID' in env)
}

export async function spawnEmptyGate(where: Pick<Command, 'cwd' | 'user' | 'joins'>, pipes: Pipes): Promise<EmptyGate> {
  const { gated, stdin } = await spawnShell({ ...where, argv: emptyGateArgv, env: {} }, 'pipe', pipes)
  stdin?.on('error', () => {}).write(`${joinLines(where.joins).join('\n')}\n`)
  return {
    ...gated,
    load({ argv, env }, folder) {
      checkInvocation({ argv, env })
      const lines = [
        // A relative path works also where the user may not search the folders above.
        `cd -P ${quote(`./${folder}`)} || exit 126`,
        ...awaitGate,
        ...Object.entries(env).map(([name, value]) => `export ${name}=${quote(value)}`),
        `set -- ${argv.map(quote).join(' ')}`,
        ...execLines,
      ]
      // In braces, so that none of it runs unless all of it arrives.
      stdin?.end(`{\n${lines.join('\n')} </dev/null\n}\n`)
    },
    abandon() {
      stdin?.destroy()
      gated.abandon()
    },
  }
}

async function spawnShell(
  command: Command,
  stdin: number | 'ignore' | 'pipe',
  pipes: Pipes,
): Promise<{ gated: GatedProcess; stdin: Writable | null }> {
  const { env, cwd, user, wrapper } = command
  const [program = '', ...args] = command.argv
  const joinFds: number[] = []
  let out: Pipe | undefined
  let err: Pipe | undefined
  let child: ChildProcess | undefined
  let leader: Identity | undefined
  try {
    out = pipes.take(user)
    err = pipes.take(user)
    for (const path of command.joins) joinFds.push(openSync(path, 'w'))
    const stdio: StdioOptions = [stdin, out?.writeFd ?? 'pipe', err?.writeFd ?? 'pipe', 'pipe', ...joinFds]
    // libuv enters the folder before it changes user, and drops supplementary groups when it does.
    child = spawn(program, args, { cwd, env, ...(wrapper ? {} : user), detached: true, stdio })
    if (child.pid === undefined) await once(child, 'spawn')
    leader = identify(child.pid ?? -1)
    if (!leader) throw new Error('/proc does not show it')
  } catch (error) {
    closeAll([out?.readFd, err?.readFd])
    for (const stream of child?.stdio ?? []) stream?.destroy()
    throw errnoOf(error) === 'E2BIG' ? new Error('its command or one of its variables is too large for Linux') : error
  } finally {
    closeAll([out?.writeFd, err?.writeFd, ...joinFds])
  }
  const reader = (pipe: Pipe | undefined, fallback: Readable | null): Readable =>
    pipe ? new Socket({ fd: pipe.readFd, readable: true, writable: false }) : (fallback as Readable)

  const gate = child.stdio[3] as Duplex
  let received = ''
  gate
    .on('error', () => {})
    .on('data', (bytes: Buffer) => {
      received = (received + bytes).slice(0, 2)
    })
  const didExec = new Promise<boolean>((resolve) => gate.on('close', () => resolve(received === '+')))
  const gated: GatedProcess = {
    leader,
    stdout: reader(out, child.stdout),
    stderr: reader(err, child.stderr),
    exited: exitOf(child),
    open: () => {
      gate.write('\n')
      return didExec
    },
    abandon: () => gate.destroy(),
  }
  return { gated, stdin: child.stdin }
}

function exitOf(child: ChildProcess): Promise<Status> {
  return new Promise((resolve) => {
    child.on('exit', (code, signal) => {
      resolve(signal ? { code: 128 + (constants.signals[signal] ?? 0), signal } : { code: code ?? 0 })
    })
  })
}
