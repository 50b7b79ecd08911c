import { cpSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { expect, test } from 'vitest'
import type { Verdict } from '../../src/audit/verdict.ts'
import { type TestNode, testCluster } from '../support/cluster.ts'

async function forksIn({ client }: TestNode) {
  const lines = await text(await client.stream('GET /v1/audit/log', { query: { type: 'log.forked' } }))
  return lines.split('\n').flatMap((line) => (line ? [JSON.parse(line)] : []))
}

function copyState(from: string, to: string) {
  rmSync(join(to, 'store'), { recursive: true, force: true })
  for (const name of ['store', 'key']) cpSync(join(from, name), join(to, name), { recursive: true })
}

test('a host restored from a backup stops everything, stays out, and comes back as a new node', async () => {
  const cluster = testCluster()
  const n1 = await cluster.add('n1')
  const n2 = await cluster.add('n2', { role: 'worker' })
  const running = async (name: string) => (await n1.condition(name, 'Ready'))?.status === 'True'
  await n1.apply({ name: 'old', command: 'exec sleep 600', selector: 'name=n2' })
  await cluster.until(() => running('old'))
  await n2.kill()
  const backup = join(cluster.dir, 'backup')
  copyState(n2.dir, backup)

  // A crash alone is no fork.
  await n2.start()
  await n1.apply({ name: 'new', command: 'exec sleep 600', selector: 'name=n2' })
  await cluster.until(() => running('new'))
  const query = { own: true, publish: true }
  await cluster.until(async () => (await n2.client.call('GET /v1/audit/logs', { query })).witnessed)

  await n2.kill()
  copyState(backup, n2.dir)
  await n2.start()
  const fork = await cluster.until(async () => (await forksIn(n1))[0])
  expect(fork).toMatchObject({ node: 'n2', checkpoints: [expect.stringContaining('—'), expect.stringContaining('—')] })
  await cluster.eventually(() => expect(n2.processes()).toEqual([]))
  const out = { ready: false, reason: expect.stringMatching(/its log forked.*berth node forget n2/) }
  expect(await n1.sees(n2)).toMatchObject({ ...out, online: false })
  // Only the operator can say that no copy of it runs anything.
  expect((await n1.decisions('new')).map(({ state }) => state)).toEqual(['placed'])

  n1.freeze()
  await n2.restart()
  expect(await n2.sees(n2)).toMatchObject(out)
  n1.thaw()

  const id = await n2.id()
  await n2.stop()
  await n1.api('POST', '/v1/nodes/n2/forget')
  const again = await cluster.prepare('n2-again', { role: 'worker', flags: ['--name', 'n2'] })
  await again.start()
  await cluster.eventually(() => expect(again.processes()).toHaveLength(2))
  const dir = join(cluster.dir, 'export')
  await n1.ok('audit', 'export', dir)
  const verdict = await n1.json<Verdict>('audit', 'verify', dir)
  expect(verdict.logs.map(({ name }) => name)).toEqual(['n1', 'n2', `n2-${id}`])
  expect(verdict.caveats).toContainEqual(expect.stringContaining('the log of n2 forked'))
}, 240_000)

test('a cloned peer takes both copies out, and neither owns anything', async () => {
  const cluster = testCluster()
  const n1 = await cluster.add('n1')
  const n2 = await cluster.add('n2')
  const clone = await cluster.prepare('clone', { inviter: false })
  await n2.stop()
  copyState(n2.dir, clone.dir)
  await n2.start()
  await n2.apply({ name: 'web', command: 'exec sleep 600', selector: 'name=n2' })
  await cluster.until(async () => (await n1.condition('web', 'Ready'))?.status === 'True')

  await clone.start()
  for (const node of [n1, n2, clone]) {
    await cluster.eventually(async () => expect((await node.sees(n2))?.reason).toContain('its log forked'))
    expect(await forksIn(node)).toHaveLength(1)
  }
  await cluster.eventually(() => expect(cluster.copies('web')).toEqual([]))
  for (const node of [n2, clone]) {
    await expect(node.apply({ name: 'more', command: 'true' })).rejects.toMatchObject({ code: 'forked' })
  }
})
