import type { BerthClient } from '../api/client.ts'
import type { OutputEvent } from '../model/transfers.ts'
import { hasCode } from '../util/errors.ts'
import { printable } from '../util/text.ts'
import { orThrow } from './events.ts'
import { withRetry } from './retry.ts'
import { note } from './terminal.ts'

export interface OutputOptions {
  /** Waits for a job to start and goes on until it has finished, or for a service until it is deleted. */
  follow?: boolean
  tail?: number
  slot?: string
  previous?: boolean
  /** Stops the reading, which then rejects with the signal's reason. */
  signal?: AbortSignal
}

type Chunk = Extract<OutputEvent, { type: 'output' }>

const newline = Buffer.from('\n')
/** A longer line is broken, so that an instance which never ends one cannot fill the memory. */
const maxLineBytes = 1024 * 1024

export function outputEvents(
  client: BerthClient,
  name: string,
  { signal, ...query }: OutputOptions & { starts?: boolean },
): AsyncIterable<Exclude<OutputEvent, { type: 'error' }>> {
  const request = { params: { name }, query, signal, timeoutMs: Number.POSITIVE_INFINITY }
  return orThrow(client.lines('GET /v1/workloads/:name/logs', request))
}

/** As `outputEvents` from the start, but it resumes after a restart of the daemon and repeats no chunk. */
export async function* resumingOutputEvents(
  client: BerthClient,
  name: string,
  options: OutputOptions,
): ReturnType<typeof outputEvents> {
  const positions = new Map<string, { cursor: number; skipBytes?: number }>()
  for (;;) {
    try {
      // A tail that is counted anew could leave out what came meanwhile.
      const tail = positions.size > 0 ? undefined : options.tail
      const starts = tail === undefined ? undefined : true
      for await (const event of outputEvents(client, name, { ...options, tail, starts })) {
        if (event.type !== 'output') yield event
        else if (event.skipBytes !== undefined) positions.set(event.instance, event)
        else {
          const { cursor = 0, skipBytes } = positions.get(event.instance) ?? {}
          if (event.cursor <= cursor) continue
          positions.set(event.instance, { cursor: event.cursor })
          if (starts || !skipBytes) yield event
          else yield { ...event, data: Buffer.from(event.data, 'base64').toString('base64', skipBytes) }
        }
      }
      return
    } catch (error) {
      // Only a lost connection has a `cause`. An error that the daemon reported is final.
      if (!hasCode(error, 'no-daemon', 'no-answer') || error.cause === undefined) throw error
      const { signal } = options
      await withRetry(() => client.call('GET /v1/decisions', { query: { workload: name }, signal }), signal)
    }
  }
}

/**
 * Copies a workload's stdout and stderr to this process's. It rejects with `not-started` if nothing has started (with
 * `follow`: if the job ended so), with `collected` if all output is gone, and with the cause if some was out of reach.
 */
export async function printOutput(
  client: BerthClient,
  name: string,
  options: OutputOptions,
  read = outputEvents,
  /** Set where the output of several workloads is printed together: each line then starts with the name. */
  named = false,
): Promise<void> {
  const lines = new PrefixedLines(named ? `${name}/` : '')
  let several = named
  try {
    for await (const event of read(client, name, options)) {
      if (event.type === 'several') several = true
      else if (event.type === 'note') note(`berth: ${named ? `${name}: ` : ''}${event.message}`)
      else if (event.type === 'done') await lines.finish(event.instance)
      else if (several) await lines.add(event)
      else await put(event.stream, Buffer.from(event.data, 'base64'))
    }
  } finally {
    await lines.finish()
  }
}

/** Resolves once the bytes have left, so that a slow reader slows the reading. A closed pipe is dealt with elsewhere. */
function put(stream: Chunk['stream'], bytes: Uint8Array): Promise<void> {
  return new Promise((resolve) => process[stream].write(bytes, () => resolve()))
}

/** Prints whole lines, each after its slot, so that those of several instances do not run into each other. */
export class PrefixedLines {
  private readonly unfinished = new Map<string, Chunk & { prefix: Buffer; rest: Buffer }>()

  constructor(private readonly beforeSlot: string) {}

  async add(chunk: Chunk): Promise<void> {
    const key = `${chunk.instance} ${chunk.stream}`
    const prefix = Buffer.from(`[${printable(this.beforeSlot + chunk.slot)}] `)
    let rest = Buffer.concat([this.unfinished.get(key)?.rest ?? Buffer.alloc(0), Buffer.from(chunk.data, 'base64')])
    const whole: Buffer[] = []
    for (let at = rest.indexOf(newline); at >= 0; at = rest.indexOf(newline)) {
      whole.push(prefix, rest.subarray(0, at + 1))
      rest = rest.subarray(at + 1)
    }
    const isTooLong = rest.length > maxLineBytes
    if (isTooLong) whole.push(prefix, rest, newline)
    if (isTooLong || rest.length === 0) this.unfinished.delete(key)
    else this.unfinished.set(key, { ...chunk, prefix, rest })
    if (whole.length > 0) await put(chunk.stream, Buffer.concat(whole))
  }

  /** Ends the lines that one instance, or every one, has begun. */
  async finish(only?: string): Promise<void> {
    for (const [key, { instance, stream, prefix, rest }] of this.unfinished) {
      if (only !== undefined && instance !== only) continue
      this.unfinished.delete(key)
      await put(stream, Buffer.concat([prefix, rest, newline]))
    }
  }
}
