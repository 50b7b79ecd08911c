import { spawn } from 'node:child_process'
import { closeSync, mkdirSync, openSync } from 'node:fs'
import { connect, type Socket } from 'node:net'
import { setTimeout as delay } from 'node:timers/promises'
import type { RunKey } from '../host/runtime.ts'
import { version } from '../model/version.ts'
import type { Deadline } from '../protocol/lease.ts'
import { builtFile } from '../system/dist-path.ts'
import { brief, plainPath } from '../system/programs.ts'
import { systemdEnvironment } from '../system/systemd.ts'
import type { Diagnostics } from '../util/diagnostics.ts'
import { BerthError, messageOf } from '../util/errors.ts'
import { supervisorDir } from './layout.ts'
import {
  type Calls,
  daemonVariable,
  encodeLine,
  type Hello,
  maxLineLength,
  type Op,
  protocolVersion,
  type Request,
  readLines,
  type SupervisorMessage,
  scopeFlag,
  socketName,
} from './protocol.ts'
import type { Scope } from './scope.ts'
import { retire, untilRunsAreRecorded } from './succession.ts'

const program = builtFile('supervisor/main.js')
/** These keep the supervisor small, since the cost of a spawn grows with the parent's memory. */
const nodeFlags = ['--max-semi-space-size=1', '--v8-pool-size=1', '--no-opt']
const maxPauseMs = 2000

interface Pending {
  line: string
  resolve(value: unknown): void
  reject(error: Error): void
}

/** The daemon's connection to its supervisor. It starts one when needed, and resends the calls that were not answered. */
export class SupervisorConnection {
  private readonly pending = new Map<number, Pending>()
  private readonly renewals = new Map<string, string>()
  /** Calls wait here, not in the socket's buffer, so that one which is aborted frees its memory. */
  private readonly unsent = new Set<number>()
  private nextSeq = 0
  private socket: Socket | undefined
  private sawHello = false
  /** The pid of the supervisor that this daemon last started. */
  private started: number | undefined
  private connecting = false
  private closed = false
  private greeting: string | undefined

  constructor(
    private readonly dir: string,
    private readonly diagnostics: Diagnostics,
    private readonly scope?: Scope,
  ) {}

  /** An aborted call is forgotten, and never settles. */
  call<O extends Op>(op: O, request: Calls[O]['request'], signal?: AbortSignal): Promise<Calls[O]['answer']> {
    return new Promise((resolve, reject) => {
      if (this.closed) return
      const seq = this.nextSeq++
      const line = encodeLine({ op, seq, ...request } as Request)
      if (line.length > maxLineLength) throw new BerthError('oversized', 'its command and environment are too large')
      this.pending.set(seq, { line, resolve, reject })
      signal?.addEventListener('abort', () => this.pending.delete(seq) && this.unsent.delete(seq))
      this.unsent.add(seq)
      this.send()
    })
  }

  /** Connects, and sends this to each supervisor from now on. It gets no answer. */
  greetWith(request: Request): void {
    this.greeting = encodeLine(request)
    if (this.sawHello) this.socket?.write(this.greeting)
    else this.send()
  }

  /** Only a run's latest renewal is kept while the supervisor is not reading. */
  renew(run: RunKey, lease: Deadline): void {
    if (this.closed) return
    this.renewals.set(run.id, encodeLine({ op: 'renew', run, lease }))
    this.send()
  }

  close(): void {
    this.closed = true
    this.pending.clear()
    this.unsent.clear()
    this.renewals.clear()
    this.socket?.destroy()
  }

  private get isAwaited(): boolean {
    return this.pending.size + this.renewals.size > 0
  }

  private send(): void {
    const { socket } = this
    if (!socket || !this.sawHello) return void this.keepConnected()
    for (const seq of this.unsent) {
      if (socket.writableNeedDrain) return
      this.unsent.delete(seq)
      socket.write(this.pending.get(seq)?.line ?? '')
    }
    // After the calls, so that a renewal never arrives before the start that it is for.
    for (const [id, line] of this.renewals) {
      if (socket.writableNeedDrain) return
      this.renewals.delete(id)
      socket.write(line)
    }
  }

  private async keepConnected(): Promise<void> {
    if (this.connecting) return
    this.connecting = true
    let pauseMs = 0
    let needed = true
    while (needed && !this.closed) {
      const answered = this.nextSeq - this.pending.size
      let served = false
      try {
        served = await this.runSession()
        if (!served && !this.closed) {
          await this.startSupervisor(this.scope).catch((error: unknown) => {
            if (!this.scope) throw error
            this.diagnostics.warn({ error: messageOf(error) }, 'starting the supervisor with no scope')
            return this.startSupervisor(undefined)
          })
          served = await this.runSession()
        }
      } catch (error) {
        const fields = { error: messageOf(error) }
        if (this.isAwaited) this.diagnostics.error(fields, 'cannot use the supervisor; trying again')
        else this.diagnostics.warn(fields, 'cannot use the supervisor; the next start will try again')
      }
      // Even with no call pending, a killed supervisor may have left processes that only a new one will end.
      needed = served || this.isAwaited
      const progressed = served && this.nextSeq - this.pending.size > answered
      pauseMs = progressed ? 0 : Math.min(maxPauseMs, pauseMs * 2 + 10)
      if (served && !this.closed) this.diagnostics.warn({}, 'the supervisor has gone; starting another')
      if (needed && pauseMs > 0 && !this.closed) await delay(pauseMs)
    }
    this.connecting = false
  }

