import { deepEqual, equal, match, ok, rejects } from 'node:assert/strict'
import type { QuotaView } from '../../../src/model/quota.ts'
import type { QuotaPatch } from '../../../src/model/quota-patch.ts'
import { VolumeMover } from '../../../src/requests/volumes/move.ts'
import type { Machine, MachineOptions } from '../machine.ts'
import { mesh, type Scenarios, type Stage, worker } from '../stage.ts'
import { specOf } from '../world.ts'

const team: MachineOptions = { role: 'client', scope: 'a-' }
const cores = (cpu: number): object => ({ resources: { cpu } })
const job = (name: string, ms = 2000): object => ({ name, kind: 'job', command: ['exit', '0', String(ms)] })
const order = (s: Stage): string[] => s.invariants.history.map(({ process }) => process.launch.env.BERTH_WORKLOAD)
const live = (s: Stage): number => [...new Set(order(s))].flatMap((name) => s.running(name)).length

function set(s: Stage, on: Machine, patch: QuotaPatch, prefix = 'a-'): Promise<unknown> {
  return s.finish(on.berth.quotaRequests.set(prefix, patch, { user: 'op' }))
}

function list(s: Stage, on: Machine): Promise<QuotaView[]> {
  return s.finish(on.berth.quotaRequests.list())
}

/** The fewest and the most instances that run at once from now on. */
function extremes(s: Stage): { least: number; most: number } {
  const seen = { least: live(s), most: live(s) }
  s.watch(() => Object.assign(seen, { least: Math.min(seen.least, live(s)), most: Math.max(seen.most, live(s)) }))
  return seen
}

/** As a client would whose daemon checks nothing. The peers come to it by its feed. */
function signUnchecked({ berth }: Machine, input: object): void {
  const { version } = berth.versions.draft(specOf(input), {})
  berth.mesh.store.commit((tx) => berth.mesh.records.sign(tx, { kind: 'workload', ...version }))
}

