import { spawnSync } from 'node:child_process'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { onTestFinished, type TestContext } from 'vitest'
import { program } from '../support/cluster.ts'

/** Skips the test where the program is missing, except in CI. */
export function need({ skip }: TestContext, tool: string) {
  if (spawnSync(tool, ['--version']).status === 0) return
  if (process.env.CI) throw new Error(`${tool} is not installed`)
  skip(`${tool} is not installed`)
}

export function scratch() {
  const dir = mkdtempSync(join(tmpdir(), 'berth-test-'))
  onTestFinished(() => rmSync(dir, { recursive: true }))
  return dir
}

export function berth(...args: string[]) {
  return spawnSync(process.execPath, [program, ...args], { encoding: 'utf8' })
}
