import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { onTestFinished, type TestContext } from 'vitest'
import { SmallDisk } from '../support/small-disk.ts'

export function tempFolder() {
  const dir = mkdtempSync(join(tmpdir(), 'berth-test-'))
  onTestFinished(() => rmSync(dir, { recursive: true, force: true }))
  return dir
}

export function needRoot(context: TestContext) {
  context.skip(process.getuid?.() !== 0 && !process.env.CI, 'needs root')
}

/** A file system of its own, which `fill` fills up. */
export function smallDisk(context: TestContext, sizeMiB: number) {
  needRoot(context)
  const disk = new SmallDisk(tempFolder(), sizeMiB)
  onTestFinished(() => disk.remove())
  return disk
}
