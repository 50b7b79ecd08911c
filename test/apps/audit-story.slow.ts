import { execFile } from 'node:child_process'
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { userInfo } from 'node:os'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { beforeAll, expect, test } from 'vitest'
import type { ReportedEvent } from '../../src/audit/event-report.ts'
import type { Run } from '../../src/audit/run-report.ts'
import { program, sharedCluster, type TestNode } from '../support/cluster.ts'
import { Holder } from '../support/holder.ts'
import { blocksOf, expectInOrder } from '../support/pages.ts'

const cluster = sharedCluster()
let [n1, w1]: TestNode[] = []
let ci: Holder
let exported = ''

const { username } = userInfo()
const odd = '\x1b[2J\u202e<script>alert(1)</script>'
const long = `exec sleep 600 # ${'long '.repeat(40)}end`
const linesOf = (text: string) =>
  text
    .split('\n')
    .slice(0, -1)
    .map((line) => JSON.parse(line))
const fileOf = (spec: object) => cluster.file('spec.json', JSON.stringify({ nodes: ['w1'], stopGrace: '1s', ...spec }))

beforeAll(async () => {
  n1 = await cluster.add('n1')
  w1 = await cluster.add('w1', { role: 'worker' })
  ci = await Holder.create(cluster, n1, 'ci', '--scope', 'web')
  await ci.client.call('PUT /v1/secrets/:name', { params: { name: 'web-key' }, body: { value: 'hunter2' } })
  const web = { name: 'web', command: long, env: { SAME: 'hunter2', LEVEL: 'debug' }, secrets: { KEY: 'web-key' } }
  await ci.ok('apply', '-f', fileOf(web), '--wait')
  await n1.ok('apply', '-f', fileOf({ ...web, env: { ...web.env, LEVEL: 'quiet' } }), '--wait')
  await n1.ok('apply', '-f', fileOf({ ...web, command: `exec sleep 600 # ${odd}` }), '--wait')
  await n1.ok('rollback', 'web', '--to', '1', '--wait')
  expect(await ci.cli('delete', 'payroll')).toMatchObject({ status: 1 })
  await n1.ok('logs', 'web')
  await n1.invite('worker')
  const [{ id }] = await n1.json<{ id: string }[]>('invite', 'list')
  await n1.ok('invite', 'revoke', id)
  exported = join(cluster.dir, 'audit')
  await n1.ok('audit', 'export', exported)
}, 180_000)

test('history and why show each generation with who made it and what changed, and no value', async () => {
  const texts = await Promise.all([
    ci.ok('history', 'web'),
    n1.ok('audit', 'why', 'web'),
    n1.ok('audit', 'why', 'web', '--from', exported),
  ])
  for (const text of texts) {
    expectInOrder(text, ['token:ci', '@n1', '~ env.LEVEL', '[2J\\u{202e}', 'the spec of generation 1'])
    expect(text).not.toMatch(/hunter2|quiet|env\.SAME|author reported/)
  }
  expect(texts[2].match(/@token:ci.*\[author proved\]/g)).toHaveLength(2)
  for (const log of ['n1', 'w1'])
    expect(readFileSync(join(exported, log, 'events.jsonl'), 'utf8')).not.toMatch(/hunter2|quiet/)
})

test('each section of the report has its entries, and the filters narrow them', async () => {
  const report = <T>(...flags: string[]) => n1.json<T[]>('audit', 'report', exported, ...flags)
  const types = async (...flags: string[]) => (await report<ReportedEvent>('--by', ...flags)).map(({ type }) => type)
  expect(await report<Run>('--actor', 'ci', '--node', 'w1', '--workload', 'web')).toMatchObject([
    { authorProof: 'proved', state: 'ended', command: long },
    { author: `${username}@token:ci`, changedBy: `${username}@n1`, authorProof: 'proved', state: 'running' },
  ])
  expect(await report('--node', 'n1')).toEqual([])
  expect(await types('changes', '--actor', 'token:ci')).toEqual(['secret.changed', 'workload.applied'])
  expect(await types('access')).toEqual([...Array(4).fill('secret.delivered'), 'requests.refused', 'access.granted'])
  expect(await types('members')).toEqual(expect.arrayContaining(['invite.created', 'invite.revoked', 'token.created']))
})

test("the guide's commands work as written, and users' text stays text in every form", async () => {
  const [script] = blocksOf(readFileSync(join(import.meta.dirname, '../../docs/audit-reports.md'), 'utf8'), 'sh')
  const { mesh } = await n1.client.call('GET /v1/self')
  const env = { ...process.env, BERTH_DIR: n1.dir, MESH: mesh, NODE: process.execPath, PROGRAM: program }
  const shell = ['-ec', `berth() { "$NODE" "$PROGRAM" "$@"; }\n${script}`]
  const { stdout } = await promisify(execFile)('sh', shell, { cwd: cluster.dir, env })
  const [csv, page, stream] = ['runs.csv', 'report.html', 'audit.jsonl'].map((name) =>
    readFileSync(join(cluster.dir, name), 'utf8'),
  )
  for (const text of [stdout, csv, page, stream]) {
    expect(text).toContain(long)
    for (const character of ['\x1b', '\u202e']) expect(text).not.toContain(character)
  }
  expectInOrder(page, ['OK: ', '>Runs<', '&#60;script&#62;', '>Changes<', '>Access<', '>Members<'])
  expect(page).not.toMatch(/<script|<link|src=|href=/)
})

