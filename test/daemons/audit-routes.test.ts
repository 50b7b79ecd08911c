import { execFileSync } from 'node:child_process'
import { writeFileSync } from 'node:fs'
import { connect } from 'node:net'
import { Readable } from 'node:stream'
import { text } from 'node:stream/consumers'
import { beforeAll, expect, test } from 'vitest'
import { BerthClient } from '../../src/api/client.ts'
import { routes } from '../../src/api/routes/index.ts'
import { identityFromSeed } from '../../src/wire/keys.ts'
import { sharedCluster, type TestNode } from '../support/cluster.ts'
import type { Tally } from '../support/tally.ts'

const cluster = sharedCluster()
let [n1, n2]: TestNode[] = []
let holder: Tally

beforeAll(async () => {
  holder = cluster.tally()
  n1 = await cluster.add('n1')
  const hooks = { afterUnload: { command: 'exit 1', onFailure: 'halt' } }
  const failing = { board: { afterUnload: hooks.afterUnload } }
  const config = { devices: { board: [{ id: 'b1' }] }, hooks: { ...hooks, devices: failing } }
  n2 = await cluster.add('n2', { role: 'worker', config })
})

const [web, onN2] = [{ params: { name: 'web' } }, { params: { name: 'n2' } }]
const board = { ...onN2, body: { id: 'b1' } }
const box = { params: { name: 'box' } }
const spec = {
  name: 'web',
  command: [process.execPath, '-e', "require('net').createServer().listen(process.env.BERTH_PORT_HTTP, '127.0.0.1')"],
  health: { tcp: 'http' },
  nodes: ['n2'],
  ports: { http: 'auto' },
  volumes: { data: '/data' },
  resources: { board: 1 },
}
const drain = async (lines: AsyncIterable<unknown>) => {
  for await (const _ of lines);
}

/** For each route, in an order in which they work: the entry that it must cause, and a use of it. */
const uses: Record<string, [type: string, use: (client: BerthClient) => Promise<unknown>]> = {
  'POST /v1/invites': ['invite.created', (c) => c.call('POST /v1/invites', { body: { role: 'worker' } })],
  'DELETE /v1/invites/:id': [
    'invite.revoked',
    async (c) => {
      const { id } = await n1.client.call('POST /v1/invites', { body: { role: 'worker' } })
      await c.call('DELETE /v1/invites/:id', { params: { id } })
    },
  ],
  'PATCH /v1/quotas/:prefix': [
    'quota.changed',
    (c) => c.call('PATCH /v1/quotas/:prefix', { params: { prefix: 'team-' }, body: { instances: 1 } }),
  ],
  'DELETE /v1/quotas/:prefix': [
    'quota.changed',
    (c) => c.call('DELETE /v1/quotas/:prefix', { params: { prefix: 'team-' } }),
  ],
  'POST /v1/tokens': [
    'token.created',
    (c) =>
      c.call('POST /v1/tokens', { body: { name: 'web', key: identityFromSeed(Buffer.alloc(32)).id, admin: true } }),
  ],
  'DELETE /v1/tokens/:name': ['token.revoked', (c) => c.call('DELETE /v1/tokens/:name', web)],
  'PUT /v1/secrets/:name': [
    'secret.changed',
    (c) => c.call('PUT /v1/secrets/:name', { ...web, bytes: Readable.from([Buffer.from('value')]) }),
  ],
  'DELETE /v1/secrets/:name': ['secret.changed', (c) => c.call('DELETE /v1/secrets/:name', web)],
  'PUT /v1/volumes/:name/archive': [
    'volume.imported',
    (c) => {
      const bytes = Readable.from([execFileSync('tar', ['-cC', cluster.dir, 'n1.json'])])
      return c.call('PUT /v1/volumes/:name/archive', { ...box, query: { node: 'n1' }, bytes })
    },
  ],
  'GET /v1/volumes/:name/archive': ['volume.exported', (c) => drain(c.lines('GET /v1/volumes/:name/archive', box))],
  'POST /v1/volumes/:name/move': [
    'volume.frozen',
    async (c) => {
      // It does not stop until it is let, so the move stays unfinished.
      const command = `stop() { ${holder.gated()}; }; trap stop TERM; echo up; sleep 600 & wait`
      await n1.apply({ name: 'holder', command, nodes: ['n1'], volumes: { box: '/box' }, stopGrace: '1h' })
      await cluster.until(async () => (await n1.cli('logs', 'holder')).stdout === 'up\n')
      const events = c.lines('POST /v1/volumes/:name/move', { ...box, query: { to: 'n2' } })
      await events.next()
      await cluster.until(() => holder.starts().length > 0)
      await events.return(undefined)
    },
  ],
  'DELETE /v1/volumes/:name/move': [
    'volume.cancelled',
    (c) => c.call('DELETE /v1/volumes/:name/move', box).finally(() => holder.open()),
  ],
  'POST /v1/workloads': [
    'workload.applied',
    (c) => c.call('POST /v1/workloads', { body: [{ name: 'idle', command: 'true', replicas: 0 }] }),
  ],
  'POST /v1/workloads/:name/changes': [
    'workload.applied',
    (c) => c.call('POST /v1/workloads/:name/changes', { params: { name: 'idle' }, body: { do: 'suspend' } }),
  ],
  'PUT /v1/workloads/:name': [
    'workload.applied',
    async (c) => {
      await c.call('PUT /v1/workloads/:name', { ...web, body: spec })
      await cluster.until(async () => (await n1.condition('web', 'Ready'))?.status === 'True')
    },
  ],
  'GET /v1/workloads/:name/logs': ['access.granted', (c) => drain(c.lines('GET /v1/workloads/:name/logs', web))],
  'GET /v1/workloads/:name/files': ['access.granted', (c) => drain(c.lines('GET /v1/workloads/:name/files', web))],
  'POST /v1/workloads/:name/exec': ['exec.started', (c) => c.exec('web', { command: ['true'] }).exit],
  'POST /v1/workloads/:name/forward': [
    'access.granted',
    async (c) => {
      const local = await cluster.port()
      const events = c.lines('POST /v1/workloads/:name/forward', { ...web, body: { local, port: 'http' } })
      await events.next()
      const socket = connect(local, '127.0.0.1').on('error', () => undefined)
      await cluster.until(async () => (await entries()).some(({ access }) => access === 'forward'))
      socket.destroy()
      await events.return(undefined)
    },
  ],
  'POST /v1/workloads/:name/connections': [
    'access.granted',
    (c) => drain(c.lines('POST /v1/workloads/:name/connections', { ...web, query: { port: 'http' } })),
  ],
  'DELETE /v1/workloads/:name': [
    'workload.deleted',
    async (c) => {
      await c.call('DELETE /v1/workloads/:name', web)
      await cluster.until(async () => (await entries()).filter(({ type }) => type === 'hook.finished').length === 2)
    },
  ],
  'DELETE /v1/volumes/:name': [
    'volume.deleted',
    (c) => c.call('DELETE /v1/volumes/:name', { params: { name: 'data' } }),
  ],
  'POST /v1/nodes/:name/ready': ['node.changed', (c) => c.call('POST /v1/nodes/:name/ready', onN2)],
  'POST /v1/nodes/:name/devices/ready': ['device.changed', (c) => c.call('POST /v1/nodes/:name/devices/ready', board)],
  'POST /v1/nodes/:name/devices/cordon': [
    'device.changed',
    (c) => c.call('POST /v1/nodes/:name/devices/cordon', board),
  ],
  'POST /v1/nodes/:name/devices/uncordon': [
    'device.changed',
    (c) => c.call('POST /v1/nodes/:name/devices/uncordon', board),
  ],
  'POST /v1/self/reload': [
    'node.reloaded',
    (c) => {
      writeFileSync(`${n1.dir}.json`, JSON.stringify({ allow: { runtimes: ['process'] }, labels: { rack: '1' } }))
      return c.call('POST /v1/self/reload')
    },
  ],
  'PATCH /v1/nodes/:name/labels': [
    'node.changed',
    (c) => c.call('PATCH /v1/nodes/:name/labels', { ...onN2, body: { zone: 'a' } }),
  ],
  'POST /v1/nodes/:name/cordon': ['node.changed', (c) => c.call('POST /v1/nodes/:name/cordon', onN2)],
  'POST /v1/nodes/:name/drain': ['node.changed', (c) => c.call('POST /v1/nodes/:name/drain', onN2)],
  'POST /v1/nodes/:name/uncordon': ['node.changed', (c) => c.call('POST /v1/nodes/:name/uncordon', onN2)],
  'POST /v1/nodes/:name/forget': ['node.forgotten', (c) => c.call('POST /v1/nodes/:name/forget', onN2)],
  'POST /v1/audit/prune': [
    'log.pruned',
    (c) => c.call('POST /v1/audit/prune', { body: { before: new Date().toISOString(), unwitnessed: true } }),
  ],
}

