import { type ChildProcess, spawn } from 'node:child_process'
import { closeSync, openSync } from 'node:fs'
import { constants } from 'node:os'
import type { Duplex, Readable } from 'node:stream'
import { type Identity, identify } from './processes.ts'
import { plainPath } from './system.ts'
import type { User } from './user.ts'

export interface Command {
  argv: string[]
  env: Record<string, string>
  cwd: string
  user?: User
  /** The files through which it joins its cgroups. */
  joins: string[]
  /** A command that runs first, with the supervisor's rights, and then runs its arguments as the workload's user. */
  wrapper?: string[]
}

export interface Status {
  code: number
  signal?: string
}

/** A process that waits to become the command. If the supervisor dies first, it never does. */
export interface Gated {
  leader: Identity
  stdout: Readable
  stderr: Readable
  exited: Promise<Status>
  /** Lets it go. Resolves with whether the command itself now runs. */
  open(): Promise<boolean>
  abandon(): void
}

/** Variables that a shell sets or obeys by itself. */
const shellVariables = ['PWD', 'OLDPWD', 'SHLVL', '_', 'IFS', 'OPTIND', 'PPID', 'ENV', 'BASH_ENV', 'PS1', 'PS2', 'PS4']
const firstJoinFd = 4

/**
 * Node cannot run code between fork and exec, so a shell stands there. It says "+" on descriptor 3 just before the
 * exec, which closes that descriptor; if the exec fails, the trap adds a "-".
 */
function gateScript({ env, joins, wrapper }: Command): { script: string; env: Record<string, string> } {
  const fds = joins.map((_, index) => firstJoinFd + index)
  const lines = [
    ...fds.map((fd) => `echo 0 >&${fd} || exit 126; exec ${fd}>&-`),
    'read -r BERTH_GATE <&3 || exit 126',
    'unset PWD OLDPWD SHLVL _',
  ]
  const passed: Record<string, string> = wrapper ? { PATH: plainPath } : {}
  Object.entries(env).forEach(([name, value], index) => {
    if (!/^[A-Za-z_]\w*$/.test(name)) throw new Error(`${JSON.stringify(name)} cannot name a variable`)
    if (value.includes('\0')) throw new Error(`the variable ${name} holds a NUL byte`)
    // A wrapper has the supervisor's rights, so it must not see the likes of LD_PRELOAD under their own names.
    const aliased = wrapper ? !/^BERTH_(DECISION|RUN)$/.test(name) : shellVariables.includes(name)
    passed[aliased ? `BERTH_GATE_${index}` : name] = value
    if (aliased) lines.push(`export ${name}="$BERTH_GATE_${index}"; unset BERTH_GATE_${index}`)
  })
  lines.push(`trap 'printf - >&3' EXIT`, 'printf + >&3', '{ exec "$@"; } 3>&-')
  return { script: lines.join('\n'), env: passed }
}

/** Throws, or rejects, if there is no process. */
export function spawnGated(command: Command): Gated | Promise<never> {
  const { argv, cwd, user, wrapper = [] } = command
  const { script, env } = gateScript(command)
  const [program = '', ...args] = [...wrapper, '/bin/sh', '-c', script, 'berth', ...argv]
  const fds: number[] = []
  let child: ChildProcess
  try {
    for (const path of command.joins) fds.push(openSync(path, 'w'))
    // libuv enters the folder before it changes user, and drops supplementary groups when it does.
    const identity = command.wrapper ? undefined : user
    child = spawn(program, args, {
      cwd,
      env,
      ...identity,
      detached: true,
      stdio: ['ignore', 'pipe', 'pipe', 'pipe', ...fds],
    })
  } finally {
    for (const fd of fds) closeSync(fd)
  }
  const leader = child.pid === undefined ? undefined : identify(child.pid)
  if (!leader) return new Promise((_, reject) => child.on('error', reject))

  const gate = child.stdio[3] as Duplex
  let said = ''
  gate
    .on('error', () => {})
    .on('data', (bytes: Buffer) => {
      said = (said + bytes).slice(0, 2)
    })
  const verdict = new Promise<boolean>((resolve) => gate.on('close', () => resolve(said === '+')))
  return {
    leader,
    stdout: child.stdout as Readable,
    stderr: child.stderr as Readable,
    exited: exitOf(child),
    open: () => {
      gate.write('\n')
      return verdict
    },
    abandon: () => gate.destroy(),
  }
}

function exitOf(child: ChildProcess): Promise<Status> {
  return new Promise((resolve) => {
    child.on('exit', (code, signal) => {
      resolve(signal ? { code: 128 + (constants.signals[signal] ?? 0), signal } : { code: code ?? 0 })
    })
  })
}
