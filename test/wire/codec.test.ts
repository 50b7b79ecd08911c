import fc from 'fast-check'
import { Packr } from 'msgpackr'
import { describe, expect, test } from 'vitest'
import { z } from 'zod'
import { limits } from '../../src/model/limits.ts'
import { decode, decodeTrusted, encode } from '../../src/wire/codec.ts'
import { frameSchema } from '../../src/wire/frames.ts'
import { outcomeOf, seeded, withBitFlipped } from './outcome.ts'

const anything = z.unknown()
const hex = (text: string) => Buffer.from(text.replaceAll(' ', ''), 'hex')
const text = fc.string({ unit: 'grapheme', maxLength: 80 })

const { value: plainValue } = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 4 },
    fc.oneof(
      fc.constantFrom(null, true, false),
      fc.maxSafeInteger(),
      fc.double({ noNaN: true }).filter((number) => !Object.is(number, -0)),
      text,
      fc.uint8Array({ maxLength: 300 }).map((bytes) => Buffer.from(bytes)),
    ),
    fc.array(tie('value'), { maxLength: 20 }),
    fc.dictionary(
      text.filter((key) => key !== '__proto__'),
      tie('value'),
      { maxKeys: 20, noNullPrototype: true },
    ),
  ),
}))

describe('encoding', () => {
  test('every plain value comes back as it was', () => {
    fc.assert(
      fc.property(plainValue, (value) => {
        expect(decode(encode(value), anything)).toEqual(value)
        expect(decodeTrusted(encode(value))).toEqual(value)
      }),
      seeded,
    )
  })

  test('keys that mean something to JavaScript are keys like any others', () => {
    const labels = { constructor: 'a', toJSON: 'b', hasOwnProperty: 'c' }
    expect(Object.entries(decode(encode(labels), anything) as object)).toEqual(Object.entries(labels))
  })

  test('a field that is undefined is left out', () => {
    expect(decode(encode({ a: 1, b: undefined, c: [undefined] }), anything)).toStrictEqual({ a: 1, c: [null] })
  })

  test('encoded bytes are not overwritten by later encodings', () => {
    const first = encode({ text: 'first' })
    const copy = Buffer.from(first)
    for (let count = 0; count < 2000; count++) encode({ text: 'x'.repeat(count) })
    expect(Buffer.from(first)).toEqual(copy)
  })

  test.each([
    ['cc ff', 255],
    ['cd 0100', 256],
    ['ce 00010000', 65_536],
    ['cf 0000000100000000', 2 ** 32],
    ['d0 80', -128],
    ['d1 8000', -32_768],
    ['d2 80000000', -(2 ** 31)],
    ['d3 ffffffff00000000', -(2 ** 32)],
    ['ca 3fc00000', 1.5],
    ['cb 3ff8000000000000', 1.5],
    ['d9 01 61', 'a'],
    ['da 0001 61', 'a'],
    ['db 00000001 61', 'a'],
    ['c4 01 07', Buffer.of(7)],
    ['c5 0001 07', Buffer.of(7)],
    ['c6 00000001 07', Buffer.of(7)],
    ['dc 0001 01', [1]],
    ['dd 00000001 01', [1]],
    ['de 0001 a161 01', { a: 1 }],
    ['df 00000001 d90161 01', { a: 1 }],
  ])("another encoder's %s is read", (bytes, value) => {
    expect(decode(hex(bytes), anything)).toEqual(value)
  })
})

describe('bytes from another node', () => {
  test.each([
    ['nothing', hex(''), 'cut short'],
    ['an array of four billion items', hex('dd ffffffff'), 'more than 131072 values'],
    ['a map of four billion keys', hex('df ffffffff'), 'more than 131072 values'],
    ['text of four gigabytes', hex('db ffffffff 61'), 'cut short'],
    ['a second value', hex('01 01'), 'after its end'],
    ['a number as a key', hex('81 01 01'), 'key is not text'],
    ['the unused tag', hex('c1'), 'extension'],
    ['a timestamp', new Packr().pack(new Date(0)), 'extension'],
    ['a record', new Packr({ useRecords: true }).pack({ a: 1 }), 'extension'],
    ['a regular expression', new Packr({ structuredClone: true }).pack(/a/), 'extension'],
    ['a million nested arrays', Buffer.alloc(1_000_000, 0x91), 'nested'],
  ])('%s is refused', (_what, bytes, why) => {
    const message = expect.stringContaining(why)
    expect(() => decode(bytes, anything)).toThrow(expect.objectContaining({ code: 'malformed', message }))
  })

  test('nesting is allowed exactly up to its limit', () => {
    const nested = (depth: number) => Buffer.concat([Buffer.alloc(depth, 0x91), hex('01')])
    expect(outcomeOf(() => decode(nested(limits.nesting), anything))).toBe('ok')
    expect(outcomeOf(() => decode(nested(limits.nesting + 1), anything))).toBe('malformed')
  })

  test('a key named __proto__ changes no prototype', () => {
    const bytes = Buffer.concat([hex('81'), encode('__proto__'), encode({ admin: true })])
    for (const schema of [anything, z.looseObject({}), z.record(z.string(), anything)]) {
      expect(Object.getPrototypeOf(decode(bytes, schema))).toBe(Object.prototype)
    }
    expect({}).not.toHaveProperty('admin')
  })

  test('unknown fields are dropped, and a wrong one is named', () => {
    const schema = z.object({ inner: z.object({ count: z.number() }) })
    expect(decode(encode({ inner: { count: 1, later: 2 }, more: 3 }), schema)).toStrictEqual({ inner: { count: 1 } })
    expect(() => decode(encode({ inner: { count: 'one' } }), schema)).toThrow('inner.count')
  })

  test('no part of a value passes for a whole one', () => {
    fc.assert(
      fc.property(plainValue, fc.nat(), (value, cut) => {
        const bytes = encode(value)
        expect(outcomeOf(() => decode(bytes.subarray(0, cut % bytes.length), anything))).toBe('malformed')
      }),
      seeded,
    )
  })

  test('noise and damaged values are read or refused as malformed, and spoil no later message', () => {
    const damaged = fc
      .tuple(plainValue, fc.array(fc.nat(), { minLength: 1, maxLength: 4 }))
      .map(([value, bits]) => bits.reduce(withBitFlipped, encode(value)))
    const frame = { t: 'refusal', code: 'busy', message: 'later' }
    fc.assert(
      fc.property(fc.oneof(fc.uint8Array({ maxLength: 24 }), damaged), (bytes) => {
        expect(['ok', 'malformed']).toContain(outcomeOf(() => decode(bytes, anything)))
        expect(outcomeOf(() => decode(bytes, frameSchema))).toBe('malformed')
        expect(decode(encode(frame), frameSchema)).toEqual(frame)
      }),
      { ...seeded, numRuns: 3000 },
    )
  })
})

test('a large message leaves no large buffer for the small ones after it to keep alive', () => {
  const large = encode({ bytes: Buffer.alloc(1e6, 7) })
  expect(encode({ small: true }).buffer.byteLength).toBeLessThan(100_000)
  expect(decodeTrusted<{ bytes: Buffer }>(large).bytes.equals(Buffer.alloc(1e6, 7))).toBe(true)
})
