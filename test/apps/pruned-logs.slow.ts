import { readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import type { Finding } from '../../src/cli/doctor/finding.ts'
import { buildMs, oldRelease } from '../compat/release.ts'
import { type Cluster, type TestNode, testCluster } from '../support/cluster.ts'
import { launch, noBrowser, startUi } from '../ui/browser.ts'

const now = () => new Date().toISOString()

/** The files of LevelDB that hold rows. */
function storeBytes({ dir }: TestNode) {
  const names = readdirSync(join(dir, 'store')).filter((name) => /\.(ldb|log)$/.test(name))
  return names.reduce((sum, name) => sum + statSync(join(dir, 'store', name)).size, 0)
}

async function runJobs(cluster: Cluster, on: TestNode, prefix: string, count: number) {
  const names = Array.from({ length: count }, (_, at) => `${prefix}-${at}`)
  await on.client.call('POST /v1/workloads', { body: names.map((name) => ({ name, kind: 'job', command: ['true'] })) })
  for (const name of names) {
    const read = () => on.client.call('GET /v1/workloads/:name', { params: { name } })
    await cluster.until(async () => (await read()).status.slots.succeeded === 1, `${name} to finish`)
  }
}

async function diskFindings(node: TestNode) {
  const findings: Finding[] = JSON.parse((await node.cli('doctor', '--json')).stdout)
  return findings
    .filter(({ check }) => check === 'disk' || check === 'pruning')
    .map(({ status, message }) => `${status} ${message}`)
}

test('a mesh prunes, frees the space, takes back a worker and a new witness, and its exports chain', async () => {
  const cluster = testCluster()
  const n1 = await cluster.add('n1')
  const [n2, away] = [await cluster.add('n2'), await cluster.add('away', { role: 'worker' })]
  await runJobs(cluster, n1, 'a', 60)
  await away.stop()
  await runJobs(cluster, n1, 'b', 5)
  const [cut, old, recent] = [now(), join(cluster.dir, 'old'), join(cluster.dir, 'new')]
  await n1.ok('audit', 'export', old)
  await runJobs(cluster, n1, 'c', 3)
  const before = storeBytes(n1)
  for (const node of [n1, n2])
    expect(await node.ok('audit', 'prune', '--before', cut)).toMatch(/entries of n1; this copy/)
  expect(storeBytes(n1)).toBeLessThan(before / 2)
  expect(await n1.ok('audit', 'prune', '--before', cut)).toContain('nothing to remove')
  expect((await n1.log('a-0')).length + (await n1.log('b-4')).length).toBe(0)
  expect((await n1.cli('audit', 'prove', '3')).stderr).toContain('entry 3 is pruned')
  const proof = cluster.file('proof', await n1.ok('audit', 'prove', String((await n1.log('c-0'))[0]?.index)))
  expect(await n1.ok('audit', 'check', proof, '--roster', join(old, '_roster'))).toContain('witnessed by n2')
  expect(await n1.ok('audit', 'why', 'c-0')).toContain('c-0')
  expect((await n1.workloads()).filter(({ status }) => status.slots.succeeded === 1)).toHaveLength(68)

  await n1.restart()
  await away.start()
  const auditor = await cluster.add('auditor', { role: 'auditor' })
  await cluster.linked(away, n1, n2)
  await cluster.linked(n2, n1, auditor)
  await auditor.ok('audit', 'export', recent)
  expect(readdirSync(join(recent, 'n1'))).toContain('start')
  expect(await n1.ok('audit', 'verify', recent)).toMatch(/pruned/)
  expect((await n1.cli('audit', 'verify', recent, '--strict')).status).toBe(1)
  expect(await n1.ok('audit', 'verify', recent, '--after', old)).not.toMatch(/not verified/)
  rmSync(join(recent, 'n1/start'))
  expect((await n1.cli('audit', 'verify', recent)).status).toBe(1)
  expect(await diskFindings(n1)).toEqual(
    expect.arrayContaining([
      expect.stringMatching(/^ok the state folder takes .*, log /),
      expect.stringMatching(/^ok the log holds entries [1-9]/),
    ]),
  )
}, 180_000)

test('a node that is alone keeps its entries and says why, until its node file tells it otherwise', async () => {
  const cluster = testCluster()
  const n1 = await cluster.add('n1', { config: { retain: { log: '30s' } } })
  const refused = await n1.cli('audit', 'prune', '--before', now())
  expect([refused.status, refused.stderr]).toEqual([1, expect.stringContaining('--unwitnessed')])
  await cluster.until(async () => (await n1.client.call('GET /v1/checkup')).log?.heldBack)
  expect(await diskFindings(n1)).toContainEqual(
    expect.stringMatching(/^warn pruning of the log is held back: no witness/),
  )
  const config = JSON.parse(readFileSync(`${n1.dir}.json`, 'utf8'))
  writeFileSync(`${n1.dir}.json`, JSON.stringify({ ...config, retain: { log: '30s', unwitnessed: true } }))
  await n1.ok('node', 'reload')
  await cluster.until(async () => ((await n1.log())[0]?.index ?? 0) > 0)
  expect((await n1.log()).at(-1)).toMatchObject({ type: 'log.pruned', node: 'n1', unwitnessed: true })
}, 120_000)

describe.skipIf(oldRelease.isMissing)('with the old release (needs the git history)', () => {
  beforeAll(() => oldRelease.build(), buildMs)

  test('it holds pruning back, its store opens whole, and it refuses one that is packed', async () => {
    const cluster = testCluster()
    const n1 = await cluster.add('n1', { program: oldRelease.program })
    const n2 = await cluster.add('n2')
    const worker = await cluster.add('worker', { role: 'worker' })
    await runJobs(cluster, n1, 'a', 50)
    await worker.stop()
    const held = await n2.cli('audit', 'prune', '--before', now())
    expect([held.status, held.stderr]).toEqual([1, expect.stringContaining('a later release of Berth on n1')])
    const entries = await n1.log()
    await n1.stop()
    n1.launch.program = undefined
    await n1.start()
    await cluster.linked(n1, n2)
    expect((await n1.log()).slice(0, entries.length)).toEqual(entries)

    await cluster.eventually(() => n1.ok('audit', 'prune', '--before', now()))
    // It holds a position that the old release signed.
    await worker.start()
    await cluster.linked(n1, worker)
    const witness = await cluster.add('witness', { role: 'auditor', program: oldRelease.program })
    await cluster.eventually(async () => {
      expect(await diskFindings(n1)).toContainEqual(expect.stringMatching(/^warn witness does not witness this log/))
    })
    await witness.stop()

    await n1.stop()
    n1.launch.program = oldRelease.program
    await expect(n1.start()).rejects.toThrow(/is of format 2/)
    n1.launch.program = undefined
    await n1.start()
    expect(await n1.workloads()).toHaveLength(50)
  }, 180_000)
})

test.skipIf(noBrowser)('the dashboard shows what is left of a pruned log (needs chromium)', async () => {
  const cluster = testCluster()
  const n1 = await cluster.add('n1')
  await runJobs(cluster, n1, 'old', 1)
  const { logs } = JSON.parse(await n1.ok('audit', 'prune', '--before', now(), '--unwitnessed', '--json'))
  await runJobs(cluster, n1, 'new', 1)
  const [{ url }, browser] = await Promise.all([startUi(cluster, n1), launch()])
  onTestFinished(() => browser.close())
  const page = await browser.newPage()
  const panel = (name: string) => page.getByRole('region', { name, exact: true })
  await page.goto(url)
  await panel('Mesh').waitFor()

  await page.goto(`${new URL(url).origin}/#/workload/new-0`)
  await expect.poll(() => panel('Timeline').textContent(), { timeout: 20_000 }).toMatch(/Slot 0.*sent.*ended/)

  await page.getByRole('link', { name: 'Audit log' }).click()
  const oldest = panel('Entries').getByRole('row').last().getByRole('cell').first()
  await expect.poll(() => panel('Entries').textContent(), { timeout: 20_000 }).toContain('asked for job new-0')
  expect(await oldest.textContent()).toBe(String(logs[0].first))
  expect(await panel('Entries').textContent()).toContain(`the first ${logs[0].first} pruned`)
  expect(await page.getByRole('button', { name: 'Older' }).getAttribute('aria-disabled')).toBe('true')
})
