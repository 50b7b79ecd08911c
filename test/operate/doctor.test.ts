import { chmodSync, existsSync, readdirSync, renameSync, rmSync, type StatsFs } from 'node:fs'
import { join } from 'node:path'
import { afterEach, beforeAll, describe, expect, test } from 'vitest'
import { checkFileSystem } from '../../src/cli/doctor/disk.ts'
import type { Finding } from '../../src/cli/doctor/finding.ts'
import { checkClocks, checkLinks, checkVersions, checkZoneRules } from '../../src/cli/doctor/mesh.ts'
import { checkCgroups, checkRuntimes } from '../../src/cli/doctor/runtimes.ts'
import { version } from '../../src/model/version.ts'
import type { NodeView } from '../../src/model/views.ts'
import { processWarnings } from '../../src/supervisor/warnings.ts'
import { sharedCluster, type TestNode } from '../support/cluster.ts'

const saying = (status: string, text: string, remedy = '') => ({
  status,
  message: expect.stringContaining(text),
  ...(status !== 'ok' && { remedy: expect.stringContaining(remedy) }),
})

describe('on a mesh', () => {
  const cluster = sharedCluster()
  let n1: TestNode
  let n2: TestNode

  async function doctor(node: TestNode, ...flags: string[]) {
    const local = ['--listen', `127.0.0.1:${node.port}`, '--config', `${node.dir}.json`]
    const { status, stdout } = await node.cli('doctor', '--json', ...local, ...flags)
    const findings: Finding[] = JSON.parse(stdout)
    const of = (name: string) => findings.filter(({ check }) => check === name).map(({ check: _, ...rest }) => rest)
    return { status, findings, of }
  }

  beforeAll(async () => {
    n1 = await cluster.add('n1')
    const ahead = cluster.file('ahead.cjs', 'const { now } = Date; Date.now = () => now() + 630_000')
    n2 = await cluster.add('n2', { role: 'worker', env: { NODE_OPTIONS: `--require ${ahead}` } })
  })

  afterEach(async () => {
    chmodSync(join(n1.dir, 'key'), 0o600)
    await cluster.restore(n1, n2)
  })

  test('it makes every check, and names the node whose clock is off', async () => {
    const { status, findings, of } = await doctor(n2)
    expect([...new Set(findings.map(({ check }) => check))].join(' ')).toBe(
      'daemon reachability clocks disk cgroups runtimes supervisors versions',
    )
    expect(of('reachability')).toEqual([saying('ok', 'linked to n1')])
    expect(of('clocks')).toEqual([saying('warn', 'n1 is 10m behind', 'set-ntp')])
    expect(status).toBe(0)
  })

  test('before there is a node it tries the port, the inviter and the engine, and makes nothing', async () => {
    const config = { allow: { runtimes: ['container'] }, containers: { engine: [join(cluster.dir, 'no-engine')] } }
    const fresh = await cluster.prepare('fresh', { inviter: false, config })
    const { status, of } = await doctor(fresh, '--join', await n1.invite('worker'), '--listen', `127.0.0.1:${n1.port}`)
    expect(of('daemon')).toEqual([saying('warn', 'no node', 'berth daemon')])
    expect(of('reachability')).toEqual([saying('fail', 'EADDRINUSE', '--listen'), saying('ok', `:${n1.port} takes`)])
    expect(of('runtimes')).toContainEqual(saying('fail', 'no-engine is not installed', 'podman'))
    expect(status).toBe(1)
    expect(existsSync(fresh.dir)).toBe(false)
  })

  test('it finds a lost key or store before the daemon refuses to start, and changes nothing', async () => {
    const node = await cluster.add('lost', { inviter: false })
    const key = join(node.dir, 'key')
    const failuresOf = async () => (await doctor(node)).findings.filter(({ status }) => status === 'fail')
    renameSync(key, `${key}.away`)
    expect(await failuresOf()).toMatchObject([saying('fail', '/key is missing', 'Restore it')])
    renameSync(`${key}.away`, key)
    await node.stop()
    expect(await failuresOf()).toMatchObject([saying('fail', 'is not running', 'Start it')])
    rmSync(join(node.dir, 'store'), { recursive: true })
    const before = readdirSync(node.dir)
    expect(await failuresOf()).toMatchObject([
      saying('fail', 'is not running', 'See the finding "disk"'),
      saying('fail', '/store is damaged: it is missing or empty', 'berth node reset'),
    ])
    expect(readdirSync(node.dir)).toEqual(before)
  })

  test('a stopped peer fails on its own machine, and on the worker that it leaves alone', async () => {
    const invite = await n1.invite('worker')
    await n1.stop()
    chmodSync(join(n1.dir, 'key'), 0o644)
    const { of } = await doctor(n1, '--join', invite)
    expect(of('daemon')).toEqual([saying('fail', 'is not running', 'journalctl')])
    expect(of('reachability')).toEqual([saying('ok', 'could listen'), saying('fail', 'ECONNREFUSED', 'TCP port')])
    expect(of('disk')).toContainEqual(saying('fail', '/key', 'mode 600'))

    await cluster.until(async () => (await n2.sees(n1))?.link === 'none')
    const { status, stdout } = await n2.cli('doctor')
    expect(stdout).toMatch(/^fail +reachability +no link to n1 \(127\.0\.0\.1:\d+\)\n +See .* berth node forget/m)
    expect(status).toBe(1)
  })
})

