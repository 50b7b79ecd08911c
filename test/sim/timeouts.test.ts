import { expect, test } from 'vitest'
import { callTimeoutMs } from '../../src/mesh/timeouts.ts'
import { timing } from '../../src/model/limits.ts'
import { status } from '../../src/wire/methods.ts'
import { World } from './world.ts'

/** A call from a peer to a worker whose request the test holds back. Heartbeats pass. */
async function heldCall(measured = {}) {
  const world = new World(1)
  const peer = world.add('peer', { role: 'peer' })
  await world.join(peer)
  const worker = world.add('worker', { role: 'worker' })
  await world.join(worker, peer)
  await world.linked()
  await world.pass(10_000)
  const { link } = peer.berth.mesh.links.best(worker.identity.id)
  const send = link.send.bind(link)
  const outgoing = { pending: true, progress: 0, cancel: () => Object.assign(outgoing, { pending: false }) }
  let held: Uint8Array | undefined
  link.send = (frame, priority) => {
    if (held || priority !== 'control') return send(frame, priority)
    held = frame
    return outgoing
  }
  for (const [name, value] of Object.entries(measured))
    Object.defineProperty(link, name, { get: () => value, set() {} })
  const startedAtMs = world.nowMs
  // Large enough to leave in pieces.
  const workloads = [{ uid: 'a'.repeat(32), decisions: Array(200).fill('b'.repeat(24)), generation: 0, results: 0 }]
  const ended = peer.berth.mesh.caller.call(worker.identity.id, status, { workloads, inventory: false }).then(
    () => ({ code: 'ok', ms: world.nowMs - startedAtMs }),
    ({ code }) => ({ code, ms: world.nowMs - startedAtMs }),
  )
  const advance = async (ms: number) => {
    for (let passed = 0; passed < ms; passed += 2000) await world.pass(2000).then(() => outgoing.progress++)
  }
  return { world, ended, outgoing, advance, deliver: () => send(held, 'control') }
}

test('a request that takes longer than a ticket lasts to leave is answered', async () => {
  const { world, ended, advance, deliver } = await heldCall()
  await advance(2 * timing.ticketMs)
  deliver()
  expect((await world.finish(ended)).code).toBe('ok')
})

test('a call that stops advancing fails, and its request is dropped', async () => {
  const { world, ended, advance, outgoing } = await heldCall()
  await advance(10_000)
  const { code, ms } = await world.finish(ended)
  expect([code, outgoing.pending]).toEqual(['no-answer', false])
  expect(ms).toBeGreaterThan(10_000 + timing.callMs)
  expect(ms).toBeLessThan(10_100 + 2 * timing.callMs)
})

test('bulk that keeps arriving does not keep a control call open', async () => {
  const { world, ended } = await heldCall()
  const [peer, worker] = world.machines
  const { link } = peer.berth.mesh.links.best(worker.identity.id)
  for (let second = 0; second < 10; second++) await world.pass(1000).then(() => (link.receivedBulkBytes += 100_000))
  const { code, ms } = await world.finish(ended)
  expect(code).toBe('no-answer')
  expect(ms).toBeLessThan(100 + 2 * timing.callMs)
})

test.each([
  [3, 500, false],
  [3, 5000, true],
  [200, 1, true],
])('with a round trip of %d ms, %d bytes a second keep a call open: %s', async (roundTripMs, bytes, staysOpen) => {
  const { world, ended } = await heldCall({ roundTripMs })
  const [peer, worker] = world.machines
  const { link } = peer.berth.mesh.links.best(worker.identity.id)
  for (let second = 0; second < 20; second++) await world.pass(1000).then(() => (link.receivedControlBytes += bytes))
  expect((await world.finish(ended)).ms > 20_000).toBe(staysOpen)
})

test('a call stays open when its request leaves and its answer begins within one time-out', async () => {
  const { world, ended, outgoing } = await heldCall()
  const [peer, worker] = world.machines
  const { link } = peer.berth.mesh.links.best(worker.identity.id)
  await world.pass(1.5 * timing.callMs)
  outgoing.pending = false
  link.receivedControlBytes += 5000
  expect((await world.finish(ended)).ms).toBeGreaterThan(2.5 * timing.callMs)
})

test('a request that leaves just within its first time-out has time for its answer', async () => {
  const { world, ended, outgoing, deliver } = await heldCall()
  await world.pass(0.9 * timing.callMs)
  outgoing.pending = false
  await world.pass(0.5 * timing.callMs)
  deliver()
  expect((await world.finish(ended)).code).toBe('ok')
})

test('a call that advances for ever is still bounded', async () => {
  const { ended, advance } = await heldCall()
  await advance(timing.longestCallMs + 2000)
  expect(await ended).toEqual({ code: 'no-answer', ms: expect.closeTo(timing.longestCallMs, -2) })
})

test('a call waits longer on a link with a long round trip', async () => {
  const { world, ended } = await heldCall({ roundTripMs: 2000 })
  expect((await world.finish(ended)).ms).toBeGreaterThanOrEqual(timing.callMs + 4 * 2000)
})

test('the other side cannot stretch a time-out without bound', () => {
  const link = { roundTripMs: 1e9, bytesPerSecond: 1 }
  expect(callTimeoutMs({ link, streams: 1000 })).toBe(30_000)
})
