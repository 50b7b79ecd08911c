import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { describe, expect, onTestFinished, test } from 'vitest'
import type { ReportFilter } from '../../src/audit/report-filter.ts'
import { readReport } from '../../src/cli/audit/read-report.ts'
import { sections } from '../../src/cli/audit/report-tables.ts'
import { describeChange } from '../../src/model/change-text.ts'
import { limits, timing } from '../../src/model/limits.ts'
import { listGenerations } from '../../src/wire/generations.ts'
import { fetchSecrets } from '../../src/wire/methods.ts'
import { Holder } from '../sim/holder.ts'
import type { Machine } from '../sim/machine.ts'
import { mesh, type Stage } from '../sim/stage.ts'
import { exportFrom } from './simulated.ts'

async function reportFrom(s: Stage, on: Machine, filter: ReportFilter = {}) {
  const { roster, witnessed, logs } = await exportFrom(s, on)
  const dir = mkdtempSync(join(tmpdir(), 'berth-report-'))
  onTestFinished(() => rmSync(dir, { recursive: true }))
  writeFileSync(join(dir, '_roster'), roster)
  writeFileSync(join(dir, '_witnessed'), witnessed)
  for (const { folder, key, checkpoint, events } of logs) {
    mkdirSync(join(dir, folder))
    for (const [name, content] of Object.entries({ key, checkpoint, 'events.jsonl': events }))
      writeFileSync(join(dir, folder, name), content)
  }
  const { verdict, runs, events } = await readReport(dir, sections, filter, {})
  expect(verdict.problems).toEqual([])
  const [changes = [], access = [], members = []] = events.values()
  return { runs, changes, access, members, text: logs.map(({ events }) => events).join('') }
}

const historyOn = (s: Stage, on: Machine, name = 'web') =>
  s.finish(on.berth.requestsFor(on.berth.principal).history(name))
const statementsIn = (s: Stage, workload: string) =>
  s.machines.flatMap((one) => s.entries(one, 'workload.', workload).flatMap((e) => (e.statement ? one.name : [])))

describe("an author's statement", () => {
  test('proves the author, shows which variables changed, and gives away no value and no seed', async () => {
    const [s, n1, n2, client] = await mesh('peer', 'peer', 'client')
    const health = { command: ['ping', '--password=hunter2'] }
    await s.deploy(client, { name: 'web', env: { KEPT: 'hunter2', CHANGED: 'first value', GONE: '1' }, health })
    const second = { name: 'web', env: { KEPT: 'hunter2', CHANGED: 'second value', NEW: '1' }, health, stopGrace: '2s' }
    await s.apply(n2, second)
    expect(await s.apply(n1, second)).toMatchObject({ action: 'unchanged', generation: 2 })
    await s.change(client, 'web', { do: 'scale', replicas: 2 })
    await s.pass(20_000)

    const { runs, changes, text } = await reportFrom(s, n1)
    const diffs = [
      [],
      ['~ stopGrace: "10s" -> "2s"', '~ env.CHANGED', '+ env.NEW', '- env.GONE'],
      ['~ replicas: 1 -> 2'],
    ]
    const sorted = (lists: string[][]) => lists.map((lines) => lines.toSorted())
    expect(sorted(changes.map(({ diff }) => diff))).toEqual(sorted(diffs))
    expect(changes.map(({ actor, author, authorProof }) => [actor, author, authorProof])).toEqual([
      ['n3', 'n3', 'proved'],
      ['n2', 'n2', 'proved'],
      ['n3', 'n2', 'proved'],
    ])
    expect(new Set(runs.map(({ author, authorProof }) => `${author} ${authorProof}`))).toEqual(
      new Set(['n3 proved', 'n2 proved']),
    )
    const history = await historyOn(s, client)
    expect(sorted(history.map(({ diff }) => diff.map(describeChange)))).toEqual(sorted(diffs))
    const seed = Buffer.from(n1.berth.catalog.named('web')?.version.seed ?? [])
    const secrets = ['hunter2', 'first value', 'second value', seed.toString('hex'), seed.toString('base64url')]
    for (const secret of secrets) expect(text + JSON.stringify(history)).not.toContain(secret)
  })

  test("of a job is logged once in the whole mesh, a token's too, and leaves no row", async () => {
    const [s, n1, , , client] = await mesh('peer', 'peer', 'peer', 'client')
    const holder = await Holder.create(s, n1)
    await s.apply(n1, { name: 'one', kind: 'job' })
    await s.apply(client, { name: 'two', kind: 'job' })
    await s.finish(holder.apply(n1, { name: 'ci-three', kind: 'job' }))
    await s.pass(5000)
    for (const name of ['one', 'two', 'ci-three']) expect(statementsIn(s, name)).toHaveLength(1)
    const { runs } = await reportFrom(s, n1)
    expect(runs.map(({ author, authorProof }) => `${author} ${authorProof}`).sort()).toEqual([
      'n1 proved',
      'n4 proved',
      'token:ci proved',
    ])
    for (const table of ['stated', 'generations', 'generation'])
      expect(await s.finish(n1.berth.mesh.store.table(table).scan())).toEqual([])
  })

  test('reaches the export although its author and owner is destroyed before any witness has its log', async () => {
    const [s, n1, n2] = await mesh('peer', 'peer', 'worker')
    s.lose('witness', 'request', { from: 'n1' })
    await s.deploy(n1, { name: 'web', nodes: ['n3'] })
    n1.destroy()
    await s.logs(n2, 'workload.stated')
    expect((await reportFrom(s, n2)).runs).toMatchObject([{ author: 'n1', authorProof: 'proved', state: 'running' }])
  })

  test.for([
    ['absent, as from an earlier release', undefined],
    ['blank, as from an earlier holder of a token', new Uint8Array(64)],
  ] as const)('that is %s leaves the author reported', async ([, statement]) => {
    const [s, n1, client] = await mesh('peer', 'client')
    await s.deploy(n1, { name: 'web' })
    const { version } = n1.berth.catalog.named('web') ?? expect.fail()
    const spec = version.spec.replace('serve', 'other')
    await s.finish(client.berth.writer.publish({ ...version, kind: 'workload', generation: 2, spec, statement }))
    await s.pass(20_000)
    const { runs, changes } = await reportFrom(s, n1)
    expect(runs.map(({ authorProof }) => authorProof)).toEqual(['proved', 'reported'])
    expect(changes[1].diff).toEqual(['~ command: ["serve"] -> ["other"]', '? other fields may have changed'])
    expect((await historyOn(s, n1)).map(({ authorProof }) => authorProof)).toEqual(['proved', 'reported'])
  })
})

