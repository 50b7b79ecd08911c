import { deepEqual, equal, ok } from 'node:assert/strict'
import { Takeovers } from '../../../src/catalog/takeovers.ts'
import type { Machine } from '../machine.ts'
import { mesh, type Scenarios } from '../stage.ts'

const names = ['a', 'b', 'c']

/** Has the peer claim them all at once, as a stand-in that finds work for each would. */
function claimAll({ berth: { mesh, catalog, claims } }: Machine): void {
  for (const name of names) {
    mesh.store.commitUnder(mesh.store.fence(catalog.named(name)?.uid ?? ''), (tx) => claims.take(tx))
  }
}

export const surveys: Scenarios = {
  async 'a stand-in asks a host that runs nothing one question, however many workloads there are'() {
    const [s, n1, , n3] = await mesh('peer', 'worker', 'peer', 'worker')
    const many = Array.from({ length: 300 }, (_, at) => `web-${at}`)
    for (const name of many) void s.apply(n1, { name, selector: 'name=n2' })
    await s.pass(10_000)
    ok(many.every((name) => s.exists(n3, name)))
    const logged = s.entries(s.machines[3], '').length
    let questions = 0
    s.meddle({ method: 'status', part: 'request', caller: 'n3', target: 'n4' }, () => void questions++)
    n1.destroy()
    await s.pass(12_000)
    deepEqual([questions, s.entries(s.machines[3], '').length], [1, logged])
    for (const name of ['web-0', 'web-299']) equal((await s.conditions(n3, name)).Ready, 'True Healthy')
  },

  async 'a survey fences a host that has never heard of the workloads, through a power cut'() {
    const [s, n1, n2, n3] = await mesh('peer', 'worker', 'peer', 'worker')
    s.meddle({ method: 'place', part: 'request', caller: 'n1' }, () => [2500])
    for (const name of names) await s.apply(n1, { name, selector: 'name in (n2, n4)', prefer: 'name=n2' })
    // The claims depose n1, but its requests are on their way.
    for (const name of names) await s.apply(n3, { name, selector: 'name in (n2, n4)', prefer: 'name=n4' })
    claimAll(n3)
    await s.pass(10_000)
    deepEqual(
      names.map((name) => s.starts(name)),
      [['n4'], ['n4'], ['n4']],
    )
    deepEqual([s.entries(n2, 'owner.surveyed').length, s.entries(n2, 'owner.changed')], [1, []])
    n2.powerOff()
    await s.restart(n2)
    equal(n2.berth.mesh.store.epoch(n3.berth.catalog.named('a')?.uid ?? '').counter, 2)
  },

  async 'a survey finds what is in flight'() {
    const [s, n1, n2, n3] = await mesh('peer', 'worker', 'peer', 'worker')
    n2.runtime.fetchMs = 20_000
    const spec = { image: 'big', selector: 'name in (n2, n4)' }
    for (const name of names) await s.apply(n1, { ...spec, name, prefer: 'name=n2' })
    await s.until(() => s.entries(n2, 'place.accepted').length === 3)
    for (const name of names) await s.apply(n3, { ...spec, name, prefer: 'name=n4' })
    claimAll(n3)
    await s.pass(30_000)
    deepEqual(
      names.map((name) => s.starts(name)),
      [['n2'], ['n2'], ['n2']],
    )
  },

  async 'a survey waits for a host that is away'() {
    const [s, n1, n2, n3] = await mesh('peer', 'worker', 'peer', 'worker')
    for (const name of names) await s.deploy(n1, { name, selector: 'name in (n2, n4)', prefer: 'name=n2' })
    const heal = s.split([n2])
    await s.pass(10_000)
    claimAll(n3)
    await s.pass(30_000)
    heal()
    await s.until(() => s.entries(n3, 'decision.adopted').length === 3)
    deepEqual(
      names.flatMap((name) => s.starts(name)),
      ['n2', 'n2', 'n2'],
    )
  },

  async 'a survey finds a result that only the old owner has recorded'() {
    const [s, n1, , n3] = await mesh('peer', 'worker', 'peer', 'worker')
    const job = { kind: 'job', command: ['exit', '0', '1000'], selector: 'name in (n2, n4)' }
    for (const name of names) await s.apply(n1, { ...job, name })
    for (const method of ['offer', 'announce']) s.lose(method, 'request', { target: 'n3' })
    s.lose('pull', 'request', { caller: 'n3' })
    await s.until(() => s.entries(n1, 'decision.ended').length === 3)
    await s.pass(1000)
    claimAll(n3)
    await s.pass(20_000)
    deepEqual(
      names.map((name) => s.starts(name).length),
      [1, 1, 1],
    )
    equal((await s.conditions(n3, 'a')).Complete, 'True Completed')
  },

  async 'a takeover makes the old owner drop its decisions of a workload that it has deleted by force'() {
    const [s, n1, n2, n3] = await mesh('peer', 'worker', 'peer')
    for (const name of names) await s.deploy(n1, { name, selector: 'name=n2' })
    const { uid } = n1.berth.catalog.named('a')
    s.split([n1])
    await s.delete(n1, 'a', true)
    equal(n1.berth.controller.decisions.of(uid).length, 1)
    // As a host gives it, when the claim itself is lost with its signer.
    const [old, next] = [n1, n3].map(({ berth }) => new Takeovers(berth.mesh, berth.catalog))
    old.learn(next.sign(2, [uid]))
    deepEqual([n1.berth.controller.decisions.of(uid), s.running('a')], [[], [n2.name]])
  },

  async 'an owner that a survey has deposed unheard learns so from a host, and outlives its successor'() {
    const [s, n1, , n3] = await mesh('peer', 'worker', 'peer')
    const spec = { selector: 'name=n2', onLost: 'replace' }
    for (const name of names) await s.apply(n1, { ...spec, name, replicas: 0 })
    s.network.relays = false
    s.split([n1], [n3])
    claimAll(n3)
    await s.pass(1000)
    n3.destroy()
    for (const name of names) await s.apply(n1, { ...spec, name })
    await s.until(() => names.every((name) => s.running(name).length === 1))
    ok(s.entries(n1, 'owner.surveyed').length > 0)
    equal((await s.get(n1, 'a')).epoch, 3)
  },
}
