import { expect, test } from 'vitest'
import { type Demands, verifyExport } from '../../src/audit/index.ts'
import { limits, timing } from '../../src/model/limits.ts'
import { witness } from '../../src/wire/witnessing.ts'
import { meddleWith } from '../sim/frames.ts'
import type { Machine } from '../sim/machine.ts'
import { mesh, type Stage } from '../sim/stage.ts'
import { bundleOf, exportFrom } from './simulated.ts'

const wallOf = ({ berth }: Machine) => berth.env.clock.wall()

async function verdictOf(s: Stage, on: Machine, demands: Demands = {}, publish = true) {
  const files = await exportFrom(s, on, publish)
  return verifyExport(bundleOf(files), { mesh: on.berth.mesh.messageSigner.mesh, ...demands })
}

async function cosignedAtMs(s: Stage, by: Machine, of: Machine) {
  const all = await s.finish(by.berth.mesh.mirrors.all())
  return 1000 * (all.find(({ node }) => node === of.identity.id)?.cosignature.seconds ?? 0)
}

function append({ berth }: Machine, count: number) {
  berth.mesh.store.commit((tx) => {
    for (let at = 0; at < count; at++) tx.log({ type: 'node.changed' })
  })
}

test('an export shows that idle nodes are current, with no write, and that a lost one is not', async () => {
  const [s, n1, n2, n3] = await mesh('peer', 'worker', 'auditor')
  await s.pass(30_000)
  const writes = s.machines.map(({ disk }) => disk.writes)
  const young = () => ({ strict: true, maxAge: { ms: 10_000, nowMs: wallOf(n3) }, witnessKeys: [n3.identity.id] })
  expect((await verdictOf(s, n3, young(), false)).ok).toBe(false)
  expect(await verdictOf(s, n3, young())).toMatchObject({ ok: true, problems: [], caveats: [] })
  expect(s.machines.map(({ disk }) => disk.writes)).toEqual(writes)
  n2.crash()
  await s.pass(30_000)
  expect((await verdictOf(s, n1, young())).problems).toEqual([
    { log: 'n2', message: expect.stringMatching(/^it was last witnessed at .*, 3\ds ago/) },
  ])
})

test('an idle node has its cosignatures renewed every hour', async () => {
  const [s, n1, n2] = await mesh('peer', 'worker')
  await s.pass(timing.renewalMs + 10_000)
  expect(wallOf(n1) - (await cosignedAtMs(s, n1, n2))).toBeLessThan(60_000)
})

test('a witness renews only the head that its node has just called current', async () => {
  const [s, n1, n2] = await mesh('peer', 'worker')
  await s.pass(30_000)
  const { caller, checkpoints } = n2.berth.mesh
  const before = await cosignedAtMs(s, n1, n2)
  const held = checkpoints.latest()
  append(n2, 1)
  await s.finish(n2.berth.mesh.store.synced())
  const say = async (head: typeof held, current?: boolean) => {
    await s.finish(caller.call(n1.identity.id, witness, { base: held, lines: [], head, current }))
    return cosignedAtMs(s, n1, n2)
  }
  expect([await say(held), await say(held, false), await say(checkpoints.latest(), true)]).toEqual(
    Array(3).fill(before),
  )
  expect(await say(held, true)).toBeGreaterThan(before + 20_000)
})

test('a part of a backlog is cosigned with the time at which the log was last known to be complete', async () => {
  const [s, n1, n2] = await mesh('peer', 'worker')
  await s.pass(30_000)
  const mirrored = () => n1.berth.mesh.mirrors.held(n2.identity.id)?.head.size
  const [before, size] = [await cosignedAtMs(s, n1, n2), mirrored()]
  const stop = meddleWith({ caller: 'n2', method: 'witness', part: 'request' }, () =>
    mirrored() === size ? undefined : [],
  )
  s.network.meddlers.add(stop)
  append(n2, limits.entriesPerPage + 1)
  await s.pass(10_000)
  expect(mirrored()).toBeGreaterThan(size as number)
  expect(await cosignedAtMs(s, n1, n2)).toBe(before)
  s.network.meddlers.delete(stop)
  await s.pass(40_000)
  expect(await cosignedAtMs(s, n1, n2)).toBeGreaterThan(before + 30_000)
})

test('an export of logs that grow all the while has every earlier entry, and none that is not witnessed', async () => {
  const [s, n1, n2] = await mesh('peer', 'peer')
  await s.pass(10_000)
  const grow = () => {
    for (const machine of [n1, n2]) append(machine, 1)
    n1.berth.env.clock.after(2, grow)
  }
  grow()
  await s.pass(50)
  const sizes = [n1, n2].map(({ berth }) => berth.mesh.store.log.size)
  const { caveats, logs } = await verdictOf(s, n1)
  expect(caveats).toEqual([])
  for (const [at, { entries }] of logs.entries()) expect(entries).toBeGreaterThanOrEqual(sizes[at])
  expect(n2.berth.mesh.store.log.size).toBeGreaterThan(logs[1].entries)
})
