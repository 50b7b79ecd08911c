import { deepEqual, equal, match, ok, rejects } from 'node:assert/strict'
import { endOf, slotFraction, stateOf } from '../../../src/model/workload-state.ts'
import type { Machine } from '../machine.ts'
import { mesh, type Scenarios, type Stage, worker } from '../stage.ts'

const web = (V: string, more = {}) => ({ name: 'web', env: { V }, ...more })
const job = (command: string[], more = {}) => ({ name: 'job', kind: 'job', command, ...more })
const versions = (s: Stage) => s.processes('web').map(({ launch }) => launch.env.V)

/** What `get` and the dashboard show, and what the metrics of its owner list. */
async function shown(s: Stage, on: Machine, name: string) {
  const view = await s.get(on, name)
  const { tone, word, message } = stateOf(view)
  const listed = on.berth.controller?.statuses.degraded.get(view.uid) !== undefined
  equal(listed, tone === 'bad', `the metrics disagree with "${word}: ${message}"`)
  return { view, line: `${tone} ${word} ${slotFraction(view)}`, message }
}

export const status: Scenarios = {
  async 'a service that crashes every 8 s is degraded all the time, and one crash is forgiven'() {
    const [s, n1] = await mesh('peer')
    await s.apply(n1, web('1', { command: ['exit', '3', '8000'] }))
    await s.pass(12_000)
    equal((await shown(s, n1, 'web')).line, 'good Ready 1/1')
    await s.pass(8000)
    for (let looks = 0; looks < 60; looks++) {
      const { line, message } = await shown(s, n1, 'web')
      match(`${line}: ${message}`, /^bad Restarting .*exited with code 3/)
      match(message, /\d+ restarts/)
      await s.pass(1700)
    }
    await s.apply(n1, web('2'))
    await s.pass(3000)
    equal((await shown(s, n1, 'web')).line, 'good Ready 1/1')
  },

  async 'a service that never becomes healthy is degraded'() {
    const [s, n1] = await mesh('peer')
    await s.apply(n1, { name: 'web', env: { HEALTH: 'bad' }, ports: { http: 'auto' }, health: { tcp: true } })
    await s.pass(14_000)
    equal((await shown(s, n1, 'web')).line, 'busy Placing 0/1')
    await s.pass(2000)
    equal((await shown(s, n1, 'web')).line, 'bad Unhealthy 0/1')
  },

  async 'an image that cannot be pulled stays trouble while it is tried again, in an update too'() {
    for (const update of [false, true]) {
      const [s, n1] = await mesh('peer', 'worker', 'worker')
      if (update) await s.deploy(n1, web('1'))
      for (const { runtime } of s.machines) Object.assign(runtime, { fetchFails: true, fetchMs: 3000 })
      await s.apply(n1, web('2', { image: 'app' }))
      await s.pass(4000)
      for (let looks = 0; looks < 40; looks++) {
        equal((await s.conditions(n1, 'web')).Degraded, 'True FetchFailed')
        await s.pass(700)
      }
      for (const { runtime } of s.machines) runtime.fetchFails = false
      await s.until(() => versions(s).join() === '2', 'it runs', 120_000)
      await s.pass(2000)
      equal((await shown(s, n1, 'web')).line, 'good Ready 1/1')
    }
  },

  async 'an update that starts first says which copy is still to stop'() {
    const [s, n1] = await mesh('peer')
    const spec = { onLost: 'replace', update: { order: 'start-first' }, command: ['stubborn'], stopGrace: '10s' }
    await s.deploy(n1, web('1', spec))
    await s.apply(n1, web('2', spec))
    await s.pass(5000)
    equal((await shown(s, n1, 'web')).message, 'slot 0 still has another copy on n1, which will be stopped')
  },

  async 'healthy slots are counted by generation'() {
    const [s, n1] = await mesh('peer')
    await s.deploy(n1, web('1', { replicas: 2 }))
    await s.change(n1, 'web', { do: 'scale', replicas: 3 })
    await s.pass(3000)
    await s.apply(n1, web('2', { replicas: 3, command: ['missing'] }))
    await s.pass(5000)
    const { view, line } = await shown(s, n1, 'web')
    const generations = [
      { generation: 3, healthy: 0 },
      { generation: 2, healthy: 2 },
    ]
    deepEqual([view.status.generations, line], [generations, 'bad Restarting 0/3 (+2 old)'])
  },

  async 'a job that is changed after it ran does not claim the old result'() {
    for (const code of ['0', '1']) {
      const [s, n1, n2] = await mesh('peer', 'peer')
      await s.apply(n1, job(['exit', code, '10']))
      await s.pass(2000)
      await s.apply(n1, job(['exit', '0', '20']))
      await s.pass(2000)
      const { view, line, message } = await shown(s, n1, 'job')
      match(`${line}: ${message}`, /^bad NotRun .*generation 2 was not run.*as generation 1.*berth restart job$/)
      const { Complete, Failed } = await s.conditions(n2, 'job')
      deepEqual([Complete, Failed, endOf(view)?.reason], ['False', 'True NotRun', 'NotRun'])
      s.invariants.restarts.set(view.uid, 1)
      await s.change(n1, 'job', 'restart')
      await s.pass(2000)
      equal((await shown(s, n1, 'job')).line, 'idle Complete 1/1')
      await s.apply(n1, job(['exit', '0', '20'], { keepFor: '1h' }))
      await s.pass(1000)
      equal((await shown(s, n1, 'job')).message, '1 of 1 succeeded, in generation 3')
    }
  },

  async 'a job with one failed slot is running until its last slot ends'() {
    const [s, n1] = await mesh('peer')
    await s.apply(n1, job(['exit', '0', '5000'], { replicas: 6, resources: { memory: '1Gi' } }))
    await s.pass(1000)
    equal((await shown(s, n1, 'job')).line, 'busy Running 0/6')
    n1.runtime.exit([...n1.runtime.running][0], { reason: 'Exited', code: 1 })
    await s.pass(1000)
    const { line, message } = await shown(s, n1, 'job')
    deepEqual([line, (await s.conditions(n1, 'job')).Failed], ['bad Running 0/6 (1 failed)', 'False'])
    match(message, /\(1 of 6 failed\)$/)
    await s.pass(30_000)
    equal((await shown(s, n1, 'job')).line, 'bad Failed 5/6')
  },

  async 'a spread that is not met is said, and with max it is never broken'() {
    const [s, n1, , n3] = await mesh('peer', 'worker', 'worker')
    const { warnings } = await s.apply(n1, web('1', { replicas: 4, spread: 'name' }))
    match(warnings.join(), /"spread" cannot be met: it has 4 replicas and its nodes have 3 values of "name"/)
    await s.pass(3000)
    const { view, line } = await shown(s, n1, 'web')
    match(`${line}: ${view.status.notes}`, /^good Ready 4\/4: "spread" is not met: 2 copies share name=n\d/)
    deepEqual((await s.finish(n1.berth.queries.explain('web'))).notes, view.status.notes)

    const hard = { spread: { by: 'name', max: 1 }, onLost: 'replace', lostAfter: '2s' }
    await s.apply(n1, { name: 'hard', replicas: 4, ...hard })
    s.watch(() => equal(new Set(s.running('hard')).size, s.running('hard').length))
    await s.pass(3000)
    equal((await shown(s, n1, 'hard')).line, 'bad SpreadLimit 3/4')
    await s.apply(n1, { name: 'hard', replicas: 3, ...hard, env: { V: '2' } })
    await s.pass(20_000)
    equal((await shown(s, n1, 'hard')).line, 'good Ready 3/3')
    n3.destroy()
    await s.pass(20_000)
    equal((await shown(s, n1, 'hard')).line, 'bad SpreadLimit 2/3')
  },

  async 'an update under spread.max goes on while a slot has no place, and never breaks the rule'() {
    for (const lost of [1, 2, 3]) {
      const [s, n1, ...hosts] = await mesh('peer', 'worker', 'worker', 'worker')
      const spec = {
        replicas: 3,
        selector: 'name!=n1',
        spread: { by: 'name', max: 1 },
        onLost: 'replace',
        lostAfter: '2s',
      }
      await s.deploy(n1, web('1', { ...spec, command: ['serve', '500'] }))
      s.watch(() => equal(new Set(s.running('web')).size, s.running('web').length))
      hosts[lost - 1].destroy()
      await s.pass(5000)
      await s.apply(n1, web('2', spec))
      await s.until(() => versions(s).join() === '2,2', 'both are updated', 20_000)
    }
  },

  async 'a spread that a failure has spoilt is said, and a max that is added mends it'() {
    const [s, n1, , n3] = await mesh('peer', 'worker', 'worker')
    const spec = web('1', { replicas: 3, onLost: 'replace', lostAfter: '2s' })
    await s.deploy(n1, { ...spec, spread: 'name' })
    const heal = s.split([n3])
    await s.pass(10_000)
    heal()
    await s.pass(10_000)
    match(String((await s.get(n1, 'web')).status.notes), /2 copies share name=n/)
    await s.apply(n1, { ...spec, spread: { by: 'name', max: 1 } })
    await s.pass(10_000)
    deepEqual([s.running('web'), (await s.get(n1, 'web')).status.notes], [['n1', 'n2', 'n3'], undefined])
  },

  async 'a pause shows although a host is offline, and that host catches up with the stages that have passed'() {
    const ring = (name: string) => worker({ labels: { ring: name } })
    const [s, n1, , n3] = await mesh('peer', ring('a'), ring('a'), ring('b'))
    const staged = { kind: 'system', update: { stages: ['ring=a', 'ring=b'] } }
    await s.apply(n1, web('1', staged))
    await s.pass(5000)
    const heal = s.split([n3])
    await s.pass(15_000)
    await s.apply(n1, web('2', staged))
    await s.pass(10_000)
    const { line, message } = await shown(s, n1, 'web')
    equal(`${line}: ${message}`, 'bad Paused 1/4 (+2 old): stage 1 is done. Offline: n3. To go on: berth promote web')
    await s.change(n1, 'web', 'promote')
    await s.pass(10_000)
    heal()
    await s.pass(15_000)
    deepEqual([versions(s), (await shown(s, n1, 'web')).line], [['1', '2', '2', '2'], 'warn Paused 3/4 (+1 old)'])
  },

  async 'promote is refused for a stage in which nothing runs the new spec'() {
    const [s, n1] = await mesh('peer', worker({ labels: { ring: 'a' } }))
    const staged = { kind: 'system', update: { stages: ['ring=a', 'ring=nowhere'] } }
    await s.apply(n1, web('1', staged))
    await s.pass(5000)
    await s.apply(n1, web('2', staged))
    await s.pass(5000)
    await s.change(n1, 'web', 'promote')
    await s.pass(5000)
    await rejects(s.change(n1, 'web', 'promote'), /has not passed stage 2: no node of it runs.*promote web --force/)
    await s.change(n1, 'web', { do: 'promote', force: true })
    await s.until(() => versions(s).join() === '2,2')
  },

  async 'a pinned service on a draining node is ready, and the drain is stuck'() {
    const [s, n1] = await mesh('peer', 'worker')
    await s.deploy(n1, web('1', { nodes: ['n2'] }))
    await s.finish(n1.berth.maintenance.drain('n2', {}))
    await s.pass(5000)
    const { view, line } = await shown(s, n1, 'web')
    const { holdUps } = await s.finish(n1.berth.maintenance.drainState('n2'))
    deepEqual([line, holdUps.map(({ stuck }) => stuck)], ['good Ready 1/1', [true]])
    match(String(view.status.notes), /cannot be replaced although its node is being drained/)
  },

  async 'restart says that a suspended workload stays so'() {
    const [s, n1] = await mesh('peer')
    await s.deploy(n1, web('1'))
    await s.change(n1, 'web', 'suspend')
    ok((await s.change(n1, 'web', 'restart')).warnings.join().includes('stays suspended'))
  },
}
