import { execFileSync } from 'node:child_process'
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { expect, onTestFinished, type TestContext } from 'vitest'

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
  const dir = tempFolder()
  execFileSync('mount', ['-t', 'tmpfs', '-o', `size=${sizeMiB}m`, 'tmpfs', dir])
  onTestFinished(() => void execFileSync('umount', ['--lazy', dir]))
  const filler = join(dir, 'filler')
  return {
    dir,
    fill: () => expect(() => writeFileSync(filler, Buffer.alloc(sizeMiB * 1024 * 1024))).toThrow('ENOSPC'),
    free: () => rmSync(filler),
  }
}
