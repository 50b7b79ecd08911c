import type { Bundle } from '../../src/audit/bundle.ts'
import type { Machine } from '../sim/machine.ts'
import type { World } from '../sim/world.ts'

/** An export with its entries in memory, so that a test can alter it. */
export interface Files {
  roster: string
  witnessed: string
  logs: { folder: string; key: string; checkpoint: string; start?: string; events: Buffer }[]
}

export function bundleOf({ logs, ...files }: Files, chunkBytes = 1 << 16): Bundle {
  const chunked = async function* (bytes: Buffer) {
    for (let at = 0; at < bytes.length; at += chunkBytes) yield bytes.subarray(at, at + chunkBytes)
  }
  return { ...files, logs: logs.map((log) => ({ ...log, events: () => chunked(log.events) })) }
}

export function exportFrom(world: World, machine: Machine, publish = true): Promise<Files> {
  const { exporter } = machine.berth.mesh
  const collect = async () => {
    const { roster, witnessed, logs } = await exporter.manifest({ own: false, publish })
    const files: Files = { roster, witnessed, logs: [] }
    for (const { node, source, size, folder, key, checkpoint, first = 0, start } of logs) {
      const parts = []
      for await (const lines of exporter.read(source, { node, from: first, to: size })) {
        parts.push(...lines.flatMap((line) => [line, Buffer.from('\n')]))
      }
      files.logs.push({ folder, key, checkpoint, start, events: Buffer.concat(parts) })
    }
    return files
  }
  return world.finish(collect())
}
