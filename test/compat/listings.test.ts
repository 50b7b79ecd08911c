import { beforeAll, describe, expect, test } from 'vitest'
import type { WorkloadView } from '../../src/model/views.ts'
import { program, type TestNode, testCluster } from '../support/cluster.ts'
import { buildMs, oldRelease } from './release.ts'

describe.skipIf(oldRelease.isMissing)('listings beside the old release (needs the git history)', () => {
  beforeAll(() => oldRelease.build(), buildMs)

  test('are the same on a new client of an old peer, with either command, and after the upgrade', async () => {
    const cluster = testCluster()
    const peer = await cluster.add('peer', { program: oldRelease.program })
    const client = await cluster.add('client', { role: 'client' })
    await peer.apply({ name: 'queued', kind: 'job', command: 'true', selector: 'zone=none' })
    for (const name of ['first', 'second', 'third']) {
      await peer.apply({ name, kind: 'job', command: 'true' })
      await cluster.until(async () => (await peer.condition(name, 'Complete'))?.status === 'True')
    }
    const decisions = await peer.decisions()
    const check = async (node: TestNode) => {
      const { pages, omittedJobs } = await node.client.list('GET /v1/workloads', { query: { finishedJobs: 1 } })
      const names: string[] = []
      for await (const page of pages) names.push(...page.map(({ name }) => name))
      expect([names, omittedJobs]).toEqual([['queued', 'third'], 2])
      const query = { limit: 1, before: decisions[2].madeAt }
      expect(await node.client.call('GET /v1/decisions', { query })).toEqual([decisions[1]])
    }
    await check(client)
    const run = async (node: TestNode, berth: string, ...args: string[]) =>
      (await node.begin(args, { program: berth }).done).stdout
    const whole = await peer.ok('get', '--json')
    expect(await run(peer, program, 'get', '--json')).toBe(whole)
    // A new daemon adds who wrote each, and to a job one more condition, after the others.
    const viaClient: WorkloadView[] = JSON.parse(await run(client, oldRelease.program, 'get', '--json'))
    expect(viaClient.map(({ status }) => status.conditions.pop()?.type)).toEqual(Array(4).fill('Finished'))
    expect(viaClient.map(({ author: _, changedBy: __, ...rest }) => rest)).toEqual(JSON.parse(whole))
    for (const command of ['get', 'ps', 'decisions']) expect(await run(peer, program, command)).toContain('first')

    await peer.stop()
    peer.launch.program = program
    await peer.start()
    await cluster.linked(client, peer)
    for (const node of [peer, client]) await check(node)
  })
})
