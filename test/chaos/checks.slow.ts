// Each check of the chaos run passes on a sound node, and fails once the harm that it looks for is done from outside.
import { execFileSync, spawn } from 'node:child_process'
import { appendFileSync, cpSync, existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { beforeAll, beforeEach, expect, onTestFinished, test } from 'vitest'
import { Dice } from '../sim/random.ts'
import { sharedCluster, type TestNode } from '../support/cluster.ts'
import { image, lacksPodman } from '../support/podman-store.ts'
import { checkCollected, checkDiagnostics, checkLogs, checkRest, checkStarts } from './checks.ts'
import { Engine } from './engine.ts'
import { Gauges } from './gauges.ts'
import { kinds, planStorm } from './plan.ts'
import { nodeNames } from './site.ts'
import type { Work } from './user.ts'

const cluster = sharedCluster({ expectedErrors: /planted/ })
let n1: TestNode
let n2: TestNode
let metrics: string
let web: Work
let job: Work

const workOf = (name: string, kind: Work['kind'], rest: Partial<Work> = {}): Work => ({
  name,
  kind,
  onLost: 'wait',
  generation: 1,
  tally: cluster.tally(),
  ...rest,
})
const saying = (...texts: string[]) => texts.map((text) => expect.stringContaining(text))
const rest = (...works: Work[]) => checkRest(cluster.nodes, cluster.nodes, works)
const noKills = () => 0

/** Runs a workload's command behind Berth's back. */
function runByHand(command: string, slot: string, decision: string) {
  execFileSync('sh', ['-c', command], { env: { BERTH_NODE: 'n1', BERTH_SLOT: slot, BERTH_DECISION: decision } })
}

beforeAll(async () => {
  metrics = `127.0.0.1:${await cluster.port()}`
  const leak = `setInterval(() => {}, 1e6, new Array(100_000).fill(0.5), require('fs').openSync('/dev/null'))`
  const tell = `require('fs').writeFileSync('${join(cluster.dir, 'leaked')}', '')`
  const leaky = cluster.file(
    'leaky.cjs',
    `process.on('SIGUSR2', () => { for (let n = 0; n < 100; n++) ${leak}; ${tell} })`,
  )
  n1 = await cluster.add('n1', { flags: ['--metrics', metrics], env: { NODE_OPTIONS: `--require ${leaky}` } })
  n2 = await cluster.add('n2')
  web = workOf('web', 'service')
  job = workOf('job', 'job', { tries: 1, exitCode: 0 })
  await n1.apply({ name: 'web', command: web.tally.command(), nodes: ['n1'], env: { VERSION: '1' } })
  await n1.apply({ name: 'job', kind: 'job', command: job.tally.command(`echo 0 >>${job.tally.dir}/ends`) })
  await cluster.eventually(async () => expect(await rest(web, job)).toEqual([]))
})

beforeEach(async () => {
  await cluster.restore(n1, n2)
  await cluster.eventually(async () => expect(await rest(web, job)).toEqual([]))
})

test('a seed fixes the faults, which are of every kind and never end the elder', () => {
  const plan = (seed: number) => planStorm(new Dice(seed), nodeNames, 'p2', 600_000)
  expect(plan(1)).toEqual(plan(1))
  expect(plan(1)).not.toEqual(plan(2))
  expect(new Set(plan(1).map(({ kind }) => kind))).toEqual(new Set(Object.keys(kinds)))
  expect(plan(1).filter(({ kind, node }) => node === 'p2' && /kill|stop/.test(kind))).toEqual([])
})

test('a lost, undeleted, stray or falsely complete workload keeps the mesh from counting as at rest', async () => {
  expect(await rest(workOf('lost', 'service'))).toEqual(saying('it was confirmed, and is gone'))
  expect(await rest({ ...web, generation: 2 })).toEqual(saying('generation 2 was confirmed, and is lost'))
  expect(await rest({ ...web, deletion: 'confirmed' })).toEqual(saying('it was deleted, and is listed'))
  expect(await rest({ ...job, exitCode: 7 })).toEqual(saying('it is called complete, and did not succeed'))
  const strays = ['web', 'job', 'gone'].map((name) =>
    spawn('sleep', ['600'], { env: { A: '', HOME: `${n2.dir}/work/x`, BERTH_WORKLOAD: name, BERTH_SLOT: '0' } }),
  )
  onTestFinished(() => void strays.map((stray) => stray.kill('SIGKILL')))
  expect(await rest(web, job, workOf('gone', 'service', { deletion: 'confirmed' }))).toEqual(
    saying('it wants 1 copies', 'it has not ended', 'it is gone, and slot 0 on n2 runs'),
  )
})

test('an altered or missing log, and a start that no log has, are found', async () => {
  const check = async (dir: string) => (await checkLogs(n1, dir, ['n1', 'n2'], [job])).problems
  let sound = ''
  await cluster.eventually(async () => {
    sound = join(cluster.tally().dir, 'export')
    await n1.ok('audit', 'export', sound)
    expect(await check(sound)).toEqual([])
  })
  const altered = join(cluster.dir, 'altered')
  cpSync(sound, altered, { recursive: true })
  const events = join(altered, 'n1/events.jsonl')
  writeFileSync(events, readFileSync(events, 'utf8').replace('"workload":"web"', '"workload":"wet"'))
  expect(await check(altered)).toContainEqual(expect.stringMatching(/^verify: .*"n1"/))
  const unlogged = workOf('unlogged', 'job')
  runByHand(unlogged.tally.command('true'), '0', 'abc')
  expect((await checkLogs(n1, sound, ['n1', 'n3'], [unlogged])).problems).toEqual(
    saying('lacks the log of n3', 'with no decision.made', 'with no place.accepted', 'no end for it'),
  )
})

test('a second copy, a second start, a needless restart and a falling token are found', () => {
  // The other tests need the true counts.
  for (const { dir } of [web.tally, job.tally]) {
    const starts = readFileSync(join(dir, 'starts'))
    onTestFinished(() => {
      writeFileSync(join(dir, 'starts'), starts)
      rmSync(join(dir, 'overlaps'), { force: true })
    })
  }
  expect([web, job].flatMap((work) => checkStarts(work, noKills))).toEqual([])
  runByHand(web.tally.command('true'), '0', 'other')
  expect(checkStarts(web, noKills)).toEqual(saying('slot 0 started on n1 while another copy was alive'))
  expect(checkStarts({ ...web, onLost: 'replace' }, noKills)).toEqual([])
  const system = { ...web, kind: 'system', onLost: 'replace' } as const
  expect([checkStarts(system, noKills), checkStarts(system, () => 1)]).toEqual([saying('restarted on n1'), []])
  runByHand(job.tally.command('true'), '0', job.tally.starts()[0].decision)
  expect(checkStarts(job, noKills)).toEqual(saying('was started 2 times', 'slot 0 was started 2 times of 1'))
  const fenced = workOf('fenced', 'service', { onLost: 'fence' })
  writeFileSync(join(fenced.tally.dir, 'tokens'), '0 1\n1 5\n0 3\n0 2\n')
  expect(checkStarts(fenced, noKills)).toEqual(saying('token of slot 0 fell to 2'))
})

test('an error in the diagnostics and a folder that was not collected are found', () => {
  expect(checkDiagnostics(n2)).toEqual([])
  appendFileSync(`${n2.dir}.log`, '{"level":"error","msg":"planted"}\n')
  expect(checkDiagnostics(n2)).toEqual(saying('planted'))
  mkdirSync(join(n2.dir, 'work/left'), { recursive: true })
  expect(checkCollected(n2)).toContain('n2 still has work/left')
})

test.skipIf(lacksPodman)('a container counts as a copy while it runs, and after that as left behind', async () => {
  const engine = new Engine()
  onTestFinished(() => engine.store.remove())
  const { runFlags } = engine.open(n2.dir, cluster.dir).containers
  const env = ['--env=BERTH_WORKLOAD=web', '--env=BERTH_SLOT=0', '--env=BERTH_NODE=n2']
  const tally = cluster.tally()
  const flags = ['--detach', '--name=stray', `--volume=${tally.dir}:${tally.dir}`, ...env, ...runFlags]
  engine.store.podman('run', ...flags, image, 'sh', '-c', tally.command())
  await cluster.until(() => tally.starts().length > 0)
  expect([tally.overlaps(), await engine.checkContainers(n2)]).toEqual([[], []])
  expect(await rest(web)).toEqual(saying('slot 0 on n1, slot 0 on n2 runs'))
  runByHand(tally.command('true'), '0', 'other')
  expect(tally.overlaps()).toHaveLength(1)
  engine.store.podman('stop', '--time=0', 'stray')
  expect(await engine.checkContainers(n2)).toEqual(saying('n2 has left the container stray behind'))
  const bundle = `${engine.store.home}/root/vfs-containers/abc/userdata`
  const monitor = spawn('sh', ['-c', 'read line', '-b', bundle])
  onTestFinished(() => void monitor.kill())
  expect((await engine.checkContainers(n2)).at(-1)).toMatch(/processes of a removed container behind: abc/)
})

test('a daemon that leaks memory, descriptors and timers is not called flat', async () => {
  const gauges = new Gauges(n1, metrics)
  const sample = async (times: number) => {
    for (let count = 0; count < times; count++) await cluster.until(() => gauges.sample())
  }
  await sample(12)
  expect(gauges.judge().problems).toEqual([])
  n1.signal('SIGUSR2')
  await cluster.until(() => existsSync(join(cluster.dir, 'leaked')))
  await sample(6)
  expect(gauges.judge().problems).toEqual(saying('daemon memory', 'daemon heap', 'daemon descriptors', 'daemon timers'))
})

test('a node that is away keeps the mesh from counting as at rest', async () => {
  await n2.kill()
  await cluster.eventually(async () => expect(await checkRest([n1], [n1], [])).toEqual(saying('n2 is not ready')))
})
