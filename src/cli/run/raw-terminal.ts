import { type ChildProcess, spawn, spawnSync } from 'node:child_process'
import { BerthError } from '../../util/errors.ts'

/** Undoes what a full-screen program may have left on: the other screen, a hidden cursor, mouse, paste and key modes. */
export const screenReset =
  '\x1b[?1047l\x1b[?25h\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?2004l\x1b[?1l\x1b>\x1b[0m'

/** Acts once its pipe closes, which even SIGKILL brings about. It leaves the terminal alone if a shell has set it since. */
const guard = 'read -r _ <&3; [ "$(stty -g)" != "$2" ] || stty "$1"; [ ! -t 1 ] || printf %s "$3"'

function stty(...settings: string[]): string {
  const { stdout, stderr, status, error } = spawnSync('stty', settings, {
    stdio: [0, 'pipe', 'pipe'],
    encoding: 'utf8',
  })
  if (status === 0) return stdout.trim()
  throw new BerthError('conflict', `the terminal cannot be set: ${error?.message ?? stderr.trim()}. Leave out -t`)
}

/**
 * The terminal on stdin, while it passes every key and every byte as it is. Node's own raw mode would go on adding a
 * carriage return to each line feed, which garbles a full-screen program.
 */
export class RawTerminal {
  private readonly saved = stty('-g')
  private readonly guard: ChildProcess

  constructor() {
    stty('raw', '-echo', '-iexten')
    const args = ['-c', guard, 'berth-terminal', this.saved, stty('-g'), screenReset]
    this.guard = spawn('/bin/sh', args, { stdio: [0, 1, 'ignore', 'pipe'], detached: true }).on('error', () => {})
  }

  restore(): void {
    // It fails if the terminal has been closed.
    spawnSync('stty', [this.saved], { stdio: [0, 'ignore', 'ignore'] })
    this.guard.kill('SIGKILL')
  }
}
