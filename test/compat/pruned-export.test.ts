import { spawnSync } from 'node:child_process'
import { cpSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { beforeAll, describe, expect, test } from 'vitest'
import { prunedRosterFormat, rosterFormat } from '../../src/audit/bundle.ts'
import { leafOf } from '../../src/audit/entry.ts'
import { formatStart } from '../../src/audit/log-start.ts'
import { testCluster } from '../support/cluster.ts'
import { buildMs, oldRelease } from './release.ts'

describe.skipIf(oldRelease.isMissing)("release 0.1's verifier (needs the git history)", () => {
  beforeAll(() => oldRelease.build(), buildMs)

  test('refuses a pruned log, whichever format the roster names', () => {
    const dir = join(testCluster().dir, 'export')
    cpSync(join(import.meta.dirname, '../fixtures/v1/export'), dir, { recursive: true })
    const edit = (path: string, change: (text: string) => string) =>
      writeFileSync(join(dir, path), change(readFileSync(join(dir, path), 'utf8')))
    const verify = () => spawnSync(process.execPath, [oldRelease.program, 'audit', 'verify', dir], { encoding: 'utf8' })
    edit('n1/events.jsonl', (text) => {
      const [first, ...rest] = text.split('\n')
      writeFileSync(join(dir, 'n1/start'), formatStart({ first: 1, hashes: [leafOf(Buffer.from(first))] }))
      return rest.join('\n')
    })
    expect(verify()).toMatchObject({ status: 1, stdout: expect.stringContaining('n1: entry 0 is missing') })
    edit('_roster', (text) => text.replace(rosterFormat, prunedRosterFormat))
    expect(verify()).toMatchObject({ status: 1, stdout: expect.stringContaining('Upgrade Berth') })
  })
})
