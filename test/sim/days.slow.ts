import { getHeapCodeStatistics, setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import { expect, test } from 'vitest'
import { packedTables } from '../../src/store/pages.ts'
import { mesh } from './stage.ts'

const hourMs = 3_600_000

setFlagsFromString('--expose-gc')
const collectGarbage = runInNewContext('gc')

/** Compiled code comes and goes by hundreds of kilobytes, whatever the program keeps. */
function dataBytes(): number {
  collectGarbage()
  const { heapUsed } = process.memoryUsage()
  const code = getHeapCodeStatistics()
  return heapUsed - code.code_and_metadata_size - code.bytecode_and_metadata_size
}

test('through two days of a crash loop, records and memory stay bounded', async () => {
  const [s, n1] = await mesh('peer')
  let starts = 0
  // The simulator's own account of each start would be all that grows.
  n1.runtime.onStart = () => void starts++
  n1.runtime.onExit = undefined
  await s.apply(n1, { name: 'loop', command: ['exit', '1', '1'] })
  async function after(hours: number) {
    await s.pass(hours * hourMs)
    const rows = await s.finish(n1.disk.open({ alive: true, frozenUntilMs: 0 }).range({ gte: '!', lt: '~' }))
    s.signatures.forget()
    n1.runtime.forgetAllRunsBut(4)
    const pages = rows.filter(([key]) => key.startsWith('page/')).length
    return { starts, rows: n1.disk.rows().length, pages, heapBytes: dataBytes() }
  }
  const [early, late] = [await after(6), await after(42)]
  const restarts = late.starts - early.starts
  expect(restarts).toBeGreaterThan(2500)
  expect(late.rows - early.rows).toBeLessThan(12)
  // A root, an index and one page for each table that has been packed meanwhile.
  expect(late.pages).toBeLessThanOrEqual(3 * packedTables.length)
  expect((late.heapBytes - early.heapBytes) / restarts).toBeLessThan(200)
})

test('a node that is idle for two days writes nothing', async () => {
  const [s, n1] = await mesh('peer')
  await s.deploy(n1, { name: 'web' })
  await s.pass(60_000)
  const { writes } = n1.disk
  await s.pass(48 * hourMs)
  expect([n1.disk.writes, s.running('web')]).toEqual([writes, ['n1']])
})
