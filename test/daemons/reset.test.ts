import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import type { Finding } from '../../src/cli/doctor/finding.ts'
import type { Reset } from '../../src/cli/node/reset.ts'
import { testCluster } from '../support/cluster.ts'

test('a reset stops what a folder runs, keeps its volume and its log, and lets it start under a new key', async () => {
  const cluster = testCluster()
  const tally = cluster.tally()
  const n1 = await cluster.add('n1', { config: { hooks: { afterUnload: { command: `echo >>${tally.dir}/hooks` } } } })
  const command = tally.command(
    'echo row >>$BERTH_VOLUME_ROWS/table; trap "echo saved >>$BERTH_VOLUME_ROWS/table; exit" TERM; sleep 600 & wait',
  )
  await n1.apply({ name: 'db', command, volumes: { rows: '/data' }, nodes: ['n1'] })
  const table = () => readFileSync(join(n1.dir, 'volumes/rows/table'), 'utf8')
  await cluster.until(table)
  const oldId = await n1.id()

  const refusal = async (...flags: string[]) => (await n1.cli('node', 'reset', ...flags)).stderr
  expect(await refusal('--yes')).toContain('the daemon is running')
  await n1.stop()
  const config = ['--config', `${n1.dir}.json`]
  expect(await refusal('--yes')).toContain('--config')
  expect(await refusal(...config)).toContain('Add --yes')
  const warnings = async () => {
    const findings: Finding[] = JSON.parse(
      (await n1.cli('doctor', '--json', '--dir', `${n1.dir}-new`, ...config)).stdout,
    )
    return findings.filter(({ check, message }) => check === 'supervisors' && message.endsWith(n1.dir))
  }
  expect(await warnings()).toMatchObject([{ status: 'warn', remedy: expect.stringContaining(`reset --dir ${n1.dir}`) }])

  const { node, stopped, volumes, audit = '' } = await n1.json<Reset>('node', 'reset', '--yes', ...config)
  expect([n1.processes(), n1.supervisor(), await warnings()]).toEqual([[], undefined, []])
  expect([node?.id, stopped, volumes]).toMatchObject([oldId, [{ workload: 'db' }], ['rows']])
  expect([table(), readFileSync(`${tally.dir}/hooks`, 'utf8')]).toEqual(['row\nsaved\n', '\n'])
  await n1.ok('audit', 'verify', audit)
  const lines = readFileSync(join(audit, 'n1/events.jsonl'), 'utf8').trim().split('\n')
  expect(lines.slice(-4).map((line) => JSON.parse(line).type)).toEqual([
    'unload.accepted',
    'instance.exited',
    'hook.finished',
    'node.reset',
  ])

  await n1.start()
  expect(await n1.id()).not.toBe(oldId)
  expect([await n1.workloads(), tally.starts().length]).toEqual([[], 1])
})
