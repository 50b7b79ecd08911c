// The stream of `/berth/frames/2` is a series of segments: a byte for the type, then a value of 16 bits, big-endian.
import type { Priority } from '../../../mesh/network.ts'
import { limits } from '../../../model/limits.ts'
import { FrameReader, type FrameSink } from './frames.ts'

/** A lane is a series of frames, cut anywhere. A segment's value is how many bytes of its lane follow. */
export const lanes = ['urgent', 'control', 'large-control', 'bulk', 'large-bulk'] as const
/** A signal has only its value. SPEC.md says what each means. */
const signals = ['probe', 'ack', 'lazy-probe', 'lazy-ack', 'rate', 'link-id', 'bypass'] as const
const types = [...lanes, ...signals]

export type Lane = (typeof lanes)[number]
export type Signal = (typeof signals)[number]

const headerBytes = 3
export const maxValue = 0xffff

export function laneOf(frame: Uint8Array, priority: Priority): Lane {
  return priority === 'urgent' || frame.length <= limits.smallFrameBytes ? priority : `large-${priority}`
}

export function encodeHeader(type: Lane | Signal, value: number): Uint8Array {
  return Uint8Array.of(types.indexOf(type), value >> 8, value)
}

/** The segments that carry those bytes of a lane. */
export function encodeSegments(lane: Lane, bytes: Uint8Array): Uint8Array[] {
  const parts: Uint8Array[] = []
  for (let offset = 0; offset < bytes.length; offset += maxValue) {
    const part = bytes.subarray(offset, offset + maxValue)
    parts.push(encodeHeader(lane, part.length), part)
  }
  return parts
}

/** Joins the segments of each lane into frames, and holds at most one frame of each. */
export class SegmentReader {
  private readonly readers: FrameReader[]
  private readonly header: Buffer = Buffer.alloc(headerBytes)
  private headerLength: number = 0
  private reader: FrameReader | undefined
  private missingBytes: number = 0

  constructor(
    sink: FrameSink,
    private readonly onSignal: (signal: Signal, value: number) => void,
  ) {
    const small: FrameSink = { ...sink, maxFrameBytes: () => Math.min(sink.maxFrameBytes(), limits.smallFrameBytes) }
    this.readers = lanes.map(
      (lane) => new FrameReader(lane === 'control' || lane === 'bulk' ? small : sink, lane.endsWith('bulk')),
    )
  }

  /** Reads up to the end of the next frame or signal, and returns how many bytes of the chunk that took. */
  take(chunk: Uint8Array): number {
    if (this.reader && this.missingBytes > 0) {
      const count = this.reader.take(chunk.subarray(0, this.missingBytes))
      this.missingBytes -= count
      return count
    }
    const part = chunk.subarray(0, headerBytes - this.headerLength)
    this.header.set(part, this.headerLength)
    this.headerLength = (this.headerLength + part.length) % headerBytes
    if (this.headerLength === 0 && part.length > 0) this.begin(this.header.readUInt8(), this.header.readUInt16BE(1))
    return part.length
  }

  private begin(type: number, value: number): void {
    this.reader = this.readers[type]
    this.missingBytes = this.reader ? value : 0
    // Any further type is a signal of a later release, and is skipped.
    const signal = signals[type - lanes.length]
    if (signal) this.onSignal(signal, value)
  }
}
