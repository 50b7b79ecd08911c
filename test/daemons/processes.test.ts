import { readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { beforeAll, describe, expect, test } from 'vitest'
import { isAlive } from '../../src/supervisor/processes.ts'
import { readText } from '../../src/system/files.ts'
import { sharedCluster, type TestNode } from '../support/cluster.ts'
import { lacksRoot, openFolder, operatorAt } from '../support/operator.ts'

const cluster = sharedCluster()
let owner: TestNode
let host: TestNode
let shared: string
const { reaches, shows, removes } = operatorAt(cluster, () => owner)
const apply = (name: string, fields: object) => owner.apply({ name, nodes: ['host'], ...fields })
const job = (name: string, fields: object) => apply(name, { kind: 'job', ...fields })
const lines = (file: string) => (readText(join(shared, file)) ?? '').split('\n').slice(0, -1)
const listener = (handler: string) => [
  process.execPath,
  '-e',
  `http.createServer((request, response) => { ${handler} }).listen(process.env.BERTH_PORT_HTTP, '127.0.0.1')`,
]

beforeAll(async () => {
  shared = openFolder(cluster, 'shared')
  owner = await cluster.add('owner')
  const devices = { gpu: [{ id: 'a' }, { id: 'b' }] }
  host = await cluster.add('host', { role: 'worker', config: { devices, allow: { paths: [shared] } } })
})

describe.concurrent('on a running host', () => {
  test('a service that crashes is restarted in place, ever more slowly, and says so', async () => {
    await apply('crashing', { command: `date +%s%3N >>${shared}/crashes; exit 7` })
    await reaches('crashing', 'Degraded', {
      reason: 'Restarting',
      message: expect.stringContaining('exited with code 7'),
    })
    await cluster.until(() => lines('crashes').length >= 5)
    const starts = lines('crashes').map(Number)
    // Less its jitter, the backoff doubles from 125 ms.
    for (const n of [0, 1, 2, 3]) expect(Number(starts[n + 1]) - Number(starts[n])).toBeGreaterThanOrEqual(125 * 2 ** n)
    expect(await owner.decisions('crashing')).toHaveLength(1)
    await removes('crashing')
  })

  test('a job is tried as often as its retries allow, and a time-out is named', async () => {
    await job('second-time', { retries: 5, command: `echo $BERTH_TRY >>${shared}/second; [ $BERTH_TRY = 2 ]` })
    await job('too-slow', { retries: 1, timeout: '300ms', command: 'exec sleep 600' })
    await reaches('second-time', 'Complete')
    expect(lines('second')).toEqual(['1', '2'])
    await reaches('too-slow', 'Failed', { status: 'True', reason: 'TimedOut' })
    await shows('too-slow', { state: 'exited', reason: 'TimedOut', try: 2 })
    expect(cluster.copies('too-slow')).toEqual([])
  })

  test('cancel stops a job with SIGTERM, grants no retry, and keeps its record', async () => {
    const tally = cluster.tally()
    await job('unwanted', { retries: 3, command: `trap 'exit 9' TERM; ${tally.command('sleep 600 & wait')}` })
    await cluster.until(() => tally.starts().length > 0)
    await owner.ok('cancel', 'unwanted')
    await reaches('unwanted', 'Failed', { status: 'True', reason: 'Cancelled' })
    await shows('unwanted', { state: 'exited', reason: 'Stopped', exitCode: 9 })
    expect(tally.starts()).toHaveLength(1)
    expect(cluster.copies('unwanted')).toEqual([])
  })

  test.skipIf(lacksRoot)('an out-of-memory kill is named as such (needs root)', async () => {
    await job('hungry', { command: ['tail', '/dev/zero'], resources: { memory: '16Mi' } })
    await reaches('hungry', 'Failed', { reason: 'OutOfMemory', message: 'slot 0 ran out of memory' })
    await shows('hungry', { reason: 'OutOfMemory', exitCode: 137 })
  })

  test.skipIf(lacksRoot)("a workload is kept from its daemon's key, store and socket (needs root)", async () => {
    const script = `
      const tried = (open) => { try { open(); return 'open' } catch ({ code }) { return code } }
      const results = ['key', 'store/CURRENT'].map((name) => tried(() => fs.readFileSync('${host.dir}/' + name)))
      const dial = (name) => new Promise((done) =>
        net.connect('${host.dir}/' + name, () => done('open')).on('error', ({ code }) => done(code)))
      Promise.all(['api.sock', 'supervisor/control.sock'].map(dial)).then((dialled) => {
        fs.writeFileSync('${shared}/reach', [...results, ...dialled].join())
        process.exit()
      })`
    await job('curious', { command: [process.execPath, '-e', script] })
    await reaches('curious', 'Complete')
    expect(readFileSync(join(shared, 'reach'), 'utf8')).toBe('EACCES,EACCES,EACCES,EACCES')
  })

  test('a volume outlives the workload that wrote it', async () => {
    const volumes = { data: '/var/data' }
    await job('writer', { volumes, command: 'echo kept >"$BERTH_VOLUME_DATA/note"' })
    await reaches('writer', 'Complete')
    await removes('writer')
    await job('reader', { volumes, command: `cp "$BERTH_VOLUME_DATA/note" ${shared}/note` })
    await reaches('reader', 'Complete')
    expect(lines('note')).toEqual(['kept'])
  })

  test.skipIf(lacksRoot)('a mount can be read-only, and must lie within allow.paths (needs root)', async () => {
    const to = openFolder(cluster, 'mounted')
    writeFileSync(join(shared, 'input'), 'given\n')
    const command = `cp ${to}/input ${shared}/copied && ! touch ${to}/written`
    await job('mounting', { mounts: [{ from: shared, to, readOnly: true }], command })
    await job('outside', { mounts: [{ from: to, to }], command })
    await reaches('mounting', 'Complete')
    expect(lines('copied')).toEqual(['given'])
    await reaches('outside', 'Ready', { reason: 'NoMatch', message: expect.stringContaining('allow.paths') })
  })

  test('a fixed port is given to one replica of a host, and auto ports lie outside the ephemeral range', async () => {
    const port = await cluster.port()
    await apply('ported', { replicas: 2, ports: { http: port, admin: 'auto' }, command: listener('response.end()') })
    await reaches('ported', 'Ready', { reason: 'NotAvailable', message: expect.stringContaining(`port ${port}`) })
    const [{ ports }] = await shows('ported', { state: 'running' })
    await cluster.until(async () => (await fetch(`http://127.0.0.1:${port}`)).ok)
    const [low = 0, high = 0] = readFileSync('/proc/sys/net/ipv4/ip_local_port_range', 'utf8').split(/\s+/).map(Number)
    expect(ports).toEqual({ http: port, admin: expect.toSatisfy((auto) => auto < low || auto > high) })
    await removes('ported')
  })

  test.for(['http', 'tcp', 'command'] as const)('Ready follows a check by %s, which restarts nothing', async (kind) => {
    const [name, flag] = [`by-${kind}`, join(shared, `well-${kind}`)]
    const whileFlagged = `
      const server = net.createServer((socket) => socket.destroy())
      setInterval(() => {
        if (!fs.existsSync('${flag}')) server.close()
        else if (!server.listening) server.listen(process.env.BERTH_PORT_HTTP, '127.0.0.1')
      }, 50)`
    const [check, command] = {
      http: [
        '/up',
        listener(`response.writeHead(request.url === '/up' && fs.existsSync('${flag}') ? 200 : 503).end()`),
      ],
      tcp: [true, [process.execPath, '-e', whileFlagged]],
      command: [['test', '-e', flag], 'exec sleep 600'],
    }[kind]
    await apply(name, { command, ports: { http: 'auto' }, health: { [kind]: check, every: '100ms' } })
    await reaches(name, 'Progressing', { message: expect.stringContaining('its health check fails') })
    writeFileSync(flag, '')
    await reaches(name, 'Ready')
    rmSync(flag)
    await reaches(name, 'Degraded', { status: 'True', reason: 'Unhealthy' })
    await shows(name, { state: 'running', healthy: false, restarts: 0 })
    await removes(name)
  })
})

test('a device is never granted twice, also across a restart of the daemon', async () => {
  const tally = cluster.tally()
  const command = `BERTH_SLOT=$CUDA_VISIBLE_DEVICES-$BERTH_DEVICE_GPU; ${tally.gated()}`
  await job('first', { resources: { gpu: 1 }, command })
  await cluster.until(() => tally.starts().length === 1)
  await host.restart()
  await job('rest', { replicas: 3, resources: { gpu: 1 }, command })
  await cluster.until(() => tally.starts().length === 2)
  await reaches('rest', 'Ready', { reason: 'NotAvailable', message: expect.stringContaining('0 gpu free') })
  expect(tally.starts().map(({ slot }) => slot)).toEqual(['a-a', 'b-b'])
  tally.open()
  await reaches('rest', 'Complete')
  expect(tally.starts()).toHaveLength(4)
  expect(tally.overlaps()).toEqual([])
})

test('after a restart of the daemon, a stop still gives its grace and then ends the whole tree', async () => {
  const note = `echo $$ >>${shared}/tree`
  const deaf = `trap "" TERM; ${note}; exec sleep 600`
  const command = `setsid sh -c '${deaf}' & (sh -c '${deaf}' &); trap 'date +%s%3N >${shared}/term' TERM; ${note}; while :; do sleep 1; done`
  await apply('stubborn', { command, stopGrace: '1s' })
  await cluster.until(() => lines('tree').length === 3)
  await host.restart()
  const askedAtMs = Date.now()
  await removes('stubborn')
  expect(Date.now() - askedAtMs).toBeGreaterThanOrEqual(1000)
  expect(lines('term')).toHaveLength(1)
  expect(lines('tree').filter((pid) => /\) [^Z]/.test(readText(`/proc/${pid}/stat`) ?? ''))).toEqual([])
})

