import { deepEqual, equal, match, ok, rejects } from 'node:assert/strict'
import { reportQueue } from '../../../src/wire/queue.ts'
import { meddleWith } from '../frames.ts'
import { boardJob, labFile } from '../lab.ts'
import type { Machine, MachineOptions } from '../machine.ts'
import { gpuHost, QueueChecks } from '../queue-checks.ts'
import { mesh, type Scenarios, type Stage, worker } from '../stage.ts'

/** Two peers and a host of four GPUs. */
async function cluster(...more: MachineOptions[]): Promise<[Stage, QueueChecks, ...Machine[]]> {
  const [s, ...machines] = await mesh('peer', 'peer', gpuHost(), ...more)
  return [s, new QueueChecks(s), ...machines]
}

const order = (s: Stage): string[] => s.invariants.history.map(({ process }) => process.launch.env.BERTH_WORKLOAD)
const list = (s: Stage, on: Machine, workload?: string) => s.finish(on.berth.queue.list({ workload }))
const places = async (s: Stage, on: Machine) => (await list(s, on)).jobs.map(({ place, name }) => `${place} ${name}`)
const started = (s: Stage, q: QueueChecks, name: string, withinMs: number) =>
  s.until(() => q.startsOf(name).length > 0, `${name} starts`, withinMs)

