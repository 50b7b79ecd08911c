import { expect, test } from 'vitest'
import { outcomeOfExit } from '../../src/cli/run-all/result.ts'

test.for([
  [{ reason: 'Exited', code: 0 }, 'succeeded'],
  [{ reason: 'Exited', code: 1 }, 'failed'],
  [{ reason: 'Stopped' }, 'cancelled'],
  [{ reason: 'NeverStarted' }, 'skipped'],
  [{ reason: 'Unknown', interrupted: true }, 'unknown'],
] as const)('run --all gives %o as %s', ([exit, result]) => {
  expect(outcomeOfExit(exit).result).toBe(result)
})
