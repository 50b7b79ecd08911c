import { execFileSync, spawnSync } from 'node:child_process'
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { Readable } from 'node:stream'
import { buffer } from 'node:stream/consumers'
import { describe, expect, test } from 'vitest'
import { digestOf, packVolume, unpackVolume } from '../../src/dataplane/volumes/tar.ts'
import { volumeTools } from '../../src/supervisor/volume-tools.ts'
import { lacksPodman, usePodman } from '../supervisor/podman.ts'
import { type Cluster, program, type TestNode, testCluster } from '../support/cluster.ts'

const sh = (cwd: string, script: string) => execFileSync('sh', ['-ec', script], { cwd, encoding: 'utf8' })
const folder = ({ dir }: TestNode, name = 'data') => join(dir, 'volumes', name)
const read = (node: TestNode, file: string, name = 'data') => readFileSync(join(folder(node, name), file), 'utf8')
const hidden = ({ dir }: TestNode) => readdirSync(join(dir, 'volumes')).filter((name) => name.startsWith('.'))
const listing = (path: string) =>
  sh(
    path,
    "find . ! -name rows -printf '%p %y %m %U %G %n %T@ %l\\n' | sort; find . -type f ! -name rows | sort | xargs cksum",
  )

/** A script in which `berth` is this node's. */
function shell(node: TestNode, cwd: string, script: string) {
  const berth = `berth() { "${process.execPath}" "${program}" --dir "${node.dir}" "$@"; }`
  return spawnSync('bash', ['-eo', 'pipefail', '-c', `${berth}\n${script}`], {
    cwd,
    encoding: 'utf8',
    timeout: 400_000,
  })
}

const writer = `trap exit TERM; echo $BERTH_NODE >> $BERTH_VOLUME_DATA/rows; sleep 600 & wait`

async function twoWorkers(cluster: Cluster, config: object = {}) {
  const peer = await cluster.add('peer')
  const a = await cluster.add('a', { role: 'worker' })
  const b = await cluster.add('b', { role: 'worker', config })
  await peer.apply({ name: 'db', nodes: ['a'], volumes: { data: '/data' }, command: writer })
  await cluster.until(() => read(a, 'rows'))
  return { peer, a, b }
}

test('a move that is cut short in the middle of the copy, by any party, goes on when it is asked for again', async () => {
  const cluster = testCluster({ proxied: true })
  const { peer, a, b } = await twoWorkers(cluster)
  sh(folder(a), 'head -c 96M /dev/urandom > table')
  const before = listing(folder(a))
  for (const party of ['command', 'source', 'target', 'link', 'driver']) {
    const moving = peer.begin(['volume', 'move', 'data', '--to', 'b'])
    await cluster.until(() => hidden(b).some((name) => existsSync(join(folder(b, name), 'table'))))
    // So that the copy cannot end before the fault.
    a.freeze()
    if (party === 'command') moving.child.kill('SIGKILL')
    else if (party === 'link') cluster.partition([a], [b, peer])
    else await { source: a, target: b, driver: peer }[party]?.kill()
    const { status, stderr } = await moving.done
    expect(status, party).not.toBe(0)
    if (party !== 'command') expect(stderr).toContain('berth volume move data --to b')
    await a.kill()
    await cluster.restore(peer, a, b)
    await cluster.until(() => hidden(b).length === 0)
    expect([cluster.copies('db'), existsSync(folder(b))]).toEqual([[], false])
    expect(await peer.ok('volume', 'list')).toMatch(/data +a .* moving to b .*\ndata +b .* arriving from a/)
  }
  expect((await peer.cli('volume', 'delete', 'data', '--node', 'a')).stderr).toContain('is being moved from a to b')
  await peer.ok('volume', 'move', 'data', '--to', 'b')
  expect(listing(folder(b))).toBe(before)
  await cluster.eventually(() => expect(read(b, 'rows')).toBe('a\nb\n'))

  const back = await peer.cli('volume', 'move', 'data', '--to', 'a')
  const kept = /now called "(.*)"/.exec(back.stderr)?.[1]
  await cluster.eventually(() => expect([read(a, 'rows'), read(a, 'rows', kept)]).toEqual(['a\nb\na\n', 'a\n']))
  await peer.ok('volume', 'delete', `${kept}`)
  await peer.ok('audit', 'export', join(cluster.dir, 'export'))
  await peer.ok('audit', 'verify', join(cluster.dir, 'export'))
})

