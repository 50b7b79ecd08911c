import type { Cipher } from '../../model/secret.ts'

/**
 * age (c2sp.org/age) with X25519 recipients. A member's Ed25519 key is mapped to X25519 (RFC 7748), as age does for SSH
 * keys, so its id is all that it takes to encrypt to it. The libraries are loaded on first use.
 */
export function ageCipher(seed: Uint8Array): Cipher {
  return {
    async encrypt(readers, plain) {
      const [{ Encrypter }, { ed25519 }, { bech32 }] = await libraries()
      const encrypter = new Encrypter()
      for (const id of readers)
        encrypter.addRecipient(bech32.encodeFromBytes('age', ed25519.utils.toMontgomery(Buffer.from(id, 'hex'))))
      return encrypter.encrypt(plain)
    },
    async decrypt(box) {
      const [{ Decrypter }, { ed25519 }, { bech32 }] = await libraries()
      const decrypter = new Decrypter()
      const key = ed25519.utils.toMontgomerySecret(seed)
      decrypter.addIdentity(bech32.encodeFromBytes('AGE-SECRET-KEY-', key).toUpperCase())
      return decrypter.decrypt(box)
    },
  }
}

function libraries(): Promise<
  [typeof import('age-encryption'), typeof import('@noble/curves/ed25519.js'), typeof import('@scure/base')]
> {
  return Promise.all([import('age-encryption'), import('@noble/curves/ed25519.js'), import('@scure/base')])
}
