import { afterEach, beforeAll, expect, test } from 'vitest'
import { sharedCluster, type TestNode } from '../support/cluster.ts'
import type { Spec } from '../support/node.ts'

const cluster = sharedCluster()
let n1: TestNode
let n2: TestNode
beforeAll(async () => {
  n1 = await cluster.add('n1')
  n2 = await cluster.add('n2')
})
afterEach(() => cluster.restore(n1, n2))

const saying = (status: number, text: string) => ({ status, stderr: expect.stringContaining(text) })

async function start(spec: Spec, owner = n1) {
  await owner.apply({ command: ['sleep', '600'], ...spec })
  await cluster.until(async () => (await owner.instances(spec.name))[0]?.state === 'running')
}

/** Resolves once the change is stored, and the command has begun to wait. */
async function beginWaiting(name: string) {
  const running = n1.begin(['suspend', name, '--wait'])
  await cluster.until(() => running.output.stdout.includes(`${name} suspended`))
  return running
}

test('--wait ends only once an instance that ignores SIGTERM is gone', async () => {
  await start({ name: 'slow', command: 'trap "" TERM; echo up; exec sleep 600', stopGrace: '2s' })
  await cluster.until(async () => (await n1.ok('logs', 'slow')).includes('up'))
  expect(await n1.ok('suspend', 'slow', '--wait')).toMatch(/^slow suspended: generation 2.*\nslow has stopped\n$/)
  expect(cluster.copies('slow')).toEqual([])
  expect(await n1.json('suspend', 'slow', '--wait')).toMatchObject({ action: 'unchanged', generation: 2 })
})

test('it waits for a silent node only if that may have a copy, or may have started one', async () => {
  await start({ name: 'there', nodes: ['n2'] })
  await start({ name: 'pinned', nodes: ['n1'] })
  await start({ name: 'waits', selector: 'name=n1' })
  await start({ name: 'moves', selector: 'name=n1', onLost: 'replace' })
  await n2.stop()
  await cluster.until(async () => !(await n1.sees(n2))?.online)
  expect(await n1.cli('suspend', 'there', '--timeout', '0s')).toMatchObject(
    saying(3, 'slot 0 on n2 may still be running. There is no answer from n2'),
  )
  const moves = await beginWaiting('moves')
  await Promise.all(['pinned', 'waits'].map((name) => n1.ok('suspend', name, '--wait')))
  await cluster.until(() => moves.output.stderr.includes('a copy may have been started by the offline peer n2'))

  const waiting = n1.cli('suspend', 'there', '--wait')
  expect(cluster.copies('there')).toEqual(['n2'])
  await n2.start()
  expect([(await waiting).status, (await moves.done).status]).toEqual([0, 0])
  expect(cluster.copies('there')).toEqual([])
})

test('it waits for an owner that is away, although no peer that answers knows of a copy', async () => {
  await start({ name: 'owned', nodes: ['n2'] }, n2)
  await cluster.until(() => n1.workload('owned'))
  await n2.stop()
  expect(await n1.cli('suspend', 'owned', '--timeout', '0s')).toMatchObject(saying(3, 'n2'))
  expect(cluster.copies('owned')).toEqual(['n2'])
})

test('it waits for a job that runs, and fails if that is resumed or deleted meanwhile', async () => {
  await start({ name: 'job', kind: 'job' })
  const resumed = await beginWaiting('job')
  await n1.ok('resume', 'job')
  expect(await resumed.done).toMatchObject(saying(1, 'job was resumed meanwhile'))

  const deleted = await beginWaiting('job')
  await n1.delete('job')
  expect(await deleted.done).toMatchObject(saying(1, 'job was deleted meanwhile'))
})

test('a job that ends while it is suspended has stopped', async () => {
  await start({ name: 'ending', kind: 'job' })
  const waiting = await beginWaiting('ending')
  await n1.ok('cancel', 'ending')
  expect(await waiting.done).toMatchObject({ status: 0, stdout: expect.stringContaining('ending has stopped') })
})
