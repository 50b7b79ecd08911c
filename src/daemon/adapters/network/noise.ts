import { createPrivateKey, createPublicKey, diffieHellman, generateKeyPairSync, type KeyObject } from 'node:crypto'
import type { MessageStream } from '@libp2p/interface'
import type { ICryptoInterface, KeyPair } from '@libp2p/noise'
import { defaultCrypto } from '@libp2p/noise/crypto'

/** By the very arrays that `generateX25519KeyPair` returned, which Noise hands back. */
const imported: WeakMap<object, KeyObject> = new WeakMap()

/** Node.js has taken this encoding since release 15. Its types leave it out. */
const generateJwks = generateKeyPairSync as unknown as (
  type: 'x25519',
  options: Record<'publicKeyEncoding' | 'privateKeyEncoding', { format: 'jwk' }>,
) => { privateKey: { kty: string; crv: string; d: string; x: string } }

/**
 * Noise's own functions, but for how keys reach OpenSSL. Its own parse both keys as DER for each of a handshake's three
 * exchanges, which costs several times the exchange. A JWK is taken as raw bytes.
 */
export const noiseCrypto: ICryptoInterface = {
  ...defaultCrypto,
  generateX25519KeyPair(): KeyPair {
    const encoding = { format: 'jwk' } as const
    const key = generateJwks('x25519', { publicKeyEncoding: encoding, privateKeyEncoding: encoding }).privateKey
    const privateKey = Buffer.from(key.d, 'base64url')
    imported.set(privateKey, createPrivateKey({ key, format: 'jwk' }))
    return { privateKey, publicKey: Buffer.from(key.x, 'base64url') }
  },
  generateX25519SharedKey(own, other): Uint8Array {
    const privateKey = imported.get(own)
    if (!privateKey) return defaultCrypto.generateX25519SharedKey(own, other)
    const key = { kty: 'OKP', crv: 'X25519', x: Buffer.from(other.subarray()).toString('base64url') }
    return diffieHellman({ privateKey, publicKey: createPublicKey({ key, format: 'jwk' }) })
  },
}

const incomplete = new RangeError('the length of the next message has not arrived')

interface Decoding {
  decoder?: { lengthDecoder(bytes: { length: number; getUint16(offset: number): number }): number }
}

/** Noise ends every read by throwing a new error, whose stack is a large part of what a short frame costs. */
export function decodeWithoutStacks(encrypted: MessageStream): void {
  const { decoder } = encrypted as Decoding
  if (!decoder) return
  decoder.lengthDecoder = (bytes) => {
    if (bytes.length < 2) throw incomplete
    return bytes.getUint16(0)
  }
}
