import { createHash, randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { connect } from 'node:net'
import { text } from 'node:stream/consumers'
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest'
import { parseSpec } from '../../src/model/spec-rules.ts'
import { describePort } from '../../src/wire/own-ports.ts'
import { locate, openCopy, openOutput, openPort } from '../../src/wire/streams.ts'
import { sharedCluster, type TestNode } from '../support/cluster.ts'
import { addInsider, type Insider } from '../support/insider.ts'

const cluster = sharedCluster({ proxied: true })
let peer: TestNode
let near: TestNode
let far: TestNode
let laptop: Insider
let insider: Insider

/** Answers only after the end of what it was sent. On `flood` it writes for as long as it can, and prints how much. */
const server = `
require('net').createServer({ allowHalfOpen: true }, (socket) => {
  const hash = require('crypto').createHash('sha256')
  socket.on('error', () => {}).on('end', () => socket.end(process.env.BERTH_NODE + ' ' + hash.digest('hex')))
  socket.on('data', (bytes) => {
    if (String(bytes) === 'break') return socket.resetAndDestroy()
    if (String(bytes) !== 'flood') return hash.update(bytes)
    const more = (error) => error || socket.write(Buffer.alloc(2 ** 20), (error) => { console.log('MiB'); more(error) })
    more()
  })
}).listen(process.env.BERTH_PORT_PG, '127.0.0.1')`

const db = (name: string, node: string) =>
  peer.apply({
    name,
    command: [process.execPath, '-e', server],
    selector: `name=${node}`,
    ports: { pg: 'auto', admin: 'auto' },
    health: { tcp: 'pg' },
  })
const app = (name: string, node: string, target: string) => ({
  name,
  nodes: [node],
  connect: { 'main-db': target },
  command: 'echo $BERTH_ADDR_MAIN_DB; exec sleep 600',
})
const portOf = async (name: string, via = peer) =>
  Number(await cluster.until(async () => /^127\.0\.0\.1:(\d+)\n/.exec((await via.cli('logs', name)).stdout)?.[1]))
const dial = (port: number) => connect({ host: '127.0.0.1', port, allowHalfOpen: true })
const exchange = (port: number, bytes: Buffer | string = '') => text(dial(port).end(bytes))
const servedBy = async (port: number) => (await exchange(port)).split(' ')[0]
const grants = async (node: TestNode, access: string) =>
  (await node.log()).filter((entry) => entry.type === 'access.granted' && entry.access === access)

async function forwarded(node: TestNode, name: string) {
  const running = node.begin(['forward', name, '0:pg'])
  const port = Number(await cluster.until(() => /:(\d+) leads to/.exec(running.output.stdout)?.[1]))
  return { ...running, port }
}

beforeAll(async () => {
  peer = await cluster.add('peer')
  ;[near, far, laptop, insider] = await Promise.all([
    cluster.add('near', { role: 'worker' }),
    cluster.add('far', { role: 'worker' }),
    addInsider(cluster, 'laptop', { role: 'client', scope: 'a-', proxied: false }),
    addInsider(cluster, 'insider', { role: 'worker', proxied: false }),
  ])
  await Promise.all([db('a-db', 'far'), db('payroll', 'far')])
  for (const name of ['a-db', 'payroll']) await peer.ok('wait', name, '--for', 'condition=Ready')
})
afterAll(() => Promise.all([laptop?.daemon.stop(), insider?.daemon.stop()]))

afterEach(async () => {
  await cluster.restore(peer, near, far)
  await cluster.until(async () => (await peer.sees({ name: 'insider' }))?.ready)
})

describe('forward', () => {
  test.each(['peer', 'far'])(
    'on %s it carries bytes, a half-close and a reset, until it is interrupted',
    async (name) => {
      const { port, child, done } = await forwarded(name === 'peer' ? peer : far, 'a-db')
      const bytes = randomBytes(5_000_000)
      expect(await exchange(port, bytes)).toBe(`far ${createHash('sha256').update(bytes).digest('hex')}`)
      const broken = dial(port)
      broken.write('break')
      await expect(text(broken)).rejects.toMatchObject({ code: 'ECONNRESET' })
      const own = (await grants(far, 'forward')).filter(({ actor }) => (actor as { node: string }).node === name)
      expect(own).toMatchObject([{ workload: 'a-db', port: 'pg', actor: { user: expect.any(String) } }])
      child.kill('SIGINT')
      expect((await done).status).toBe(0)
      await cluster.eventually(() => expect(exchange(port)).rejects.toMatchObject({ code: 'ECONNREFUSED' }))
    },
  )

  test('a connection that is not read holds its sender back, and no other', async () => {
    const { port, child } = await forwarded(peer, 'payroll')
    const idle = dial(port).on('error', () => {})
    idle.write('flood')
    await once(idle, 'readable')
    // Without back-pressure, the flood would keep pace with these.
    for (let round = 0; round < 6; round++) expect(await exchange(port, Buffer.alloc(16 * 2 ** 20))).toMatch(/^far /)
    expect((await peer.ok('logs', 'payroll')).split('\n').length).toBeLessThan(64)
    idle.destroy()
    child.kill()
  })

  test('two services on one host that are used in turn each reach all their instances', async () => {
    const echoPort = `require('net').createServer((socket) => socket.on('error', () => {}).end(String(socket.localPort)))
      .listen(process.env.BERTH_PORT_PG, '127.0.0.1')`
    const spec = { command: [process.execPath, '-e', echoPort], ports: { pg: 'auto' }, health: { tcp: 'pg' } }
    const names = ['left', 'right']
    for (const name of names) await peer.apply({ ...spec, name, nodes: ['near'], replicas: 2 })
    for (const name of names) await peer.ok('wait', name, '--for', 'condition=Ready')
    const tunnels = await Promise.all(names.map((name) => forwarded(peer, name)))
    const reached = names.map(() => new Set<string>())
    for (let round = 0; round < 4; round++) {
      for (const [at, { port }] of tunnels.entries()) reached[at]?.add(await exchange(port))
    }
    for (const { child } of tunnels) child.kill()
    for (const name of names) await peer.delete(name)
    expect(reached.map(({ size }) => size)).toEqual([2, 2])
  })

  test('a port that the workload lacks, or that is taken here, is refused', async () => {
    expect((await peer.cli('forward', 'a-db', '0:http')).stderr).toContain('has no port "http". It has: admin, pg')
    expect((await peer.cli('forward', 'a-db', `${peer.port}:pg`)).stderr).toContain('cannot listen on')
    expect((await peer.cli('forward', 'a-db', '8080')).status).toBe(2)
  })
})

describe('rights', () => {
  test('a host lets a client in only within its scope', async () => {
    const [own, other] = await Promise.all(['a-db', 'payroll'].map(async (name) => (await peer.instances(name))[0]))
    const knocks = ({ id, workload } = { id: '', workload: '' }) => [
      laptop.knock('far', openOutput, { instance: id, follow: false }),
      laptop.knock('far', openCopy, { instance: id, path: '.' }),
      laptop.knock('far', openPort, { workload, port: 'pg' }),
    ]
    await Promise.all(knocks(own))
    expect(await Promise.allSettled(knocks(other))).toMatchObject(Array(3).fill({ reason: { code: 'forbidden' } }))
    const logged = (await far.log()).filter(
      ({ type, actor }) => type !== 'requests.refused' && (actor as { node?: string })?.node === 'laptop',
    )
    expect(logged.map(({ type, workload, access }) => `${type} ${workload} ${access}`).sort()).toEqual(
      ['cp', 'forward', 'logs'].map((access) => `access.granted a-db ${access}`),
    )
  })

  test.each([
    ['connect', app('a-spy', 'near', 'payroll:pg'), 'connects to "payroll"'],
    ['an app', { name: 'a-spy', image: 'spy', app: 'payroll' }, 'is in the app "payroll"'],
  ])('a client cannot leave its scope by way of %s', async (_, fields, cause) => {
    const { changes, versions } = laptop.daemon.node
    const spec = parseSpec(fields)
    await expect(changes.apply([spec], {})).rejects.toThrow(`${cause}, outside the scope of laptop`)
    const sealed = laptop.mesh.messageSigner.sign('record', { kind: 'workload', ...versions.draft(spec, {}).version })
    expect(await laptop.mesh.replication.offerTo(await peer.id(), [sealed])).toBe(false)
    expect(await peer.workload('a-spy')).toBeUndefined()
  })

  test('a worker is let in only with its own placement, and only to what that names', async () => {
    await peer.apply(app('inside', 'insider', 'a-db:pg'))
    await portOf('inside')
    const [{ id = '' } = {}] = await peer.instances('inside')
    const { evidence, workload } = insider.daemon.node.host?.assignment(id) ?? {}
    const pass = { evidence, version: workload?.sealed }
    const spec = workload?.version.spec.replace('a-db:pg', 'payroll:pg')
    const altered = {
      evidence,
      version: insider.mesh.messageSigner.sign('record', { kind: 'workload', ...workload?.version, spec }),
    }
    await insider.knock('far', openPort, { workload: 'a-db', port: 'pg', pass })
    const describePortOf = async (workload: string) =>
      insider.mesh.caller.call(await peer.id(), describePort, { workload, port: 'pg', pass: pass as never })
    expect((await describePortOf('a-db')).body).toEqual({ port: { count: 1, protocol: 'tcp' } })
    const refusals = await Promise.allSettled([
      insider.knock('far', openPort, { workload: 'a-db', port: 'pg' }),
      insider.knock('far', openPort, { workload: 'a-db', port: 'admin', pass }),
      insider.knock('far', openPort, { workload: 'payroll', port: 'pg', pass }),
      insider.knock('far', openPort, { workload: 'payroll', port: 'pg', pass: altered }),
      laptop.knock('far', openPort, { workload: 'a-db', port: 'pg', pass }),
      insider.mesh.caller.call(await peer.id(), locate, { workload: 'payroll', port: 'pg', pass: pass as never }),
      describePortOf('payroll'),
    ])
    expect(refusals).toMatchObject(Array(7).fill({ reason: { code: 'forbidden' } }))
  })

  test('a host remembers what it has granted only while the instance lives', async () => {
    await db('brief', 'insider')
    await peer.ok('wait', 'brief', '--for', 'condition=Ready')
    const rows = () => insider.mesh.store.table('port-grant').scan()
    await insider.knock('insider', openPort, { workload: 'brief', port: 'pg' })
    expect(await rows()).toHaveLength(1)
    await peer.ok('delete', 'brief', '--wait')
    await cluster.until(async () => (await rows()).length === 0)
  })
})

test("an app's address leads to its database through all that befalls them", { timeout: 180_000 }, async () => {
  const client = await cluster.add('visitor', { role: 'client', scope: 'a-' })
  await db('a-store', 'far')
  await peer.ok('wait', 'a-store', '--for', 'condition=Ready')

  // Through a relay, and after the client that applied it has left.
  cluster.partition([near], [far])
  await client.apply(app('a-app', 'near', 'a-store:pg'))
  await client.stop()
  const port = await portOf('a-app')
  const [low = 0, high = 0] = readFileSync('/proc/sys/net/ipv4/ip_local_port_range', 'utf8').split(/\s/).map(Number)
  expect(port < low || port > high).toBe(true)
  expect(await Promise.all([port, port, port].map(servedBy))).toEqual(['far', 'far', 'far'])
  expect((await near.sees(far))?.link).toBe('relayed')
  cluster.heal()

  const bytes = randomBytes(5_000_000)
  expect(await exchange(port, bytes)).toBe(`far ${createHash('sha256').update(bytes).digest('hex')}`)
  const broken = dial(port)
  broken.write('break')
  await expect(text(broken)).rejects.toMatchObject({ code: 'ECONNRESET' })

  // A connection waits for the daemon at either end, and works while no peer answers. The grant is logged only once.
  await peer.kill()
  for (const node of [near, far]) {
    await node.kill()
    const waiting = dial(port)
    await once(waiting, 'connect')
    const [answer] = await Promise.all([text(waiting.end()), node.start()])
    expect(answer).toMatch(/^far /)
  }
  await peer.start()
  const own = (await grants(far, 'connect')).filter((entry) => entry.for === 'a-app')
  expect(own).toMatchObject([{ workload: 'a-store', port: 'pg', actor: { node: 'near' } }])

  // It follows the database when that moves.
  await cluster.linked(peer, near, far)
  for (const node of ['peer', 'near']) {
    await db('a-store', node)
    await cluster.until(async () => (await peer.instances('a-store')).some((one) => one.node === node && one.healthy))
    expect(await servedBy(port)).toBe(node)
  }

  // It is closed when the instance ends.
  await peer.ok('delete', 'a-app', '--wait')
  await expect(exchange(port)).rejects.toMatchObject({ code: 'ECONNREFUSED' })
})
