import { Readable } from 'node:stream'
import { inflateRawSync } from 'node:zlib'
import { beforeAll, describe, expect, test } from 'vitest'
// A method is defined by loading its module, and this loads all that a daemon does.
import '../../src/daemon/daemon.ts'
import { noLoad, type Role, roles } from '../../src/model/node.ts'
import type { Workload } from '../../src/model/workload.ts'
import { canonicalJson } from '../../src/util/hash.ts'
import { encode } from '../../src/wire/codec.ts'
import { methods } from '../../src/wire/methods.ts'
import { sharedCluster, type TestNode } from '../support/cluster.ts'
import { newId, Puppet, type Target, targetOf } from '../support/puppet.ts'

/** Who is refused whatever they send. A new method needs a row, and if clients may send it, a probe below. */
const refused: Record<string, Role[]> = {
  place: ['worker', 'client', 'auditor'],
  unload: ['worker', 'client', 'auditor'],
  status: ['worker', 'client', 'auditor'],
  close: ['worker', 'client', 'auditor'],
  prunable: ['worker', 'client', 'auditor'],
  prefetch: ['worker', 'client', 'auditor'],
  tell: ['client', 'auditor'],
  lease: ['client', 'auditor'],
  secrets: ['client', 'auditor'],
  pin: ['client', 'auditor'],
  archive: ['client', 'auditor'],
  routes: ['client', 'auditor'],
  'taken-hosts': ['peer', 'worker', 'auditor'],
  'acme-challenge': ['client', 'auditor'],
  'describe-port': ['peer', 'client', 'auditor'],
  locate: ['peer', 'client', 'auditor'],
  'keep-archive': ['peer', 'worker', 'auditor'],
  offer: ['worker', 'auditor'],
  announce: ['worker', 'auditor'],
  inspect: ['worker', 'auditor'],
  statuses: ['worker', 'client', 'auditor'],
  decisions: ['worker', 'auditor'],
  settle: ['worker', 'auditor'],
  explain: ['worker', 'auditor'],
  'hold-ups': ['worker', 'auditor'],
  generations: ['worker', 'auditor'],
  'active-jobs': ['worker', 'auditor'],
  usage: ['client', 'auditor'],
  'mesh-usage': ['worker', 'auditor'],
  'queue-report': ['worker', 'client', 'auditor'],
  queue: ['worker', 'auditor'],
  'queue-places': ['worker', 'auditor'],
  'quota-use': ['worker', 'client', 'auditor'],
  'quota-storage': ['worker', 'auditor'],
  quotas: ['worker', 'auditor'],
  volumes: ['worker', 'auditor'],
  'delete-volume': ['worker', 'auditor'],
  'move-volumes': ['worker', 'auditor'],
  'export-volume': ['worker', 'auditor'],
  'import-volume': ['worker', 'auditor'],
  'fetch-volume': ['client', 'auditor'],
  ready: ['auditor'],
  output: ['auditor'],
  copy: ['auditor'],
  port: ['auditor'],
  session: ['auditor'],
  devices: ['auditor'],
  device: ['auditor'],
  'hook-failures': ['worker', 'auditor'],
  'note-upload': ['worker', 'client', 'auditor'],
  witnessed: ['worker'],
  checkpoint: ['worker'],
  entries: ['worker'],
  witness: [],
  pull: [],
  records: [],
  nodes: [],
}

const cluster = sharedCluster()
let n1: TestNode
let to: Target
let puppets: Record<Role, Puppet>
let scoped: Puppet
/** A workload outside the scope. It runs on n1. */
let payroll: Workload
let instance: string
/** What gives away that something outside the scope has been read. */
let marks: string[]

beforeAll(async () => {
  // The hook leaves a failure to tell of.
  const beforePlace = { command: 'echo confidential; exit 1', onFailure: 'warn' }
  const lab = { devices: { board: [{ id: 'b1' }] }, hooks: { devices: { board: { beforePlace } } } }
  n1 = await cluster.add('n1', { config: { ingress: { ca: 'internal', caddy: '/nonexistent/caddy' }, ...lab } })
  to = await targetOf(n1)
  const joined = await Promise.all(roles.map(async (role) => [role, await Puppet.join(cluster, role, role)]))
  puppets = Object.fromEntries(joined)
  scoped = await Puppet.join(cluster, 'scoped', 'client', 'team-')

  const listen =
    "require('net').createServer((s) => s.on('error', () => {})).listen(process.env.BERTH_PORT_HTTP, '127.0.0.1')"
  const spec = {
    command: [process.execPath, '-e', listen],
    ports: { http: 'auto' },
    health: { tcp: true, port: 'http', every: '1s' },
  }
  await n1.apply({
    name: 'payroll',
    ...spec,
    env: { WAGE: 'confidential' },
    resources: { board: 1 },
    nodes: ['n1'],
    volumes: { ledger: '/ledger' },
  })
  await n1.client.call('PUT /v1/secrets/:name', {
    params: { name: 'payroll-key' },
    bytes: Readable.from(['confidential']),
  })
  instance = (await cluster.until(async () => (await n1.instances('payroll')).find(({ healthy }) => healthy))).id
  payroll = await cluster.until(() => puppets.client.catalog.named('payroll'))

  // An unsettled decision, for `settle` to tell of: the puppet looks like a host, and takes no `place`.
  puppets.worker.mesh.heartbeats.load = () => noLoad
  await n1.apply({ name: 'payroll-night', command: 'sleep 600', nodes: ['worker'] })
  await cluster.until(async () => (await n1.decisions('payroll-night'))[0]?.state === 'unsettled')
  const queued = await n1.apply({ name: 'payroll-job', kind: 'job', command: 'true', selector: 'zone=none' })
  await n1.ok('quota', 'set', 'payroll', '--instances', '9')
  marks = ['payroll', 'confidential', 'ledger', instance, queued.uid]
})

