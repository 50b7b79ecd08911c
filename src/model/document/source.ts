import { BerthError } from '../../util/errors.ts'
import { clip } from '../../util/text.ts'
import { limits } from '../limits.ts'
import { listProblems } from './check.ts'

/** A file's text, and the errors found in it so far. */
export class Source {
  readonly text: string
  private readonly errors = new Map<string, { offset: number; message: string }>()
  private reports = 0

  constructor(
    bytes: Uint8Array,
    private readonly fileName: string,
  ) {
    this.text = ''
    if (bytes.length > limits.documentBytes) {
      this.stop(
        0,
        `the file is larger than ${limits.documentBytes / 2 ** 20} MiB. Is it the right one? If so, split it`,
      )
    }
    const encoding = encodingOf(bytes)
    // Files that were joined with cat keep a byte-order mark each.
    this.text = new TextDecoder(encoding)
      .decode(bytes)
      .replace(/\r\n?/g, '\n')
      .replace(/^\ufeff/gm, '')
    if (this.text.includes('\0')) this.stop(0, 'this is a binary file. Give a YAML or JSON file, saved as UTF-8')
    if (!decodes(bytes, encoding)) {
      this.stop(this.text.indexOf('\ufffd'), `this is not ${encoding.toUpperCase()} text. Save the file as UTF-8`)
    }
  }

  /** A value that is used through several aliases is reported once. */
  report(offset: number, message: string): void {
    this.errors.set(`${offset} ${message}`, { offset, message })
    if (++this.reports >= limits.problemsSought) throw this.failure()
  }

  /** Reports an error past which nothing can be read. */
  stop(offset: number, message: string): never {
    this.report(offset, message)
    throw this.failure()
  }

  throwIfWrong(): void {
    if (this.errors.size > 0) throw this.failure()
  }

  private failure(): BerthError {
    const errors = [...this.errors.values()].sort((a, b) => a.offset - b.offset)
    const lines = listProblems(
      errors,
      ({ offset, message }) => `${clip(this.fileName, 1000)}:${lineAndColumn(this.text, offset)}: ${message}`,
    )
    return new BerthError('invalid', lines)
  }
}

/** As in `7:11`. Both count from 1. */
export function lineAndColumn(text: string, offset: number): string {
  const before = text.slice(0, offset).split('\n')
  return `${before.length}:${(before.at(-1)?.length ?? 0) + 1}`
}

/** As YAML does it: by the byte-order mark, or by the zero in a first character that is ASCII. */
function encodingOf([first, second]: Uint8Array): string {
  if ((first === 0xfe && second === 0xff) || first === 0) return 'utf-16be'
  return (first === 0xff && second === 0xfe) || second === 0 ? 'utf-16le' : 'utf-8'
}

function decodes(bytes: Uint8Array, encoding: string): boolean {
  try {
    new TextDecoder(encoding, { fatal: true }).decode(bytes)
    return true
  } catch {
    return false
  }
}
