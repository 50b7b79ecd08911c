import type { Socket } from 'node:net'
import type { Launch, RunKey, SessionTerms } from '../host/runtime.ts'
import type { Exit } from '../model/exit.ts'
import { limits } from '../model/limits.ts'
import type { Deadline } from '../protocol/lease.ts'
import type { User } from './user.ts'

/** Raised only for a change that an older supervisor or daemon would get wrong. Unknown fields are ignored. */
export const protocolVersion = 1
/**
 * What systemd sends to every process of the supervisor's scope to stop it. Programs ignore it unless they ask for it,
 * so each run gets only the one signal that the supervisor then sends.
 */
export const scopeStopSignal = 'SIGURG'
/** The supervisor's second argument, if it is started in a scope. */
export const scopeFlag = '--in-scope'
/** In the supervisor's environment: the pid of the daemon that started it. */
export const daemonVariable = 'BERTH_DAEMON_PID'
export const socketName = 'control.sock'
export const maxLineLength = limits.supervisorLineBytes

export interface Engine {
  argv: string[]
  /** What the engine needs of the daemon's environment. None of it reaches a container. */
  env: Record<string, string>
}

/** The daemon's settings travel with each request, since a supervisor outlives a change of the node file. */
export interface Setup {
  user?: User
  hookDir: string
  hookHome: string
  allowedPaths: string[]
  /** The first that answers is used. */
  engines: Engine[]
  runFlags: string[]
}

export interface Calls {
  /** With `fault` it is recorded as having failed to start, for that reason. */
  start: { request: { launch: Launch; setup: Setup; fault?: string }; answer: boolean }
  wait: { request: { run: RunKey }; answer: Exit }
  stop: { request: { run: RunKey }; answer: null }
  'stop-everything': { request: { cause?: 'shutdown' }; answer: null }
  renew: { request: { run: RunKey; lease: Deadline }; answer: null }
  probe: { request: { launch: Launch; setup: Setup; argv: string[]; timeoutMs: number }; answer: string | null }
  /** Begins attempt 0 of `id`: the command of `launch`, inside the live attempt that `launch` names. */
  exec: { request: { id: string; launch: Launch; setup: Setup; session: SessionTerms }; answer: null }
  /** Is answered once the run has no session. */
  'wait-detached': { request: { id: string }; answer: null }
  /** Holds for as long as the connection. A supervisor that does not know it only starts more slowly. */
  'keep-spare': { request: { user?: User }; answer: null }
  remove: { request: { id: string }; answer: null }
}

export type Op = keyof Calls
/** One without `seq` gets no answer. */
export type Request = { [O in Op]: { op: O; seq?: number } & Calls[O]['request'] }[Op]

/** The first line of every connection, the same in every version. Release 0.1 gives only the first three fields. */
export interface Hello {
  type: 'hello'
  version: number
  pid: number
  /** Its runs' records carry it. */
  id?: string
  release?: string
  inScope?: boolean
}

export type SupervisorMessage =
  Hello | { type: 'answer'; seq: number; value?: unknown; error?: string } | { type: 'superseded' }

export function encodeLine(message: Request | SupervisorMessage): string {
  return `${JSON.stringify(message)}\n`
}

/** Hands over each line as JSON. One that is too long or is not an object ends the connection. */
export function readLines<T>(socket: Socket, onMessage: (message: T) => void): void {
  let partial = ''
  socket.setEncoding('utf8').on('data', (text: string) => {
    const lines = text.split('\n')
    lines[0] = partial + lines[0]
    partial = lines.pop() ?? ''
    for (const line of lines) {
      const message = line.length > maxLineLength ? undefined : parseObject(line)
      if (!message) socket.destroy()
      if (socket.destroyed) return
      onMessage(message as T)
    }
    if (partial.length > maxLineLength) socket.destroy()
  })
}

export function parseObject(text: string): object | undefined {
  try {
    const value: unknown = JSON.parse(text)
    return typeof value === 'object' && value !== null ? value : undefined
  } catch {
    return undefined
  }
}
