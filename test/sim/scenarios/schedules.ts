import { deepEqual, equal, match, ok, rejects } from 'node:assert/strict'
import { stateOf } from '../../../src/model/workload-state.ts'
import type { Machine } from '../machine.ts'
import { mesh, type Scenarios, type Stage } from '../stage.ts'

const hourMs = 3_600_000
const cron = (schedule: string, more = {}) => ({
  name: 'cron',
  kind: 'job',
  command: ['exit', '0', '10'],
  schedule,
  ...more,
})
const yearly = '0 3 1 6 *'

async function shown(s: Stage, on: Machine): Promise<string> {
  const { tone, word, message } = stateOf(await s.get(on, 'cron'))
  return `${tone} ${word}: ${message}`
}

export const schedules: Scenarios = {
  async 'a schedule is degraded while its latest finished run has failed'() {
    const [s, n1] = await mesh('peer')
    const { nextRuns } = await s.apply(n1, cron('*/10 * * * * *', { command: ['exit', '1', '3000'] }))
    await s.until(() => s.starts('cron').length === 1)
    await s.pass(4000)
    for (let looks = 0; looks < 15; looks++) {
      const { Ready, Degraded } = await s.conditions(n1, 'cron')
      deepEqual([Ready, Degraded], ['False RunFailed', 'True RunFailed'])
      await s.pass(900)
    }
    const { lastRun, nextRun } = (await s.get(n1, 'cron')).status.schedule
    deepEqual(
      [lastRun.succeeded, ...[lastRun.due, nextRun].map(Date.parse)],
      [false, ...nextRuns.slice(1).map(Date.parse)],
    )
    await s.apply(n1, cron('*/10 * * * * *'))
    await s.pass(11_000)
    match(await shown(s, n1), /^good Scheduled/)
  },

  async 'a schedule that is pinned to a forgotten node is degraded before it is due'() {
    const [s, n1, n2] = await mesh('peer', 'worker')
    await s.apply(n1, cron(yearly, { nodes: ['n2'] }))
    await s.pass(1000)
    match(await shown(s, n1), /^good Scheduled/)
    await s.forget(n1, n2)
    await s.pass(100)
    match(await shown(s, n1), /^bad NoMatch: .*pinned to n2, which was forgotten.*berth delete cron/)
  },

  async 'a schedule whose owner was 30 h ahead for a moment says so, and goes on when told to'() {
    for (const [overlap, verb] of [
      ['skip', 'resume'],
      ['allow', 'resume'],
      ['skip', 'restart'],
    ] as const) {
      const [s, n1, n2] = await mesh('peer', 'peer')
      await s.apply(n1, cron('*/10 * * * * *', { overlap, nodes: ['n2'] }))
      await s.pass(25_000)
      equal((await s.change(n2, 'cron', 'resume')).action, 'unchanged')
      n1.wallOffsetMs = 30 * hourMs
      await s.pass(12_000)
      n1.wallOffsetMs = 0
      await s.pass(15_000)
      match(await shown(s, n1), /^bad ClockSetBack: no run starts before .*berth resume cron$/)
      const before = s.starts('cron').length
      await s.change(n2, 'cron', verb)
      await s.pass(30_000)
      equal(s.starts('cron').length - before, verb === 'restart' ? 4 : 3)
      match(await shown(s, n1), /^good Scheduled/)
      // The host still has the results of the runs that came early, and they must not carry the next owner ahead.
      n1.destroy()
      await s.pass(40_000)
      ok(s.starts('cron').length - before >= 6)
      match(await shown(s, n2), /^good Scheduled/)
    }
  },

  async 'restart runs a schedule once now, also across a takeover'() {
    const [s, n1, n2, n3] = await mesh('peer', 'peer', 'worker')
    await s.apply(n1, cron(yearly, { nodes: ['n3'] }))
    s.lose('pull', 'answer')
    await s.change(n1, 'cron', 'restart')
    await s.until(() => s.starts('cron').length === 1, 'it runs', 1000)
    n1.destroy()
    await s.pass(60_000)
    deepEqual(s.starts('cron'), [n3.name])
    await s.change(n2, 'cron', 'restart')
    await s.pass(60_000)
    equal(s.starts('cron').length, 2)
  },

  async "restart runs a schedule now whatever the asker's clock says"() {
    const [s, n1, n2] = await mesh('peer', 'client')
    await s.apply(n1, cron(yearly))
    for (const [at, hours] of [0, -30, 30].entries()) {
      n2.wallOffsetMs = hours * hourMs
      await s.change(n2, 'cron', 'restart')
      await s.pass(2000)
      equal(s.starts('cron').length, at + 1)
    }
  },

  async 'a schedule that no node could ever hold is degraded, and one that waits for room is not'() {
    const [s, n1] = await mesh('peer')
    await s.deploy(n1, { name: 'plug', exclusive: true })
    await s.apply(n1, cron(yearly, { resources: { cpu: 1 } }))
    match(await shown(s, n1), /^good Scheduled/)
    await s.apply(n1, cron(yearly, { resources: { cpu: 999 } }))
    match(await shown(s, n1), /^bad NotAvailable: the next run: it can never fit/)
  },

  async 'restart of a schedule keeps to its overlap'() {
    for (const overlap of ['skip', 'allow']) {
      const [s, n1] = await mesh('peer')
      await s.apply(n1, cron(yearly, { overlap, command: ['exit', '0', '5000'] }))
      await s.change(n1, 'cron', 'restart')
      await s.pass(1000)
      const { warnings } = await s.change(n1, 'cron', 'restart')
      await s.pass(1000)
      deepEqual([s.running('cron').length, warnings.length], overlap === 'skip' ? [1, 1] : [2, 0])
      equal((await s.conditions(n1, 'cron')).Progressing.split(' ')[0], 'True')
      await s.pass(15_000)
      deepEqual([s.starts('cron').length, (await s.conditions(n1, 'cron')).Progressing], [2, 'False Reconciled'])
    }
  },

  async 'restart of a schedule is refused while a peer would ignore it'() {
    const [s, n1, n2] = await mesh('peer', 'peer')
    await s.apply(n1, cron(yearly))
    const { directory } = n1.berth.mesh
    const factsOf = directory.facts.bind(directory)
    directory.facts = (node) => (node === n2.identity.id ? { ...factsOf(node), features: undefined } : factsOf(node))
    await rejects(s.change(n1, 'cron', 'restart'), /running cron now needs a later release of Berth on n2\./)
  },

  async 'a later owner learns from the hosts by which offset the last run was due'() {
    const [s, n1, n2] = await mesh('peer', 'peer', 'worker')
    const { uid } = await s.apply(n1, cron('*/30 * * * * *', { timezone: 'Asia/Tokyo', nodes: ['n3'] }))
    s.split([n1], [n2])
    s.lose('pull', 'answer')
    s.lose('offer', 'request')
    await s.until(() => s.starts('cron').length === 1, 'it runs', 31_000)
    const { zone } = n1.berth.results.decided(uid)
    deepEqual([zone?.offsetMs, n2.berth.results.decided(uid).zone], [9 * hourMs, undefined])
    n1.destroy()
    await s.until(() => n2.berth.results.decided(uid).through > 0, 'n2 takes over', 20_000)
    deepEqual(n2.berth.results.decided(uid).zone, zone)
  },

  async 'an ambiguous time zone is refused, and a line that cron reads otherwise gets a warning'() {
    const [s, n1] = await mesh('peer')
    await rejects(s.apply(n1, cron(yearly, { timezone: 'BST' })), /ambiguous.*Asia\/Dhaka.*such as Europe\/London/)
    const { warnings, nextRuns } = await s.apply(n1, cron('0 0 1-7 * */7', { timezone: 'Asia/Kolkata' }))
    match(warnings.join(), /where cron needs both. For both, write "0 0 1-7 \* \+\*\/7"/)
    match(nextRuns.join(), /^(\d{4}-\d\d-\d\dT00:00:00\+05:30,?){3}$/)
  },
}
