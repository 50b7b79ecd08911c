import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { beforeAll, describe, expect, test } from 'vitest'
import { buildMs, oldRelease } from '../compat/release.ts'
import { testCluster } from '../support/cluster.ts'
import { Holder } from '../support/holder.ts'
import { expectInOrder } from '../support/pages.ts'
import { launch, noBrowser, startUi } from '../ui/browser.ts'
import { runGuide } from './run-guide.ts'

test('the commands of the guide for a GPU group print what it shows', async ({ signal }) => {
  const guide = { page: 'docs/gpu-group.md', example: 'examples/gpu-group', files: ['node.yaml', 'sweep.yaml'] }
  const { node, stdout, shown } = await runGuide({ ...guide, name: 'gpu1' }, signal)
  expectInOrder(stdout, shown)
  const starts = (await node.log('alice-sweep')).filter(({ type }) => type === 'instance.started')
  expect(starts).toHaveLength(6 + 1 + 2)
})

test('cp --all goes on after a kill, replaces only its own copies, and says what is missing', async () => {
  const cluster = testCluster()
  const n1 = await cluster.add('n1')
  const n2 = await cluster.add('n2', { role: 'worker' })
  const team = await Holder.create(cluster, n1, 'team', '--scope', 'team-')
  const matrix = { data: ['a', 'b', 'sets/c.csv', '../../d'] }
  const command = 'echo "$data $BERTH_DECISION" >out'
  await team.ok(
    'run',
    '-f',
    cluster.file('s.json', JSON.stringify({ name: 'team-s', kind: 'job', command, matrix, spread: 'name' })),
  )
  expect(await team.ok('ps', 'team-s')).toMatch(/data=sets_c\.csv@[0-9a-f]{12} .* data="sets\/c\.csv"/)
  const instances = await n1.instances('team-s')
  const dest = join(cluster.dir, 'results')
  const fileOf = ({ slot }: { slot: unknown }) => join(dest, String(slot), 'out')
  const copy = () => team.cli('cp', 'team-s:out', dest, '--all')
  const [near, far] = ['n1', 'n2'].map((name) => instances.filter(({ node }) => node === name))

  n2.freeze()
  const first = n1.begin(['cp', 'team-s:out', dest, '--all'])
  const finished = () => readFileSync(join(dest, '.berth-cp/journal'), 'utf8').match(/"final":true/g)
  await cluster.until(() => finished()?.length === near.length)
  first.child.kill('SIGKILL')
  await first.done
  expect(far.map(fileOf).filter(existsSync)).toEqual([])
  await n2.kill()
  expect(await copy()).toMatchObject({ status: 1, stderr: expect.stringContaining('2 there already, 2 not copied') })
  await cluster.restore(n1, n2)

  mkdirSync(join(dest, String(far[0].slot)))
  writeFileSync(fileOf(far[0]), 'mine')
  expect(await copy()).toMatchObject({ status: 1, stderr: expect.stringContaining('is in the way') })
  expect(readFileSync(fileOf(far[0]), 'utf8')).toBe('mine')
  expect(readFileSync(fileOf(far[1]), 'utf8')).toBe(`${far[1].matrix?.data} ${far[1].id}\n`)

  await team.ok('restart', 'team-s', '--slot', String(near[0].slot), '--wait')
  expect((await copy()).stderr).toContain('1 of 4 slots copied, 2 there already, 1 not copied')
  expect(readFileSync(fileOf(near[0]), 'utf8')).not.toContain(near[0].id)
  expect(readdirSync(dest).sort()).toEqual(['.berth-cp', ...instances.map(({ slot }) => slot)].sort())

  await n1.ok('run', '--name', 'other', '--', 'touch', 'out')
  const [other] = await n1.instances('other')
  await expect(n1.api('GET', `/v1/workloads/team-s/files?instance=${other.id}`)).rejects.toThrow('has no instance')
  await n1.ok('audit', 'export', join(cluster.dir, 'export'))
  expect(await n1.json('audit', 'verify', join(cluster.dir, 'export'))).toMatchObject({ problems: [] })
})

