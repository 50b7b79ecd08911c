import { expect, test } from 'vitest'
import type { Entry, Event } from '../../src/audit/entry.ts'
import { Authors, authorClaimIn } from '../../src/audit/spec-history.ts'
import { verifyExport } from '../../src/audit/verify.ts'
import { describeChange } from '../../src/model/change-text.ts'
import { diffConcealed } from '../../src/model/spec-diff.ts'
import { sha256 } from '../../src/util/hash.ts'
import { signedBytes, toBase64 } from '../../src/wire/signing.ts'
import { commitmentTo, statementPayload } from '../../src/wire/statement.ts'
import { filesOf, mesh, Scribe, subject } from './scribe.ts'
import { bundleOf } from './simulated.ts'

const seed = new Uint8Array(16).fill(7)
const author = new Scribe('c')
const spec = { env: { KEY: commitmentTo(seed, 'env.KEY', 'value') } }
const payload = statementPayload(mesh, { workload: 'web', generation: 1, user: 'ann', command: ['serve'], spec })
const signature = toBase64(author.messageSigner.identity.sign(signedBytes('record', payload)))
const applied: Event = {
  type: 'workload.applied',
  ...subject,
  generation: 1,
  author: { ...author.actor, user: 'ann' },
  command: ['serve'],
  statement: { spec, signature },
}

async function problemsWith(changes: object) {
  const p = new Scribe('p')
  p.log({ ...applied, ...changes })
  const files = filesOf([p.admit(p, 'peer'), p.admit(author, 'client')], [p])
  return (await verifyExport(bundleOf(files), { partial: true })).problems
}

test('the bytes that are signed never change, or earlier exports would fail', async () => {
  expect([spec.env.KEY, sha256(payload)]).toMatchInlineSnapshot(`
    [
      "d761:qi5J0XbeixvjX1UPSIwA9Q",
      "502688b6a1269acafc4af147388e7fca0dbc64220e12b97d049285a6b51ad2c3",
    ]
  `)
  expect(await problemsWith({})).toEqual([])
  expect(await problemsWith({ generation: 5, written: 1 })).toEqual([])
})

test.for([
  { workload: 'other' },
  { generation: 2 },
  { command: ['other'] },
  { image: 'other' },
  { files: 'other' },
  { author: { ...author.actor, user: 'bob' } },
  { author: { ...new Scribe('p').actor, user: 'ann' } },
  { statement: { spec: { env: { KEY: commitmentTo(seed, 'env.KEY', 'other') } }, signature } },
  { statement: { spec, signature: 'short' } },
  { statement: null },
  { type: 'workload.stated', statement: undefined },
])('an entry that differs from what its author signed fails: %j', async (changes) => {
  expect(await problemsWith(changes)).toMatchObject([{ log: 'p', index: 0 }])
})

test('an author is proved only under the name that the roster has for its key', () => {
  const proofs = ['c', 'other', undefined].map((name) => {
    const authors = new Authors(() => name)
    authors.take(applied as Entry)
    return authors.proofOf(authorClaimIn(applied as Entry))
  })
  expect(proofs).toEqual(['proved', 'reported', 'reported'])
})

test('commitments of two seeds are not compared, and equal values of two variables look different', () => {
  const other = { env: { KEY: commitmentTo(new Uint8Array(16), 'env.KEY', 'value') } }
  expect(diffConcealed(spec, other).map(describeChange)).toEqual(['? env.KEY may have changed'])
  expect(commitmentTo(seed, 'env.OTHER', 'value')).not.toBe(spec.env.KEY)
})
