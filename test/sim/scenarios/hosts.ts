import { deepEqual, equal, match, ok } from 'node:assert/strict'
import { taskFailures } from '../../../src/util/environment.ts'
import { BerthError } from '../../../src/util/errors.ts'
import type { Machine } from '../machine.ts'
import { mesh, type Scenarios, worker } from '../stage.ts'
import { specOf } from '../world.ts'

const web = { name: 'web', selector: 'name=n2' }
const job = { ...web, name: 'job', kind: 'job', command: ['exit', '0', '5000'] }
const hook = (code: number, ms: number, onFailure = 'warn') => ({
  command: ['exit', String(code), String(ms)],
  onFailure,
})

/** n1 cordons the worker n3 and admits n4, and is lost before n2 hears of either. */
async function cordonThatOnlyItsHostKnows() {
  const [s, n1, n2, n3] = await mesh('peer', 'peer', 'worker')
  s.network.meddlers.add((from, to) => (from !== 'n3' && to === 'n2' ? [] : undefined))
  await s.finish(n1.berth.maintenance.cordon('n3', {}))
  const n4 = s.add('n4', { role: 'worker' })
  await s.join(n4, n1)
  await s.pass(2000)
  n4.destroy()
  n1.destroy()
  await s.pass(15_000)
  const isCordoned = ({ berth }: Machine) => berth.mesh.directory.settings(n3.identity.id).cordoned
  deepEqual([n2, n3].map(isCordoned), [false, true])
  const knowsN4 = ({ berth }: Machine) => berth.mesh.roster.known(n4.identity.id) !== undefined
  deepEqual([n2, n3].map(knowsN4), [false, true])
  return { s, n1, n2, n3, isCordoned, knowsN4 }
}

