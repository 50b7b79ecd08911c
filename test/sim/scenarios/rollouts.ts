import { deepEqual, equal, match, ok, rejects } from 'node:assert/strict'
import type { Machine } from '../machine.ts'
import { mesh, type Scenarios, type Stage, worker } from '../stage.ts'
import { specOf } from '../world.ts'

const checked = { ports: { http: 'auto' }, health: { tcp: true } }
const web = (V: string, more = {}) => ({ name: 'web', replicas: 3, selector: 'name!=n1', env: { V }, ...more })
const versions = (s: Stage) =>
  s
    .processes('web')
    .map(({ launch }) => launch.env.V)
    .join('')
const four = () => mesh('peer', worker({ labels: { ring: 'canary' } }), 'worker', 'worker')

/** Gives the fewest good copies and the most copies that there have been since the call. */
function extremes(s: Stage): () => [fewest: number, most: number] {
  let [fewest, most] = [Number.POSITIVE_INFINITY, 0]
  s.watch(() => {
    const copies = s.processes('web')
    fewest = Math.min(fewest, copies.filter(({ launch }) => launch.env.V !== 'x').length)
    most = Math.max(most, copies.length)
  })
  return () => [fewest, most]
}

const drainState = (s: Stage, on: Machine, name: string) => s.finish(on.berth.maintenance.drainState(name))