  /** Lasts as long as one connection. Resolves with whether a supervisor was there, and was kept. */
  private async runSession(): Promise<boolean> {
    if (this.closed) return false
    mkdirSync(supervisorDir(this.dir), { recursive: true, mode: 0o700 })
    // A socket's path is limited to 107 bytes, which the state folder's alone may exceed.
    const folder = openSync(supervisorDir(this.dir), 'r')
    const socket = connect(`/proc/self/fd/${folder}/${socketName}`)
    this.socket = socket
    let outdated: Hello | undefined
    const served = await new Promise<boolean>((resolve, reject) => {
      readLines<SupervisorMessage>(socket, (message) => {
        if (message.type === 'hello' && message.version !== protocolVersion) {
          reject(otherVersion(message))
          socket.destroy()
        } else if (message.type === 'hello' && this.isOutdated(message)) {
          outdated = message
          socket.destroy()
        } else this.receive(message)
      })
      socket.on('drain', () => this.send())
      socket.on('error', () => {})
      socket.on('close', () => {
        closeSync(folder)
        resolve(this.sawHello)
        this.sawHello = false
      })
    })
    // It has dropped all that an earlier daemon had yet to deliver, so it begins no further run.
    if (outdated && outdated.id === undefined) await untilRunsAreRecorded(outdated.pid)
    if (outdated && !this.closed) {
      retire(this.dir, outdated.id)
      const { pid, release = '0.1' } = outdated
      this.diagnostics.info({ pid, release }, 'replacing the supervisor. The old one keeps its runs until they end')
    }
    return served
  }

  /** One that this daemon started is kept even if the files were upgraded meanwhile, since the next would be no other. */
  private isOutdated({ pid, release, inScope }: Hello): boolean {
    return pid !== this.started && (release !== version || (this.scope !== undefined && !inScope))
  }

  private receive(message: SupervisorMessage): void {
    if (message.type === 'hello') {
      this.sawHello = true
      if (this.greeting) this.socket?.write(this.greeting)
      this.unsent.clear()
      for (const seq of this.pending.keys()) this.unsent.add(seq)
      this.send()
    } else if (message.type === 'superseded') {
      this.diagnostics.error({}, 'another daemon has taken over the supervisor of this state folder')
      this.close()
    } else if (message.type === 'answer') {
      const call = this.pending.get(message.seq)
      this.pending.delete(message.seq)
      if (message.error === undefined) call?.resolve(message.value)
      else call?.reject(new BerthError('unavailable', message.error))
    }
  }

  /** Resolves once it listens, has found that another holds the folder, or was killed. */
  private startSupervisor(scope: Scope | undefined): Promise<void> {
    return new Promise((resolve, reject) => {
      const argv = [process.execPath, ...nodeFlags, program, this.dir]
      const [command = '', ...args] = scope ? [...scope.wrapper(), ...argv, scopeFlag] : argv
      const child = spawn(command, args, {
        detached: true,
        cwd: '/',
        env: {
          ...(scope && systemdEnvironment()),
          PATH: `${plainPath}:${process.env.PATH ?? ''}`,
          [daemonVariable]: `${process.pid}`,
        },
        stdio: ['ignore', 'pipe', 'pipe'],
      })
      this.started = child.pid
      let errorText = ''
      child.on('error', reject)
      child.on('close', (code, signal) => {
        // A kill during the start is handled like a later one: another supervisor is started.
        if (signal === 'SIGKILL') this.diagnostics.warn({}, 'the supervisor was killed as it started')
        else if (code !== 0) reject(new Error(`it did not start: ${errorText || `it ended with ${signal ?? code}`}`))
        resolve()
      })
      child.stderr.on('data', (text: Buffer) => {
        errorText = brief(errorText + text)
      })
      child.stdout.once('data', () => {
        child.stdout.destroy()
        child.stderr.destroy()
        child.unref()
        resolve()
      })
    })
  }
}

function otherVersion({ version, pid }: { version: number; pid: number }): BerthError {
  return new BerthError(
    'unsupported-version',
    `The supervisor speaks protocol ${version} and this daemon ${protocolVersion}. It is replaced when its runs ` +
      `have ended. Run the version of Berth that started it, or stop its runs now with: kill ${pid}`,
  )
}
