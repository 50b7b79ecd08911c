import { Socket } from 'node:net'
import { traitsOf } from '../container/engine-traits.ts'
import type { Driver } from '../driver.ts'
import { anonymousPipe, closeAll, type Pipes } from '../process/pipes.ts'
import { type Command, type GatedProcess, spawnGated } from '../process/start-gate.ts'
import { signalProcess } from '../processes.ts'
import type { Engine } from '../protocol.ts'
import type { Run } from '../run.ts'
import type { Input, Session } from './session.ts'
import { onTerminal, type Terminal, type TerminalMode, TerminalSizer, terminalOutput } from './terminal.ts'

// How a run that has a session is started.

/** Docker cannot do without such keys, so it gets some that nobody types. */
const unusedKeys = 'ctrl-@,ctrl-^,ctrl-_,ctrl-@,ctrl-^,ctrl-_'

/** A run with a session starts once its caller is there, ends when that has gone, and tells it how it ended. */
export function runOf(driver: Driver, session: Session | undefined, begin: (driver: Driver) => Run): Run {
  if (!session) return begin(driver)
  const run = begin(afterCaller(driver, session))
  session.stopped.on((cause) => run.stop(cause))
  void run.outcome.then(({ exit }) => session.finish(exit))
  return run
}

/** Holds a run back until its caller is there, so that nothing starts for one who has gone. */
function afterCaller(driver: Driver, session: Session): Driver {
  return {
    locator: driver.locator,
    async prepare(record, ending) {
      record()
      await Promise.race([session.attached, new Promise((resolve) => ending.addEventListener('abort', resolve))])
      if (!ending.aborted) await driver.prepare(record, ending)
    },
    start: () => driver.start(),
    ended: () => driver.ended(),
    signalAll: (signal) => driver.signalAll(signal),
    release: () => driver.release(),
  }
}

function pipeInput(stdin: Socket): Input {
  return {
    write: (bytes, done) => void stdin.write(bytes, (error) => error || done()),
    end: () => void stdin.destroy(),
  }
}

/** Its end is typed as Ctrl-D, twice within a line. `script` would drop what it had yet to read of a closed pipe. */
function keyboard(stdin: Socket): Input {
  const pipe = pipeInput(stdin)
  let isWithinLine = false
  return {
    write(bytes, done) {
      isWithinLine = !/[\r\n]/.test(bytes.toString('latin1', bytes.length - 1))
      pipe.write(bytes, done)
    },
    end: () => void stdin.write(isWithinLine ? '\x04\x04' : '\x04'),
  }
}

/** Spawns the command with the stdin and terminal that its session asks for, if it has one. */
export async function spawnInSession(
  command: Command,
  pipes: Pipes,
  session: Session | undefined,
  mode: TerminalMode = 'cooked',
): Promise<GatedProcess> {
  if (!session?.terms.stdin && !session?.terms.terminal) return spawnGated(command, pipes)
  const { size, terms } = session
  const spawned = terms.terminal ? onTerminal(command, size, mode) : command
  const { readFd, writeFd } = await anonymousPipe(command.user)
  const stdin = new Socket({ fd: writeFd, readable: false, writable: true }).on('error', () => {})
  const gated = await spawnGated({ ...spawned, stdinFd: readFd }, pipes)
    .catch((error: unknown) => {
      stdin.destroy()
      throw error
    })
    .finally(() => closeAll([readFd]))
  const input = terms.terminal ? keyboard(stdin) : pipeInput(stdin)
  let stopResizing = (): void => {}
  const onReady = (terminal: Terminal): void => {
    const sizer = new TerminalSizer(terminal, mode, command.user, size, () => session.size)
    stopResizing = session.resized.on(() => void sizer.update())
    void sizer.update()
    if (terms.stdin) session.feed(input)
  }
  if (!terms.terminal) session.feed(input)
  return {
    ...gated,
    stdout: terms.terminal ? terminalOutput(gated.stdout, onReady) : gated.stdout,
    abandon() {
      stopResizing()
      stdin.destroy()
      gated.abandon()
    },
  }
}

/** Closes a run's terminal, so that its programs get SIGHUP. A shell ignores SIGTERM. */
export function hangUp(gated: GatedProcess | undefined, session: Session | undefined): void {
  if (gated && session?.terms.terminal) signalProcess(gated.leader, 'SIGKILL')
}

/** The flags with which an engine's `start` or `exec` carries a session's input, and takes no keys for itself. */
export async function inputFlags(engine: Engine, session: Session | undefined): Promise<string[]> {
  if (!session?.terms.stdin && !session?.terms.terminal) return []
  return ['--interactive', `--detach-keys=${(await traitsOf(engine)).isPodman ? '' : unusedKeys}`]
}
