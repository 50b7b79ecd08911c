// Working folders at full size, through the real CLI. It prints the figures of docs/transfers.md.
import { execFileSync } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { appendFileSync, existsSync, mkdirSync, readFileSync, statSync, symlinkSync, writeFileSync } from 'node:fs'
import { connect, createServer } from 'node:net'
import { join } from 'node:path'
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { uploadFolder } from '../../src/cli/upload/folder.ts'
import { berth, execute, onTerminal, scratch } from '../cli/program.ts'
import { buildMs, oldRelease } from '../compat/release.ts'
import { blobFile, receivedFile, storedBytes } from '../support/blobs.ts'
import { program, sharedCluster, type TestNode, testCluster } from '../support/cluster.ts'
import { Holder } from '../support/holder.ts'

/** How the proxies name a connection from this process. */
const outsider = { name: '' } as TestNode

const digestCommand = 'find . -type f | LC_ALL=C sort | xargs cat | sha256sum'
const digestOf = (cwd: string) => execFileSync('sh', ['-c', digestCommand], { cwd, encoding: 'utf8' })

function folderWith(sizeBytes: number) {
  const folder = scratch()
  writeFileSync(join(folder, 'data'), randomBytes(sizeBytes))
  return folder
}

function insertLine(file: string) {
  const old = readFileSync(file)
  const middle = old.length >> 1
  writeFileSync(file, Buffer.concat([old.subarray(0, middle), Buffer.from('one more line\n'), old.subarray(middle)]))
}

/** A folder whose socket leads to the node's, and counts the bytes both ways. */
async function meteredSocket(node: TestNode) {
  const meter = { dir: scratch(), bytes: 0 }
  const server = createServer({ allowHalfOpen: true }, (near) => {
    const far = connect({ path: join(node.dir, 'api.sock'), allowHalfOpen: true })
    for (const [from, to] of [
      [near, far],
      [far, near],
    ]) {
      from.on('error', () => to.destroy()).pipe(to)
      from.on('data', ({ length }: Buffer) => {
        meter.bytes += length
      })
    }
  })
  await once(server.listen(join(meter.dir, 'api.sock')), 'listening')
  onTestFinished(() => void server.close())
  return meter
}

