import { spawnSync } from 'node:child_process'
import { existsSync, readFileSync } from 'node:fs'
import { beforeAll, describe, expect, test } from 'vitest'
import { sharedCluster, type TestNode } from '../support/cluster.ts'
import { need } from './tools.ts'

const alerts = 'examples/monitoring/alerts.yaml'

describe('a daemon with --metrics', () => {
  const cluster = sharedCluster()
  let n1: TestNode
  let n2: TestNode
  let url: string
  const page = async () => (await fetch(url)).text()
  async function scrape() {
    const lines = (await page()).split('\n').filter((line) => line.startsWith('berth_'))
    return Object.fromEntries(lines.map((line) => line.split(' ')).map(([name, value]) => [name, Number(value)]))
  }
  const shows = (samples: object) => cluster.eventually(async () => expect(await scrape()).toMatchObject(samples))

  beforeAll(async () => {
    const address = `127.0.0.1:${await cluster.port()}`
    url = `http://${address}/metrics`
    n1 = await cluster.add('n1', { flags: ['--metrics', address, '--metrics-workloads'] })
    n2 = await cluster.add('n2')
    await cluster.add('n3')
  })

  test('counts links, a lease, and a placement with its time', async () => {
    // Counters start at 0 with the daemon.
    await n1.restart()
    await n1.apply({ name: 'db', command: ['sleep', '600'], nodes: ['n1'], onLost: 'fence', lostAfter: '5m' })
    await shows({
      'berth_links{kind="direct"}': 2,
      'berth_decisions_open{state="sent"}': 0,
      berth_placement_duration_seconds_count: 1,
      berth_oldest_unsettled_decision_age_seconds: 0,
      berth_instances: 1,
      berth_leases: 1,
      'berth_witness_lag_seconds{witness="n2"}': 0,
    })
    const samples = await scrape()
    // On a busy machine the answer may come late, and the instance is then adopted.
    expect(
      samples['berth_decisions_total{outcome="placed"}'] + samples['berth_decisions_total{outcome="adopted"}'],
    ).toBe(1)
    expect(samples.berth_placement_duration_seconds_sum).toBeGreaterThan(0)
  })

  test('shows the age of an unsettled decision and the lag of a witness, until the node is back', async () => {
    const age = 'berth_oldest_unsettled_decision_age_seconds'
    const lag = 'berth_witness_lag_seconds{witness="n2"}'
    // The hook keeps the decision open for as long as the test needs, whenever the message arrives.
    const gate = `${cluster.dir}/gate`
    const hooks = {
      beforePlace: { command: `touch ${gate}.reached; until [ -e ${gate} ]; do sleep 0.2; done`, timeout: '5m' },
    }
    await n2.stop()
    cluster.file('n2.json', JSON.stringify({ allow: { runtimes: ['process'] }, hooks }))
    await n2.start()
    await n1.apply({ name: 'web', command: ['sleep', '600'], nodes: ['n2'] })
    await cluster.until(() => existsSync(`${gate}.reached`))
    await shows({ [lag]: 0 })
    await n2.kill()
    await n1.invite('client')
    await cluster.until(async () => (await scrape())[lag] > 0)
    // A restart makes the decision unsettled, and must not hide the lag.
    await n1.restart()

    await cluster.until(async () => (await scrape())[age] > 0 && (await scrape())[lag] > 0)
    await shows({ 'berth_decisions_open{state="unsettled"}': 1, 'berth_nodes{role="peer",state="offline"}': 1 })
    cluster.file('gate', '')
    await n2.start()
    await shows({ [age]: 0, [lag]: 0, 'berth_decisions_total{outcome="adopted"}': 1 })
  }, 180_000)

  test('lists a workload while it is degraded', async () => {
    await n1.apply({ name: 'lost', command: ['true'], selector: 'no=where' })
    await shows({ 'berth_workload_degraded{workload="lost",reason="NoMatch"}': 1 })
    await n1.delete('lost')
    await cluster.eventually(async () => expect(await page()).not.toContain('workload="lost"'))
  })

  test('counts a refusal by its code', async () => {
    const twin = await cluster.prepare('twin', { flags: ['--name', 'n2'] })
    await expect(twin.start()).rejects.toThrow('already called')
    await shows({ 'berth_refusals_total{code="name-taken"}': 1 })
  })

  test('serves nothing else, and a second daemon cannot take its port', async () => {
    expect((await fetch(url.replace('metrics', 'v1/nodes'))).status).toBe(404)
    expect((await fetch(url, { method: 'POST' })).status).toBe(405)
    const rival = await cluster.prepare('rival', { inviter: false, flags: ['--metrics', new URL(url).host] })
    await expect(rival.start()).rejects.toThrow('Give --metrics a free port')
  })

  test('has every metric that the alerts and the manual name', async () => {
    const text = [alerts, 'docs/metrics.md'].map((path) => readFileSync(path, 'utf8')).join()
    const served = (await page()).match(/berth_\w+/g)
    expect(served).toEqual(expect.arrayContaining(text.match(/berth_\w+/g) ?? ['none']))
  })

  test("passes promtool's check", async (context) => {
    need(context, 'promtool')
    const checked = spawnSync('promtool', ['check', 'metrics'], { input: await page(), encoding: 'utf8' })
    expect(checked).toMatchObject({ status: 0, stderr: '' })
  })
})

test('the example alerts fire on a fault, and not before', (context) => {
  need(context, 'promtool')
  for (const args of [
    ['check', 'rules', alerts],
    ['test', 'rules', 'test/operate/alerts.test.yaml'],
  ]) {
    const { status, stdout, stderr } = spawnSync('promtool', args, { encoding: 'utf8' })
    expect(status, stdout + stderr).toBe(0)
  }
})