/** Routes that are no GET, and decide nothing themselves. */
const exempt = [
  // It only brings forward questions that the controller asks anyway, and the controller logs each outcome.
  'POST /v1/settle',
  // It fills a cache. Nothing can use the files until an apply, whose entry has their hash.
  'POST /v1/files',
  'POST /v1/files/:hash/missing',
  'POST /v1/files/:hash',
  'POST /v1/images',
  // Its actor is the token that signed the records, as test/apps/tokens.slow.ts shows.
  'POST /v1/records',
  // Only a job's author may attach, and the job's entry names that author.
  'POST /v1/workloads/:name/attach',
  // It takes a split to flag a node. test/sim/invites.test.ts has one, and checks the entry.
  'POST /v1/nodes/:name/accept',
]

async function entries() {
  const logs = await Promise.all([n1, n2].map(async ({ client }) => text(await client.stream('GET /v1/audit/log'))))
  return logs
    .join('')
    .split('\n')
    .filter(Boolean)
    .map((line) => JSON.parse(line))
}

test('every route that changes state or rights is tried here', () => {
  const changing = routes.filter(({ method, changes }) => changes || method !== 'GET')
  const untried = changing.map(({ method, path }) => `${method} ${path}`).filter((name) => !Object.hasOwn(uses, name))
  expect(untried.sort()).toEqual(exempt.toSorted())
})

test('each of them is logged with its actor', async () => {
  for (const [name, [type, use]] of Object.entries(uses)) {
    const user = `user ${Object.keys(uses).indexOf(name)}`
    await use(new BerthClient({ dir: n1.dir, user }))
    const actor = { node: 'n1', id: await n1.id(), user }
    expect(
      (await entries()).filter((entry) => entry.actor?.user === user),
      name,
    ).toContainEqual(expect.objectContaining({ type, actor }))
  }
})
