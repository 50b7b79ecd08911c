import { mkdirSync, readdirSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { beforeAll, describe, expect, test } from 'vitest'
import type { Applied } from '../../src/model/views.ts'
import { sharedCluster, type TestNode, testCluster } from '../support/cluster.ts'
import type { Spec } from '../support/node.ts'
import { berth, berthWords, execute, standIn } from './program.ts'

const cluster = sharedCluster()
let n1: TestNode
beforeAll(async () => {
  n1 = await cluster.add('n1', { labels: { ring: 'canary' } })
  await cluster.add('n2')
})

const command = ['sleep', '600']
const apply = (spec: Spec | Spec[], ...flags: string[]) =>
  execute(n1.dir, [...berthWords, 'apply', '-f', '-', ...flags], { input: JSON.stringify(spec) })
const saying = (status: number, stderr: string | RegExp) => ({
  status,
  stderr: typeof stderr === 'string' ? expect.stringContaining(stderr) : expect.stringMatching(stderr),
})

describe('apply', () => {
  test('says what it did and on how many peers that is stored', async () => {
    const spec = { name: 'plain', command, replicas: 0 }
    expect((await apply(spec)).stdout).toMatch(/^plain created: generation 1, stored on [12] of 2 peers\n$/)
    expect((await apply(spec)).stdout).toMatch(/^plain unchanged: generation 1,/)
    expect(await apply({ ...spec, env: { A: 'b' } }, '--if-generation', '7')).toMatchObject(
      saying(1, 'at generation 1, not 7'),
    )
    expect((await apply({ ...spec, env: { A: 'b' } }, '--if-generation', '1')).stdout).toMatch(
      /^plain updated: generation 2,/,
    )
  })

  test('a file with one bad workload applies none, whether the file or the mesh shows it to be bad', async () => {
    const file = cluster.file('two.yaml', 'name: good\ncommand: x\n---\nname: bad\ncommand: x\nreplica: 2\n')
    const stderr = `${file}:6:1: replica is not a known key. Did you mean "replicas"?\n`
    expect(await n1.cli('apply', '-f', file)).toEqual({ status: 2, stdout: '', stderr })
    const ran = await apply([
      { name: 'good', command },
      { name: 'bad', command, nodes: ['n9'] },
    ])
    expect(ran).toMatchObject(saying(1, 'there is no node "n9"'))
    expect(await n1.workload('good')).toBeUndefined()
  })

  test('--dry-run shows the plan, and stores neither the workload nor its files', async () => {
    mkdirSync(join(cluster.dir, 'site'))
    cluster.file('site/index.html', 'hello')
    const file = cluster.file('dry.yaml', '{name: dry, command: x, files: site, selector: ring=canary}')
    const blobs = () =>
      readdirSync(n1.dir, { recursive: true }).filter((path) => /^blobs\/.*[0-9a-f]{64}/.test(`${path}`))
    expect(await n1.ok('apply', '-f', file, '--dry-run')).toMatch(/dry would be created.*place +0 +n1.*n2 +NoMatch/s)
    expect([await n1.workload('dry'), blobs()]).toEqual([undefined, []])
    await n1.ok('apply', '-f', file)
    expect(blobs()).not.toEqual([])
    await n1.delete('dry')
  })
})

describe.concurrent('apply --wait', () => {
  test('ends with 1 for a job that had run before it was changed, and so does wait', async () => {
    const spec = { name: 'changed', kind: 'job', command: ['true'] }
    expect((await apply(spec, '--wait')).status).toBe(0)
    const notRun = saying(1, /generation 2 was not run.*berth restart changed/)
    expect(await apply({ ...spec, command: ['false'] }, '--wait')).toMatchObject(notRun)
    expect(await n1.cli('wait', 'changed', '--for', 'condition=Complete')).toMatchObject(notRun)
  })

  test('ends with 1 for a service that was rolled out and has turned unhealthy', async () => {
    const well = cluster.file('well', '')
    const health = { command: ['test', '-e', well], every: '200ms' }
    const spec = { name: 'ailing', command, health, update: { deadline: '20s' } }
    expect((await apply(spec, '--wait')).status).toBe(0)
    rmSync(well)
    await n1.ok('wait', 'ailing', '--for', 'condition=Degraded')
    const again = await apply({ ...spec, update: { deadline: '1s' } }, '--wait')
    expect(again).toMatchObject(saying(1, /ailing is (degraded|past its deadline): .*is not healthy/))
  })

  test('of a schedule gives the next runs, and follows the result of a run that restart asks for', async () => {
    const spec = { name: 'yearly', kind: 'job', command: ['false'], schedule: '0 3 29 2 *', timezone: 'Asia/Tokyo' }
    expect((await apply(spec, '--wait')).stdout).toMatch(
      /next runs: (\d{4}-02-29T03:00:00\+09:00(, )?){3}\nyearly is scheduled/,
    )
    expect(await n1.cli('restart', 'yearly', '--wait')).toMatchObject(
      saying(1, /degraded: the run of \S+ exited with code 1/),
    )
    expect(await n1.ok('get', 'yearly')).toMatch(
      /Last run: .*code 1\nNext run: +\d{4}-02-28T18:00.*\nState: +RunFailed/,
    )
    const mended = await apply({ ...spec, command: ['true'] }, '--wait')
    expect(mended).toMatchObject({ status: 0, stdout: expect.stringContaining('generation 3 has not run yet') })
  })

  test('ends with 0 when ready, and with 1 when an update that crashes is rolled back', async () => {
    const spec = { name: 'web', command }
    expect(await apply(spec, '--wait')).toMatchObject({
      status: 0,
      stdout: expect.stringContaining('web is ready: 1 of 1'),
    })
    const bad = await apply({ ...spec, command: 'echo broken; exit 1', update: { deadline: '3s' } }, '--wait')
    expect(bad).toMatchObject(saying(1, /web: 0 of 1 healthy.*web was rolled back: no progress within 3s/s))
    await n1.ok('wait', 'web', '--for', 'condition=Ready')
    expect(await n1.ok('logs', 'web', '--previous')).toMatch(/^(broken\n)+$/)
  })

  test('ends with 1 past the deadline, and with 3 and the reason at its own time-out', async () => {
    const sick = { name: 'sick', command, health: { command: 'false' }, update: { deadline: '1s' } }
    expect(await apply(sick, '--wait')).toMatchObject(saying(1, 'sick is past its deadline'))
    expect(await apply({ name: 'homeless', command, selector: 'gpu' }, '--timeout', '2s')).toMatchObject(
      saying(3, 'NoMatch'),
    )
  })

  test('waits for jobs to end, and one failure is a failure', async () => {
    const jobs = [0, 3].map((code) => ({ name: `ends-${code}`, kind: 'job', command: `sleep 0.5; exit ${code}` }))
    const ran = await apply(jobs, '--wait')
    expect(ran).toMatchObject(saying(1, 'ends-3 failed: slot 0 exited with code 3'))
    expect(ran.stdout).toContain('ends-0 is complete')
  })

  test('says when a stage is paused, and promote carries on', async () => {
    const spec = { name: 'staged', kind: 'system', command, update: { stages: ['ring=canary'] } }
    await apply(spec, '--wait')
    const paused = await apply({ ...spec, env: { V: '2' } }, '--wait')
    expect(paused).toMatchObject({ status: 0, stdout: expect.stringMatching(/staged is paused.*berth promote staged/) })
    expect(await n1.ok('promote', 'staged', '--wait')).toContain('staged is ready: 2 of 2 healthy')
    expect(await n1.ok('rollback', 'staged', '--wait')).toMatch(/staged rolled back: generation 4.*staged is ready/s)
    expect((await n1.workload('staged'))?.spec.env).toBeUndefined()
  })
})

test('scale, restart, suspend, resume and delete each do what they say', async () => {
  const tally = cluster.tally()
  await n1.apply({ name: 'app', command: tally.command(), replicas: 0, update: { parallel: 2 } })
  expect(await n1.ok('scale', 'app', '2', '--wait')).toMatch(/^app scaled to 2: generation 2/)
  expect(await n1.ok('ps', 'app')).toMatch(
    /^ID +WORKLOAD.*\n\w+ +app +0 +n\d +running.*\n\w+ +app +1 +n\d +running.*\n$/,
  )

  await n1.ok('restart', 'app', '--if-generation', '2', '--wait')
  expect(await n1.cli('restart', 'app', '--if-generation', '2')).toMatchObject(saying(1, 'at generation 3, not 2'))
  expect(tally.starts()).toHaveLength(4)

  expect(await n1.json<Applied>('suspend', 'app')).toMatchObject({ action: 'updated', generation: 4 })
  await n1.ok('wait', 'app', '--for', 'condition=suspended')
  expect(await n1.ok('get', 'app')).toMatch(/^Suspended +True .*To go on: berth resume app$/m)
  await n1.ok('resume', 'app', '--wait')
  expect(await n1.ok('get')).toMatch(/^app +service +Ready +2\/2 +5 +n1/m)

  expect(await n1.cli('cancel', 'app')).toMatchObject(saying(2, 'app is not a job'))
  expect(await n1.ok('delete', 'app', '--wait')).toBe('app deleted\n')
  expect(cluster.copies('app')).toEqual([])
  expect(await n1.cli('get', 'app')).toMatchObject(saying(1, 'there is no workload "app"'))
  await n1.ok('wait', 'app', '--for', 'delete')
})

describe('wait', () => {
  test('gives the present reason at its time-out, as explain does with the remedy', async () => {
    await n1.apply({ name: 'picky', command, selector: 'gpu' })
    await n1.ok('wait', 'picky', '--for', 'condition=Ready=False')
    expect(await n1.cli('wait', 'picky', '--for', 'condition=Ready', '--timeout', '0s')).toMatchObject(
      saying(3, 'NoMatch: slot 0'),
    )
    expect(await n1.cli('wait', 'picky', '--for', 'delete', '--timeout', '50ms')).toMatchObject(
      saying(3, 'Nobody has deleted it'),
    )
    expect(await n1.cli('wait', 'picky', '--for', 'condition=Complete')).toMatchObject(saying(1, 'only a job'))
    expect(await n1.ok('explain', 'picky')).toMatch(/^n2 +NoMatch .*berth node label n2/m)
  })

  test('fails once a job can no longer get there', async () => {
    await n1.apply({ name: 'doomed', kind: 'job', command })
    const waiting = n1.cli('wait', 'doomed', '--for', 'condition=Complete', '--timeout', '1000d')
    await n1.ok('cancel', 'doomed')
    expect(await waiting).toMatchObject(saying(1, 'doomed will not be Complete=True: it has failed: it was cancelled'))
  })

  const view = (uid: string, generation: number, observedGeneration: number, status = 'True') => ({
    name: 'web',
    uid,
    generation,
    owner: 'n1',
    spec: { kind: 'service' },
    status: { observedGeneration, resourceVersion: 1, slots: {}, conditions: [{ type: 'Ready', status }] },
  })
  const waitOn = async (...views: object[]) => {
    const dir = await standIn((_, answer) => answer.end(JSON.stringify(views.length > 1 ? views.shift() : views[0])))
    return berth(dir, 'wait', 'web', '--for', 'condition=Ready', '--json')
  }

  test("passes over an older generation's status", async () => {
    const { stdout } = await waitOn(view('a', 2, 1), view('a', 2, 1), view('a', 2, 2))
    expect(JSON.parse(stdout).status.observedGeneration).toBe(2)
  })

  test('does not pass on another workload that took the name', async () => {
    expect(await waitOn(view('a', 1, 1, 'False'), view('b', 1, 1))).toMatchObject(saying(1, 'web was deleted'))
  })
})

test('--watch prints each change, also of what another peer owns', async () => {
  const [table, lines] = [n1.begin(['get', '--watch']), n1.begin(['ps', '--watch', '--json'])]
  await cluster.until(
    () => table.output.stdout.startsWith('EVENT') && lines.output.stdout.includes('{"type":"synced"}'),
  )
  await cluster.nodes[1].apply({ name: 'watched', command, selector: 'name=n2' })
  const events = () =>
    lines.output.stdout
      .split('\n')
      .slice(0, -1)
      .map((line) => JSON.parse(line))
      .filter(({ object }) => object?.workload === 'watched')
  await cluster.until(
    () => /watched +service +Ready/.test(table.output.stdout) && events().at(-1).object.state === 'running',
  )
  await n1.ok('delete', 'watched')
  await cluster.until(() => /^removed +watched/m.test(table.output.stdout) && events().at(-1).type === 'removed')
  expect(events()[0].type).toBe('added')
  for (const { child } of [table, lines]) child.kill()
})

test('ps and logs do not say that nothing runs while no peer acts for a workload', async () => {
  const own = testCluster()
  const peer = await own.add('peer')
  const client = await own.add('laptop', { role: 'client' })
  await client.apply({ name: 'web', command })
  await client.ok('wait', 'web', '--for', 'condition=Ready')
  await peer.kill()
  for (const words of [['ps'], ['ps', 'web']]) {
    expect(await client.cli(...words)).toMatchObject({ ...saying(1, 'where web runs is not known'), stdout: '' })
  }
  expect(await client.cli('logs', 'web')).toMatchObject(saying(1, 'no peer can be reached'))
})

test('get shows a script of several lines as a JSON string', async () => {
  await apply({ name: 'script', command: 'echo a\necho b\n', replicas: 0 })
  expect(await n1.ok('get', 'script')).toContain('Command:     "echo a\\necho b\\n"\n')
})

test('cp into an instance says how files are sent', async () => {
  expect(await n1.cli('cp', 'model.bin', 'train:in')).toMatchObject(saying(2, 'only copies out of an instance'))
})

test('a dry run keeps the remedies for what the apply would not mend, and offers no deletion of what is not there', async () => {
  const { stdout } = await apply({ name: 'dry', command, nodes: ['n1'], secrets: { A: 'unset' } }, '--dry-run')
  expect(stdout).toContain('Set it: berth secret set unset')
  expect(stdout).toMatch(/n2 +NoMatch +it is not in "nodes" +-\n/)
})

test('what no node is large enough for is told so, and nothing is deleted for it', async () => {
  const spec = { name: 'huge', command, resources: { cpu: 4000 } }
  expect(await apply(spec)).toMatchObject(saying(0, 'warning: huge: it can never fit'))
  expect(await n1.ok('explain', 'huge')).toMatch(/cpu in all, and 4000 is needed +ask for less: waiting will not help/)
  expect(await apply({ ...spec, nodes: ['n2'] }, '--recreate')).toMatchObject(
    saying(1, 'nothing was deleted, since the new huge could not start: no node matches it and is large enough'),
  )
})

test('a slot that does not exist is refused with those that do, and one that only waits is not', async () => {
  const never = { command, selector: 'never' }
  await apply([
    { ...never, name: 'five', replicas: 5 },
    { ...never, name: 'one', kind: 'job' },
    { ...never, name: 'nightly', kind: 'job', schedule: '0 3 * * *' },
    { name: 'agent', kind: 'system', command, selector: 'ring=canary' },
  ])
  await n1.ok('wait', 'agent', '--for', 'condition=Ready')
  const cases: [string, number, string][] = [
    ['logs five -f --slot 5', 1, 'five has no slot "5". It has slots 0 to 4.'],
    ['exec five --slot x -- true', 125, 'five has no slot "x". It has slots 0 to 4.'],
    ['cp one:a b --slot 1', 1, 'one has no slot "1". It has only slot 0.'],
    ['cancel one --slot 1', 1, 'one has no slot "1". It has only slot 0.'],
    ['logs nightly --slot 0', 1, 'nightly has no slot "0".'],
    ['logs agent --slot 0', 1, 'agent has no slot "0". It has only slot n1.'],
    ['logs agent --slot n2', 1, 'has not started yet. You can pick slot n1.'],
    ['logs five --slot 4', 1, 'slot "4" of five has not started yet'],
  ]
  const ran = await Promise.all(cases.map(([line]) => n1.cli(...line.split(' '))))
  expect(ran).toMatchObject(cases.map(([, status, text]) => saying(status, text)))
})

test('a drain that is stuck on a volume names both ways out', async () => {
  const spec = { name: 'kept', command, nodes: ['n2'], volumes: { pages: '/pages' } }
  expect(await apply(spec, '--wait')).toMatchObject({ status: 0 })
  const draining = n1.begin(['node', 'drain', 'n2'])
  try {
    await cluster.until(() =>
      /stuck kept\/0: .*berth suspend kept.*berth volume move pages --to NODE\n/.test(draining.output.stderr),
    )
  } finally {
    draining.child.kill()
    await n1.ok('node', 'uncordon', 'n2')
  }
})

test('the next step after an invite needs no sudo on a client', async () => {
  expect((await n1.cli('invite', '--role', 'client')).stderr).toMatch(/\n {2}berth up --join INVITE\n$/)
})
