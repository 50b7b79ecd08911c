import { randomBytes } from 'node:crypto'
import {
  appendFileSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs'
import { dirname, join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { receiveCopy } from '../../src/cli/copy/receiver.ts'
import { FileChanged } from '../../src/dataplane/copy/file.ts'
import { CopyProgress } from '../../src/dataplane/copy/progress.ts'
import { TreeSender } from '../../src/dataplane/copy/server.ts'
import { resolveInside } from '../../src/supervisor/work-files.ts'
import type { CopyMessage } from '../../src/wire/streams.ts'
import { tempFolder } from '../adapters/folders.ts'

const blockBytes = 5000
const broken = new Error('the link broke')

function folderWith(files: Record<string, string | Buffer>) {
  const root = tempFolder()
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(root, path)), { recursive: true })
    writeFileSync(join(root, path), content)
  }
  return root
}

function contentsOf(root: string) {
  const paths = readdirSync(root, { recursive: true, encoding: 'utf8' })
  const contentOf = (path: string) => statSync(path).isFile() && readFileSync(path, 'hex')
  return Object.fromEntries(paths.map((path) => [path, contentOf(join(root, path))]))
}

/** Copies with the real sender, progress and receiver. The link breaks after each message of which `breaks` says so. */
async function copy(root: string, path: string, breaks: (message: CopyMessage, dataBytes: number) => unknown) {
  const progress = new CopyProgress('host')
  const events: unknown[] = []
  let [dataBytes, isComplete] = [0, false]
  const send = async (message: CopyMessage) => {
    if (message.t === 'end') isComplete = true
    else events.push(...[progress.eventOf(message) ?? []].flat())
    if (message.t === 'data') dataBytes += message.bytes.length
    if (message.t !== 'failed' && breaks(message, dataBytes)) throw broken
  }
  while (!isComplete) {
    const pinned = await resolveInside(root, path)
    await new TreeSender({ send, blockBytes } as never, undefined)
      .send(pinned, path, progress.position)
      .finally(pinned.close)
      .catch(async (error) => {
        if (error instanceof FileChanged) await send({ t: 'failed', message: error.message, changed: true })
        else if (error !== broken) throw error
      })
  }
  const dest = tempFolder()
  async function* stream() {
    yield* events as never[]
  }
  return { dest, dataBytes, ...(await receiveCopy(stream(), path, dest)) }
}

test.each(['.', 'b'])('a copy of %s over a link that breaks after every message gets each byte once', async (path) => {
  const large = () => randomBytes(3 * blockBytes + 1)
  const root = folderWith({ 'a/b/c': large(), 'a/b.txt': 'x', 'a-z': '', 'a/😀': 'y', 'a/～': 'z', b: large() })
  mkdirSync(join(root, 'a/empty'))
  symlinkSync('b.txt', join(root, 'a/link'))
  const { dest, dataBytes, sizeBytes } = await copy(root, path, ({ t }) => t !== 'begin')
  expect(contentsOf(dest)).toEqual(path === '.' ? contentsOf(root) : { b: contentsOf(root).b })
  expect(dataBytes).toBe(sizeBytes)
})

describe.each([
  ['while the link is broken', true],
  ['while it is being sent', false],
])('a file that changes %s', (_, isBroken) => {
  const old = randomBytes(4 * blockBytes)
  async function copyWith(change: (file: string) => void) {
    const root = folderWith({ a: 'first', model: old, z: 'last' })
    let changes = 0
    const result = await copy(root, '.', (_, dataBytes) => {
      if (dataBytes < blockBytes || changes++ > 0) return false
      change(join(root, 'model'))
      return isBroken
    })
    return { root, ...result }
  }

  test.each<[string, (file: string) => void]>([
    ['is rewritten', (file) => writeFileSync(file, randomBytes(old.length))],
    ['has its start overwritten', (file) => writeFileSync(file, randomBytes(3 * blockBytes), { flag: 'r+' })],
    ['gets shorter', (file) => writeFileSync(file, old.subarray(0, 2 * blockBytes))],
    [
      'is rewritten longer with the same start',
      (file) => writeFileSync(file, Buffer.concat([old.subarray(0, blockBytes), old])),
    ],
  ])('and %s comes whole in its new version', async (_, change) => {
    const { root, dest, files } = await copyWith(change)
    expect(contentsOf(dest)).toEqual(contentsOf(root))
    expect(files).toBe(3)
  })

  test('and only grows comes as far as it had come, and is not sent again', async () => {
    const { dest, dataBytes, sizeBytes } = await copyWith((file) => appendFileSync(file, 'more'))
    expect(readFileSync(join(dest, 'model')).equals(old)).toBe(true)
    expect(dataBytes).toBe(sizeBytes)
  })

  test('and is replaced or deleted comes as the version that is open, if there is one', async () => {
    const replaced = await copyWith((file) => {
      writeFileSync(`${file}.new`, 'new')
      renameSync(`${file}.new`, file)
    })
    expect(contentsOf(replaced.dest).model).toBe((isBroken ? Buffer.from('new') : old).toString('hex'))
    expect(readdirSync((await copyWith(rmSync)).dest)).toEqual(isBroken ? ['a', 'z'] : ['a', 'model', 'z'])
  })
})

test('a file that never holds still fails the copy', async () => {
  const root = folderWith({ busy: randomBytes(2 * blockBytes) })
  const rewrite = () => writeFileSync(join(root, 'busy'), randomBytes(2 * blockBytes))
  await expect(copy(root, 'busy', rewrite)).rejects.toThrow('"busy" changed while it was being copied')
})
