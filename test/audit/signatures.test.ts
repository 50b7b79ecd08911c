import { createHash } from 'node:crypto'
import { createRequire } from 'node:module'
import { Point } from '@noble/ed25519'
import { expect, test, vi } from 'vitest'
import { describeProblem } from '../../src/audit/bundle.ts'
import { SignaturePool } from '../../src/audit/signature-pool.ts'
import { verifyExport } from '../../src/audit/verify.ts'
import * as keys from '../../src/wire/keys.ts'
import { filesOf, mesh, Scribe } from './scribe.ts'
import { bundleOf } from './simulated.ts'

vi.mock('../../src/wire/keys.ts', { spy: true })

test('a bad signature among many that go to other threads is named by its entry', async () => {
  const [p, w] = [new Scribe('p'), new Scribe('w')]
  const forged = [3, 400, 699]
  for (let index = 0; index < 700; index++) {
    const accepted = p.decide(w, index.toString(16).padStart(24, '0'))
    const header = Buffer.from(accepted.header as string, 'base64')
    if (forged.includes(index)) header[40] ^= 1
    w.log({ ...accepted, header: header.toString('base64') })
  }
  const batches = vi.spyOn(SignaturePool.prototype, 'check')
  const { problems } = await verifyExport(bundleOf(filesOf([p.admit(p, 'peer'), p.admit(w, 'worker')], [p, w])), {
    mesh,
  })
  expect(problems.map(describeProblem)).toEqual(
    forged.map((index) => `w: entry ${index} holds a request that is not good: the signature does not match`),
  )
  expect(batches.mock.calls.length).toBeGreaterThan(1)
})

test('no signature is checked twice, whichever files hold it', async () => {
  const [p, q, w] = [new Scribe('p'), new Scribe('q'), new Scribe('w')]
  const roster = [p.admit(p, 'peer'), p.admit(q, 'peer'), p.admit(w, 'worker')]
  const uid = 'a'.repeat(32)
  for (const scribe of [p, q, w]) {
    scribe.log({ type: 'node.admitted', actor: p.actor, nodeId: w.id, record: roster[2] })
    scribe.log({ type: 'workload.deleted', actor: p.actor, uid, record: p.record({ kind: 'tombstone', uid }) })
  }
  const files = filesOf(roster, [p, q, w], w.checkpoint(p) + w.checkpoint(q))
  vi.clearAllMocks()
  expect(await verifyExport(bundleOf(files), { mesh })).toMatchObject({ ok: true, signatures: 6 })
  // Three admissions, three checkpoints and two cosignatures, and then the tombstone.
  expect(keys.verifyStrictly).toHaveBeenCalledTimes(8)
  expect(keys.verifyMessage).toHaveBeenCalledTimes(1)
})

test('the threads accept just what the nodes do, also where the equation with the cofactor differs', async () => {
  expect(createRequire(import.meta.url)('sodium-native')).toHaveProperty('crypto_sign_verify_detached')
  const { n } = Point.CURVE()
  const ofOrder8 = Point.fromHex('c7176a703d4dd84fba3c0b760d10670f2a2053fa2c39ccc64ec7fd7792ac037a')
  const [secret, nonce] = [12345n, 67890n]
  const signed = (key: Point, point: Point, r: bigint, message: Buffer, extra = 0n) => {
    const digest = createHash('sha512').update(point.toBytes()).update(key.toBytes()).update(message).digest()
    const s = ((r + BigInt(`0x${digest.reverse().toString('hex')}`) * secret) % n) + extra
    const scalar = Buffer.from(s.toString(16).padStart(64, '0'), 'hex').reverse()
    return Buffer.concat([key.toBytes(), point.toBytes(), scalar, message])
  }
  const [key, point] = [Point.BASE.multiply(secret), Point.BASE.multiply(nonce)]
  const all = [...Array(16).keys()].flatMap((at) => [
    signed(key, point, nonce, Buffer.of(at)),
    signed(key, point, nonce, Buffer.of(at), n),
    signed(key, point.add(ofOrder8), nonce, Buffer.of(at)),
    signed(key.add(ofOrder8), point, nonce, Buffer.of(at)),
    signed(key, Point.ZERO, 0n, Buffer.of(at)),
  ])
  const refused = all.flatMap((one, at) =>
    keys.verifyMessage(one.toString('hex', 0, 32), one.subarray(96), one.subarray(32, 96)) ? [] : at,
  )
  expect(refused.slice(0, 2)).toEqual([1, 2])
  const pool = new SignaturePool()
  const bad = await pool.check({ bytes: Uint8Array.from(Buffer.concat(all)), ends: all.map((_, at) => 97 * (at + 1)) })
  await pool.close()
  expect(bad).toEqual(refused)
})
