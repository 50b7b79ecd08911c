import { existsSync } from 'node:fs'
import { open } from 'node:fs/promises'
import { ifMissing } from '../../system/files.ts'
import { BerthError } from '../../util/errors.ts'
import { outputDir } from '../layout.ts'
import { FolderWatcher } from './folder-watcher.ts'
import {
  decodeFrames,
  frameBoundaries,
  headerBytes,
  listSegments,
  maxFrameBytes,
  outputEnd,
  segmentBytes,
  segmentPath,
} from './format.ts'

export interface OutputChunk {
  stream: 'stdout' | 'stderr'
  bytes: Uint8Array
  /** Give this as `from` to go on after this chunk. */
  cursor: number
  /** Output before this chunk is missing: rotated away, or dropped on a full disk. `bytes` may then be empty. */
  gap?: true
}

export interface ReadOptions {
  /** Starts this many lines before the end, counting both streams. `from` wins over it. */
  tail?: number
  from?: number
  /** Without `follow`, where to stop. The default is the output's end when the reading starts. */
  until?: number
  follow?: boolean
  /** Called, and waited for, whenever a follower has read all that there is. */
  caughtUp?(): Promise<void>
  /** Abort this once the instance has ended: a follower then reads what is left, and finishes. */
  ended?: AbortSignal
  /** Finishes at once, without an error. */
  signal?: AbortSignal
}

const readBytes = 4 * (headerBytes + maxFrameBytes)
const newline = 0x0a

/** Reads an id's output straight from disk, a little at a time and only as it is asked for. */
export async function* readOutput(dir: string, id: string, options: ReadOptions = {}): AsyncIterable<OutputChunk> {
  const { tail, from, follow, ended, signal } = options
  if (![from ?? 0, tail ?? 0].every((count) => Number.isSafeInteger(count) && count >= 0)) {
    throw new BerthError('invalid', 'A cursor and a number of lines must be whole numbers, 0 or more.')
  }
  const folder = outputDir(dir, id)
  // Without `follow`, a workload that writes faster than this reads must not keep it going.
  const until = follow ? Number.POSITIVE_INFINITY : (options.until ?? outputEnd(folder))
  const watcher = follow ? new FolderWatcher(folder, [ended, signal]) : undefined
  try {
    let { cursor, skipBytes } =
      from === undefined && tail !== undefined
        ? await findTail(folder, tail, until)
        : { cursor: from ?? 0, skipBytes: 0 }
    let gap = false
    let existed = false
    while (!signal?.aborted && cursor < until) {
      // Both are taken before the read, so that whatever is written after it causes another.
      const isLastPass = !watcher || ended?.aborted
      watcher?.arm()
      const segments = listSegments(folder)
      if (existed && !existsSync(folder)) return
      existed ||= segments.length > 0
      const start = segments.findLast((first) => first <= cursor)
      const data = await readSegment(folder, start, cursor, Math.min(readBytes, until - cursor))
      const readFrom = cursor
      for (const { kind, bytes, end } of decodeFrames(data, readFrom)) {
        if (signal?.aborted) return
        cursor = end
        if (kind === 'lost') gap = true
        else {
          yield { stream: kind, bytes: bytes.subarray(skipBytes), cursor, ...(gap && { gap }) }
          gap = false
        }
        skipBytes = 0
      }
      const next = segments.find((first) => first > readFrom)
      const hasMore = data.length === readBytes || next !== undefined || isLastPass
      if (cursor > readFrom && hasMore) continue
      if (next !== undefined) [cursor, skipBytes, gap] = [next, 0, true]
      else if (isLastPass) break
      else {
        await options.caughtUp?.()
        await watcher.next()
      }
    }
    if (gap && !signal?.aborted) yield { stream: 'stderr', bytes: new Uint8Array(), cursor, gap }
  } finally {
    watcher?.close()
  }
}

/** Empty if there is no such segment, as when it has been rotated away. */
async function readSegment(folder: string, start: number | undefined, from: number, maxBytes: number): Promise<Buffer> {
  const file = start === undefined ? undefined : await open(segmentPath(folder, start)).catch(ifMissing)
  if (start === undefined || !file) return Buffer.alloc(0)
  try {
    const length = Math.min(maxBytes, (await file.stat()).size - (from - start))
    if (length <= 0) return Buffer.alloc(0)
    const { buffer, bytesRead } = await file.read(Buffer.allocUnsafe(length), 0, length, from - start)
    return buffer.subarray(0, bytesRead)
  } finally {
    await file.close()
  }
}

/** The frame in which the last `lines` lines before `until` begin, and how far into it. */
export async function findTail(
  folder: string,
  lines: number,
  until: number,
): Promise<{ cursor: number; skipBytes: number }> {
  let left: number | undefined
  for (const start of listSegments(folder).reverse()) {
    const data = await readSegment(folder, start, start, Math.min(segmentBytes, until - start))
    const boundaries = frameBoundaries(data)
    for (let end = boundaries.pop() ?? 0; end > 0; end = boundaries.pop() ?? 0) {
      if (lines === 0) return { cursor: start + end, skipBytes: 0 }
      const begin = boundaries.at(-1) ?? 0
      for (let at = end - 1; at >= begin + headerBytes; at--) {
        // The very last byte belongs to the last line, whether or not it ends it.
        if (left === undefined) left = lines
        else if (data[at] === newline && --left === 0) {
          if (at === end - 1) return { cursor: start + end, skipBytes: 0 }
          return { cursor: start + begin, skipBytes: at + 1 - begin - headerBytes }
        }
      }
    }
  }
  return { cursor: 0, skipBytes: 0 }
}
