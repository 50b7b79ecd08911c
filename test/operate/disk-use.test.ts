import { expect, test } from 'vitest'
import { checkDiskUse } from '../../src/cli/doctor/disk-use.ts'

const [MiB, hourMs] = [2 ** 20, 3_600_000]
const parts = [
  { part: 'log', bytes: MiB },
  { part: 'output', bytes: 0 },
  { part: 'volumes', bytes: 3 * MiB, atLeast: true },
] as const

test.for([
  [-MiB, 48 * hourMs, 'ok', 'the store has not grown in the last 2d'],
  [MiB, hourMs / 6, 'ok', 'the store has grown by 1Mi in the last 10m'],
  [100 * MiB, 2 * hourMs, 'ok', 'the store has grown by 100Mi in the last 2h, or 1.2Gi a day'],
  [2 * MiB, 48 * hourMs, 'ok', 'the store has grown by 2Mi in the last 2d, or 1Mi a day'],
  [20 * MiB, 48 * hourMs, 'warn', expect.stringContaining('At that rate the disk is full in 10d')],
] as const)('doctor on a store that has grown by %d bytes in %d ms', ([bytes, overMs, status, message]) => {
  expect(checkDiskUse({ parts: [...parts], freeBytes: 100 * MiB, growth: { bytes, overMs } })).toMatchObject([
    { status: 'ok', message: 'the state folder takes at least 4Mi: volumes at least 3Mi, log 1Mi' },
    { status, message },
  ])
})
