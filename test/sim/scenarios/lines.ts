import { deepEqual, ok } from 'node:assert/strict'
import { limits } from '../../../src/model/limits.ts'
import type { Version } from '../../../src/model/workload.ts'
import { decodeTrusted } from '../../../src/wire/codec.ts'
import type { Frame, FrameOf, RequestHeader } from '../../../src/wire/frames.ts'
import { readSigned } from '../../../src/wire/signing.ts'
import { meddleWith } from '../frames.ts'
import { type LineShape, lineShapes } from '../line.ts'
import { expectNoFalseAlarm } from '../liveness.ts'
import type { Machine } from '../machine.ts'
import { mesh, type Scenarios, type Stage } from '../stage.ts'
import { specOf } from '../world.ts'

const guard = (host: Machine) => ({ name: 'guard', onLost: 'fence', nodes: [host.name] })
const quickJob = { kind: 'job', command: ['exit', '0', '1'] }

/** 200 kB that compress no better than a key or a packed file would. */
const largeEnv = (s: Stage) => ({ DATA: Buffer.from(s.dice.bytes(150_000)).toString('base64') })

/** The list grows as requests of this method are sent. */
function collectRequests(s: Stage, method: string): FrameOf<'request'>[] {
  const requests: FrameOf<'request'>[] = []
  s.network.onFrame = (bytes) => {
    const frame = decodeTrusted<Frame>(bytes)
    if (frame.t === 'request' && readSigned<RequestHeader>(frame.header).value.method === method) requests.push(frame)
  }
  return requests
}

async function expectJobStarts(s: Stage, owner: Machine, host: Machine, withinMs: number): Promise<void> {
  const applying = owner.berth.changes.apply([specOf({ name: 'probe', ...quickJob, nodes: [host.name] })], {})
  await s.until(() => s.starts('probe').length > 0, 'a job starts meanwhile', withinMs)
  await s.finish(applying)
}

function over(line: string, shape: LineShape, jobStartMs: number, catchUpMs: number): Scenarios {
  /** Twice as long as these bytes take on an idle line, and time for some round trips. */
  const allowedMs = (bytes: number) => (2 * 8 * bytes) / shape.kbitPerSecond + 10 * shape.roundTripMs

  return {
    async [`a peer behind ${line} catches up on 300 jobs, and is never called lost`]() {
      const [s, n1, , n3] = await mesh('peer', 'peer', 'peer')
      const heal = s.split([n3])
      await s.pass(15_000)
      const specs = Array.from({ length: 300 }, (_, at) => specOf({ name: `job-${at}`, ...quickJob }))
      await s.finish(n1.berth.changes.apply(specs, {}))
      while (s.entries(n1, 'decision.ended').length < specs.length) await s.pass(1000)
      s.slow(n3, shape)
      heal()
      const healedAtMs = s.nowMs
      await s.until(() =>
        s.machines.every((one) => s.machines.every(({ identity }) => one.berth.mesh.presence.isOnline(identity.id))),
      )
      expectNoFalseAlarm(s)
      await expectJobStarts(s, n1, n3, jobStartMs)
      await s.deploy(n1, guard(n3))
      while (!specs.every(({ name }) => s.exists(n3, name))) {
        ok(s.nowMs - healedAtMs < catchUpMs, `n3 does not know the jobs after ${catchUpMs / 1000} s`)
        await s.pass(1000)
      }
      await s.pass(30_000)
      deepEqual(s.starts('guard'), ['n3'])
    },

    async [`a spec of 200 kB for another node crosses ${line}, and holds nothing up`]() {
      const [s, n1, , n3] = await mesh('peer', 'peer', 'peer', 'client')
      await s.deploy(n1, guard(n3))
      s.slow(n3, shape)
      expectNoFalseAlarm(s)
      const applying = n1.berth.changes.apply([specOf({ name: 'large', env: largeEnv(s), nodes: ['n2'] })], {})
      await s.pass(1000)
      await expectJobStarts(s, n1, n3, jobStartMs)
      await s.until(() => s.exists(n3, 'large'), 'n3 knows the spec', allowedMs(200_000))
      await s.finish(applying)
      await s.pass(30_000)
      const received = Number(s.network.lines.get('n3')?.down.bytes)
      ok(received < 400_000, `n3 received ${received} bytes, so the spec came twice`)
    },

    async [`a spec of 200 kB that is applied behind ${line} crosses it once for three peers and a client`]() {
      const [s, n1, ...others] = await mesh('peer', 'peer', 'peer', 'peer', 'client')
      s.slow(n1, shape)
      expectNoFalseAlarm(s)
      await s.apply(n1, { name: 'large', env: largeEnv(s), nodes: ['n1'] })
      await s.until(() => others.every((peer) => s.exists(peer, 'large')), 'all know it', allowedMs(200_000))
      await s.pass(30_000)
      const sent = Number(s.network.lines.get('n1')?.up.bytes)
      ok(sent < 400_000, `n1 sent ${sent} bytes, so the spec went twice`)
    },

    async [`a peer fetches a spec across ${line} itself if the nearer peer does not`]() {
      const [s, n1, ...others] = await mesh('peer', 'peer', 'peer')
      const [first, second] = others.toSorted((a, b) => (a.identity.id < b.identity.id ? -1 : 1))
      s.slow(n1, shape)
      s.network.meddlers.add(
        meddleWith({ caller: first.name, target: 'n1', method: 'records', part: 'request' }, () => []),
      )
      await s.apply(n1, { name: 'large', env: largeEnv(s), nodes: ['n1'] })
      await s.until(() => s.exists(second, 'large'), 'the second peer knows it', 3 * allowedMs(200_000))
    },

    async [`a spec of 200 kB is placed across ${line} by one decision`]() {
      const [s, n1, , , n4] = await mesh('peer', 'peer', 'peer', 'worker')
      await s.deploy(n1, guard(n4))
      s.slow(n4, shape)
      expectNoFalseAlarm(s)
      await s.apply(n1, { name: 'large', env: largeEnv(s), nodes: ['n4'] })
      await s.until(() => s.running('large').length > 0, 'it runs', allowedMs(200_000))
      await s.pass(15_000)
      deepEqual(s.states(n1, 'large'), ['made', 'placed'])
    },

    async [`the spec of ten replicas crosses ${line} once`]() {
      const [s, n1, n2] = await mesh('peer', 'worker')
      const web = { name: 'web', env: { DATA: largeEnv(s).DATA.slice(0, 40_000) }, nodes: ['n2'] }
      const received = () => Number(s.network.lines.get('n2')?.down.bytes)
      s.slow(n2, shape)
      await s.pass(10_000)
      const before = received()
      await s.apply(n1, { ...web, replicas: 10 })
      await s.until(() => s.running('web').length === 10, 'all run', allowedMs(80_000))
      ok(received() - before < 80_000, `n2 received ${received() - before} bytes`)
      ok(!s.states(n1, 'web').includes('unsettled'))
    },

    async [`two nodes behind NATs and ${line} each link through a relay, and keep a lease over it`]() {
      const [s, n1, , n3, n4] = await mesh('peer', 'peer', 'peer', 'worker')
      for (const machine of [n3, n4]) {
        s.network.hidden.add(machine.name)
        s.slow(machine, shape)
      }
      await s.restart(n4)
      await s.linked()
      ok(n4.berth.mesh.links.quality(n3.identity.id)?.relayed)
      expectNoFalseAlarm(s)
      await s.deploy(n3, guard(n4))
      await s.pass(90_000)
      deepEqual([s.starts('guard'), (await s.conditions(n1, 'guard')).Ready], [['n4'], 'True Healthy'])
    },
  }
}

