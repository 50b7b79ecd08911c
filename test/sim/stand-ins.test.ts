import fc from 'fast-check'
import { expect, test } from 'vitest'
import * as real from '../../src/wire/codec.ts'
import { privatePrefix } from '../../src/wire/keys.ts'
import * as codec from './stand-ins/codec.ts'
import { createPrivateKey, createPublicKey, hash, sign, verify } from './stand-ins/crypto.ts'
import { deflateRawSync, inflateRawSync } from './stand-ins/zlib.ts'

const seeded = { seed: 1, numRuns: 500 }
const sized = fc.constantFrom(0, 15, 16, 31, 32, 255, 256, 65_535, 65_536, 300_000)
const values = fc.anything({
  maxKeys: 20,
  maxDepth: 2,
  key: fc.oneof(fc.constantFrom('a', 'b', 'constructor', '__proto__'), fc.string()),
  values: [
    fc.constantFrom(undefined, null, true, false, 127, 128, 255, 256, 65_535, 65_536, 2 ** 32 - 1, 2 ** 32),
    fc.integer(),
    fc.double(),
    fc.string({ unit: 'binary' }),
    fc.string({ maxLength: 100 }),
    fc.uint8Array().map((bytes) => Buffer.from(bytes)),
  ],
})

function outcome(decode: () => unknown): unknown {
  try {
    return decode()
  } catch (error) {
    return (error as Error).message
  }
}

function expectSameCoding(value: unknown): void {
  const bytes = codec.encode(value)
  expect(Buffer.compare(bytes, real.encode(value))).toBe(0)
  expect(Buffer.compare(real.encode(codec.decodeTrusted(bytes)), real.encode(real.decodeTrusted(bytes)))).toBe(0)
}

test('the codec gives the bytes and values of the real one', () => {
  fc.assert(fc.property(values, expectSameCoding), seeded)
  const large = sized.chain((size) => fc.constantFrom('x'.repeat(size), 'é'.repeat(size), Buffer.alloc(size, 1)))
  fc.assert(fc.property(fc.array(large, { maxLength: 3 }), expectSameCoding), { ...seeded, numRuns: 100 })
})

test('the codec refuses the damaged messages that the real one refuses', () => {
  const damage = fc.property(values, fc.nat(), fc.nat(255), fc.nat(30), (value, at, byte, mostValues) => {
    const bytes = Buffer.from(real.encode(value))
    bytes[at % bytes.length] = byte
    expect(outcome(() => codec.decodePlain(bytes, mostValues))).toEqual(
      outcome(() => real.decodePlain(bytes, mostValues)),
    )
  })
  fc.assert(damage, seeded)
})

/** The message with each bit flipped in turn, cut short at each byte, and with a zero added. */
function* altered(message: Uint8Array): Generator<Uint8Array> {
  for (let at = 0; at < message.length; at++) {
    for (let bit = 1; bit < 256; bit *= 2) yield Uint8Array.from(message).fill(message[at] ^ bit, at, at + 1)
    yield message.subarray(0, at)
  }
  yield Buffer.concat([message, Buffer.of(0)])
}

test('a hash changes with any bit, and is the same for a text and its bytes', () => {
  const messages = [Buffer.alloc(67), ...altered(Buffer.alloc(67))]
  // Ids are the beginnings of hashes.
  expect(new Set(messages.map((message) => hash('sha256', message, 'hex').slice(0, 12))).size).toBe(messages.length)
  for (const text of ['', 'é', 'é'.repeat(3000), 'x'.repeat(5000)])
    expect(hash('sha256', text, 'hex')).toBe(hash('sha256', Buffer.from(text), 'hex'))
})

test('a signature fits no other signer and no altered message, and is refused once altered', () => {
  const [key, other] = [1, 2].map((fill) =>
    createPrivateKey({ key: Buffer.concat([privatePrefix, Buffer.alloc(32, fill)]), format: 'der', type: 'pkcs8' }),
  )
  const [message, signer] = [Buffer.from('place web on n2'), createPublicKey(key)]
  const signature = sign(null, message, key)
  expect(verify(null, message, signer, signature)).toBe(true)
  expect(verify(null, message, createPublicKey(other), signature)).toBe(false)
  expect([...altered(message)].filter((one) => verify(null, one, signer, signature))).toEqual([])
  expect([...altered(signature)].filter((one) => verify(null, message, signer, one))).toEqual([])
})

test('a compressed page comes back whole, and no larger than allowed', () => {
  const page = Buffer.from('{"type":"decision.made"}'.repeat(100))
  const compressed = deflateRawSync(page)
  expect(compressed.length).toBeLessThan(page.length / 4)
  expect(inflateRawSync(compressed, { maxOutputLength: page.length })).toEqual(page)
  expect(() => inflateRawSync(compressed, { maxOutputLength: page.length - 1 })).toThrow()
})
