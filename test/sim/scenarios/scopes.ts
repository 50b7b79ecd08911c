import { deepEqual, equal, match, ok, rejects } from 'node:assert/strict'
import { currentRevision, nextVersion } from '../../../src/model/revisions.ts'
import type { ReadableWorkload, Version } from '../../../src/model/workload.ts'
import { VolumeMover } from '../../../src/requests/volumes/move.ts'
import type { Machine } from '../machine.ts'
import { mesh, type Scenarios, type Stage, worker } from '../stage.ts'
import { specOf } from '../world.ts'

const client = (scope: string) => ({ role: 'client' as const, scope })
const hash = `sha256:${'1'.repeat(64)}`
const stored = (on: Machine, name: string) => on.berth.catalog.named(name) as ReadableWorkload

async function who(s: Stage, on: Machine, name: string): Promise<string> {
  const { author, changedBy } = await s.get(on, name)
  return `${author?.node}, ${changedBy?.change} by ${changedBy?.node}`
}

/** A record that no check on its signer's node has seen. */
function forged({ berth: { mesh } }: Machine, version: Version) {
  return mesh.records.open(mesh.messageSigner.sign('record', { kind: 'workload', ...version }))
}

const drafted = (on: Machine, input: Record<string, unknown>) => on.berth.versions.draft(specOf(input), {}).version
const takes = (peer: Machine, from: Machine, version: Version) =>
  peer.berth.mesh.records.merge(forged(from, version), false)

/** As a peer of an earlier release would. */
function storeUnchecked(peer: Machine, record: ReturnType<typeof forged>): void {
  const { store, records } = peer.berth.mesh
  store.commit((tx) => (records as unknown as { put(...given: unknown[]): void }).put(tx, record))
}

const scopesOf = (s: Stage, name: string) =>
  s.invariants.history.flatMap(({ process: { launch } }) => (launch.env.BERTH_WORKLOAD === name ? [launch.scope] : []))

