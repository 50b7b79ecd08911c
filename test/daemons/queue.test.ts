import { expect, test } from 'vitest'
import { sharedCluster } from '../support/cluster.ts'

const cluster = sharedCluster()

test("an urgent run says its place, is listed on another peer, and goes before that peer's job", async () => {
  const n1 = await cluster.add('n1')
  const n2 = await cluster.add('n2')
  const alone = { nodes: ['n1'], exclusive: true }
  await n1.apply({ ...alone, name: 'plug', command: 'exec sleep 600' })
  await cluster.until(() => cluster.copies('plug').length === 1)
  await n1.apply({ ...alone, name: 'ordinary', kind: 'job', command: 'exec sleep 600' })
  await n1.apply({ name: 'nowhere', kind: 'job', command: 'true', selector: 'gpu=none' })
  const urgent = { ...alone, name: 'urgent', kind: 'job', command: 'echo ran', priority: 1000 }
  const run = n2.begin(['run', '-f', cluster.file('urgent.yaml', JSON.stringify(urgent)), '--name', 'urgent'])
  await cluster.until(() => run.output.stderr.includes('urgent is number 1 in the queue'))
  expect((await n1.ok('queue')).split('\n').slice(0, -1)).toEqual([
    expect.stringMatching(/^PLACE +NAME +SLOTS +PRIORITY +BY +USE +AGE +WAITS FOR$/),
    expect.stringMatching(/^1 +urgent +1 +1000 +\S*n2 +0 +\S+ +room \(n1: an exclusive instance has it\)$/),
    expect.stringMatching(/^2 +ordinary +1 +0 +\S*n1 /),
    expect.stringMatching(/^- +nowhere .* its labels do not meet gpu=none/),
  ])
  await expect(n1.client.call('GET /v1/queue', { query: { limit: 1001 } })).rejects.toMatchObject({ code: 'invalid' })

  await n1.delete('plug')
  expect(await run.done).toMatchObject({ status: 0, stdout: 'ran\n' })
  await cluster.until(() => cluster.copies('ordinary').length === 1)
  expect(await n2.client.call('GET /v1/queue')).toMatchObject({ jobs: [{ name: 'nowhere', place: null }], places: 0 })
})
