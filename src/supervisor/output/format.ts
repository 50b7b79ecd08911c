import { statSync } from 'node:fs'
import { join } from 'node:path'
import { limits } from '../../model/limits.ts'
import { listFolder } from '../../system/files.ts'

/**
 * An id's output is a sequence of frames: a kind (1 byte), a length (4 bytes, big-endian), and the bytes. It is cut
 * into files between frames, each named `POSITION.v1` after the position of its first byte in the whole sequence.
 */
export const headerBytes = 5
export const maxFrameBytes = 64 * 1024
export const segmentBytes = 2 * 1024 * 1024
export const keptSegments = limits.outputBytes / segmentBytes

/** `lost` marks output that could not be written. Zero is no kind, since power loss leaves zeros. */
const kinds = [undefined, 'stdout', 'stderr', 'lost'] as const
export type FrameKind = NonNullable<(typeof kinds)[number]>

export interface Frame {
  kind: FrameKind
  bytes: Buffer
  /** The position after it. */
  end: number
}

export function encodeFrame(kind: FrameKind, bytes: Uint8Array): Buffer {
  const frame = Buffer.allocUnsafe(headerBytes + bytes.length)
  frame[0] = kinds.indexOf(kind)
  frame.writeUInt32BE(bytes.length, 1)
  frame.set(bytes, headerBytes)
  return frame
}

/** Where the frame at `at` ends, if a whole one is there. */
function frameEnd(data: Buffer, at: number): number | undefined {
  if (at + headerBytes > data.length || !kinds[data.readUInt8(at)]) return undefined
  const end = at + headerBytes + data.readUInt32BE(at + 1)
  return end <= data.length ? end : undefined
}

/** The whole frames at the start of `data`, which was read from `position`. */
export function* decodeFrames(data: Buffer, position: number): Iterable<Frame> {
  for (let at = 0, end = frameEnd(data, at); end !== undefined; at = end, end = frameEnd(data, at)) {
    yield {
      kind: kinds[data.readUInt8(at)] as FrameKind,
      bytes: data.subarray(at + headerBytes, end),
      end: position + end,
    }
  }
}

/** 0, and the end of each whole frame. A file may hold 350,000 frames, which `decodeFrames` would take long over. */
export function frameBoundaries(data: Buffer): number[] {
  const boundaries = [0]
  for (let end = frameEnd(data, 0); end !== undefined; end = frameEnd(data, end)) boundaries.push(end)
  return boundaries
}

export function segmentPath(folder: string, start: number): string {
  return join(folder, `${start}.v1`)
}

/** Where each file starts, oldest first. */
export function listSegments(folder: string): number[] {
  return listFolder(folder)
    .filter((name) => /^\d+\.v1$/.test(name))
    .map((name) => Number.parseInt(name, 10))
    .sort((a, b) => a - b)
}

/** The position after all that has been written so far. */
export function outputEnd(folder: string): number {
  const start = listSegments(folder).at(-1)
  if (start === undefined) return 0
  return start + (statSync(segmentPath(folder, start), { throwIfNoEntry: false })?.size ?? 0)
}
