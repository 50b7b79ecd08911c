import type { Duplex } from 'node:stream'
import { describe, expect, test } from 'vitest'
import type { Link, Network, NetworkUser } from '../../src/mesh/network.ts'
import { limits } from '../../src/model/limits.ts'
import { settle, type Until } from './settle.ts'

export interface TestNode {
  key: string
  /** Not started yet. */
  network: Network
  /** Ends the node, as a clean exit of its process does. */
  stop(): void | Promise<void>
}

/** Nodes that all reach each other, on a network that loses and repeats nothing. */
export interface NetworkHarness {
  addNode(): TestNode | Promise<TestNode>
  until: Until
}

/** One end of a link, and all that it has reported. */
export interface End {
  link: Link
  frames: Buffer[]
  streams: Duplex[]
  /** How often it has been told that bytes arrived. */
  progress: number
  events: ('frame' | 'oversized' | 'stream' | 'closed')[]
}

export class Recorder implements NetworkUser {
  readonly ends: End[] = []
  relaysFor = (_node: string) => false
  onAccept = (_link: Link) => {}
  onFrame = (_link: Link) => {}

  accept(link: Link) {
    const end: End = { link, frames: [], streams: [], progress: 0, events: [] }
    this.ends.push(end)
    this.onAccept(link)
    return {
      progress: () => void end.progress++,
      frame: (bytes: Uint8Array) => {
        end.frames.push(Buffer.from(bytes))
        end.events.push('frame')
        this.onFrame(link)
      },
      stream: (stream: Duplex) => {
        end.streams.push(stream)
        end.events.push('stream')
      },
      oversized: () => void end.events.push('oversized'),
      closed: () => void end.events.push('closed'),
    }
  }
}

export const isClosed = (end: End) => end.events.includes('closed')
const texts = (end: End) => end.frames.map(String).sort()
const dialMs = 20_000

