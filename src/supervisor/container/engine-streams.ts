import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process'
import { pipeline } from 'node:stream/promises'
import { brief } from '../../system/programs.ts'
import { BerthError } from '../../util/errors.ts'
import type { Engine } from '../protocol.ts'
import { engineErrorLength } from './engine.ts'

// Commands of an engine that read or write a whole image.

const keptCharacters = 8192

interface Running {
  child: ChildProcessWithoutNullStreams
  /** Resolves with why it failed, if it did. */
  ended: Promise<Error | undefined>
}

function start({ argv: [program = '', ...flags], env }: Engine, args: string[], signal?: AbortSignal): Running {
  const child = spawn(program, [...flags, ...args], { env, cwd: '/', signal })
  let errors = ''
  child.stderr.setEncoding('utf8').on('data', (text: string) => {
    errors = (errors + text).slice(-keptCharacters)
  })
  const ended = new Promise<Error | undefined>((resolve) => {
    child.on('error', resolve).once('close', (code, killedBy) => {
      const why = brief(errors, engineErrorLength) || `${program} ended with ${code ?? killedBy}`
      resolve(code === 0 ? undefined : new Error(why))
    })
  })
  return { child, ended }
}

/** What the command prints. It throws at the end if the command failed. */
export async function* readFromEngine(engine: Engine, args: string[]): AsyncGenerator<Buffer> {
  const { child, ended } = start(engine, args)
  child.stdin.end()
  try {
    yield* child.stdout
    const failure = await ended
    if (failure) throw new BerthError('unavailable', `the container engine failed: ${failure.message}`)
  } finally {
    child.kill()
  }
}

/** Gives the command `input`, and resolves with the end of what it prints. */
export async function writeToEngine(
  engine: Engine,
  args: string[],
  input: AsyncIterable<Buffer>,
  signal: AbortSignal,
): Promise<string> {
  const { child, ended } = start(engine, args, signal)
  let output = ''
  child.stdout.setEncoding('utf8').on('data', (text: string) => {
    output = (output + text).slice(-keptCharacters)
  })
  const unsent: unknown = await pipeline(input, child.stdin).catch((error: unknown) => error)
  const failure = await ended
  // An engine that gives up breaks the pipe, and then has the better reason.
  if (unsent instanceof BerthError) throw unsent
  if (failure ?? unsent) throw failure ?? unsent
  return output
}