describe('a client with a scope, two peers and a worker', () => {
  const cluster = sharedCluster({ proxied: true })
  let p1: TestNode
  let p2: TestNode
  let worker: TestNode
  let laptop: TestNode

  beforeAll(async () => {
    p1 = await cluster.add('p1')
    p2 = await cluster.add('p2')
    worker = await cluster.add('worker', { role: 'worker' })
    laptop = await cluster.add('laptop', { role: 'client', scope: 'team-' })
    await cluster.linked(p2, worker, laptop)
  })

  const runArgs = (name: string, folder: string) => [
    'run',
    '--name',
    name,
    '--selector',
    'name=worker',
    '--files',
    folder,
  ]
  const filesOf = async (name: string) => String((await p1.workload(name))?.spec.files)

  // Random bytes, so that compression saves nothing.
  const shapes: Record<string, (folder: string) => string> = {
    'one-file'(folder) {
      writeFileSync(join(folder, 'data'), randomBytes(200e6))
      return join(folder, 'data')
    },
    'many-files'(folder) {
      for (let at = 0; at < 20_000; at++) {
        mkdirSync(join(folder, `${at % 100}`), { recursive: true })
        writeFileSync(join(folder, `${at % 100}/${at}`), randomBytes(10_000))
      }
      return join(folder, '42/10042')
    },
  }

  test.each(Object.keys(shapes))(
    'after a line is inserted in 200 MB as %s, each hop carries under 2 MB',
    async (shape) => {
      const folder = scratch()
      const edited = shapes[shape](folder)
      const meter = await meteredSocket(laptop)
      const nodes = [laptop, p1, p2, worker]
      const both = (a: TestNode, b: TestNode) => cluster.sentBytes(a, b) + cluster.sentBytes(b, a)
      const counters = (): Record<string, number> => ({
        'CLI and daemon': meter.bytes,
        'client and peers': both(laptop, p1) + both(laptop, p2),
        'peer and peer': both(p1, p2),
        'host and all': both(worker, p1) + both(worker, p2) + both(worker, laptop),
        ...Object.fromEntries(nodes.map((node) => [`stored on ${node.name}`, storedBytes(node)])),
      })
      const run = async (name: string) => {
        const before = counters()
        const ran = await berth(meter.dir, ...runArgs(name, folder), '--', 'sh', '-c', digestCommand)
        expect(ran).toMatchObject({ status: 0, stdout: digestOf(folder) })
        const hash = await filesOf(name)
        await cluster.until(() => nodes.every((node) => existsSync(blobFile(node, hash))))
        return Object.fromEntries(Object.entries(counters()).map(([hop, bytes]) => [hop, bytes - before[hop]]))
      }
      const first = await run(`team-${shape}-1`)
      insertLine(edited)
      const second = await run(`team-${shape}-2`)
      console.log(shape, { first, second })
      expect(first['CLI and daemon']).toBeGreaterThan(200e6)
      expect(Math.max(...Object.values(second))).toBeLessThan(2e6)
    },
    900_000,
  )

  test('a token sends only changes too, and a second peer has them when its upload ends', async () => {
    const holder = await Holder.create(cluster, p1, 'ci', '--scope', 'ci-')
    const folder = folderWith(20e6)
    const sent = async () => {
      const total = () => cluster.sentBytes(outsider, p1) + cluster.sentBytes(outsider, p2)
      const before = total()
      const hash = await uploadFolder(holder.client, folder)
      expect([p1, p2].map((peer) => existsSync(blobFile(peer, hash)))).toEqual([true, true])
      return total() - before
    }
    expect(await sent()).toBeGreaterThan(20e6)
    insertLine(join(folder, 'data'))
    expect(await sent()).toBeLessThan(2e6)
    const files = await uploadFolder(holder.client, folder, { dryRun: true })
    const body = { name: 'ci-1', kind: 'job', command: digestCommand, files } as const
    await holder.client.call('PUT /v1/workloads/:name', { params: { name: 'ci-1' }, body })
    expect(await p1.ok('logs', 'ci-1', '-f')).toBe(digestOf(folder))
  })

  test('a host that is killed during a fetch goes on where it was', async () => {
    const sizeBytes = 100e6
    const folder = folderWith(sizeBytes)
    await p1.ok('run', '-d', '--name', 'parked', '--selector', 'never=true', '--files', folder, '--', 'true')
    const files = await filesOf('parked')
    await cluster.until(() => existsSync(blobFile(p2, files)))
    const arrived = () => cluster.sentBytes(p1, worker) + cluster.sentBytes(p2, worker)
    const before = arrived()
    await p1.apply({ name: 'killed', kind: 'job', command: digestCommand, files, nodes: ['worker'] })
    // The proxies are in this process, so few bytes pass between two looks.
    while (arrived() - before < sizeBytes / 2) await new Promise(setImmediate)
    await worker.kill()
    expect(statSync(receivedFile(worker, files)).size).toBeGreaterThan(0)
    await worker.start()
    expect(await p1.ok('logs', 'killed', '-f')).toBe(digestOf(folder))
    expect(arrived() - before).toBeLessThan(1.25 * sizeBytes)
  }, 600_000)

  /** Lets bytes reach the worker only between two runs of `ps`, until that shows the line. */
  async function psShows(name: string, line: RegExp) {
    const arrived = () => cluster.sentBytes(p1, worker) + cluster.sentBytes(p2, worker)
    await cluster.until(async () => {
      const [before, sinceMs] = [arrived(), performance.now()]
      cluster.heal()
      while (arrived() - before < 1e6 && performance.now() - sinceMs < 1000) await new Promise(setImmediate)
      for (const peer of [p1, p2]) cluster.traffic(peer, worker, 'hold')
      return line.test(await p1.ok('ps', name))
    })
    cluster.heal()
  }

  test("a host's fetch shows in ps, also that for an update", async () => {
    onTestFinished(() => cluster.heal())
    const file = cluster.file('web.yaml', '')
    const apply = (folder: string) => {
      writeFileSync(file, JSON.stringify({ name: 'web', command: 'exec sleep 600', files: folder, nodes: ['worker'] }))
      return p1.ok('apply', '-f', file)
    }
    await apply(folderWith(100e6))
    await psShows('web', /starting .* fetching its files \(\d+ %\)/)
    await p1.ok('wait', 'web', '--for', 'condition=Ready', '--timeout', '5m')
    await apply(folderWith(100e6))
    await psShows('web', /running .* for its update, fetching its files \(\d+ %\)/)
    await p1.ok('apply', '-f', file, '--wait')
    expect(await p1.ok('ps', 'web')).not.toContain('fetching')
  }, 600_000)

  test('an upload and a copy show a bar on a terminal, and none elsewhere', async () => {
    const folder = folderWith(150e6)
    const shown = await execute(laptop.dir, onTerminal(`${runArgs('team-bar', folder).join(' ')} -- true`))
    expect(shown.status).toBe(0)
    for (const label of ['packing /', 'sending /', 'sending to p']) {
      expect(shown.stdout).toMatch(new RegExp(`\\[#+-*\\] [\\d.]+ of 143.1 MiB ${label}`))
    }
    const copied = await execute(laptop.dir, onTerminal(`cp team-bar:. ${scratch()}`))
    expect(copied.stdout).toMatch(/\[#+-+\] [\d.]+ of 143.1 MiB \(file 1, after 0.0 MiB\) data/)
    expect(copied.stdout.endsWith('\r\x1b[K')).toBe(true)
    expect(await laptop.cli('cp', 'team-bar:data', scratch())).toEqual({ status: 0, stdout: '', stderr: '' })
  }, 600_000)

  test('a Python project is sent by following what the messages say', async () => {
    const folder = scratch()
    for (const name of ['.git', '.venv/bin']) mkdirSync(join(folder, name), { recursive: true })
    for (const name of ['.env', '.git/HEAD', '.venv/pyvenv.cfg', 'train.py']) writeFileSync(join(folder, name), '')
    symlinkSync('/usr/bin/python3', join(folder, '.venv/bin/python'))
    const results: [number | null, string][] = []
    for (let round = 0; round < 3; round++) {
      const { status, stdout, stderr } = await laptop.cli(...runArgs(`team-py-${round}`, folder), '--', 'ls', '-A')
      results.push([status, stdout.trim().split('\n').sort().join(' ')])
      for (const [, line, file] of stderr.matchAll(/add the line (\S+) to ([^\s,]+)/g))
        appendFileSync(file, `${line}\n`)
    }
    expect(results).toEqual([
      [2, ''],
      [0, '.berthignore .env .git train.py'],
      [0, '.berthignore train.py'],
    ])
  })
})

describe.skipIf(oldRelease.isMissing)('beside release 0.1 (needs the git history)', () => {
  beforeAll(() => oldRelease.build(), buildMs)

  test('a folder of many chunks goes every way, and an upgraded node serves what it had stored whole', async () => {
    const cluster = testCluster()
    const old = { program: oldRelease.program }
    const peer = await cluster.add('peer', old)
    const oldHost = await cluster.add('old-host', { ...old, role: 'worker' })
    const newHost = await cluster.add('new-host', { role: 'worker' })
    const oldClient = await cluster.add('old-client', { ...old, role: 'client', scope: 'a-' })
    const newClient = await cluster.add('new-client', { role: 'client', scope: 'a-' })
    let count = 0
    const run = async (cli: string, via: TestNode, host: TestNode) => {
      const [name, folder] = [`a-${count++}`, folderWith(3e6)]
      const args = ['run', '--name', name, '--selector', `name=${host.name}`, '--files', folder]
      const ran = await execute(via.dir, [process.execPath, cli, ...args, '--', 'sh', '-c', digestCommand])
      expect(ran).toMatchObject({ status: 0, stdout: digestOf(folder) })
      return { files: (await peer.workload(name))?.spec.files, digest: ran.stdout }
    }
    await run(program, oldClient, newHost)
    const { files, digest } = await run(program, newClient, oldHost)

    await peer.stop()
    peer.launch.program = program
    await peer.start()
    await cluster.linked(peer, oldHost, newHost, oldClient, newClient)
    await run(oldRelease.program, oldClient, oldHost)
    await run(oldRelease.program, newClient, newHost)
    await newClient.stop()
    for (const node of ['peer', 'new-host']) {
      await peer.apply({ name: `a-${node}`, kind: 'job', command: digestCommand, files, nodes: [node] })
      expect(await peer.ok('logs', `a-${node}`, '-f')).toBe(digest)
    }
  }, 600_000)
})
