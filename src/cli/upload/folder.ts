import type { BerthClient } from '../../api/client.ts'

import { limits } from '../../model/limits.ts'
import type { UploadEvent } from '../../model/transfers.ts'
import { BerthError } from '../../util/errors.ts'
import { orThrow } from '../events.ts'
import { startingOver } from '../failover.ts'
import { ProgressBar } from '../progress.ts'
import { warn } from '../terminal.ts'

export interface UploadOptions {
  /** Only work out the hash. */
  dryRun?: boolean
  /** Print no warnings of what the folder holds. */
  quiet?: boolean
  /** As for `packFolder`. */
  isStaged?: boolean
}

/** Packs a folder, and resolves with its `sha256:HEX` once a peer has stored it. */
export async function uploadFolder(
  client: BerthClient,
  folder: string,
  { dryRun, quiet, isStaged }: UploadOptions = {},
): Promise<string> {
  // Most workloads have no files, and need not wait for `tar` to load.
  const { packFolder } = await import('../../dataplane/archive/pack.ts')
  const { hashOf } = await import('../../dataplane/archive/blob-hash.ts')
  const { sendChunks } = await import('./chunks.ts')
  const packed = await packFolder(folder, { isStaged })
  for (const warning of quiet ? [] : packed.warnings) warn(warning)
  const progress = new ProgressBar(packed.sizeBytes)
  async function* bytes(): AsyncGenerator<Buffer> {
    let packedBytes = 0
    for await (const block of packed.read()) {
      yield block
      packedBytes += block.length
      progress.show(`packing ${folder}`, packedBytes)
    }
  }
  const stored = async (events: AsyncIterable<UploadEvent>): Promise<string> => {
    for await (const event of orThrow(events)) {
      if (event.type === 'stored') return event.hash
      progress.show(`sending to ${event.peer}`, event.storedBytes)
    }
    throw new BerthError('no-answer', 'the daemon stopped before the files were stored. It is safe to repeat')
  }
  const send = async (): Promise<string> => {
    const isLarge = packed.sizeBytes > limits.maxChunkBytes
    const hash = isLarge && (await sendChunks(client, { folder, packed, bytes: bytes(), progress, stored }))
    return hash || stored(client.lines('POST /v1/files', { bytes: bytes(), timeoutMs: Number.POSITIVE_INFINITY }))
  }
  return startingOver(client, () => (dryRun ? hashOf(bytes()) : send()).finally(() => progress.clear()))
}
