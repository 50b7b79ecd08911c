import { setTimeout as delay } from 'node:timers/promises'
import { beforeAll, describe, expect, test } from 'vitest'
import { timing } from '../../src/model/limits.ts'
import type { TestNode } from '../support/cluster.ts'
import { lacksNamespaces, networkedCluster } from '../support/networked.ts'

// One story: each test goes on from where the last one ended.
describe.skipIf(lacksNamespaces)('splits (needs root, iproute2 and nftables)', () => {
  const cluster = networkedCluster()
  let p1: TestNode
  let p2: TestNode
  let p3: TestNode
  let w: TestNode

  async function service(owner: TestNode, name: string, rest: object) {
    const tally = cluster.tally()
    const applied = await owner.apply({ name, command: tally.command(), ...rest })
    await ready(owner, name)
    return Object.assign(tally, { applied })
  }
  type Service = Awaited<ReturnType<typeof service>>
  const ready = (asker: TestNode, name: string) =>
    cluster.eventually(async () => expect(await asker.condition(name, 'Ready')).toMatchObject({ status: 'True' }))
  const blocked = (asker: TestNode, name: string) =>
    cluster.until(async () => {
      const condition = await asker.condition(name, 'Ready')
      return condition?.reason === 'HostLost' && condition
    }, `${name} to be blocked`)
  const online = async (asker: TestNode, other: TestNode) => (await asker.sees(other))?.online

  let waits: Service
  let replaced: Service
  let steady: Service

  beforeAll(async () => {
    p1 = await cluster.add('p1')
    ;[p2, p3, w] = await Promise.all([cluster.add('p2'), cluster.add('p3'), cluster.add('w', { role: 'worker' })])
    await cluster.whole()
    ;[waits, replaced, steady] = await Promise.all([
      service(p2, 'waits', { prefer: 'name=w', lostAfter: '3s' }),
      service(p2, 'replaced', { prefer: 'name=w', onLost: 'replace', lostAfter: '6s' }),
      service(p1, 'steady', { nodes: ['p3'], onLost: 'replace', lostAfter: '1m' }),
    ])
    expect([waits.nodes(), replaced.nodes()]).toEqual([['w'], ['w']])
  })

  /** A stand-in that has work to do takes over at once, so this shows whether there is one. */
  async function scaleSteady(asker: TestNode, replicas: number) {
    await asker.apply({
      name: 'steady',
      command: steady.command(),
      nodes: ['p3'],
      onLost: 'replace',
      lostAfter: '1m',
      replicas,
    })
    await cluster.eventually(() => expect(steady.starts()).toHaveLength(replicas))
  }

  test('a short outage deposes nobody', async () => {
    cluster.isolate(p1)
    const scaled = scaleSteady(p2, 2)
    await delay(timing.takeoverMs / 3)
    cluster.heal()
    await scaled
    expect(await p2.workload('steady')).toMatchObject({ owner: 'p1', epoch: 1 })
  })

  test('a one-way link deposes nobody, and a third peer relays around it', async () => {
    cluster.mute([p1], [p3])
    const outlasted = delay(timing.takeoverMs + 2 * timing.heartbeatMs)
    await cluster.eventually(async () => expect((await p3.sees(p1))?.link).toBe('relayed'))
    await outlasted
    await scaleSteady(p3, 3)
    for (const peer of [p1, p2, p3]) expect(await peer.workload('steady')).toMatchObject({ owner: 'p1', epoch: 1 })
    cluster.heal()
  })

  let sides: Service[]

  test('both sides of a split take new work', async () => {
    cluster.isolate(p1, w)
    await cluster.until(async () => !(await online(p1, p2)) && !(await online(p1, p3)) && !(await online(p2, p1)))
    sides = await Promise.all([service(p1, 'left', { nodes: ['w'] }), service(p2, 'right', { nodes: ['p3'] })])
    expect(sides.map((side) => side.nodes())).toEqual([['w'], ['p3']])
    for (const { applied } of sides) expect(applied.warnings).not.toEqual([])
    expect(sides.map(({ applied }) => applied.storedOn)).toEqual([1, 2])
  })

  test('replace fills the slot of a lost host, and wait stays blocked and gives the remedy', async () => {
    await cluster.eventually(() => expect(replaced.overlaps()).toHaveLength(1))
    expect(cluster.copies('replaced')).toContain('w')
    expect(await blocked(p2, 'waits')).toMatchObject({
      status: 'False',
      message: expect.stringContaining('berth node forget w'),
    })
    expect(waits.nodes()).toEqual(['w'])
  })

  test('a peer takes over from a lost owner, and restarts nothing that runs', async () => {
    const before = p3.processes('steady')
    await scaleSteady(p2, 4)
    expect(await p2.workload('steady')).toMatchObject({ owner: expect.stringMatching(/^p[23]$/), epoch: 2 })
    expect(p3.processes('steady')).toEqual(expect.arrayContaining(before))
    expect(steady.overlaps()).toEqual([])
  })

  test('on healing all peers agree, the extra copy is unloaded, and nothing else moves', async () => {
    cluster.heal()
    await cluster.eventually(() => expect(cluster.copies('replaced')).toHaveLength(1))
    const picture = async (peer: TestNode) =>
      (await peer.workloads()).map(({ name, uid, generation, owner, epoch }) => ({
        name,
        uid,
        generation,
        owner,
        epoch,
      }))
    await cluster.eventually(async () => {
      const first = await picture(p1)
      expect(first.map(({ name }) => name).sort()).toEqual(['left', 'replaced', 'right', 'steady', 'waits'])
      expect([await picture(p2), await picture(p3)]).toEqual([first, first])
    })
    for (const { name } of await picture(p1)) await ready(p1, name)
    expect((await p1.workload('steady'))?.owner).not.toBe('p1')
    expect([waits, ...sides, replaced, steady].map((tally) => tally.starts().length)).toEqual([1, 1, 1, 2, 4])
  })

  test('wait goes on after node forget, and the forgotten node stops its instances when it learns', async () => {
    cluster.isolate(w)
    await blocked(p2, 'waits')
    expect(waits.nodes()).toEqual(['w'])
    await p2.ok('node', 'forget', 'w', '--yes')
    await cluster.eventually(() => expect(waits.starts()).toHaveLength(2))
    // This is what the operator vouched could not happen.
    expect(waits.overlaps()).toHaveLength(1)
    cluster.heal()
    await cluster.eventually(() => expect(w.processes()).toEqual([]))
    expect(cluster.copies('waits')).toHaveLength(1)
  })

  test('a forgotten node that is online loses its links at once, and stops its instances', async () => {
    await cluster.linked(p3, p1, p2)
    const offline = () => p2.diagnostics().split('p3 is offline').length
    const before = offline()
    await p2.client.call('POST /v1/nodes/:name/forget', { params: { name: 'p3' } })
    await cluster.eventually(() => expect(p3.processes()).toEqual([]))
    expect(offline()).toBe(before + 1)
    expect((await p3.nodes()).filter(({ link }) => link === 'direct' || link === 'relayed')).toEqual([])
    await expect(p3.apply({ name: 'late', command: 'true' })).rejects.toThrow(/forgotten|out of the mesh/)
  })
})