test('a page of an export that fails says so, and lists nothing', async () => {
  const { status, stdout } = await n1.cli('audit', 'report', exported, '--html', '--mesh', '0'.repeat(32))
  expect(status).toBe(1)
  expect(stdout).toContain('<h2>FAILED</h2>')
  expect(stdout).not.toContain('>Runs<')
})

test('a rollback to a generation whose files are gone is refused', async () => {
  const files = join(cluster.dir, 'site')
  mkdirSync(files)
  for (const version of ['one', 'two', 'three']) {
    writeFileSync(join(files, 'index'), version)
    await n1.ok('apply', '-f', fileOf({ name: 'site', replicas: 0, command: 'true', files }))
    if (version !== 'one') continue
    const hash = String((await n1.workload('site'))?.spec.files).replace('sha256:', '')
    const blobs = join(n1.dir, 'blobs')
    for (const name of readdirSync(blobs)) if (name.startsWith(hash)) rmSync(join(blobs, name))
  }
  expect(await n1.ok('history', 'site')).toMatch(/^1 .*its files are no longer kept/m)
  expect(await n1.cli('rollback', 'site', '--to', '1')).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('no longer hold the files'),
  })
})

test('a stream loses no entry across a restart of the command or of the daemon', async () => {
  const cursor = join(cluster.dir, 'cursor')
  const follow = () => n1.begin(['audit', 'log', '--all', '-f', '--cursor', cursor])
  const first = follow()
  await cluster.until(() => first.output.stdout.includes('"log":"w1"'))
  first.child.kill('SIGKILL')
  const { stdout: before } = await first.done
  await n1.ok('run', '--name', 'between', '--', 'true')
  const second = follow()
  await cluster.until(() => second.output.stdout.includes('between'))
  await n1.kill()
  await cluster.until(() => second.output.stderr.includes('waiting for the daemon'))
  await n1.start()
  await cluster.linked(n1, w1)
  await n1.ok('run', '--name', 'afterwards', '--', 'true')
  const [own, workers] = await Promise.all([n1.log(), w1.log()])
  await cluster.eventually(() => {
    const lines = linesOf(before + second.output.stdout)
    const indexes = (log: string) => [...new Set(lines.flatMap((line) => (line.log === log ? line.index : [])))]
    expect(indexes('n1').slice(0, own.length)).toEqual(own.map(({ index }) => index))
    expect(indexes('w1').slice(0, workers.length)).toEqual(workers.map(({ index }) => index))
  })
  second.child.kill()
  await second.done
  expect(second.output.stdout).not.toMatch(/"index":0,.*"log":"n1"|"stream\./)
}, 120_000)

test('a cursor is read as an editor saved it, and another file is refused and left alone', async () => {
  const cursor = join(cluster.dir, 'saved')
  await n1.ok('audit', 'log', '--cursor', cursor)
  const text = readFileSync(cursor, 'utf8')
  writeFileSync(cursor, `\uFEFF${text.replace('\n', '\r\n')}`)
  expect(await n1.ok('audit', 'log', '--type', 'node.admitted', '--cursor', cursor)).toBe('')
  for (const wrong of ['notes', text.replace(/"mesh":"./, '"mesh":"x')]) {
    writeFileSync(cursor, wrong)
    expect(await n1.cli('audit', 'log', '-f', '--cursor', cursor)).toMatchObject({ status: 2, stdout: '' })
    expect(readFileSync(cursor, 'utf8')).toBe(wrong)
  }
  expect(await n1.cli('audit', 'log', '--cursor', join(cursor, 'below'))).toMatchObject({ status: 2, stdout: '' })
  expect(await w1.cli('audit', 'log', '--all')).toMatchObject({ status: 1, stderr: expect.stringContaining('of n1') })
})

test('pruning is told by a stream and by a report, and a later run still has its author proved', async () => {
  const cursor = join(cluster.dir, 'before-pruning')
  const next = linesOf(await n1.ok('audit', 'log', '--cursor', cursor)).length
  await n1.ok('run', '--name', 'unread', '--', 'true')
  await n1.ok('audit', 'prune', '--before', new Date().toISOString(), '--unwitnessed')
  await n1.ok('restart', 'web', '--wait')
  const { status, stdout, stderr } = await n1.cli('audit', 'log', '--cursor', cursor)
  const [gap, first] = linesOf(stdout)
  expect([status, gap]).toMatchObject([1, { type: 'stream.gap', log: 'n1', from: next, to: first.index - 1 }])
  expect(stderr).toContain('were pruned before they were read')
  expect(await n1.cli('audit', 'log', '--cursor', cursor)).toMatchObject({ status: 0, stderr: '' })

  const dir = join(cluster.dir, 'pruned')
  await n1.ok('audit', 'export', dir)
  const report = await n1.cli('audit', 'report', dir, '--workload', 'web', '--json')
  expect(report.stderr).toContain(`the log of n1 is pruned and starts with entry ${first.index}`)
  expect(JSON.parse(report.stdout).at(-1)).toMatchObject({ state: 'running', authorProof: 'proved' })
  expect((await n1.cli('audit', 'why', 'web')).stderr).toContain('the log of n1 is pruned')
}, 120_000)
