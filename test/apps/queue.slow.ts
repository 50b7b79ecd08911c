import { chmodSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { type Cluster, testCluster } from '../support/cluster.ts'
import { Holder } from '../support/holder.ts'
import { launch, noBrowser, startUi } from '../ui/browser.ts'

const gpus = { devices: { gpu: ['g0', 'g1', 'g2', 'g3'].map((id) => ({ id })) } }

/** Each slot notes its start, and runs until a file has its name or its job's. */
function gated(cluster: Cluster, name: string, gpu: number, more: object = {}) {
  const [starts, gate] = [join(cluster.dir, 'starts'), join(cluster.dir, name)]
  const command = `echo ${name} >>${starts}; until [ -e ${gate}.end ] || [ -e ${gate}.$BERTH_SLOT ]; do sleep 0.05; done`
  return { name, kind: 'job', command, resources: { gpu }, ...more }
}

const startsIn = (cluster: Cluster): string[] =>
  readFileSync(join(cluster.dir, 'starts'), 'utf8').split('\n').filter(Boolean)

test("a team's large job passes another peer's sweep, and a short job fills the gap", async () => {
  const cluster = testCluster()
  const [p1, p2] = [await cluster.add('p1'), await cluster.add('p2')]
  const box = await cluster.add('box', { role: 'worker', config: gpus })
  await cluster.linked(box, p1, p2)
  const team = await Holder.create(cluster, p2, 'team', '--scope', 'a-')
  const placed = async () =>
    (await p1.client.call('GET /v1/queue')).jobs.map(({ name, reserved }) => [name, ...reserved])
  const starts = (count: number) => cluster.until(() => startsIn(cluster).length === count, `${count} starts`)
  chmodSync(cluster.file('starts', ''), 0o666)

  await p1.apply(gated(cluster, 'sweep', 1, { replicas: 10_000, timeout: '1h' }))
  await starts(4)
  const file = cluster.file('large.json', JSON.stringify(gated(cluster, 'a-large', 4)))
  const large = team.begin('run', '-f', file, '--name', 'a-large')
  await cluster.eventually(async () => expect(await placed()).toEqual([['a-large', 'box'], ['sweep']]))
  await cluster.until(() => large.output.stderr.includes('a-large is number 1 in the queue'))
  const seen = await team.cli('queue')
  expect(seen).toMatchObject({ stdout: expect.stringMatching(/^1 +a-large .*\(a-\) .*reserved on box$/m) })
  expect(JSON.stringify(seen)).not.toContain('sweep')
  expect(await team.cli('queue', 'sweep')).toMatchObject({ status: 1, stderr: expect.stringContaining('may not use') })

  for (const slot of [0, 1, 2]) cluster.file(`sweep.${slot}`, '')
  cluster.file('short.end', '')
  await p1.apply(gated(cluster, 'short', 1, { timeout: '1m' }))
  await starts(5)
  cluster.file('sweep.3', '')
  await starts(6)
  cluster.file('a-large.end', '')
  expect(await large.done).toMatchObject({ status: 0 })
  await starts(10)
  expect(startsIn(cluster).slice(3, 7)).toEqual(['sweep', 'short', 'a-large', 'sweep'])

  await p2.apply(gated(cluster, 'urgent', 4, { priority: 1000 }))
  await cluster.eventually(async () => expect(await placed()).toEqual([['urgent', 'box'], ['sweep']]))
  cluster.file('sweep.4', '')
  await cluster.until(() => cluster.copies('sweep').length === 3)
  p2.freeze()
  await starts(11)
  expect(await p1.cli('queue')).toMatchObject({
    status: 0,
    stderr: expect.stringContaining('the jobs of p2 are missing'),
  })
  p2.thaw()
})

test.skipIf(noBrowser)('the dashboard shows the queue (needs chromium)', async ({ onTestFinished }) => {
  const cluster = testCluster()
  const box = await cluster.add('box', { config: gpus })
  await box.apply(gated(cluster, 'first', 3))
  await box.apply(gated(cluster, 'second', 4))
  await box.apply(gated(cluster, 'report', 1, { after: ['second'] }))
  const browser = await launch()
  onTestFinished(() => browser.close())
  const page = await browser.newPage()
  await page.goto((await startUi(cluster, box)).url)
  const queue = page.getByRole('region', { name: 'Queue', exact: true })
  const row = (hasText: RegExp) => queue.getByRole('row').filter({ hasText })
  await row(/1second.*box.*1 gpu free, and 4 is needed.*reserved on box/).waitFor()
  await row(/–report.*it waits for second/).waitFor()
  for (const width of [360, 1280]) {
    await page.setViewportSize({ width, height: 720 })
    const folder = process.env.SCREENSHOTS
    if (folder) await page.screenshot({ path: join(folder, `queue-${width}.png`), fullPage: true })
    const scrolls = `[document.documentElement, ...document.querySelectorAll('.scroll')].some((one) => one.scrollWidth > one.clientWidth)`
    expect(await page.evaluate(scrolls), `at ${width}`).toBe(false)
  }
  for (const name of ['first', 'second', 'report']) cluster.file(`${name}.end`, '')
  await queue.waitFor({ state: 'detached' })
})