export const hosts: Scenarios = {
  async 'a cordon that only its host and a lost peer knew can be ended'() {
    const { s, n2, n3, isCordoned } = await cordonThatOnlyItsHostKnows()
    await s.finish(n2.berth.maintenance.uncordon('n3', {}))
    await s.pass(3000)
    deepEqual([n2, n3].map(isCordoned), [false, false])
  },

  async 'a cordon that only its host and a lost peer knew is learnt of before that peer is forgotten'() {
    const { s, n1, n2, n3, isCordoned, knowsN4 } = await cordonThatOnlyItsHostKnows()
    await s.forget(n2, n1)
    deepEqual([n2, n3].map(isCordoned), [true, true])
    equal(knowsN4(n2), false)
  },

  async 'a job whose start was lost to a power cut is Unknown, and does not run again'() {
    for (let cut = 0; cut < 4; cut++) {
      const [s, n1, n2] = await mesh('peer', 'worker')
      for (let spin = 0; spin < cut; spin++) s.dice.word()
      await s.apply(n1, job)
      await s.until(() => s.running('job').length > 0)
      n2.powerOff()
      await s.restart(n2)
      await s.pass(30_000)
      deepEqual([s.starts('job'), (await s.conditions(n1, 'job')).Failed], [['n2'], 'True Unknown'])
    }
  },

  async 'a job that ends while its daemon is down keeps its exit code'() {
    const [s, n1, n2] = await mesh('peer', 'worker')
    await s.deploy(n1, job)
    n2.crash()
    await s.pass(10_000)
    n2.start()
    await s.logs(n1, 'decision.ended')
    equal((await s.conditions(n1, 'job')).Complete, 'True Completed')
  },

  async 'a job is tried as often as it allows, and only restart grants more'() {
    const [s, n1] = await mesh('peer', 'worker')
    const failing = { ...job, command: ['exit', '1', '1'], retries: 2 }
    await s.apply(n1, failing)
    await s.pass(10_000)
    await s.apply(n1, { ...failing, retries: 5 })
    await s.pass(10_000)
    equal(s.starts('job').length, 3)
    await s.apply(n1, failing)
    s.invariants.restarts.set((await s.change(n1, 'job', 'restart')).uid, 1)
    await s.pass(10_000)
    equal(s.starts('job').length, 6)
  },

  async 'a rollback of a restarted job does not make it run for ever'() {
    const [s, n1] = await mesh('peer', 'worker')
    await s.apply(n1, { ...job, retries: 1 })
    await s.logs(n1, 'decision.ended')
    s.invariants.restarts.set((await s.change(n1, 'job', 'restart')).uid, 1)
    await s.pass(1000)
    await s.change(n1, 'job', 'rollback')
    await s.pass(30_000)
    deepEqual([s.starts('job').length, (await s.conditions(n1, 'job')).Complete], [2, 'True Completed'])
  },

  async 'after a reboot a host waits 10 s for a peer, and then restarts its services by itself'() {
    const [s, n1, n2] = await mesh('peer', 'worker')
    await s.deploy(n1, web)
    n1.crash()
    n2.powerOff()
    n2.start()
    await s.pass(9500)
    deepEqual(s.running('web'), [])
    await s.pass(1000)
    deepEqual(s.running('web'), ['n2'])
  },

  async 'a rebooted host does not restart what was deleted meanwhile'() {
    const [s, n1, n2] = await mesh('peer', 'worker')
    await s.deploy(n1, web)
    n2.powerOff()
    await s.delete(n1, 'web')
    n2.start()
    await s.until(() => !s.exists(n1, 'web'))
    deepEqual(s.starts('web'), ['n2'])
  },

  async 'a crash loop backs off, and its entries stay few'() {
    const [s, n1, n2] = await mesh('peer', 'worker')
    await s.apply(n1, { ...web, command: ['exit', '1', '1'] })
    await s.pass(600_000)
    const starts = s.starts('web').length
    ok(starts > 17 && starts < 30, `${starts} starts in ten minutes`)
    equal(s.entries(n2, 'instance.started').length, 10)
  },

  async 'an idle mesh writes nothing'() {
    const [s, n1] = await mesh('peer', 'worker', 'peer', 'client')
    await s.deploy(n1, web)
    await s.apply(n1, job)
    await s.apply(n1, { name: 'nowhere', selector: 'gpu' })
    await s.pass(60_000)
    const writes = () => s.machines.map(({ disk }) => disk.writes)
    const before = writes()
    await s.pass(200_000)
    deepEqual(writes(), before)
  },

  async 'steps of the wall clock affect no message, lease or time-out'() {
    const [s, n1, n2, n3, n4] = await mesh('peer', 'worker', 'peer', 'peer')
    await s.deploy(n1, { ...web, onLost: 'fence' })
    await s.apply(n1, { ...job, keepFor: '5m' })
    await s.logs(n1, 'decision.ended')
    Object.assign(n2, { wallOffsetMs: 5 * 3_600_000 })
    Object.assign(n1, { wallOffsetMs: -Date.UTC(2030, 0, 1) })
    Object.assign(n4, { wallOffsetMs: -3_600_000 })
    await s.deploy(n3, { ...web, name: 'other' })
    await s.pass(60_000)
    deepEqual([s.starts('web'), s.running('web'), s.entries(n2, 'instance.collected')], [['n2'], ['n2'], []])
  },

  async 'output and results go with their workload though the owner and the host each crash as they store its end'() {
    const [s, n1, n2] = await mesh('peer', 'worker')
    await s.deploy(n1, job)
    await s.logs(n1, 'decision.ended')
    await s.pass(5000)
    for (const machine of [n1, n2]) {
      const { onSynced } = machine.disk
      machine.disk.onSynced = (changes) => {
        onSynced?.(changes)
        if (!changes.some(([key]) => key.startsWith('record/tombstone/'))) return
        machine.disk.onSynced = onSynced
        machine.crash()
      }
    }
    void n1.berth.changes.delete('job', { force: true })
    for (const machine of [n1, n2]) {
      await s.until(() => !machine.up)
      await s.restart(machine)
    }
    await s.logs(n2, 'instance.collected')
    deepEqual(await s.finish(n1.berth.mesh.records.scan('result')), [])
  },

  async 'output is kept until the owner has the result, and then for keepFor'() {
    const [s, n1, n2] = await mesh('peer', 'worker')
    await s.deploy(n1, { ...job, keepFor: '30s' })
    n1.crash()
    await s.pass(120_000)
    n1.start()
    await s.logs(n1, 'decision.ended')
    await s.pass(29_000)
    deepEqual(s.entries(n2, 'instance.collected'), [])
    await s.pass(8000)
    equal(s.entries(n2, 'instance.collected').length, 1)
    await s.restart(n1)
    await s.pass(60_000)
    deepEqual([s.starts('job'), (await s.finish(n1.berth.queries.instances('job')))[0].exitCode], [['n2'], 0])
  },

  async 'a working folder that cannot be removed holds up no other, is reported, and is tried again'() {
    const [s, n1, n2] = await mesh('peer', 'worker')
    const collected = () => s.entries(n2, 'instance.collected').map(({ workload }) => workload)
    const failing = () =>
      taskFailures(n2.berth.env)
        .failing()
        .map(({ task, message }) => `${task}: ${message}`)
    await s.deploy(n1, { ...job, name: 'stuck', keepFor: '30s' })
    n2.runtime.unremovable.add(s.processes('stuck')[0].launch.id)
    await s.deploy(n1, { ...job, name: 'later', keepFor: '40s' })
    await s.pass(180_000)
    deepEqual([collected(), failing()], [['later'], ['removing a working folder: permission denied']])
    n2.runtime.unremovable.clear()
    await s.pass(61_000)
    deepEqual([collected(), failing()], [['later', 'stuck'], []])
  },

  async 'a health check that cannot be set up says so, and goes on once it can'() {
    let broken = false
    const tunnel = async () => {
      if (broken) throw new BerthError('port-taken', 'the port is taken')
      return {}
    }
    const [s, n1, n2] = await mesh('peer', { role: 'worker', variableProviders: [tunnel] })
    await s.deploy(n1, { ...web, health: { command: ['check'], every: '1s' } })
    broken = true
    await s.restart(n2)
    await s.pass(10_000)
    match(await s.message(n1, 'web'), /not healthy: its health check cannot be run: the port is taken/)
    broken = false
    await s.pass(5000)
    deepEqual([(await s.conditions(n1, 'web')).Ready, s.starts('web')], ['True Healthy', ['n2']])
  },

  async 'a full disk stops new work, keeps what runs, and recovers by itself'() {
    const [s, n1] = await mesh('peer')
    await s.deploy(n1, { name: 'web' })
    n1.disk.full = true
    const codes = []
    for (const name of ['first', 'second']) codes.push(await s.apply(n1, { name }).catch((error) => error.code))
    await s.pass(20_000)
    deepEqual([codes, s.processes().length], [['outcome-unknown', 'disk-failing'], 1])
    match((await s.finish(n1.berth.queries.nodes()))[0].reason, /disk is full/)
    n1.disk.full = false
    await s.pass(10_000)
    deepEqual([s.starts('web'), s.running('first'), s.exists(n1, 'second')], [['n1'], ['n1'], false])
  },

  async 'a start that the disk prevents spends no try, and waits for room or goes elsewhere'() {
    const [s, n1, n2, n3] = await mesh('peer', 'worker', 'worker')
    n2.runtime.full = true
    await s.apply(n1, { ...job, name: 'moves', selector: 'name in (n2, n3)', prefer: 'name=n2' })
    await s.apply(n1, { ...job, name: 'waits', selector: 'name=n2' })
    await s.pass(20_000)
    deepEqual(
      [s.starts('moves'), s.starts('waits'), (await s.conditions(n1, 'waits')).Failed],
      [[n3.name], [], 'False'],
    )
    match(await s.message(n1, 'waits'), /no space left/)
    ok(s.entries(n2, 'place.refused', 'waits').length < 8)
    n2.runtime.full = false
    await s.until(() => s.starts('waits').length === 1, 'it starts')
  },

  async 'two controllers that compete for one host never overcommit it'() {
    const [s, n1, n2, n3] = await mesh('peer', worker({ devices: { gpu: [{ id: 'a' }, { id: 'b' }] } }), 'peer')
    const hungry = { ...job, replicas: 2, resources: { gpu: 1, memory: '2Gi' } }
    await s.finish(
      Promise.all([n1, n3].map((on) => on.berth.changes.apply([specOf({ ...hungry, name: `by-${on.name}` })], {}))),
    )
    await s.pass(15_000)
    deepEqual(
      [s.starts('by-n1').length, s.starts('by-n3').length, s.entries(n2, 'place.refused')[0].reason],
      [2, 2, 'NotAvailable'],
    )
  },

  async 'a node is never ready between an instance and its afterUnload, across a reboot too'() {
    const [s, n1, n2] = await mesh('peer', worker({ hooks: { afterUnload: hook(0, 4000) } }))
    await s.apply(n1, { ...job, exclusive: true, replicas: 2 })
    await s.logs(n2, 'instance.exited')
    await s.pass(1000)
    deepEqual(
      await s.conditions(n1, 'job').then(({ Ready, Progressing, Degraded }) => [Ready, Progressing, Degraded]),
      ['False NotReady', 'True NotReady', 'False'],
    )
    n2.powerOff()
    n2.start()
    await s.until(() => s.starts('job').length === 2)
    deepEqual(
      s.entries(n2, 'hook.finished').map(({ exitCode }) => exitCode),
      [0],
    )
  },

  async 'a place that races a hook is refused'() {
    const [s, n1, n2] = await mesh('peer', worker({ hooks: { beforePlace: hook(0, 2000) } }))
    await s.deploy(n1, { ...web, replicas: 2 })
    equal(s.entries(n2, 'place.refused')[0]?.reason, 'NotReady')
  },

  async 'a halt outlasts a restart, and ends with node ready'() {
    const [s, n1, n2] = await mesh('peer', worker({ hooks: { afterUnload: hook(1, 10, 'halt') } }))
    await s.apply(n1, job)
    await s.logs(n2, 'hook.finished')
    await s.restart(n2)
    await s.apply(n1, web)
    await s.pass(20_000)
    const { online, ready, reason } = (await s.finish(n1.berth.queries.nodes()))[1]
    deepEqual([online, ready, s.starts('web')], [true, false, []])
    match(reason, /halted: afterUnload for job exited with code 1.*berth node ready n2/)
    await s.finish(n1.berth.maintenance.ready('n2', {}))
    await s.until(() => s.running('web').length > 0, 'it is placed', 1000)
  },
}
