import * as z from 'zod'
import type { NodeId } from '../model/node.ts'
import { BerthError } from '../util/errors.ts'
import { LazyMap } from '../util/lazy-map.ts'
import { conform, decodePlain, decodeTrusted, detached, encode } from './codec.ts'
import type { Identity, Verify } from './keys.ts'

// A signed message is the signer's key (32 bytes), the signature (64), then the payload.

export const wireVersion = 1

/** Signed with the payload, so that one kind of statement cannot pass for another. */
export type Domain = 'request' | 'answer' | 'beat' | 'record'

/** A signed message, decoded. It shares no buffer with the frame that it came in, so keeping it is cheap. */
export interface Signed<T> {
  value: T
  signer: NodeId
  /** The whole message as it was signed, for storing or forwarding. `sealed` means these bytes everywhere. */
  sealed: Uint8Array
}

const keyBytes = 32
const payloadAt = keyBytes + 64
const preamble = z.object({ v: z.number(), mesh: z.string() })
const tags = new LazyMap((domain: Domain) => Buffer.from(`berth/${domain}\0`))

export function signedBytes(domain: Domain, payload: Uint8Array): Uint8Array {
  return Buffer.concat([tags.of(domain), payload])
}

export function payloadOf(mesh: string, fields: object): Uint8Array {
  return encode({ v: wireVersion, mesh, ...fields })
}

export function seal(signer: NodeId, signature: Uint8Array, payload: Uint8Array): Uint8Array {
  return Buffer.concat([Buffer.from(signer, 'hex'), signature, payload])
}

export function signerOf(sealed: Uint8Array): NodeId {
  return Buffer.from(sealed.buffer, sealed.byteOffset, Math.min(keyBytes, sealed.length)).toString('hex')
}

/** Checks the signature over the bytes as they came, and only then reads them. */
export function verifySigned<T>(
  verify: Verify,
  mesh: string,
  domain: Domain,
  bytes: Uint8Array,
  schema: z.ZodType<T>,
): Signed<T> {
  return verifyInPlace(verify, mesh, domain, detached(bytes), schema)
}

/** For a message that is not kept: the result shares its memory. */
export function verifyInPlace<T>(
  verify: Verify,
  mesh: string,
  domain: Domain,
  sealed: Uint8Array,
  schema: z.ZodType<T>,
): Signed<T> {
  if (sealed.length <= payloadAt) throw new BerthError('malformed', 'the message is too short to hold a signature')
  const signer = signerOf(sealed)
  const payload = sealed.subarray(payloadAt)
  if (!verify(signer, signedBytes(domain, payload), sealed.subarray(keyBytes, payloadAt))) {
    throw new BerthError('forged', 'the signature does not match')
  }
  const fields = decodePlain(payload)
  const { v, mesh: theirs } = conform(fields, preamble, payload.length)
  if (v !== wireVersion) {
    throw new BerthError('unsupported-version', `the message is of version ${v}. Upgrade this node to read it`)
  }
  if (theirs !== mesh) throw new BerthError('other-mesh', 'the message is of another mesh')
  return { value: conform(fields, schema, payload.length), signer, sealed }
}

/** Reads what was checked before it was stored. */
export function readSigned<T>(sealed: Uint8Array): Signed<T> {
  return { value: decodeTrusted<T>(sealed.subarray(payloadAt)), signer: signerOf(sealed), sealed: detached(sealed) }
}

export function sameBytes(a: Uint8Array | undefined, b: Uint8Array | undefined): boolean {
  return a !== undefined && b !== undefined && Buffer.compare(a, b) === 0
}

export function toBase64(sealed: Uint8Array): string {
  return Buffer.from(sealed.buffer, sealed.byteOffset, sealed.length).toString('base64')
}

/** Signs and verifies messages for one node in one mesh. */
export class MessageSigner {
  readonly id: NodeId
  private readonly key: Uint8Array
  /** A call to this node itself hands over the very bytes that were signed, which need no check. */
  private readonly own = new WeakMap<Uint8Array, Domain>()

  constructor(
    readonly identity: Identity,
    readonly mesh: string,
  ) {
    this.id = identity.id
    this.key = Buffer.from(identity.id, 'hex')
  }

  sign(domain: Domain, fields: object): Uint8Array {
    const payload = payloadOf(this.mesh, fields)
    const sealed = Buffer.concat([this.key, this.identity.sign(signedBytes(domain, payload)), payload])
    if ((fields as { to?: unknown } | null)?.to === this.id) this.own.set(sealed, domain)
    return sealed
  }

  verify<T>(domain: Domain, sealed: Uint8Array, schema: z.ZodType<T>): Signed<T> {
    const verify: Verify = this.own.get(sealed) === domain ? () => true : this.identity.verify
    return verifySigned(verify, this.mesh, domain, sealed, schema)
  }
}