describe('rollback --to', () => {
  const to = (generation: number) => ({ do: 'rollback', to: generation }) as const

  test('brings back a spec with its author, also on a peer that missed it, and keeps the replicas', async () => {
    const [s, n1, n2, client] = await mesh('peer', 'peer', 'client')
    const heal = s.split([n2])
    await s.deploy(n1, { name: 'web', command: ['zero'], nodes: ['n1'] })
    await s.apply(client, { name: 'web', command: ['one'], nodes: ['n1'] })
    for (const word of ['two', 'three']) await s.apply(n1, { name: 'web', command: [word], nodes: ['n1'], replicas: 2 })
    heal()
    await s.linked()
    await s.until(() => s.exists(n2, 'web'))
    expect(await s.change(n2, 'web', to(2))).toMatchObject({ action: 'updated', generation: 5 })
    expect(await s.change(n2, 'web', to(2))).toMatchObject({ action: 'unchanged', generation: 5 })
    await expect(s.change(n2, 'web', to(6))).rejects.toThrow('is at generation 5')
    await s.pass(30_000)
    const running = (await reportFrom(s, n1)).runs.filter(({ state }) => state === 'running')
    const expected = { command: 'one', author: 'n3', authorProof: 'proved', changedBy: 'n2' }
    expect(running).toMatchObject([expected, expected])
    expect((await historyOn(s, n2)).at(-1)).toMatchObject({ change: 'rollback', written: 2, current: true })
  })

  test('has a bounded number to choose from, which go with the workload', async () => {
    const [s, n1] = await mesh('peer')
    const rows = async () => {
      const tables = ['stated', 'generations', 'generation'].map((name) => n1.berth.mesh.store.table(name).scan())
      return (await s.finish(Promise.all(tables))).map(({ length }) => length)
    }
    const last = limits.keptGenerations + 2
    for (let at = 1; at <= last; at++) await s.apply(n1, { name: 'web', replicas: 0, command: [`v${at}`] })
    expect((await historyOn(s, n1)).map(({ generation }) => generation).at(0)).toBe(3)
    expect(await rows()).toEqual([1, 1, limits.keptGenerations - 1])
    await expect(s.change(n1, 'web', to(2))).rejects.toThrow('keeps generation 2 of web')
    for (let at = 0; at < 10; at++)
      await s.apply(n1, { name: 'web', replicas: 0, env: { [`V${at}`]: 'x'.repeat(120_000), W: 'x'.repeat(120_000) } })
    expect((await historyOn(s, n1)).length).toBeLessThan(10)
    await s.delete(n1, 'web', true)
    await s.pass(100)
    expect(await rows()).toEqual([0, 0, 0])
  })

  test('keeps to a scope', async () => {
    const [s, n1, client, other] = await mesh('peer', { role: 'client', scope: 'ci-' }, { role: 'client', scope: 'x-' })
    const holder = await Holder.create(s, n1)
    const idle = { name: 'ci-web', replicas: 0 }
    const back = (generation: number) => {
      const asked = { route: 'POST /v1/workloads/:name/changes', params: { name: idle.name }, body: to(generation) }
      return s.finish(holder.ask(n1, asked, ({ changes }) => changes.change(idle.name, asked.body, {})))
    }
    await s.apply(n1, { ...idle, secrets: { KEY: 'production' } })
    for (const word of ['two', 'three']) await s.apply(n1, { ...idle, command: [word] })
    await s.apply(client, { ...idle, command: ['four'] })
    for (const word of ['five', 'six']) await s.finish(holder.apply(n1, { ...idle, command: [word] }))
    await expect(back(1)).rejects.toThrow('production')
    await expect(s.change(client, idle.name, to(1))).rejects.toThrow('production')
    await expect(historyOn(s, other, idle.name)).rejects.toMatchObject({ code: 'forbidden' })
    const uid = n1.berth.catalog.named(idle.name)?.uid ?? ''
    expect((await s.finish(other.berth.mesh.caller.call(n1.identity.id, listGenerations, { uid }))).body.kept).toEqual(
      [],
    )
    await s.forget(n1, client)
    await expect(back(4)).rejects.toThrow('n2 wrote it, and is out')
    expect(await back(2)).toMatchObject({ generation: 7 })
    expect((await historyOn(s, n1, idle.name)).at(-1)).toMatchObject({
      author: { node: 'n1' },
      changedBy: { node: 'token:ci' },
      authorProof: 'proved',
    })
  })
})

