import { expect, test } from 'vitest'
import { mesh, worker } from './stage.ts'

const job = { kind: 'job', command: ['exit', '0', '100'], selector: 'name!=n1' }
const host = worker({ capacity: { memory: '4Gi' } })
/** Age counts in whole milliseconds, and jobs of one age go in the order of their random ids. */
const ageStepMs = 1

test('room for several goes to all of a line that comes first, before any job that comes later', async () => {
  const [stage, n1] = await mesh('peer', host)
  await stage.deploy(n1, { name: 'plug', selector: 'name!=n1', resources: { memory: '4Gi' } })
  await stage.apply(n1, { ...job, name: 'late', resources: { memory: '512Mi' } })
  const early = ['a', 'b', 'c', 'd']
  for (const name of early) {
    await stage.apply(n1, { ...job, name, priority: 1, resources: { memory: '1Gi' } })
    await stage.pass(ageStepMs)
  }
  await stage.pass(3000)
  await stage.delete(n1, 'plug')
  await stage.until(() => stage.starts('late').length > 0)
  expect(stage.entries(n1, 'decision.made').map(({ workload }) => workload)).toEqual(['plug', ...early, 'late'])
})

test('a large job is not overtaken while it is rate-limited', async () => {
  const [stage, n1] = await mesh('peer', host, host, host)
  await stage.apply(n1, { ...job, name: 'large', replicas: 200, resources: { memory: '1Gi' } })
  await stage.apply(n1, { ...job, name: 'small', resources: { memory: '512Mi' } })
  await stage.until(() => stage.starts('small').length > 0)
  expect(stage.entries(n1, 'decision.made').findIndex(({ workload }) => workload === 'small')).toBe(200)
})

test('nor is one that was not yet waiting when the rate limit held it back', async () => {
  const [stage, n1] = await mesh('peer', host)
  await stage.deploy(n1, { name: 'plug', selector: 'name!=n1', resources: { memory: '4Gi' } })
  await stage.apply(n1, { ...job, name: 'large', replicas: 9000, resources: { memory: '4Gi' } })
  await stage.change(n1, 'large', 'suspend')
  await stage.delete(n1, 'plug')
  await stage.pass(5000)
  await stage.change(n1, 'large', { do: 'scale', replicas: 10_000 })
  await stage.change(n1, 'large', 'resume')
  await stage.apply(n1, { ...job, name: 'small', resources: { memory: '1Gi' } })
  expect(stage.entries(n1, 'decision.made').map(({ workload }) => workload)).toEqual(['plug', 'large'])
})

test('a job that its only node has refused does not hold up its line', async () => {
  const [stage, n1] = await mesh('peer', host)
  await stage.deploy(n1, { name: 'plug', selector: 'name!=n1', resources: { memory: '4Gi' } })
  const alike = { ...job, resources: { memory: '4Gi' } }
  await stage.apply(n1, { ...alike, name: 'broken', image: 'missing' })
  await stage.pass(ageStepMs)
  await stage.apply(n1, { ...alike, name: 'sound', image: 'present' })
  await stage.delete(n1, 'plug')
  await stage.until(() => stage.starts('sound').length > 0, 'the second starts', 2000)
  expect(stage.states(n1, 'broken')).toContain('refused')
})

test('the status of a workload far back in its line is brought up to date when it is read', async () => {
  const [stage, n1] = await mesh('peer', host)
  const service = { selector: 'name!=n1', resources: { memory: '4Gi' } }
  const plug = (name: string) => stage.deploy(n1, { ...service, name, resources: { memory: '1Gi' } })
  await plug('one')
  for (const name of ['a', 'b', 'c']) await stage.apply(n1, { ...service, name })
  expect(await stage.message(n1, 'c')).toContain('3Gi memory free')
  await plug('two')
  expect(await stage.message(n1, 'c')).toContain('2Gi memory free')
})
