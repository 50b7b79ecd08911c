// Measures what the store's checks cost, against release 602290f: npm run bench:store -- [JOBS]
// For what a job takes on the disk of real daemons, see bench/job-bytes.mjs: npm run bench:store -- bytes [JOBS]
// For growth under `retain`, see bench/steady.mjs: npm run bench:store -- steady [JOBS]
import { randomBytes } from 'node:crypto'
import { readdirSync, statSync } from 'node:fs'
import { loadavg } from 'node:os'
import { join } from 'node:path'
import { LevelDisk } from '#dist/daemon/adapters/level-disk'
import { orderedKey } from '#dist/store/table'
import { quantile } from './bench/starts.mjs'
import { importTypeScript, scratchFolder } from './sim-bundle.mjs'

if (process.argv[2] === 'bytes' || process.argv[2] === 'steady') {
  await (process.argv[2] === 'bytes' ? import('./bench/job-bytes.mjs') : import('./bench/steady.mjs'))
  process.exit()
}
const jobs = Number(process.argv[2] ?? 100_000)
if (!Number.isInteger(jobs) || jobs < 1000) throw new Error('Usage: npm run bench:store -- [JOBS], at least 1000')
const { oldRelease } = /** @type {{ oldRelease: { build(): Promise<void>, built(path: string): string } }} */ (
  await importTypeScript('test/compat/release.ts')
)
await oldRelease.build()
/** @type {typeof LevelDisk} */
const OldDisk = (await import(oldRelease.built('daemon/adapters/level-disk.js'))).LevelDisk
const path = join(scratchFolder(), 'store')
const uids = Array.from({ length: jobs }, () => randomBytes(16).toString('hex'))
const tables = ['record/workload', 'record/result', 'closed-decision', 'status', 'history', 'name']

/** Six rows of state and ten log lines for each job, of 300 bytes that do not compress. */
async function fill() {
  const disk = await OldDisk.open(path)
  for (let from = 0; from < jobs; from += 500) {
    const keys = uids
      .slice(from, from + 500)
      .flatMap((uid, at) => [
        ...tables.map((table) => `${table}/${uid}`),
        ...Array.from({ length: 10 }, (_, line) => `log/${orderedKey(10 * (from + at) + line)}`),
      ])
    await disk.write(keys.map((key) => [key, randomBytes(300)]))
  }
  await disk.close()
}

/**
 * The median time of `work`, in milliseconds.
 * @param {number} times
 * @param {(at: number) => unknown} work
 */
async function median(times, work) {
  const ms = []
  for (let at = 0; at < times; at++) {
    const start = performance.now()
    await work(at)
    ms.push(performance.now() - start)
  }
  return Number(quantile(ms, 0.5).toPrecision(3))
}

/** @param {typeof LevelDisk} Disk */
async function measure(Disk) {
  const open = await median(7, async () => (await Disk.open(path)).close())
  const disk = await Disk.open(path)
  const uid = (/** @type {number} */ at) => uids[at % jobs]
  const figures = {
    'open and close, ms': open,
    'read a row, ms': await median(20_000, (at) => disk.get(`status/${uid(at)}`)),
    'find a row absent, ms': await median(20_000, (at) => disk.get(`epoch/${uid(at)}`)),
    'scan 256 rows, ms': await median(200, (at) => disk.range({ gte: `name/${uid(at)}`, lt: 'name0', limit: 256 })),
    'write 6 rows, ms': await median(200, (at) =>
      disk.write(tables.map((table) => [`${table}/${uid(at)}`, randomBytes(300)])),
    ),
  }
  await disk.close()
  return figures
}

const sizeMB = () => Math.round(readdirSync(path).reduce((sum, name) => sum + statSync(join(path, name)).size, 0) / 1e6)

await fill()
const old = { ...(await measure(OldDisk)), MB: sizeMB() }
const start = performance.now()
const disk = await LevelDisk.open(path)
const openMs = Math.round(performance.now() - start)
await disk.indexing
const indexMs = Math.round(performance.now() - start - openMs)
await disk.close()
console.table({ '602290f': old, this: { ...(await measure(LevelDisk)), MB: sizeMB() } })
console.log(`The first opening took ${openMs} ms, and the index ${indexMs} ms more. Load: ${loadavg()[0]?.toFixed(1)}`)
