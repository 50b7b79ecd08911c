import { deepEqual, equal, match, ok, rejects } from 'node:assert/strict'
import { stateOf } from '../../../src/model/workload-state.ts'
import { collect } from '../../../src/requests/queries/listings.ts'
import { listNodes } from '../../../src/wire/queries.ts'
import type { Machine } from '../machine.ts'
import { mesh, type Scenarios, type Stage, worker } from '../stage.ts'
import { specOf } from '../world.ts'

type Input = Record<string, unknown>

const web = (V: string, more = {}) => ({
  name: 'web',
  env: { V },
  after: ['migrate'],
  update: { deadline: '3s' },
  ...more,
})
// The invariants allow a slot as many starts as its tries, and know of no rerun that nobody asked for.
const migrate = (V: string, { code = '0', ms = '5000', ...more }: Input = {}) => ({
  name: 'migrate',
  kind: 'job',
  rerun: 'on-change',
  onLost: 'replace',
  command: ['exit', code, ms],
  env: { V },
  ...more,
})
const db = (HEALTH: string, more = {}) => ({
  name: 'db',
  env: { HEALTH },
  ports: { pg: 'auto' },
  health: { tcp: true, every: '1s' },
  ...more,
})

const versions = (s: Stage, name = 'web') =>
  s
    .processes(name)
    .map(({ launch }) => launch.env.V)
    .join()
const runs = (s: Stage, V: string) => s.until(() => versions(s) === V, `web runs ${V}`, 60_000)
const applyAll = (s: Stage, on: Machine, ...inputs: Input[]) => s.finish(on.berth.changes.apply(inputs.map(specOf), {}))

async function shown(s: Stage, on: Machine, name = 'web'): Promise<string> {
  const { tone, word, message } = stateOf(await s.get(on, name))
  return `${tone} ${word}: ${message}`
}

/** Fails if web ever starts in a version whose migration has not run to its end. */
function guard(s: Stage): void {
  s.watch(() => {
    for (const V of versions(s).split(',').filter(Boolean)) {
      const started = s.invariants.history.some(
        ({ process: { launch } }) => launch.env.BERTH_WORKLOAD === 'migrate' && launch.env.V === V,
      )
      if (!started || versions(s, 'migrate').includes(V)) s.fail(`web ${V} runs ahead of its migration`)
    }
  })
}

