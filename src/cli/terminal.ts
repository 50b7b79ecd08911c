import { BerthError, messageOf } from '../util/errors.ts'
import { printable } from '../util/text.ts'

// All that the CLI prints passes through here, which escapes control characters. Results go to stdout, the rest to stderr.

export function printableLines(text: string): string {
  return text.split('\n').map(printable).join('\n')
}

/** One line of a result. */
export function print(line: string): void {
  process.stdout.write(`${printable(line)}\n`)
}

/** One line of progress or advice. */
export function note(line: string): void {
  process.stderr.write(`${printable(line)}\n`)
}

export function warn(line: string): void {
  process.stderr.write(`${paint('warning:', 'yellow', process.stderr)} ${printable(line)}\n`)
}

/** JSON leaves some characters that a terminal obeys as they are. */
const unescaped = /[\u007f-\u009f\p{Cf}\p{Zl}\p{Zp}]/gu

export function jsonOf(value: unknown, indent: number | undefined): string {
  return JSON.stringify(value, null, indent).replace(unescaped, (found) =>
    found.replace(/[\s\S]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`),
  )
}

export function printJson(value: unknown, { oneLine = false } = {}): void {
  process.stdout.write(`${jsonOf(value, oneLine ? undefined : 2)}\n`)
}

/** Prints what `printJson` would for the whole list, as its pages come. */
export async function printJsonList(pages: AsyncIterable<unknown[]>): Promise<void> {
  let isEmpty = true
  for await (const page of pages) {
    if (page.length === 0) continue
    const items = jsonOf(page, 2).slice('['.length, -'\n]'.length)
    await new Promise((written) => process.stdout.write(`${isEmpty ? '[' : ','}${items}`, written))
    isEmpty = false
  }
  process.stdout.write(isEmpty ? '[]\n' : '\n]\n')
}

export function printError(error: unknown, debug: boolean): void {
  const expected = error instanceof BerthError
  const message = expected ? error.message : `a bug: ${messageOf(error)}. Run it with --debug to see where`
  // Editors jump to a line that starts with FILE:LINE:COLUMN.
  const prefix = /^.+:\d+:\d+: /.test(message) ? '' : `${paint('berth:', 'red', process.stderr)} `
  process.stderr.write(`${prefix}${printableLines(message)}\n`)
  for (let cause = error; debug && cause instanceof Error; cause = cause.cause) {
    process.stderr.write(`${printableLines(cause.stack ?? cause.message)}\n`)
  }
}

const colours = { bold: 1, red: 31, green: 32, yellow: 33 }
export type Colour = keyof typeof colours

export function isTerminal(stream: NodeJS.WriteStream): boolean {
  return stream.isTTY === true && process.env.TERM !== 'dumb'
}

/** `text` must be printable already. */
export function paint(text: string, colour: Colour | undefined, stream: NodeJS.WriteStream = process.stdout): string {
  return colour && isTerminal(stream) && !process.env.NO_COLOR ? `\x1b[${colours[colour]}m${text}\x1b[0m` : text
}

let whenClosed: () => void = () => process.exit()

/** For a command that has something to finish when nobody reads its results any more. By default it just ends. */
export function onClosedPipe(listener: () => void): void {
  whenClosed = listener
}

export function endOnClosedPipe(): void {
  process.stderr.on('error', () => undefined)
  process.stdout.on('error', (error: NodeJS.ErrnoException) => {
    if (error.code === 'EPIPE' || error.code === 'ECONNRESET') return whenClosed()
    note(`berth: cannot write the results: ${error.message}`)
    process.exit(1)
  })
}

/** Resolves once all that was written has left, or cannot. */
export async function flushed(): Promise<void> {
  for (const stream of [process.stdout, process.stderr]) {
    if (stream.writableLength > 0 || stream.errored) {
      await new Promise((resolve) => stream.write('', () => setImmediate(resolve)))
    }
  }
}