test('a copy that differs from its original is not taken, and a cancel starts the workload again', async () => {
  const cluster = testCluster()
  const { peer, a, b } = await twoWorkers(cluster)
  sh(folder(a), 'echo good > a-first; head -c 96M /dev/urandom > table')
  const moving = peer.begin(['volume', 'move', 'data', '--to', 'b'])
  const scratch = await cluster.until(() => hidden(b).find((name) => existsSync(join(folder(b, name), 'table'))))
  sh(
    folder(b, scratch),
    'printf evil | dd of=a-first conv=notrunc 2>&1; touch -r ../../../a/volumes/data/a-first a-first',
  )
  expect(await moving.done).toMatchObject({ status: 1, stderr: expect.stringContaining('the copy is not the same') })
  expect(await peer.ok('volume', 'move', 'data', '--cancel')).toBe('the move of data from a is cancelled\n')
  await cluster.eventually(() => expect(read(a, 'rows')).toBe('a\na\n'))
  expect(readdirSync(join(b.dir, 'volumes'))).toEqual([])
})

test('a move that could not end well is refused before anything stops', async () => {
  const cluster = testCluster()
  const { peer, a, b } = await twoWorkers(cluster)
  const refusal = async (...args: string[]) => (await peer.cli('volume', 'move', ...args)).stderr
  expect(await refusal('date', '--to', 'b')).toContain('Did you mean "data"?')
  expect(await refusal('data')).toContain('--to NODE')
  expect(await refusal('data', '--cancel')).toContain('no host knows of an unfinished move')
  expect(await peer.ok('volume', 'move', 'data', '--to', 'b', '--dry-run')).toBe(
    'would move data from a to b, with db\n',
  )
  mkdirSync(folder(b), { recursive: true })
  expect(await refusal('data', '--to', 'b')).toContain('Say which with --from')
  expect(await refusal('data', '--to', 'b', '--from', 'a')).toContain('which a move never replaces')
  await peer.ok('volume', 'delete', 'data', '--node', 'b')
  await peer.cordon(b)
  expect(await refusal('data', '--to', 'b')).toContain('b cannot run it: it is cordoned')
  await peer.uncordon(b)
  await peer.apply({ name: 'hog', nodes: ['b'], exclusive: true, command: 'sleep 600' })
  await cluster.until(() => b.processes('hog').length > 0)
  expect(await refusal('data', '--to', 'b')).toContain('b has no room for db')
  expect(read(a, 'rows')).toBe('a\n')
  expect((await a.log()).filter(({ type }) => type.startsWith('volume.'))).toEqual([])
})

test.skipIf(process.getuid?.() !== 0)("a process's files go to the user that its new host runs it as", async () => {
  const cluster = testCluster()
  const { peer, a, b } = await twoWorkers(cluster, { user: 'daemon' })
  sh(folder(a), 'touch foreign; chown 1234:5678 foreign')
  await peer.ok('volume', 'move', 'data', '--to', 'b')
  await cluster.eventually(() => expect(read(b, 'rows')).toBe('a\nb\n'))
  expect(sh(folder(b), 'stat -c %U:%G . rows; stat -c %u:%g foreign')).toBe('daemon:daemon\ndaemon:daemon\n1234:5678\n')
})

test('an import is whole or nothing, and replaces nothing unasked', async () => {
  const cluster = testCluster()
  const { peer, a, b } = await twoWorkers(cluster)
  const run = (script: string) => shell(peer, cluster.dir, script)
  sh(folder(a), 'head -c 3M /dev/urandom > table; ln -s table link')
  expect(run('berth volume export data > data.tar')).toMatchObject({
    status: 0,
    stderr: expect.stringContaining('in use by db'),
  })
  expect(run('berth volume export data | head -c 1').status).not.toBe(0)
  expect(run('berth volume import data --replace < data.tar').stderr).toContain('is in use by db')
  expect(run('berth volume import copy < data.tar').stderr).toContain('Say on which host')
  expect(run('berth volume import copy --node b < data.tar').stdout).toBe('copy on b imported\n')
  const before = listing(folder(a))
  expect(listing(folder(b, 'copy'))).toBe(before)

  const small = 'tar -c -C /etc passwd'
  expect(run(`${small} | berth volume import copy`).stderr).toContain('add --replace')
  for (const input of ['head -c 2M data.tar', 'true', 'gzip < data.tar', 'head -c 20M /dev/urandom']) {
    expect(run(`${input} | berth volume import copy --replace`), input).toMatchObject({
      status: 2,
      stderr: expect.stringContaining('nothing was imported on b'),
    })
  }
  const killed = peer.begin(['volume', 'import', 'copy', '--replace'])
  killed.child.stdin.write(readFileSync(join(cluster.dir, 'data.tar')).subarray(0, 2 ** 21))
  await cluster.until(() => hidden(b).some((name) => existsSync(join(folder(b, name), 'table'))))
  killed.child.kill('SIGKILL')
  await cluster.until(() => hidden(b).length === 0)
  expect(listing(folder(b, 'copy'))).toBe(before)
  expect(run(`${small} | berth volume import copy --replace`).status).toBe(0)
  expect(readdirSync(folder(b, 'copy'))).toEqual(['passwd'])

  // As a crash between the two renames leaves it.
  await b.kill()
  renameSync(folder(b, 'copy'), folder(b, '.imported-copy'))
  mkdirSync(folder(b, '.scratch-old/rows'), { recursive: true })
  await b.start()
  await cluster.eventually(() => expect(readdirSync(join(b.dir, 'volumes'))).toEqual(['copy']))
})

