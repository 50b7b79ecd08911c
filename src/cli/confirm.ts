import { createInterface } from 'node:readline'
import { BerthError } from '../util/errors.ts'

/** `action` is the subject of a sentence. */
export function requireTerminal(action: string): void {
  if (process.stdin.isTTY && process.stderr.isTTY) return
  throw new BerthError('invalid', `${action} cannot be undone, and there is no terminal to ask on. Add --yes`)
}

/** Resolves with whether the answer was yes. */
export async function confirm(question: string): Promise<boolean> {
  process.stderr.write(`${question} [y/N] `)
  for await (const answer of createInterface({ input: process.stdin })) return /^y(es)?$/i.test(answer.trim())
  return false
}
