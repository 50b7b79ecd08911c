import { readFileSync, realpathSync, type Stats, statSync } from 'node:fs'
import { homedir } from 'node:os'
import { basename, dirname, join } from 'node:path'
import type { LoadOptions, Machine } from '../../compose/load.ts'
import { looksLikeCompose } from '../../compose/tree.ts'
import { limits } from '../../model/limits.ts'
import { errnoOf } from '../../system/files.ts'
import { BerthError, messageOf } from '../../util/errors.ts'
import { readInput } from '../input.ts'
import { type ComposeOptions, composeFlagIn } from './flags.ts'

/** Reads what `-f` names. One Compose file among them makes them all that, since an override may have any keys. */
export async function readFiles(options: ComposeOptions): Promise<{ files: LoadOptions['files']; isCompose: boolean }> {
  const files: LoadOptions['files'] = []
  for (const name of options.file) files.push({ name, bytes: await readInput(name) })
  const isCompose = files.some(({ name, bytes }) => looksLikeCompose(bytes, name === '-' ? 'stdin' : name))
  const flag = isCompose ? undefined : composeFlagIn(options)
  if (flag)
    throw new BerthError(
      'invalid',
      `${flag} is for Compose files, and ${options.file[0]} has no "services". Leave it out`,
    )
  return { files, isCompose }
}

function unreadable(path: string, cause: unknown): BerthError {
  const why = errnoOf(cause) === 'EACCES' ? 'you may not read it' : messageOf(cause)
  return new BerthError('invalid', `cannot read ${path}: ${why}`, { cause })
}

/** Nothing if there is no such path. */
export function statOf(path: string): Stats | undefined {
  try {
    return statSync(path)
  } catch (cause) {
    if (['ENOENT', 'ENOTDIR'].includes(errnoOf(cause) ?? '')) return undefined
    throw unreadable(path, cause)
  }
}

function realPath(path: string): string {
  try {
    return realpathSync(path)
  } catch {
    return path === dirname(path) ? path : join(realPath(dirname(path)), basename(path))
  }
}

/** A folder counts as no file: `.env` is often a Python environment. */
function read(path: string): Uint8Array | undefined {
  const stats = statOf(path)
  if (!stats?.isFile()) return undefined
  if (stats.size > limits.documentBytes)
    throw new BerthError(
      'invalid',
      `${path} is larger than ${limits.documentBytes / 2 ** 20} MiB. Is it the right file?`,
    )
  try {
    return readFileSync(path)
  } catch (cause) {
    throw unreadable(path, cause)
  }
}

export function thisMachine(): Machine {
  const cwd = process.cwd()
  const variables = new Map(Object.entries({ ...process.env, PWD: cwd }))
  return { cwd, home: homedir(), variables, read, realPath }
}
