import { rmSync, writeFileSync } from 'node:fs'
import { get } from 'node:http'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'
import { beforeAll, expect, test } from 'vitest'
import { readText } from '../../src/system/files.ts'
import { sharedCluster, type TestNode } from '../support/cluster.ts'
import { openFolder, operatorAt } from '../support/operator.ts'

const cluster = sharedCluster()
let n1: TestNode
let shared: string
const { reaches, removes, shows } = operatorAt(cluster, () => n1)

beforeAll(async () => {
  shared = openFolder(cluster, 'shared')
  n1 = await cluster.add('n1')
  await Promise.all(['n2', 'n3'].map((name) => cluster.add(name, { role: 'worker' })))
})

/** It writes its port down, so that the count of replicas does not rest on what Berth says. */
const server = () => `
  const { BERTH_PORT_HTTP: port, BERTH_SLOT: slot, VERSION: version } = process.env
  fs.appendFileSync('${shared}/ports', port + '\\n')
  const server = http.createServer((_, response) => response.writeHead(version === 'bad' ? 500 : 200).end(slot + ' ' + version))
  setTimeout(() => server.listen(port, '127.0.0.1'), 200)`

function ask(port: string) {
  return new Promise<string | undefined>((resolve) => {
    const lost = () => resolve(undefined)
    get({ host: '127.0.0.1', port, agent: false }, (response) => {
      text(response).then((body) => resolve(response.statusCode === 200 ? body : undefined), lost)
    }).on('error', lost)
  })
}

/** The version that each slot answers with. A copy that starts during the round is asked too. */
async function askAll() {
  const answers: (string | undefined)[] = []
  const unasked = () => (readText(join(shared, 'ports')) ?? '').split('\n').slice(answers.length, -1)
  while (unasked().length > 0) answers.push(...(await Promise.all(unasked().map(ask))))
  return new Map(answers.flatMap((answer) => (answer ? [answer.split(' ') as [string, string]] : [])))
}

test('three replicas go through an update, a bad update and a drain with never fewer than two answering', async () => {
  const apply = (VERSION: string, update = {}) => {
    const health = { http: '/', every: '200ms' }
    const spec = { name: 'web', replicas: 3, command: [process.execPath, '-e', server()], env: { VERSION } }
    const file = cluster.file('web.json', JSON.stringify({ ...spec, ports: { http: 'auto' }, health, update }))
    return n1.cli('apply', '-f', file, '--wait')
  }
  const allAnswer = async (version: string) => expect([...(await askAll()).values()]).toEqual(Array(3).fill(version))
  expect(await apply('one')).toMatchObject({ status: 0 })
  await allAnswer('one')

  const counts: number[] = []
  let asking = true
  const requests = (async () => {
    for (; asking; await sleep(20)) counts.push((await askAll()).size)
  })()
  try {
    expect(await apply('two')).toMatchObject({ status: 0 })
    await allAnswer('two')

    expect(await apply('bad', { deadline: '2s' })).toMatchObject({
      status: 1,
      stderr: expect.stringMatching(/rolled back.*no progress within 2s/),
    })
    await reaches('web', 'Progressing', { status: 'False', reason: 'Reconciled' })
    await allAnswer('two')

    const [{ node }] = await shows('web', { healthy: true }, { healthy: true }, { healthy: true })
    await n1.ok('node', 'drain', node)
    expect(cluster.copies('web')).not.toContain(node)
    await allAnswer('two')
    await n1.ok('node', 'uncordon', node)
  } finally {
    asking = false
    await requests
  }
  // Exactly two: the requests did fall into the moments when a replica was down.
  expect(Math.min(...counts)).toBe(2)
  await removes('web')
})

test('a drain does not return while an instance is still stopping, or its replacement is not ready', async () => {
  const [stopped, well] = [join(shared, 'may-stop'), join(shared, 'well')]
  writeFileSync(well, '')
  const tally = cluster.tally()
  const command = `trap 'until [ -e ${stopped} ]; do sleep 0.05; done; exit' TERM; ${tally.command('sleep 600 & wait')}`
  await n1.apply({ name: 'slow', command, stopGrace: '5m', health: { command: ['test', '-e', well], every: '200ms' } })
  const [{ node }] = await shows('slow', { healthy: true })
  await cluster.until(() => tally.starts().length === 1)

  const { child, output, done } = n1.begin(['node', 'drain', node])
  await cluster.until(() => output.stderr.includes(`waiting for slow/0: slot 0 is stopping on ${node}`))
  rmSync(well)
  writeFileSync(stopped, '')
  await cluster.until(() =>
    /waiting for slow\/0: slot 0 is starting on n\d: its health check fails/.test(output.stderr),
  )
  expect(child.exitCode).toBeNull()
  writeFileSync(well, '')
  expect(await done).toMatchObject({ status: 0, stdout: `${node} drained\n` })
  expect(await n1.instances('slow')).toMatchObject([{ healthy: true, node: expect.not.stringContaining(node) }])
  expect(tally.overlaps()).toEqual([])
  await n1.ok('node', 'uncordon', node)
  await removes('slow')
})

test('a drain with no room elsewhere names what is stuck, leaves it running, and goes on once there is room', async () => {
  await n1.apply({ name: 'big', replicas: 3, exclusive: true, command: ['sleep', '600'] })
  const [{ node }] = await shows('big', { healthy: true }, { healthy: true }, { healthy: true })
  const { output, done } = n1.begin(['node', 'drain', node])
  await cluster.until(() => /stuck big\/0: .*no node will do.*an exclusive instance has it/.test(output.stderr))
  expect(cluster.copies('big')).toHaveLength(3)
  await n1.ok('scale', 'big', '2')
  expect(await done).toMatchObject({ status: 0 })
  expect(cluster.copies('big')).toEqual(['n1', 'n2', 'n3'].filter((name) => name !== node))
  await n1.ok('node', 'uncordon', node)
  await removes('big')
})
