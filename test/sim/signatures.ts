import { createHash } from 'node:crypto'
import { type Identity, identityFromSeed } from '../../src/wire/keys.ts'
import { sameBytes } from '../../src/wire/seal.ts'

const keys = new Map<string, Identity>()

/** Signs with real keys. A signature that was just made here is not checked again by each node that gets it. */
export class Signatures {
  private readonly made = new Map<number, { signer: string; message: Uint8Array; signature: Uint8Array }>()

  identity(label: string): Identity {
    const real = keys.get(label) ?? identityFromSeed(createHash('sha256').update(label).digest())
    keys.set(label, real)
    return {
      id: real.id,
      sign: (message) => {
        const signature = real.sign(message)
        this.made.set(tagOf(signature), { signer: real.id, message, signature })
        return signature
      },
      verify: (signer, message, signature) => {
        const made = this.made.get(tagOf(signature))
        const same = made?.signer === signer && sameBytes(made.message, message) && sameBytes(made.signature, signature)
        return same || real.verify(signer, message, signature)
      },
    }
  }
}

function tagOf(signature: Uint8Array): number {
  return (signature[0] << 22) | (signature[1] << 14) | (signature[2] << 6) | (signature[3] >> 2)
}
