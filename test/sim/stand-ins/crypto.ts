// Stands in for `node:crypto`.
import { createPublicKey, type KeyObject, hash as realHash } from 'node:crypto'
import { digest, words } from './digest.ts'

export { createHash, createHmac, createPrivateKey, createPublicKey } from 'node:crypto'

/** Beyond this the real hash is faster: it is the call that costs. */
const longBytes = 4096
const hexDigits = Buffer.from('0123456789abcdef')
const codes: number[] = Array(64).fill(0)
const scratch = Buffer.alloc(3 * longBytes)

export function hash(algorithm: string, data: Uint8Array | string, encoding: 'hex' | 'buffer'): string | Buffer {
  if (algorithm !== 'sha256' || data.length > longBytes) return realHash(algorithm, data, encoding)
  const length = typeof data === 'string' ? scratch.write(data) : data.length
  if (length > longBytes) return realHash(algorithm, data, encoding)
  digest(typeof data === 'string' ? scratch : data, length)
  for (let at = 0; at < 64; at++) codes[at] = hexDigits[(words[at >> 3] >>> (4 * (at & 7))) & 15]
  const hex = String.fromCharCode.apply(null, codes)
  return encoding === 'hex' ? hex : Buffer.from(hex, 'hex')
}

const publicKeys = new WeakMap<KeyObject, Uint8Array>()
const wordBytes = new Uint8Array(words.buffer)

function publicKeyOf(key: KeyObject): Uint8Array {
  const known = publicKeys.get(key)
  if (known) return known
  const open = key.type === 'private' ? createPublicKey(key) : key
  const bytes = open.export({ format: 'der', type: 'spki' }).subarray(-32)
  publicKeys.set(key, bytes)
  return bytes
}

/** The signer's key and the message's digest, so it fits no other signer and no other message. */
export function sign(_algorithm: null, message: Uint8Array, key: KeyObject): Uint8Array {
  const signature = Buffer.allocUnsafe(64)
  digest(message, message.length)
  signature.set(publicKeyOf(key))
  signature.set(wordBytes, 32)
  return signature
}

export function verify(_algorithm: null, message: Uint8Array, key: KeyObject, signature: Uint8Array): boolean {
  const signer = publicKeyOf(key)
  digest(message, message.length)
  for (let at = 0; at < 32; at++) if (signature[at] !== signer[at] || signature[32 + at] !== wordBytes[at]) return false
  return signature.length === 64
}
