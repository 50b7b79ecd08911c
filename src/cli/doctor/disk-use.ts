import type { DiskUse } from '../../model/disk-use.ts'
import { formatDuration } from '../../util/duration.ts'
import { formatBytes } from '../../util/quantity.ts'
import { type CheckResult, ok, warning } from './finding.ts'

const dayMs = 24 * 3_600_000
/** Over a shorter time, one burst of work would be taken for the trend. */
const trendMs = dayMs / 4
/** Over a shorter time, the megabyte of recent writes that is not yet compacted would be. */
const rateMs = dayMs / 24
const warnFullMs = 30 * dayMs

export function checkDiskUse(use: DiskUse | undefined): CheckResult[] {
  if (!use) return []
  const used = use.parts.filter(({ bytes }) => bytes > 0).sort((a, b) => b.bytes - a.bytes)
  const size = (bytes: number, atLeast?: boolean): string => `${atLeast ? 'at least ' : ''}${formatBytes(bytes)}`
  const total = size(
    used.reduce((sum, { bytes }) => sum + bytes, 0),
    used.some(({ atLeast }) => atLeast),
  )
  const parts = used.map(({ part, bytes, atLeast }) => `${part} ${size(bytes, atLeast)}`)
  return [ok(`the state folder takes ${total}: ${parts.join(', ')}`), checkGrowth(use)]
}

function checkGrowth({ growth: { bytes, overMs }, freeBytes }: DiskUse): CheckResult {
  const period = `in the last ${formatDuration(overMs)}`
  if (bytes <= 0 || overMs <= 0) return ok(`the store has not grown ${period}`)
  const rate = overMs < rateMs ? '' : `, or ${formatBytes(Math.round((bytes * dayMs) / overMs))} a day`
  const grown = `the store has grown by ${formatBytes(bytes)} ${period}${rate}`
  const fullInMs = (freeBytes * overMs) / bytes
  if (overMs < trendMs || fullInMs >= warnFullMs) return ok(grown)
  const remedy = 'Set or shorten "retain" in the node file, or grow the disk. See docs/retention.md'
  return warning(`${grown}. At that rate the disk is full in ${formatDuration(fullInMs)}`, remedy)
}
