import { createReadStream } from 'node:fs'
import { limits } from '../model/limits.ts'
import { errnoOf } from '../system/files.ts'
import { BerthError, messageOf } from '../util/errors.ts'
import { quote } from '../util/text.ts'

const reasons: Record<string, string> = {
  ENOENT: 'there is no such file',
  EISDIR: 'it is a folder. Name a file',
  EACCES: 'you may not read it',
}

/** Reads a file, or stdin for `-`. It stops just past `maxBytes`, and leaves it to the caller to refuse that. */
export async function readInput(path: string, maxBytes: number = limits.documentBytes): Promise<Buffer> {
  const chunks: Buffer[] = []
  let totalBytes = 0
  try {
    for await (const chunk of (path === '-' ? process.stdin : createReadStream(path)) as AsyncIterable<Buffer>) {
      chunks.push(chunk)
      totalBytes += chunk.length
      if (totalBytes > maxBytes) break
    }
  } catch (cause) {
    const why = reasons[errnoOf(cause) ?? ''] ?? messageOf(cause)
    throw new BerthError('invalid', `cannot read ${path}: ${why}`, { cause })
  }
  return Buffer.concat(chunks)
}

export function parseWhole(text: string): number {
  if (/^\d{1,15}$/.test(text)) return Number(text)
  throw new BerthError('invalid', `${quote(text)} is not a whole number`)
}

/** A whole number, which may be negative. */
export function parseSigned(text: string): number {
  return /^-\d{1,15}$/.test(text) ? 0 - parseWhole(text.slice(1)) : parseWhole(text)
}

export function parsePair(text: string): [key: string, value: string] {
  const at = text.indexOf('=')
  if (at < 1) throw new BerthError('invalid', `${quote(text)} is not KEY=VALUE`)
  return [text.slice(0, at), text.slice(at + 1)]
}
