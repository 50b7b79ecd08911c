import { PassThrough, type Writable } from 'node:stream'
import { setTimeout as sleep } from 'node:timers/promises'
import type { Exit } from '../model/exit.ts'
import { limits, timing } from '../model/limits.ts'
import type { CallerEvent, HostEvent, SessionAddress, TerminalSize } from '../model/session.ts'
import { Backlog } from '../util/backlog.ts'
import { BerthError, type ErrorCode, hasCode, messageOf } from '../util/errors.ts'

export interface AttachOptions {
  /** It is read as fast as the command takes it, and its end is passed on. */
  stdin?: AsyncIterable<Uint8Array | string>
  /** The command is held back while these are. They are not ended, and output without one is dropped. */
  stdout?: Writable
  stderr?: Writable
  /** Of its terminal, if it has one. The default is 80 by 24. */
  size?: TerminalSize
  /** Leaves the session, which then rejects with the signal's reason. */
  signal?: AbortSignal
  /** How long to go on trying after a lost connection. The default is 30 s. */
  retryForMs?: number
  /** Called each time that the session is reached, and each time that it is lost. */
  onAttached?(): void
  onLost?(error: BerthError): void
}

export interface ExecOptions extends AttachOptions {
  /** It is run as it is, with no shell. */
  command: string[]
  slot?: string
  /** Gives it a terminal, with this as its `TERM`. All its output is then on `stdout`. */
  terminal?: string
}

/** Makes one request, whose body is `bytes`. */
export type OpenSession = (
  route: 'exec' | 'attach',
  bytes: AsyncIterable<Uint8Array>,
  signal: AbortSignal,
) => AsyncIterable<HostEvent>

const retryMs = 200
/** The host's sign of life comes every second, but behind whatever output is on its way. */
const silenceMs = 3 * timing.silenceMs
const lostCodes: ErrorCode[] = [
  'no-daemon',
  'no-answer',
  'outcome-unknown',
  'unreachable',
  'unavailable',
  'expired',
  'busy',
]

/** The caller's end of an exec or an attached job. After a lost connection it goes on where it was. */
export class Session {
  /** Resolves after the last output has been written. It rejects if the command was refused, or is out of reach. */
  readonly exit: Promise<Exit>
  /** False for as long as no request can have reached the host, which starts an attached job only then. */
  mayHaveStarted = false
  private readonly input = new Backlog<CallerEvent>(limits.sessionWindowBytes)
  private readonly inputFailed = new AbortController()
  private address: SessionAddress | undefined
  /** The request's body, while the session is attached. */
  private body: PassThrough | undefined
  private size: TerminalSize | undefined
  private received = 0
  private wasAttached = false
  private stopping = false
  private over = false
  private lostAtMs: number | undefined
  private onRoom: () => void = () => {}

  constructor(
    private readonly open: OpenSession,
    private readonly options: AttachOptions & Partial<ExecOptions>,
  ) {
    this.size = options.size
    this.exit = this.run().finally(() => {
      this.over = true
      this.onRoom()
    })
  }

  resize(size: TerminalSize): void {
    this.size = size
    this.send({ type: 'resize', size })
  }

  /** Ends an exec: SIGTERM, and SIGKILL 2 s later. A job is ended by cancelling it. */
  stop(): void {
    this.stopping = true
    this.send({ type: 'stop' })
  }

  private async run(): Promise<Exit> {
    const { signal, command, retryForMs = timing.execGoneMs, onLost } = this.options
    for (;;) {
      try {
        return await this.connect()
      } catch (error) {
        signal?.throwIfAborted()
        this.inputFailed.signal.throwIfAborted()
        // Only a lost connection has a `cause`, and the address may have been lost with it.
        if (hasCode(error, 'no-answer', 'outcome-unknown') && error.cause !== undefined) this.mayHaveStarted = true
        const isMoving = !command && !this.wasAttached && hasCode(error, 'not-started')
        if (!isMoving) this.requireRetry(error, retryForMs, onLost)
        await sleep(retryMs)
      }
    }
  }

  private requireRetry(error: unknown, retryForMs: number, onLost: AttachOptions['onLost']): void {
    const isExec = this.options.command !== undefined
    // With no address the host was not asked, or cannot be asked again without running the command twice.
    if (!hasCode(error, ...lostCodes) || (isExec && !this.address)) throw error
    if (this.lostAtMs === undefined) onLost?.(error)
    this.lostAtMs ??= performance.now()
    if (performance.now() - this.lostAtMs <= retryForMs) return
    throw new BerthError('outcome-unknown', `the session is lost, so its host ends the command: ${error.message}`, {
      cause: error,
    })
  }

