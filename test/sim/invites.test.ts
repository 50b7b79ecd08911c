import { describe, expect, test } from 'vitest'
import type { NewInvite } from '../../src/mesh/joining/invites.ts'
import { sha256 } from '../../src/util/hash.ts'
import { formatInvite, parseInvite } from '../../src/wire/invite.ts'
import { offer } from '../../src/wire/replicating.ts'
import { flagsOn } from './enrolment.ts'
import { meddleWith } from './frames.ts'
import type { Machine } from './machine.ts'
import { mesh, type Stage, worker } from './stage.ts'

const hourMs = 3_600_000

function invite(s: Stage, on: Machine, terms: Partial<NewInvite> = {}) {
  return s.finish(on.berth.inviteRequests.create({ role: 'worker', uses: 1, ttlMs: hourMs, ...terms }))
}

/** Resolves with the machine once it has joined, or has given up. */
async function tryJoin(s: Stage, machine: Machine, text: string): Promise<Machine> {
  machine.invite = text
  machine.start()
  await s.until(() => machine.node !== undefined || !machine.up, `${machine.name} joins or gives up`)
  return machine
}

async function join(s: Stage, name: string, text: string, labels = {}): Promise<Machine> {
  const machine = await tryJoin(s, s.add(name, worker({ labels })), text)
  expect(machine.node, s.story()).toBeDefined()
  return machine
}

async function refusal(s: Stage, text: string): Promise<string | undefined> {
  const { name } = await tryJoin(s, s.add(`stranger${s.machines.length}`, { role: 'worker' }), text)
  return new RegExp(`${name} +the daemon gives up: (.*)`).exec(s.story())?.[1]
}

const list = (s: Stage, on: Machine) => s.finish(on.berth.inviteRequests.list())
const listed = async (s: Stage, on: Machine, id: string) => (await list(s, on)).find((one) => one.id === id)
const revoke = (s: Stage, on: Machine, id: string) => s.finish(on.berth.inviteRequests.revoke(id, { user: 'ann' }))
const view = (on: Machine, name: string) => on.berth.nodeViews.all().find((node) => node.name === name)

describe('while the inviter is off', () => {
  test('another peer admits workers and scoped clients, up to the uses, and nobody else', async () => {
    const [s, n1, n2] = await mesh('peer', 'peer')
    const workers = await invite(s, n1, { uses: 2 })
    const scoped = await invite(s, n1, { role: 'client', scope: 'a-' })
    const others = [
      await invite(s, n1, { role: 'peer' }),
      await invite(s, n1, { role: 'client' }),
      await invite(s, n1, { role: 'auditor' }),
    ]
    expect([workers.peers, others[0].peers]).toEqual([['n1', 'n2'], ['n1']])
    await join(s, 'w1', workers.invite)
    await s.linked()
    n1.powerOff()
    await join(s, 'w2', workers.invite)
    await tryJoin(s, s.add('laptop', { role: 'client', scope: 'a-' }), scoped.invite)
    expect(view(n2, 'laptop')).toMatchObject({ role: 'client', scope: 'a-' })
    expect(await refusal(s, workers.invite)).toContain('has been used up')
    for (const other of others) {
      const redirected = { ...parseInvite(other.invite), others: parseInvite(workers.invite).others }
      expect(await refusal(s, formatInvite(redirected))).toMatch(
        /could not reach the inviter.*has not heard of the invite/,
      )
    }
    n1.start()
    await s.linked()
    expect(await listed(s, n1, workers.id)).toMatchObject({ state: 'used', joined: ['w1', 'w2'], shared: true })
    expect(flagsOn(n1)).toEqual({})
  })

  test('its invite expires on time on a peer that hears of it late, whatever that clock does afterwards', async () => {
    const [s, n1, n2] = await mesh('peer', 'peer')
    n2.crash()
    const made = await invite(s, n1, { ttlMs: 60_000, uses: 2 })
    expect(made.peers).toEqual(['n1'])
    await s.pass(30_000)
    n2.start()
    await s.until(() => n2.node?.mesh.invites.get(made.id) !== undefined)
    n1.powerOff()
    n2.wallOffsetMs = 5 * hourMs
    await join(s, 'w1', made.invite)
    n2.wallOffsetMs = -5 * hourMs
    await s.restart(n2)
    await s.pass(30_000)
    expect(await refusal(s, made.invite)).toContain('has expired')
  })

  test('forgetting it ends its invites', async () => {
    const [s, n1, n2] = await mesh('peer', 'peer')
    const made = await invite(s, n2)
    n2.destroy()
    await s.forget(n1, n2)
    expect(await refusal(s, made.invite)).toContain('the peer that made the invite has been forgotten')
    expect(await listed(s, n1, made.id)).toMatchObject({ state: 'void' })
  })
})

