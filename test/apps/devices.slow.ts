import { existsSync, readdirSync, readFileSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { beforeAll, describe, expect, test } from 'vitest'
import { buildMs, oldRelease } from '../compat/release.ts'
import { type Cluster, program, type TestNode, testCluster } from '../support/cluster.ts'
import { Holder } from '../support/holder.ts'
import { launch, noBrowser, startUi } from '../ui/browser.ts'
import { runGuide } from './run-guide.ts'

const allow = { runtimes: ['process'] }

const boards = (...ids: string[]) => ({ board: ids.map((id) => ({ id, labels: { model: id.split('-')[0] } })) })
const asking = (model: string, count = 1) => ({ board: { count, selector: `model=${model}` } })
const states = async (node: TestNode) =>
  Object.fromEntries((await node.client.call('GET /v1/devices', { query: {} })).map(({ id, state }) => [id, state]))
const reasonOf = async (node: TestNode, name: string) => (await node.condition(name, 'Ready'))?.reason

/** Notes its start in `ID.WHEN`, waits while `ID.WHEN.hold` exists, and fails if `ID.WHEN.fail` does. */
function hook(when: string, more: object = {}) {
  const file = `"$BERTH_DEVICE.${when}"`
  const fail = `if [ -e ${file}.fail ]; then echo "<b>no answer</b> from $BERTH_DEVICE" >&2; exit 7; fi`
  const command = `echo $BERTH_WORKLOAD >>${file}; while [ -e ${file}.hold ]; do sleep 0.1; done; ${fail}`
  return { command, timeout: '5m', onFailure: 'halt', ...more }
}
const hooks = { devices: { board: { beforePlace: hook('before'), afterUnload: hook('after') } } }

function jobFile(cluster: Cluster, name: string, resources: object) {
  return cluster.file(
    `${name}.json`,
    JSON.stringify({ name, kind: 'job', command: 'echo $BERTH_DEVICE_BOARD', resources }),
  )
}

test('the commands of the guide print what it shows', async ({ signal }) => {
  const guide = { page: 'docs/devices.md', example: 'examples/lab-ci', files: ['node.yaml', 'smoke.yaml'] }
  const { stdout, shown } = await runGuide({ ...guide, name: 'lab' }, signal)
  // How long a job seems to wait decides whether its output or a hook's is printed first.
  for (const line of shown) expect(stdout).toContain(line)
  expect(stdout.match(/testing on \S+/g)).toEqual(shown.join('\n').match(/testing on \S+/g))
})

test("boards' hooks run side by side and across a restart, and one that fails halts only its board", async () => {
  const cluster = testCluster()
  const n1 = await cluster.add('n1')
  const address = `127.0.0.1:${await cluster.port()}`
  const config = { devices: boards('rpi4-a', 'rpi4-b', 'rpi3-a'), hooks }
  const lab = await cluster.add('lab', { role: 'worker', config, flags: ['--metrics', address] })
  const [ci, other] = [
    await Holder.create(cluster, n1, 'ci', '--scope', 'ci-'),
    await Holder.create(cluster, n1, 'other', '--scope', 'other-'),
  ]
  const path = (name: string) => join(cluster.dir, name)
  const holds = ['rpi4-a.before.hold', 'rpi4-b.before.hold'].map((name) => cluster.file(name, ''))
  cluster.file('rpi4-a.after.hold', '')
  cluster.file('rpi4-a.after.fail', '')

  await ci.ok('apply', '-f', jobFile(cluster, 'ci-pair', asking('rpi4', 2)))
  await cluster.until(() => existsSync(path('rpi4-a.before')) && existsSync(path('rpi4-b.before')))
  expect(await n1.ok('devices')).toMatch(/lab\/rpi4-a +board +hook +ci-pair\/0 +\S+@token:ci +model=rpi4/)
  expect(await n1.ok('run', '--selector', 'name=lab', '--', 'echo', 'no board')).toBe('no board\n')
  expect(await n1.ok('run', '-f', jobFile(cluster, 'third', { board: 1 }))).toBe('rpi3-a\n')
  expect(readFileSync(path('rpi3-a.before'), 'utf8')).toBe('third\n')

  await lab.restart()
  for (const hold of holds) rmSync(hold)
  await ci.ok('wait', 'ci-pair', '--for', 'condition=Complete')
  expect(readFileSync(path('rpi4-a.before'), 'utf8')).toBe('ci-pair\n')
  await cluster.eventually(async () => expect(await states(n1)).toMatchObject({ 'rpi4-a': 'hook', 'rpi4-b': 'free' }))
  rmSync(path('rpi4-a.after.hold'))
  await cluster.until(async () => (await states(n1))['rpi4-a'] === 'halted')
  expect(await ci.cli('logs', 'ci-pair')).toMatchObject({
    status: 0,
    stdout: 'rpi4-a,rpi4-b\n',
    stderr: expect.stringMatching(/afterUnload of board rpi4-a for ci-pair exited with code 7.*\n.*no answer/),
  })
  expect(JSON.stringify(await other.cli('devices'))).toMatch(/^(?!.*(ci-pair|no answer)).*halted/)
  expect(await ci.cli('device', 'ready', 'lab/rpi4-a')).toMatchObject({ status: 1 })
  const metrics = await (await fetch(`http://${address}/metrics`)).text()
  expect(metrics).toContain('berth_devices{kind="board",state="halted"} 1\n')
  expect(metrics).toContain('berth_devices{kind="board",state="free"} 2\n')

  await n1.ok('device', 'cordon', 'lab/rpi3-a')
  await lab.restart()
  expect(await n1.ok('run', '-f', jobFile(cluster, 'next', asking('rpi4')))).toBe('rpi4-b\n')
  const waiting = { NotReady: asking('rpi4', 2), Cordoned: asking('rpi3'), NoMatch: asking('rpi5') }
  for (const [reason, resources] of Object.entries(waiting)) {
    await n1.ok('apply', '-f', jobFile(cluster, reason.toLowerCase(), resources))
    await cluster.until(async () => (await reasonOf(n1, reason.toLowerCase())) === reason, reason)
  }
  await n1.ok('device', 'ready', 'lab/rpi4-a')
  await lab.ok('device', 'uncordon', 'lab/rpi3-a')
  for (const name of ['notready', 'cordoned']) await n1.ok('wait', name, '--for', 'condition=Complete')
  const changes = (await lab.log()).flatMap(({ type, change, device }) =>
    type === 'device.changed' ? `${change} ${device}` : [],
  )
  expect(changes).toEqual(['cordon board/rpi3-a', 'ready board/rpi4-a', 'uncordon board/rpi3-a'])

  for (const { name } of await n1.workloads()) await n1.delete(name)
  await cluster.eventually(() => expect(readdirSync(join(lab.dir, 'output'))).toEqual([]))
})

test('a hook that times out fails, and with showOutput: false the user gets none of its output', async () => {
  const cluster = testCluster()
  const beforePlace = { command: 'echo password; sleep 600', timeout: '1s', onFailure: 'warn', showOutput: false }
  const config = { devices: boards('rpi4-a'), hooks: { devices: { board: { beforePlace } } } }
  const lab = await cluster.add('lab', { config })
  const ran = await lab.cli('run', '-f', jobFile(cluster, 'job', { board: 1 }))
  expect(ran).toMatchObject({ status: 0, stdout: 'rpi4-a\n', stderr: expect.stringContaining('beforePlace of board') })
  expect(ran.stderr).not.toContain('password')
  expect(lab.diagnostics()).toContain('password')
})

test('SIGHUP adds a board and restarts nothing, and a bad file leaves the old one in force', async () => {
  const cluster = testCluster()
  const n1 = await cluster.add('n1')
  const lab = await cluster.add('lab', { role: 'worker', config: { devices: boards('rpi4-a') } })
  await n1.apply({ name: 'web', command: 'exec sleep 600', resources: asking('rpi4') })
  const before = await cluster.until(() => lab.processes('web')[0])
  await n1.ok('apply', '-f', jobFile(cluster, 'job', asking('rpi4')))
  await cluster.until(async () => (await reasonOf(n1, 'job')) === 'NotAvailable')

  const good = { allow, devices: boards('rpi4-a', 'rpi4-b') }
  cluster.file('lab.json', `\ufeff${JSON.stringify(good, null, 2).replaceAll('\n', '\r\n')}`)
  lab.signal('SIGHUP')
  await n1.ok('wait', 'job', '--for', 'condition=Complete')
  expect(await n1.ok('logs', 'job')).toBe('rpi4-b\n')

  const misspelt = { allow, devices: boards('rpi4-c'), hooks: { devices: { bord: {} } } }
  cluster.file('lab.json', JSON.stringify(misspelt))
  lab.signal('SIGHUP')
  await cluster.until(async () => (await n1.cli('nodes')).stderr.includes('Did you mean "board"?'))
  for (const text of ['', '{ devices: [', JSON.stringify(misspelt)]) {
    cluster.file('lab.json', text)
    const { status, stderr } = await lab.cli('node', 'reload')
    expect([status === 0, stderr]).toEqual([false, expect.stringContaining('stays in force')])
  }
  expect(await states(n1)).toEqual({ 'rpi4-a': 'in-use', 'rpi4-b': 'free' })

  cluster.file('lab.json', JSON.stringify({ ...good, user: 'daemon', allow: { ...allow, exec: false } }))
  expect(await lab.cli('node', 'reload')).toMatchObject({
    status: 1,
    stdout: 'reloaded: allow.exec\n',
    stderr: expect.stringContaining('user takes a restart'),
  })
  expect((await n1.cli('exec', 'web', '--', 'true')).stderr).toContain('allow.exec: false')
  cluster.file('lab.json', JSON.stringify(good))
  await lab.ok('node', 'reload')
  await cluster.eventually(async () => expect((await n1.sees(lab))?.warnings.join()).not.toContain('node file'))
  expect(lab.processes('web')).toEqual([before])
})

test('a daemon in the foreground ends when its terminal closes', async () => {
  const cluster = testCluster()
  const lab = await cluster.add('lab', { prefix: ['sh', '-c', 'exec script -qec "exec $*" /dev/null', 'sh'] })
  await lab.kill()
  await cluster.eventually(() => expect(lab.nodes()).rejects.toMatchObject({ code: 'no-daemon' }))
})

test.skipIf(noBrowser)(
  'the dashboard shows a halt with its output as text, and ends it (needs chromium)',
  async ({ onTestFinished }) => {
    const cluster = testCluster()
    const lab = await cluster.add('lab', { config: { devices: boards('rpi4-a', 'rpi4-b', 'rpi3-a'), hooks } })
    cluster.file('rpi4-a.before.fail', '')
    await lab.apply({ name: 'web', command: 'exec sleep 600', resources: asking('rpi4') })
    const browser = await launch()
    onTestFinished(() => browser.close())
    const page = await browser.newPage()
    const { url, origin } = await startUi(cluster, lab)
    await page.goto(url)
    const row = (id: string, hasText: RegExp) =>
      page.getByRole('region', { name: 'Devices', exact: true }).getByRole('row', { name: id }).filter({ hasText })
    const confirm = async (id: string, name: string) => {
      await row(id, /./).getByRole('button', { name, exact: true }).click()
      await page.getByRole('dialog').getByRole('button', { name }).click()
    }
    await row('lab/rpi4-a', /Halted.*<b>no answer<\/b> from rpi4-a/).waitFor()
    await row('lab/rpi4-b', /In use.*web\/0/).waitFor()
    for (const width of [360, 1280]) {
      await page.setViewportSize({ width, height: 720 })
      const folder = process.env.SCREENSHOTS
      if (folder) await page.screenshot({ path: join(folder, `devices-${width}.png`), fullPage: true })
      const scrolls = `[document.documentElement, ...document.querySelectorAll('.scroll')].some((one) => one.scrollWidth > one.clientWidth)`
      expect(await page.evaluate(scrolls), `at ${width}`).toBe(false)
    }
    await confirm('lab/rpi4-a', 'End halt')
    await row('lab/rpi4-a', /Free/).waitFor()
    await page.goto(`${origin}/#/node/${await lab.id()}`)
    await confirm('lab/rpi3-a', 'Cordon')
    await row('lab/rpi3-a', /Cordoned/).waitFor()
    expect(await states(lab)).toEqual({ 'rpi4-a': 'free', 'rpi4-b': 'in-use', 'rpi3-a': 'cordoned' })
  },
)

describe.skipIf(oldRelease.isMissing)('devices in a mesh that is upgraded (needs the git history)', () => {
  beforeAll(() => oldRelease.build(), buildMs)
  const old = { program: oldRelease.program }
  const plain = { devices: { board: [{ id: 'old-a' }, { id: 'old-b' }] } }

  test('an old owner gets no board that is halted or cordoned, and a selector waits for it', async () => {
    const cluster = testCluster()
    const p1 = await cluster.add('p1', old)
    const p2 = await cluster.add('p2')
    const config = { devices: boards('rpi4-a', 'rpi4-b', 'rpi4-c'), hooks }
    await cluster.linked(p2, await cluster.add('lab', { role: 'worker', config }))
    await p2.ok('device', 'cordon', 'lab/rpi4-a')
    cluster.file('rpi4-b.before.fail', '')
    expect(await p1.ok('run', '-f', jobFile(cluster, 'by-old', { board: 1 }))).toBe('rpi4-c\n')
    await p1.ok('apply', '-f', jobFile(cluster, 'pair', { board: 2 }))
    await cluster.until(async () => (await p1.condition('pair', 'Ready'))?.message.includes('rpi4-b is halted'))
    rmSync(join(cluster.dir, 'rpi4-b.before.fail'))
    await p2.ok('device', 'ready', 'lab/rpi4-b')
    await p1.ok('wait', 'pair', '--for', 'condition=Complete')
    expect(await p1.ok('logs', 'pair')).toBe('rpi4-b,rpi4-c\n')

    const file = jobFile(cluster, 'picky', asking('rpi4'))
    expect((await p2.cli('apply', '-f', file)).stderr).toContain('needs a later release of Berth on p1')
    expect((await p1.cli('apply', '-f', file)).stderr).toContain('resources.board')
    expect((await p1.workloads()).map(({ name }) => name)).not.toContain('picky')
    const folder = join(cluster.dir, 'export')
    await p1.ok('audit', 'export', folder)
    expect(await p1.json('audit', 'verify', folder)).toMatchObject({ ok: true })
  })

  test('an old host has its boards counted, is sent no selector, and keeps its grants through its upgrade', async () => {
    const cluster = testCluster()
    const p1 = await cluster.add('p1')
    await p1.ok('apply', '-f', jobFile(cluster, 'picky', asking('rpi4')))
    const lab = await cluster.add('lab', { ...old, role: 'worker', config: plain })
    await p1.apply({ name: 'web', command: 'exec sleep 600', resources: { board: 1 } })
    const before = await cluster.until(() => lab.processes('web')[0])
    expect(await p1.ok('devices')).toMatch(/lab\/\* +board +unknown .*2 in all.*Upgrade lab/)
    expect((await p1.cli('device', 'cordon', 'lab/old-b')).stderr).toContain('needs a later release of Berth on lab')
    expect(await reasonOf(p1, 'picky')).toBe('NoMatch')

    await lab.stop()
    const devices = { board: plain.devices.board.map((board) => ({ ...board, labels: { model: 'rpi4' } })) }
    cluster.file('lab.json', JSON.stringify({ allow, devices, hooks }))
    lab.launch.program = program
    await lab.start()
    await p1.ok('wait', 'picky', '--for', 'condition=Complete')
    expect([await p1.ok('logs', 'picky'), lab.processes('web')]).toEqual(['old-b\n', [before]])
    await p1.ok('delete', 'web', '--wait')
    await cluster.until(() => existsSync(join(cluster.dir, 'old-a.after')))
  })
})
