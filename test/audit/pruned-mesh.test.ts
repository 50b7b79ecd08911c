import { expect, test } from 'vitest'
import { verifyExport } from '../../src/audit/index.ts'
import { witness } from '../../src/wire/witnessing.ts'
import { append } from '../sim/log-pruning-run.ts'
import type { Machine } from '../sim/machine.ts'
import { run } from '../sim/run.ts'
import { mesh, Stage } from '../sim/stage.ts'
import { bundleOf, exportFrom } from './simulated.ts'

async function prune(s: Stage, { berth }: Machine) {
  await s.pass(10)
  return s.finish(berth.mesh.pruner.prune({ beforeMs: berth.env.clock.wall() }))
}

test('what a mesh keeps amid faults and prunings verifies, also with a node away', async () => {
  const world = new Stage(11)
  await run(world)
  const [n1, n2] = world.machines
  for (const away of [undefined, n2]) {
    away?.crash()
    await world.pass(100)
    const { problems, logs } = await verifyExport(bundleOf(await exportFrom(world, n1)))
    expect(problems).toEqual([])
    expect(logs.some(({ first }) => first > 0)).toBe(true)
  }
})

test('an export has the entries that any witness has kept, and then those that only the node has', async () => {
  const [s, n1, n2] = await mesh('peer', 'auditor')
  append(n1, 10)
  expect((await prune(s, n1)).logs).toMatchObject([{ node: 'n1', first: 14 }])
  await s.pass(100)
  expect(n2.berth.mesh.mirrors.held(n1.identity.id)?.head.size).toBeLessThan(n1.berth.mesh.store.log.size)
  const { problems, logs } = await verifyExport(bundleOf(await exportFrom(s, n2, false)))
  expect([problems, logs.map(({ first }) => first)]).toEqual([[], [0, 0]])
})

test('an export after a forget has no caveat, also with a peer that joined later', async () => {
  const [s, n1, , n3] = await mesh('peer', 'peer', 'worker')
  await s.finish(n3.berth.mesh.publisher.publish())
  n3.crash()
  const { store, roster, messageSigner } = n1.berth.mesh
  store.commit((tx) => roster.forget(tx, n3.identity.id, undefined))
  const n4 = s.add('n4', { role: 'peer' })
  await s.join(n4, n1)
  await s.until(() => n4.node?.mesh.roster.isOut(n3.identity.id) === true)
  await s.pass(10_000)
  const verdict = await verifyExport(bundleOf(await exportFrom(s, n1)), { mesh: messageSigner.mesh })
  expect(verdict).toMatchObject({ problems: [], caveats: [], logs: { length: 4 } })
})

test('pruning by age leaves on the disk what an export has yet to read', async () => {
  const [s, n1] = await mesh({ role: 'peer', nodeFile: { retain: { log: '30s', unwitnessed: true } } })
  const { id, exporter, store } = n1.berth.mesh
  await s.finish(exporter.manifest({ own: true, publish: false }))
  await s.until(() => store.log.first > 0)
  await s.pass(5000)
  const read = () => s.finish(exporter.read(id, { node: id, from: 0, to: 1 }).next())
  expect((await read()).value).toHaveLength(1)
  await s.pass(70_000)
  await expect(read()).rejects.toThrow(/entry 0 is pruned/)
})

test('a witness takes no hashes that do not lead from its checkpoint to the new one', async () => {
  const [s, n1, n2] = await mesh('peer', 'auditor')
  const { caller, checkpoints, publisher, store } = n1.berth.mesh
  await s.finish(publisher.publish())
  const base = checkpoints.latest()
  append(n1, 1)
  await s.pass(10)
  const send = (hashes: string[]) =>
    s.finish(caller.call(n2.identity.id, witness, { base, lines: [], hashes, head: checkpoints.latest() }))
  await expect(send([base.root])).rejects.toMatchObject({ code: 'conflict' })
  await expect(send([])).rejects.toMatchObject({ code: 'malformed' })
  expect(n2.berth.mesh.mirrors.tree(n1.identity.id)).toMatchObject({ first: 0, size: base.size })
  expect((await send([store.log.tree.leaf(base.size)])).body.held?.head.size).toBe(base.size + 1)
})

test('an entry that a wrong clock dated ahead holds nothing back, and one dated back takes nothing with it', async () => {
  const [s, n1] = await mesh('peer', 'auditor')
  const { pruner, store } = n1.berth.mesh
  const dated = async (offsetMs: number) => {
    n1.wallOffsetMs = offsetMs
    append(n1, 1)
    n1.wallOffsetMs = 0
    await s.pass(1000)
  }
  await dated(1e12)
  await dated(0)
  const [beforeMs, { size }] = [n1.berth.env.clock.wall(), store.log]
  await dated(0)
  await dated(-1e12)
  await s.finish(pruner.prune({ beforeMs }))
  expect(store.log.first).toBe(size)
})
