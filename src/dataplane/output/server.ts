import { existsSync } from 'node:fs'
import type { Duplex } from 'node:stream'
import type { Streams } from '../../mesh/streams.ts'
import { outputDir } from '../../supervisor/layout.ts'
import { outputEnd } from '../../supervisor/output/format.ts'
import { findTail, readOutput } from '../../supervisor/output/reader.ts'
import { pause } from '../../util/clock.ts'
import type { TimeSlicer } from '../../util/time-slicer.ts'
import { type OutputMessage, type OutputRange, openOutput } from '../../wire/streams.ts'
import { type AccessParts, logAccess, readableInstance } from '../access.ts'
import { TransferWriter } from '../transfer-writer.ts'

export interface OutputServerParts extends AccessParts {
  streams: Streams
  outputSlicer: TimeSlicer
  /** The state folder. */
  dir: string
}

/** After a follower was sent something, more output gathers for this long, so that each line is not a packet. */
const gatherMs = 50

/** Serves instances' output from disk, at each reader's own pace. */
export function serveOutput(parts: OutputServerParts): void {
  parts.streams.serve(openOutput, async ({ from, body }) => {
    const { instance: id, follow, tail, user } = body
    const instance = await readableInstance(parts, from, id, follow)
    const folder = outputDir(parts.dir, id)
    const end = body.until ?? outputEnd(folder)
    await logAccess(parts, from, instance, { access: 'logs', user })
    const start = body.from ?? (tail === undefined ? { cursor: 0, skipBytes: 0 } : await findTail(folder, tail, end))
    // The reader is told the range, so that it can ask for the same again even if no piece has reached it.
    const range = { ...start, until: follow ? undefined : end, compressed: body.compress }
    return { answer: range, carry: (stream) => send(parts, stream, id, range) }
  })
}

async function send(parts: OutputServerParts, stream: Duplex, id: string, range: OutputRange): Promise<void> {
  if (stream.destroyed) return
  const { env, dir, host, outputSlicer } = parts
  const writer = new TransferWriter<OutputMessage>(stream, range.compressed ?? false)
  const [ended, disconnected] = [new AbortController(), new AbortController()]
  stream.once('close', () => disconnected.abort())
  if (host.instances.get(id).phase === 'ended') ended.abort()
  const stopWatching = host.instances.changed.on((instance) => {
    if (instance.id === id && instance.phase === 'ended') ended.abort()
  })
  try {
    let { cursor, skipBytes } = range
    const pieces = readOutput(dir, id, {
      from: cursor,
      until: range.until,
      follow: range.until === undefined,
      ended: ended.signal,
      signal: disconnected.signal,
      caughtUp: async () => {
        if (await writer.flush()) await pause(env.clock, gatherMs, ended.signal)
      },
    })
    for await (const piece of pieces) {
      const bytes = piece.bytes.subarray(piece.gap ? 0 : skipBytes)
      await outputSlicer.run(() => writer.send({ t: 'piece', ...piece, bytes }))
      cursor = piece.cursor
      skipBytes = 0
    }
    const ran = host.instances.find(id)?.ran ?? true
    await writer.send({ t: 'end', ran, cut: cursor > 0 && !existsSync(outputDir(dir, id)) })
    await writer.end()
  } finally {
    stopWatching()
  }
}