test('killing the daemon loses no process, output or exit code', async () => {
  const [service, batch] = [cluster.tally(), cluster.tally()]
  await apply('steady', { command: service.command() })
  await job('unseen', { command: `echo before; (${batch.gated()}); echo after; exit 42` })
  await cluster.until(() => service.starts().length + batch.starts().length === 2)
  const running = host.processes('steady')
  await host.kill()
  batch.open()
  await cluster.until(() => host.processes('unseen').length === 0)
  await host.start()
  await shows('unseen', { state: 'exited', exitCode: 42 })
  expect(await owner.ok('logs', 'unseen')).toBe('before\nafter\n')
  await shows('steady', { state: 'running', healthy: true, restarts: 0 })
  expect(host.processes('steady')).toEqual(running)
  await removes('steady')
})

test('killing the supervisor leaves no orphan and no second copy, and runs no job again', async () => {
  const [service, batch] = [cluster.tally(), cluster.tally()]
  await apply('orphaned', { command: service.command() })
  await job('once', { command: batch.command() })
  await cluster.until(() => service.starts().length + batch.starts().length === 2)
  const before = host.processes()
  await host.signalSupervisor('SIGKILL')
  await shows('orphaned', { state: 'running', restarts: 1 })
  await reaches('once', 'Failed', { status: 'True', reason: 'Unknown' })
  await cluster.until(() => service.starts().length === 2)
  expect(before.filter(isAlive)).toEqual([])
  expect(service.overlaps()).toEqual([])
  expect(batch.starts()).toHaveLength(1)
})