const view = (name: string, more: Partial<NodeView> = {}) =>
  ({ name, id: name, role: 'peer', link: 'direct', addresses: ['192.0.2.1:7420'], version, ...more }) as NodeView

test('a relayed link and a loopback address are warned of, and an absent client is not', () => {
  const self = view('n1', { addresses: ['127.0.0.1:7420'] })
  const nodes = [
    self,
    view('n3'),
    view('n2', { link: 'relayed', roundTripMs: 612.4, bytesPerSecond: 7168 }),
    view('laptop', { role: 'client', link: 'none' }),
  ]
  expect(checkLinks(self, nodes)).toEqual([
    saying('warn', 'n2 can be reached only'),
    saying('warn', 'gives out only'),
    { status: 'ok', message: 'linked to n2 (relayed, round trip 612 ms, 7Ki/s), n3 (direct)' },
  ])
})

test('a clock that was never set is noticed with no other to compare', () => {
  expect(checkClocks(60_000, [])).toEqual([saying('warn', '1970')])
})

test('peers whose time zone rules differ are named', () => {
  const peers = (...releases: string[]) => releases.map((release, at) => ({ node: `n${at + 1}`, release }))
  expect(checkZoneRules(peers('2026b', '2026b'))).toEqual([])
  expect(checkZoneRules(peers('2026b', '2025c', '2026b'))).toEqual([
    saying('warn', '2025c on n2; 2026b on n1, n3', 'Node.js'),
  ])
})

test('an old Node.js, a daemon that awaits its restart and a mixed mesh are each reported', () => {
  const self = view('n1', { version: '0.0.1' })
  expect(checkVersions('20.9.0', self, [self, view('n2')])).toEqual([
    saying('fail', '20.9.0'),
    saying('warn', 'the daemon is 0.0.1', 'Restart'),
    saying('warn', `n2 runs ${version}`, 'Upgrade'),
  ])
})

test.each([
  [{}, saying('ok', '4Gi is free')],
  [{ bavail: 2 ** 17 }, saying('warn', 'only 512Mi')],
  [{ bavail: 1 }, saying('fail', 'only 4Ki')],
  [{ files: 9000, ffree: 3 }, saying('fail', '3 more files')],
  [{ type: 0x01021994 }, saying('warn', 'tmpfs', '--dir')],
])('a file system with %j gets its verdict', (stats, verdict) => {
  const roomy = { type: 0xef53, bavail: 2 ** 20, bsize: 4096, files: 0, ffree: 0 }
  expect(checkFileSystem('/srv', { ...roomy, ...stats } as StatsFs)).toEqual([verdict])
})

test("a node's warnings go to their checks, each with a remedy", () => {
  const abilities = { runtimes: ['process'], warnings: processWarnings('/srv', undefined, { vacate: false }) }
  expect(checkCgroups(abilities)).toEqual([
    saying('warn', 'Limits on cpu and memory', 'berth up'),
    saying('warn', 'may outlive', 'berth up'),
  ])
  expect(checkRuntimes(abilities, (tool) => tool !== 'flock')).toEqual([
    saying('warn', 'can read its key', 'as root'),
    saying('fail', 'flock not found', 'util-linux'),
  ])
})
