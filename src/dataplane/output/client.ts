import { addAbortSignal } from 'node:stream'
import type { Dialer } from '../../mesh/dialer.ts'
import type { Roster } from '../../mesh/roster.ts'
import type { Streams } from '../../mesh/streams.ts'
import { timing } from '../../model/limits.ts'
import type { NodeId } from '../../model/node.ts'
import type { OutputEvent } from '../../model/transfers.ts'
import { backoffMs, pause } from '../../util/clock.ts'
import type { Environment } from '../../util/environment.ts'
import { BerthError, hasCode } from '../../util/errors.ts'
import type { TimeSlicer } from '../../util/time-slicer.ts'
import { type OutputPosition, openOutput, outputMessageSchema } from '../../wire/streams.ts'
import type { Emit } from '../event-stream.ts'
import type { ListedInstance } from '../instance-listing.ts'
import { TransferReader } from '../transfer-reader.ts'
import { isTransient } from '../transient.ts'

export interface OutputClientParts {
  env: Environment
  id: NodeId
  roster: Roster
  dialer: Dialer
  streams: Streams
  outputSlicer: TimeSlicer
}

/** How long a host is waited for when there may be nothing more to come from it. */
const shortWaitMs = 30_000
const retryMs = { first: 50, cap: 1000 }

export interface ReadRequest {
  follow: boolean
  tail?: number
  /** Emit where the tail begins. */
  starts?: boolean
  user?: string
}

/** Reads one instance's output from its host, and after a broken link goes on where it was. */
export class OutputClient {
  /** Whether the instance was read to its end, and had started by then. */
  ran: boolean = false
  private position: OutputPosition | undefined
  private until: number | undefined
  private stalledAtMs: number | undefined

  constructor(
    private readonly parts: OutputClientParts,
    /** Kept up to date by whoever watches the workload. */
    public instance: ListedInstance,
    private readonly request: ReadRequest,
    private readonly emit: Emit<OutputEvent>,
  ) {}

  /** `stalled` is called each time that its host goes out of reach. */
  async run(signal: AbortSignal, stalled: () => void): Promise<void> {
    const { env, roster } = this.parts
    const { follow } = this.request
    for (let failures = 0; !signal.aborted; failures++) {
      // Taken first: an instance that had ended by then cannot start later.
      const wasOpen = this.instance.open
      try {
        return await this.read(signal)
      } catch (error) {
        if (signal.aborted) return
        const isEarly = hasCode(error, 'not-started') && follow && wasOpen
        const isAway = isTransient(error) && (follow || this.position !== undefined)
        if (!isEarly && !isAway) throw error
        if (isAway && this.stalledAtMs === undefined) {
          this.stalledAtMs = env.clock.now()
          failures = 0
          stalled()
        }
        const waitedMs = env.clock.now() - (this.stalledAtMs ?? Number.POSITIVE_INFINITY)
        if (waitedMs > this.giveUpMs()) throw error
        // The first failure is often just a link that is being replaced.
        if (isAway && failures === 1) await this.note(`waiting for ${roster.nameOf(this.instance.node)}`)
      }
      await pause(env.clock, backoffMs(env.random, failures, retryMs.first, retryMs.cap), signal)
    }
  }

  private giveUpMs(): number {
    const { open, exited } = this.instance
    if (this.request.follow && open) return Number.POSITIVE_INFINITY
    // A follower of an instance that was lost with its host, and replaced, must not hold up the command for long.
    return this.position && (exited || !this.request.follow) ? timing.transferIdleMs : shortWaitMs
  }

  private async read(signal: AbortSignal): Promise<void> {
    const { id, roster, dialer, streams, outputSlicer } = this.parts
    const { id: instance, node, slot } = this.instance
    if (roster.isOut(node)) throw new BerthError('forgotten', `${roster.nameOf(node)} has been forgotten`)
    await dialer.reach(node)
    const { position: from, until } = this
    const { starts, ...asked } = this.request
    const request = { ...asked, instance, from, until, compress: node !== id }
    const { answer, stream } = await streams.open(node, openOutput, request)
    this.position = { cursor: answer.cursor, skipBytes: answer.skipBytes }
    this.until = answer.until
    this.stalledAtMs = undefined
    try {
      if (starts && !from && asked.tail !== undefined)
        await this.emit({ type: 'output', instance, slot, stream: 'stdout', data: '', ...this.position })
      const reader = new TransferReader(addAbortSignal(signal, stream), answer.compressed ?? false)
      let message = await reader.message(outputMessageSchema)
      for (; message.t === 'piece'; message = await reader.message(outputMessageSchema)) {
        const { bytes, cursor, gap } = message
        if (gap) await this.note('some output is missing here: it was rotated away, or the disk was full')
        // One block may hold thousands of pieces, and they would all be handled in one turn of the event loop.
        const data = await outputSlicer.run(() => Buffer.from(bytes).toString('base64'))
        if (data) await this.emit({ type: 'output', instance, slot, stream: message.stream, data, cursor })
        this.position = { cursor, skipBytes: 0 }
      }
      this.ran = message.ran
      if (message.cut) await this.note('its output was collected while it was being read, so the end may be missing')
    } finally {
      stream.destroy()
    }
  }

  private note(message: string): Promise<void> {
    return this.emit({ type: 'note', message: `slot ${this.instance.slot}: ${message}` })
  }
}
