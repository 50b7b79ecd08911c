import { execFile } from 'node:child_process'
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { afterEach, beforeAll, expect, test } from 'vitest'
import type { Verdict } from '../../src/audit/verdict.ts'
import { program, sharedCluster, type TestNode, testCluster } from '../support/cluster.ts'

const run = promisify(execFile)
const root = fileURLToPath(new URL('../..', import.meta.url))
const goPath = '/usr/share/gocode'
const entriesOf = (text: string) =>
  text
    .split('\n')
    .slice(0, -1)
    .map((line) => JSON.parse(line))

const cluster = sharedCluster()
let [n1, n2, auditor]: TestNode[] = []
let [mesh, exported] = ['', '']

beforeAll(async () => {
  n1 = await cluster.add('n1')
  n2 = await cluster.add('n2', { role: 'worker' })
  auditor = await cluster.add('a', { role: 'auditor' })
  await cluster.linked(auditor, n2)
  await n1.apply({ name: 'web', command: 'exec sleep 600', env: { TOKEN: 'hunter2' }, selector: 'name=n2' })
  await cluster.until(async () => (await n1.condition('web', 'Ready'))?.status === 'True')
  mesh = (await n1.client.call('GET /v1/self')).mesh
  exported = join(cluster.dir, 'export')
  // On a busy machine the witnesses may take longer than an export waits for them.
  await cluster.until(async () => {
    const query = { publish: true }
    const { logs, witnessed } = await auditor.client.call('GET /v1/audit/logs', { query })
    return (
      logs.length === 3 &&
      logs.every(({ checkpoint }) => witnessed.includes(checkpoint)) &&
      witnessed.split('\n\n').length === 5
    )
  })
  await auditor.ok('audit', 'export', exported)
}, 180_000)

afterEach(() => cluster.restore(n2, n1, auditor))

function altered(name: string) {
  const dir = join(cluster.dir, name)
  cpSync(exported, dir, { recursive: true })
  const path = join(dir, 'n2/events.jsonl')
  const text = readFileSync(path, 'utf8')
  writeFileSync(path, text.replace('sleep 600', 'sleep 601'))
  return { dir, index: entriesOf(text).findIndex(({ type }) => type === 'place.accepted') }
}

