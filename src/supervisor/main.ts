// The supervisor's process: `node main.js STATE_FOLDER [--in-scope]`. It prints a line once it listens.
import { closeSync, writeFileSync, writeSync } from 'node:fs'
import { listFolder, readText, tryTo } from '../system/files.ts'
import { messageOf } from '../util/errors.ts'
import { ControlServer } from './control-server.ts'
import { supervisorDir } from './layout.ts'
import { scopeFlag, scopeStopSignal } from './protocol.ts'
import { becomeCurrent } from './succession.ts'

/** Whatever started the daemon may have left descriptors open, which would otherwise reach every workload. */
function closeInherited(): void {
  const closeOnExec = 0o2000000
  for (const fd of listFolder('/proc/self/fd').map(Number)) {
    const flags = /^flags:\s*(\d+)/m.exec(readText(`/proc/self/fdinfo/${fd}`) ?? '')?.[1]
    if (fd > 2 && flags && !(Number.parseInt(flags, 8) & closeOnExec)) closeSync(fd)
  }
}

function serve(dir: string, inScope: boolean): void {
  const server = new ControlServer(dir, inScope)
  for (const signal of ['SIGTERM', 'SIGINT', ...(inScope ? [scopeStopSignal] : [])])
    process.on(signal, () => server.stop())
  process.on('SIGHUP', () => {})
  server.listen(() => tryTo(() => writeSync(1, 'ready\n')))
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
