import { closeSync, constants, ftruncateSync, mkdirSync, openSync, readFileSync, rmSync, writeSync } from 'node:fs'
import { tryTo } from '../../system/files.ts'
import {
  encodeFrame,
  frameBoundaries,
  keptSegments,
  listSegments,
  maxFrameBytes,
  segmentBytes,
  segmentPath,
} from './format.ts'

const lostFrame = encodeFrame('lost', new Uint8Array())

interface Segment {
  fd: number
  start: number
  size: number
}

/** Appends to an id's output. What cannot be written is dropped and marked, so that the workload runs on. */
export class OutputWriter {
  private segment: Segment | undefined
  private lost = false

  constructor(private readonly folder: string) {}

  write(stream: 'stdout' | 'stderr', bytes: Uint8Array): void {
    for (let at = 0; at < bytes.length; at += maxFrameBytes) {
      this.markLoss()
      this.lost ||= !tryTo(() => this.append(encodeFrame(stream, bytes.subarray(at, at + maxFrameBytes))))
    }
  }

  close(): void {
    this.markLoss()
    this.release()
  }

  private markLoss(): void {
    if (this.lost) this.lost = !tryTo(() => this.append(lostFrame))
  }

  private append(frame: Buffer): void {
    this.segment ??= this.open(listSegments(this.folder).at(-1) ?? 0)
    if (this.segment.size + frame.length > segmentBytes) this.segment = this.rotate(this.segment)
    const { fd, size } = this.segment
    if (writeSync(fd, frame, 0, frame.length, size) < frame.length) {
      ftruncateSync(fd, size)
      throw new Error('the disk is full')
    }
    this.segment.size += frame.length
  }

  private rotate({ start, size }: Segment): Segment {
    for (const old of listSegments(this.folder).slice(0, 1 - keptSegments)) rmSync(segmentPath(this.folder, old))
    const next = this.open(start + size)
    this.release()
    return next
  }

  /** Goes on after the last whole frame, since an earlier writer may have been cut off in the middle of one. */
  private open(start: number): Segment {
    mkdirSync(this.folder, { recursive: true, mode: 0o700 })
    const fd = openSync(segmentPath(this.folder, start), constants.O_RDWR | constants.O_CREAT, 0o600)
    try {
      const data = readFileSync(fd)
      const size = frameBoundaries(data).at(-1) ?? 0
      if (size < data.length) ftruncateSync(fd, size)
      return { fd, start, size }
    } catch (error) {
      closeSync(fd)
      throw error
    }
  }

  private release(): void {
    const { segment } = this
    this.segment = undefined
    if (segment) tryTo(() => closeSync(segment.fd))
  }
}
