import { createHash, randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { mkdirSync } from 'node:fs'
import { connect, createServer, type Server } from 'node:net'
import { join } from 'node:path'
import { Readable } from 'node:stream'
import { text } from 'node:stream/consumers'
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { BerthClient } from '../../src/api/client.ts'
import { apiOf } from '../../src/api/connect.ts'
import type { ApiConnections } from '../../src/api/connections.ts'
import type { Route } from '../../src/api/route.ts'
import { routes } from '../../src/api/routes/index.ts'
import { type Api, type RequestParts, Transport } from '../../src/api/transport.ts'
import { limits } from '../../src/model/limits.ts'
import type { Principal } from '../../src/requests/principal.ts'
import type { BerthError } from '../../src/util/errors.ts'
import { openCopy, openOutput } from '../../src/wire/streams.ts'
import { sharedCluster, type TestNode } from '../support/cluster.ts'
import { addInsider, type Insider } from '../support/insider.ts'

// A peer serves each kind of principal, and a client daemon with the same scope shows what that should get.

const cluster = sharedCluster()
const all: Route[] = routes
const nameOf = ({ method, path }: Route) => `${method} ${path}`
const built = (path: string) => import(new URL(`../../dist/${path}.js`, import.meta.url).href)
const tokenKey = 'ab'.repeat(32)
const password = 'hunter2'
const servers: Server[] = []
let host: TestNode
let laptop: TestNode
let peer: Insider
let api: ApiConnections
let dirs: Record<'scoped' | 'token' | 'viewer' | 'meshViewer' | 'admin', string>

/** A folder whose socket has that principal. */
async function serve(name: string, rights: Partial<Principal>) {
  const dir = join(cluster.dir, name)
  mkdirSync(dir)
  const id = rights.kind === 'token' ? tokenKey : peer.mesh.id
  const ended = new AbortController().signal
  const principal: Principal = { kind: 'user', id, name, role: 'client', readOnly: false, ended, ...rights }
  const server = createServer({ allowHalfOpen: true }, (socket) => api.serve(socket, principal))
  servers.push(server)
  await once(server.listen(join(dir, 'api.sock')), 'listening')
  return dir
}

/** It speaks first, and answers after the end of what it was sent. After `bye` it ends first, and prints what follows. */
const server = `
console.log('up')
require('net').createServer({ allowHalfOpen: true }, (socket) => {
  const hash = require('crypto').createHash('sha256')
  socket.on('error', () => {}).on('end', () => socket.writable && socket.end(hash.digest('hex'))).write('hello ')
  socket.on('data', (bytes) => {
    if (!socket.writable) console.log('late ' + bytes)
    else if (String(bytes) === 'break') socket.resetAndDestroy()
    else if (String(bytes) === 'bye') socket.end()
    else hash.update(bytes)
  })
}).listen(process.env.BERTH_PORT_TCP, '127.0.0.1')`

beforeAll(async () => {
  host = await cluster.add('host')
  ;[peer, laptop] = await Promise.all([
    addInsider(cluster, 'peer', {}),
    cluster.add('laptop', { role: 'client', scope: 'a-' }),
  ])
  api = new (await built('api/connections')).ApiConnections(peer.daemon, (await built('api/routes/index')).routes)
  dirs = {
    scoped: await serve('alice', { scope: 'a-', user: 'alice', hosts: ['*.example.test'] }),
    token: await serve('ci', { kind: 'token', scope: 'a-' }),
    viewer: await serve('viewer', { kind: 'token', scope: 'a-', readOnly: true }),
    meshViewer: await serve('mesh-viewer', { kind: 'token', readOnly: true }),
    admin: await serve('admin', { user: 'admin' }),
  }
  // Whatever is outside the scope has "zz" in its name, which no key, hash or time has.
  for (const scope of ['a', 'zz']) {
    for (const name of ['a-key', `${scope}-secret`])
      await host.client.call('PUT /v1/secrets/:name', { params: { name }, bytes: Readable.from(['x']) })
    const common = { nodes: ['host'], env: { PASSWORD: password }, secrets: { KEY: 'a-key' }, app: 'a-app' }
    await host.apply({ ...common, name: `${scope}-job`, kind: 'job', command: 'true' })
    await host.apply({
      ...common,
      name: `${scope}-web`,
      command: [process.execPath, '-e', server],
      ports: { tcp: 'auto' },
      health: { tcp: 'tcp' },
      volumes: { [`${scope}-data`]: '/data' },
    })
  }
  for (const prefix of ['a-', 'zz-'])
    await host.client.call('PATCH /v1/quotas/:prefix', { params: { prefix }, body: { instances: 100 } })
  await host.apply({ name: 'zz-site', command: 'true', replicas: 0, ports: { web: { hosts: ['shop.example.test'] } } })
  await cluster.eventually(async () => {
    for (const scope of ['a', 'zz']) {
      expect((await host.condition(`${scope}-web`, 'Ready'))?.status).toBe('True')
      expect((await host.condition(`${scope}-job`, 'Complete'))?.status).toBe('True')
    }
    expect(peer.daemon.node.catalog.named('zz-site')).toBeDefined()
  })
})

afterAll(async () => {
  for (const one of servers) one.close()
  api?.close()
  await peer?.daemon.stop()
})

/** What a route needs beyond a name in its path. */
function sampleOf(route: Route, name: string): RequestParts {
  const spec = { name, command: 'true' }
  const node = peer.mesh.id
  const samples: Record<string, RequestParts> = {
    'POST /v1/invites': { body: { role: 'worker' } },
    'POST /v1/tokens': { body: { name: 'sample', key: node, scope: 'a-' } },
    'POST /v1/audit/prune': { body: { before: '2020-01-01T00:00:00Z' } },
    'POST /v1/records': { body: ['AAAA'] },
    'PATCH /v1/nodes/:name/labels': { body: { zone: 'a' } },
    'PATCH /v1/quotas/:prefix': { body: { instances: 0 } },
    'POST /v1/nodes/:name/devices/cordon': { body: { id: 'a' } },
    'POST /v1/nodes/:name/devices/uncordon': { body: { id: 'a' } },
    'POST /v1/nodes/:name/devices/ready': { body: { id: 'a' } },
    'POST /v1/workloads': { body: [spec] },
    'PUT /v1/workloads/:name': { body: spec },
    'POST /v1/workloads/:name/changes': { body: { do: 'suspend' } },
    'POST /v1/workloads/:name/forward': { body: { local: 0, port: 'tcp' } },
    'POST /v1/workloads/:name/connections': { query: { port: 'tcp' } },
    'POST /v1/workloads/:name/exec': { bytes: Readable.from(['{"command":["true"]}\n'], { objectMode: false }) },
    'POST /v1/workloads/:name/attach': { bytes: Readable.from(['{}\n'], { objectMode: false }) },
    'POST /v1/volumes/:name/move': { query: { to: 'peer' } },
    'GET /v1/audit/logs/:node': { query: { source: node, size: peer.mesh.store.log.size } },
  }
  const params = {
    name: route.path.startsWith('/v1/nodes') ? 'host' : name,
    node,
    prefix: name,
    index: 0,
    size: 1,
    id: '0'.repeat(12),
    hash: `sha256:${'0'.repeat(64)}`,
  }
  return { params, ...samples[nameOf(route)] }
}

/** The folder of a socket, or a token's way in. */
type Way = string | Api

/** The answer, or of a watch what it first lists. An error, also one within a stream, gives its code too. */
async function ask(way: Way, route: string, parts: RequestParts): Promise<{ code?: string; text: string }> {
  try {
    let answer = ''
    for await (const chunk of await (typeof way === 'string' ? new Transport(way, 'claimed') : way).open(
      route,
      parts,
    )) {
      answer += chunk
      if (answer.includes('"type":"synced"')) break
    }
    return { code: /"type":"error","code":"([\w-]+)"/.exec(answer)?.[1], text: answer }
  } catch (error) {
    return { code: (error as BerthError).code, text: (error as BerthError).message }
  }
}

const askFor = (way: Way, route: Route, name: string) => ask(way, nameOf(route), sampleOf(route, name))
const reads = all.filter(({ method }) => method === 'GET')
const clientOf = (dir: string) => new BerthClient({ dir, user: 'claimed' })

describe('over all routes', () => {
  /** The routes that are not refused as forbidden. */
  async function openTo(way: Way, among: Route[], name: string) {
    const open: string[] = []
    for (const route of among) {
      const { code, text: answer } = await askFor(way, route, name)
      expect(['internal', 'no-answer'], `${nameOf(route)}: ${answer}`).not.toContain(code)
      if (code !== 'forbidden') open.push(nameOf(route))
    }
    return open.sort()
  }

  const forViewers = [
    'GET /v1/checkup',
    'GET /v1/decisions',
    'GET /v1/devices',
    'GET /v1/instances',
    'GET /v1/nodes',
    'GET /v1/openapi.json',
    'GET /v1/queue',
    'GET /v1/quotas',
    'GET /v1/self',
    'GET /v1/usage',
    'GET /v1/watch/instances',
    'GET /v1/watch/workloads',
    'GET /v1/workloads',
    'GET /v1/workloads/:name',
    'GET /v1/workloads/:name/explanation',
    'GET /v1/workloads/:name/hook-failures',
    'GET /v1/workloads/:name/logs',
  ]

  test('a viewer may read status and output, and nothing else', async () => {
    expect(await openTo(dirs.viewer, all, 'a-web')).toEqual(forViewers)
    const ofMesh = ['GET /v1/nodes/:name/drain', 'GET /v1/volumes']
    expect(await openTo(dirs.meshViewer, all, 'a-web')).toEqual([...forViewers, ...ofMesh].sort())
  })

  test('so may the holder of a read-only token', async () => {
    const token = (await host.ok('token', 'create', 'board', '--scope', 'a-', '--read-only')).trim()
    const holder = apiOf({ token })
    expect(await openTo(holder, all, 'a-web')).toEqual(forViewers)
    const { text: listed } = await ask(holder, 'GET /v1/workloads', {})
    expect(listed).toContain('"PASSWORD":"(hidden)"')
    expect(listed).not.toContain('zz-')
  })

  test('a viewer gets the names in env, and no value', async () => {
    for (const dir of [dirs.viewer, dirs.meshViewer])
      for (const route of all) expect((await askFor(dir, route, 'a-web')).text, nameOf(route)).not.toContain(password)
    const envOf = async (dir: string) =>
      (await clientOf(dir).call('GET /v1/workloads/:name', { params: { name: 'a-web' } })).spec.env
    expect(await envOf(dirs.viewer)).toEqual({ PASSWORD: '(hidden)' })
    expect(await envOf(dirs.token)).toEqual({ PASSWORD: password })
  })

  test('a name outside the scope is refused wherever a client daemon refuses it', async () => {
    // These read a log by position, and a client has a log of its own. They are tried below.
    // Only a token hands in records, and test/sim/tokens.test.ts holds those to its scope.
    // A client may reload its own node file and prune its own log, which no principal may.
    const compared = all.filter(
      ({ path }) => !/^\/v1\/(audit\/(proofs\/|logs\/|prune)|records|self\/reload)/.test(path),
    )
    const open = await openTo(laptop.dir, compared, 'zz-web')
    expect(open.filter((route) => route.includes(':name'))).toEqual([])
    for (const dir of [dirs.scoped, dirs.token]) expect(await openTo(dir, compared, 'zz-web')).toEqual(open)
    expect(await host.workload('zz-web')).toMatchObject({ generation: 1, deleting: false })
  })

  test('no answer names anything outside the scope', async () => {
    for (const route of reads.filter(({ path }) => path !== '/v1/openapi.json')) {
      for (const dir of [dirs.scoped, dirs.viewer]) {
        for (const name of ['a-web', 'a-site'])
          expect((await askFor(dir, route, name)).text, nameOf(route)).not.toContain('zz-')
      }
    }
    expect((await ask(dirs.admin, 'GET /v1/audit/log', {})).text).toContain('zz-web')
  })

  test('only the node itself may invite, forget, or have the daemon listen', async () => {
    const own = [
      'POST /v1/tokens',
      'GET /v1/tokens',
      'DELETE /v1/tokens/:name',
      'POST /v1/invites',
      'GET /v1/invites',
      'POST /v1/nodes/:name/forget',
      'POST /v1/self/reload',
      'POST /v1/audit/prune',
      'POST /v1/workloads/:name/forward',
    ]
    const among = all.filter((route) => route.access === 'node')
    expect(among.map(nameOf)).toEqual(expect.arrayContaining(own))
    expect(await openTo(dirs.admin, among, 'a-web')).toEqual([])
  })
})

describe('a principal with a scope gets what a client daemon gets', () => {
  const filters = [
    {},
    { prefix: 'a' },
    { prefix: 'a-w' },
    { prefix: 'zz' },
    { prefix: 'zz', finishedJobs: 0 },
    { app: 'a-app' },
    { app: 'a-app', finishedJobs: 0 },
    { finishedJobs: 0 },
    { finishedJobs: 1 },
  ]
  const lists = ['GET /v1/workloads', 'GET /v1/instances', 'GET /v1/watch/workloads', 'GET /v1/watch/instances']
  const dryRun = (spec: object): [string, RequestParts] => [
    'POST /v1/workloads',
    { query: { dryRun: true }, body: [{ name: 'a-new', command: 'true', nodes: ['host'], ...spec }] },
  ]
  const withoutChance = ({ code, text: answer }: { code?: string; text: string }) => ({
    code,
    text: answer.replace(/"uid":"\w+"/g, '').replace(/laptop|alice/g, 'NAME'),
  })

  test.each<[string, RequestParts]>([
    ...lists.flatMap((route) => filters.map((query): [string, RequestParts] => [route, { query }])),
    ['GET /v1/workloads', { query: { after: 'zz-job' } }],
    ['GET /v1/workloads', { query: { after: 'a-job', limit: 5 } }],
    ['GET /v1/decisions', {}],
    ['GET /v1/decisions', { query: { limit: 1 } }],
    ['GET /v1/secrets', {}],
    ['GET /v1/queue', {}],
    ['GET /v1/quotas', {}],
    ['GET /v1/workloads/a-site', {}],
    ['GET /v1/workloads/a-wbe', {}],
    ['GET /v1/workloads/a-web/explanation', {}],
    ['GET /v1/workloads/a-web/generations', {}],
    ['DELETE /v1/secrets/a-secrte', {}],
    dryRun({ secrets: { KEY: 'a-secrte' } }),
    dryRun({ connect: { site: 'a-z-site:web' } }),
    dryRun({ volumes: { 'a-data': '/data' }, nodes: ['peer'] }),
  ])('%s %j', async (route, parts) => {
    const [theirs, own] = [await ask(laptop.dir, route, parts), await ask(dirs.scoped, route, parts)]
    expect(withoutChance(own)).toEqual(withoutChance(theirs))
    expect(own.text).not.toContain('zz-')
  })

  test('the log has the changes within the scope, and each can be proved', async () => {
    const entriesOf = async (dir: string) =>
      (await ask(dir, 'GET /v1/audit/log', {})).text
        .trim()
        .split('\n')
        .map((line) => JSON.parse(line))
    const subjects = (entries: { workload?: string; secret?: string }[]) =>
      new Set(entries.flatMap(({ workload, secret }) => workload ?? secret ?? []))
    const own = await entriesOf(dirs.scoped)
    expect(subjects(own)).toEqual(subjects(await entriesOf(laptop.dir)))
    const other = (await entriesOf(dirs.admin)).find(({ workload }) => workload === 'zz-web')
    expect((await ask(dirs.scoped, `GET /v1/audit/proofs/${own[0].index}`, {})).code).toBeUndefined()
    expect((await ask(dirs.scoped, `GET /v1/audit/proofs/${other.index}`, {})).code).toBe('forbidden')
    const whole = { params: { node: peer.mesh.id }, query: { source: peer.mesh.id, size: 1 } }
    expect((await ask(dirs.scoped, 'GET /v1/audit/logs/:node', whole)).code).toBe('forbidden')
    const why = (name: string) => host.begin(['audit', 'why', name], { env: { BERTH_DIR: dirs.scoped } }).done
    expect(await Promise.all([why('a-web'), why('zz-web')])).toMatchObject([{ status: 0 }, { status: 1, stdout: '' }])
  })

  test("a host name that is taken, and a secret's users, name nothing outside it", async () => {
    const taken = await ask(dirs.scoped, ...dryRun({ ports: { web: { hosts: ['shop.example.test'] } } }))
    expect(taken).toEqual({ code: 'conflict', text: expect.stringContaining('a workload outside the scope of alice') })
    const request = { params: { name: 'a-key' }, bytes: Readable.from(['y']) }
    expect((await clientOf(dirs.scoped).call('PUT /v1/secrets/:name', request)).usedBy).toEqual(['a-job', 'a-web'])
  })

  test('a watch tells of no later change outside it', async () => {
    const changes = clientOf(dirs.viewer).lines('GET /v1/watch/workloads')
    while ((await changes.next()).value.type !== 'synced');
    await host.apply({ name: 'zz-late', command: 'true', replicas: 0 })
    await host.apply({ name: 'a-late', command: 'true', replicas: 0 })
    for await (const change of changes) {
      expect(JSON.stringify(change)).not.toContain('zz-')
      if (JSON.stringify(change).includes('a-late')) break
    }
  })

  test('a hint about a secret keeps to a scope that no member has', async () => {
    const dir = await serve('carol', { scope: 'z-', user: 'carol' })
    const body = { name: 'z-web', command: 'true', secrets: { KEY: 'z-secret' } }
    const applied = await ask(dir, 'PUT /v1/workloads/z-web', { body })
    const status = await cluster.until(async () =>
      /.*is not set.*/.exec((await ask(dir, 'GET /v1/workloads', {})).text),
    )
    const deleted = await ask(dir, 'DELETE /v1/secrets/z-secret', {})
    for (const answer of [applied.text, status[0], deleted.text])
      expect(answer).toMatch(/^(?!.*Did you mean).*z-secret/)
    expect((await ask(dirs.admin, 'DELETE /v1/secrets/z-secret', {})).text).toContain('Did you mean')
  })
})

describe('a host', () => {
  const grants = async () => (await host.log('a-web')).filter(({ type }) => type === 'access.granted')

  test('logs a token in place of the peer, and a user as the kernel named it', async () => {
    const before = (await grants()).length
    for (const dir of [dirs.token, dirs.scoped]) await ask(dir, 'GET /v1/workloads/a-web/logs', {})
    expect((await grants()).slice(before).map(({ actor }) => actor)).toEqual([
      { node: 'ci', id: tokenKey, user: 'claimed' },
      { node: 'peer', id: peer.mesh.id, user: 'alice' },
    ])
  })

  test('keeps a principal to its rights itself', async () => {
    const token = { kind: 'token', id: tokenKey, name: 'ci', scope: 'a-', readOnly: true } as const
    const streams = peer.mesh.streams.callingWith(peer.mesh.caller.actingFor(token))
    const [[own], [other], id] = await Promise.all([host.instances('a-web'), host.instances('zz-web'), host.id()])
    await expect(streams.open(id, openOutput, { instance: other.id, follow: false })).rejects.toThrow('ci may not use')
    await expect(streams.open(id, openCopy, { instance: own.id, path: '.' })).rejects.toThrow('ci is read-only')
  })
})

describe('connections', () => {
  test('forward listens in the CLI, carries each way of ending, and stops with the access', async () => {
    const access = new AbortController()
    const dir = await serve('forwarder', { kind: 'token', scope: 'a-', ended: access.signal })
    const { output, done } = host.begin(['forward', 'a-web', '0:tcp'], { env: { BERTH_DIR: dir } })
    const port = Number(await cluster.until(() => /:(\d+) leads to/.exec(output.stdout)?.[1]))
    const dial = async () => {
      const socket = connect({ host: '127.0.0.1', port, allowHalfOpen: true })
      expect(String(await once(socket, 'data'))).toBe('hello ')
      return socket.pause()
    }
    const bytes = randomBytes(5_000_000)
    expect(await text((await dial()).end(bytes))).toBe(createHash('sha256').update(bytes).digest('hex'))

    const halfOpen = await dial()
    halfOpen.write('bye')
    await once(halfOpen.resume(), 'end')
    halfOpen.end('words')
    await cluster.until(async () =>
      (await ask(dir, 'GET /v1/workloads/a-web/logs', {})).text.includes(btoa('late words\n')),
    )

    const broken = await dial()
    broken.write('break')
    await expect(text(broken)).rejects.toMatchObject({ code: 'ECONNRESET' })
    const forwards = (await host.log('a-web')).filter((entry) => entry.access === 'forward')
    expect(forwards).toMatchObject([{ actor: { node: 'forwarder', id: tokenKey } }])

    const open = text(await dial())
    const logs = text(
      await clientOf(dir).stream('GET /v1/workloads/:name/logs', {
        params: { name: 'a-web' },
        query: { follow: true },
      }),
    )
    access.abort(new (await built('util/errors')).BerthError('forbidden', 'it was revoked'))
    expect(await Promise.allSettled([open, logs])).toMatchObject([
      { reason: { code: 'ECONNRESET' } },
      { reason: { code: 'no-answer' } },
    ])
    expect(await done).toMatchObject({ status: 1, stderr: expect.stringContaining('it was revoked') })
  })

  test('forward refuses a viewer and an unknown port before it listens', async () => {
    const forward = (dir: string, port: string) =>
      host.begin(['forward', 'a-web', port], { env: { BERTH_DIR: dir } }).done
    expect(await Promise.all([forward(dirs.viewer, '0:tcp'), forward(dirs.token, '0:http')])).toMatchObject([
      { status: 1, stdout: '', stderr: expect.stringContaining('viewer is read-only') },
      { status: 2, stdout: '', stderr: expect.stringContaining('It has: tcp') },
    ])
  })

  test('one principal that holds too many keeps no other out', async () => {
    const dir = await serve('greedy', { scope: 'a-', user: 'greedy' })
    for (let open = 0; open < limits.apiConnectionsPerPrincipal; open++) {
      const socket = connect(join(dir, 'api.sock'))
      onTestFinished(() => void socket.destroy())
      await once(socket, 'connect')
      // The kernel's queue is short, and this process must take from it.
      if (open % 128 === 0) await ask(dir, 'GET /v1/self', {})
    }
    expect((await ask(dir, 'GET /v1/self', {})).code).toBe('busy')
    expect(await clientOf(dirs.scoped).call('GET /v1/self')).toMatchObject({
      name: 'peer',
      role: 'client',
      scope: 'a-',
      principal: { kind: 'user', name: 'alice' },
    })
  })
})