export const queue: Scenarios = {
  async 'a job whose first slot starts keeps the other node for its second'() {
    for (const [early, late] of ['ab', 'ba']) {
      const [s, q, n1] = await cluster(gpuHost('b'))
      await q.apply(n1, { name: 'early', user: 'ann', runMs: 3000, zone: early })
      await q.apply(n1, { name: 'late', user: 'ann', runMs: 5000, zone: late })
      await q.apply(n1, { name: 'large', user: 'bob', runMs: 9000, gpus: 4, replicas: 2, priority: 5 })
      await q.apply(n1, { name: 'small', user: 'cy', runMs: 9000 })
      await s.pass(6000)
      deepEqual(order(s), ['early', 'late', 'large', 'large'])
    }
  },

  async 'when a reservation ends, the next job has the node before an older one with more use can start'() {
    for (const owners of ['00', '01', '12']) {
      const [s, q, n1, n2, , n4] = await cluster({ role: 'peer' })
      const [first, second] = [...owners].map((at) => [n1, n2, n4][at])
      await q.apply(n1, { name: 'long', user: 'ann', runMs: 6000 })
      await s.pass(2100)
      await q.apply(first, { name: 'first', user: 'bob', runMs: 100, gpus: 4 })
      await s.pass(100)
      await q.apply(n1, { name: 'small', user: 'ann', runMs: 9000 })
      await s.pass(100)
      await q.apply(second, { name: 'second', user: 'cy', runMs: 100, gpus: 4 })
      await s.pass(100)
      deepEqual(await places(s, n1), ['1 first', '2 second', '3 small'])
      await s.delete(n1, 'first')
      await started(s, q, 'small', 5000)
      deepEqual(order(s), ['long', 'second', 'small'])
    }
  },

  async 'when a reservation ends, a job that starts one slot reserves for its next before two older ones start'() {
    const [s, q, n1] = await cluster(gpuHost('b'))
    await q.apply(n1, { name: 'two', user: 'ann', runMs: 9000, gpus: 2, zone: 'a' })
    await q.apply(n1, { name: 'three', user: 'ann', runMs: 6000, gpus: 3, zone: 'b' })
    await s.pass(2100)
    await q.apply(n1, { name: 'first', user: 'bob', runMs: 100, gpus: 4, replicas: 2 })
    await q.apply(n1, { name: 'small', user: 'ann', runMs: 9000, zone: 'b' })
    await q.apply(n1, { name: 'other', user: 'ann', runMs: 9000, timeoutMs: 10_000, zone: 'b' })
    await q.apply(n1, { name: 'second', user: 'cy', runMs: 9000, gpus: 2, replicas: 2 })
    await s.pass(100)
    await s.delete(n1, 'first')
    await s.pass(1000)
    deepEqual([order(s), (await list(s, n1, 'second')).jobs[0].reserved.length], [['two', 'three', 'second'], 1])
  },

  async "a job of a higher priority passes another peer's, and starts as soon as there is room"() {
    const [s, q, n1, n2] = await cluster()
    await q.apply(n1, { name: 'sweep', user: 'ann', runMs: 4000, replicas: 8 })
    await s.pass(1100)
    await q.apply(n2, { name: 'older', user: 'ann', runMs: 100 })
    await q.apply(n2, { name: 'urgent', user: 'ann', runMs: 100, priority: 1000 })
    await s.pass(100)
    for (const peer of [n1, n2]) deepEqual(await places(s, peer), ['1 urgent', '2 sweep', '3 older'])
    await s.until(() => q.waitingSlots === 0)
    q.expectNoInversion()
    ok(q.startsOf('urgent')[0] - q.startsOf('sweep')[0] < 4200)
    deepEqual([order(s).at(-1), [n1, n2].flatMap((peer) => s.entries(peer, 'decision.refused'))], ['older', []])
  },

  async "one user's sweep starves nobody, though none of its slots has ended"() {
    const [s, q, n1, n2] = await cluster()
    await q.apply(n1, { name: 'sweep', user: 'ann', runMs: 5000, replicas: 200 })
    await q.apply(n1, { name: 'here', user: 'bob', runMs: 100 })
    await q.apply(n2, { name: 'there', user: 'cy', runMs: 100 })
    await q.apply(n2, { name: 'own', user: 'ann', runMs: 100 })
    await s.pass(6000)
    q.expectNoInversion()
    deepEqual([await places(s, n2), q.startsOf('sweep').length], [['1 sweep', '2 own'], 8])
  },

  async 'two sweeps share a host evenly, and a quota too'() {
    for (const isQuota of [false, true]) {
      const [s, q, n1, n2] = await cluster()
      if (isQuota) await s.finish(n1.berth.quotaRequests.set('s-', { instances: 2 }, {}))
      await q.apply(n1, { name: 's-ann', user: 'ann', runMs: 3000, replicas: 19 })
      await q.apply(isQuota ? n1 : n2, { name: 's-bob', user: 'bob', runMs: 3000, replicas: 19 })
      await s.pass(11_000)
      const each = isQuota ? 4 : 8
      deepEqual([q.startsOf('s-ann').length, q.startsOf('s-bob').length], [each, each])
    }
  },

  async "a job of four GPUs outlasts another peer's stream of small ones"() {
    const [s, q, n1, n2] = await cluster()
    const small = (name: string) => q.apply(n1, { name, user: 'ann', runMs: 2000 })
    for (const name of ['a', 'b', 'c', 'd']) await small(name).then(() => s.pass(400))
    await q.apply(n2, { name: 'large', user: 'ann', runMs: 100, gpus: 4 })
    await s.pass(100)
    deepEqual((await list(s, n1, 'large')).jobs[0].reserved, ['n3'])
    await q.expectNoStarvation('large', 3000, (at) => small(`small-${at}`))
  },

  async 'a large job keeps its node when a job with no timeout beats it to a better one'() {
    const [s, q, n1, n2, , , n5] = await cluster(gpuHost('b'), { role: 'peer' })
    await q.apply(n1, { name: 'last', user: 'ann', runMs: 5000, zone: 'a' })
    await q.apply(n1, { name: 'timed', user: 'ann', runMs: 20_000, timeoutMs: 21_000, gpus: 3, zone: 'b' })
    await q.apply(n5, { name: 'open', user: 'ann', runMs: 3000, zone: 'b' })
    await q.apply(n2, { name: 'large', user: 'bob', runMs: 100, gpus: 4 })
    await s.pass(100)
    // One takes the room that `open` leaves, before its peer hears that n4 is now sure to be clear.
    for (const [caller, delayMs] of [
      ['n5', 50],
      ['n2', 100],
    ] as const)
      s.network.meddlers.add(
        meddleWith({ caller, target: 'n1', method: 'queue-report', part: 'request' }, () => [delayMs]),
      )
    await q.apply(n1, { name: 'small', user: 'ann', runMs: 20_000, replicas: 4 })
    await s.pass(4000)
    deepEqual([q.startsOf('small').length, (await list(s, n2, 'large')).jobs[0].reserved], [1, ['n3']])
    await started(s, q, 'large', 1500)
  },

  async 'a large job gives up its node for one that is sure to be clear'() {
    const [s, q, n1, n2] = await cluster(gpuHost('b'))
    await q.apply(n1, { name: 'endless', user: 'ann', runMs: 60_000, zone: 'a' })
    await q.apply(n1, { name: 'timed', user: 'ann', runMs: 20_000, timeoutMs: 21_000, gpus: 3, zone: 'b' })
    await q.apply(n1, { name: 'open', user: 'ann', runMs: 3000, zone: 'b' })
    await q.apply(n2, { name: 'large', user: 'bob', runMs: 100, gpus: 4 })
    await s.pass(100)
    await q.apply(n1, { name: 'small', user: 'ann', runMs: 60_000, zone: 'a' })
    await started(s, q, 'small', 5100)
    deepEqual((await list(s, n2, 'large')).jobs[0].reserved, ['n4'])
  },

  async 'a small job fills a gap only if its timeout shows that it delays nobody'() {
    const [s, q, n1, n2] = await cluster()
    await q.apply(n1, { name: 'long', user: 'ann', runMs: 9000, timeoutMs: 10_000 })
    await q.apply(n2, { name: 'large', user: 'bob', runMs: 100, gpus: 4 })
    await s.pass(100)
    await q.apply(n1, { name: 'open', user: 'ann', runMs: 100 })
    await q.apply(n1, { name: 'slow', user: 'ann', runMs: 100, timeoutMs: 10_000 })
    await q.apply(n1, { name: 'short', user: 'ann', runMs: 100, timeoutMs: 5000 })
    await s.pass(2000)
    deepEqual(order(s), ['long', 'short'])
    match(await s.message(n1, 'slow'), /n3: its room is kept for a job that comes first/)
    await s.until(() => q.waitingSlots === 0)
    equal(order(s)[2], 'large')
  },

  async 'a job that waits for anything but room holds up nobody'() {
    const [s, q, n1, n2] = await cluster()
    await s.finish(n1.berth.quotaRequests.set('quota', { instances: 0 }, {}))
    await q.apply(n1, { name: 'first', user: 'ann', runMs: 60_000 })
    const urgent = { user: 'ann', runMs: 100, gpus: 4, priority: 9 }
    await q.apply(n1, { ...urgent, name: 'huge', gpus: 5 })
    await q.apply(n1, { ...urgent, name: 'elsewhere', zone: 'b' })
    await q.apply(n1, { ...urgent, name: 'after', more: { after: ['first'] } })
    await q.apply(n1, { ...urgent, name: 'secret', gpus: 3, more: { secrets: { KEY: 'unset' } } })
    await q.apply(n1, { ...urgent, name: 'quota' })
    await s.pass(500)
    await q.apply(n2, { name: 'plain', user: 'ann', runMs: 100, gpus: 3 })
    await started(s, q, 'plain', 100)
    deepEqual(
      (await list(s, n2)).jobs.map(({ place, reason }) => [place, reason]),
      ['NotAvailable', 'NoMatch', 'Waiting', 'SecretMissing', 'QuotaExceeded'].map((reason) => [null, reason]),
    )
  },

  async 'a sweep keeps no room for the slots that its parallel holds back'() {
    const [s, q, n1, n2] = await cluster()
    await q.apply(n1, { name: 'sweep', user: 'ann', runMs: 60_000, replicas: 9, priority: 9, more: { parallel: 2 } })
    await q.apply(n2, { name: 'plain', user: 'ann', runMs: 100, gpus: 2 })
    await started(s, q, 'plain', 100)
    const [{ place, slots, reason }] = (await list(s, n2)).jobs
    deepEqual([place, slots, reason], [null, 7, 'ParallelLimit'])
  },

  async "a job that waits for boards keeps only those, and their host grants another's job the rest"() {
    const [s, n1, n2] = await mesh('peer', 'peer', worker(labFile(['rpi4-a', 'rpi4-b', 'rpi3-a'])))
    await s.apply(n1, boardJob('long', 'rpi4', 1, 5000))
    await s.apply(n1, { ...boardJob('pair', 'rpi4', 2), priority: 1 })
    await s.pass(200)
    await s.apply(n2, { ...boardJob('any', undefined, 1, 60_000), replicas: 2 })
    await s.pass(200)
    deepEqual(
      s.processes('any').map(({ launch }) => launch.env.BERTH_DEVICE_BOARD),
      ['rpi3-a'],
    )
    await s.until(() => s.starts('pair').length > 0, 'the pair starts', 5000)
  },

  async 'room is not kept for a peer that is cut off, frozen or no longer reporting'() {
    const faults: [strike: (s: Stage, peer: Machine) => unknown, withinMs: number][] = [
      [(s, peer) => s.split([peer]), 3000],
      [(_, peer) => peer.freeze(60_000), 3000],
      [(s) => s.lose(reportQueue.name, 'request'), 6500],
    ]
    for (const [strike, withinMs] of faults) {
      const [s, q, n1, n2] = await cluster()
      await q.apply(n1, { name: 'long', user: 'ann', runMs: 60_000 })
      await q.apply(n2, { name: 'large', user: 'ann', runMs: 100, gpus: 4 })
      await s.pass(100)
      await q.apply(n1, { name: 'small', user: 'ann', runMs: 100 })
      await s.pass(7000)
      equal(q.startsOf('small').length, 0)
      strike(s, n2)
      await started(s, q, 'small', withinMs)
    }
  },

  async 'peers report only while a job waits for room'() {
    const [s, q, n1, n2] = await cluster()
    let reports = 0
    s.meddle({ method: reportQueue.name, part: 'request' }, () => void reports++)
    await q.apply(n1, { name: 'first', user: 'ann', runMs: 3000, gpus: 4 })
    await q.apply(n2, { name: 'huge', user: 'ann', runMs: 100, gpus: 5 })
    await s.pass(2000)
    equal(reports, 0)
    await q.apply(n2, { name: 'second', user: 'ann', runMs: 60_000 })
    await s.pass(3000)
    const sent = reports
    await s.pass(10_000)
    deepEqual([sent > 0, reports], [true, sent])
  },

  async 'a scope is one account, and learns its places but no other names'() {
    const [s, q, n1, , , team] = await cluster({ role: 'client', scope: 'a-' })
    await q.apply(team, { name: 'a-first', user: 'ann', runMs: 60_000, gpus: 3 })
    await q.apply(team, { name: 'a-large', user: 'bob', runMs: 100, gpus: 2 })
    await q.apply(n1, { name: 'hidden', user: 'cy', runMs: 100, gpus: 4 })
    await s.pass(2000)
    await q.apply(team, { name: 'a-small', user: 'dan', runMs: 100 })
    await s.pass(200)
    const seen = [
      await list(s, team),
      await s.get(team, 'a-small'),
      await s.finish(team.berth.queries.explain('a-small')),
    ]
    deepEqual(await places(s, team), ['2 a-large', '3 a-small'])
    ok(!/hidden|"cy"/.test(JSON.stringify(seen)))
    await rejects(list(s, team, 'hidden'), /may not use/)
  },

  async "a schedule's run is as old as its due time"() {
    const [s, q, n1] = await cluster()
    const often = { schedule: '* * * * * *', overlap: 'allow' }
    await q.apply(n1, { name: 'often', user: 'ann', runMs: 2500, more: often })
    await s.pass(3000)
    await q.apply(n1, { name: 'large', user: 'ann', runMs: 100, gpus: 4 })
    await started(s, q, 'large', 4000)
  },
}
