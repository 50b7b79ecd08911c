import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { Readable } from 'node:stream'
import { beforeAll, expect, test } from 'vitest'
import { sharedCluster, type TestNode } from '../support/cluster.ts'

const cluster = sharedCluster()
let n1: TestNode
beforeAll(async () => {
  n1 = await cluster.add('n1', { config: { devices: { gpu: [{ id: 'g0' }] } } })
})

test('run takes devices, replicas, a priority and secrets', async () => {
  await n1.client.call('PUT /v1/secrets/:name', { params: { name: 'hf-token' }, bytes: Readable.from('x') })
  const flags = '--name flags --resource gpu=1 --replicas 2 --priority -5 --secret hf-token --secret B=hf-token'
  const output = await n1.ok('run', ...flags.split(' '), '--', 'sh', '-c', 'echo $CUDA_VISIBLE_DEVICES $HF_TOKEN $B')
  expect(output.trim().split('\n').sort()).toEqual(['[0] g0 x x', '[1] g0 x x'])
  expect((await n1.workload('flags'))?.spec.priority).toBe(-5)
  expect(await n1.cli('run', '--replicas', '0', '--', 'true')).toMatchObject({ status: 2 })
})

test('a sweep that ends early exits with the code of its failure, and is copied as far as it ran', async () => {
  const text = 'name: s\nkind: job\ncommand: echo $v >out; test $v = 3.10 || exit 7\nparallel: 1\nmaxFailures: 0\n'
  const ran = await n1.cli('run', '-f', cluster.file('s.yaml', `${text}matrix: { v: [3.10, 3.1, 4] }\n`))
  expect([ran.status, ran.stderr]).toEqual([7, expect.stringContaining('ended early, since "maxFailures" is 0')])
  expect(await n1.condition('s', 'Finished')).toMatchObject({ status: 'True', reason: 'TooManyFailures' })
  const dest = join(cluster.dir, 'results')
  expect(await n1.ok('cp', 's:.', dest, '--all')).toBe('2 of 3 slots copied, 1 cancelled with nothing to copy\n')
  expect(readFileSync(join(dest, 'v=3.10/out'), 'utf8')).toBe('3.10\n')
})
