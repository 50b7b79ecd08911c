import { deepEqual, equal, match, ok, rejects } from 'node:assert/strict'
import { describeEntry } from '../../../src/audit/describe.ts'
import { describeSlots, endOf } from '../../../src/model/workload-state.ts'
import type { Change } from '../../../src/requests/changes/changes.ts'
import { meddleWith } from '../frames.ts'
import type { Machine } from '../machine.ts'
import { mesh, type Scenarios, type Stage } from '../stage.ts'
import { changeCounted } from '../sweep-run.ts'

const sweep = { name: 'sweep', kind: 'job', command: ['exit', '$code', '$ms'] }
const started = (s: Stage) => s.invariants.history.map(({ process }) => process.launch.env.BERTH_SLOT)
const change = (s: Stage, on: Machine, what: Change) => s.finish(changeCounted(s, on.berth, what))
const slots = async (s: Stage, on: Machine) => describeSlots(await s.get(on, 'sweep'))

/** Waits for its end, and gives the reason and the counts. */
async function end(s: Stage, on: Machine): Promise<string> {
  for (let waits = 0; waits < 100; waits++) {
    const view = await s.get(on, 'sweep')
    if (endOf(view)) return `${endOf(view)?.reason}: ${describeSlots(view)}`
    await s.pass(500)
  }
  return `not ended: ${await s.message(on, 'sweep')}`
}

