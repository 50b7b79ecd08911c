import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { pipeline, type Readable, Transform } from 'node:stream'
import { setTimeout as delay } from 'node:timers/promises'
import type { TerminalSize } from '../../model/session.ts'
import { plainPath, quote, runTool } from '../../system/programs.ts'
import type { Command } from '../process/start-gate.ts'
import { identify, signalProcess } from '../processes.ts'
import type { User } from '../user.ts'

// A run's terminal is made by util-linux's `script`, which copies between it and two pipes. `stty` sets its size.

/** `raw` is for a container engine's command, which passes every byte on to a terminal in the container. */
export type TerminalMode = 'cooked' | 'raw'

const resizeMs = 5000
const repeatMs = 200
const longestName = 64

export interface Terminal {
  path: string
  /** Of the command. */
  pid: number
}

function findScript(): string {
  const paths = plainPath.split(':').map((folder) => join(folder, 'script'))
  const found = paths.find((path) => existsSync(path))
  if (found) return found
  throw new Error('a terminal takes the program "script" of util-linux. Install it on this node, or leave out -t')
}

function sizeWords({ rows, columns }: TerminalSize): string[] {
  return ['rows', `${rows}`, 'cols', `${columns}`]
}

/** The shell's own error would reach the terminal with a line number of this script. */
const requireProgram = [
  `berth_fail() { printf 'berth: %s: %s\\n' "$1" "$2"; exit $3; }`,
  'case $1 in',
  `  */*) [ -e "$1" ] || berth_fail "$1" 'not found' 127; [ -f "$1" ] && [ -x "$1" ] || berth_fail "$1" 'Permission denied' 126 ;;`,
  `  *) command -v -- "$1" >/dev/null || berth_fail "$1" 'not found' 127 ;;`,
  'esac',
]

/** The same command on a terminal. The first line that it prints is its pid and the terminal's path. */
export function onTerminal(command: Command, size: TerminalSize, mode: TerminalMode): Command {
  const { SHELL: shell, ...env } = command.env
  const settings = mode === 'raw' ? 'raw -echo' : 'sane iutf8'
  const script = [
    `(PATH=${plainPath}; stty ${settings} ${sizeWords(size).join(' ')} && printf '%s ' $$ && tty) || exit 126`,
    shell === undefined ? 'unset SHELL' : 'SHELL=$BERTH_LOGIN_SHELL',
    'unset BERTH_LOGIN_SHELL',
    `set -- ${command.argv.map(quote).join(' ')}`,
    ...requireProgram,
    'exec "$@"',
  ]
  return {
    ...command,
    argv: [findScript(), '--quiet', '--return', '--command', script.join('\n'), '/dev/null'],
    // `script` runs its command with `SHELL`.
    env: { ...env, SHELL: '/bin/sh', BERTH_LOGIN_SHELL: shell ?? '' },
  }
}

/** The output of such a command, without its first line. `onReady` is called once keys may be typed. */
export function terminalOutput(output: Readable, onReady: (terminal: Terminal) => void): Readable {
  let head: Buffer | undefined = Buffer.alloc(0)
  const rest = new Transform({
    transform(chunk: Buffer, _encoding, done) {
      if (!head) return done(null, chunk)
      const bytes = Buffer.concat([head, chunk])
      const isWhole = bytes.includes('\n') || bytes.length > longestName
      head = isWhole ? undefined : bytes
      if (!isWhole) return done()
      const [line = '', pid, path] =
        /^(\d+) (\/dev\/pts\/\d+)\r?\n/.exec(bytes.toString('latin1', 0, longestName)) ?? []
      if (path) onReady({ path, pid: Number(pid) })
      done(null, bytes.length > line.length ? bytes.subarray(line.length) : undefined)
    },
    flush: (done) => done(null, head?.length ? head : undefined),
  })
  return pipeline(output, rest, () => {})
}

/** Keeps a terminal at the size that was last asked for. The kernel tells its programs. */
export class TerminalSizer {
  private busy = false

  constructor(
    private readonly terminal: Terminal,
    private readonly mode: TerminalMode,
    private readonly user: User | undefined,
    private size: TerminalSize,
    private readonly wanted: () => TerminalSize,
  ) {}

  async update(): Promise<void> {
    const size = this.wanted()
    if (this.busy || (size.rows === this.size.rows && size.columns === this.size.columns)) return
    this.busy = true
    this.size = size
    // As the run's user, since the path came from the run. It fails if the terminal has just closed.
    const argv = ['stty', '-F', this.terminal.path, ...sizeWords(size)]
    await runTool(argv, { user: this.user, timeoutMs: resizeMs }).catch(() => {})
    if (this.mode === 'raw') await this.repeat()
    this.busy = false
    return this.update()
  }

  /**
   * `stty` sets rows and columns one after the other, and podman's conmon applies only the first of the sizes that it
   * reads at once. So the engine is told again, once it has had time to pass those on.
   */
  private async repeat(): Promise<void> {
    const engine = identify(this.terminal.pid)
    await delay(repeatMs, undefined, { ref: false })
    if (engine) signalProcess(engine, 'SIGWINCH')
  }
}
