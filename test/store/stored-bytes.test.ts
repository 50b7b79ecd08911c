import { expect, test } from 'vitest'
import { mesh } from '../sim/stage.ts'

test('a finished job that is pruned gives its storage back to the quota', async () => {
  const [stage, n1] = await mesh({ role: 'peer', nodeFile: { retain: { jobs: '30s' } } })
  const job = (name: string) => ({ name, kind: 'job', command: ['exit', '0', '10'], env: { TEXT: 'x'.repeat(6000) } })
  const used = async () => (await stage.finish(n1.berth.quotaRequests.list()))[0].used.storage
  await stage.finish(n1.berth.quotaRequests.set('a-', { storage: '10KB' }, {}))
  await stage.apply(n1, job('a-one'))
  await expect(stage.apply(n1, job('a-two'))).rejects.toThrow('of storage')
  await stage.logs(n1, 'workload.pruned', 'a-one')
  expect(await used()).toBe(0)
  expect((await stage.apply(n1, job('a-two'))).action).toBe('created')
})
