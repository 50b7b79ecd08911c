// What keeps a link cheap, and a thousand that open at once from timing out. `npm run bench:scale -- links` measures it.
import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { type AddressInfo, connect, createServer, Socket } from 'node:net'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { defaultCrypto } from '@libp2p/noise/crypto'
import { afterEach, expect, onTestFinished, test, vi } from 'vitest'
import { DialDeadline } from '../../src/daemon/adapters/network/dial-deadline.ts'
import { DialQueue } from '../../src/daemon/adapters/network/dial-queue.ts'
import { createHost } from '../../src/daemon/adapters/network/host.ts'
import { noiseCrypto } from '../../src/daemon/adapters/network/noise.ts'
import { connectBare, dialMs, directLink, exchangeFrames, link, startNode, until } from './nodes.ts'

afterEach(() => {
  vi.restoreAllMocks()
  vi.unstubAllGlobals()
})

/** Keeps the next dial in the queue until the result is called. */
function holdNextDial() {
  const { promise, resolve } = Promise.withResolvers<void>()
  vi.spyOn(DialQueue.prototype, 'next').mockReturnValueOnce(promise)
  return resolve
}

test('one dial begins in each turn of the event loop, and the first at once', async () => {
  const [a, b] = [await startNode(), await startNode()]
  const connects = vi.spyOn(Socket.prototype, 'connect')
  const dials = Array.from({ length: 5 }, () => a.network.dial(b.key, b.addresses, dialMs))
  const count = () => connects.mock.calls.length
  // A tick that is queued from a microtask runs once every microtask has.
  const begun = [await new Promise((resolve) => process.nextTick(resolve)).then(count)]
  while (begun.length < 3) begun.push(await nextTurn().then(count))
  await Promise.all(dials)
  expect(begun).toEqual([1, 2, 3])
  expect(a.user.ends).toHaveLength(5)
})

test('a dial that waited is left out if the other node has opened a link meanwhile, and not for an older link', async () => {
  const [a, b] = [await startNode(), await startNode()]
  const release = holdNextDial()
  const waiting = a.network.dial(b.key, b.addresses, dialMs)
  await link(b, a)
  release()
  await waiting
  expect(a.user.ends).toHaveLength(1)
  await a.network.dial(b.key, b.addresses, dialMs)
  expect(a.user.ends).toHaveLength(2)
})

test('a dial through a relay that waited is left out if a direct link has opened meanwhile', async () => {
  const [a, b, relay] = [await startNode(), await startNode(), await startNode()]
  relay.user.relaysFor = () => true
  for (const node of [a, b]) await link(node, relay)
  const release = holdNextDial()
  const waiting = a.network.dialThrough(b.key, relay.key, dialMs)
  await link(a, b)
  release()
  await waiting
  expect(a.user.ends.map(({ link }) => link.relayed)).toEqual([false, false])
})

test('an answer that came while the process was busy keeps a dial from timing out', async () => {
  const server = createServer()
  await once(server.listen(0, '127.0.0.1'), 'listening')
  const near = connect((server.address() as AddressInfo).port, '127.0.0.1')
  const [[far]] = await Promise.all([once(server, 'connection'), once(near, 'connect')])
  onTestFinished(() => void [near.destroy(), far.destroy(), server.close()])
  // Timers come next, and only then are sockets read.
  await nextTurn()
  const deadline = new DialDeadline(5)
  near.on('data', deadline.progress)
  far.write('answer')
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 20)
  await once(near, 'data')
  expect(deadline.signal.aborted).toBe(false)
  await until(() => deadline.signal.aborted)
})

test('a new connection neither lists the others nor gets loggers of its own', async () => {
  const host = await createHost(randomBytes(32))
  const listing = vi.spyOn(host.components.connectionManager, 'getConnections')
  const connection = await connectBare(await startNode(), host)
  expect(listing).not.toHaveBeenCalled()
  expect(connection.log).toBe(host.log)
})

test("the key exchange agrees with Noise's own, and refuses a key of small order or of another length", () => {
  const [own, other] = [noiseCrypto.generateX25519KeyPair(), defaultCrypto.generateX25519KeyPair()]
  const shared = defaultCrypto.generateX25519SharedKey(other.privateKey, own.publicKey)
  expect(noiseCrypto.generateX25519SharedKey(own.privateKey, other.publicKey)).toEqual(shared)
  expect(noiseCrypto.generateX25519SharedKey(Buffer.from(own.privateKey), other.publicKey)).toEqual(shared)
  for (const bad of [new Uint8Array(32), randomBytes(31), randomBytes(33)])
    expect(() => noiseCrypto.generateX25519SharedKey(own.privateKey, bad)).toThrow()
})

test('a handshake parses no key as DER, and a frame makes no error', async () => {
  const slowExchange = vi.spyOn(defaultCrypto, 'generateX25519SharedKey')
  const exchange = vi.spyOn(noiseCrypto, 'generateX25519SharedKey')
  const ends = await directLink()
  expect([exchange.mock.calls.length, slowExchange.mock.calls.length]).toEqual([6, 0])
  await exchangeFrames(ends)
  const apply = vi.fn(Reflect.apply)
  vi.stubGlobal('RangeError', new Proxy(RangeError, { apply }))
  await exchangeFrames(ends)
  expect(apply).not.toHaveBeenCalled()
})
