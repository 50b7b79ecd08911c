import { test } from 'vitest'
import { runUnderQuota } from './quota-runs.ts'
import { Stage } from './stage.ts'

test('a team that acts at random never passes its quota', () => runUnderQuota(new Stage(1), false))

test('after random faults the peers count what runs, and nothing waits in vain', () =>
  runUnderQuota(new Stage(1), true))
