import { existsSync } from 'node:fs'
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
