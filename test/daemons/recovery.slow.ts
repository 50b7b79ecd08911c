import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { Level } from 'level'
import { expect, test } from 'vitest'
import type { Reset } from '../../src/cli/node/reset.ts'
import { isAlive, signalProcess } from '../../src/supervisor/processes.ts'
import { type Cluster, program, type TestNode, testCluster } from '../support/cluster.ts'
import { blocksOf } from '../support/pages.ts'
import { fakeSystemd } from '../support/systemd.ts'

const page = readFileSync(new URL('../../docs/recovery.md', import.meta.url), 'utf8').replace(/^ {3}/gm, '')
const reset = (node: TestNode, ...flags: string[]) => node.json<Reset>('node', 'reset', '--yes', ...flags)

/** A shell on a machine of its own, whose `berth up` keeps to loopback. */
async function machine(cluster: Cluster, name: string) {
  const node = await cluster.prepare(name, { inviter: false })
  const home = `${node.dir}-home`
  const run = fakeSystemd(cluster, home)
  const local = `[ "$1" != up ] || set -- "$@" --listen 127.0.0.1:${node.port} --config ${node.dir}.json`
  writeFileSync(join(home, 'berth'), `#!/bin/sh\n${local}\nexec ${process.execPath} ${program} "$@"`, { mode: 0o755 })
  const sh = (script: string, INVITE = '') => {
    const { status, stdout, stderr } = run(['sh', '-ec', script], { env: { BERTH_DIR: node.dir, INVITE } })
    expect(status, `${script}: ${stderr}`).toBe(0)
    return stdout
  }
  return { node, home, sh }
}

test.skipIf(process.getuid?.() !== 0 && !process.env.CI)(
  'the steps of docs/recovery.md, as written (needs root)',
  async () => {
    const cluster = testCluster()
    const tally = cluster.tally()
    const [lost, main, box] = [await cluster.add('lost'), await machine(cluster, 'main'), await machine(cluster, 'box')]
    box.sh('berth up --name box --join "$INVITE"', await lost.invite('worker'))
    const command = tally.command('echo row >>$BERTH_VOLUME_ROWS/table; exec sleep 600')
    const db = { name: 'db', command, volumes: { rows: '/data' }, nodes: ['box'] }
    await lost.apply(db)
    const table = () => readFileSync(join(box.node.dir, 'volumes/rows/table'), 'utf8')
    await cluster.until(table)
    await lost.kill()

    const [stop = '', found = '', rejoin = '', apply = '', ...rest] = blocksOf(page, 'sh')
    expect(rest).toEqual([])
    expect(box.sh(stop)).toMatch(/^box is reset, and runs nothing.\nStopped: db\/0\nVolumes that stay: rows\n/)
    expect(cluster.copies('db')).toEqual([])
    box.sh(rejoin, main.sh(`${found}echo "$INVITE"`).trim().split('\n').at(-1))
    writeFileSync(join(main.home, 'db.yaml'), JSON.stringify(db))
    main.sh(apply)
    await cluster.eventually(() => expect(table()).toBe('row\nrow\n'))
    expect([cluster.copies('db'), tally.overlaps()]).toEqual([['box'], []])
  },
)

/** Damage that shows only once the rows are read: those with the prefix are changed to `value`, or are gone. */
async function spoil(dir: string, prefix: string, value?: string) {
  const db = new Level(join(dir, 'store'))
  const keys = await db.keys({ gte: prefix, lt: `${prefix}\x7f` }).all()
  expect(keys).not.toEqual([])
  for (const key of keys) await (value ? db.put(key, value) : db.del(key))
  await db.close()
}

async function stoppedWithWork(command = 'exec sleep 600', more = {}) {
  const cluster = testCluster()
  const n1 = await cluster.add('n1')
  await n1.apply({ name: 'web', command, ...more })
  await cluster.until(async () => (await n1.condition('web', 'Ready'))?.status === 'True')
  const [web] = n1.processes('web')
  await n1.stop()
  return { cluster, n1, web }
}

test.each([
  ['a lost key', (dir: string) => rmSync(join(dir, 'key'))],
  ['a damaged store', (dir: string) => rmSync(join(dir, 'store/CURRENT'))],
  ['a damaged row', (dir: string) => spoil(dir, 'meta/head', 'spoiled')],
])('with %s it still stops everything, and says that there is no log', async (_, damage) => {
  const { n1, web } = await stoppedWithWork()
  await damage(n1.dir)
  const { status, stdout, stderr } = await n1.cli('node', 'reset', '--yes')
  expect([status, isAlive(web)]).toEqual([0, false])
  expect(stderr).toContain('its log cannot be exported')
  expect(stdout).not.toContain('audit verify')
  await n1.start()
})

