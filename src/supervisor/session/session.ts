import { rmSync } from 'node:fs'
import { createServer, type Server, type Socket } from 'node:net'
import type { SessionTerms } from '../../host/runtime.ts'
import type { Exit } from '../../model/exit.ts'
import { limits, timing } from '../../model/limits.ts'
import type { CallerEvent, FromSession, TerminalSize, ToSession } from '../../model/session.ts'
import { Backlog } from '../../util/backlog.ts'
import { formatDuration } from '../../util/duration.ts'
import { Emitter } from '../../util/emitter.ts'
import type { OutputSink } from '../driver.ts'
import { sessionSocket } from '../layout.ts'
import { readLines } from '../protocol.ts'
import type { StopCause } from '../run.ts'

/** Silence is counted in ticks, so that a supervisor which was held up does not blame the caller. */
const tickMs = 250
/** Once a run has ended, its pipes are read whatever the caller has taken. They hold far less than this. */
const mostHeldBytes = 8 * limits.sessionWindowBytes

/** Where a run's input goes. */
export interface Input {
  /** Never calls `done` if the run has closed its stdin, which holds the caller back. */
  write(bytes: Buffer, done: () => void): void
  end(): void
}

/**
 * The supervisor's end of a session. It has a socket of its own, so it outlasts a connection, a daemon and the
 * retirement of its supervisor. It closes once its run has ended and its caller has gone.
 */
export class Session {
  /** Its run is to end. */
  readonly stopped = new Emitter<[StopCause]>()
  readonly resized = new Emitter()
  /** Resolves when a caller first comes. */
  readonly attached: Promise<void>
  readonly closed: Promise<void>
  size: TerminalSize = { columns: 80, rows: 24 }
  private readonly server: Server
  private readonly ticker: NodeJS.Timeout
  private readonly output: Backlog<FromSession>
  private readonly input = new Backlog<Extract<CallerEvent, { type: 'input' | 'end' }>>(limits.sessionWindowBytes)
  private readonly waitingForRoom: (() => void)[] = []
  private onAttached: () => void = () => {}
  private caller: Socket | undefined
  private stdin: Input | undefined
  private writing = false
  private finished = false
  private gone = false
  private ticks = 0
  private patienceMs: number

  constructor(
    id: string,
    readonly terms: SessionTerms,
    private readonly isExec: boolean,
  ) {
    // What is on its way to a terminal is still shown after a Ctrl-C.
    this.output = new Backlog(terms.terminal ? limits.sessionChunkBytes : limits.sessionWindowBytes)
    this.patienceMs = Math.max(terms.goneAfterMs, timing.cliMs)
    this.attached = new Promise((resolve) => {
      this.onAttached = resolve
    })
    rmSync(sessionSocket(id), { force: true })
    this.server = createServer((socket) => this.accept(socket)).listen(sessionSocket(id))
    this.server.on('error', ({ message }) => {
      if (!this.server.listening) this.lose({ reason: 'StartFailed', message })
    })
    this.closed = new Promise((resolve) => this.server.once('close', resolve))
    this.ticker = setInterval(() => this.tick(), tickMs)
  }

  readonly sink: OutputSink = (stream, bytes) => {
    if (this.gone || this.output.bytes > mostHeldBytes) return undefined
    for (let at = 0; at < bytes.length; at += limits.sessionChunkBytes) {
      this.sendItem({ type: 'output', stream, data: bytes.toString('base64', at, at + limits.sessionChunkBytes) })
    }
    return this.output.isFull ? new Promise((resolve) => this.waitingForRoom.push(resolve)) : undefined
  }

  /** Input is held until this is called. */
  feed(stdin: Input): void {
    this.stdin = stdin
    this.writeInput()
  }

  /** Call it after the run's last output. */
  finish(exit: Exit): void {
    this.finished = true
    this.sendItem({ type: 'exit', exit })
    if (this.gone) this.close()
  }

  close(): void {
    clearInterval(this.ticker)
    this.caller?.destroy()
    this.server.close()
  }

  private accept(socket: Socket): void {
    socket.on('error', () => {})
    socket.setTimeout(timing.callMs, () => this.caller !== socket && socket.destroy())
    readLines<ToSession>(socket, (message) => {
      if (message.type === 'hello') this.greet(socket, message)
      else if (this.caller === socket) this.receive(message)
    })
  }

  /** The latest connection takes the place of any other. */
  private greet(socket: Socket, { received, size }: Extract<ToSession, { type: 'hello' }>): void {
    const missed = this.output.after(received)
    if (this.gone || !missed) return void socket.destroy()
    this.caller?.destroy()
    this.caller = socket
    this.receive({ type: 'resize', size: size ?? this.size })
    this.send({ type: 'attached', received: this.input.count })
    for (const item of missed) this.send(item)
    this.onAttached()
  }

  private receive(message: Exclude<ToSession, { type: 'hello' }>): void {
    this.patienceMs = this.terms.goneAfterMs
    switch (message.type) {
      case 'input':
      case 'end':
        if (this.input.isFull) return void this.caller?.destroy()
        this.input.add(message)
        this.writeInput()
        return
      case 'ack':
        this.output.release(message.count)
        if (!this.output.isFull) this.makeRoom()
        return
      case 'resize':
        this.size = message.size
        this.resized.emit()
        return
      case 'stop':
        // A job is cancelled through its owner, so that the log says who did it.
        if (this.isExec) this.stopped.emit({ reason: 'Stopped', message: 'its caller asked for that' })
        return
      case 'disconnected':
        // Long enough to come back through another peer.
        if (this.isExec || this.finished) this.patienceMs = Math.min(this.patienceMs, timing.callMs)
    }
  }

  private writeInput(): void {
    const { stdin, input } = this
    const item = input.oldest
    if (!stdin || !item || this.writing) return
    const done = (): void => {
      this.writing = false
      input.release(input.released + 1)
      this.acknowledge()
      this.writeInput()
    }
    this.writing = true
    if (item.type === 'input') stdin.write(Buffer.from(item.data, 'base64'), done)
    else stdin.end()
  }

  private tick(): void {
    if (this.gone) return
    if (++this.ticks % (timing.heartbeatMs / tickMs) === 0) this.acknowledge()
    this.patienceMs -= tickMs
    if (this.patienceMs >= 0) return
    const message = `its caller ${this.isExec ? 'had gone' : `was gone for ${formatDuration(this.terms.goneAfterMs)}`}`
    this.lose({ reason: 'Stopped', callerGone: true, message })
  }

  /** Its stdin stays open, so that input which was cut short never looks whole. */
  private lose(cause: StopCause): void {
    this.gone = true
    this.caller?.destroy()
    this.makeRoom()
    if (this.finished) this.close()
    else this.stopped.emit(cause)
  }

  private makeRoom(): void {
    for (const resolve of this.waitingForRoom.splice(0)) resolve()
  }

  private acknowledge(): void {
    this.send({ type: 'ack', count: this.input.released })
  }

  private sendItem(item: FromSession): void {
    this.output.add(item)
    this.send(item)
  }

  private send(message: FromSession): void {
    // Only a caller that acknowledges what it has not read gets this far behind.
    if (this.caller && this.caller.writableLength > 2 * mostHeldBytes) this.caller.destroy()
    if (this.caller?.writable) this.caller.write(`${JSON.stringify(message)}\n`)
  }
}
