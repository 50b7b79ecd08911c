import { limits } from '../model/limits.ts'
import type { NodeId } from '../model/node.ts'
import { BerthError } from '../util/errors.ts'
import { type MessageSigner, payloadOf, seal, signedBytes } from '../wire/signing.ts'
import { endsBlank, filledIn } from '../wire/statement.ts'
import type { SignAnswer, SignRequest } from '../wire/token-signing.ts'
import type { RecordSigner } from './principal.ts'

/** So many signatures are checked in about 10 ms. */
const recordsPerPage = 64

export type AskHolder = (page: Pick<SignRequest, 'payloads' | 'last'>) => Promise<Omit<SignAnswer, 'id'>>

/** Has the holder of a token sign, a page at a time. What comes back is just what was drafted, under the token's key. */
export function remoteSigner({ mesh, identity }: MessageSigner, key: NodeId, ask: AskHolder): RecordSigner {
  return {
    async sign(records): Promise<Uint8Array[]> {
      const sealed: Uint8Array[] = []
      while (sealed.length < records.length) {
        const payloads: Uint8Array[] = []
        let bytes = 0
        for (const record of records.slice(sealed.length, sealed.length + recordsPerPage)) {
          const payload = payloadOf(mesh, record)
          bytes += payload.length
          if (payloads.length > 0 && bytes > limits.pageBytes) break
          payloads.push(payload)
        }
        const { signatures, statements, refused } = await ask({
          payloads,
          last: sealed.length + payloads.length === records.length,
        })
        if (refused !== undefined) throw new BerthError('conflict', `nothing was changed: ${refused}`)
        for (const [at, draft] of payloads.entries()) {
          // A holder of an earlier release signs the draft as it is.
          const statement = statements?.[at]
          const payload = statement?.length && endsBlank(draft) ? filledIn(draft, statement) : draft
          const signature = signatures[at]
          if (!signature || !identity.verify(key, signedBytes('record', payload), signature))
            throw new BerthError('forged', "nothing was changed: a signature is not the token's")
          sealed.push(seal(key, signature, payload))
        }
      }
      return sealed
    },
  }
}
