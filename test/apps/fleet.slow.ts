import { execFile } from 'node:child_process'
import { cpSync, mkdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { beforeAll, describe, expect, test } from 'vitest'
import { buildMs, oldRelease } from '../compat/release.ts'
import { type Cluster, program, type TestNode, testCluster } from '../support/cluster.ts'
import { Holder } from '../support/holder.ts'
import type { Spec } from '../support/node.ts'
import { blocksOf, expectInOrder } from '../support/pages.ts'

const root = join(import.meta.dirname, '../..')

async function fleet(count: number) {
  const cluster = testCluster()
  const hub = await cluster.add('hub')
  const boxes: TestNode[] = []
  for (let at = 1; at <= count; at++)
    boxes.push(await cluster.add(`box${at}`, { role: 'worker', labels: { site: 'north' } }))
  return [cluster, hub, ...boxes] as [Cluster, TestNode, ...TestNode[]]
}

const isOffline = (on: TestNode, node: TestNode) => async () => (await on.sees(node))?.online === false

test('the commands of the guide print what it shows', async ({ signal }) => {
  const cluster = testCluster()
  const cwd = cluster.dir
  cpSync(join(root, 'examples/fleet'), cwd, { recursive: true })
  const page = readFileSync(join(root, 'docs/fleet.md'), 'utf8')
  for (const excerpt of blocksOf(page, 'yaml')) expect(readFileSync(join(cwd, 'agent.yaml'), 'utf8')).toContain(excerpt)
  const [daemon = '', ...commands] = blocksOf(page, 'sh')
  const hub = await cluster.add('hub', { flags: daemon.trim().split(' ').slice(2) })
  // The script starts them in these folders, which the cluster then cleans up.
  for (const at of [1, 2, 3, 4, 5]) await cluster.prepare(`box${at}`, { inviter: false })
  mkdirSync(join(cwd, 'bin'))
  cluster.file('bin/berth', `#!/bin/sh\nexec "${process.execPath}" "${program}" "$@"\n`, 0o755)

  const env = { PATH: `${cwd}/bin:${process.env.PATH}`, BERTH_DIR: hub.dir, HOME: cwd }
  const script = ['exec 2>&1', ...commands].join('\n')
  const { stdout } = await promisify(execFile)('bash', ['-e', '-c', script], { cwd, env, signal })
  expectInOrder(stdout, blocksOf(page, 'text').join('').trim().split('\n'))
}, 240_000)

describe('run --all', () => {
  const all = ['run', '--all', '--selector', 'site=north']
  const results = (stdout: string) =>
    Object.fromEntries([...stdout.matchAll(/^(box\d) +(\w+)/gm)].map(([, node, result]) => [node, result]))

  test('a box that is lost before the start never runs it, and one that is lost midway is unknown', async () => {
    const [cluster, hub, box1, box2, box3] = await fleet(3)
    const tally = cluster.tally()
    const words = ['--name', 'once', '--attached', '3s', '--at-once', '1', '--', 'sh', '-c', tally.gated()]
    // It still seems online, so its `place` is on its way when it returns.
    box1.freeze()
    const run = hub.begin([...all, ...words])
    await cluster.until(() => tally.nodes().length === 1)
    await box2.kill()
    tally.open()
    const { status, stdout } = await run.done
    expect([status, results(stdout)]).toEqual([1, { box1: 'offline', box2: 'unknown', box3: 'succeeded' }])
    expect((await hub.workloads()).map(({ name }) => name)).toEqual(['once-box2'])

    box1.thaw()
    await box2.start()
    await cluster.until(async () => (await hub.instances('once-box2'))[0]?.state === 'exited')
    await cluster.until(async () => (await hub.decisions()).every(({ state }) => !/sent|unsettled|ing$/.test(state)))
    expect([tally.nodes(), box1.processes(), box3.processes()]).toEqual([['box2', 'box3'], [], []])
  })

  test('a command that is killed starts nothing more, even where its job is placed later', async () => {
    const [cluster, hub, box1] = await fleet(1)
    const tally = cluster.tally()
    box1.freeze()
    const run = hub.begin([...all, '--name', 'late', '--attached', '2s', '--', 'sh', '-c', tally.command('true')])
    await cluster.until(async () => (await hub.decisions()).length > 0)
    run.child.kill('SIGKILL')
    box1.thaw()
    await hub.ok('wait', 'late-box1', '--for', 'condition=Failed')
    expect(tally.starts()).toEqual([])
  })

  test('Ctrl-C stops it everywhere, starts no more, and leaves no job', async () => {
    const [cluster, hub, ...boxes] = await fleet(3)
    const tally = cluster.tally()
    const run = hub.begin([...all, '--at-once', '2', '--', 'sh', '-c', tally.command()])
    await cluster.until(() => tally.nodes().length === 2)
    run.child.kill('SIGINT')
    const { status, stdout } = await run.done
    expect([status, results(stdout)]).toEqual([130, { box1: 'cancelled', box2: 'cancelled', box3: 'skipped' }])
    expect([await hub.workloads(), boxes.flatMap((box) => box.processes())]).toEqual([[], []])
  })

  test('it outlasts a restart of its daemon, and works with a scoped token', async () => {
    const [cluster, hub] = await fleet(2)
    const tally = cluster.tally()
    const run = hub.begin([...all, '--', 'sh', '-c', `echo before; ${tally.gated()}`])
    await cluster.until(() => tally.nodes().length === 2)
    await hub.restart()
    tally.open()
    const { status, stdout } = await run.done
    expect([status, stdout.match(/before/g)?.length, tally.nodes().length]).toEqual([0, 2, 2])
    const ci = await Holder.create(cluster, hub, 'ci', '--scope', 'ci-')
    expect(await ci.ok(...all, '--', 'true')).toContain('2 nodes: 2 succeeded')
    expect(await hub.workloads()).toEqual([])
  })
})

describe('apply --recreate', () => {
  const fileOf = (cluster: Cluster, spec: Spec) => cluster.file(`${spec.name}.json`, JSON.stringify(spec))

  test.for(['wait', 'replace'])('with onLost: %s it waits for a lost copy, and can be cut off', async (onLost) => {
    const [cluster, hub, box1] = await fleet(2)
    const tally = cluster.tally()
    const spec = { name: 'db', command: tally.command(), onLost, lostAfter: '1s' }
    await hub.ok('apply', '-f', fileOf(cluster, { ...spec, nodes: ['box1'] }), '--wait')
    await box1.kill()
    await cluster.until(async () => (await hub.condition('db', 'Degraded'))?.status === 'True')
    const recreate = ['apply', '-f', fileOf(cluster, { ...spec, nodes: ['box2'] }), '--recreate']
    const killed = hub.begin(recreate)
    await cluster.until(() => killed.output.stderr.includes('db waits'))
    killed.child.kill('SIGKILL')
    expect(await hub.cli(...recreate, '--timeout', '2s')).toMatchObject({
      status: 3,
      stderr: expect.stringMatching(/not applied.*\n.*may still run on box1/),
    })
    // Even once the name is free, the old copy counts.
    await hub.ok('delete', 'db', '--force')
    expect(await hub.cli(...recreate, '--timeout', '1s')).toMatchObject({ status: 3 })
    await box1.start()
    expect(await hub.ok(...recreate, '--wait')).toContain('db created')
    expect(await hub.ok(...recreate)).toContain('db unchanged')
    expect([tally.nodes(), tally.overlaps()]).toEqual([['box1', 'box2'], []])
  })

  test('it waits for a copy that only an earlier owner knew of', async () => {
    const [cluster, hub, box1] = await fleet(2)
    const other = await cluster.add('other')
    const tally = cluster.tally()
    const spec = { name: 'db', command: tally.command(), onLost: 'replace', lostAfter: '1s', prefer: 'name=box1' }
    await hub.ok('apply', '-f', fileOf(cluster, { ...spec, nodes: ['box1', 'box2'] }), '--wait')
    await Promise.all([box1.kill(), hub.kill()])
    await cluster.until(() => tally.nodes().includes('box2'))
    await cluster.until(isOffline(other, hub))
    const file = fileOf(cluster, { ...spec, name: 'db', onLost: 'wait', nodes: ['box2'] })
    const run = other.begin(['apply', '-f', file, '--recreate', '--wait'])
    await cluster.until(() => run.output.stderr.includes('offline peer hub'))
    await hub.start()
    await cluster.until(() => run.output.stderr.includes('an earlier owner may have left a copy on box1'))
    const overlaps = tally.overlaps()
    await box1.start()
    expect(await run.done).toMatchObject({ status: 0 })
    expect([tally.nodes(), tally.overlaps(), box1.processes()]).toEqual([['box1', 'box2', 'box2'], overlaps, []])
  })

  test('it deletes nothing for a spec that is refused or cannot start, and keeps the data', async () => {
    const [cluster, hub] = await fleet(2)
    const command = 'echo start >>$BERTH_VOLUME_DATA/starts; cat $BERTH_VOLUME_DATA/starts; exec sleep 600'
    const spec = { name: 'db', command, volumes: { data: '/data' }, nodes: ['box1'] }
    await hub.ok('apply', '-f', fileOf(cluster, spec), '--wait')
    const { uid } = await hub.workload('db')
    const refused: [object, RegExp][] = [
      [{ nodes: ['box2'] }, /its data is on box1/],
      [{ kind: 'system', nodes: ['box2'] }, /its data is on box1/],
      [{ nodes: ['box9'] }, /box9/],
      [{ onLost: 'fence' }, /needs three peers/],
      [{ onLost: 'replace', selector: 'site=south' }, /nothing was deleted/],
      [{ onLost: 'replace', secrets: { KEY: 'unset' } }, /nothing was deleted/],
    ]
    for (const [change, why] of refused) {
      const { status, stderr } = await hub.cli('apply', '-f', fileOf(cluster, { ...spec, ...change }), '--recreate')
      expect([status === 0, stderr]).toEqual([false, expect.stringMatching(why)])
    }
    const file = fileOf(cluster, { ...spec, onLost: 'replace' })
    expect(await hub.ok('apply', '-f', file, '--recreate', '--dry-run')).toMatch(/made again.*\n.*onLost/)
    expect(await hub.workload('db')).toMatchObject({ uid, generation: 1, deleting: false })
    await hub.ok('apply', '-f', file, '--recreate', '--wait')
    expect(await hub.ok('logs', 'db')).toBe('start\nstart\n')
  })
})

describe.skipIf(oldRelease.isMissing)('with a box of release 0.1 (needs the git history)', () => {
  beforeAll(() => oldRelease.build(), buildMs)

  test('run --all skips it, and the new fields of update are refused, naming it', async () => {
    const [cluster, hub] = await fleet(1)
    await cluster.add('old', { role: 'worker', labels: { site: 'north' }, program: oldRelease.program })
    expect(await hub.cli('run', '--all', '--selector', 'site', '--', 'true')).toMatchObject({
      status: 1,
      stdout: expect.stringMatching(/box1 +succeeded.*\nold +skipped .*later release of Berth on old/),
    })
    const spec = { name: 'agent', kind: 'system', command: 'exec sleep 600' }
    await expect(hub.apply({ ...spec, update: { stages: ['10%'] } })).rejects.toThrow('later release of Berth on old')
    await hub.apply(spec)
    expect(await hub.ok('restart', 'agent', '--online')).toContain('3 of 3 healthy')
  })
})