test('the table has a row for every method', () => {
  expect(Object.keys(refused).sort()).toEqual([...methods.keys()].sort())
})

test.each(Object.entries(refused))('"%s" is refused to exactly %j', async (name, expected) => {
  // Whoever may send it gets as far as its body, which is none that any method takes.
  const codes = await Promise.all(roles.map(async (role) => (await puppets[role].call(to, name, 0)).code))
  expect(codes).toEqual(roles.map((role) => (expected.includes(role) ? 'forbidden' : 'malformed')))
})

interface Probe {
  body(): unknown
  /** What the scoped client gets. */
  code: 'ok' | 'forbidden'
  /** What one with no scope gets for the same request, which shows that the probe is aimed well. */
  unscoped: 'reads it' | 'ok' | 'conflict'
}

const probe = (code: Probe['code'], unscoped: Probe['unscoped'], body: Probe['body']) => ({ code, unscoped, body })
const probes: Record<string, Probe> = {
  pull: probe('ok', 'reads it', () => ({ after: { roster: 0, work: 0 } })),
  inspect: probe('ok', 'reads it', () => ({ uids: [payroll.uid], instances: true })),
  decisions: probe('ok', 'reads it', () => ({ unsettled: false })),
  'decisions by name': probe('ok', 'reads it', () => ({ workload: 'payroll', unsettled: false })),
  'decisions by id': probe('ok', 'reads it', () => ({ ids: [instance], unsettled: false })),
  settle: probe('ok', 'reads it', () => ({})),
  explain: probe('forbidden', 'reads it', () => ({ version: payroll.version, signer: to.id })),
  'explain of its own': probe('ok', 'ok', () => {
    const { version } = scoped.workload({ name: 'team-alone', command: 'true', exclusive: true })
    return { version, signer: scoped.mesh.id }
  }),
  'hold-ups': probe('forbidden', 'reads it', () => ({ node: to.id })),
  generations: probe('ok', 'reads it', () => ({ uid: payroll.uid })),
  'active-jobs': probe('ok', 'reads it', () => ({})),
  'mesh-usage': probe('ok', 'reads it', () => ({ hosts: [to.id], instances: true })),
  queue: probe('ok', 'reads it', () => ({ limit: 100 })),
  'queue-places': probe('ok', 'ok', () => ({ jobs: [{ uid: payroll.uid, priority: 0, use: 0, time: 0 }] })),
  quotas: probe('ok', 'reads it', () => ({})),
  'quota-storage': probe('forbidden', 'ok', () => ({ of: 'workload', items: [['payroll', 1, []]] })),
  devices: probe('ok', 'reads it', () => ({ from: 0 })),
  device: probe('forbidden', 'ok', () => ({ device: 'b1', do: 'uncordon' })),
  'hook-failures': probe('ok', 'reads it', () => ({ uid: payroll.uid })),
  nodes: probe('ok', 'ok', () => ({})),
  ready: probe('forbidden', 'ok', () => ({})),
  session: probe('forbidden', 'ok', () => ({ instance, begins: true })),
  output: probe('forbidden', 'ok', () => ({ instance, follow: false })),
  copy: probe('forbidden', 'ok', () => ({ instance, path: '.' })),
  port: probe('forbidden', 'ok', () => ({ workload: 'payroll', port: 'http' })),
  'taken-hosts': probe('ok', 'ok', () => ({ hosts: ['pay.example.com'] })),
  volumes: probe('forbidden', 'reads it', () => ({})),
  'delete-volume': probe('forbidden', 'conflict', () => ({ name: 'ledger' })),
  'export-volume': probe('forbidden', 'ok', () => ({ name: 'ledger' })),
  'import-volume': probe('forbidden', 'conflict', () => ({ name: 'ledger', replace: true })),
  'move-volumes': probe('forbidden', 'conflict', () => {
    const volumes = [{ name: 'ledger', ofProcesses: true }]
    const move = { id: newId(), from: to.id, to: puppets.worker.mesh.id, volumes, workloads: [], owner: to.id, time: 0 }
    return { move, step: 'look' }
  }),
  witnessed: probe('forbidden', 'ok', () => ({})),
  checkpoint: probe('forbidden', 'ok', () => ({ publish: false })),
  entries: probe('forbidden', 'reads it', () => ({ node: to.id, from: 0, to: 1000 })),
}

