import { expect, onTestFinished, test, vi } from 'vitest'
import { fill, named, type Part } from './figures.ts'
import { history } from './history.ts'
import { prices } from './prices.ts'
import { waitingForQuota } from './quotas.ts'
import { restart } from './restart.ts'
import { Rig } from './rig.ts'
import { takeover } from './takeover.ts'
import { replicas, waiting, workloads } from './workloads.ts'

// The benchmark's own parts at small sizes, judged only by what they count.

async function expectFlat(part: Part, [small, large]: number[], labels: string[]) {
  const [few, many] = [await part(small), await part(large)]
  for (const label of labels) expect(many[label], label).toBeLessThan(1.5 * few[label])
}

test('a placement costs the same however many workloads run', () =>
  expectFlat(workloads, [20, 200], ['one more placement: disk reads', 'one more placement: bytes sent']))

test("a stand-in does not fetch a full host's inventory at each change", async () => {
  const rig = new Rig()
  const [owner, heir] = await rig.add('peer', 2)
  await fill(rig, owner, named('web', 250, { nodes: [heir.name] }))
  await owner.powerOff()
  await rig.pass(10_000)
  const compare = vi.spyOn(heir.node.controller.poller, 'compare')
  await fill(rig, heir, named('more', 20), 1)
  await rig.pass(1000)
  expect(compare.mock.calls.length).toBeOneOf([1, 2])
})

test('jobs that wait are not all planned again at each change, or each second', () =>
  expectFlat(
    waiting,
    [30, 300],
    ['all waiting: reconciles a second', 'one more placement: reconciles', 'working off: reconciles a job'],
  ))

test('nor are jobs that wait for a quota', () =>
  expectFlat(
    waitingForQuota,
    [20, 200],
    ['all waiting: reconciles a second', 'working off: reconciles a job', 'working off: reports of use a job'],
  ))

test('a service is not planned again for each event of each replica', () =>
  expectFlat(replicas, [100, 300], ['start: reconciles', 'update by tenths: reconciles', 'deletion: reconciles']))

test('a peer that restarts does not read the jobs that finished before', async () => {
  // Its stored cursor may lag by a page, so this many are needed to tell.
  expect((await history(1000))['a peer restarts and catches up on 10 jobs: disk reads']).toBeLessThan(1000)
})

test('a slow peer that restarts calls no host lost, though it needs longer than lostAfter to hear all', async () => {
  prices.handshakes = 120
  onTestFinished(() => {
    prices.handshakes = 0
  })
  const figures = await restart(120)
  expect(figures['restart: all are linked, virtual s']).toBeGreaterThan(12)
  expect(figures['restart: services with a slot called lost']).toBe(0)
  expect(figures['at rest, a second: signatures checked']).toBeLessThan(1)
})

test('a slow heir keeps its links while it works through the answers of every host', async () => {
  prices.checks = 25
  onTestFinished(() => {
    prices.checks = 0
  })
  const figures = await takeover(40)
  expect(figures['all are looked after, the heir: of that, signatures']).toBeGreaterThan(10_000)
  expect(figures['links to workers that the heir lost']).toBe(0)
})

test('nodes that leave one after another do not each have all that waits planned again', async () => {
  const rig = new Rig()
  const [owner] = await rig.add('peer', 1)
  const workers = await rig.add('worker', 20)
  const uids = await rig.apply(owner, named('web', 200, { selector: 'disk=ssd' }))
  await rig.pass(2000)
  const leaving = await rig.measure(async () => {
    for (const worker of workers) await worker.kill().then(() => rig.pass(2))
    await rig.pass(500)
  })
  expect(workers.filter(({ identity }) => owner.node.mesh.presence.isOnline(identity.id))).toEqual([])
  expect(leaving.of(owner).planned).toBeLessThan(3 * uids.length)
})

test('a stand-in looks after each workload with one plan', async () => {
  const rig = new Rig()
  const [owner, heir] = await rig.add('peer', 2)
  await rig.add('worker', 3)
  const uids = await fill(rig, owner, named('web', 100, { selector: `name!=${owner.name}` }))
  await rig.pass(2000)
  const update = vi.spyOn(heir.node.controller.statuses, 'update')
  await owner.powerOff()
  await rig.untilEach('is looked after', uids, (uid) => heir.good(uid) > 0)
  expect(update.mock.calls.length).toBeLessThan(1.2 * uids.length)
})
