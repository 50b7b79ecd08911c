import { readdirSync } from 'node:fs'
import { join } from 'node:path'
import { beforeAll, describe, expect, test } from 'vitest'
import { buildMs, oldRelease } from '../compat/release.ts'
import { type TestNode, testCluster } from '../support/cluster.ts'

const config = { retain: { jobs: '30s' } }
const storyMs = 180_000

async function pruningFindings(node: TestNode): Promise<string> {
  const { stdout } = await node.cli('doctor', '--json')
  return JSON.stringify(JSON.parse(stdout).filter(({ check }: { check: string }) => check === 'pruning'))
}

test(
  'jobs are pruned once a peer that was away is back, by each node that has the setting',
  async () => {
    const cluster = testCluster()
    const n1 = await cluster.add('n1', { config })
    const keeper = await cluster.add('keeper')
    const worker = await cluster.add('worker', { role: 'worker', config })
    const tally = cluster.tally()
    await n1.apply({ name: 'web', command: tally.command(), nodes: ['worker'] })
    await n1.apply({ name: 'once', kind: 'job', command: 'echo done', nodes: ['worker'] })
    await n1.ok('wait', 'once', '--for', 'condition=Complete')
    await cluster.until(() => tally.nodes().length === 1)
    await keeper.stop()
    await n1.ok('delete', 'web', '--wait')

    await cluster.eventually(async () =>
      expect(await pruningFindings(n1)).toMatch(/2 finished or deleted workloads waits for keeper, which is offline/),
    )
    await keeper.start()
    await cluster.eventually(async () => {
      expect([await n1.workloads(), await n1.decisions(), readdirSync(join(worker.dir, 'output'))]).toEqual([
        [],
        [],
        [],
      ])
      expect((await worker.log()).map(({ type }) => type)).toContain('instances.pruned')
    })
    expect(await pruningFindings(n1)).toContain('finished jobs are removed after 30s')
    expect(await keeper.condition('once', 'Complete')).toMatchObject({ status: 'True' })
    expect(await keeper.workload('web')).toBeUndefined()
    expect(await keeper.cli('restart', 'once')).toMatchObject({
      status: 1,
      stderr: expect.stringContaining('past retain.jobs'),
    })
    expect(await keeper.ok('run', '--name', 'once', '--', 'echo', 'anew')).toBe('anew\n')
    expect(cluster.copies('web')).toEqual([])
    const exported = `${cluster.dir}/export`
    await n1.ok('audit', 'export', exported)
    await n1.ok('audit', 'verify', exported)
  },
  storyMs,
)

describe.skipIf(oldRelease.isMissing)('beside the old release (needs the git history)', () => {
  beforeAll(() => oldRelease.build(), buildMs)

  test(
    'it holds pruning back, and doctor names it',
    async () => {
      const cluster = testCluster()
      const n1 = await cluster.add('n1', { config })
      const old = await cluster.add('old', { role: 'worker', program: oldRelease.program })
      await n1.ok('run', '--name', 'once', '--', 'true')
      await cluster.eventually(async () =>
        expect(await pruningFindings(n1)).toContain('waits for old, which is of an earlier release'),
      )
      await old.stop()
      await cluster.until(async () => !(await n1.sees(old))?.online)
      await n1.ok('node', 'forget', 'old', '--yes')
      await cluster.until(async () => (await n1.workloads()).length === 0)
    },
    storyMs,
  )
})