describe('a revoked invite', () => {
  test('is refused by every peer, also after a restart, and leaves its nodes alone', async () => {
    const [s, n1, n2] = await mesh('peer', 'peer')
    const made = await invite(s, n1, { uses: 3 })
    const forPeer = await invite(s, n1, { role: 'peer' })
    await join(s, 'w1', made.invite)
    await s.linked()
    for (const _ of [1, 2])
      expect(await revoke(s, n2, made.id)).toEqual({ id: made.id, joined: ['w1'], unconfirmed: [] })
    await revoke(s, n2, forPeer.id)
    await s.restart(n1)
    for (const one of [made, forPeer]) expect(await refusal(s, one.invite)).toContain('has been revoked')
    expect(flagsOn(n1)).toEqual({})
    expect(s.entries(n1, 'invite.revoked')).toMatchObject([{ invite: made.id, actor: { node: 'n2', user: 'ann' } }, {}])
    await expect(revoke(s, n1, '0'.repeat(12))).rejects.toMatchObject({ code: 'not-found' })
  })

  test('is refused by an inviter that was off, from the moment that it is back', async () => {
    const [s, n1, n2] = await mesh('peer', 'peer')
    const made = await invite(s, n1, { role: 'peer' })
    n1.powerOff()
    await s.pass(10_000)
    expect(await revoke(s, n2, made.id)).toMatchObject({ unconfirmed: ['n1'] })
    n1.start()
    expect(await refusal(s, made.invite)).toContain('has been revoked')
  })

  test('admits a node beyond a split, which is flagged on healing', async () => {
    const [s, n1, n2] = await mesh('peer', 'peer')
    const made = await invite(s, n1, { uses: 5 })
    const heal = s.split([n2])
    await s.pass(10_000)
    expect(await revoke(s, n2, made.id)).toMatchObject({ unconfirmed: ['n1'] })
    const late = s.add('late', { role: 'worker' })
    const healLate = s.split([n2], [late])
    await tryJoin(s, late, made.invite)
    heal()
    healLate()
    await s.linked()
    for (const on of [n1, n2, late]) expect(flagsOn(on)).toEqual({ late: 'InviteRevoked' })
  })
})

