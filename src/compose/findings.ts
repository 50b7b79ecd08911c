import { listProblems } from '../model/document/check.ts'
import { lineAndColumn } from '../model/document/source.ts'
import { limits } from '../model/limits.ts'
import { BerthError } from '../util/errors.ts'

/** Where something was written. */
export interface Place {
  file: { name: string; text: string }
  offset: number
  /** The folder that a relative path written there starts from. */
  dir: string
}

function describePlace({ file, offset }: Place): string {
  return `${file.name}:${lineAndColumn(file.text, offset)}`
}

export function refusal(at: Place, message: string): BerthError {
  return new BerthError('invalid', `${describePlace(at)}: ${message}`)
}

const warningsKept = 500

/** The errors and warnings about a project, each as `FILE:LINE:COLUMN: message`. */
export class Findings {
  private readonly errors = new Set<string>()
  private readonly warned = new Map<string, Place>()
  private unlisted = 0

  refuse(at: Place, message: string): undefined {
    this.errors.add(`${describePlace(at)}: ${message}`)
    if (this.errors.size >= limits.problemsSought) this.throwIfWrong()
    return undefined
  }

  /** The same message is given once. */
  warn(at: Place, message: string): undefined {
    if (this.warned.has(message)) return undefined
    if (this.warned.size < warningsKept) this.warned.set(message, at)
    else this.unlisted++
    return undefined
  }

  get warnings(): string[] {
    const lines = [...this.warned]
      .sort(([, a], [, b]) => a.file.name.localeCompare(b.file.name) || a.offset - b.offset)
      .map(([message, at]) => `${describePlace(at)}: ${message}`)
    return this.unlisted > 0 ? [...lines, `... and ${this.unlisted} more`] : lines
  }

  throwIfWrong(): void {
    if (this.errors.size > 0) throw new BerthError('invalid', listProblems([...this.errors], String))
  }
}