test.each(['instance/', 'papers/'])('damage to the rows %s does not hold it up', async (prefix) => {
  const { n1, web } = await stoppedWithWork()
  await spoil(n1.dir, prefix, 'spoiled')
  const { status, stderr } = await n1.cli('node', 'reset', '--yes', '--timeout', '20s')
  expect([status, isAlive(web), stderr]).toEqual([0, false, expect.stringContaining('damaged')])
})

test('a damaged mirror does not cost it its own log', async () => {
  const cluster = testCluster()
  const [n1] = [await cluster.add('n1'), await cluster.add('n2', { role: 'worker' })]
  await n1.ok('audit', 'export', `${n1.dir}-export`)
  await n1.stop()
  await spoil(n1.dir, 'mirror/')
  const { audit = '' } = await reset(n1)
  expect(await n1.json('audit', 'verify', audit)).toMatchObject({ ok: true, logs: [{ name: 'n1' }] })
})

test("the checked copy of an unfinished move, which may be the volume's last, outlasts the next node", async () => {
  const { n1 } = await stoppedWithWork()
  mkdirSync(join(n1.dir, 'volumes/.copy-0a-rows'), { recursive: true })
  writeFileSync(join(n1.dir, 'volumes/.copy-0a-rows/table'), 'row')
  const { former, setAside } = await reset(n1)
  await n1.start()
  expect(readFileSync(join(former, 'volumes/copy-0a-rows/table'), 'utf8')).toBe('row')
  expect(setAside).toEqual(['copy-0a-rows'])
})

test.each(['SIGKILL', 'SIGSTOP'] as const)('it ends the runs of a supervisor that got %s', async (signal) => {
  const { n1, web } = await stoppedWithWork()
  signalProcess(n1.supervisor() ?? web, signal)
  expect((await reset(n1)).stopped).toMatchObject([{ workload: 'web' }])
  expect([isAlive(web), n1.supervisor()]).toEqual([false, undefined])
})

test('a new node warns of the folder that was moved out of its way, and a reset of that one spares its own work', async () => {
  const { cluster, n1, web } = await stoppedWithWork()
  const moved = `${n1.dir}.old`
  renameSync(n1.dir, moved)
  await n1.start()
  await cluster.until(() => n1.diagnostics().includes(`berth node reset --dir ${moved}"`))
  await n1.apply({ name: 'new', command: 'exec sleep 600' })
  const [own] = await cluster.until(() => n1.processes('new').length > 0 && n1.processes('new'))
  await reset(n1, '--dir', moved)
  expect([isAlive(web), isAlive(own)]).toEqual([false, true])
})

test('it keeps the key and exits with 3 while an instance has yet to stop', async () => {
  const { cluster, n1, web } = await stoppedWithWork('trap "" TERM; echo >ready; exec sleep 600', { stopGrace: '10m' })
  await cluster.until(() => existsSync(join(n1.dir, 'work', web.decision, 'ready')))
  expect(await n1.cli('node', 'reset', '--yes', '--timeout', '1s')).toMatchObject({ status: 3, stdout: '' })
  expect([isAlive(web), existsSync(join(n1.dir, 'key'))]).toEqual([true, true])
  signalProcess(web, 'SIGKILL')
  expect((await reset(n1)).audit).toBeDefined()
})

test('one that was cut off after the key went lets no daemon start, and is finished by another', async () => {
  const { cluster, n1 } = await stoppedWithWork()
  const { former } = await reset(n1)
  renameSync(former, join(n1.dir, 'former/unfinished'))
  for (const name of ['format', 'work']) renameSync(join(n1.dir, 'former/unfinished', name), join(n1.dir, name))
  mkdirSync(join(n1.dir, 'store'))
  cluster.expectedErrors = /damaged/
  await expect(n1.start()).rejects.toThrow('berth node reset')
  const again = await reset(n1)
  expect(readdirSync(again.former).sort()).toEqual(['audit', 'format', 'store', 'supervisor', 'work'])
  await n1.ok('audit', 'verify', again.audit ?? '')
  await n1.start()
})

test('the old copy of a moved volume is not left for the next node', async () => {
  const cluster = testCluster()
  const [n1, n2] = [await cluster.add('n1'), await cluster.add('n2', { role: 'worker' })]
  await n1.apply({
    name: 'db',
    command: 'echo >$BERTH_VOLUME_ROWS/row; exec sleep 600',
    volumes: { rows: '/data' },
    nodes: ['n2'],
  })
  await cluster.until(() => existsSync(join(n2.dir, 'volumes/rows/row')))
  await n1.ok('volume', 'move', 'rows', '--to', 'n1')
  await n2.stop()
  const { volumes, setAside, former } = await reset(n2)
  expect([volumes, setAside, readdirSync(join(former, 'volumes/rows'))]).toEqual([[], ['rows'], ['row']])
})
