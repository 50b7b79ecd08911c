import { stat, truncate } from 'node:fs/promises'
import { join } from 'node:path'
import { ifMissing } from '../../system/files.ts'
import type { Db } from './level-folder.ts'

/** A table has 2 MiB at most. */
const tablesPerRange = 16
const infoLogBytes = 256 * 1024

/** Ranges that cover every key, each of which is compacted in a moment. */
export function compactionRanges(db: Db): [from: string, to: string][] {
  // A line for each table: ` 12:2100000['first key' @ 1 : 1 .. 'last key' @ 2 : 1]`.
  const firstKeys = [...db.getProperty('leveldb.sstables').matchAll(/^ \d+:\d+\['(.*?)' @ /gm)].map(
    ([, key = '']) => key,
  )
  const bounds = ['\0', ...firstKeys.sort().filter((_, at) => (at + 1) % tablesPerRange === 0)]
  return bounds.map((from, at) => [from, bounds[at + 1] ?? '\x7f'])
}

/** LevelDB tells of each compaction in `LOG`, and starts that file anew only when it is opened. */
export async function trimInfoLog(path: string): Promise<void> {
  const file = join(path, 'LOG')
  const blocks = (await stat(file).catch(ifMissing))?.blocks ?? 0
  if (512 * blocks > infoLogBytes) await truncate(file)
}
