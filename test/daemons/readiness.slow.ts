import { chmodSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { beforeAll, beforeEach, expect, test } from 'vitest'
import { readText } from '../../src/system/files.ts'
import { sharedCluster, type TestNode } from '../support/cluster.ts'
import { openFolder, operatorAt } from '../support/operator.ts'

const cluster = sharedCluster()
let owner: TestNode
let strict: TestNode
let lenient: TestNode
let dir: string
const { reaches, removes } = operatorAt(cluster, () => owner)

/** A hook notes its start and end, waits while the file `hold-STEP` exists, and fails if `fail-STEP` does. */
const hook = (step: string) =>
  `cd ${dir}; echo "${step} $BERTH_WORKLOAD" >>story; while [ -e hold-${step} ]; do sleep 0.05; done; ` +
  `echo "${step} done" >>story; [ ! -e fail-${step} ] || ! echo "relay stuck" >&2`
const put = (file: string) => writeFileSync(join(dir, file), '')
const take = (file: string) => rmSync(join(dir, file))
const story = () => (readText(join(dir, 'story')) ?? '').split('\n').slice(0, -1)
const visit = (name: string) => [`before ${name}`, 'before done', `run ${name}`, `after ${name}`, 'after done']
const job = (name: string, node = strict, by = owner) =>
  by.apply({ name, kind: 'job', nodes: [node.name], command: `echo "run ${name}" >>${dir}/story` })
/** The node is asked first: the owner has only its last heartbeat, which may be from before the last test's hook. */
async function isReady(node: TestNode) {
  for (const viewer of [node, owner]) await cluster.until(async () => (await viewer.sees(node))?.ready)
}
const isNotReady = (reason: string) =>
  cluster.eventually(async () =>
    expect(await owner.sees(strict)).toMatchObject({
      online: true,
      ready: false,
      reason: expect.stringContaining(reason),
    }),
  )

beforeAll(async () => {
  dir = openFolder(cluster, 'hooks')
  owner = await cluster.add('owner')
  const add = (name: string, beforePlace: object, afterUnload: object) => {
    const hooks = {
      beforePlace: { command: hook('before'), ...beforePlace },
      afterUnload: { command: hook('after'), ...afterUnload },
    }
    return cluster.add(name, { role: 'worker', config: { hooks } })
  }
  ;[strict, lenient] = await Promise.all([
    add('strict', { onFailure: 'refuse' }, { onFailure: 'halt' }),
    add('lenient', { onFailure: 'warn', timeout: '1s' }, { onFailure: 'warn' }),
  ])
})

beforeEach(async () => {
  await Promise.all([isReady(strict), isReady(lenient)])
  writeFileSync(join(dir, 'story'), '')
  chmodSync(join(dir, 'story'), 0o666)
})

test('a node is online and not ready while a hook runs, says why, and takes the next job only afterwards', async () => {
  put('hold-before')
  put('hold-after')
  await job('first')
  await isNotReady('beforePlace is running for first')
  await job('second')
  await reaches('second', 'Ready', { status: 'False', reason: 'NotReady' })
  await reaches('second', 'Progressing')
  await owner.api('POST', '/v1/workloads/second/changes', { do: 'suspend' })
  take('hold-before')
  await isNotReady('afterUnload is running for first')
  expect(await owner.ok('nodes')).toMatch(/strict +worker +not-ready .* afterUnload is running for first/)

  // The hook outlives the daemon, and is not run again.
  await owner.api('POST', '/v1/workloads/second/changes', { do: 'resume' })
  await strict.restart()
  await isNotReady('afterUnload is running for first')
  take('hold-after')
  await cluster.eventually(() => expect(story()).toEqual([...visit('first'), ...visit('second')]))
})

test('with halt, a failed hook keeps the node from work, with no ready moment, until `node ready`', async () => {
  put('hold-after')
  put('fail-after')
  await job('dirty')
  await isNotReady('afterUnload is running for dirty')
  await job('waiting')
  take('hold-after')
  const reason = 'halted: afterUnload for dirty exited with code 1. To take work again: berth node ready strict'
  await isNotReady(reason)
  expect(strict.diagnostics()).toContain('"output":"relay stuck"')
  take('fail-after')
  await strict.restart()
  await isNotReady(reason)
  await reaches('waiting', 'Ready', { reason: 'NotReady', message: expect.stringContaining(reason) })
  // One report of readiness would have drawn a decision at once.
  expect(await owner.decisions('waiting')).toEqual([])
  await owner.ok('node', 'ready', 'strict')
  await cluster.eventually(() => expect(story()).toEqual([...visit('dirty'), ...visit('waiting')]))
})

test('with refuse, a failed hook turns the job down, is cleaned up after, and costs no try', async () => {
  put('fail-before')
  put('hold-after')
  await job('refused')
  await cluster.eventually(async () =>
    expect(await owner.decisions('refused')).toMatchObject([
      { state: 'refused', reason: 'HookFailed: beforePlace for refused exited with code 1' },
    ]),
  )
  take('fail-before')
  take('hold-after')
  await reaches('refused', 'Complete')
  await cluster.eventually(() => expect(story()).toEqual([...visit('refused').toSpliced(2, 1), ...visit('refused')]))
})

test('with warn, a hook that fails or runs past its time-out is logged, and the work goes on', async () => {
  put('hold-before')
  put('fail-after')
  await job('anyway', lenient)
  await reaches('anyway', 'Complete')
  await cluster.eventually(async () =>
    expect((await lenient.log('anyway')).filter(({ type }) => type === 'hook.finished')).toMatchObject([
      { hook: 'beforePlace', reason: 'TimedOut', action: 'warn' },
      { hook: 'afterUnload', exitCode: 1, action: 'warn' },
    ]),
  )
  take('hold-before')
  take('fail-after')
  expect(story()).toEqual(visit('anyway').toSpliced(1, 1))
})

test('deleting a workload stops its beforePlace, and afterUnload follows', async () => {
  put('hold-before')
  await job('dropped')
  await cluster.until(() => story().length > 0)
  await removes('dropped')
  await cluster.eventually(() => expect(story()).toEqual(['before dropped', 'after dropped', 'after done']))
  take('hold-before')
})

test('of two placements that race one report of readiness, the host refuses the later', async () => {
  const rival = await cluster.add('rival')
  await cluster.linked(rival, strict)
  put('hold-before')
  strict.freeze()
  await Promise.all([job('mine'), job('theirs', strict, rival)])
  await cluster.until(
    async () => (await owner.decisions()).filter(({ workload }) => /mine|theirs/.test(workload)).length === 2,
  )
  strict.thaw()
  await cluster.until(async () =>
    (await owner.decisions()).some(
      ({ workload, reason }) => /mine|theirs/.test(workload) && reason?.startsWith('NotReady'),
    ),
  )
  take('hold-before')
  await reaches('mine', 'Complete')
  await reaches('theirs', 'Complete')
})