/** `offer` and `records` have tests of their own. The others only hand over what is the sender's own. */
const unprobed = ['offer', 'announce', 'records', 'keep-archive', 'witness']

describe('a scoped client', () => {
  test('is probed by every method that a client may send', () => {
    const open = Object.keys(refused).filter((name) => !refused[name]?.includes('client'))
    expect(open.filter((name) => !probes[name] && !unprobed.includes(name))).toEqual([])
  })

  test.each(Object.entries(probes))('gets nothing outside its scope by %s', async (title, { body, code, unscoped }) => {
    const [name = ''] = title.split(' ')
    const asked = body()
    const told = marks.filter((mark) => !JSON.stringify(asked).includes(mark) || code === 'ok')
    const [inside, outside] = [await scoped.call(to, name, asked), await puppets.client.call(to, name, asked)]
    expect([inside.code, told.filter((mark) => inside.bytes.includes(mark))]).toEqual([code, []])
    expect(outside.code).toBe(unscoped === 'reads it' ? 'ok' : unscoped)
    if (unscoped === 'reads it') expect(marks.filter((mark) => outside.bytes.includes(mark))).not.toEqual([])
  })

  test('can store no record of any kind outside its scope, by an offer or in a refusal', async () => {
    const { uid, version } = payroll
    const [self, nonce] = [scoped.mesh.id, newId()]
    const fresh = puppets.client.workload({ name: 'intruder', command: 'sleep 600' }).version
    const outside = [
      { kind: 'workload', ...fresh },
      { kind: 'workload', ...version, generation: 2, suspended: true },
      { kind: 'tombstone', origin: version.origin, final: true },
      { kind: 'claim', uid, counter: 2 },
      {
        kind: 'result',
        uid,
        slot: '0',
        round: 0,
        try: 1,
        decision: instance,
        node: to.id,
        exit: { reason: 'Unknown' },
      },
      { kind: 'dues', uid, dues: [1], through: 1 },
      { kind: 'secret', name: 'payroll-key', version: 9, by: self, time: 1, nonce, rekeyed: 0, readers: [], out: [] },
      { kind: 'settings', node: to.id, seq: 9, cordoned: true, draining: true, labels: {} },
      { kind: 'quota', prefix: 'team-', seq: 9, time: 1 },
      { kind: 'admission', node: self, name: 'scoped', role: 'peer' },
      { kind: 'forget', node: puppets.worker.mesh.id, stands: [], by: self },
    ]
    const records = outside.map((record) => scoped.mesh.messageSigner.sign('record', record))
    // They are well formed, so that only the sender's rights can be why they are refused.
    for (const sealed of records) scoped.mesh.records.open(sealed)
    const before = await n1.log()
    scoped.mesh.links.best(to.id)?.link.send(encode({ t: 'refusal', code: 'stranger', message: '', records }))
    expect((await scoped.call(to, 'offer', { records })).body).toEqual({ accepted: records.map(() => false) })
    expect(await n1.log()).toEqual(before)
  })

  test('can run a workload in its scope, but not one whose spec has a name outside it', async () => {
    const tally = cluster.tally()
    const signed = (name: string, nameInSpec: string) => {
      const { version } = scoped.workload({ name, command: tally.command(), nodes: ['n1'] })
      const origin = canonicalJson({ ...JSON.parse(version.origin), owner: to.id })
      const spec = canonicalJson({ ...JSON.parse(version.spec), name: nameInSpec })
      return scoped.mesh.messageSigner.sign('record', { kind: 'workload', ...version, origin, spec })
    }
    await scoped.call(to, 'offer', { records: [signed('team-x', 'outsider'), signed('team-web', 'team-web')] })
    await cluster.until(() => cluster.copies('team-web').length > 0 && tally.starts().length > 0)
    expect([tally.nodes(), cluster.copies('outsider'), cluster.copies('team-x')]).toEqual([['n1'], [], []])
  })
})

test.each(['worker', 'auditor'] as const)('no %s is given a spec by pull', async (role) => {
  const { code, bytes } = await puppets[role].call(to, 'pull', { after: { roster: 0, work: 0 } })
  expect([code, marks.filter((mark) => bytes.includes(mark))]).toEqual(['ok', []])
})

test('lists and fetches of records give each member what a plain pull does, and no more', async () => {
  const after = { roster: 0, work: 0 }
  const seqs = Array.from({ length: 256 }, (_, seq) => seq)
  const fetchedBy = async (puppet: Puppet) => {
    const listed = (await puppet.call(to, 'pull', { after, list: 'all' })).body.summaries
    const fetched = (await puppet.call(to, 'records', { feed: 'work', seqs, offset: 0, bytes: 100_000 })).body.pieces
    return [inflateRawSync(listed).includes(payroll.uid), inflateRawSync(fetched).includes('confidential')]
  }
  expect(await fetchedBy(puppets.client)).toEqual([true, true])
  for (const puppet of [scoped, puppets.worker, puppets.auditor])
    expect(await fetchedBy(puppet)).toEqual([false, false])
})
