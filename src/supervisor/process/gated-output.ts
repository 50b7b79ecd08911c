import type { Exit } from '../../model/exit.ts'
import { OutputCapture, type OutputSink } from '../driver.ts'
import type { GatedProcess, Status } from './start-gate.ts'

/** How dash and bash begin an error: with the script's name, and a line of it that no user has seen. */
const shellPrefix = /^(berth|\/bin\/sh): (line )?\d+: (exec: )?/

/**
 * Carries a gated process's output to a sink, once it is known to be the command's. If the command did not start, what
 * came is the gate's shell's, and one line of Berth's takes its place.
 */
export class GatedOutput {
  private readonly capture: OutputCapture
  private started: boolean | undefined
  private resolveStart = (): void => {}
  private readonly settled = new Promise<void>((resolve) => {
    this.resolveStart = resolve
  })

  constructor(
    gated: GatedProcess,
    private readonly sink: OutputSink,
  ) {
    const pass: OutputSink = (stream, bytes) => (this.started ? sink(stream, bytes) : undefined)
    this.capture = new OutputCapture(gated, (stream, bytes) =>
      this.started === undefined ? this.settled.then(() => pass(stream, bytes)) : pass(stream, bytes),
    )
  }

  settle(started: boolean): void {
    this.started = started
    this.resolveStart()
  }

  /** Call once the writers are gone. */
  drain(): Promise<void> {
    return this.capture.drain()
  }

  /** Gives the sink the reason why the command did not start, and resolves with it. It is empty if none was printed. */
  async reportFailure(): Promise<string> {
    await this.drain()
    const reason = this.capture.errorText.replace(shellPrefix, '')
    if (reason) void this.sink('stderr', Buffer.from(`berth: ${reason}\n`))
    return reason
  }
}

/** The end of a process that did not get as far as its command. */
export async function startFailure(status: Status | undefined, output: GatedOutput | undefined): Promise<Exit> {
  const message = (await output?.reportFailure()) || 'it ended before its command ran'
  return { reason: 'StartFailed', ...status, message }
}
