import { BerthError, messageOf } from '../../util/errors.ts'
import { exit } from '../command.ts'
import { statusOfSignal } from '../run/interrupts.ts'
import { note, onClosedPipe } from '../terminal.ts'
import { LocalNode } from './local-node.ts'
import { Narrator } from './narrator.ts'
import { Sandbox } from './sandbox.ts'
import { runSteps } from './story.ts'

/** No step takes a tenth of this on an idle machine. */
const stepMs = 40_000
const diagnosticLines = 5

/** Resolves with the exit status, once nothing of the demo is left. */
export async function runDemo(): Promise<number> {
  const startedAtMs = performance.now()
  const sandbox = new Sandbox('demo', stepMs, (launch, patience) => new LocalNode(launch, patience))
  const narrator = new Narrator(sandbox.patience)
  let signalled: NodeJS.Signals | undefined
  const interrupted = new Promise<void>((resolve) => {
    const stop = (signal: typeof signalled): void => {
      signalled ??= signal
      resolve()
    }
    for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) process.on(signal, () => stop(signal))
    onClosedPipe(() => stop('SIGPIPE'))
  })

  const failure = await Promise.race([runSteps(sandbox, narrator), interrupted]).catch((cause: unknown) => {
    const lastLines = sandbox.nodes.flatMap((node) =>
      (node.diagnostics().match(/.+/g) ?? []).slice(-diagnosticLines).map((line) => `  ${node.name}: ${line}`),
    )
    const message = `the demo failed in step ${narrator.steps}: ${messageOf(cause)}`
    return new BerthError('unavailable', [message, ...lastLines].join('\n'), { cause })
  })
  await sandbox.close()

  // Ctrl-C reaches the daemons too, so a step may fail before the signal is seen here.
  if (signalled) {
    note('The demo was interrupted. Its daemons and workloads are stopped, and its folder is removed.')
    return statusOfSignal(signalled)
  }
  if (failure) throw failure
  narrator.conclude(
    `All of it held, in ${Math.round((performance.now() - startedAtMs) / 1000)} s. Nothing is left running.`,
  )
  return exit.done
}
