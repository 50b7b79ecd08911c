import { Writable } from 'node:stream'
import { limits } from '../../model/limits.ts'
import { PrefixedLines } from '../logs.ts'

type Stream = 'stdout' | 'stderr'

/** What is kept of one node's output. `truncated`: only the end of it. */
export type Kept = Partial<Record<Stream, string>> & { truncated?: true }

export interface NodeOutput {
  sinks: Record<Stream, Writable>
  finish(): Promise<Kept>
}

function sinksOf(take: (stream: Stream, bytes: Buffer) => Promise<void> | void): NodeOutput['sinks'] {
  const sink = (stream: Stream): Writable =>
    new Writable({ write: (bytes: Buffer, _, done) => void Promise.resolve(take(stream, bytes)).then(() => done()) })
  return { stdout: sink('stdout'), stderr: sink('stderr') }
}

/** Prints whole lines as they come, each after the node's name. */
export function printedOutput(node: string): NodeOutput {
  const lines = new PrefixedLines('')
  const chunk = { type: 'output', instance: node, slot: node, cursor: 0 } as const
  return {
    sinks: sinksOf((stream, bytes) => lines.add({ ...chunk, stream, data: bytes.toString('base64') })),
    finish: () => lines.finish().then(() => ({})),
  }
}

/** Keeps the end of each stream, for `--json`. */
export function keptOutput(): NodeOutput {
  const kept: Record<Stream, Buffer> = { stdout: Buffer.alloc(0), stderr: Buffer.alloc(0) }
  let truncated: true | undefined
  return {
    sinks: sinksOf((stream, bytes) => {
      const all = Buffer.concat([kept[stream], bytes])
      if (all.length > limits.keptOutputBytes) truncated = true
      kept[stream] = all.subarray(-limits.keptOutputBytes)
    }),
    finish: async () => ({ stdout: kept.stdout.toString(), stderr: kept.stderr.toString(), truncated }),
  }
}
