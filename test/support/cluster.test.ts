import { appendFileSync, existsSync } from 'node:fs'
import { expect, onTestFinished, test } from 'vitest'
import { type Identity, identify, isAlive } from '../../src/supervisor/processes.ts'
import { Cluster } from './cluster.ts'

test('a cluster sees a second copy, reports a logged error, and leaves nothing, even what is frozen', async () => {
  const cluster = new Cluster()
  onTestFinished(() => cluster.close())
  const n1 = await cluster.add('n1')
  const tally = cluster.tally()
  // Two workloads that share a tally look like two copies of one slot.
  for (const name of ['one', 'two']) await n1.apply({ name, command: tally.command('trap "" TERM; sleep 600 & wait') })
  await cluster.eventually(() => expect(tally.nodes()).toEqual(['n1', 'n1']))
  expect(tally.overlaps()).toHaveLength(1)
  expect(cluster.copies('one')).toEqual(['n1'])
  expect(await n1.json('ps')).toHaveLength(2)

  const started = [identify(n1.pid as number), n1.supervisor(), ...n1.processes()] as Identity[]
  expect(started.filter(isAlive)).toHaveLength(4)
  n1.freeze()
  await n1.signalSupervisor('SIGSTOP')
  appendFileSync(`${n1.dir}.log`, '{"level":"error","msg":"a bug"}\n')
  await expect(cluster.close()).rejects.toThrow('errors in the diagnostics')
  expect(started.filter(isAlive)).toEqual([])
  expect(existsSync(cluster.dir)).toBe(false)
})
