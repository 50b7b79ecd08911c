import { execFileSync } from 'node:child_process'
import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { afterEach, beforeAll, describe, expect, test } from 'vitest'
import type { TestNode } from '../support/cluster.ts'
import { lacksNamespaces, networkedCluster } from '../support/networked.ts'
import { openFolder } from '../support/operator.ts'

/** Answers once it has read to the end, so it needs half-close. */
const database = `
net.createServer({ allowHalfOpen: true }, (socket) => {
  let question = ''
  socket.on('error', () => {}).on('data', (text) => { question += text })
  socket.on('end', () => socket.end(process.env.BERTH_NODE + ' got ' + question + '\\n'))
}).listen(process.env.BERTH_PORT_SQL, '127.0.0.1')`

/** Opens a connection for each question, and asks again only until it has had its first answer. */
const app = `
const [host, port] = process.env.BERTH_ADDR_DB.split(':')
function ask(number) {
  let answer = ''
  net.connect(port, host).end(String(number)).on('error', () => {}).on('data', (text) => { answer += text }).on('close', () => {
    if (!answer && number === 0) return setTimeout(ask, 100, 0)
    fs.appendFileSync(process.argv[1], answer || 'failed\\n')
    setTimeout(ask, 100, number + 1)
  })
}
ask(0)`

describe.skipIf(lacksNamespaces)('behind NATs (needs root, iproute2 and nftables)', () => {
  const cluster = networkedCluster()
  let hub: TestNode
  let home: TestNode
  let shop: TestNode
  let laptop: TestNode
  let auditor: TestNode

  beforeAll(async () => {
    hub = await cluster.add('hub')
    ;[home, shop, laptop, auditor] = await Promise.all([
      // These two have the same private address and port, so each finds itself where the other should be.
      cluster.add('home', { role: 'peer', behind: '192.168.1' }),
      cluster.add('shop', { role: 'worker', behind: '192.168.1' }),
      cluster.add('laptop', { role: 'client', behind: '192.168.2' }),
      cluster.add('auditor', { role: 'auditor', behind: '192.168.3' }),
    ])
  })

  afterEach(() => cluster.restore(hub, laptop))

  test('one invite is all that each role needs, and those that cannot dial each other use a relay', async () => {
    for (const node of [shop, laptop, auditor]) {
      await cluster.eventually(async () => {
        expect([(await node.sees(hub))?.link, (await node.sees(home))?.link]).toEqual(['direct', 'relayed'])
      })
    }
  })

  test('an address that a machine gets while its daemon runs reaches the others', async () => {
    const [enter = '', ...into] = hub.launch.prefix
    execFileSync(enter, [...into, 'ip', 'address', 'add', '10.77.1.3/24', 'dev', 'wan'])
    await cluster.eventually(async () => expect((await shop.sees(hub))?.addresses).toContain('10.77.1.3:7420'))
  })

  test("a client runs a job on a worker, and gets the job's output and exit code", async () => {
    const ran = await laptop.cli('run', '--selector', 'name=shop', '--', 'sh', '-c', 'echo "on $BERTH_NODE"; exit 7')
    expect(ran).toMatchObject({ status: 7, stdout: 'on shop\n' })
  })

  test('a peer owns a workload on a worker that it cannot dial', async () => {
    await home.apply({ name: 'till', command: 'exec sleep 600', nodes: ['shop'] })
    await cluster.eventually(async () => expect((await laptop.condition('till', 'Ready'))?.status).toBe('True'))
    expect(await laptop.workload('till')).toMatchObject({ owner: 'home', epoch: 1 })
    expect(cluster.copies('till')).toEqual(['shop'])
  })

  test("an auditor exports every node's log, and the export verifies", async () => {
    await hub.ok('run', '--selector', 'name=shop', '--', 'true')
    const dir = join(cluster.dir, 'export')
    await auditor.ok('audit', 'export', dir)
    expect(readdirSync(dir)).toEqual(expect.arrayContaining(cluster.nodes.map(({ name }) => name)))
    expect(readFileSync(join(dir, 'shop/events.jsonl'), 'utf8')).toContain('"instance.started"')
    await auditor.ok('audit', 'verify', dir)
  })

  test('an app reaches its database behind another NAT, and goes on when the client leaves', async () => {
    await cluster.add('depot', { role: 'worker', behind: '192.168.4' })
    const answers = join(openFolder(cluster, 'app'), 'answers')
    const workloads = [
      { name: 'db', command: [process.execPath, '-e', database], nodes: ['depot'], ports: { sql: 'auto' } },
      { name: 'app', command: [process.execPath, '-e', app, answers], nodes: ['shop'], connect: { db: 'db:sql' } },
    ]
    await laptop.ok(
      'apply',
      '--wait',
      '-f',
      cluster.file('shop.yaml', workloads.map((one) => JSON.stringify(one)).join('\n---\n')),
    )
    const lines = () => readFileSync(answers, 'utf8').split('\n').slice(0, -1)
    await cluster.until(() => lines().length > 0, 'an answer from the database')
    expect((await shop.sees({ name: 'depot' }))?.link).toBe('relayed')
    const before = cluster.nodes.flatMap((node) => node.processes())

    await laptop.stop()
    await cluster.until(async () => !(await hub.sees(laptop))?.online)
    const count = lines().length + 10
    await cluster.until(() => lines().length >= count, 'more answers')
    expect(lines().slice(0, count)).toEqual(Array.from({ length: count }, (_, at) => `depot got ${at}`))
    expect(cluster.nodes.flatMap((node) => node.processes())).toEqual(before)
  })
})
