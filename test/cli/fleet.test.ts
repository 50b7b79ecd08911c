import { expect, test } from 'vitest'
import { testCluster } from '../support/cluster.ts'

// The stories with offline boxes are in test/apps/fleet.slow.ts.

test('a selector picks the nodes for run --all, node, nodes and ps, and one that picks none is an error', async () => {
  const cluster = testCluster()
  const hub = await cluster.add('hub', { labels: { site: 'north' } })
  await cluster.add('box', { role: 'worker', labels: { site: 'south' } })
  const script = 'printf "on $BERTH_NODE"; [ $BERTH_NODE = hub ] || { echo bad >&2; exit 7; }'
  expect(await hub.cli('run', '--all', '--selector', 'site', '--', 'sh', '-c', script)).toMatchObject({
    status: 1,
    stdout: expect.stringMatching(/\[box\] on box\n.*hub +succeeded +0.*box +failed +7.*1 succeeded, 1 failed\n$/s),
    stderr: '[box] bad\n',
  })
  const tooLarge = await hub.cli('--json', 'run', '--all', '--cpu', '4000', '--queue-timeout', '1h', '--', 'true')
  const skipped = { result: 'skipped', message: expect.stringContaining('it can never fit') }
  expect([JSON.parse(tooLarge.stdout), tooLarge.stderr]).toMatchObject([[skipped, skipped], ''])
  expect(await hub.workloads()).toEqual([])

  await hub.apply({ name: 'agent', kind: 'system', command: 'exec sleep 600' })
  await cluster.until(async () => (await hub.instances()).length === 2)
  expect(await hub.json('ps', '--selector', 'site=north', '--limit', '1')).toMatchObject([{ node: 'hub' }])
  expect(await hub.ok('node', 'cordon', '--selector', 'site=south')).toBe('box cordoned\n')
  expect(JSON.parse((await hub.cli('--json', 'run', '--all', '--', 'echo', 'hi')).stdout)).toMatchObject([
    { node: 'box', result: 'skipped', message: 'it is cordoned' },
    { node: 'hub', result: 'succeeded', exitCode: 0, stdout: 'hi\n' },
  ])
  expect(await hub.cli('nodes', '--selector', 'site=nroth')).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('no node matches "site=nroth". Did you mean "north"?'),
  })
  expect(await hub.cli('node', 'drain', '--selector', '')).toMatchObject({ status: 2 })
})
