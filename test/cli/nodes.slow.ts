import { once } from 'node:events'
import { mkdirSync } from 'node:fs'
import { createServer } from 'node:http'
import { join } from 'node:path'
import { beforeAll, expect, test } from 'vitest'
import { sharedCluster, type TestNode, testCluster } from '../support/cluster.ts'
import { execute, onTerminal } from './program.ts'

const cluster = sharedCluster()
let n1: TestNode
let n2: TestNode
beforeAll(async () => {
  n1 = await cluster.add('n1')
  const hooks = { afterUnload: { command: 'test "$BERTH_WORKLOAD" != halting', onFailure: 'halt' } }
  n2 = await cluster.add('n2', { role: 'worker', labels: { spot: 'yes' }, config: { hooks } })
})

const command = ['sleep', '600']

test('label sets and removes labels', async () => {
  await n1.ok('node', 'label', 'n2', 'disk=ssd', 'spot-')
  const labels = (await n1.sees(n2))?.labels
  expect([labels?.disk, labels?.spot]).toEqual(['ssd', undefined])
  expect((await n1.cli('node', 'label', 'n2', 'os=plan9')).status).toBe(2)
  expect(await n1.cli('node', 'label', 'n9', 'a=b')).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('no node "n9"'),
  })
})

test('ready ends a halt', async () => {
  await n1.ok('run', '--name', 'halting', '--selector', 'name=n2', '--', 'true')
  await cluster.until(async () => /berth node ready|halt/.test((await n1.sees(n2))?.reason ?? ''))
  expect(await n1.ok('nodes')).toMatch(/^n2 +worker +not-ready/m)
  await n1.ok('node', 'ready', 'n2')
  await cluster.until(async () => (await n1.sees(n2))?.ready)
})

test('drain names what is stuck, gives 3 at its time-out, and returns once the replacement runs', async () => {
  await n1.ok('node', 'cordon', 'n1')
  await n1.apply({ name: 'web', command })
  await n1.ok('wait', 'web', '--for', 'condition=Ready')
  const stuck = /stuck web\/0: slot 0 cannot be replaced.*cordoned/
  const draining = n1.begin(['node', 'drain', 'n2'])
  await cluster.until(() => stuck.test(draining.output.stderr))
  const late = await n1.cli('node', 'drain', 'n2', '--timeout', '0s')
  expect(late).toEqual({ status: 3, stdout: '', stderr: expect.stringMatching(stuck) })

  await n1.ok('node', 'uncordon', 'n1')
  expect(await draining.done).toMatchObject({ status: 0, stdout: 'n2 drained\n' })
  expect(cluster.copies('web')).toEqual(['n1'])
  await n1.ok('node', 'uncordon', 'n2')
})

test('with a silent host, settle gives 3, delete waits or is forced, and forget asks first', async () => {
  const cluster = testCluster()
  const n1 = await cluster.add('n1')
  const n2 = await cluster.add('n2', { role: 'worker' })
  await cluster.until(async () => (await n1.sees(n2))?.ready)
  n2.freeze()
  await n1.apply({ name: 'lost', command, nodes: ['n2'] })
  await cluster.until(async () => (await n1.decisions('lost'))[0]?.state === 'unsettled')
  expect(await n1.json('decisions', '--unsettled')).toMatchObject([{ workload: 'lost', node: 'n2' }])
  const remedy = expect.stringContaining('berth node forget n2')
  expect(await n1.cli('settle')).toEqual({
    status: 3,
    stdout: expect.stringMatching(/lost +0 +n2 +unsettled/),
    stderr: remedy,
  })

  const deleting = n1.begin(['delete', 'lost', '--wait'])
  await cluster.eventually(() => expect(deleting.output.stderr).toEqual(remedy))
  expect((await n1.cli('delete', 'lost', '--timeout', '100ms')).status).toBe(3)
  await n1.ok('delete', 'lost', '--force')
  expect((await deleting.done).status).toBe(0)

  const answer = (input: string) => execute(n1.dir, onTerminal('node forget n2'), { input })
  expect(await answer('\n')).toMatchObject({
    status: 1,
    stdout: expect.stringMatching(/cannot be undone.*not forgotten/s),
  })
  expect(await n1.sees(n2)).toBeDefined()
  expect((await answer('y\n')).status).toBe(0)
  expect(await n1.sees(n2)).toBeUndefined()
  await cluster.until(async () => (await n1.cli('settle')).status === 0)
})

test('a drain keeps to its time-out while the daemon is away', async () => {
  const dir = join(cluster.dir, 'leaving')
  mkdirSync(dir)
  const server = createServer((_, answer) => {
    server.close()
    answer.end('{}')
  })
  await once(server.listen(join(dir, 'api.sock')), 'listening')
  const { status, stderr } = await n1.cli('node', 'drain', 'n2', '--timeout', '1s', '--dir', dir)
  expect([status, stderr]).toEqual([3, expect.stringContaining('n2 is not drained after 1s')])
})
