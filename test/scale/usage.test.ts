import { beforeAll, expect, test, vi } from 'vitest'
import { limits } from '../../src/model/limits.ts'
import type { NodeUsage } from '../../src/model/usage.ts'
import { collect } from '../../src/requests/queries/listings.ts'
import type { UsageFilter } from '../../src/requests/queries/usage.ts'
import { enrol } from './enrol.ts'
import { fill, named } from './figures.ts'
import { type Box, Rig } from './rig.ts'

// USAGE_HOSTS=1000 runs the same at that size.
const hostCount = Number(process.env.USAGE_HOSTS ?? 10)
const rig = new Rig()
let peers: Box[]
let workers: Box[]
let client: Box

beforeAll(async () => {
  peers = await rig.add('peer', 2)
  workers = await enrol(rig, peers[0], hostCount - 2)
  ;[client] = await rig.add('client', 1)
  await fill(rig, peers[0], named('web', 2, { nodes: [workers[0].name], resources: { cpu: 0.5, memory: '64Mi' } }))
  await fill(rig, peers[0], named('db', 1, { nodes: [workers[1].name] }))
}, 3_600_000)

async function top(box: Box, filter?: UsageFilter): Promise<NodeUsage[]> {
  let done = false
  const listed = box.node.usage.list(filter).then(collect)
  listed.then(
    () => (done = true),
    () => (done = true),
  )
  await rig.until('it is measured', () => done)
  return listed
}

function countReadings() {
  const spies = [...peers, ...workers].map(({ node }) => vi.spyOn(node.host.usage.parts.counters, 'runReader'))
  for (const spy of spies) spy.mockClear()
  return () => spies.map(({ mock }) => mock.calls.length)
}

test('nothing is read while nobody asks', async () => {
  const readings = countReadings()
  await rig.pass(30_000)
  expect(Math.max(...readings())).toBe(0)
})

test('a client gets every host through a peer, and dials none', async () => {
  const startMs = rig.scheduler.nowMs
  const hosts = await top(client)
  expect(rig.scheduler.nowMs - startMs).toBeLessThan(1500 * Math.ceil(hostCount / limits.page))
  expect(hosts).toHaveLength(hostCount)
  expect(hosts.filter(({ cpu }) => cpu.used === null)).toEqual([])
  expect(hosts.find(({ name }) => name === workers[0].name)).toMatchObject({
    instanceCount: 2,
    cpu: { used: 500, reserved: 1000, capacity: 4000, machine: 2000 },
    memory: { used: 2 ** 26, reserved: 2 ** 27, capacity: 2 ** 32, machine: 2 ** 30 },
    instances: [{ cpu: { used: 250, reserved: 500 } }, { memory: { used: 2 ** 25, reserved: 2 ** 26 } }],
  })
  expect(workers.filter(({ identity }) => client.node.mesh.links.best(identity.id))).toEqual([])
})

test('fifty who ask at once cost a host one measurement', async () => {
  await rig.pass(20_000)
  const readings = countReadings()
  const calls = vi.spyOn(workers[0].node.mesh.server, 'dispatch')
  const filter = { nodes: [workers[0].name] }
  const others = Array.from({ length: 49 }, (_, at) => peers[at % 2].node.usage.list(filter).then(collect))
  await top(client, filter)
  for (const [host] of await Promise.all(others)) expect(host.cpu.used).toBe(500)
  expect(readings().filter(Boolean)).toEqual([2])
  expect(calls.mock.calls.filter(([{ method }]) => method.name === 'usage')).toHaveLength(2)
})

test("a workload's name asks only the hosts that run it", async () => {
  await rig.pass(20_000)
  const readings = countReadings()
  const [{ name: workload }] = named('db', 1)
  expect(await top(client, { workload })).toMatchObject([{ name: workers[1].name, instances: [{ workload }] }])
  expect(readings().filter(Boolean)).toHaveLength(1)
})

test('hosts are asked a page at a time, and an answer that is full is continued', async () => {
  await rig.pass(20_000)
  const { page, instancesPerHost } = limits
  Object.assign(limits, { page: Math.min(page, Math.ceil(hostCount / 2)), instancesPerHost: 2 })
  const calls = vi.spyOn(client.node.caller, 'call')
  const most = limits.page
  const hosts = await top(client).finally(() => Object.assign(limits, { page, instancesPerHost }))
  expect(new Set(hosts.map(({ id }) => id)).size).toBe(hostCount)
  expect(hosts.flatMap(({ instances }) => instances)).toHaveLength(3)
  const sizes = calls.mock.calls.flatMap(([, method, body]) => (method.name === 'mesh-usage' ? body.hosts.length : []))
  expect(Math.max(...sizes)).toBe(most)
  expect(sizes.reduce((sum, size) => sum + size)).toBeGreaterThan(hostCount)
})

test('an instance that started since the last question is measured at the next', async () => {
  const filter = { nodes: [workers[2].name] }
  await top(client, filter)
  await fill(rig, peers[0], named('late', 1, filter))
  await rig.pass(2500)
  expect(await top(client, filter)).toMatchObject([{ cpu: { used: 250 }, instances: [{ cpu: { used: 250 } }] }])
})

test('a host that does not answer, and then is offline, is unknown with its instances, and costs no other', async () => {
  await rig.pass(20_000)
  const [lost] = workers
  const unknown = (cause: RegExp) => ({ used: null, unknown: expect.stringMatching(cause) })
  const expectLost = (hosts: NodeUsage[], cause: RegExp) => {
    const instance = { cpu: { ...unknown(cause), reserved: 500 }, memory: unknown(cause) }
    expect(hosts.filter(({ cpu }) => cpu.used === null)).toMatchObject([
      { name: lost.name, cpu: { ...unknown(cause), machine: null }, instances: [instance, instance] },
    ])
  }
  vi.spyOn(lost.node.host.usage, 'sample').mockReturnValue(new Promise(() => {}))
  expectLost(await top(client), /did not answer/)
  await lost.powerOff()
  await rig.until('it is missed', () => peers.every(({ node }) => !node.mesh.presence.isOnline(lost.identity.id)))
  expectLost(await top(client), /is offline/)
})

test('a client goes on with the other peer', async () => {
  const [first] = client.node.peers.reachable()
  await peers.find(({ identity }) => identity.id === first)?.powerOff()
  expect(await top(client, { nodes: [workers[1].name] })).toMatchObject([{ cpu: { used: 250 } }])
})