/** What every `Network` must do. `create` is called inside each test, so it may use `onTestFinished`. */
export function networkContract(name: string, create: () => NetworkHarness | Promise<NetworkHarness>): void {
  async function setUp() {
    const harness = await create()
    const { until } = harness
    const start = async () => {
      const node = await harness.addNode()
      const user = new Recorder()
      await settle(until, node.network.start(user))
      return { ...node, user, addresses: node.network.addresses() }
    }
    const [a, b] = [await start(), await start()]
    const dial = (key: string, addresses: string[]) => settle(until, a.network.dial(key, addresses, dialMs))
    const connect = async () => {
      const count = b.user.ends.length
      await dial(b.key, b.addresses)
      const near = a.user.ends.at(-1) as End
      await until(() => b.user.ends.length > count)
      return { near, far: b.user.ends[count] as End }
    }
    return { a, b, until, start, dial, connect }
  }

  describe(`${name} as a Network`, () => {
    test('a dial gives each side a link that names the other', async () => {
      const { a, b, connect } = await setUp()
      const { near, far } = await connect()
      const fresh = { relayed: false, maxFrameBytes: limits.strangerFrameBytes }
      expect(near.link).toMatchObject({ remote: b.key, dialled: true, ...fresh })
      expect(far.link).toMatchObject({ remote: a.key, dialled: false, ...fresh })
    })

    test('frames arrive whole in both directions, from empty to the largest', async () => {
      const { connect, until } = await setUp()
      const { near, far } = await connect()
      const frames = [0, 1, 65_536, limits.frameBytes].map((size) => Buffer.alloc(size, 'abcdefg'))
      for (const { link } of [near, far]) link.maxFrameBytes = limits.frameBytes
      for (const { link } of [near, far]) for (const frame of frames) link.send(frame)
      await until(() => near.frames.length === 4 && far.frames.length === 4)
      for (const end of [near, far]) {
        expect(frames.map((frame) => end.frames.some((got) => got.equals(frame)))).toEqual([true, true, true, true])
      }
    })

    test('every frame is progress, and only a large one counts as bulk unless it was sent as such', async () => {
      const { connect, until } = await setUp()
      const { near, far } = await connect()
      near.link.send(Buffer.alloc(100), 'urgent')
      near.link.send(Buffer.alloc(limits.smallFrameBytes), 'control')
      await until(() => far.frames.length === 2)
      expect(far.progress).toBeGreaterThan(0)
      expect(far.link.receivedBulkBytes).toBe(0)
      const sent = [near.link.send(Buffer.alloc(20_000), 'control'), near.link.send(Buffer.alloc(30_000), 'bulk')]
      await until(() => far.frames.length === 4)
      expect([far.link.receivedBulkBytes, far.link.receivedControlBytes]).toEqual([50_000, 20_000])
      expect(sent.map(({ pending }) => pending)).toEqual([false, false])
    })

    test('frames that are sent from within accept arrive', async () => {
      const { a, b, connect, until } = await setUp()
      a.user.onAccept = (link) => link.send(Buffer.from('from a'))
      b.user.onAccept = (link) => link.send(Buffer.from('from b'))
      const { near, far } = await connect()
      await until(() => near.frames.length > 0 && far.frames.length > 0)
      expect([texts(near), texts(far)]).toEqual([['from b'], ['from a']])
    })

    test('a frame one byte over the limit is reported and dropped, and the link goes on', async () => {
      const { connect, until } = await setUp()
      const { near, far } = await connect()
      near.link.send(Buffer.alloc(limits.strangerFrameBytes + 1))
      near.link.send(Buffer.alloc(limits.strangerFrameBytes))
      await until(() => far.events.length === 2)
      expect(far.events.toSorted()).toEqual(['frame', 'oversized'])
      expect(far.frames[0]).toHaveLength(limits.strangerFrameBytes)
    })

    test('the limit is read anew for each frame', async () => {
      const { b, connect, until } = await setUp()
      const { near, far } = await connect()
      b.user.onFrame = (link) => {
        link.maxFrameBytes = 9
      }
      near.link.send(Buffer.alloc(10))
      near.link.send(Buffer.alloc(10))
      await until(() => far.events.length === 2)
      expect(far.events).toEqual(['frame', 'oversized'])
    })

    test.each(['near', 'far'] as const)(
      'a close by the %s side delivers its frames, then closes both',
      async (side) => {
        const { connect, until } = await setUp()
        const ends = await connect()
        const [closer, other] = side === 'near' ? [ends.near, ends.far] : [ends.far, ends.near]
        closer.link.send(Buffer.from('bye'))
        closer.link.close()
        expect(closer.events).toEqual([])
        closer.link.send(Buffer.from('too late'))
        closer.link.close()
        await until(() => isClosed(closer) && isClosed(other))
        other.link.send(Buffer.from('too late'))
        other.link.close()
        await connect()
        expect([closer.events, other.events, texts(other)]).toEqual([['closed'], ['frame', 'closed'], ['bye']])
      },
    )

    test('a second dial opens a second link, which outlives the first', async () => {
      const { connect, until } = await setUp()
      const [first, second] = [await connect(), await connect()]
      first.near.link.close()
      await until(() => isClosed(first.far))
      second.near.link.send(Buffer.from('still here'))
      await until(() => second.far.frames.length > 0)
      expect([first.far.events, second.far.events]).toEqual([['closed'], ['frame']])
    })

    test('overlapping dials each open a link', async () => {
      const { a, b, until } = await setUp()
      await settle(until, Promise.all([1, 2, 3].map(() => a.network.dial(b.key, b.addresses, dialMs))))
      await until(() => b.user.ends.length >= 3)
      expect([a.user.ends.length, b.user.ends.length]).toEqual([3, 3])
    })

    test('a dial fails where another node answers, or with no address, and the next dial works', async () => {
      const { a, b, start, dial, connect } = await setUp()
      const other = await start()
      await expect(dial(b.key, other.addresses)).rejects.toThrow()
      await expect(dial(b.key, [])).rejects.toThrow()
      expect([a.user.ends, other.user.ends]).toEqual([[], []])
      expect((await connect()).near.link.remote).toBe(b.key)
    })

    test('one good address among others is enough, and gives one link', async () => {
      const { a, b, start, dial } = await setUp()
      const other = await start()
      await dial(b.key, [...other.addresses, ...b.addresses])
      expect(a.user.ends.map((end) => end.link.remote)).toEqual([b.key])
    })

    test('a node that has stopped loses its links and cannot be dialled', async () => {
      const { b, until, dial, connect } = await setUp()
      const { near } = await connect()
      await settle(until, Promise.resolve(b.stop()))
      await until(() => isClosed(near))
      await expect(dial(b.key, b.addresses)).rejects.toThrow()
    })
  })
}
