import { deepEqual, equal, match, ok, rejects } from 'node:assert/strict'
import { HostNames } from '../../../src/catalog/host-names.ts'
import { askForVolumes, asVolumeList } from '../../../src/requests/volumes/lists.ts'
import { VolumeMover } from '../../../src/requests/volumes/move.ts'
import type { Machine, MachineOptions } from '../machine.ts'
import { mesh, type Scenarios, type Stage } from '../stage.ts'
import { specOf } from '../world.ts'

const db = { name: 'db', nodes: ['n3'], volumes: { data: '/data' }, command: ['serve', '300'] }
const migration = { ...db, name: 'migrate', kind: 'job', command: ['exit', '0', '10'] }
const pruningPeer: MachineOptions = { role: 'peer', nodeFile: { retain: { jobs: '30s' } } }

const componentsOf = ({ berth }: Machine) => ({ ...berth.mesh, ...berth })
const move = (on: Machine, to: Machine, from?: string) =>
  new VolumeMover(componentsOf(on), 'alice').move({ name: 'data', to: to.name, from })
const cancel = (on: Machine) => new VolumeMover(componentsOf(on), 'alice').cancel({ name: 'data' })

async function listed(s: Stage, on: Machine): Promise<string[]> {
  const { roster } = on.berth.mesh
  const { volumes } = asVolumeList(roster, await s.finish(askForVolumes(componentsOf(on), roster.hosts, 20_000)))
  return volumes.map(({ name, node, state }) => `${name.replace(/-\w{8}$/, '')} ${node} ${state ?? 'active'}`)
}

/** Two peers, and `db` on the first of two workers. */
async function withDatabase(): Promise<[Stage, ...Machine[]]> {
  const [s, ...machines] = await mesh('peer', 'peer', 'worker', 'worker')
  await s.deploy(machines[0], db)
  return [s, ...machines]
}

/** The invariants see to it that the copy is the latest. */
async function runsOn(s: Stage, machine: Machine, first: Machine): Promise<void> {
  await s.until(() => String(s.running('db')) === machine.name, `db runs on ${machine.name}`, 30_000)
  equal(machine.volumes.named.get('data')?.data, first.volumes.named.get('data')?.data, 'it has the data')
}

/** Stops the driver for good when its host logs that, as an interrupt of the command does. */
function moveUntil(s: Stage, on: Machine, to: Machine, host: Machine, type: string): Promise<unknown> {
  const interrupt = new AbortController()
  s.onLogged = (who, entry) => who === host.name && entry.type === type && interrupt.abort()
  const mover = new VolumeMover(componentsOf(on), 'alice', undefined, interrupt.signal)
  return rejects(s.finish(mover.move({ name: 'data', to: to.name })), /the move has stopped.*To go on/)
}