  private async connect(): Promise<Exit> {
    const { command, slot, stdin, terminal, signal } = this.options
    const { size, received } = this
    const begins = command !== undefined && !this.address
    // Until a job has started, it may yet be placed elsewhere.
    const address = command || this.wasAttached ? this.address : undefined
    const body = new PassThrough()
    body.write(
      lineOf(begins ? { command, slot, stdin: stdin !== undefined, terminal, size } : { address, received, size }),
    )
    const closing = new AbortController()
    const close = (): void => closing.abort()
    for (const source of [signal, this.inputFailed.signal]) source?.addEventListener('abort', close)
    let waitsUntilMs = address || begins ? performance.now() + timing.dialMs : Number.POSITIVE_INFINITY
    const ticker = setInterval(() => {
      this.send({ type: 'ack', count: this.received })
      if (performance.now() > waitsUntilMs) closing.abort(new BerthError('no-answer', 'its host has gone silent'))
    }, timing.heartbeatMs)
    try {
      signal?.throwIfAborted()
      for await (const event of this.open(begins ? 'exec' : 'attach', body, closing.signal)) {
        if (event.type === 'exit') return event.exit
        waitsUntilMs = Number.POSITIVE_INFINITY
        await this.receive(event, body)
        if (this.body || command || this.wasAttached) waitsUntilMs = performance.now() + silenceMs
      }
      throw new BerthError('no-answer', "the daemon's answer ended before the command did")
    } finally {
      clearInterval(ticker)
      for (const source of [signal, this.inputFailed.signal]) source?.removeEventListener('abort', close)
      this.body = undefined
      body.end()
    }
  }

  private async receive(event: Exclude<HostEvent, { type: 'exit' }>, body: PassThrough): Promise<void> {
    switch (event.type) {
      case 'address':
        this.address = event.address
        this.mayHaveStarted = true
        return
      case 'attached':
        return this.attached(body, event.received)
      case 'ack':
        this.input.release(event.count)
        return this.onRoom()
      case 'output': {
        const sink = this.options[event.stream]
        // A failed write is for the stream's owner to deal with.
        if (sink) await new Promise((written) => sink.write(Buffer.from(event.data, 'base64'), written))
        return this.send({ type: 'ack', count: ++this.received })
      }
      case 'error':
        // A refusal to begin is final, whatever its code.
        if (!this.wasAttached && event.code === 'busy') this.address = undefined
        throw new BerthError(event.code as ErrorCode, event.message)
    }
  }

  private attached(body: PassThrough, received: number): void {
    const missed = this.input.after(received)
    if (!missed) throw new BerthError('conflict', 'another caller has taken over the session')
    const { stdin, onAttached } = this.options
    this.body = body
    this.lostAtMs = undefined
    this.send({ type: 'ack', count: this.received })
    if (this.size) this.resize(this.size)
    if (this.stopping) this.stop()
    for (const item of missed) this.send(item)
    onAttached?.()
    if (stdin && !this.wasAttached) {
      this.readInput(stdin).catch((cause: unknown) =>
        this.inputFailed.abort(new BerthError('malformed', `the input cannot be read: ${messageOf(cause)}`, { cause })),
      )
    }
    this.wasAttached = true
  }

  private async readInput(stdin: AsyncIterable<Uint8Array | string>): Promise<void> {
    for await (const chunk of stdin) {
      const bytes = Buffer.from(chunk)
      for (let at = 0; at < bytes.length && !this.over; at += limits.sessionChunkBytes)
        await this.sendItem({ type: 'input', data: bytes.toString('base64', at, at + limits.sessionChunkBytes) })
      if (this.over) return
    }
    await this.sendItem({ type: 'end' })
  }

  private async sendItem(item: CallerEvent): Promise<void> {
    while (this.input.isFull && !this.over) {
      await new Promise<void>((resolve) => {
        this.onRoom = resolve
      })
    }
    this.input.add(item)
    this.send(item)
  }

  private send(event: CallerEvent): void {
    this.body?.write(lineOf(event))
  }
}

function lineOf(value: object): string {
  return `${JSON.stringify(value)}\n`
}