export const after: Scenarios = {
  async 'a first start waits for a service and a job of other owners, and says so'() {
    const [s, n1, n2, n3] = await mesh('peer', 'peer', 'peer')
    guard(s)
    const [{ warnings }] = await applyAll(s, n1, web('1', { after: ['db', 'migrate'] }))
    match(warnings[0], /there is no workload "db"/)
    match(await shown(s, n1), /^bad DependencyBlocked: it waits for db \(and for migrate\), which does not exist/)
    await s.apply(n2, db('bad'))
    await s.apply(n3, migrate('1', { after: ['db'] }))
    await s.pass(4000)
    equal(await shown(s, n1), 'busy Waiting: it waits for db (and for migrate), which is not ready yet')
    match(
      (await s.finish(n2.berth.queries.explain('web'))).slots[0].message,
      /^slot 0 does not start yet: it waits for db/,
    )
    deepEqual(s.starts('migrate'), [])
    await s.apply(n2, db('good'))
    await runs(s, '1')
    await s.pass(2000)
    match(await shown(s, n1), /^good Ready/)
    equal(s.entries(n1, 'workload.released', 'web').length, 1)
  },

  async 'a roll-out that waits stops no copy, passes no deadline, and runs its migration once'() {
    const [s, n1] = await mesh('peer', 'worker')
    guard(s)
    await applyAll(s, n1, web('1', { replicas: 2 }), migrate('1'))
    await runs(s, '1,1')
    await applyAll(s, n1, web('2'), migrate('2', { ms: '20000' }))
    await s.pass(15_000)
    equal(versions(s), '1,1')
    const { Ready, Progressing, Degraded } = await s.conditions(n1, 'web')
    deepEqual([Ready, Progressing, Degraded], ['True Healthy', 'True Waiting', 'False'])
    deepEqual((await s.finish(n1.berth.queries.explain('web'))).notes, [
      'it waits for migrate, which is not complete yet',
    ])
    await runs(s, '2')
    const again = await applyAll(s, n1, web('2'), migrate('2', { ms: '20000', priority: 1 }))
    deepEqual(
      again.map(({ action, warnings }) => [action, warnings]),
      [
        ['unchanged', []],
        ['updated', []],
      ],
    )
    await s.pass(5000)
    equal(s.starts('migrate').length, 2)
    equal((await s.get(n1, 'web')).rolledBack, undefined)
  },

  async 'an owner that has the app of an apply and not yet its migration does not go by the earlier result'() {
    const [s, n1, n2] = await mesh('peer', 'peer')
    guard(s)
    await applyAll(s, n1, web('1'), migrate('1'))
    await runs(s, '1')
    await s.pass(2000)
    const mend = ['pull', 'offer', 'announce', 'records'].map((method) => s.lose(method, 'request'))
    await applyAll(s, n2, web('2'), migrate('2'))
    const { sealed } = n2.berth.catalog.named('web') ?? s.fail('web is gone')
    ok(n1.berth.mesh.records.merge(n1.berth.mesh.records.open(sealed), true))
    await s.pass(2000)
    equal(n1.berth.catalog.named('migrate')?.version.generation, 1)
    match(await shown(s, n1), /^busy Waiting: it waits for migrate, which is not known here in generation 2/)
    for (const end of mend) end()
    await runs(s, '2')
  },

  async 'a failed migration fails all that waits for it, and a mended one lets it go on'() {
    const [s, n1, n2] = await mesh('peer', 'peer')
    guard(s)
    const proxy = { name: 'proxy', after: ['web'] }
    await applyAll(s, n1, web('1'), migrate('1'))
    await runs(s, '1')
    await applyAll(s, n2, web('2'), migrate('2', { code: '1' }), proxy)
    await s.pass(10_000)
    match(await shown(s, n1), /^bad DependencyFailed: it waits for migrate, which has failed/)
    match(await shown(s, n1, 'proxy'), /^bad DependencyFailed: it waits for web, which is not ready/)
    equal(versions(s), '1')
    const mended = await applyAll(s, n2, proxy, web('2'), migrate('2'))
    // So no status of the failure is current any more.
    deepEqual(
      mended.map(({ action }) => action),
      ['updated', 'updated', 'updated'],
    )
    await s.until(() => s.running('proxy').length === 1, 'the proxy runs')
    equal(versions(s), '2')
  },

  async 'a rollback of a spec that waits takes effect at once, and restarts nothing'() {
    const [s, n1] = await mesh('peer')
    await applyAll(s, n1, web('1'), migrate('1'))
    await runs(s, '1')
    await applyAll(s, n1, web('2'), migrate('2', { code: '1' }))
    await applyAll(s, n1, web('3'), migrate('3', { code: '1' }))
    await s.pass(8000)
    await s.change(n1, 'web', 'rollback')
    await s.pass(2000)
    match(await shown(s, n1), /^good Ready/)
    deepEqual([versions(s), s.starts('web').length], ['1', 1])
  },

  async 'an update that fails is rolled back although what it names is down by then'() {
    const [s, n1] = await mesh('peer')
    await applyAll(s, n1, db('good'), web('1', { after: ['db'] }))
    await runs(s, '1')
    await s.pass(2000)
    await s.apply(n1, web('2', { after: ['db'], command: ['missing'] }))
    await runs(s, '')
    await s.change(n1, 'db', 'suspend')
    await runs(s, '1')
  },

  async 'a new owner fails over at once, although the copy, its owner and its database were lost together'() {
    const [s, n1, n2] = await mesh('peer', 'peer')
    await applyAll(
      s,
      n1,
      db('good', { nodes: ['n1'] }),
      web('1', { after: ['db'], onLost: 'replace', prefer: 'name=n1' }),
    )
    await runs(s, '1')
    await s.pass(3000)
    deepEqual(s.running('web'), ['n1'])
    s.split([n1])
    await s.until(() => s.running('web').includes('n2'), 'web fails over', 60_000)
    match((await s.conditions(n2, 'db')).Ready, /^False/)
  },

  async 'while a roll-out waits, a failover and a drain start the spec that ran, also after a second change by a client'() {
    const [s, n1, n2, n3, n4] = await mesh(
      'peer',
      worker({ labels: { web: 'yes' } }),
      worker({ labels: { web: 'yes' } }),
      'client',
    )
    guard(s)
    const roaming = { onLost: 'replace', selector: 'web=yes', prefer: 'name=n2', lostAfter: '3s' }
    await applyAll(s, n1, web('1', roaming), migrate('1'))
    await runs(s, '1')
    await s.pass(2000)
    for (const V of ['2', '3']) await applyAll(s, n4, web(V, roaming), migrate(V, { ms: '90000', selector: 'name=n1' }))
    const mend = s.split([n2])
    await s.until(() => s.running('web').includes('n3'), 'web fails over')
    mend()
    await s.pass(15_000)
    for (const { name } of [n2, n3]) {
      await s.finish(n1.berth.maintenance.drain(name, {}))
      await s.until(() => s.running('web').length === 1 && s.running('web')[0] !== name, 'web moves')
      await s.finish(n1.berth.maintenance.uncordon(name, {}))
    }
    equal(versions(s), '1')
    await s.until(() => versions(s) === '3', 'web is released', 120_000)
  },

  async 'a roll-out still waits under a new owner, and goes on under it'() {
    const [s, n1, n2] = await mesh('peer', 'peer', 'worker')
    guard(s)
    const pinned = { nodes: ['n3'] }
    await applyAll(s, n1, web('1', pinned), migrate('1', pinned))
    await runs(s, '1')
    await applyAll(s, n1, web('2', pinned), migrate('2', { ...pinned, ms: '40000' }))
    await s.pass(2000)
    n1.crash()
    await s.pass(30_000)
    match(await shown(s, n2), /^busy Waiting/)
    await runs(s, '2')
  },

  async 'asking after a service each second does not keep a call open whose answer was lost'() {
    const [s, n1, n2] = await mesh('peer', 'peer')
    await s.apply(n1, db('bad'))
    await s.apply(n2, web('1', { after: ['db'] }))
    await s.pass(3000)
    const mend = s.lose('nodes', 'answer')
    let isOver = false
    n2.berth.mesh.caller.call(n1.identity.id, listNodes, {}).catch(() => {
      isOver = true
    })
    await s.until(() => isOver, 'the call times out', 10_000)
    mend()
  },

  async 'a cycle is refused, and one that two sides of a split have made is reported'() {
    const [s, n1, n2] = await mesh('peer', 'peer')
    const [a, b] = [
      { name: 'a', after: ['b'] },
      { name: 'b', after: ['a'] },
    ]
    await rejects(applyAll(s, n1, a, b), /"after" makes a cycle: a after b after a/)
    await rejects(applyAll(s, n1, a, { name: 'b', kind: 'job', schedule: '0 0 * * *' }), /never complete/)
    ok(!s.exists(n1, 'a'))
    const mend = s.split([n1])
    await s.pass(6000)
    await s.apply(n1, a)
    await rejects(s.apply(n1, b), /cycle: b after a after b/)
    await s.apply(n2, b)
    mend()
    await s.pass(15_000)
    match(await shown(s, n1, 'a'), /^bad DependencyFailed: "after" makes a cycle: a after b after a/)
  },

  async 'a scoped client names no app and waits for no workload outside its scope, and no peer takes such a record'() {
    const [s, n1, n2] = await mesh('peer', { role: 'client', scope: 'a-' })
    for (const outside of [{ app: 'shop' }, { after: ['db'] }]) {
      const spec = specOf({ name: 'a-web', ...outside })
      await rejects(
        s.finish(n2.berth.changes.apply([spec], {})),
        /a-web (is in the app "shop"|waits for "db"), outside the scope of n2/,
      )
      const { version } = n2.berth.versions.draft(spec, {})
      const sealed = n2.berth.mesh.messageSigner.sign('record', { kind: 'workload', ...version })
      equal(await s.finish(n2.berth.mesh.replication.offerTo(n1.identity.id, [sealed])), false)
    }
    const { version } = n2.berth.versions.draft(specOf({ name: 'a-web', after: ['db'] }), {})
    await rejects(s.finish(n2.berth.queries.explainVersion(version)), { code: 'forbidden' })
    await applyAll(s, n2, { name: 'a-db', app: 'a-shop' }, { name: 'a-web', app: 'a-shop', after: ['a-db'] })
    await s.until(() => s.running('a-web').length === 1, 'it runs')
  },

  async 'a listing and a watch of an app go by its field, and not by names'() {
    const [s, n1] = await mesh('peer')
    const job = (name: string) => ({ name, app: 'shop', kind: 'job', command: ['exit', '0', '1'] })
    await applyAll(s, n1, { name: 'front', app: 'shop' }, { name: 'shop-other' }, job('old'))
    await s.pass(1000)
    await s.apply(n1, job('new'))
    await s.pass(1000)
    const { listings, watches } = n1.berth
    const names = async (filter: object) =>
      (await s.finish(listings.workloads({ app: 'shop', ...filter }).then(collect))).map(({ name }) => name)
    deepEqual(await names({}), ['front', 'new', 'old'])
    deepEqual(await names({ finishedJobs: 1 }), ['front', 'new'])
    deepEqual(await names({ after: 'front', limit: 1 }), ['new'])
    const seen: string[] = []
    void (async () => {
      for await (const page of watches.workloads({ app: 'shop', finishedJobs: 0 }, new AbortController().signal))
        for (const change of page)
          if ('object' in change && change.type !== 'changed') seen.push(`${change.type} ${change.object.name}`)
    })()
    await s.pass(1000)
    await applyAll(s, n1, { name: 'front' }, { name: 'shop-other', app: 'shop' })
    await s.pass(3000)
    deepEqual(seen, ['added front', 'removed front', 'added shop-other'])
  },
}
