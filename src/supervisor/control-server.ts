import { existsSync, rmSync } from 'node:fs'
import { createServer, type Socket } from 'node:net'
import { version } from '../model/version.ts'
import { messageOf } from '../util/errors.ts'
import { supervisorDir } from './layout.ts'
import { encodeLine, protocolVersion, type Request, readLines, type SupervisorMessage, socketName } from './protocol.ts'
import { Supervisor } from './supervisor.ts'

/** How long the daemon that started this process has to connect. */
const firstConnectionMs = 5000
const flushRetryMs = 1000

/** Answers the daemon on the control socket, and ends this process once it has neither a daemon nor a run. */
export class ControlServer {
  private readonly supervisor: Supervisor
  private daemon: Socket | undefined
  private awaitsFirstConnection = true
  private isStopping = false
  private retry: NodeJS.Timeout | undefined

  constructor(
    private readonly dir: string,
    private readonly inScope: boolean,
  ) {
    this.supervisor = new Supervisor(dir, () => setImmediate(() => this.exitIfIdle()))
  }

  /** The socket is made in the working folder. */
  listen(onListening: () => void): void {
    setTimeout(() => {
      this.awaitsFirstConnection = false
      this.exitIfIdle()
    }, firstConnectionMs)
    rmSync(socketName, { force: true })
    const server = createServer((socket) => this.accept(socket)).listen(socketName, () => {
      // Failing to accept one connection is no reason to abandon the runs.
      server.on('error', () => {})
      onListening()
    })
  }

  /** Stops every run, and then exits. */
  stop(): void {
    this.isStopping = true
    this.supervisor.stopAll()
    this.exitIfIdle()
  }

  private exitIfIdle(): void {
    const { supervisor, isStopping } = this
    clearTimeout(this.retry)
    if (supervisor.busy || (!isStopping && (this.daemon || this.awaitsFirstConnection))) return
    // An outcome that could not be written yet would be lost by an exit.
    if (!existsSync(supervisorDir(this.dir)) || supervisor.flush() || isStopping) {
      // The scope lasts until it is empty, and a shutdown would wait for that.
      if (this.inScope) supervisor.killLeftOvers()
      process.exit(0)
    }
    this.retry = setTimeout(() => this.exitIfIdle(), flushRetryMs)
  }

  // Connections are accepted in the order in which they were made, so the latest is the living daemon's. Whatever an
  // earlier one has yet to deliver is dropped.
  private accept(socket: Socket): void {
    const { supervisor, inScope } = this
    this.daemon?.end(encodeLine({ type: 'superseded' }))
    supervisor.spares.drop()
    this.daemon = socket
    this.awaitsFirstConnection = false
    const send = (message: SupervisorMessage): void => {
      if (this.daemon === socket) socket.write(encodeLine(message))
    }
    socket.on('error', () => {})
    socket.on('close', () => {
      if (this.daemon === socket) {
        this.daemon = undefined
        supervisor.spares.drop()
      }
      this.exitIfIdle()
    })
    send({ type: 'hello', version: protocolVersion, pid: process.pid, id: supervisor.id, release: version, inScope })
    readLines<Request>(socket, (request) => {
      if (this.daemon !== socket) return
      const { seq } = request
      this.perform(request).then(
        (value) => seq !== undefined && send({ type: 'answer', seq, value }),
        (error: unknown) => seq !== undefined && send({ type: 'answer', seq, error: messageOf(error) }),
      )
    })
  }

  private async perform(request: Request): Promise<unknown> {
    const { supervisor, isStopping } = this
    switch (request.op) {
      case 'start':
        // The daemon resends an unanswered request to the next supervisor.
        return isStopping ? new Promise(() => {}) : supervisor.start(request.launch, request.setup, request.fault)
      case 'wait':
        // An answer would record the unanswered start as never started, and the next supervisor would refuse it.
        return isStopping ? new Promise(() => {}) : supervisor.wait(request.run)
      case 'stop':
        return supervisor.stop(request.run)
      case 'stop-everything':
        return supervisor.stopEverything(request.cause)
      case 'renew':
        return supervisor.renew(request.run, request.lease)
      case 'probe':
        return supervisor.probe(request.launch, request.setup, request.argv, request.timeoutMs)
      case 'exec':
        return supervisor.exec(request.id, request.launch, request.setup, request.session)
      case 'wait-detached':
        return supervisor.detached(request.id)
      case 'keep-spare':
        return isStopping ? undefined : supervisor.spares.keep(request.user)
      case 'remove':
        return supervisor.remove(request.id)
      default:
        throw new Error('The supervisor is older than this daemon, and does not know the request.')
    }
  }
}
