import { beforeAll, describe, expect, test } from 'vitest'
import { sharedCluster, type TestNode } from '../support/cluster.ts'
import { Hardware, lacksCompiler } from '../support/hardware.ts'

const hourMs = 3_600_000

describe.skipIf(lacksCompiler)('wall clocks that are wrong (needs gcc)', () => {
  const cluster = sharedCluster()
  const clocks: Hardware[] = []

  // The founder and the last to join start in 1970.
  beforeAll(async () => {
    for (const [at, wallMs] of [0, Date.now() + 5 * hourMs, 0].entries()) {
      const clock = new Hardware(cluster.dir, `n${at}`)
      clock.setClock(wallMs)
      clocks.push(clock)
      await cluster.add(`n${at}`, { env: clock.env })
    }
    await cluster.linked(cluster.nodes[1], cluster.nodes[2])
  })

  const lastYear = async (node: TestNode) => new Date((await node.log()).at(-1)?.time as string).getUTCFullYear()

  test('affect no invite, message, lease or time-out, when they start at 1970 and when they step', async () => {
    const [n0, n1, n2] = cluster.nodes
    const [fenced, patient] = [cluster.tally(), cluster.tally()]
    await n0.apply({ name: 'fenced', command: fenced.command(), nodes: ['n2'], onLost: 'fence', lostAfter: '1m' })
    await n1.apply({ name: 'patient', kind: 'job', command: patient.gated(), nodes: ['n0'], timeout: '10m' })
    await cluster.until(() => fenced.starts().length + patient.starts().length === 2)
    const invite = await n0.invite('worker', { ttl: '10m' })
    expect([await lastYear(n0), await lastYear(n2)]).toEqual([1970, 1970])

    const steps = [
      [Date.now(), Date.now() - 5 * hourMs, Date.now() + 30 * hourMs],
      [Date.now() + 7 * hourMs, 0, 0],
    ]
    for (const [round, wallsMs] of steps.entries()) {
      for (const [at, wallMs] of wallsMs.entries()) clocks[at].setClock(wallMs)
      // It is placed, timed out and reported across the step.
      const name = `late-${round}`
      await n1.apply({ name, kind: 'job', command: 'sleep 600', replicas: 3, timeout: '1s' })
      await cluster.eventually(async () =>
        expect((await n0.instances(name)).map(({ reason }) => reason)).toEqual(Array(3).fill('TimedOut')),
      )
    }
    expect([await lastYear(n1), (await lastYear(n0)) > 2000]).toEqual([1970, true])

    await cluster.add('joiner', { invite })
    patient.open()
    await cluster.until(async () => (await n2.condition('patient', 'Complete'))?.status === 'True')
    expect([fenced.nodes(), cluster.copies('fenced'), patient.nodes()]).toEqual([['n2'], ['n2'], ['n0']])
    expect((await n2.workloads()).map(({ epoch }) => epoch)).toEqual([1, 1, 1, 1])
    const exported = `${cluster.dir}/export`
    await n1.ok('audit', 'export', exported)
    expect(await n1.ok('audit', 'verify', exported)).toContain('OK')
  })
})
