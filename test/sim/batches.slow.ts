import { expect, test } from 'vitest'
import type { Machine } from './machine.ts'
import { mesh, type Stage } from './stage.ts'
import { specOf } from './world.ts'

const size = 600
const batch = Array.from({ length: size }, (_, at) => specOf({ name: `w${at}`, replicas: 0 }))
const stored = (on: Machine) => batch.filter(({ name }) => on.berth.catalog.named(name)).length

/** Resolves in the first turn after the node has committed a part of the batch. */
function untilPartlyStored(s: Stage, on: Machine) {
  return s.until(() => on.berth.catalog.named('w0') !== undefined, 'the first is stored')
}

test('a large batch is stored over several turns, and a change to another workload passes it', async () => {
  const [s, n1, n2] = await mesh('peer', 'peer')
  const applying = n1.berth.changes.apply(batch, {})
  await untilPartlyStored(s, n1)
  void n1.berth.changes.apply([specOf({ name: 'other', replicas: 0 })], {})
  await s.until(() => s.exists(n1, 'other'))
  expect(stored(n1)).toBeLessThan(size)
  expect((await s.finish(applying)).map(({ name, action }) => [name, action])).toEqual(
    batch.map(({ name }) => [name, 'created']),
  )
  await s.until(() => s.exists(n2, `w${size - 1}`))
  expect([stored(n1), stored(n2)]).toEqual([size, size])
})

test('a large batch whose last workload is refused stores nothing', async () => {
  const [s, n1] = await mesh('peer')
  const applying = n1.berth.changes.apply([...batch, specOf({ name: 'last', nodes: ['nowhere'] })], {})
  await expect(s.finish(applying)).rejects.toThrow('nowhere')
  await s.pass(1000)
  expect(stored(n1)).toBe(0)
})

test('of a batch and a request that create the same name, only the first passes ifGeneration', async () => {
  const [s, n1] = await mesh('peer')
  const create = (specs: typeof batch) => n1.berth.changes.apply(specs, { ifGeneration: 0 })
  const outcomes = await s.finish(Promise.allSettled([create(batch), create(batch.slice(-1))]))
  expect(outcomes).toMatchObject([{ status: 'fulfilled' }, { reason: { code: 'conflict' } }])
})

test('the most urgent job of a large batch gets the room, wherever it stands in the list', async () => {
  const [s, n1] = await mesh('peer')
  const job = (name: string, priority: number) => specOf({ name, kind: 'job', priority, resources: { memory: '3Gi' } })
  await s.finish(n1.berth.changes.apply([job('routine', 0), ...batch, job('urgent', 1)], {}))
  await s.pass(1000)
  expect([s.running('routine'), s.running('urgent')]).toEqual([[], ['n1']])
})

test.each([
  ['staged', 'staged/', 0],
  ['applied', 'record/workload/', size],
])('a crash when a batch is partly %s leaves all of it or none', async (_, row, expected) => {
  const [s, n1] = await mesh('peer')
  const { onSynced } = n1.disk
  let written = 0
  n1.disk.onSynced = (changes) => {
    onSynced?.(changes)
    written += changes.filter(([key]) => key.includes(row)).length
  }
  void n1.berth.changes.apply(batch, {})
  await s.until(() => written > 0)
  expect(written).toBeLessThan(size)
  await s.restart(n1)
  await s.pass(1000)
  expect(stored(n1)).toBe(expected)
  expect(await s.finish(n1.berth.mesh.store.table('staged').scan())).toEqual([])
  expect(await s.apply(n1, { name: 'w0', replicas: 0 })).toMatchObject({ action: expected ? 'unchanged' : 'created' })
})

test('a batch that the disk has no room for is refused whole', async () => {
  const [s, n1] = await mesh('peer')
  n1.disk.full = true
  await expect(s.finish(n1.berth.changes.apply(batch, {}))).rejects.toMatchObject({ code: 'disk-failing' })
  n1.disk.full = false
  await s.pass(10_000)
  expect([stored(n1), await s.finish(n1.berth.mesh.store.table('staged').scan())]).toEqual([0, []])
})

test('a batch that the disk fails in the middle of is completed when the disk works', async () => {
  const [s, n1] = await mesh('peer')
  const applying = n1.berth.changes.apply(batch, {})
  await untilPartlyStored(s, n1)
  n1.disk.full = true
  await expect(s.finish(applying)).rejects.toMatchObject({ code: 'outcome-unknown' })
  n1.disk.full = false
  await s.pass(10_000)
  expect(stored(n1)).toBe(size)
})
