import fc from 'fast-check'
import { expect, test } from 'vitest'
import { formatRequirement, matches, parseSelector } from '../../src/model/selector.ts'
import { refusal, seeded, unfit } from './refusal.ts'

test.each([
  ['', true],
  ['zone=a', true],
  ['zone == a', true],
  ['zone=b', false],
  ['zone!=a', false],
  ['gone!=a', true],
  ['zone in (a, b)', true],
  ['zone in(b)', false],
  ['gone in (a)', false],
  ['zone notin (a,b)', false],
  ['gone notin (a)', true],
  ['zone', true],
  ['!zone', false],
  ['! gone', true],
  ['spot=', true],
  ['gone=', false],
  ['spot', true],
  ['zone in (a, b), example.com/disk=ssd, !gone', true],
  ['zone=a,gone', false],
  ['constructor', false],
  ['Zone=a', false],
])('the selector %j matches: %s, as in Kubernetes', (text, expected) => {
  expect(matches({ zone: 'a', spot: '', 'example.com/disk': 'ssd' }, parseSelector(text))).toBe(expected)
})

test.each([
  'zone: a',
  'a=b,',
  ',a',
  'a in ()',
  'a in (b',
  'a in b',
  'a=b c=d',
  '!a=b',
  'a===b',
  '=a',
  'a>1',
  'a=b && c=d',
  'a in ((b))',
])('the selector %j is refused with the forms that exist', (text) =>
  expect(refusal(() => parseSelector(text))).toContain('Write key=value'),
)

test('a selector reads back as it is shown', () => {
  const word = fc.oneof(fc.constantFrom('in', 'notin'), fc.stringMatching(/^[a-z0-9]([\w.-]{0,5}[a-z0-9])?$/))
  const values = fc.array(word, { minLength: 1, maxLength: 3 })
  const requirement = fc.record({ key: word, values, negated: fc.boolean() }, { requiredKeys: ['key', 'negated'] })
  fc.assert(
    fc.property(fc.array(requirement), (selector) => {
      expect(parseSelector(selector.map(formatRequirement).join(', '))).toEqual(selector)
    }),
    seeded,
  )
})

test('any text is a selector or is refused', () => {
  const text = fc.string({ unit: fc.constantFrom(...'ab=!(), \u001b', ' in ', ' notin '), maxLength: 10 })
  fc.assert(
    fc.property(text, (input) => {
      expect(refusal(() => parseSelector(input)) ?? '').not.toMatch(unfit)
    }),
    { ...seeded, numRuns: 3000 },
  )
})

// A pattern that backtracked would not end within the test's deadline.
test.each(['a', ' ', '=', '(', ' in (', 'a '])('a selector with a million of %j is refused', (unit) => {
  for (const start of ['a', 'a=', 'a in']) {
    expect(refusal(() => parseSelector(`${start}${unit.repeat(1e6)}? ?`))).toContain('not a selector term')
  }
})
