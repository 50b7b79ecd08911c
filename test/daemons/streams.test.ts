import { once } from 'node:events'
import type { Duplex } from 'node:stream'
import { text } from 'node:stream/consumers'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { streamPair } from '../../src/mesh/stream-pair.ts'
import { limits } from '../../src/model/limits.ts'
import { readMessage, writeMessage } from '../../src/wire/messages.ts'
import { nothing } from '../../src/wire/methods.ts'
import { listNodes } from '../../src/wire/queries.ts'
import { sharedCluster } from '../support/cluster.ts'
import { addInsider, type Insider } from '../support/insider.ts'

const cluster = sharedCluster()
const echo = { name: 'echo', from: ['peer'], durable: false, request: nothing, answer: nothing } as const
let insider: Insider

beforeAll(async () => {
  insider = await addInsider(cluster, 'alone', {})
  insider.mesh.streams.serve(echo, () => ({
    answer: {},
    carry: async (stream) => void (await once(stream.pipe(stream), 'close')),
  }))
})
afterAll(() => insider?.daemon.stop())

test('a method is served either as a call or as a stream', async () => {
  const refusal = { code: 'unknown-method' }
  await expect(insider.mesh.caller.call(insider.mesh.id, echo, {})).rejects.toMatchObject(refusal)
  await expect(insider.knock('alone', listNodes, {})).rejects.toMatchObject(refusal)
})

test('a member may have only so many streams open, and one that ends makes room', async () => {
  const { mesh } = insider
  const open = async () => (await mesh.streams.open(mesh.id, echo, {})).stream
  const streams: Duplex[] = []
  while (streams.length < limits.streamsPerMember) streams.push(await cluster.until(open))
  await expect(open()).rejects.toMatchObject({ code: 'busy' })
  expect(await text((streams[0] as Duplex).end('still works'))).toBe('still works')
  streams.push(await cluster.until(open))
  for (const stream of streams) stream.destroy()
})

test("a node's stream to itself holds its writer back, and tells a break from an end", async () => {
  const [near, far] = streamPair()
  near.write(Buffer.alloc(2 ** 20))
  await once(far, 'readable')
  expect(near.writableLength).toBe(2 ** 20)
  near.destroy()
  await expect(text(far)).rejects.toMatchObject({ code: 'unreachable' })
})

test('a message is read to its last byte and no further, however it is cut up', async () => {
  const [near, far] = streamPair()
  await writeMessage(near, {})
  const bytes: Buffer = far.read()
  const reading = readMessage(far, nothing)
  for (const byte of bytes.subarray(0, -1))
    await new Promise((resolve) => near.write(Buffer.of(byte), () => setImmediate(resolve)))
  near.end(Buffer.concat([bytes.subarray(-1), Buffer.from('rest')]))
  expect(await reading).toEqual({})
  expect(await text(far)).toBe('rest')
})

test.each([
  ['too long', [255, 255, 255, 255], 'oversized'],
  ['cut short', [0, 0, 0, 9, 128], 'unreachable'],
  ['not MessagePack', [0, 0, 0, 1, 193], 'malformed'],
])('a message that is %s is refused', async (_, bytes, code) => {
  const [near, far] = streamPair()
  near.end(Buffer.from(bytes))
  await expect(readMessage(far, nothing)).rejects.toMatchObject({ code })
})