test('of the nodes that a split lets in, the last is flagged and takes no work until it is accepted', async () => {
  const [s, n1, n2] = await mesh('peer', 'peer')
  const made = await invite(s, n1, { uses: 2 })
  const first = await join(s, 'first', made.invite)
  await s.linked()
  const [left, right] = [s.add('left', { role: 'worker' }), s.add('right', { role: 'worker' })]
  const heal = s.split([n1, first, left])
  await tryJoin(s, left, made.invite)
  await tryJoin(s, right, made.invite)
  await s.deploy(n2, { name: 'early', nodes: ['right'] })
  heal()
  await s.linked()
  await s.restart(n2)
  await s.linked()
  for (const on of s.machines) expect(flagsOn(on)).toEqual({ right: 'InviteOverused' })
  for (const on of [n1, n2]) expect(s.entries(on, 'node.flagged')).toMatchObject([{ node: 'right', invite: made.id }])
  expect(view(n1, 'right')).toMatchObject({ cordoned: true, ready: false })

  await s.apply(n1, { name: 'web', nodes: ['right'] })
  await s.pass(3000)
  expect([s.running('early'), (await s.conditions(n1, 'web')).Ready]).toEqual([['right'], 'False Cordoned'])
  const { maintenance } = n1.berth
  await expect(s.finish(maintenance.uncordon('right', {}))).rejects.toThrow('berth node accept right')
  await expect(s.finish(maintenance.accept('left', {}))).rejects.toThrow('left is not flagged')
  // Neither frees a use, nor stores the cordon.
  await s.finish(maintenance.label('right', { rack: '7' }, {}))
  left.destroy()
  await s.forget(n1, left)
  expect(flagsOn(n1)).toEqual({ right: 'InviteOverused' })

  await s.finish(n2.berth.maintenance.accept('right', { user: 'operator' }))
  const accepted = { type: 'node.accepted', actor: expect.objectContaining({ node: n2.name, user: 'operator' }) }
  expect(s.lines.map(({ what }) => what)).toContainEqual(expect.objectContaining(accepted))
  await s.until(() => s.running('web').length === 1)
  await s.restart(n1)
  expect(flagsOn(n1)).toEqual({})
})

test('only a peer makes, revokes or accepts', async () => {
  const [s, n1, client] = await mesh('peer', 'client')
  const made = await invite(s, n1)
  const { messageSigner, caller, id } = client.berth.mesh
  const records = [
    { ...n1.berth.mesh.invites.get(made.id)?.record.value, hash: sha256('other') },
    { kind: 'invite-revocation', invite: made.id, stands: [] },
    { kind: 'acceptance', node: id },
    { kind: 'vouched-key', key: 'zone' },
  ].map((record) => messageSigner.sign('record', record))
  expect((await s.finish(caller.call(n1.identity.id, offer, { records }))).body.accepted).toEqual(
    records.map(() => false),
  )
  for (const ask of [() => list(s, client), () => revoke(s, client, made.id), () => invite(s, client)])
    await expect(ask()).rejects.toMatchObject({ code: 'forbidden' })
  await s.finish(client.berth.mesh.replication.refresh())
  expect(await s.finish(client.berth.mesh.records.scan('invite'))).toEqual([])
})

test('an invite is dropped a day after it has expired', async () => {
  const [s, n1] = await mesh('peer')
  const [short, long] = [await invite(s, n1), await invite(s, n1, { ttlMs: 10 * hourMs })]
  n1.powerOff()
  await s.pass(25 * hourMs)
  await s.restart(n1)
  await s.pass(hourMs)
  await s.restart(n1)
  expect([await listed(s, n1, short.id), (await listed(s, n1, long.id))?.state]).toEqual([undefined, 'expired'])
})

