import { deepEqual, equal, match, ok, rejects } from 'node:assert/strict'
import type { Role } from '../../../src/model/node.ts'
import { storeFormat } from '../../../src/store/store.ts'
import { tell } from '../../../src/wire/methods.ts'
import { offer } from '../../../src/wire/replicating.ts'
import { Holder } from '../holder.ts'
import type { Machine, MachineOptions } from '../machine.ts'
import { tracesOn } from '../pruning-run.ts'
import { mesh, type Scenarios, type Stage } from '../stage.ts'

const pruner = (role: Role): MachineOptions => ({ role, nodeFile: { retain: { jobs: '30s' } } })
const job = (more = {}) => ({ name: 'once', kind: 'job', command: ['exit', '0', '10'], ...more })
/** A request with so long a body is taken for over ten minutes. */
const padded = { env: { PAD: 'x'.repeat(1700) } }
/** Long enough for all of a job that has just ended to go. */
const pruneMs = 42_000

const holdUps = ({ berth }: Machine) => berth.jobPruner.report().holdUps.map(({ node, reason }) => `${node} ${reason}`)

function delayFirst(s: Stage, method: string, ms: number, ends = {}): void {
  let count = 0
  s.meddle({ method, part: 'request', ...ends }, () => (count++ === 0 ? [ms] : undefined))
}

async function expectSilence(s: Stage): Promise<void> {
  let calls = 0
  const count = () => void calls++
  for (const method of ['pull', 'close', 'prunable']) s.meddle({ method, part: 'request' }, count)
  const writes = () => s.machines.map(({ disk }) => disk.writes)
  const before = writes()
  await s.pass(8000)
  deepEqual([calls, writes()], [0, before])
}