export const sweeps: Scenarios = {
  async "a change is drafted anew if another peer's comes while its owner is asked"() {
    const [s, n1, n2] = await mesh('peer', 'peer')
    const job = { name: 'sweep', kind: 'job', command: ['exit', '$code', '1'] }
    await s.apply(n1, { ...job, matrix: { code: ['1'] } })
    await s.pass(2000)
    s.network.meddlers.add(meddleWith({ method: 'inspect', part: 'answer' }, () => [400]))
    const restarting = changeCounted(s, n2.berth, { do: 'restart', failed: true })
    await s.pass(100)
    await s.apply(n1, { ...job, matrix: { code: ['1', '0'] } })
    equal((await s.finish(restarting)).generation, 3)
  },

  async 'a result stays with its combination however the matrix is edited'() {
    const [s, n1] = await mesh('peer')
    const apply = (matrix: object) => s.apply(n1, { ...sweep, parallel: 1, matrix })
    await apply({ code: [0, 1], ms: [1] })
    equal(await end(s, n1), 'ExitCode: 1 of 2 succeeded, 1 failed')
    deepEqual((await apply({ ms: ['2', '1'], code: ['0'] })).warnings, [])
    equal(await end(s, n1), 'Completed: 2 of 2 succeeded')
    await apply({ code: [1, 0], ms: [1] })
    equal(await end(s, n1), 'ExitCode: 1 of 2 succeeded, 1 failed')
    deepEqual(started(s), ['code=0,ms=1', 'code=1,ms=1', 'code=0,ms=2'])
  },

  async 'a client restarts the failed slots, and a restart of all comes after it'() {
    const [s, , n2] = await mesh('peer', 'client')
    await s.apply(n2, { ...sweep, matrix: { code: [0, 1], ms: [1] } })
    await end(s, n2)
    await change(s, n2, { do: 'restart', failed: true })
    equal(await end(s, n2), 'ExitCode: 1 of 2 succeeded, 1 failed')
    deepEqual(started(s).slice(2), ['code=1,ms=1'])
    match(describeEntry(s.entries(n2, 'workload.applied')[1]), /by a restart of the failed or stopped slot code=1,ms=1/)
    await change(s, n2, { do: 'restart' })
    await end(s, n2)
    equal(started(s).length, 5)
    await rejects(
      change(s, n2, { do: 'restart', slots: ['code=2,ms=1'] }),
      /has no slot "code=2,ms=1". It has slots code=0/,
    )
  },

  async 'maxFailures stops the rest, and one slot can be restarted without them'() {
    const [s, n1] = await mesh('peer')
    const matrix = { code: [1, 0], ms: [1, 5000, 5001] }
    await s.apply(n1, { ...sweep, parallel: 2, maxFailures: 0, matrix })
    equal(await end(s, n1), 'TooManyFailures: 0 of 6 succeeded, 1 failed, 5 cancelled')
    deepEqual([started(s).length, s.running('sweep')], [2, []])
    await change(s, n1, { do: 'restart', slots: ['ms=1,code=0'] })
    equal(await end(s, n1), 'TooManyFailures: 1 of 6 succeeded, 1 failed, 4 cancelled')
    await s.apply(n1, { ...sweep, parallel: 2, matrix })
    await change(s, n1, { do: 'restart', failed: true })
    equal(await end(s, n1), 'ExitCode: 3 of 6 succeeded, 3 failed')
    equal(started(s).length, 8)
  },

  async 'a cancelled slot has ended only once its silent host has stopped it'() {
    const [s, n1, n2] = await mesh('peer', 'worker')
    await s.apply(n1, { name: 'sweep', kind: 'job', replicas: 2, parallel: 1, retries: 1, nodes: ['n2'] })
    await s.until(() => s.running('sweep').length === 1)
    const heal = s.split([n2])
    await change(s, n1, { do: 'cancel', slots: ['0', '1'] })
    await s.pass(15_000)
    deepEqual([(await s.conditions(n1, 'sweep')).Finished, s.running('sweep')], ['False', ['n2']])
    heal()
    equal(await end(s, n1), 'Cancelled: 0 of 2 succeeded, 2 cancelled')
    equal((await change(s, n1, { do: 'restart', failed: true })).action, 'unchanged')
    deepEqual([started(s), n1.berth.controller?.active.keys()], [['0'], []])
  },

  async 'a later owner stops a cancelled slot that it had not seen start'() {
    const [s, n1, n2] = await mesh('peer', 'peer', 'worker')
    await s.apply(n1, { name: 'sweep', kind: 'job', parallel: 1, nodes: ['n3'] })
    await s.until(() => s.running('sweep').length === 1)
    n1.crash()
    await change(s, n2, { do: 'cancel', slots: ['0'] })
    await rejects(change(s, n2, { do: 'restart', failed: true }), /its owner has not reported/)
    deepEqual([await end(s, n2), s.running('sweep')], ['Cancelled: 0 of 1 succeeded, 1 cancelled', []])
  },

  async 'a census finds the results of combinations that only a lost owner had recorded'() {
    const [s, n1, n2] = await mesh('peer', 'peer', 'worker')
    await s.apply(n1, { ...sweep, nodes: ['n3'], parallel: 1, matrix: { code: [0], ms: [1000, 1001, 9000] } })
    s.lose('pull', 'request', { from: 'n2' })
    await s.until(() => started(s).length === 3)
    n1.crash()
    equal(
      n2.berth.results
        .of(n2.berth.catalog.named('sweep') as never)
        .values()
        .next().value,
      undefined,
    )
    deepEqual([await end(s, n2), started(s).length], ['Completed: 3 of 3 succeeded', 3])
  },

  async 'the restart of one slot frees no other that a forgotten node may have run'() {
    const [s, n1, n2] = await mesh('peer', 'peer')
    await s.apply(n1, { ...sweep, selector: 'name=n1', matrix: { code: [0], ms: [60_000, 60_001] } })
    await s.until(() => started(s).length === 2)
    n1.destroy()
    await s.forget(n2, n1)
    await s.finish(n2.berth.maintenance.label('n2', { pool: 'a' }, {}))
    await s.apply(n2, { ...sweep, selector: 'pool=a', matrix: { code: [0], ms: [60_000, 60_001] } })
    await s.pass(10_000)
    await change(s, n2, { do: 'restart', slots: ['code=0,ms=60000'] })
    await s.pass(3000)
    equal(await slots(s, n2), '0 of 2 succeeded, 1 running, 1 waiting')
    match(await s.message(n2, 'sweep'), /ms=60001 may have run on n1.*berth restart sweep --failed/)
    await change(s, n2, { do: 'restart', failed: true })
    await s.pass(3000)
    deepEqual(started(s).slice(2), ['code=0,ms=60000', 'code=0,ms=60001'])
  },

  async 'a cancelled sweep counts the slots that had finished, and what waits for it says so'() {
    const [s, n1] = await mesh('peer')
    await s.apply(n1, { ...sweep, matrix: { code: [0], ms: [1, 9000, 9001] } })
    await s.apply(n1, { name: 'report', kind: 'job', after: ['sweep'] })
    await s.pass(1000)
    await change(s, n1, { do: 'cancel', slots: ['code=0,ms=9000'] })
    await s.pass(1500)
    match(await s.message(n1, 'report'), /waits for sweep, which has a cancelled slot/)
    await change(s, n1, { do: 'cancel' })
    equal(await end(s, n1), 'Cancelled: 1 of 3 succeeded, 2 cancelled')
    const { warnings } = await change(s, n1, { do: 'restart', failed: true })
    ok(warnings.some((warning) => warning.includes('cancelled slots stay so: code=0,ms=9000')))
    equal(await end(s, n1), 'Cancelled: 2 of 3 succeeded, 1 cancelled')
  },
}
