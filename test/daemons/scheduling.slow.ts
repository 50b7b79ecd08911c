import { join } from 'node:path'
import { beforeAll, expect, test } from 'vitest'
import { readText } from '../../src/system/files.ts'
import { sharedCluster, type TestNode } from '../support/cluster.ts'
import { openFolder, operatorAt } from '../support/operator.ts'

const cluster = sharedCluster({ proxied: true })
let n1: TestNode
let n2: TestNode
let host: TestNode
const { reaches, removes, shows } = operatorAt(cluster, () => n1)

beforeAll(async () => {
  n1 = await cluster.add('n1')
  ;[n2, host] = await Promise.all([
    cluster.add('n2'),
    cluster.add('host', { role: 'worker', config: { capacity: { cpu: 2 } } }),
  ])
  await cluster.linked(n2, host)
})

test('two controllers that compete for one host never overcommit it', async () => {
  const dir = openFolder(cluster, 'competing')
  const marks = () => (readText(join(dir, 'marks')) ?? '').split('\n').slice(0, -1).map(Number)
  const command = `cd ${dir}; echo 1 >>marks; until [ -e open ]; do sleep 0.05; done; echo -1 >>marks`
  const job = { kind: 'job', replicas: 4, nodes: ['host'], resources: { cpu: 1 }, command }
  // Both plan from the same report, in which the host is empty.
  host.freeze()
  await Promise.all([n1.apply({ name: 'ours', ...job }), n2.apply({ name: 'theirs', ...job })])
  host.thaw()
  const refusals = async () => (await n1.decisions()).filter(({ reason }) => reason?.startsWith('NotAvailable'))
  await cluster.until(async () => (await refusals()).length >= 2 && marks().length >= 2)
  cluster.file('competing/open', '')
  await reaches('ours', 'Complete')
  await reaches('theirs', 'Complete')
  const running = marks().map((_, at, all) => all.slice(0, at + 1).reduce((sum, mark) => sum + mark))
  expect(running).toHaveLength(16)
  expect(Math.max(...running)).toBe(2)
})

test('an exclusive job waits for its host to be empty, and then has it alone', async () => {
  const [sole, other] = [cluster.tally(), cluster.tally()]
  await n1.apply({ name: 'earlier', nodes: ['host'], command: ['sleep', '600'] })
  await shows('earlier', { state: 'running' })
  await n1.apply({ name: 'sole', kind: 'job', nodes: ['host'], exclusive: true, command: sole.gated() })
  await reaches('sole', 'Ready', { reason: 'NotAvailable', message: expect.stringContaining('it is not empty') })
  await removes('earlier')
  await cluster.until(() => sole.starts().length === 1)
  await n2.apply({ name: 'later', kind: 'job', nodes: ['host'], command: other.command('true') })
  await reaches('later', 'Ready', { reason: 'NotAvailable', message: expect.stringContaining('exclusive') })
  expect(other.starts()).toEqual([])
  sole.open()
  await reaches('later', 'Complete')
})

test('a submission that times out and is sent again gives one workload and one copy', async () => {
  const laptop = await cluster.add('laptop', { role: 'client' })
  await cluster.linked(laptop, n2)
  const tally = cluster.tally()
  const spec = { name: 'twice', command: tally.command() }
  for (const peer of [n1, n2]) cluster.traffic(peer, laptop, 'swallow')
  await expect(laptop.apply(spec)).rejects.toMatchObject({ code: 'outcome-unknown' })
  await cluster.until(() => tally.starts().length === 1)
  cluster.heal()
  await cluster.linked(laptop, n1, n2)
  await cluster.eventually(async () => expect(await laptop.apply(spec)).toMatchObject({ action: 'unchanged' }))
  await reaches('twice', 'Ready')
  expect((await n1.workloads()).filter(({ name }) => name === 'twice')).toMatchObject([{ generation: 1 }])
  expect(await n1.decisions('twice')).toHaveLength(1)
  expect(cluster.copies('twice')).toHaveLength(1)
})

test('a schedule runs once for each due time, also for those that its owner slept through', async () => {
  const tally = cluster.tally()
  const dues = () => tally.starts().map(({ slot }) => Date.parse(slot))
  const command = tally.command('true')
  await n1.apply({ name: 'tick', kind: 'job', schedule: '*/2 * * * * *', overlap: 'allow', nodes: ['host'], command })
  await cluster.until(() => dues().length >= 1)
  await n1.kill()
  const killedAtMs = Date.now()
  await cluster.until(() => Date.now() > killedAtMs + 2000, 'a due time to pass')
  await n1.start()
  const backAtMs = Date.now()
  await cluster.until(() => dues().some((due) => due > backAtMs))
  const first = Math.min(...dues())
  const wanted = Array.from({ length: Math.floor((backAtMs - first) / 2000) + 1 }, (_, at) => first + 2000 * at)
  await cluster.until(() => wanted.every((due) => dues().includes(due)))
  await removes('tick')
  expect(new Set(dues()).size).toBe(dues().length)
})