export const pruning: Scenarios = {
  async 'pruning leaves no row of a finished job or a deleted workload on any node, and then all is silent'() {
    const [s, n1, n2, n3, n4] = await mesh(pruner('peer'), pruner('peer'), pruner('worker'), pruner('client'))
    const applied = [
      await s.apply(n4, job({ replicas: 3 })),
      await s.apply(n1, job({ name: 'failing', command: ['exit', '1', '10'], retries: 1, nodes: ['n3'] })),
      await s.apply(n2, job({ name: 'cancelled', command: ['serve'], nodes: ['n3'] })),
      await s.apply(n2, job({ name: 'taken-over', command: ['exit', '0', '4000'], nodes: ['n3'] })),
      await s.apply(n1, { name: 'deleted', replicas: 3 }),
    ]
    await s.deploy(n1, { name: 'stays' })
    await s.change(n1, 'cancelled', 'cancel')
    await s.delete(n4, 'deleted')
    n2.crash()
    await s.logs(n1, 'owner.changed', 'taken-over')
    n2.start()
    await s.pass(15_000)
    ok(s.exists(n1, 'once'))
    await s.pass(pruneMs - 10_000)
    const words = applied.flatMap(({ uid, name }) => [uid, `/${name}`])
    for (const machine of [n1, n2, n3, n4]) deepEqual(tracesOn(machine, words), [], machine.name)
    equal(s.entries(n4, 'workload.pruned').length, applied.length)
    deepEqual([s.running('stays').length, holdUps(n1)], [1, []])
    await s.pass(6000)
    await expectSilence(s)
    equal((await s.apply(n4, job())).action, 'created')
    await s.until(() => s.starts('once').length === 4)
  },

  async 'a store from which a deleted workload is pruned is refused by earlier releases'() {
    const [s, n1] = await mesh(pruner('peer'))
    await s.deploy(n1, { name: 'deleted' })
    await s.delete(n1, 'deleted')
    await s.pass(pruneMs)
    equal(s.entries(n1, 'workload.pruned').length, 1)
    equal(n1.berth.mesh.store.table('meta').get('format'), storeFormat)
  },

  async 'a node with no setting keeps a pruned job to read, and gives it to nobody'() {
    const [s, n1, n2, n3] = await mesh(pruner('peer'), 'peer', 'client')
    const { uid } = await s.apply(n1, job())
    await s.apply(n1, job({ name: 'other' }))
    await s.apply(n1, job({ name: 'cancelled', command: ['serve'] }))
    await s.change(n1, 'cancelled', 'cancel')
    await s.pass(pruneMs)
    await s.restart(n1)
    const n4 = s.add('n4', { role: 'peer' })
    await s.join(n4, n2)
    await s.pass(12_000)
    for (const machine of [n1, n4]) deepEqual(tracesOn(machine, [uid]), [])
    await expectSilence(s)
    for (const keeper of [n2, n3]) {
      equal((await s.conditions(keeper, 'once')).Complete, 'True Completed')
      equal((await s.conditions(keeper, 'cancelled')).Failed, 'True Cancelled')
      await rejects(s.change(keeper, 'once', 'restart'), /past retain.jobs on a peer.*berth apply/)
    }
    await s.delete(n3, 'other')
    const again = await s.apply(n1, job())
    await s.pass(3000)
    for (const { berth } of [n1, n2, n3, n4]) {
      const all = await s.finish(berth.catalog.all())
      deepEqual(
        all.flatMap((one) => (one.name === 'cancelled' ? [] : one.uid)),
        [again.uid],
      )
    }
    n2.reload({ retain: { jobs: '30s' } })
    await s.until(() => !s.exists(n2, 'cancelled'), 'its own setting removes it', 3000)
    ok(s.exists(n3, 'cancelled'))
  },

  async 'a member that is away holds pruning back until it returns or is forgotten, and revives nothing'() {
    const [s, n1, n2, n3, n4] = await mesh(pruner('peer'), 'peer', 'client', { role: 'client', scope: 'lab-' })
    await s.deploy(n1, { name: 'web', nodes: ['n1'] })
    await s.apply(n1, job({ nodes: ['n1'], command: ['exit', '0', '3000'] }))
    await s.until(() => s.exists(n3, 'once'))
    for (const machine of [n2, n3, n4]) machine.powerOff()
    await s.delete(n1, 'web')
    await s.pass(pruneMs)
    deepEqual(holdUps(n1), ['n2 offline', 'n3 offline'])
    await s.restart(n1)
    n2.wallOffsetMs = 365 * 86_400_000
    n2.start()
    await s.pass(10_000)
    deepEqual([holdUps(n1), s.entries(n1, 'workload.pruned')], [['n3 offline'], []])
    await s.forget(n1, n3)
    await s.until(() => s.entries(n1, 'workload.pruned').length === 2, 'both are pruned', 10_000)
    deepEqual([s.starts('web'), s.starts('once'), s.running('web')], [['n1'], ['n1'], []])
  },

  async 'a member of an earlier release holds pruning back, and is named'() {
    const [s, n1, n2] = await mesh(pruner('peer'), 'worker')
    const { id, store, records, directory } = n2.berth.mesh
    const facts = { ...directory.facts(id), features: [] }
    directory.publish = () => undefined
    store.commit((tx) => records.sign(tx, { kind: 'card', seq: directory.infoSeq(id) + 1, facts }))
    await s.apply(n1, job())
    await s.pass(pruneMs)
    deepEqual(holdUps(n1), ['n2 earlier-release'])
    equal((await s.change(n1, 'once', 'restart')).generation, 2)
  },

  async 'an offer that arrives after its job was pruned is not taken'() {
    const [s, n1, n2] = await mesh(pruner('peer'), pruner('client'))
    delayFirst(s, 'offer', pruneMs + 5000, { caller: 'n2' })
    await s.apply(n2, job(padded)).catch(() => undefined)
    await s.logs(n1, 'workload.pruned')
    await s.pass(20_000)
    deepEqual([s.starts('once').length, s.exists(n1, 'once')], [1, false])
  },

  async 'a place that arrives after its decision was pruned starts nothing'() {
    const [s, n1, n2] = await mesh('peer', pruner('worker'))
    delayFirst(s, 'place', pruneMs + 5000)
    await s.apply(n1, job({ ...padded, command: ['serve'], nodes: ['n2'] }))
    await s.logs(n2, 'instances.pruned')
    await s.pass(20_000)
    deepEqual([s.starts('once'), n2.berth.mesh.links.refusals.get('expired')], [['n2'], 1])
  },

  async 'a job that is restarted while it is being pruned runs again'() {
    const [s, n1, n2] = await mesh(pruner('peer'), 'peer')
    await s.apply(n1, job({ nodes: ['n1'] }))
    let calls = 0
    // After the dry run.
    s.meddle({ method: 'close', part: 'request' }, () => (calls++ === 1 ? [1000] : undefined))
    await s.logs(n1, 'jobs.closed')
    const mends = [s.lose('offer', 'request'), s.lose('pull', 'request', { caller: 'n1' })]
    s.invariants.restarts.set(n2.berth.catalog.named('once').uid, 1)
    await s.change(n2, 'once', 'restart')
    await s.pass(1500)
    ok(s.exists(n1, 'once'))
    for (const mend of mends) mend()
    await s.until(() => s.starts('once').length === 2, 'it runs again', 20_000)
    await s.logs(n1, 'workload.pruned')
  },

  async 'a member that the asker has not heard of holds pruning back'() {
    const [s, n1, n2] = await mesh(pruner('peer'), 'peer')
    await s.apply(n1, job())
    await s.pass(25_000)
    const n3 = s.add('n3', { role: 'peer' })
    s.split([n1], [n3])
    s.network.relays = false
    // It learns of no admission, and goes on as one that is not behind.
    n1.berth.mesh.replication.pullFrom = async () => undefined
    await s.join(n3, n2)
    await s.until(() => s.exists(n3, 'once'))
    await s.pass(15_000)
    ok(s.exists(n1, 'once'))
    match(n1.berth.jobPruner.report().holdUps[0].message, /n2: it knows other members/)
  },

  async 'a member that has restarted since it agreed is asked anew'() {
    const [s, n1, n2] = await mesh(pruner('peer'), 'peer', 'worker')
    await s.apply(n1, job())
    const mend = s.meddle({ method: 'close', part: 'answer', target: 'n3' }, () => [2500])
    await s.logs(n2, 'jobs.closed')
    await s.pass(50)
    await s.restart(n2)
    mend()
    await s.until(() => holdUps(n1).length > 0 || !s.exists(n1, 'once'))
    match(n1.berth.jobPruner.report().holdUps[0]?.message ?? 'it was pruned', /n2: it has restarted/)
    await s.logs(n1, 'workload.pruned')
  },

  async 'a token cannot hand in a pruned job again, not even at a peer that joined since'() {
    const [s, n1] = await mesh(pruner('peer'))
    const holder = await Holder.create(s, n1)
    let signed: Uint8Array[] = []
    holder.onSigned = (asked) => {
      signed = asked.signed
    }
    await s.finish(holder.apply(n1, job({ name: 'ci-once' })))
    await s.logs(n1, 'workload.pruned')
    await s.restart(n1)
    const n2 = s.add('n2', { role: 'peer' })
    await s.join(n2, n1)
    await s.linked()
    for (const peer of [n1, n2]) await rejects(s.finish(holder.resubmit(peer, signed)), /have been pruned/)
    await s.finish(holder.apply(n1, job({ name: 'ci-next' })))
    await s.finish(holder.resubmit(n2, signed))
  },

  async 'neither a worker nor a scoped client brings back a pruned workload with the version that it was given'() {
    const [s, n1, n2, n3] = await mesh(pruner('peer'), 'worker', { role: 'client', scope: 'lab-' })
    await s.deploy(n1, { name: 'lab-db', nodes: ['n2'] })
    const { uid, sealed } = n1.berth.catalog.named('lab-db')
    await s.delete(n1, 'lab-db')
    await s.logs(n1, 'workload.pruned')
    await s.restart(n1)
    await s.apply(n1, { name: 'stays', replicas: 0 })
    const n4 = s.add('n4', { role: 'peer' })
    await s.join(n4, n1)
    await s.linked()
    await s.pass(3000)
    const { caller, tickets } = n2.berth.mesh
    const news = { workloads: [{ uid, reports: [], version: sealed }], run: tickets.run, load: n2.berth.host.load() }
    for (const peer of [n1, n4]) {
      await s.finish(caller.call(peer.berth.mesh.id, tell, news))
      equal(s.exists(peer, 'lab-db'), false, 'from the worker')
      await s.finish(n3.berth.mesh.caller.call(peer.berth.mesh.id, offer, { records: [sealed] }))
      equal(s.exists(peer, 'lab-db'), false, 'from the client')
    }
    // What is the client's own is taken, however far behind its clock is.
    n3.wallOffsetMs = -3_600_000
    await s.deploy(n3, { name: 'lab-web' })
  },

  async 'a scoped client that postdates a workload does not carry the horizon into the future'() {
    const [s, n1, n2] = await mesh(pruner('peer'), { role: 'client', scope: 'lab-' })
    await s.apply(n2, job({ name: 'lab-now' }))
    const { time } = n2.berth.catalog.named('lab-now').origin
    n2.wallOffsetMs = 365 * 86_400_000
    await s.apply(n2, job({ name: 'lab-later' }))
    await s.pass(pruneMs)
    equal(n1.berth.catalog.closings.horizon, time)
    deepEqual([s.exists(n1, 'lab-now'), s.exists(n1, 'lab-later')], [false, true])
  },

  async 'a job that a peer only keeps to read does not stand for its successor in after'() {
    const [s, n1, n2] = await mesh(pruner('peer'), 'peer')
    await s.apply(n1, job())
    await s.logs(n1, 'workload.pruned')
    const web = { name: 'web', after: ['once'] }
    const { warnings } = await s.apply(n2, { ...web, replicas: 0 })
    // The owner of web gets its new version ahead of the new job.
    const mends = ['offer', 'announce', 'pull'].map((method) => s.lose(method, 'request'))
    await s.apply(n1, job())
    await s.apply(n1, web)
    const { records } = n2.berth.mesh
    records.merge(records.open(n1.berth.catalog.named('web').sealed), true)
    await s.pass(3000)
    deepEqual(s.starts('web'), [])
    match(warnings.join(), /there is no workload "once"/)
    match(await s.message(n2, 'web'), /once, which is past retain.jobs/)
    for (const mend of mends) mend()
    await s.until(() => s.running('web').length === 1)
  },

  async 'a deleted workload that after names can be applied again on a client that prunes'() {
    const [s, n1, n2] = await mesh(pruner('peer'), pruner('client'))
    await s.apply(n1, job({ command: ['serve'] }))
    await s.delete(n1, 'once', true)
    await s.apply(n1, job({ command: ['serve'] }))
    await s.apply(n1, { name: 'web', after: ['once'] })
    await s.delete(n1, 'once', true)
    await s.pass(pruneMs)
    await s.apply(n2, job())
    await s.until(() => s.running('web').length === 1, 'web runs', 10_000)
    equal(s.entries(n1, 'workload.pruned').length, 1)
  },

  async 'a takeover is pruned with its workloads'() {
    const [s, n1, n2, n3] = await mesh('peer', pruner('peer'), pruner('worker'))
    const names = ['a', 'b']
    for (const name of names) await s.deploy(n1, { name, selector: 'name=n2' })
    const { store } = n2.berth.mesh
    const uids = names.map((name) => n2.berth.catalog.named(name).uid)
    for (const uid of uids) store.commitUnder(store.fence(uid), (tx) => n2.berth.claims.take(tx))
    await s.pass(5000)
    equal(tracesOn(n3, ['takeover/']).length, 1)
    for (const name of names) await s.delete(n2, name)
    await s.pass(pruneMs)
    deepEqual(tracesOn(n3, ['takeover/', ...uids]), [])
  },

  async 'a job is pruned whose owner was lost before it told the host that it had the result'() {
    const [s, n1, n2] = await mesh('peer', pruner('peer'), 'worker')
    s.lose('tell', 'answer', { target: 'n1' })
    await s.apply(n1, job({ nodes: ['n3'], command: ['exit', '0', '1000'] }))
    await s.logs(n1, 'decision.ended')
    await s.pass(2000)
    n1.destroy()
    await s.forget(n2, n1)
    await s.pass(pruneMs + 10_000)
    deepEqual([s.exists(n2, 'once'), holdUps(n2), s.starts('once')], [false, [], ['n3']])
  },

  async 'a worker keeps the outcome of a job that the peers keep, for a census to find'() {
    const [s, n1, n2, n3] = await mesh('peer', 'peer', pruner('worker'))
    await s.apply(n1, job({ nodes: ['n3'], command: ['exit', '0', '1000'] }))
    n2.powerOff()
    await s.pass(65_000)
    equal(n3.berth.jobPruner.report().unasked, 1)
    equal(s.entries(n3, 'instance.collected').length, 1)
    n1.destroy()
    n2.start()
    await s.pass(15_000)
    deepEqual([s.starts('once'), (await s.conditions(n2, 'once')).Complete], [['n3'], 'True Completed'])
  },

  async 'a finished job stays while a workload names it in after'() {
    const [s, n1] = await mesh(pruner('peer'))
    await s.apply(n1, job())
    await s.deploy(n1, { name: 'web', after: ['once'] })
    await s.pass(pruneMs)
    deepEqual([s.exists(n1, 'once'), holdUps(n1)], [true, []])
    await s.delete(n1, 'web')
    await s.logs(n1, 'workload.pruned', 'once')
  },

  async "a schedule's past runs are pruned, and its history is kept"() {
    const [s, n1, n2] = await mesh(pruner('peer'), pruner('worker'))
    await s.apply(n1, job({ schedule: '* * * * * *', nodes: ['n2'] }))
    await s.pass(50_000)
    await s.change(n1, 'once', 'suspend')
    await s.pass(pruneMs)
    ok(s.starts('once').length > 45)
    const tables = ['closed-instance', 'papers', 'job-result', 'kept']
    const rowsIn = async ({ berth }: Machine, table: string) => (await berth.mesh.store.table(table).scan()).length
    const counts = Promise.all([rowsIn(n1, 'closed-decision'), ...tables.map((table) => rowsIn(n2, table))])
    deepEqual(await s.finish(counts), [20, 21, 21, 21, 0])
  },
}