test('the backup in examples/ can be restored, and a failed dump costs no earlier one', async () => {
  const cluster = testCluster()
  const n1 = await cluster.add('n1')
  const cwd = join(cluster.dir, 'example')
  cpSync(join(import.meta.dirname, '../../examples/backup'), cwd, { recursive: true })
  const blocks = [...readFileSync(join(cwd, 'README.md'), 'utf8').matchAll(/^```(\w+)\n(.*?)^```/gms)]
  const all = (language: string) => blocks.flatMap(([, kind, text]) => (kind === language ? text : []))
  const { status, stdout, stderr } = shell(n1, cwd, all('sh').join(''))
  expect(status, stderr).toBe(0)
  expect(stdout.split('\n')).toEqual(expect.arrayContaining(all('text').join('').split('\n')))

  const dumps = folder(n1, 'dumps')
  const keep = (command: string) =>
    sh(cwd, `KEEP=2 BERTH_VOLUME_DUMPS=${dumps} sh job/keep.sh ${command} 2>&1; ls ${dumps}`)
  sh(dumps, 'rm *.gz; touch 2001.gz 2002.gz 2003.gz')
  for (const failing of ["sh -c 'echo half; exit 1'", 'true']) expect(() => keep(failing)).toThrow()
  expect(sh(dumps, 'ls')).toBe('2001.gz\n2002.gz\n2003.gz\n')
  expect(keep('echo rows')).toMatch(/has 2\n2003.gz\n[^\n]+Z.gz\n$/)
})

describe.skipIf(lacksPodman)('with containers (need root, podman and busybox-static)', () => {
  const { variant, settings } = usePodman()

  test("a seed wins over the image's folder, once, and the container's files keep their owner in a move", async () => {
    const image = variant('seeded', 'mkdir data; echo image > data/of-image', 'USER 999:999')
    const cluster = testCluster()
    const config = { allow: { runtimes: ['container'] }, containers: settings() }
    const peer = await cluster.add('peer', { config })
    const worker = await cluster.add('worker', { role: 'worker', config })
    mkdirSync(join(cluster.dir, 'seed/sub'), { recursive: true })
    const apply = async (rows: string, revision: string) => {
      writeFileSync(join(cluster.dir, 'seed/sub/rows'), rows)
      const command = `trap exit TERM; echo ${revision} >> /data/sub/rows; touch /data/own; sleep 600 & wait`
      const volumes = { data: { to: '/data', seed: './seed' } }
      const file = cluster.file('db.json', JSON.stringify({ name: 'db', image, nodes: ['worker'], volumes, command }))
      await peer.ok('apply', '-f', file, '--wait')
    }
    await apply('seed\n', 'first')
    await apply('another seed\n', 'second')
    await cluster.eventually(() => expect(read(worker, 'sub/rows')).toBe('seed\nfirst\nsecond\n'))
    expect(readdirSync(folder(worker))).toEqual(['own', 'sub'])
    expect((await worker.log()).filter(({ type }) => type === 'volume.seeded')).toHaveLength(1)

    await peer.ok('volume', 'move', 'data', '--to', 'peer')
    await cluster.eventually(() => expect(read(peer, 'sub/rows')).toBe('seed\nfirst\nsecond\nsecond\n'))
    expect(sh(folder(peer), 'stat -c %u:%g own')).toBe('999:999\n')
  })

  test('with an engine that has no "unshare", as Docker, tar runs in a container and keeps the owners', async () => {
    const { dir } = testCluster()
    const { engine, runFlags } = settings()
    const tools = await volumeTools(dir, { runFlags }, async () => ({
      argv: engine,
      env: { PATH: `${process.env.PATH}` },
    }))
    expect(tools.prefix).toContain('run')
    const [from, to] = ['from', 'to'].map((name) => join(dir, 'volumes', name))
    sh(join(dir, 'volumes'), 'mkdir -m 700 from to; head -c 1M /dev/urandom > from/table; chown -R 999:998 from')
    const archive = await buffer(packVolume(tools, from))
    await unpackVolume(tools, to, Readable.from([archive]))
    expect(listing(to)).toBe(listing(from))
    expect(await digestOf(tools, to, true, () => true)).toBe(await digestOf(tools, from, true, () => true))
  })
})
