import { beforeAll, expect, test } from 'vitest'
import { formatInvite, parseInvite } from '../../src/wire/invite.ts'
import { sharedCluster, type TestNode } from '../support/cluster.ts'

const cluster = sharedCluster()
let n1: TestNode

beforeAll(async () => {
  n1 = await cluster.add('n1')
})

const members = async () => (await n1.nodes()).map(({ name, role }) => `${name} ${role}`)

/** The daemon ends with one message, and the mesh is as it was. */
async function expectRefusal(name: string, invite: string, status: number, message: RegExp, flags: string[] = []) {
  const before = await members()
  const node = await cluster.prepare(name, { invite, flags })
  await expect(node.start()).rejects.toThrow('did not start')
  expect(await node.exited).toBe(status)
  expect(node.diagnostics().trim().split('\n')).toEqual([expect.stringMatching(message)])
  expect(await members()).toEqual(before)
  return node
}

test('an invite admits as many as it says, whoever races for it, and stays used after a crash', async () => {
  const invite = (await n1.ok('invite', '--role', 'worker', '--uses', '2')).trim()
  const before = await members()
  const racers = await Promise.all(['a', 'b', 'c'].map((name) => cluster.prepare(name, { invite })))
  await Promise.allSettled(racers.map((node) => node.start()))
  const [winners, [loser]] = [racers.filter(({ pid }) => pid), racers.filter(({ pid }) => !pid)]
  expect(winners).toHaveLength(2)
  expect(await members()).toEqual([...winners.map(({ name }) => `${name} worker`), ...before])
  expect([await loser?.exited, loser?.diagnostics()]).toEqual([
    1,
    expect.stringContaining('the invite has been used up'),
  ])

  await n1.restart()
  await expectRefusal('late', invite, 1, /the invite has been used up. Ask for a new one: berth invite/)
  const [member, other] = winners as [TestNode, TestNode]
  await other.stop()
  await expect(member.invite('peer')).rejects.toMatchObject({ code: 'forbidden' })
  await member.stop()
})

test('an expired invite is refused, and the same folder then joins with a good one', async () => {
  const node = await expectRefusal('slow', await n1.invite('peer', { ttl: '1ms' }), 1, /the invite has expired/)
  const { flags } = node.launch
  flags[flags.indexOf('--join') + 1] = await n1.invite('auditor')
  await node.start()
  await cluster.linked(n1, node)
  expect(await members()).toContain('slow auditor')
  await node.stop()
})

test('an invite with a guessed secret, or cut short, is refused', async () => {
  const invite = await n1.invite('peer')
  await expectRefusal('guess', formatInvite({ ...parseInvite(invite), secret: '0'.repeat(32) }), 1, /does not know/)
  await expectRefusal('short', invite.slice(0, -10), 2, /cut short or altered/)
})

test('a name that is taken is refused, and spends no use', async () => {
  const invite = await n1.invite('client')
  await expectRefusal('twin', invite, 1, /already called "n1". Choose another with --name/, ['--name', 'n1'])
  await (await cluster.add('laptop', { invite })).stop()
  expect(await members()).toContain('laptop client')
})

test("a member's folder is not moved to another mesh by that mesh's invite", async () => {
  const other = await cluster.add('other', { inviter: false })
  const self = await other.client.call('GET /v1/self')
  await other.stop()
  other.launch.flags.push('--join', await n1.invite('peer'))
  await expect(other.start()).rejects.toThrow(`belongs to mesh ${self.mesh}`)
  expect([await other.exited, await n1.sees(other)]).toEqual([2, undefined])
})