export const scopes: Scenarios = {
  async 'no change by an allowed signer makes a host run what another wrote, until that signer applies it'() {
    const only = { allow: { signers: ['n1'] } }
    const [s, n1, n2, n3] = await mesh('peer', worker(only), client('a-'))
    const web = { name: 'a-web', nodes: ['n2'], update: { stages: ['zone=x'] } }
    await s.apply(n3, web)
    await s.apply(n3, { ...web, env: { V: '2' } })
    const changes = [
      { do: 'promote', force: true },
      { do: 'scale', replicas: 2 },
      'suspend',
      'resume',
      'restart',
      'rollback',
    ] as const
    for (const change of changes) {
      await s.change(n1, 'a-web', change)
      await s.pass(1500)
      equal(await who(s, n1, 'a-web'), `n3, ${typeof change === 'string' ? change : change.do} by n1`)
    }
    deepEqual(s.starts('a-web'), [])
    match(await s.message(n1, 'a-web'), /allow.signers does not list n3/)
    deepEqual((await s.finish(n1.berth.queries.explain('a-web'))).author?.scope, 'a-')

    const same = { ...web, env: { V: '2' }, replicas: 2 }
    equal((await s.apply(n1, same)).action, 'updated')
    await s.until(() => s.running('a-web').length === 2)
    equal((await s.apply(n3, same)).action, 'unchanged')
    await s.change(n3, 'a-web', { do: 'scale', replicas: 3 })
    await s.until(() => s.running('a-web').length === 3)
    await s.pass(1000)
    const { author, changedBy } = s.entries(n2, 'place.accepted').at(-1) as Record<string, { node: string }>
    deepEqual([author.node, changedBy.node], ['n1', 'n3'])
  },

  async 'a rollback brings back the author of the earlier spec, and proofs do not pile up'() {
    const [s, n1, , n3] = await mesh('peer', worker({ allow: { signers: ['n1'] } }), client('a-'))
    const web = (V: number) => ({ name: 'a-web', nodes: ['n2'], env: { V: String(V) } })
    const sizes: number[] = []
    for (let round = 1; round < 5; round++) {
      await s.apply(n3, web(-round))
      await s.change(n1, 'a-web', 'suspend')
      await s.apply(n1, web(round))
      await s.change(n3, 'a-web', 'resume')
      sizes.push(stored(n1, 'a-web').sealed.length)
    }
    equal(sizes[3], sizes[1])
    await s.apply(n3, web(9))
    await s.change(n3, 'a-web', 'rollback')
    equal(await who(s, n1, 'a-web'), 'n1, rollback by n3')
    await s.until(() => s.running('a-web').length === 1)
    await s.change(n1, 'a-web', 'rollback')
    equal(await who(s, n1, 'a-web'), 'n3, rollback by n1')
  },

  async "neither a peer nor a host takes a signer's word for who wrote a spec"() {
    const [s, n1, , n3, n4] = await mesh('peer', worker({ allow: { signers: ['n1', 'n4'] } }), client('a-'), 'client')
    await s.apply(n1, { name: 'a-web', nodes: ['n2'], replicas: 0 })
    const web = stored(n1, 'a-web')
    const touched = (fields: Partial<Version>) => nextVersion(web, 'scale', undefined, fields)
    const other = JSON.stringify(specOf({ name: 'a-web', nodes: ['n2'], command: ['other'] }))
    ok(!takes(n1, n3, touched({ spec: other })), 'another spec')
    ok(
      !takes(n1, n3, touched({ author: { ...currentRevision(web).author, generation: 1, user: 'eve' } })),
      'another user',
    )
    ok(!takes(n1, n3, touched({ author: { generation: 1, proof: web.sealed.slice(0, -1) } })), 'a damaged proof')
    const elsewhere = JSON.stringify({ ...web.origin, nodes: [n1.identity.id] })
    ok(!takes(n1, n3, touched({ origin: elsewhere })), 'another workload')

    const unseen = forged(n4, drafted(n4, { name: 'a-web', nodes: ['n2'], command: ['other'] }))
    await s.forget(n1, n4)
    ok(!takes(n1, n3, touched({ spec: other, author: { generation: 2, proof: unseen.sealed } })), 'a key that is out')

    storeUnchecked(n1, forged(n3, touched({ spec: other })))
    await s.pass(3000)
    match(await s.message(n1, 'a-web'), /not what its author signed/)
    deepEqual(s.starts('a-web'), [])
  },

  async 'every kind of name outside the scope is refused by the node that is asked, and by a peer'() {
    const [s, n1, , n3] = await mesh('peer', 'worker', client('a-'))
    const base = { name: 'a-web', nodes: ['n2'], image: 'web', replicas: 0 }
    const outside = [
      [
        { volumes: { 'b-data': '/data' } },
        /mounts the volume "b-data", outside the scope of n3. Use a name that starts with "a-"/,
      ],
      [{ networks: ['b-net'] }, /joins the network "b-net"/],
      [{ files: hash }, /names the upload sha256:1+, which was not sent from the scope of n3/],
      [{ push: hash }, /names the upload/],
      [{ volumes: { 'a-data': { to: '/data', seed: hash } } }, /names the upload/],
      [{ secrets: { KEY: 'b-key' } }, /names the secret "b-key"/],
      [{ secretFiles: { key: { secret: 'b-key' } } }, /names the secret "b-key"/],
      [{ pullSecret: 'b-key' }, /names the secret "b-key"/],
      [{ connect: { db: 'b-db:sql' } }, /connects to "b-db"/],
      [{ after: ['b-db'] }, /waits for "b-db"/],
      [{ app: 'b-shop' }, /is in the app "b-shop"/],
      [{ ports: { http: { port: 'auto', to: 80, hosts: ['b.example.com'] } } }, /claims b.example.com/],
    ] as const
    n1.berth.catalog.uploads.note(hash, 'b-')
    for (const [fields, refusal] of outside) {
      await rejects(s.apply(n3, { ...base, ...fields }), refusal)
      const version = drafted(n3, { ...base, ...fields })
      ok(!takes(n1, n3, version), String(refusal))
      ok(!takes(n1, n3, { ...drafted(n3, base), previous: { spec: version.spec, restarts: 0 } }), `previous ${refusal}`)
      ok(
        !takes(n1, n3, { ...version, author: { generation: 1, scope: '', hosts: ['b.example.com'] } }),
        `wider ${refusal}`,
      )
    }
    n1.berth.catalog.uploads.note(hash, 'a-')
    ok(takes(n1, n3, drafted(n3, { ...base, files: hash, volumes: { 'a-data': '/data' }, networks: ['a-net'] })))
  },

  async 'a host refuses a volume outside the scope, also after a peer has scaled or restarted the workload'() {
    const [s, n1, n2, n3] = await mesh('peer', 'worker', client('a-'))
    const thief = { name: 'a-thief', nodes: ['n2'], volumes: { 'b-data': '/data' } }
    storeUnchecked(n1, forged(n3, drafted(n3, thief)))
    await s.logs(n2, 'place.refused')
    for (const change of ['restart', { do: 'scale', replicas: 2 }] as const) {
      match(String((await s.change(n1, 'a-thief', change)).warnings), /starts only on hosts that have run it before/)
      await s.pass(5000)
    }
    deepEqual(s.starts('a-thief'), [])
    match(
      await s.message(n1, 'a-thief'),
      /"b-data", which n3 may not use. Use a name that starts with "a-", or have a peer apply/,
    )
    await s.deploy(n1, { ...thief, replicas: 2 })
  },

  async "a move of a volume keeps the author, whose host's rules and later changes still hold"() {
    const strict = worker({ allow: { signers: ['n1'] } })
    const [s, n1, , n3, n4, n5] = await mesh(
      'peer',
      'worker',
      worker({ allow: { signers: ['n5'] } }),
      strict,
      client('a-'),
    )
    await s.deploy(n5, { name: 'a-db', nodes: ['n2'], volumes: { 'a-data': '/data' } })
    const move = (to: Machine) =>
      s.finish(new VolumeMover({ ...n1.berth.mesh, ...n1.berth }, 'al').move({ name: 'a-data', to: to.name }))
    await rejects(move(n4), /n4 cannot run it: its allow.signers does not list n5/)
    await move(n3)
    await s.until(() => String(s.running('a-db')) === 'n3')
    equal(await who(s, n1, 'a-db'), 'n5, move by n1')
    await s.change(n5, 'a-db', 'restart')
    await s.until(() => s.starts('a-db').length === 3)
  },

  async "a process runs as the user of its name's scope, or of its volume's, whoever applied it"() {
    const [s, n1, , n3] = await mesh('peer', 'worker', client('a-'), client('a-x-'), client('b-'))
    const deploy = (on: Machine, name: string, ...volumes: string[]) =>
      s.deploy(on, { name, nodes: ['n2'], volumes: Object.fromEntries(volumes.map((one) => [one, `/${one}`])) })
    await deploy(n3, 'a-db', 'a-data')
    await deploy(n3, 'a-x-web')
    await deploy(n1, 'b-web')
    await deploy(n1, 'backup', 'a-data')
    await deploy(n1, 'other', 'data')
    deepEqual(
      ['a-db', 'a-x-web', 'b-web', 'backup', 'other'].flatMap((name) => scopesOf(s, name)),
      ['a-', 'a-x-', 'b-', 'a-', undefined],
    )
    await deploy(n1, 'both', 'a-old', 'b-old')
    await s.apply(n3, { name: 'a-late', nodes: ['n2'], volumes: { 'a-old': '/old' } })
    await s.pass(3000)
    match(await s.message(n3, 'a-late'), /runs as another user has the volume "a-old"/)
    await s.delete(n1, 'both')
    await s.until(() => s.running('a-late').length === 1)
    deepEqual(scopesOf(s, 'a-late'), ['a-'])
  },

  async "the scope of a shared daemon's user counts on every host, and a node gives none beyond its own"() {
    const [s, n1, n2, n3] = await mesh('peer', 'worker', client('a-'))
    n3.berth.mesh.userScopes.publish(['a-al-'])
    n3.berth.mesh.userScopes.publish(['a-bo-'])
    await s.pass(3000)
    await s.restart(n2)
    deepEqual(n2.berth.mesh.roster.scopes.sort(), ['a-', 'a-al-', 'a-bo-'])
    await s.deploy(n1, { name: 'a-al-web', nodes: ['n2'] })
    deepEqual(scopesOf(s, 'a-al-web'), ['a-al-'])
    for (const { berth } of [n2, n3]) {
      const sealed = berth.mesh.messageSigner.sign('record', { kind: 'user-scopes', seq: 9, scopes: ['b-'] })
      equal(n1.berth.mesh.records.merge(n1.berth.mesh.records.open(sealed), false), false)
    }
  },

  async 'processes that shared a volume before their scope had a user keep one user, until all have stopped'() {
    const [s, n1] = await mesh('peer', 'worker')
    await s.deploy(n1, { name: 'a-db', nodes: ['n2'], replicas: 2, volumes: { 'a-data': '/data' } })
    await s.join(s.add('n3', client('a-')), n1)
    await s.linked()
    await s.change(n1, 'a-db', 'restart')
    await s.until(() => s.starts('a-db').length === 4)
    await s.change(n1, 'a-db', 'suspend')
    await s.until(() => s.running('a-db').length === 0)
    await s.pass(1000)
    await s.change(n1, 'a-db', 'resume')
    await s.until(() => s.starts('a-db').length === 6)
    deepEqual(scopesOf(s, 'a-db'), [undefined, undefined, undefined, undefined, 'a-', 'a-'])
  },
}
