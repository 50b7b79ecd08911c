import { createHash } from 'node:crypto'

/** The `sha256:HEX` that would name these bytes as a blob. */
export async function hashOf(chunks: AsyncIterable<Uint8Array>): Promise<string> {
  const digest = createHash('sha256')
  for await (const chunk of chunks) digest.update(chunk)
  return `sha256:${digest.digest('hex')}`
}
