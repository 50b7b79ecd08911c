import { fstatSync } from 'node:fs'
import { isatty } from 'node:tty'
import type { AttachOptions, Session } from '../../api/session.ts'
import type { Exit } from '../../model/exit.ts'
import type { TerminalSize } from '../../model/session.ts'
import { BerthError } from '../../util/errors.ts'
import type { Flag } from '../command.ts'
import { note } from '../terminal.ts'
import { RawTerminal, screenReset } from './raw-terminal.ts'

// Joins this process's stdin, output and terminal to a session, for `exec` and `run`.

export interface SessionFlags {
  interactive?: boolean
  tty?: boolean
}

export interface Wanted {
  stdin?: boolean
  terminal?: boolean
}

export const sessionFlags: Flag[] = [
  { flags: '-i, --interactive', description: 'pass stdin on, byte for byte' },
  { flags: '-t, --tty', description: 'give it a terminal, and the keys of this one' },
]

export function wantedBy({ interactive = false, tty = false }: SessionFlags, json: boolean): Required<Wanted> {
  if (tty && json) throw new BerthError('invalid', '--json does not go with -t, whose output is for a terminal')
  if (interactive && fstatSync(0).isDirectory())
    throw new BerthError('invalid', 'stdin is a folder. To send one, pipe it from tar')
  return { stdin: interactive || (tty && isatty(0)), terminal: tty }
}

/** It reads nothing, so that a loop around the command keeps its input. */
export function hintAtUnusedInput(): void {
  const stats = fstatSync(0)
  if (stats.isFIFO() || (stats.isFile() && stats.size > 0)) note('berth: stdin is not passed on. To send it, add -i')
}

/** For its `TERM`. */
export function terminalName(): string {
  const { TERM: name = '' } = process.env
  return /^[\w.+-]{1,64}$/.test(name) ? name : 'xterm'
}

const screen = (): NodeJS.WriteStream | undefined => [process.stdout, process.stderr].find(({ isTTY }) => isTTY)

function sizeOfScreen(): TerminalSize | undefined {
  const { columns, rows } = screen() ?? {}
  return columns && rows ? { columns, rows } : undefined
}

/** Runs the session that `begin` makes. The terminal is as it was by the time that this settles. */
export async function runSession(wanted: Wanted, begin: (options: AttachOptions) => Session): Promise<Exit> {
  let raw: RawTerminal | undefined
  let wasAttached = false
  const restore = (): void => {
    raw?.restore()
    raw = undefined
  }
  const session = begin({
    stdin: wanted.stdin ? process.stdin : undefined,
    stdout: process.stdout,
    stderr: process.stderr,
    size: wanted.terminal ? sizeOfScreen() : undefined,
    // Until then, and while it is lost, Ctrl-C is for this command.
    onAttached() {
      wasAttached = true
      if (wanted.terminal && wanted.stdin && isatty(0)) raw ??= new RawTerminal()
    },
    onLost({ message }) {
      restore()
      if (wasAttached) note(`berth: the session is cut off, and is being sought again: ${message}`)
    },
  })
  const resize = (): void => {
    const size = sizeOfScreen()
    if (size) session.resize(size)
  }
  if (wanted.terminal) screen()?.on('resize', resize)
  let exit: Exit | undefined
  try {
    exit = await session.exit
    return exit
  } finally {
    screen()?.off('resize', resize)
    const wasCutShort = exit?.reason !== 'Exited' || (exit.code ?? 0) > 128
    if (wanted.terminal && wasAttached && wasCutShort && process.stdout.isTTY) process.stdout.write(screenReset)
    restore()
  }
}