export const rollouts: Scenarios = {
  async 'an update takes down no more than parallel at once'() {
    for (const parallel of [1, 2]) {
      const [s, n1] = await four()
      await s.deploy(n1, web('1', checked))
      const seen = extremes(s)
      await s.apply(n1, web('2', { ...checked, update: { parallel } }))
      await s.until(() => versions(s) === '222')
      deepEqual(seen(), [3 - parallel, 3])
    }
  },

  async 'start-first keeps every old copy until its successor has proved itself'() {
    const [s, n1] = await four()
    const style = { ...checked, onLost: 'replace', update: { order: 'start-first' } }
    await s.deploy(n1, web('1', style))
    const seen = extremes(s)
    await s.apply(n1, web('2', style))
    await s.until(() => versions(s) === '222')
    deepEqual(seen(), [3, 4])
  },

  async 'an update that fails its check, or crashes at once, stops at one copy and is rolled back'() {
    for (const bad of [{ ...checked, env: { V: 'x', HEALTH: 'bad' } }, { command: ['exit', '1', '200'] }]) {
      const [s, n1] = await four()
      await s.deploy(n1, web('1'))
      const seen = extremes(s)
      await s.apply(n1, web('x', { ...bad, update: { deadline: '20s' } }))
      await s.pass(19_000)
      equal((await s.get(n1, 'web')).generation, 2)
      await s.pass(5000)
      const { generation, rolledBack } = await s.get(n1, 'web')
      deepEqual([versions(s), seen()[0], generation], ['111', 2, 3])
      match(String(rolledBack), /no progress within 20s/)
      await rejects(s.change(n1, 'web', 'rollback'), /rolled back already/)
    }
  },

  async 'with rollback off a failed update says so, and rollback goes back by hand'() {
    const [s, n1] = await four()
    await s.deploy(n1, web('1'))
    await s.apply(n1, web('x', { command: ['missing'], update: { deadline: '5s', rollback: false } }))
    await s.pass(30_000)
    deepEqual([versions(s), (await s.conditions(n1, 'web')).Progressing], ['11', 'False DeadlineExceeded'])
    await s.change(n1, 'web', 'rollback')
    await s.until(() => versions(s) === '111', 'it is back', 2000)
  },

  async 'an image is fetched before the old copy stops, and one that cannot be had stops none'() {
    const [s, n1, n2] = await mesh('peer', 'worker')
    await s.deploy(n1, web('1', { replicas: 1 }))
    await s.apply(n1, web('x', { replicas: 1, image: 'missing', update: { deadline: '10s' } }))
    await s.pass(15_000)
    deepEqual([s.starts('web'), (await s.get(n1, 'web')).generation], [['n2'], 3])
    n2.runtime.fetchMs = 40_000
    await s.apply(n1, web('2', { replicas: 1, image: 'big' }))
    await s.until(() => versions(s) === '')
    await s.until(() => versions(s) === '2', 'the new copy starts at once', 100)
  },

  async 'an update does not pass its deadline while its files are arriving'() {
    const files = `sha256:${'a'.repeat(64)}`
    for (const order of ['stop-first', 'start-first']) {
      for (const reportsProgress of [true, false]) {
        const [s, n1, n2] = await mesh('peer', 'worker')
        const spec = { replicas: 1, onLost: 'replace', update: { order, deadline: '20s' } }
        await s.deploy(n1, web('1', spec))
        Object.assign(n2.runtime, { fetchMs: 100_000, reportsProgress })
        await s.apply(n1, web('2', { ...spec, files }))
        await s.pass(110_000)
        equal(versions(s), reportsProgress ? '2' : '1', order)
      }
    }
  },

  async 'an update does not wait for the files of the one that it replaces'() {
    for (let afterMs = 6000; afterMs < 10_000; afterMs += 500) {
      const [s, n1, n2] = await mesh('peer', 'worker')
      const spec = { replicas: 1, onLost: 'replace', nodes: ['n2'] }
      await s.deploy(n1, web('1', spec))
      Object.assign(n2.runtime, { fetchMs: 100_000, reportsProgress: true })
      await s.apply(n1, web('2', { ...spec, files: `sha256:${'a'.repeat(64)}` }))
      await s.pass(afterMs)
      n2.runtime.fetchMs = 10
      await s.apply(n1, web('3', { ...spec, files: `sha256:${'b'.repeat(64)}` }))
      await s.until(() => versions(s) === '3', 'the later update runs', 2000)
    }
  },

  async 'stages pause until promote, and a slot outside them keeps the previous spec'() {
    const [s, n1, , n3] = await four()
    const staged = { kind: 'system', replicas: undefined, update: { stages: ['ring=canary'], deadline: '5s' } }
    n3.crash()
    await s.pass(100)
    await s.deploy(n1, web('1', staged))
    await s.apply(n1, web('2', staged))
    n3.start()
    await s.pass(60_000)
    deepEqual([versions(s), (await s.conditions(n1, 'web')).Progressing], ['211', 'False Paused'])
    await s.change(n1, 'web', 'promote')
    await s.until(() => versions(s) === '222')
  },

  async 'an offline node neither blocks nor fails an update, and catches up when it returns'() {
    const [s, n1, n2] = await four()
    await s.deploy(n1, web('1'))
    const heal = s.split([n2])
    await s.pass(1000)
    await s.apply(n1, web('2', { update: { deadline: '5s' } }))
    await s.pass(60_000)
    deepEqual([versions(s), (await s.get(n1, 'web')).generation], ['122', 2])
    heal()
    await s.until(() => versions(s) === '222')
  },

  async 'an update and its deadline carry on after the owner restarts'() {
    const [s, n1] = await four()
    await s.deploy(n1, web('1'))
    const seen = extremes(s)
    await s.apply(n1, web('2'))
    await s.until(() => versions(s).includes('2'))
    await s.restart(n1)
    await s.until(() => versions(s) === '222')
    await s.pass(2000)
    await s.apply(n1, web('x', { command: ['missing'], update: { deadline: '20s' } }))
    await s.pass(15_000)
    await s.restart(n1)
    await s.until(() => versions(s) === '222', 'it is rolled back', 22_000)
    equal(seen()[0], 2)
  },

  async "an owner's downtime does not count against an update's deadline"() {
    const [s, n1] = await mesh('peer')
    await s.deploy(n1, web('1', { selector: undefined }))
    await s.apply(n1, web('2', { selector: undefined, update: { deadline: '10s' } }))
    await s.until(() => versions(s).includes('2'))
    n1.crash()
    await s.pass(60_000)
    n1.start()
    await s.pass(20_000)
    deepEqual([versions(s), (await s.get(n1, 'web')).generation], ['222', 2])
  },

  async 'a peer that once stood in during an update does not roll it back long afterwards'() {
    const [s, n1, , n3] = await mesh('peer', 'worker', 'peer')
    const style = { replicas: 2, onLost: 'replace', selector: 'name=n2', update: { deadline: '30s' } }
    await s.deploy(n1, web('1', style))
    await s.apply(n1, web('2', { ...style, ...checked }))
    await s.until(() => versions(s).includes('2'))
    const { env } = s.processes('web')[1].launch
    env.HEALTH = 'bad'
    n1.crash()
    await s.pass(8000)
    equal((await s.get(n3, 'web')).standIn, 'n3')
    await s.restart(n1)
    await s.pass(3000)
    env.HEALTH = 'good'
    await s.until(() => versions(s) === '22')
    await s.pass(60_000)
    // A stand-in that finds every slot healthy would end the old update anyway.
    env.HEALTH = 'bad'
    await s.pass(17_000)
    match(await s.message(n1, 'web'), /unhealthy|health check/)
    n1.crash()
    await s.pass(45_000)
    const { generation, epoch } = await s.get(n3, 'web')
    deepEqual([versions(s), generation, epoch], ['22', 2, 1])
  },

  async 'an offline node is no excuse for a slot that the update itself has emptied'() {
    const hooked = worker({ hooks: { beforePlace: { command: ['exit', '0', '1'] } } })
    const [s, n1, ...hosts] = await mesh('peer', hooked, hooked, hooked, 'worker')
    hosts[3].crash()
    await s.pass(100)
    await s.deploy(n1, web('1', { ports: { http: 80 } }))
    for (const { runtime } of hosts) runtime.hook = () => ['exit', '1', '1']
    const seen = extremes(s)
    await s.apply(n1, web('x', { ports: { http: 80 } }))
    await s.pass(60_000)
    equal(seen()[0], 2)
  },

  async 'a rollback goes to a spec that was ready, though it was changed again at once'() {
    const [s, n1] = await four()
    await s.deploy(n1, web('1'))
    await s.pass(2000)
    await s.apply(n1, web('2'))
    await s.until(() => versions(s) === '222')
    await s.pass(300)
    equal((await s.conditions(n1, 'web')).Progressing, 'False Reconciled')
    await s.apply(n1, web('x', { command: ['missing'], update: { deadline: '5s' } }))
    await s.pass(20_000)
    equal(versions(s), '222')
  },

  async 'a rollback goes to a spec that was ready on every node but one that had just gone away'() {
    const [s, n1, n2] = await four()
    await s.deploy(n1, web('1'))
    await s.pass(2000)
    const heal = s.split([n2])
    await s.pass(5000)
    await s.apply(n1, web('2'))
    await s.until(() => versions(s) === '122')
    await s.pass(300)
    match((await s.get(n1, 'web')).status.conditions[1].message, /is to be replaced once n2 answers/)
    await s.apply(n1, web('x', { command: ['missing'], update: { deadline: '5s' } }))
    heal()
    await s.pass(30_000)
    equal(versions(s), '222')
  },

  async 'a rollback passes over a spec that ran everywhere for a moment, and then crashed'() {
    const [s, n1] = await four()
    await s.deploy(n1, web('1', { replicas: 1 }))
    await s.pass(2000)
    await s.apply(n1, web('2', { replicas: 1, command: ['exit', '1', '200'] }))
    await s.pass(3000)
    await s.apply(n1, web('x', { replicas: 1, command: ['missing'], update: { deadline: '5s' } }))
    await s.pass(20_000)
    equal(versions(s), '1')
  },

  async 'a rollback keeps a change that needed no new copies'() {
    const [s, n1] = await four()
    await s.deploy(n1, web('1'))
    await s.deploy(n1, web('1', { prefer: 'ring' }))
    await s.apply(n1, web('x', { prefer: 'ring', command: ['missing'], update: { deadline: '5s' } }))
    await s.pass(10_000)
    const { generation, spec } = await s.get(n1, 'web')
    deepEqual([generation, spec.prefer], [4, 'ring'])
  },

  async "the owner's rollback keeps the spec's author, so a host that lists only that signer takes it"() {
    const [s, , , n3] = await mesh('peer', worker({ allow: { signers: ['n3'] } }), 'client')
    await s.deploy(n3, web('1'))
    await s.apply(n3, web('x', { command: ['missing'], update: { deadline: '5s' } }))
    await s.pass(15_000)
    const { author, changedBy } = await s.get(n3, 'web')
    deepEqual([versions(s), author?.node, changedBy?.node, changedBy?.change], ['111', 'n3', 'n1', 'rollback'])
  },

  async 'the owner signs no rollback to a previous spec that it could not read and check'() {
    const [s, n1, , n3] = await mesh('peer', 'worker', { role: 'client', scope: 'web' })
    await s.apply(n3, web('x', { command: ['missing'] }))
    const {
      versions: builder,
      writer,
      mesh: { records },
    } = n3.berth
    const { version } = builder.draft(specOf(web('x', { command: ['exit', '1', '1'], update: { deadline: '2s' } })), {})
    const spec = JSON.stringify({ ...specOf(web('x')), secrets: { KEY: 'root-key' }, replicas: -1 })
    await s.finish(
      writer.write((tx) => [
        records.sign(tx, { kind: 'workload', ...version, previous: { spec, restarts: 0 } }).sealed,
      ]),
    )
    await s.pass(20_000)
    deepEqual(
      [(await s.get(n1, 'web')).generation, (await s.conditions(n1, 'web')).Progressing],
      [2, 'False DeadlineExceeded'],
    )
  },

  async 'a drain that waits for a failing replica says that it is stuck, and on what'() {
    const [s, n1, , n3] = await four()
    await s.deploy(n1, web('1', checked))
    for (const { launch } of n3.runtime.running) launch.env.HEALTH = 'bad'
    await s.pass(20_000)
    await s.finish(n1.berth.maintenance.drain('n2', {}))
    const [holdUp] = (await drainState(s, n1, 'n2')).holdUps
    ok(holdUp.stuck)
    match(holdUp.message, /on n3 is not healthy/)
  },

  async 'scale, suspend, resume and restart do what they say'() {
    const [s, n1] = await four()
    await s.deploy(n1, web('1'))
    const counts = []
    for (const change of [
      { do: 'scale', replicas: 2 },
      { do: 'suspend' },
      { do: 'resume' },
      { do: 'restart' },
    ] as const) {
      await s.change(n1, 'web', change)
      await s.pass(5000)
      counts.push([s.running('web').length, s.starts('web').length])
    }
    deepEqual(counts, [
      [2, 3],
      [0, 3],
      [2, 5],
      [2, 7],
    ])
  },

  async 'a drain keeps to parallel, stops system instances last, and is done only when the replacements are ready'() {
    const [s, n1, , n3] = await mesh('peer', 'worker', 'worker')
    await s.deploy(n1, web('1', { prefer: 'name=n2', command: ['serve', '2000'] }))
    await s.deploy(n1, { name: 'agent', kind: 'system', selector: 'name=n2' })
    const seen = extremes(s)
    s.watch(
      () => s.running('agent').length === 0 && s.running('web').includes('n2') && s.fail('the agent stopped early'),
    )
    n3.runtime.startMs = 3000
    await s.finish(n1.berth.maintenance.drain('n2', {}))
    for (let looks = 0; !(await drainState(s, n1, 'n2')).done; looks++) {
      ok(looks < 600)
      await s.pass(50)
    }
    deepEqual([s.running('web'), s.running('agent'), seen()[0]], [['n3', 'n3', 'n3'], [], 2])
  },

  async 'a drain with no room elsewhere stops nothing, and names what is stuck'() {
    const [s, n1] = await mesh('peer', 'worker')
    await s.deploy(n1, web('1', { replicas: 1 }))
    await s.finish(n1.berth.maintenance.drain('n2', {}))
    await s.pass(30_000)
    const { done, holdUps } = await drainState(s, n1, 'n2')
    deepEqual(
      [done, holdUps.map(({ workload, stuck }) => [workload, stuck]), s.running('web')],
      [false, [['web', true]], ['n2']],
    )
    match(holdUps[0].message, /cannot be replaced although its node is being drained: no node will do/)
  },
}
