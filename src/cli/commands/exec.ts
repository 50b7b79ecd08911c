import { Writable } from 'node:stream'
import type { Session } from '../../api/session.ts'
import { describeExit, type Exit, reasonOf } from '../../model/exit.ts'
import { BerthError } from '../../util/errors.ts'
import { type Command, type Context, exit, exitStatusOf, noResult } from '../command.ts'
import { Interrupts, statusOfSignal } from '../run/interrupts.ts'
import {
  hintAtUnusedInput,
  runSession,
  type SessionFlags,
  sessionFlags,
  terminalName,
  wantedBy,
} from '../run/session.ts'
import { note, onClosedPipe, printError, printJson } from '../terminal.ts'

interface Options extends SessionFlags {
  slot?: string
}

function jsonLines(stream: 'stdout' | 'stderr'): Writable {
  return new Writable({
    write(bytes: Buffer, _encoding, done) {
      process.stdout.write(`${JSON.stringify({ type: 'output', stream, data: bytes.toString('base64') })}\n`, () =>
        done(),
      )
    },
  })
}

function statusOf({ reason, code }: Exit): number {
  return reason === 'Exited' ? (code ?? noResult) : code || noResult
}

async function exec({ client, json }: Context, options: Options, name: string, command: string[]): Promise<number> {
  const wanted = wantedBy(options, json)
  if (!wanted.stdin) hintAtUnusedInput()
  const leaving = new AbortController()
  let session: Session | undefined
  const interrupts = new Interrupts()
  let stopStatus: number | undefined
  let isAttached = false
  const stop = (status: number): void => {
    stopStatus ??= status
    if (interrupts.next() === 'again' || !isAttached) leaving.abort()
    else session?.stop()
  }
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) process.on(signal, () => stop(statusOfSignal(signal)))
  // A local program would end on a closed pipe too.
  onClosedPipe(() => stopStatus === undefined && stop(exit.done))
  const ended = await runSession(wanted, (local) => {
    session = client.exec(name, {
      ...local,
      ...(json && { stdout: jsonLines('stdout'), stderr: jsonLines('stderr') }),
      command,
      slot: options.slot,
      terminal: wanted.terminal ? terminalName() : undefined,
      signal: leaving.signal,
      onAttached() {
        isAttached = true
        local.onAttached?.()
      },
      onLost(error) {
        isAttached = false
        local.onLost?.(error)
      },
    })
    return session
  }).catch((error: unknown) => (leaving.signal.aborted ? undefined : Promise.reject(error)))
  if (!ended) return stopStatus ?? noResult
  const status = stopStatus ?? statusOf(ended)
  // A command that exits or cannot be found has had its own error printed.
  const isExplained = ended.reason === 'Exited' || (ended.reason === 'StartFailed' && ended.code !== undefined)
  const why = ended.reason === 'Stopped' ? `was stopped: ${ended.message}` : describeExit(ended)
  if (stopStatus === undefined && !isExplained) note(`berth: the command in ${name} ${why}`)
  if (json)
    printJson({ type: 'exit', exitCode: status, reason: reasonOf(ended), message: ended.message }, { oneLine: true })
  return status
}

export const command: Command<Options, [name: string, words: string[]]> = {
  usage: 'exec <name> [command...]',
  summary: 'Run a command inside a live instance, and exit with its code',
  details:
    "The words after -- are run as they are, with no shell, and with the instance's user, variables, folder and limits. " +
    'The command and all that it starts end with the instance, and with this command. Its host logs it. ' +
    "The exit status is the command's code, 128 + a signal, and 125 when Berth has no result. " +
    'With --json, output is printed as lines of JSON, in base64, and the last line has the exit.',
  options: [{ flags: '--slot <slot>', description: 'which slot, if there are several' }, ...sessionFlags],
  examples: ['berth exec web -- env', 'berth exec -it web --slot 1 -- sh', 'berth exec -i db -- psql < dump.sql'],
  async run(context, options, name, words) {
    if (!words[0]) throw new BerthError('invalid', `give a command after --, as in: berth exec -it ${name} -- sh`)
    try {
      return await exec(context, options, name, words)
    } catch (error) {
      // Any other status could be taken for the command's own.
      if (exitStatusOf(error) === exit.usage) throw error
      printError(error, context.debug)
      return noResult
    }
  },
}