test("the guide's commands work as written", async () => {
  const guide = readFileSync(join(root, 'docs/audit.md'), 'utf8')
  const script = [...guide.matchAll(/```sh\n([^`]*)```/g)].map(([, block]) => block).join('')
  const cwd = join(cluster.dir, 'guide')
  mkdirSync(cwd)
  const env = { ...process.env, BERTH_DIR: auditor.dir, MESH: mesh, NODE: process.execPath, PROGRAM: program }
  const { stdout } = await run('sh', ['-ec', `berth() { "$NODE" "$PROGRAM" "$@"; }\n${script}`], { cwd, env })
  expect(stdout.match(new RegExp(`^OK: \\d+ entries of mesh ${mesh}`, 'gm'))).toHaveLength(4)
  expect(stdout).toMatch(/^n2 +\d+ +entry \d+, \S+Z +a, n1$/m)
  expect(stdout).toMatch(/^web +n2 +tester@n1 .* exec sleep 600$/m)
  const story =
    /n1 .* tester@n1 asked for service web.*\n.*n1 .* decided to run.*\n.*n2 .* accepted slot 0 of web from n1/g
  expect(stdout.match(story)).toHaveLength(2)
  expect(stdout).toContain('OK: entry 0 is in the log of a, witnessed by n1.')
  expect(readFileSync(join(cwd, 'runs.csv'), 'utf8')).toMatch(/^workload,node,.*\r\n"web","n2",/)
}, 180_000)

test('a changed entry is named, with status 1, and no report is made of it', async () => {
  const { dir, index } = altered('changed')
  const [verified, reported] = await Promise.all([n1.cli('audit', 'verify', dir), n1.cli('audit', 'report', dir)])
  expect(verified).toMatchObject({ status: 1, stdout: expect.stringContaining(`n2: entry ${index} was changed`) })
  expect(reported).toMatchObject({ status: 1, stdout: '' })
})

test('an export that lacks a log fails --strict and --after, and gets no receipt', async () => {
  const [dir, receipt] = [join(cluster.dir, 'lacking'), join(cluster.dir, 'lacking.receipt')]
  cpSync(exported, dir, { recursive: true })
  rmSync(join(dir, 'n2'), { recursive: true })
  const verify = (...flags: string[]) => n1.cli('audit', 'verify', dir, '--mesh', mesh, ...flags)
  expect(await Promise.all([verify('--strict', '--receipt', receipt), verify('--after', exported)])).toMatchObject([
    { status: 1, stdout: expect.stringMatching(/^FAILED: .*--strict[^$]*there is no log of n2/m) },
    { status: 1, stdout: expect.stringContaining('n2: the earlier export has this log') },
  ])
  expect(existsSync(receipt)).toBe(false)
})

test('a folder that is no export, or is not empty, is refused as bad input and left alone', async () => {
  const before = readdirSync(exported)
  const results = await Promise.all([n1.cli('audit', 'verify', n1.dir), n1.cli('audit', 'export', exported)])
  expect(results).toMatchObject([
    { status: 2, stderr: expect.stringContaining('is not an export') },
    { status: 2, stderr: expect.stringContaining('is not empty') },
  ])
  expect(readdirSync(exported)).toEqual(before)
})

test('the verifier is imported on its own, and loads neither libp2p nor Level', async () => {
  const hooks = `export function resolve(name, context, next) {
    if (/libp2p|level/i.test(name)) throw new Error('it loads ' + name)
    return next(name, context)
  }`
  const script = `
    import { register } from 'node:module'
    register(${JSON.stringify(`data:text/javascript,${encodeURIComponent(hooks)}`)})
    const { openExport, verifyExport } = await import('berthd/audit')
    const { ok, caveats } = await verifyExport(await openExport(process.argv[1]), { mesh: process.argv[2] })
    console.log(JSON.stringify([ok, caveats, await import('level').catch(() => 'barred')]))`
  const { stdout } = await run(process.execPath, ['--input-type=module', '-e', script, exported, mesh], { cwd: root })
  expect(JSON.parse(stdout)).toEqual([true, [], 'barred'])
})

test("Go's sumdb packages accept an export, its cosignatures and both kinds of proof", async (context) => {
  const absent = !existsSync(join(goPath, 'src/golang.org/x/mod'))
  context.skip(absent && !process.env.CI, 'needs the packages golang-go and golang-golang-x-mod-dev')
  const checker = join(cluster.dir, 'crosscheck')
  const env = { ...process.env, GO111MODULE: 'off', GOPATH: goPath, GOFLAGS: '', GOTOOLCHAIN: 'local' }
  await run('go', ['build', '-o', checker, join(root, 'test/audit/crosscheck.go')], { env })

  const earlier = join(exported, 'n1/checkpoint')
  const size = Number(readFileSync(earlier, 'utf8').split('\n')[1])
  await n1.invite('worker')
  const later = await n1.client.call('GET /v1/audit/consistency/:size', { params: { size } })
  const proof = cluster.file('proof', await n1.ok('audit', 'prove', '2'))
  const dir = join(cluster.dir, 'for-go')
  await n1.ok('audit', 'export', dir)
  const rest = [proof, earlier, cluster.file('later', later.checkpoint), ...later.hashes]
  expect((await run(checker, [dir, ...rest])).stdout).toBe('3 logs, 4 cosigned checkpoints\n')
  await expect(run(checker, [altered('changed-for-go').dir, ...rest])).rejects.toThrow(/the chain breaks/)
}, 300_000)

test('the log is printed byte for byte, holds no environment, and can be filtered', async () => {
  const whole = await n2.ok('audit', 'log')
  expect(whole).toBe(readFileSync(join(exported, 'n2/events.jsonl'), 'utf8'))
  expect(whole + (await n1.ok('audit', 'log'))).not.toContain('hunter2')
  const { time } = entriesOf(whole).at(-1)
  const filters = [
    ['web'],
    ['--type', 'place', '--type', 'instance.started', '--since', time],
    ['web', '--until', '1h'],
  ]
  const found = await Promise.all(filters.map(async (flags) => entriesOf(await n2.ok('audit', 'log', ...flags))))
  expect(found).toMatchObject([[{ type: 'place.accepted' }, { type: 'instance.started' }], [{ time }], []])
})

test('the log can be followed', async () => {
  const own = testCluster()
  const node = await own.add('alone')
  await node.apply({ name: 'web', command: 'exec sleep 600' })
  const { child, output, done } = node.begin(['audit', 'log', 'web', '-f'])
  await own.until(() => output.stdout.includes('instance.started'))
  await node.delete('web')
  await own.until(() => output.stdout.includes('instance.exited'))
  child.kill()
  await done
})

test('the log of a machine that is gone is exported from a mirror', async () => {
  const id = await n2.id()
  await n2.kill()
  await cluster.until(async () => !(await n1.sees(n2))?.online)
  const dir = join(cluster.dir, 'without-n2')
  const { logs } = await n1.json<{ logs: object[] }>('audit', 'export', dir)
  expect(logs).toContainEqual(expect.objectContaining({ node: id, mirroredBy: expect.stringMatching(/^(n1|a)$/) }))
  const verdict = await n1.json<Verdict>('audit', 'verify', dir, '--mesh', mesh)
  expect(verdict.logs.map(({ name }) => name)).toEqual(['a', 'n1', 'n2'])
  expect(readFileSync(join(dir, 'n2/events.jsonl'), 'utf8')).toContain('instance.started')
})

test('a cursor in a folder that does not exist is refused with the remedy', async () => {
  const ran = await n1.cli('audit', 'log', '--cursor', join(cluster.dir, 'absent/cursor'))
  expect(ran).toMatchObject({ status: 2, stdout: '', stderr: expect.stringContaining('a folder that exists') })
})

test("the tables shorten the id in the name of a forgotten node's log", async () => {
  const own = testCluster()
  const peer = await own.add('peer')
  const gone = await own.add('gone', { role: 'worker' })
  const id = await gone.id()
  // Only a log that has a mirror outlasts its node.
  await own.until(async () => /^gone .* peer$/m.test((await gone.cli('audit', 'verify')).stdout))
  await peer.ok('node', 'forget', 'gone', '--yes')
  const dir = join(own.dir, 'export')
  const row = new RegExp(`^gone-${id.slice(0, 8)} `, 'm')
  expect(await peer.ok('audit', 'export', dir)).toMatch(row)
  expect(await peer.ok('audit', 'verify', dir)).toMatch(row)
})