describe('a label that an invite fixes', () => {
  test('cannot be changed by its node, nor claimed by a worker whose invite fixed none or another', async () => {
    const [s, n1] = await mesh('peer', worker({ labels: { zone: 'a', disk: 'ssd' } }))
    const forA = await invite(s, n1, { labels: { zone: 'a' } })
    expect(forA.warnings).toEqual([expect.stringContaining('zone=a of n2')])
    await s.finish(n1.berth.secretRequests.set('token', Buffer.from('of zone a'), {}))
    await s.apply(n1, { name: 'agent', kind: 'system', selector: 'zone=a', secrets: { TOKEN: 'token' } })
    await join(s, 'in-b', (await invite(s, n1, { labels: { zone: 'b' } })).invite, { zone: 'a' })
    await join(s, 'racked', (await invite(s, n1, { labels: { rack: '1' } })).invite, { zone: 'a' })
    await join(s, 'plain', (await invite(s, n1)).invite, { zone: 'a' })
    await s.restart(n1)
    const inA = await join(s, 'in-a', forA.invite)
    await s.until(() => s.running('agent').length > 0)
    expect(view(n1, 'in-b')).toMatchObject({ labels: { zone: 'b' }, vouched: ['zone'], ignoredLabels: { zone: 'a' } })
    expect(view(n1, 'n2')?.labels).toEqual({ name: 'n2', disk: 'ssd' })
    inA.destroy()
    await s.forget(n1, inA)
    await s.pass(15_000)
    expect(s.starts('agent')).toEqual(['in-a'])

    await s.finish(n1.berth.maintenance.label('plain', { zone: 'a' }, {}))
    await s.finish(n1.berth.maintenance.label('racked', { rack: null }, {}))
    await s.until(() => s.running('agent').includes('plain'))
    expect([view(n1, 'plain')?.vouched, view(n1, 'racked')?.labels]).toEqual([['zone'], { name: 'racked' }])
  })

  test.for([{ selector: 'zone=a' }, { selector: 'zone!=a' }, { spread: 'zone' }])(
    'is refused while %o rests on a claim, and moves nothing once that is vouched for',
    async (placing) => {
      const [s, n1] = await mesh('peer', worker({ labels: { zone: 'a' } }))
      await s.deploy(n1, { name: 'web', ...placing })
      await expect(invite(s, n1, { labels: { zone: 'b' } })).rejects.toThrow(
        /web is placed by.*berth node label n2 zone=a/,
      )
      expect(view(n1, 'n2')?.labels.zone).toBe('a')
      await s.finish(n1.berth.maintenance.label('n2', { zone: 'a' }, {}))
      expect((await invite(s, n1, { labels: { zone: 'b' } })).warnings).toEqual([])
      await s.pass(3000)
      expect(s.starts('web')).toHaveLength(1)
    },
  )
})

test('what a forgotten client wrote is listed, and its status says so', async () => {
  const [s, n1, client] = await mesh('peer', { role: 'client', scope: 'a-' })
  const job = { kind: 'job', command: ['exit', '0', '10'] }
  await s.finish(client.berth.secretRequests.set('a-token', Buffer.from('a value'), {}))
  await s.apply(client, { name: 'a-tick', ...job, schedule: '0 3 * * *' })
  await s.apply(client, { name: 'a-done', ...job })
  await s.deploy(client, { name: 'a-web' })
  await s.change(n1, 'a-web', 'restart')
  await s.deploy(n1, { name: 'a-other' })
  await expect(s.finish(client.berth.authorship.of('n1'))).rejects.toMatchObject({ code: 'forbidden' })
  client.destroy()
  await s.forget(n1, client)
  await s.pass(1000)
  for (const name of ['n2', client.identity.id, client.identity.id.slice(0, 12)]) {
    expect(await s.finish(n1.berth.authorship.of(name))).toMatchObject({
      name: 'n2',
      out: true,
      workloads: [{ name: 'a-tick', schedule: '0 3 * * *', suspended: false }, { name: 'a-web' }],
      secrets: ['a-token'],
    })
  }
  for (const name of ['a-tick', 'a-web'])
    expect((await s.get(n1, name)).status.notes).toEqual([expect.stringContaining('its author n2 is out of the mesh')])
  expect((await s.get(n1, 'a-other')).status.notes).toBeUndefined()

  const starts = s.starts('a-web').length
  await s.change(n1, 'a-tick', 'suspend')
  await s.deploy(n1, { name: 'a-web' })
  expect((await s.finish(n1.berth.authorship.of('n2'))).workloads).toMatchObject([{ name: 'a-tick', suspended: true }])
  expect([(await s.get(n1, 'a-web')).status.notes, s.starts('a-web').length]).toEqual([undefined, starts])
})

test('a node behind a NAT whose inviter is lost right after the welcome finds the other peers', async () => {
  const [s, n1, n2] = await mesh('peer', 'peer')
  const n3 = s.add('n3', worker())
  s.network.hidden.add('n3')
  s.network.meddlers.add(meddleWith({ caller: 'n3', target: 'n2', method: 'pull', part: 'request' }, () => []))
  await s.join(n3, n2)
  await s.until(() => n1.berth.mesh.roster.member(n3.identity.id) !== undefined)
  n2.destroy()
  await s.pass(15_000)
  expect(n1.berth.mesh.presence.isOnline(n3.identity.id)).toBe(true)
})