test('a run whose host is silent may have run, and one on a forgotten node is unknown since', async () => {
  const [s, n1, n2] = await mesh('peer', 'worker')
  await s.deploy(n1, { name: 'web', nodes: ['n2'] })
  await s.pass(6000)
  s.lose('place', 'request')
  await s.apply(n1, { name: 'job', kind: 'job', nodes: ['n2'] })
  n2.destroy()
  await s.logs(n1, 'decision.unsettled', 'job')
  const states = async () => (await reportFrom(s, n1)).runs.map(({ workload, state }) => `${workload} ${state}`)
  expect(await states()).toEqual(['web running', 'job may have run'])
  await s.pass(15_000)
  await s.forget(n1, n2)
  await s.logs(n1, 'decision.ended', 'job')
  expect(await states()).toEqual(['web unknown since', 'job may have run'])
  const { runs, members } = await reportFrom(s, n1, { node: 'n2', actor: 'n1' })
  expect(runs).toMatchObject([{ ended: null, unknownSince: expect.any(String) }, { authorProof: 'proved' }])
  expect(members.map(({ type }) => type)).toEqual(['node.admitted', 'node.forgotten'])
})

test('a delivery of secrets is logged once, with versions and no value', async () => {
  const [s, n1, n2] = await mesh('peer', 'worker')
  await s.finish(n1.berth.secretRequests.set('key', Buffer.from('hunter2'), {}))
  await s.deploy(n1, { name: 'web', nodes: ['n2'], secrets: { KEY: 'key' } })
  const [{ decision = '' }] = s.entries(n2, 'place.accepted')
  const { evidence, version } = n2.berth.host?.instances.placeRequests.get(decision) ?? expect.fail()
  await s.finish(n2.berth.mesh.caller.call(n1.identity.id, fetchSecrets, { evidence, version }))
  const { access, text } = await reportFrom(s, n1)
  expect(access).toMatchObject([{ node: 'n1', text: 'gave n2 secrets for slot 0 of web: key (version 1)' }])
  expect(text).not.toContain('hunter2')
})

test('refused requests are counted in few entries, and none is left out', async () => {
  const [s, n1, n2] = await mesh('peer', 'worker')
  const refuse = () => n2.berth.mesh.caller.call(n1.identity.id, listGenerations, { uid: 'a'.repeat(32) })
  for (let at = 0; at < 20; at++) await expect(s.finish(refuse())).rejects.toMatchObject({ code: 'forbidden' })
  await s.pass(11_000)
  expect(s.entries(n1, 'requests.refused')).toMatchObject([
    { actor: { node: 'n2' }, counts: { forbidden: 1 } },
    { counts: { forbidden: 19 } },
  ])
  const { refusals, roster } = n1.berth.mesh
  for (let at = 0; at < 1000; at++) refusals.note(roster.actor(n1.identity.id, `user${at}`), 'forbidden')
  refusals.note(roster.actor(n2.identity.id), 'busy')
  await s.pass(timing.summaryMs / 10)
  const entries = s.entries(n1, 'requests.refused')
  expect(entries).toHaveLength(2 + limits.refusedActors + 1)
  expect(entries.reduce((sum, { counts }) => sum + (counts as { forbidden: number }).forbidden, 0)).toBe(1020)
})