test('two of cp --all can share a folder, and what a killed one left is removed', async () => {
  const cluster = testCluster()
  const n1 = await cluster.add('n1')
  const command = 'mkdir a b; for i in $(seq 40); do echo $i | tee a/$i >b/$i; done'
  await n1.ok('run', '--name', 's', '--replicas', '8', '--', 'sh', '-c', command)
  const dest = join(cluster.dir, 'results')
  mkdirSync(join(dest, '.berth-cp', `partial-${2 ** 22}-x`), { recursive: true })
  await Promise.all(['a', 'b'].map((path) => n1.ok('cp', `s:${path}`, dest, '--all')))
  for (const path of ['0/a', '0/b', '7/a', '7/b']) expect(readdirSync(join(dest, path))).toHaveLength(40)
  expect(readdirSync(join(dest, '.berth-cp'))).toEqual(['journal'])
})

test('a value that is added to a cancelled sweep is said not to run, and a mistyped slot not to exist', async () => {
  const cluster = testCluster()
  const n1 = await cluster.add('n1')
  const apply = (values: string) =>
    n1.cli('apply', '-f', cluster.file('s.yaml', `name: s\nkind: job\ncommand: sleep 60\nmatrix: { v: ${values} }\n`))
  await apply('[0.10]')
  await n1.ok('cancel', 's')
  expect((await apply('[0.10, 2]')).stderr).toContain('s stays cancelled, and nothing starts')
  expect((await n1.cli('logs', 's', '--slot', 'v=0.1')).stderr).toContain('s has no slot "v=0.1"')
})

test.skipIf(noBrowser)(
  'the dashboard shows a sweep that ended early, and restarts its failed slots (needs chromium)',
  async ({ onTestFinished }) => {
    const cluster = testCluster()
    const n1 = await cluster.add('n1')
    const command = `test $lr != 0.1 || test -e ${cluster.dir}/mended`
    const matrix = { lr: ['0.01', '0.1', '<b>1</b>'], seed: [1] }
    await n1.apply({ name: 'sweep', kind: 'job', command, matrix, parallel: 1, maxFailures: 0 })
    const browser = await launch()
    onTestFinished(() => browser.close())
    const page = await browser.newPage()
    await page.goto((await startUi(cluster, n1)).url)
    await page.getByRole('link', { name: 'sweep' }).first().click()
    await page.getByText('1 of 3 succeeded, 1 failed, 1 cancelled').waitFor()
    await page.getByText('lr: 0.01, 0.1, <b>1</b>; seed: 1').waitFor()
    await page
      .getByRole('region', { name: 'Instances' })
      .getByRole('row', { name: /lr=0\.1,seed=1.*exited 1/ })
      .waitFor()
    for (const width of [360, 1280]) {
      await page.setViewportSize({ width, height: 720 })
      const folder = process.env.SCREENSHOTS
      if (folder) await page.screenshot({ path: join(folder, `sweep-${width}.png`), fullPage: true })
      expect(await page.evaluate('document.documentElement.scrollWidth > innerWidth'), `at ${width}`).toBe(false)
    }
    cluster.file('mended', '')
    await page.getByRole('button', { name: 'Restart failed' }).click()
    await page.getByRole('dialog').getByRole('button', { name: 'Restart failed' }).click()
    await page.getByText('3 of 3 succeeded').first().waitFor()
    expect((await n1.log('sweep')).filter(({ type }) => type === 'instance.started')).toHaveLength(4)
  },
)

describe.skipIf(oldRelease.isMissing)('beside release 0.1 (needs the git history)', () => {
  beforeAll(() => oldRelease.build(), buildMs)

  test('what it would misread is refused, and a sweep runs on the hosts that can read it', async () => {
    const cluster = testCluster()
    const n1 = await cluster.add('n1')
    const old = await cluster.add('old', { role: 'client', program: oldRelease.program })
    await cluster.add('box', { role: 'worker', program: oldRelease.program })
    const job = { kind: 'job', command: 'exit $BERTH_SLOT' }
    const sweep = { ...job, name: 'sweep', command: 'exit $code', matrix: { code: [0, 1] } }
    await expect(n1.apply(sweep)).rejects.toThrow('"matrix" needs a later release of Berth on box')
    await n1.apply({ ...sweep, nodes: ['n1'] })
    await n1.apply({ ...job, name: 'plain', replicas: 2 })
    for (const name of ['sweep', 'plain']) await n1.ok('wait', name, '--for', 'condition=Finished')
    expect((await n1.cli('restart', 'plain', '--failed')).stderr).toContain('needs a later release of Berth on old')
    await n1.ok('restart', 'sweep', '--failed')
    await cluster.until(async () => (await old.workload('sweep'))?.generation === 2)
    expect((await old.cli('restart', 'sweep')).stderr).toContain('was applied by a later release')
    expect(await old.ok('ps', 'sweep')).toContain('code=0')
  })
})
