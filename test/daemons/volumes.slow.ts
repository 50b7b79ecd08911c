import { existsSync, mkdirSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { deleteVolume, listVolumes } from '../../src/wire/streams.ts'
import { testCluster } from '../support/cluster.ts'
import { addInsider } from '../support/insider.ts'

test('volumes are listed across the mesh, and deleted only when unused, by those who may, on the node that is meant', async () => {
  const cluster = testCluster()
  const peer = await cluster.add('peer')
  const [worker, client, scoped] = await Promise.all([
    cluster.add('worker', { role: 'worker' }),
    cluster.add('client', { role: 'client' }),
    addInsider(cluster, 'scoped', { role: 'client', scope: 'a-' }),
  ])
  const volumes = { data: '/data' }
  await peer.apply({ name: 'db', kind: 'system', volumes, command: 'touch $BERTH_VOLUME_DATA/rows; exec sleep 600' })
  const rows = [peer, worker].map(({ dir }) => join(dir, 'volumes/data/rows'))
  await cluster.until(() => rows.every(existsSync))
  expect(await client.json('volume', 'list')).toMatchObject([
    { name: 'data', node: 'peer', usedBy: ['db'] },
    { name: 'data', node: 'worker', usedBy: ['db'] },
  ])
  const refusal = async (...args: string[]) => (await client.cli('volume', 'delete', ...args)).stderr
  expect(await refusal('data', '--node', 'worker')).toContain('is in use by db')

  await peer.ok('delete', 'db', '--wait')
  const id = await peer.id()
  await expect(scoped.mesh.caller.call(id, listVolumes, {})).rejects.toMatchObject({ code: 'forbidden' })
  await expect(scoped.mesh.caller.call(id, deleteVolume, { name: 'data' })).rejects.toMatchObject({ code: 'forbidden' })
  await scoped.daemon.stop()
  expect((await worker.cli('volume', 'list')).stderr).toContain('only a peer or a client with no scope')
  expect(await refusal('data')).toContain('peer, worker each have a volume "data"')
  expect(await refusal('date')).toContain('there is no volume "date"')
  expect(rows.map(existsSync)).toEqual([true, true])

  expect(await client.ok('volume', 'delete', 'data', '--node', 'worker')).toBe('data on worker deleted\n')
  expect(rows.map(existsSync)).toEqual([true, false])
  expect((await worker.log()).filter(({ type }) => type === 'volume.deleted')).toMatchObject([
    { volume: 'data', actor: { node: 'client', user: expect.any(String) } },
  ])

  await worker.stop()
  await cluster.until(async () => !(await peer.sees(worker))?.online && !(await client.sees(worker))?.online)
  expect((await client.cli('volume', 'list')).stderr).toContain('worker did not answer')
  expect(await refusal('data')).toContain('worker did not answer, and may have a volume "data"')
})

test('a workload that is made again on another node does not leave its data behind unasked', async () => {
  const cluster = testCluster()
  const peer = await cluster.add('peer')
  const worker = await cluster.add('worker', { role: 'worker' })
  const job = (name: string, node: string, volume = name) => ({
    name,
    kind: 'job',
    nodes: [node],
    volumes: { [volume]: '/data' },
    command: 'echo ran',
  })
  const finished = (name: string) =>
    cluster.until(async () => (await peer.condition(name, 'Complete'))?.status === 'True')
  const names = ['db', 'wiped', 'meant', 'copied']
  await peer.api(
    'POST',
    '/v1/workloads',
    [...names, 'kept'].map((name) => job(name, 'worker')),
  )
  for (const name of [...names, 'kept']) await finished(name)
  for (const name of names) await peer.delete(name)
  await cluster.until(async () => (await peer.workloads()).length === 1)

  const file = (name: string) => cluster.file(`${name}.json`, JSON.stringify(job(name, 'peer')))
  const refusal = 'db would start on peer with an empty volume "db": its data is on worker'
  expect(await peer.cli('apply', '-f', file('db'))).toMatchObject({
    status: 1,
    stderr: expect.stringContaining(refusal),
  })
  await expect(peer.api('PUT', '/v1/workloads/db?dryRun=true', job('db', 'peer'))).rejects.toThrow(refusal)
  await expect(peer.api('POST', '/v1/workloads', [job('new', 'peer'), job('db', 'peer')])).rejects.toThrow(refusal)
  expect(await peer.workloads()).toHaveLength(1)
  // It joins after the deletion, and so never sees the spec.
  const late = await cluster.add('late', { role: 'client' })
  await expect(late.apply(job('db', 'peer'))).rejects.toThrow(refusal)
  await late.stop()

  await peer.ok('apply', '-f', file('meant'), '--empty-volumes')
  await peer.api('DELETE', '/v1/volumes/wiped')
  expect((await peer.apply(job('wiped', 'peer'))).warnings).toEqual([])
  expect((await peer.apply(job('renamed', 'peer', 'kept'))).warnings).toEqual([
    expect.stringContaining('An unused one of that name is on worker'),
  ])

  await peer.apply({ ...job('cache', 'peer', 'shared'), kind: 'service', command: 'sleep 600' })
  // Its volume exists only once it has started.
  await cluster.until(async () => (await peer.condition('cache', 'Ready'))?.status === 'True')
  await peer.apply(job('sharer', 'worker', 'shared'))
  await finished('sharer')
  await peer.delete('sharer')
  await cluster.until(async () => !(await peer.workload('sharer')))
  await expect(peer.apply(job('sharer', 'peer', 'shared'))).rejects.toThrow(
    'the volume "shared" of cache: its data is on worker',
  )

  await worker.stop()
  await cluster.until(async () => !(await peer.sees(worker))?.online)
  await expect(peer.apply(job('db', 'peer'))).rejects.toThrow('may be on worker, which did not answer')
  await peer.apply(job('unrelated', 'peer'))
  await peer.api('POST', '/v1/nodes/worker/forget')
  await expect(peer.apply(job('db', 'peer'))).rejects.toThrow('it last ran on worker, which was forgotten')
  mkdirSync(join(peer.dir, 'volumes/copied'), { recursive: true })
  await peer.apply(job('copied', 'peer'))

  // What else was on the forgotten node.
  const remark = 'berth: slot 0: its output was on worker, which has been forgotten\n'
  for (const flags of [[], ['-f']]) {
    expect(await peer.cli('logs', 'kept', ...flags)).toMatchObject({ status: 0, stdout: '', stderr: remark })
  }
  await expect(peer.api('GET', '/v1/workloads/kept/files')).rejects.toThrow('were on worker, which has been forgotten')
  expect(await peer.api('GET', '/v1/volumes')).toMatchObject({ silent: [] })
  await expect(peer.api('DELETE', '/v1/volumes/db?node=worker')).rejects.toThrow('It has been forgotten')
  await expect(peer.api('GET', '/v1/workloads/kpet/logs')).rejects.toThrow('no workload "kpet". Did you mean "kept"?')
})
