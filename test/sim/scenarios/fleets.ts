import { deepEqual, equal, match, rejects } from 'node:assert/strict'
import { mesh, type Scenarios, type Stage } from '../stage.ts'

const agent = (V: string, update: object = {}) => ({
  name: 'agent',
  kind: 'system',
  selector: 'name!=n1',
  lostAfter: '2s',
  env: { V },
  update: { deadline: '10s', ...update },
})

/** Four boxes that run version 1. */
async function fleet() {
  const made = await mesh('peer', 'worker', 'worker', 'worker', 'worker')
  await made[0].deploy(made[1], agent('1'))
  return made
}

const on = (s: Stage, V: string) =>
  s.processes('agent').flatMap(({ machine, launch }) => (launch.env.V === V ? machine : []))

/** Every later version crashes there at once. */
function breakBoxes(s: Stage, ...names: string[]): void {
  for (const { name, runtime } of s.machines) {
    if (names.includes(name)) runtime.program = ({ env }) => (env.V === '1' ? undefined : ['exit', '1', '200'])
  }
}

export const fleets: Scenarios = {
  async 'a workload that lists a forgotten node can be updated, also with a field that needs upgraded nodes'() {
    const [s, n1, n2] = await mesh('peer', 'worker', 'worker')
    const web = { name: 'web', nodes: ['n2', 'n3'] }
    await s.deploy(n1, web)
    n2.destroy()
    await s.pass(15_000)
    await s.forget(n1, n2)
    await s.apply(n1, { ...web, replicas: 2, update: { parallel: '50%' } })
    await s.pass(10_000)
    deepEqual(s.running('web'), ['n3', 'n3'])
    await rejects(s.apply(n1, { ...web, name: 'api' }), { code: 'not-found', message: /in "nodes"/ })
  },

  async 'percentages and maxFailures are refused while a host would not know them'() {
    const [s, n1, n2] = await mesh('peer', 'worker')
    const { directory, messageSigner, id } = n2.berth.mesh
    const { records } = n1.berth.mesh
    const card = { kind: 'card', seq: 99, facts: { ...directory.facts(id), features: [] } }
    records.merge(records.open(messageSigner.sign('record', card)), false)
    for (const update of [{ parallel: '10%' }, { stages: ['10%'] }, { maxFailures: 0 }])
      await rejects(s.apply(n1, agent('1', update)), /needs a later release of Berth on n2/)
  },

  async 'a stage of 50% takes online nodes, and none more when those go offline'() {
    const [s, n1, n2, ...others] = await fleet()
    const heal = s.split([n2])
    await s.pass(8000)
    await s.apply(n1, agent('2', { stages: ['50%'], parallel: '100%' }))
    await s.pass(4000)
    const first = on(s, '2')
    const { stage, coverage } = (await s.get(n1, 'agent')).status
    deepEqual([first.length, stage?.updated, coverage?.offline?.names], [2, 2, ['n2']])
    heal()
    const healAgain = s.split(others.filter(({ name }) => first.includes(name)))
    await s.pass(20_000)
    deepEqual(on(s, '2'), first)
    healAgain()
    await s.linked()
    await s.pass(2000)
    await s.change(n1, 'agent', 'promote')
    await s.until(() => on(s, '2').length === 4)
  },

  async 'a percentage in parallel is rounded down, to no less than one'() {
    const [s, n1] = await fleet()
    let fewest = 4
    s.watch(() => {
      fewest = Math.min(fewest, s.running('agent').length)
    })
    for (const [parallel, down] of Object.entries({ '1%': 1, '74%': 2 })) {
      await s.apply(n1, agent(parallel, { parallel }))
      await s.until(() => on(s, parallel).length === 4)
      await s.pass(1500)
      equal(fewest, 4 - down)
    }
  },

  async 'an update passes as many bad nodes as maxFailures, and stays degraded'() {
    const [s, n1] = await fleet()
    breakBoxes(s, 'n2', 'n4')
    await s.apply(n1, agent('2', { maxFailures: '50%' }))
    await s.pass(30_000)
    const { generation, status } = await s.get(n1, 'agent')
    const { done, pending, failed } = status.coverage ?? {}
    deepEqual([generation, on(s, '1'), done, pending, failed?.names], [2, [], 2, 0, ['n2', 'n4']])
    equal((await s.conditions(n1, 'agent')).Degraded, 'True Restarting')
  },

  async 'one more halts it, and it is rolled back'() {
    const [s, n1] = await fleet()
    breakBoxes(s, 'n2', 'n3', 'n4', 'n5')
    await s.apply(n1, agent('2', { maxFailures: 1 }))
    await s.pass(9000)
    equal(on(s, '1').length, 2)
    await s.until(() => on(s, '1').length === 4)
    match(String((await s.get(n1, 'agent')).rolledBack), /no progress within 10s/)
  },

  async 'too many failures halt it although parallel has room'() {
    const [s, n1] = await fleet()
    let broken: string | undefined
    for (const { name, runtime } of s.machines) {
      runtime.program = ({ env }) => {
        broken ??= name
        return name === broken && env.V === '2' ? ['missing'] : undefined
      }
    }
    await s.apply(n1, agent('2', { parallel: 2, maxFailures: 0 }))
    await s.pass(9000)
    deepEqual([on(s, '1').length, on(s, '2').length], [2, 1])
  },

  async 'a first stage that fails everywhere is rolled back, whatever maxFailures allows'() {
    const [s, n1] = await fleet()
    breakBoxes(s, 'n2')
    await s.apply(n1, agent('2', { stages: ['name=n2'], maxFailures: 3 }))
    await s.pass(15_000)
    deepEqual([on(s, '1').length, (await s.get(n1, 'agent')).generation], [4, 3])
  },

  async 'a node that cannot fetch the new spec is passed, and keeps the old'() {
    const [s, n1, n2] = await fleet()
    n2.runtime.fetchFails = true
    await s.apply(n1, { ...agent('2', { maxFailures: 1 }), image: 'app' })
    await s.pass(30_000)
    const { generation, status } = await s.get(n1, 'agent')
    deepEqual([generation, on(s, '1'), status.coverage?.failed?.names], [2, ['n2'], ['n2']])
  },
}
