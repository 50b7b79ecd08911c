// The supervisor's process: `node main.js STATE_FOLDER [--in-scope]`. It prints a line once it listens.
import { closeSync, existsSync, rmSync, writeFileSync, writeSync } from 'node:fs'
import { createServer, type Socket } from 'node:net'
import { version } from '../model/version.ts'
import { listFolder, readText, tryTo } from '../system/files.ts'
import { messageOf } from '../util/errors.ts'
import { supervisorDir } from './layout.ts'
import {
  encodeLine,
  protocolVersion,
  type Request,
  readLines,
  type SupervisorMessage,
  scopeFlag,
  scopeStopSignal,
  socketName,
} from './protocol.ts'
import { becomeCurrent } from './succession.ts'
import { Supervisor } from './supervisor.ts'

/** How long the daemon that started this process has to connect. */
const firstConnectionMs = 5000
const flushRetryMs = 1000

/** Whatever started the daemon may have left descriptors open, which would otherwise reach every workload. */
function closeInherited(): void {
  const closeOnExec = 0o2000000
  for (const fd of listFolder('/proc/self/fd').map(Number)) {
    const flags = /^flags:\s*(\d+)/m.exec(readText(`/proc/self/fdinfo/${fd}`) ?? '')?.[1]
    if (fd > 2 && flags && !(Number.parseInt(flags, 8) & closeOnExec)) closeSync(fd)
  }
}

function serve(dir: string, inScope: boolean): void {
  let daemon: Socket | undefined
  let awaitingFirstConnection = true
  let stopping = false
  let retry: NodeJS.Timeout | undefined
  const supervisor = new Supervisor(dir, () => setImmediate(exitIfIdle))

  function exitIfIdle(): void {
    clearTimeout(retry)
    if (supervisor.busy || (!stopping && (daemon || awaitingFirstConnection))) return
    // An outcome that could not be written yet would be lost by an exit.
    if (!existsSync(supervisorDir(dir)) || supervisor.flush() || stopping) {
      // The scope lasts until it is empty, and a shutdown would wait for that.
      if (inScope) supervisor.killLeftOvers()
      process.exit(0)
    }
    retry = setTimeout(exitIfIdle, flushRetryMs)
  }

  async function perform(request: Request): Promise<unknown> {
    switch (request.op) {
      case 'start':
        // The daemon resends an unanswered request to the next supervisor.
        return stopping ? new Promise(() => {}) : supervisor.start(request.launch, request.setup, request.fault)
      case 'wait':
        // An answer would record the unanswered start as never started, and the next supervisor would refuse it.
        return stopping ? new Promise(() => {}) : supervisor.wait(request.run)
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
        return stopping ? undefined : supervisor.spares.keep(request.user)
      case 'remove':
        return supervisor.remove(request.id)
      default:
        throw new Error('The supervisor is older than this daemon, and does not know the request.')
    }
  }

  // Connections are accepted in the order in which they were made, so the latest is the living daemon's. Whatever an
  // earlier one has yet to deliver is dropped.
  function accept(socket: Socket): void {
    daemon?.end(encodeLine({ type: 'superseded' }))
    supervisor.spares.drop()
    daemon = socket
    awaitingFirstConnection = false
    const send = (message: SupervisorMessage): void => {
      if (daemon === socket) socket.write(encodeLine(message))
    }
    socket.on('error', () => {})
    socket.on('close', () => {
      if (daemon === socket) {
        daemon = undefined
        supervisor.spares.drop()
      }
      exitIfIdle()
    })
    send({ type: 'hello', version: protocolVersion, pid: process.pid, id: supervisor.id, release: version, inScope })
    readLines<Request>(socket, (request) => {
      if (daemon !== socket) return
      const { seq } = request
      perform(request).then(
        (value) => seq !== undefined && send({ type: 'answer', seq, value }),
        (error: unknown) => seq !== undefined && send({ type: 'answer', seq, error: messageOf(error) }),
      )
    })
  }

  for (const signal of ['SIGTERM', 'SIGINT', ...(inScope ? [scopeStopSignal] : [])]) {
    process.on(signal, () => {
      stopping = true
      supervisor.stopAll()
      exitIfIdle()
    })
  }
  process.on('SIGHUP', () => {})
  setTimeout(() => {
    awaitingFirstConnection = false
    exitIfIdle()
  }, firstConnectionMs)

  rmSync(socketName, { force: true })
  const server = createServer(accept).listen(socketName, () => {
    // Failing to accept one connection is no reason to abandon the runs.
    server.on('error', () => {})
    tryTo(() => writeSync(1, 'ready\n'))
  })
}

try {
  const dir = process.argv[2]
  if (!dir) throw new Error('The daemon starts this program; it is not for running by hand.')
  // From here the socket has a short, relative path.
  process.chdir(supervisorDir(dir))
  process.umask(0o022)
  closeInherited()
  // Nobody reads its stderr once it has started.
  process.on('uncaughtExceptionMonitor', (error) => tryTo(() => writeFileSync('last-crash.txt', `${error.stack}\n`)))
  if (becomeCurrent()) serve(dir, process.argv[3] === scopeFlag)
} catch (error) {
  process.stderr.write(`${messageOf(error)}\n`)
  process.exit(1)
}
