import { generateKeyPairSync } from 'node:crypto'
import { existsSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { afterEach, beforeAll, describe, expect, test } from 'vitest'
import { LevelDisk } from '../../src/daemon/adapters/level-disk.ts'
import { timing } from '../../src/model/limits.ts'
import { storeFormat } from '../../src/store/store.ts'
import { readText } from '../../src/system/files.ts'
import { encode } from '../../src/wire/codec.ts'
import { sharedCluster, type TestNode, testCluster } from '../support/cluster.ts'
import type { Tally } from '../support/tally.ts'

// This mesh idles while the other tests run, and is looked at last.
const idle = sharedCluster()
let idleStart: Promise<{ entries: number[]; bytes: number[]; atMs: number }>

beforeAll(async () => {
  const n1 = await idle.add('n1')
  const [n2] = await Promise.all([idle.add('n2'), idle.add('n3', { role: 'worker' })])
  await n1.apply({ name: 'web', command: 'sleep 600', replicas: 3, lostAfter: '5m' })
  await idle.until(async () => (await n2.condition('web', 'Ready'))?.status === 'True')
  // Witnesses store what they cosign within 5 s of the last entry.
  idleStart = heardIdleMeshAt(Date.now() + 8000).then(measureIdleMesh)
  idleStart.catch(() => {})
})

async function heardIdleMeshAt(timeMs: number) {
  await idle.until(async () => Date.parse((await idle.nodes[0]?.sees({ name: 'n3' }))?.lastSeen ?? '') >= timeMs)
}

async function measureIdleMesh() {
  const entries = await Promise.all(idle.nodes.map(async (node) => (await node.log()).length))
  return { entries, bytes: idle.nodes.map(storeBytes), atMs: Date.now() }
}

function storeBytes({ dir }: TestNode) {
  return readdirSync(join(dir, 'store')).reduce((sum, name) => sum + statSync(join(dir, 'store', name)).size, 0)
}

describe('a mesh of two peers and a worker', () => {
  const cluster = sharedCluster()
  let n1: TestNode
  let n2: TestNode
  let n3: TestNode
  let tally: Tally

  beforeAll(async () => {
    n1 = await cluster.add('n1')
    n2 = await cluster.add('n2')
    n3 = await cluster.add('n3', { role: 'worker', inviter: n2 })
    tally = cluster.tally()
    await cluster.linked(n1, n3)
    await n1.apply({ name: 'web', command: tally.command(), nodes: ['n3'] })
    await expectWhole()
  })

  async function expectWhole() {
    await cluster.linked(n1, n2, n3)
    await cluster.linked(n2, n3)
    await cluster.eventually(async () => {
      expect(await n2.instances('web')).toMatchObject([{ node: 'n3', state: 'running', restarts: 0 }])
      expect([tally.nodes(), cluster.copies('web')]).toEqual([['n3'], ['n3']])
    })
  }

  test.each(['SIGTERM', 'SIGINT'] as const)(
    '%s ends a daemon with 0, and leaves its workload running',
    async (signal) => {
      expect(await n3.kill(signal)).toBe(0)
      expect([existsSync(join(n3.dir, 'api.sock')), cluster.copies('web')]).toEqual([false, ['n3']])
      await cluster.until(async () => (await n1.sees(n3))?.online === false)
      await n3.start()
      await expectWhole()
    },
  )

  test.each(['n1 n2 n3', 'n3 n1 n2', 'n2 n3 n1'])('finds itself again when started as %s', async (order) => {
    await Promise.all(cluster.nodes.map((node) => node.kill()))
    for (const name of order.split(' ')) await cluster.nodes.find((node) => node.name === name)?.start()
    await expectWhole()
  })

  test('finds a node whose address changed, and later reaches it there', async () => {
    await n1.kill()
    n1.launch.port = await cluster.port()
    await n1.start()
    await expectWhole()
    for (const other of [n2, n3]) expect((await other.sees(n1))?.addresses).toEqual([`127.0.0.1:${n1.port}`])

    // n1 knows only the worker's old address, so the worker must be the one that dials.
    await Promise.all([n2.kill(), n3.kill()])
    n3.launch.port = await cluster.port()
    await n3.start()
    await cluster.linked(n1, n3)
    await n2.start()
    await expectWhole()
  })
})

test('nodes join and place by an IPv6 address and by a DNS name', async (context) => {
  context.skip(!readText('/proc/net/if_inet6')?.includes(' lo') && !process.env.CI, 'needs ::1')
  const cluster = testCluster()
  const six = await cluster.add('six', { host: '[::1]' })
  const named = await cluster.add('named', { host: 'localhost' })
  const four = await cluster.add('four', { role: 'worker', inviter: named })
  await cluster.linked(six, named, four)
  expect((await four.nodes()).map(({ addresses }) => addresses)).toEqual([
    [`127.0.0.1:${four.port}`],
    [`localhost:${named.port}`],
    [`[::1]:${six.port}`],
  ])
  await named.apply({ name: 'all', kind: 'system', command: 'sleep 600' })
  await cluster.eventually(() => expect(cluster.copies('all')).toEqual(['six', 'named', 'four']))
})

describe("a member's state folder", () => {
  const cluster = sharedCluster()
  let n1: TestNode
  let n2: TestNode
  let path: string
  let key: Buffer

  beforeAll(async () => {
    n1 = await cluster.add('n1')
    n2 = await cluster.add('n2')
    await n2.stop()
    path = join(n2.dir, 'key')
    key = readFileSync(path)
  })

  afterEach(async () => {
    await n2.kill()
    writeFileSync(path, key)
  })

  async function expectRefusal(message: RegExp) {
    const seen = n2.diagnostics().length
    await expect(n2.start()).rejects.toThrow('did not start')
    expect(await n2.exited).toBe(1)
    expect(n2.diagnostics().slice(seen).trim().split('\n')).toEqual([expect.stringMatching(message)])
  }

  const pem = (type: 'ed25519' | 'x25519') =>
    generateKeyPairSync(type as 'ed25519').privateKey.export({ type: 'pkcs8', format: 'pem' }) as string

  test.each([
    ['missing', () => undefined, /the key .* is missing. Restore it/],
    ['empty', () => '', /is not an Ed25519 key. Restore it/],
    ['of another kind', () => pem('x25519'), /is not an Ed25519 key. Restore it/],
    ["a stranger's", () => pem('ed25519'), /not the one that this state folder joined with/],
    ["another member's", () => readText(join(n1.dir, 'key')), /not the one that this state folder joined with/],
  ])('with a key that is %s says so, and keeps it as it is', async (_what, make, message) => {
    const content = make()
    if (content === undefined) rmSync(path)
    else writeFileSync(path, content)
    await expectRefusal(message)
    expect(readText(path)).toBe(content)
  })

  test('of a later format is refused, and works again once that is put right', async () => {
    const setFormat = async (format: number) => {
      const disk = await LevelDisk.open(join(n2.dir, 'store'))
      await disk.write([['meta/format', encode(format)]]).finally(() => disk.close())
    }
    await setFormat(storeFormat + 1)
    await expectRefusal(/is of format \d+, and this release reads up to \d+. Upgrade Berth/)
    await setFormat(storeFormat)
    await n2.start()
    await cluster.linked(n1, n2)
    expect(statSync(join(n1.dir, 'key')).mode & 0o777).toBe(0o600)
  })
})

test("an idle mesh's logs and stores do not grow, through heartbeats and a comparison of inventories", async () => {
  const { entries, bytes, atMs } = await idleStart
  await heardIdleMeshAt(atMs + timing.inventoryMs + 2 * timing.heartbeatMs)
  expect(await measureIdleMesh()).toMatchObject({ entries, bytes })
})