export const volumes: Scenarios = {
  async 'a volume moves with its app and back again, and a job that has run does not run again'() {
    const [s, n1, n2, n3, n4] = await mesh('peer', 'peer', 'worker', 'worker')
    const shop = { app: 'shop', nodes: ['n3'] }
    await s.deploy(n1, { ...db, ...shop })
    await s.deploy(n1, { ...shop, name: 'web', volumes: { uploads: '/uploads' } })
    await s.deploy(n1, { ...shop, name: 'proxy' })
    await s.deploy(n1, { ...shop, name: 'far', nodes: ['n1'] })
    await s.deploy(n1, { name: 'thumbnails', nodes: ['n3'], volumes: { uploads: '/in' } })
    await s.deploy(n1, { name: 'stranger', nodes: ['n3'], volumes: { other: '/other' } })
    await s.apply(n1, { ...shop, name: 'paused', volumes: { unmade: '/unmade' }, replicas: 0 })
    await s.change(n1, 'paused', 'suspend')
    await s.apply(n1, { ...shop, name: 'migrate', kind: 'job', command: ['exit', '0', '3000'] })
    await rejects(s.finish(move(n2, n4)), /migrate would have to move with "data", but it has not finished/)
    await s.pass(5000)

    await s.finish(move(n2, n4))
    await s.pass(10_000)
    for (const name of ['db', 'web', 'proxy', 'thumbnails']) deepEqual(s.starts(name), ['n3', 'n4'], name)
    deepEqual([s.starts('far'), s.starts('stranger'), s.starts('migrate')], [['n1'], ['n3'], ['n3']])
    match((await s.conditions(n1, 'migrate')).Complete, /^True/)
    match((await s.conditions(n1, 'paused')).Suspended, /^True/)
    const moved = ['data n3 moved', 'data n4 active', 'other n3 active', 'uploads n3 moved', 'uploads n4 active']
    deepEqual(await listed(s, n1), moved)
    equal((await s.apply(n1, { ...db, ...shop, nodes: ['n4'] })).action, 'unchanged')

    await s.finish(move(n1, n3))
    await runsOn(s, n3, n4)
    await s.pass(5000)
    deepEqual((await listed(s, n1)).slice(0, 3), ['data n3 active', 'data n4 moved', 'data.old n3 moved'])
    deepEqual([s.running('web'), s.starts('migrate')], [['n3'], ['n3']])
  },

  async 'a job is not pruned out of a move that has stopped'() {
    const [s, n1, n2, n3] = await mesh(pruningPeer, 'worker', 'worker')
    await s.deploy(n1, { ...db, nodes: ['n2'] })
    await s.apply(n1, { ...migration, nodes: ['n2'] })
    await s.pass(3000)
    await moveUntil(s, n1, n3, n2, 'volume.released')
    await s.pass(45_000)
    await s.finish(move(n1, n3))
    await runsOn(s, n3, n2)
    deepEqual(s.starts('migrate'), ['n2'])
  },

  async 'a client moves a service that is older than a pruned job, and leaves that job out'() {
    const [s, n1, n2, n3, n4] = await mesh(pruningPeer, 'worker', 'worker', 'client')
    await s.deploy(n1, { ...db, nodes: ['n2'] })
    await s.apply(n1, { ...migration, nodes: ['n2'] })
    await s.pass(45_000)
    deepEqual([s.exists(n1, 'migrate'), s.exists(n4, 'migrate')], [false, true])
    await s.finish(move(n4, n3))
    await runsOn(s, n3, n2)
  },

  async 'a schedule that moves goes on there, and repeats no due time'() {
    const [s, n1, , , n4] = await withDatabase()
    await s.apply(n1, { ...db, name: 'dump', kind: 'job', schedule: '* * * * *', command: ['exit', '0', '500'] })
    await s.until(() => s.starts('dump').length === 1)
    await rejects(s.finish(move(n1, n4)), /the job dump is running/)
    await s.pass(2000)
    await s.finish(move(n1, n4))
    await s.pass(65_000)
    deepEqual(s.starts('dump'), ['n3', 'n4'])
  },

  async 'a move does not finish while a spec has gained a volume that is no part of it'() {
    for (const type of ['volume.frozen', 'volume.released']) {
      const [s, n1, n2, n3, n4] = await withDatabase()
      n3.volumes.open('extra')
      await moveUntil(s, n1, n4, n3, type)
      await s.apply(n1, { ...db, volumes: { ...db.volumes, extra: '/extra' } })
      await rejects(s.finish(move(n2, n4)), /db now names the volume "extra", which is no part of the move/)
      equal(s.entries(n3, 'volume.released').length, type === 'volume.released' ? 1 : 0)
      await s.change(n1, 'db', 'rollback')
      await s.finish(move(n2, n4))
      await runsOn(s, n4, n3)
      ok(!n4.volumes.named.has('extra'))
    }
  },

  async 'a service that moves with its volume does not wait for "after" again, and a held update is refused'() {
    const [s, n1, n2, n3, n4, n5] = await mesh('peer', 'peer', 'worker', 'worker', 'client')
    const waiting = { ...db, after: ['gate'] }
    await s.deploy(n1, { name: 'gate', nodes: ['n1'] })
    await s.deploy(n1, waiting)
    await s.delete(n1, 'gate')
    await rejects(s.finish(move(n5, n4)), /db has "after", and only a peer/)
    await s.apply(n1, { ...waiting, env: { REVISION: '2' } })
    await s.pass(3000)
    await rejects(s.finish(move(n2, n4)), /^\w*Error: db has an update that still waits for "after"/)
    deepEqual(s.running('db'), ['n3'])
    await s.change(n1, 'db', 'rollback')
    await s.finish(move(n2, n4))
    await runsOn(s, n4, n3)
  },

  async 'the plan of a volume move warns of a tag, and refuses an image that was pushed for another processor'() {
    const [s, n1, n2, n3] = await mesh('peer', 'worker', 'worker')
    n2.nodeFile.labels = { arch: 'amd64' }
    n3.nodeFile.labels = { arch: 'arm64' }
    for (const host of [n2, n3]) await s.restart(host)
    await s.linked()
    await s.pass(2000)
    const digest = `sha256:${'1'.repeat(64)}`
    n2.volumes.open('data')
    const notesFor = async (fields: object): Promise<string[]> => {
      await s.apply(n1, { ...db, nodes: ['n2'], replicas: 0, ...fields })
      const notes: string[] = []
      const mover = new VolumeMover(componentsOf(n1), 'alice', async (event) => {
        if (event.type === 'note') notes.push(event.message)
      })
      await s.finish(mover.move({ name: 'data', to: n3.name, dryRun: true }))
      return notes
    }
    match(String(await notesFor({ image: 'postgres' })), /n3 looks up postgres anew, so db may start there in another/)
    deepEqual(await notesFor({ image: `postgres@${digest}` }), [])
    await rejects(notesFor({ image: 'mine', push: digest }), /pushed for n2, which is amd64, and n3 is arm64/)
  },

  async 'a workload is not made again on the host that its volume has left meanwhile'() {
    const [s, n1, , n3, n4] = await withDatabase()
    await s.delete(n1, 'db')
    await s.until(() => !s.exists(n1, 'db'))
    await s.finish(move(n1, n4))
    await rejects(s.apply(n1, db), /db cannot run on n3: its volume "data" was moved to n4/)
    n3.volumes.named.delete('data')
    n3.berth.mesh.store.commit((tx) => n3.berth.host.volumes.oldCopies.delete(tx, 'data'))
    await rejects(s.apply(n1, db), /db would start on n3 with an empty volume "data": its data is on n4/)
    await s.finish(move(n1, n3))
    deepEqual((await s.apply(n1, db, { dryRun: true })).warnings, [])
    n3.crash()
    await s.pass(15_000)
    equal((await s.apply(n1, db)).action, 'created')
  },

  async 'a service that moves with its volume keeps a host name that a younger one claims too'() {
    const [s, n1, n2, , n4] = await mesh('peer', 'peer', 'worker', 'worker')
    const ports = { http: { port: 'auto', hosts: ['shop.example.com'] } }
    const heal = s.split([n1], [n2])
    await s.deploy(n1, { ...db, ports })
    await s.pass(10_000)
    await s.apply(n2, { name: 'rival', nodes: ['n2'], ports })
    heal()
    await s.linked()
    await s.pass(5000)
    await s.finish(move(n1, n4))
    const { catalog, readSlicer } = componentsOf(n1)
    const hostNames = new HostNames(catalog)
    await s.finish(hostNames.ready(readSlicer))
    deepEqual(
      hostNames.claimsTo('shop.example.com').map(({ workload }) => workload),
      ['db', 'rival'],
    )
  },

  async 'a copy that was given up is never used again, also after a restart'() {
    const [s, n1, , n3, n4] = await withDatabase()
    await s.finish(move(n1, n4))
    await runsOn(s, n4, n3)
    await s.restart(n3)
    await s.linked()
    await rejects(s.apply(n1, { ...db, name: 'second' }), /its volume "data" was moved to n4/)
    await s.finish(n1.berth.changes.apply([specOf({ ...db, name: 'second' })], { emptyVolumes: true }))
    await s.pass(20_000)
    deepEqual(s.starts('second'), [])
    match(await s.message(n1, 'second'), /"data" was moved to n4/)
  },

  async 'a volume is copied only once its last user has stopped'() {
    const [s, n1, , n3, n4] = await mesh('peer', 'peer', 'worker', 'worker')
    await s.deploy(n1, { ...db, command: ['stubborn'], stopGrace: '5s' })
    n4.volumes.copyMs = 8000
    await s.finish(move(n1, n4))
    await runsOn(s, n4, n3)
  },

  async 'a target starts nothing until the source has stored that it gave the volume up'() {
    const [s, n1, , n3, n4] = await withDatabase()
    s.onLogged = (_, { type }) => {
      if (type === 'volume.checked') n3.disk.latencyMs = 1500
      if (type === 'volume.released') n3.disk.latencyMs = 1
    }
    await s.finish(move(n1, n4))
    await runsOn(s, n4, n3)
  },

  async 'a move can be cancelled until the source has given the volume up, and not after'() {
    const [s, n1, n2, n3, n4] = await withDatabase()
    await moveUntil(s, n1, n4, n4, 'volume.checked')
    await s.finish(n1.berth.changes.apply([specOf({ ...db, name: 'late' })], { emptyVolumes: true }))
    await s.pass(60_000)
    deepEqual(s.starts('late'), [])
    await s.delete(n1, 'late')
    deepEqual([s.running('db'), await listed(s, n2)], [[], ['data n3 leaving', 'data n4 arriving']])
    match(await s.message(n1, 'db'), /is being moved from n3 to n4/)
    await rejects(s.finish(move(n2, n1)), /is being moved to n4/)
    await s.finish(cancel(n2))
    await s.until(() => s.running('db').length > 0, 'db runs again', 3000)
    deepEqual([await listed(s, n2), n4.volumes.staged.size], [['data n3 active'], 0])

    await moveUntil(s, n1, n4, n3, 'volume.released')
    await rejects(s.finish(cancel(n2)), /too late to cancel/)
    await s.pass(5000)
    deepEqual(s.running('db'), [])
    await s.finish(move(n2, n4))
    await runsOn(s, n4, n3)
  },

  async 'a move survives the loss of either host, once that is forgotten'() {
    for (const lost of ['source', 'target']) {
      const [s, n1, , n3, n4] = await withDatabase()
      await moveUntil(s, n1, n4, n3, 'volume.released')
      const gone = lost === 'source' ? n3 : n4
      gone.destroy()
      await s.pass(15_000)
      await rejects(s.finish(move(n1, n4)), /the move has stopped/)
      await rejects(s.finish(cancel(n1)))
      await s.forget(n1, gone)
      await s.pass(2000)
      if (lost === 'source') await rejects(s.finish(cancel(n1)), /n4 has the only copy/)
      await s.finish<unknown>(lost === 'source' ? move(n1, n4) : cancel(n1))
      await runsOn(s, lost === 'source' ? n4 : n3, n3)
    }
  },

  async 'a peer that has missed an update does not move the earlier spec'() {
    const [s, n1, n2, , n4] = await withDatabase()
    s.split([n1], [n2])
    await s.deploy(n1, { ...db, env: { REVISION: '2' } })
    await s.until(() => s.starts('db').length === 2)
    await s.pass(10_000)
    await rejects(s.finish(move(n2, n4, 'n3')), /db runs a later spec/)
    deepEqual(s.running('db'), ['n3'])
  },

  async 'two peers that finish one move on both sides of a split make one workload'() {
    const [s, n1, n2, n3, n4] = await withDatabase()
    await moveUntil(s, n1, n4, n4, 'volume.checked')
    const heal = s.split([n1], [n2])
    await s.finish(Promise.all([move(n1, n4), move(n2, n4)]))
    await s.pass(20_000)
    heal()
    await s.pass(20_000)
    await runsOn(s, n4, n3)
    deepEqual(s.starts('db'), ['n3', 'n4'])
  },

  async 'a move goes on after a crash or a cut of any party, at any step'() {
    const [s, n1, n2, n3, n4] = await withDatabase()
    const steps = ['frozen', 'reserved', 'checked', 'released', 'taken', 'done'].map((phase) => `volume.${phase}`)
    let [from, to] = [n3, n4]
    for (const type of [...steps, 'workload.deleted']) {
      for (const party of ['driver', 'source', 'target'] as const) {
        const victim = { driver: n1, source: from, target: to }[party]
        let mend: (() => void) | undefined
        s.onLogged = (_, entry) => {
          if (entry.type !== type) return
          s.onLogged = undefined
          s.scheduler.after(s.dice.between(0, 30), undefined, () => {
            const fault = s.dice.pick(['crash', 'power', 'cut'])
            if (fault === 'crash') victim.crash()
            if (fault === 'power') victim.powerOff()
            mend = fault === 'cut' ? s.split([victim]) : () => victim.start()
          })
        }
        move(n1, to).catch(() => undefined)
        await s.until(() => mend !== undefined, `${type} is logged`)
        await s.pass(6000)
        ok(s.exists(n2, 'db'), 'its spec is kept')
        mend?.()
        await s.linked()
        await s.pass(3000)
        await s.finish(move(n2, to))
        await runsOn(s, to, n3)
        ;[from, to] = [to, from]
      }
    }
    const active = (await listed(s, n1)).filter((line) => !line.endsWith(' moved'))
    deepEqual(active, [`data ${from.name} active`])
  },
}