export const lines: Scenarios = {
  async 'a place that came without its body is a replay when it comes with it'() {
    const [s, n1, n2] = await mesh('peer', 'worker')
    const web = { name: 'web', env: { DATA: largeEnv(s).DATA.slice(0, 100_000) }, nodes: ['n2'] }
    const places = collectRequests(s, 'place')
    await s.apply(n1, { ...web, ...quickJob, replicas: 2, parallel: 1 })
    await s.pass(3000)
    const [whole, short] = places
    deepEqual([places.length, whole.body.length > 100_000, short.body.length], [2, true, 0])
    const { links } = n1.berth.mesh
    const state = links.best(n2.identity.id)
    links.send(state, { ...short, body: whole.body })
    links.send(state, { ...whole, body: short.body })
    await s.pass(1000)
    deepEqual([n2.berth.mesh.links.refusals.get('replayed'), s.starts('web')], [2, ['n2', 'n2']])
  },

  async 'a long place that its host no longer keeps is sent whole, under the same decision'() {
    const [s, n1, n2, n3] = await mesh('peer', 'peer', 'worker')
    const { DATA } = largeEnv(s)
    const env = { A: DATA.slice(0, 100_000), B: DATA.slice(100_000) }
    const job = (name: string) => ({ name, ...quickJob, schedule: '0 * * * * *', env, nodes: ['n3'] })
    const names = Array.from({ length: Math.ceil(limits.keptBodyBytes / DATA.length) }, (_, at) => `tick${at}`)
    const owners = names.map((name, at) => [name, at % 2 ? n1 : n2] as const)
    for (const [name, owner] of owners) await s.apply(owner, job(name))
    await s.pass(130_000)
    ok(n3.berth.mesh.links.refusals.get('expired'))
    for (const [name, owner] of owners)
      deepEqual(s.states(owner, name), ['made', 'placed', 'ended', 'made', 'placed', 'ended'])
  },

  async 'a line that turns slow is not held by a page of a spec that has been deleted'() {
    const [s, n1, n2] = await mesh('peer', 'peer')
    const applyLarge = (name: string) => s.apply(n1, { name, env: largeEnv(s), nodes: ['n1'] })
    await applyLarge('before')
    s.slow(n2, lineShapes.thinnest)
    await s.pass(10_000)
    await applyLarge('deleted')
    await s.delete(n1, 'deleted', true)
    await s.pass(40_000)
    const received = Number(s.network.lines.get('n2')?.down.bytes)
    ok(s.exists(n2, 'before') && received < 100_000, `n2 received ${received} bytes`)
  },

  async 'updates in quick succession send a slow host only the first and the last spec to fetch for'() {
    const [s, n1, n2] = await mesh('peer', 'worker')
    const web = (image: string) => ({ name: 'web', image, env: { DATA: largeEnv(s).DATA.slice(0, 40_000) } })
    await s.deploy(n1, { ...web('app:0'), nodes: ['n2'] })
    s.slow(n2, lineShapes.thinnest)
    const prefetches = collectRequests(s, 'prefetch')
    for (const tag of [1, 2, 3, 4, 5, 6]) {
      await s.apply(n1, { ...web(`app:${tag}`), nodes: ['n2'] })
      await s.pass(500)
    }
    await s.until(() => s.starts('web').length === 2, 'the last update runs', 120_000)
    const asked = prefetches.map(
      ({ body }) => readSigned<Version>(decodeTrusted<{ version: Uint8Array }>(body).version).value.generation,
    )
    deepEqual([...new Set(asked)], [2, 7])
  },

  ...over('256 kbit/s', lineShapes.thin, 3000, 60_000),
  ...over('64 kbit/s', lineShapes.thinnest, 10_000, 240_000),
}
