import type { Cipher } from '../../src/model/secret.ts'
import { decodeTrusted, encode } from '../../src/wire/codec.ts'

/** Hides nothing, and opens only for the readers that a box names. */
export function fakeCipher(self: string): Cipher {
  return {
    encrypt: async (readers, plain) => Buffer.from(encode([readers, plain])),
    async decrypt(box) {
      const [readers, plain] = decodeTrusted<[string[], Uint8Array]>(box)
      if (!readers.includes(self)) throw new Error('the box is not for this node')
      return plain
    },
  }
}
