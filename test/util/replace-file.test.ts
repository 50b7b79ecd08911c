import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { replaceFileSync } from '../../src/system/files.ts'

function folder() {
  const dir = mkdtempSync(join(tmpdir(), 'berth-replace-'))
  onTestFinished(() => rmSync(dir, { recursive: true }))
  return dir
}

test('a replaced file takes nothing from a draft that a crash has left', () => {
  const path = join(folder(), 'file')
  writeFileSync(`${path}.new`, 'half', { mode: 0o644 })
  replaceFileSync(path, 'whole', { mode: 0o600 })
  expect([readFileSync(path, 'utf8'), statSync(path).mode & 0o777]).toEqual(['whole', 0o600])
})

test('a replacement that fails leaves no draft', () => {
  const dir = folder()
  mkdirSync(join(dir, 'taken'))
  expect(() => replaceFileSync(join(dir, 'taken'), 'text')).toThrow('EISDIR')
  expect(readdirSync(dir)).toEqual(['taken'])
})
