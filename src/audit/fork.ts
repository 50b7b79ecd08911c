import type { Verify } from '../wire/keys.ts'
import type { RecordOf } from '../wire/records.ts'
import type { Signed } from '../wire/seal.ts'
import { isSignedHead } from './checkpoint.ts'

/**
 * Whether a fork record rests on its node's own signatures. Either the node signed the record, having found that its
 * log lacks what it once signed, or the record holds two of its checkpoints of one size with different roots.
 */
export function provesFork(verify: Verify, mesh: string, { signer, value }: Signed<RecordOf<'fork'>>): boolean {
  const { node, before, after } = value
  if (![before ?? after, after].every((head) => isSignedHead(verify, mesh, node, head))) return false
  return signer === node || (before?.size === after.size && before.root !== after.root)
}
