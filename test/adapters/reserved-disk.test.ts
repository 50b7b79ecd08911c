import { randomBytes } from 'node:crypto'
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, type TestContext, test } from 'vitest'
import { LevelDisk } from '../../src/daemon/adapters/level-disk.ts'
import { type InUseFlag, ReservedDisk } from '../../src/daemon/adapters/reserved-disk.ts'
import { systemClock } from '../../src/daemon/adapters/system.ts'
import { markMember, reserveFlag } from '../../src/daemon/state-folder.ts'
import { diskContract } from '../contract/disk.ts'
import { smallDisk } from './folders.ts'
import { until } from './nodes.ts'

/** A store with the rows `A` to `C` in LevelDB, on a disk that is full. Timers fire only on `tick`. */
async function onFullDisk(context: TestContext, flagOf: (dir: string) => InUseFlag = reserveFlag) {
  const small = smallDisk(context, 16)
  await markMember(small.dir)
  const timers: (() => void)[] = []
  const after = (_ms: number, run: () => void) => {
    timers.push(run)
    return () => {}
  }
  const open = async () => {
    const level = await LevelDisk.open(join(small.dir, 'store'))
    onTestFinished(() => level.close())
    return ReservedDisk.open(level, flagOf(small.dir), { ...systemClock, after })
  }
  const disk = await open()
  await disk.write([...'ABC'].map((key) => [key, Buffer.from(key)]))
  small.fill()
  await disk.write([['D', randomBytes(8192)]])
  expect(disk.shortage).toMatchObject({ isSevere: false })
  const tick = async () => {
    for (const run of timers.splice(0)) run()
    await disk.write([])
  }
  return { ...small, disk, tick, reopen: () => disk.close().then(open) }
}

const keysOf = async (disk: ReservedDisk, range = {}) =>
  (await disk.range({ gte: '!', lt: '~', ...range })).map(([key]) => key).join('')

diskContract('the reserve', async (context) => {
  const { disk, reopen } = await onFullDisk(context)
  await disk.write([...'ABCD'].map((key) => [key, undefined]))
  return { disk, until, reopen }
})

test('its rows and deletions lie over those of LevelDB, and move there once there is room', async (context) => {
  const { dir, disk, free, tick, reopen } = await onFullDisk(context)
  const format = () => Number(readFileSync(join(dir, 'format'), 'utf8'))
  await disk.write([['A', undefined]])
  await tick()
  expect([await keysOf(disk, { limit: 2 }), await keysOf(disk, { limit: 2, reverse: true })]).toEqual(['BC', 'DC'])
  // Release 0.1, which knows no reserve, refuses any format above its own.
  expect(format()).toBeGreaterThan(1)
  free()
  await tick()
  expect([disk.shortage, format()]).toEqual([undefined, 1])
  await disk.write([['D', undefined]])
  expect(await keysOf(await reopen())).toBe('BC')
})

test('a write that does not fit fails whole, and a smaller one is still taken', async (context) => {
  const { disk, reopen } = await onFullDisk(context)
  await disk.write([['E', Buffer.alloc(disk.reserve.freeBytes - 1000)]])
  expect(disk.shortage?.isSevere).toBe(true)
  await expect(disk.write([['F', Buffer.alloc(1000)]])).rejects.toThrow('the disk is full, and so is its reserve')
  await disk.write([['G', Buffer.of(1)]])
  expect(await keysOf(await reopen())).toBe('ABCDEG')
})

test('no write is lost after a recovery that failed at its last step', async (context) => {
  const { disk, free, tick, reopen } = await onFullDisk(context, (dir) => {
    const flag = reserveFlag(dir)
    return { ...flag, set: (inUse) => flag.set(inUse).then(() => (inUse ? undefined : Promise.reject('no sync'))) }
  })
  free()
  await tick()
  await disk.write([['E', Buffer.of(1)]])
  expect(disk.shortage?.message).toMatch(/cannot leave its reserve: no sync/)
  expect(await keysOf(await reopen())).toBe('ABCDE')
})

test('a reserve that changed while in use is damage', async (context) => {
  const { dir, reopen } = await onFullDisk(context)
  const path = join(dir, 'store/reserve')
  writeFileSync(path, readFileSync(path).fill(0, 5000, 5100), { flag: 'r+' })
  await expect(reopen()).rejects.toMatchObject({ code: 'damaged' })
})

test('a reserve for which there is no room says so, and is set aside later', async (context) => {
  const { dir, fill, free } = smallDisk(context, 16)
  const level = await LevelDisk.open(join(dir, 'store'))
  onTestFinished(() => level.close())
  await level.indexing
  fill()
  let retry = () => {}
  const after = (_ms: number, run: () => void) => {
    retry = run
    return () => {}
  }
  const disk = await ReservedDisk.open(level, reserveFlag(dir), { ...systemClock, after })
  expect(disk.reserve).toEqual({ freeBytes: 0, problem: expect.stringContaining('No space left') })
  free()
  retry()
  await disk.write([])
  expect(disk.reserve).toEqual({ freeBytes: 2 ** 20 - 4096 })
})
