import { expect, test } from 'vitest'
import { type CopyParts, copyFromHost } from '../../src/dataplane/copy/client.ts'
import { type LogsParts, openLogs } from '../../src/dataplane/output/logs.ts'
import { VolumeMover } from '../../src/requests/volumes/move.ts'
import { mesh } from './stage.ts'

test('logs and cp say that a job ran before it was moved, also once it is back or its first owner is gone', async () => {
  const [s, n1, n2, n3, n4] = await mesh('peer', 'peer', 'worker', 'worker')
  const name = 'migrate'
  await s.apply(n1, { name, kind: 'job', nodes: ['n3'], volumes: { data: '/data' }, command: ['exit', '0', '10'] })
  await s.pass(3000)
  const parts = { ...n2.berth.mesh, ...n2.berth }
  const { signal } = new AbortController()
  const logs = async () => {
    for await (const event of await openLogs(parts as unknown as LogsParts, { name, follow: false }, signal))
      if (event.type === 'error') throw event
  }
  const copy = () => copyFromHost(parts as unknown as CopyParts, { name, path: 'out' }, signal)
  const refusal = { code: 'collected', message: expect.stringContaining('migrate ran on n3 before it was moved') }
  for (const [to, thenOff] of [[n4], [n3], [n4, n1]]) {
    await s.finish(new VolumeMover(parts, 'alice').move({ name: 'data', to: to.name }))
    thenOff?.crash()
    await s.pass(10_000)
    await expect(s.finish(logs())).rejects.toMatchObject(refusal)
    await expect(s.finish(copy())).rejects.toMatchObject(refusal)
  }
})