export const quotas: Scenarios = {
  async 'work past a limit waits, says why, and starts as soon as there is room'() {
    const [s, n1, , client] = await mesh('peer', 'worker', team)
    await set(s, n1, { cpu: 1 })
    await s.deploy(client, { name: 'a-web', replicas: 2, ...cores(0.4) })
    await s.apply(client, { name: 'a-api', ...cores(0.4) })
    await s.deploy(n1, { name: 'b-web', ...cores(2) })
    await s.pass(400_000)
    equal((await s.conditions(client, 'a-api')).Degraded, 'True QuotaExceeded')
    match(await s.message(client, 'a-api'), /the quota "a-" allows 1 cpu, and has no room/)
    equal((await s.finish(client.berth.queries.explain('a-api'))).slots[0].reason, 'QuotaExceeded')
    const [{ used, waiting, excess }] = await list(s, client)
    deepEqual([used.cpu, used.instances, waiting, excess], [800, 2, 1, {}])
    await s.change(client, 'a-web', { do: 'scale', replicas: 1 })
    await s.pass(300)
    equal(s.running('a-api').length, 1)
    equal((await list(s, client))[0].waiting, 0)
  },

  async "a client's burst keeps to the limit exactly, although there are three peers"() {
    const [s, n1, , , client] = await mesh('peer', 'peer', 'peer', team)
    await set(s, n1, { instances: 2 })
    const seen = extremes(s)
    const jobs = Array.from({ length: 12 }, (_, at) => specOf(job(`a-${at}`, 500)))
    await s.finish(client.berth.changes.apply(jobs, {}))
    await s.pass(5000)
    deepEqual([seen.most, order(s).length, live(s)], [2, 12, 0])
  },

  async 'an owner counts what another runs, also after either restarts'() {
    const [s, n1, n2] = await mesh('peer', 'peer', 'worker')
    await s.deploy(n1, { name: 'a-web', replicas: 2, nodes: ['n3'] })
    await set(s, n2, { instances: 2 })
    await s.apply(n2, { name: 'a-api' })
    for (const peer of [n2, n1]) {
      await s.restart(peer)
      await s.pass(15_000)
    }
    deepEqual(s.starts('a-api'), [])
    await s.delete(n1, 'a-web')
    await s.pass(500)
    equal(s.running('a-api').length, 1)
  },

  async "a lost owner's instances still count, once, through a takeover"() {
    const [s, n1, n2] = await mesh('peer', 'peer', 'worker')
    await set(s, n1, { instances: 2 })
    const web = { name: 'a-web', replicas: 2, nodes: ['n3'] }
    await s.deploy(n1, web)
    await s.apply(n2, { name: 'a-api' })
    n1.crash()
    await s.pass(20_000)
    const [{ used, unheard }] = await list(s, n2)
    deepEqual([used.instances, unheard], [2, ['n1']])
    await s.apply(n2, { ...web, env: { V: '2' } })
    await s.pass(10_000)
    n1.start()
    await s.pass(10_000)
    deepEqual([s.starts('a-web').length, s.starts('a-api')], [4, []])
    for (const peer of [n1, n2]) equal((await list(s, peer))[0].used.instances, 2)
  },

  async 'the sides of a split overshoot, and on healing the excess is shown and nothing is stopped'() {
    const [s, n1, n2] = await mesh('peer', 'peer')
    await set(s, n1, { instances: 2 })
    const heal = s.split([n1])
    await s.pass(15_000)
    await s.deploy(n1, { name: 'a-left', replicas: 2 })
    await s.deploy(n2, { name: 'a-right', replicas: 2 })
    deepEqual((await list(s, n1))[0].unheard, ['n2'])
    heal()
    const seen = extremes(s)
    await s.pass(30_000)
    await s.apply(n1, { name: 'a-more' })
    await s.pass(30_000)
    for (const peer of [n1, n2]) {
      const [{ used, excess, unheard, waiting }] = await list(s, peer)
      deepEqual([used.instances, excess, unheard, waiting], [4, { instances: 2 }, [], 1])
    }
    deepEqual(seen, { least: 4, most: 4 })
  },

  async 'changes on both sides of a split end as one, which every peer has logged'() {
    const [s, n1, n2] = await mesh('peer', 'peer')
    await set(s, n1, { instances: 1 })
    const heal = s.split([n1])
    await s.finish(n1.berth.quotaRequests.delete('a-', {}))
    await s.pass(1000)
    await set(s, n2, { instances: 5 })
    heal()
    await s.pass(15_000)
    for (const peer of [n1, n2]) {
      deepEqual((await list(s, peer))[0].limits, { instances: 5 })
      const { summary, actor } = s.entries(peer, 'quota.changed').at(-1) ?? {}
      deepEqual([summary, actor?.node, actor?.user], ['instances 5', 'n2', 'op'])
    }
  },

  async 'below a lowered quota nothing stops, and an update, a drain and a failover go on'() {
    const [s, n1, , n3] = await mesh('peer', 'worker', 'worker')
    const web = { name: 'a-web', replicas: 3, onLost: 'replace', ...cores(0.5) }
    await s.deploy(n1, web)
    await set(s, n1, { instances: 1, cpu: 0.5 })
    await s.apply(n1, { name: 'a-api', ...cores(0.1) })
    const seen = extremes(s)
    await s.apply(n1, { ...web, env: { V: '2' } })
    await s.pass(10_000)
    deepEqual([s.starts('a-web').length, seen], [6, { least: 2, most: 3 }])
    await s.finish(n1.berth.maintenance.drain('n2', {}))
    await s.pass(10_000)
    n3.powerOff()
    await s.pass(20_000)
    deepEqual([s.running('a-web'), s.starts('a-api')], [['n1', 'n1', 'n1'], []])
    deepEqual((await list(s, n1))[0].excess, { cpu: 1000, instances: 2 })
  },

  async 'an update that needs more waits past its deadline with the old copies up, and then goes on'() {
    const [s, n1] = await mesh('peer')
    await set(s, n1, { cpu: 1 })
    const web = { name: 'a-web', replicas: 2, update: { deadline: '5s' } }
    await s.deploy(n1, { ...web, ...cores(0.5) })
    await s.apply(n1, { ...web, ...cores(0.75) })
    await s.pass(30_000)
    deepEqual([s.starts('a-web').length, (await s.conditions(n1, 'a-web')).Degraded], [2, 'True QuotaExceeded'])
    await set(s, n1, { cpu: 1.5 })
    await s.pass(5000)
    deepEqual([s.starts('a-web').length, (await s.get(n1, 'a-web')).generation], [4, 2])
    equal((await s.conditions(n1, 'a-web')).Ready, 'True Healthy')
  },

  async 'an empty slot that has no room for its next copy keeps none from others'() {
    const [s, n1] = await mesh('peer')
    await set(s, n1, { cpu: 1 })
    const specs = ['a-web', 'a-api'].map((name) => ({ name, command: ['stubborn'], stopGrace: '3s' }))
    for (const spec of specs) await s.deploy(n1, { ...spec, ...cores(0.5) })
    for (const { name } of specs) await s.change(n1, name, 'restart')
    await s.pass(1000)
    for (const spec of specs) await s.apply(n1, { ...spec, ...cores(0.75) })
    await s.pass(10_000)
    const [{ used, waiting }] = await list(s, n1)
    deepEqual([live(s), used.cpu, used.instances, waiting], [1, 750, 1, 1])
  },

  async 'a lost copy still counts while its successor has no room'() {
    const [s, n1, n2] = await mesh('peer', 'worker')
    await set(s, n1, { cpu: 1 })
    const web = { name: 'a-web', onLost: 'replace', nodes: ['n2'] }
    await s.deploy(n1, { ...web, ...cores(0.5) })
    await s.deploy(n1, { name: 'a-api', nodes: ['n1'], ...cores(0.5) })
    await s.apply(n1, { ...web, ...cores(0.75) })
    s.split([n2])
    await s.pass(30_000)
    equal((await list(s, n1))[0].used.cpu, 1000)
  },

  async 'slots that wait do not hold up the update that makes room for them'() {
    const [s, n1] = await mesh('peer')
    await set(s, n1, { cpu: 1 })
    await s.apply(n1, { name: 'a-web', replicas: 4, ...cores(0.5) })
    await s.pass(3000)
    equal(s.running('a-web').length, 2)
    await s.apply(n1, { name: 'a-web', replicas: 4, ...cores(0.25) })
    await s.pass(10_000)
    equal(s.running('a-web').length, 4)
  },

  async 'jobs get a quota by priority and age, and small ones do not starve a large one'() {
    const [s, n1] = await mesh('peer')
    await set(s, n1, { cpu: 2 })
    await s.apply(n1, { ...job('a-never'), ...cores(3) })
    for (let small = 0; small < 8; small++) {
      await s.apply(n1, { ...job(`a-small${small}`), ...cores(1), priority: Number(small === 4) })
      if (small === 1) await s.apply(n1, { ...job('a-large'), ...cores(2) })
      await s.pass(300)
    }
    await s.pass(20_000)
    const placed = s.entries(n1, 'decision.made').map(({ workload }) => workload)
    deepEqual(placed.slice(0, 5), ['a-small0', 'a-small1', 'a-small4', 'a-large', 'a-small2'])
    equal(order(s).length, 9)
    match(await s.message(n1, 'a-never'), /allows 2 cpu, and each instance needs 3 cpu/)
  },

  async 'a job that waits for its quota holds no node against another team'() {
    const [s, n1] = await mesh('peer')
    await set(s, n1, { instances: 1 })
    await s.apply(n1, { ...job('a-long', 60_000), ...cores(2) })
    await s.apply(n1, { ...job('a-next'), ...cores(4) })
    await s.apply(n1, { ...job('b-job'), ...cores(1) })
    await s.pass(1000)
    deepEqual(order(s), ['a-long', 'b-job'])
  },

  async 'nested quotas all apply, and a client sees those that concern it and changes none'() {
    const [s, n1, client] = await mesh('peer', { role: 'client', scope: 'a-x-' })
    const all = { 'a-': 3, 'a-x-': 9, 'a-x-ci-': 1, 'a-y-': 9 }
    for (const [prefix, instances] of Object.entries(all)) await set(s, n1, { instances }, prefix)
    await s.deploy(n1, { name: 'a-y-web' })
    await s.apply(client, { name: 'a-x-ci-web', replicas: 2 })
    await s.apply(client, { name: 'a-x-web', replicas: 2 })
    await s.pass(2000)
    const seen = (await list(s, client)).map(({ prefix, used }) => `${prefix} ${used.instances}`)
    deepEqual(seen, ['a- 3', 'a-x- 2', 'a-x-ci- 1'])
    equal(client.berth.quotas.get('a-y-'), undefined)

    await rejects(set(s, client, { instances: 99 }, 'a-x-ci-'), { code: 'forbidden' })
    await rejects(s.finish(client.berth.quotaRequests.delete('a-x-ci-', {})), { code: 'forbidden' })
    const { store, records } = client.berth.mesh
    store.commit((tx) => records.sign(tx, { kind: 'quota', prefix: 'a-x-ci-', seq: 9, time: 0 }))
    await s.pass(10_000)
    deepEqual(n1.berth.quotas.get('a-x-ci-')?.limits, { instances: 1 })
  },

  async 'what breaks a rule is refused, and is not started if a client signs it all the same'() {
    const [s, n1, client] = await mesh('peer', team)
    await set(s, n1, { priority: 10, ports: ['8000-8099'], exclusive: false })
    const specs = [
      { name: 'a-all', exclusive: true },
      { name: 'a-tls', ports: { https: 443 } },
      { ...job('a-vip'), priority: 11 },
    ]
    for (const spec of specs) {
      await rejects(s.apply(client, spec), { code: 'forbidden', message: /^a-\w+: the quota "a-" / })
      signUnchecked(client, spec)
    }
    await s.pass(15_000)
    deepEqual([order(s), (await list(s, n1))[0].forbidden], [[], 3])
    equal((await s.conditions(client, 'a-tls')).Degraded, 'True QuotaForbids')
    await s.delete(client, 'a-all')
    await s.finish(n1.berth.quotaRequests.delete('a-', {}))
    await s.pass(500)
    deepEqual([order(s).sort(), await list(s, client)], [['a-tls', 'a-vip'], []])
  },

  async 'what ran before a rule goes on, and can be scaled down, suspended and mended'() {
    const [s, n1] = await mesh('peer')
    await s.deploy(n1, { name: 'a-web', replicas: 3 })
    await s.apply(n1, { ...job('a-tick', 10), schedule: '0 3 * * *' })
    await set(s, n1, { memory: '1Gi' })
    await s.pass(5000)
    equal((await s.conditions(n1, 'a-web')).Ready, 'True Healthy')
    match(String((await s.get(n1, 'a-web')).status.notes), /no new copy starts: .* "resources.memory"/)
    equal((await s.conditions(n1, 'a-tick')).Degraded, 'True QuotaForbids')
    await rejects(s.change(n1, 'a-web', 'restart'), { code: 'forbidden' })
    await rejects(s.change(n1, 'a-web', { do: 'scale', replicas: 4 }), { code: 'forbidden' })
    await s.change(n1, 'a-web', { do: 'scale', replicas: 2 })
    await s.change(n1, 'a-tick', 'suspend')
    await s.apply(n1, { name: 'a-web', replicas: 2, resources: { memory: '512Mi' } })
    await s.pass(5000)
    deepEqual([(await s.get(n1, 'a-web')).status.notes, (await list(s, n1))[0].used.memory], [undefined, 2 ** 30])
  },

  async 'new copies keep to the nodes of the quota, and those elsewhere stay'() {
    const [s, n1] = await mesh('peer', worker({ labels: { pool: 'a' } }), worker({ labels: { pool: 'a' } }))
    await s.deploy(n1, { name: 'a-old', kind: 'system' })
    await set(s, n1, { selector: 'pool=a', nodes: ['n1', 'n2'] })
    await s.deploy(n1, { name: 'a-agent', kind: 'system' })
    await s.deploy(n1, { name: 'a-web', replicas: 2 })
    await rejects(s.apply(n1, { name: 'a-db', nodes: ['n3'] }), /does not allow the node n3/)
    deepEqual(
      ['a-old', 'a-agent', 'a-web'].map((name) => s.running(name)),
      [['n1', 'n2', 'n3'], ['n2'], ['n2', 'n2']],
    )
    equal((await s.conditions(n1, 'a-agent')).Ready, 'True Healthy')
    match(String((await s.get(n1, 'a-old')).status.notes), /it runs on n1, n3, where its quota/)
  },

  async 'a volume is not moved where a quota would keep its service from starting again'() {
    const [s, n1] = await mesh('peer', 'worker', 'worker')
    await s.deploy(n1, { name: 'a-db', nodes: ['n2'], volumes: { 'a-data': '/data' } })
    const move = (): Promise<void> =>
      s.finish(new VolumeMover({ ...n1.berth.mesh, ...n1.berth }, 'op').move({ name: 'a-data', to: 'n3' }))
    await set(s, n1, { nodes: ['n2'] })
    await rejects(move(), /a-db would not start on n3: the quota "a-" does not allow that node/)
    await set(s, n1, { nodes: null, cpu: 1 })
    await rejects(move(), /each instance must reserve its share/)
    await set(s, n1, { cpu: null, instances: 0 })
    await rejects(move(), /is exceeded/)
    await set(s, n1, { instances: 1 })
    await s.apply(n1, { name: 'a-web' })
    await s.pass(1000)
    await rejects(move(), /other work waits/)
    equal(s.starts('a-db').length, 1)
    await s.change(n1, 'a-web', 'suspend')
    await s.pass(1000)
    await move()
    await s.until(() => String(s.running('a-db')) === 'n3')
  },

  async 'system workloads, devices and the runs of a schedule count too'() {
    const [s, n1] = await mesh('peer', worker({ devices: { gpu: [{ id: '0' }, { id: '1' }] } }), 'worker')
    await set(s, n1, { instances: 2, devices: { gpu: 1 } })
    await s.apply(n1, { name: 'a-train', replicas: 2, resources: { gpu: 1 } })
    await s.apply(n1, { name: 'a-agent', kind: 'system' })
    await s.apply(n1, { ...job('a-tick', 10), schedule: '*/5 * * * * *' })
    await s.pass(12_000)
    deepEqual(order(s).sort(), ['a-agent', 'a-train'])
    for (const name of ['a-train', 'a-agent', 'a-tick'])
      equal((await s.conditions(n1, name)).Degraded, 'True QuotaExceeded')
    await s.delete(n1, 'a-agent')
    await s.pass(6000)
    ok(s.starts('a-tick').length > 0)
  },

  async 'storage counts specs and secrets, and a deletion makes room'() {
    const [s, n1, , client] = await mesh('peer', 'peer', team)
    const secret = (name: string): Promise<unknown> =>
      s.finish(client.berth.secretRequests.set(name, Buffer.alloc(4000, 'x'), {}))
    const large = { env: { TEXT: 'x'.repeat(4000) } }
    await s.apply(client, { name: 'a-one', ...large })
    await set(s, n1, { storage: '10KB' })
    await secret('a-key')
    await rejects(secret('a-other'), { code: 'forbidden', message: /allows 9.8Ki of storage, .* Delete workloads/ })
    await rejects(s.apply(client, { name: 'a-two', ...large }), { code: 'forbidden' })
    await secret('a-key')
    const { storage = 0 } = (await list(s, client))[0].used
    ok(storage > 8000 && storage < 10_000, String(storage))
    await s.restart(n1)
    equal((await list(s, n1))[0].used.storage, storage)
    await s.linked()
    await s.delete(client, 'a-one')
    await s.pass(5000)
    await s.apply(client, { name: 'a-two', ...large })
  },

  async 'peers put off what a client signs past its storage, and all agree once there is room'() {
    const [s, n1, n2, client] = await mesh('peer', 'peer', team)
    await set(s, n1, { storage: '10KB' })
    await s.deploy(client, { name: 'a-web' })
    const names = Array.from({ length: 8 }, (_, at) => `a-${at}`)
    for (const name of names) signUnchecked(client, { name, env: { TEXT: 'x'.repeat(4000) } })
    await s.pass(20_000)
    const held = (): number[] => [n1, n2].map((peer) => names.filter((name) => s.exists(peer, name)).length)
    deepEqual(held(), [3, 3])
    ok((await list(s, n1))[0].excess.storage)
    await s.change(client, 'a-web', 'suspend')
    await set(s, n1, { storage: '1Mi' })
    await s.pass(20_000)
    deepEqual([held(), s.running('a-web')], [[8, 8], []])
  },
}
