import { expect, test } from 'vitest'
import type { InviteView, MadeInvite } from '../../src/model/membership-views.ts'
import { testCluster } from '../support/cluster.ts'

test('an operator enrols machines while the inviter is off, revokes an invite, and forgets a client', async () => {
  const cluster = testCluster()
  const n1 = await cluster.add('n1')
  const n2 = await cluster.add('n2')
  const made = await n1.cli('invite', '--role', 'worker', '--uses', '3', '--label', 'zone=b')
  expect(made).toMatchObject({ status: 0, stdout: expect.stringMatching(/^berth1-\S+\n$/) })
  const id = /Honoured by n1, n2\. To withdraw it: berth invite revoke (\w+)/.exec(made.stderr)?.[1] as string
  const scoped = await n1.json<MadeInvite>('invite', '--role', 'client', '--scope', 'team-a-')
  await n1.stop()

  const [, laptop] = await Promise.all([
    cluster.add('w', { inviter: n2, invite: made.stdout.trim(), labels: { zone: 'a', disk: 'ssd' } }),
    cluster.add('laptop', { inviter: n2, invite: scoped.invite }),
  ])
  const nodes = await n2.cli('nodes')
  expect(nodes.stdout).toMatch(/^laptop +client .* team-a- /m)
  expect(nodes.stdout).toMatch(/^w +worker .*disk=ssd,.*zone=b\*/m)
  expect(nodes.stderr).toContain('w claims zone=a')
  expect(await n2.ok('invite', 'list')).toMatch(
    new RegExp(`^${id} +worker +open +1/3 +in \\d+m .*@n1 +- +zone=b +w$`, 'm'),
  )

  expect(await n2.cli('invite', 'revoke', made.stdout)).toEqual({
    status: 3,
    stdout: `invite ${id} revoked\n`,
    stderr: expect.stringMatching(/still in the mesh: w\..*not confirmed by n1/s),
  })
  const late = await cluster.prepare('late', { invite: made.stdout.trim() })
  await expect(late.start()).rejects.toThrow('the invite has been revoked')
  const states = (await n2.json<InviteView[]>('invite', 'list')).map(({ state }) => state)
  expect(states).toEqual(['used', 'revoked', 'used'])

  await laptop.apply({ name: 'team-a-tick', kind: 'job', schedule: '0 3 * * *', command: 'true' })
  const forgotten = await n2.cli('node', 'forget', 'laptop', '--yes')
  expect(forgotten.stdout).toMatch(/^laptop forgotten\n.*team-a-tick +job +0 3 \* \* \* +active/s)
  const offered = /To suspend all: berth (.*)/.exec(forgotten.stderr)?.[1] as string
  await cluster.until(async () => (await n2.workload('team-a-tick'))?.status.notes?.[0]?.includes('laptop is out'))
  expect(await n2.ok(...offered.split(' '))).toMatch(/team-a-tick .* suspended/)
  await cluster.until(async () => (await n2.condition('team-a-tick', 'Suspended'))?.status === 'True')
  expect(await n2.json('node', 'forget', 'laptop', '--suspend')).toMatchObject({
    done: 'forgotten',
    authored: { out: true, workloads: [{ name: 'team-a-tick', suspended: true }] },
  })
})
