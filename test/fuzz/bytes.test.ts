import * as fs from 'node:fs'
import { join, relative } from 'node:path'
import { Readable } from 'node:stream'
import { buffer } from 'node:stream/consumers'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { hop, stop } from '../../src/daemon/adapters/network/relay-messages.ts'
import { chunkOf, decodeManifest, encodeManifest } from '../../src/dataplane/archive/manifest.ts'
import { packFolder } from '../../src/dataplane/archive/pack.ts'
import { unpackArchive } from '../../src/dataplane/archive/unpack.ts'
import { decodeFrames, encodeFrame, headerBytes } from '../../src/supervisor/output/format.ts'
import { tempFolder } from '../adapters/folders.ts'
import { choice, edits, fuzz, mutateBytes, pick } from './mutate.ts'

test('a damaged relay message throws, which resets its stream, or reads back as itself', () =>
  fuzz(1000, fc.tuple(choice, edits), ([which, changes]) => {
    const protocol = pick([hop, stop], which)
    const messages = [
      { type: 'connect', peer: Buffer.alloc(38, 7) },
      { type: 'status', status: 100 },
    ] as const
    const bytes = mutateBytes(protocol.encode(pick(messages, which >> 1)), changes)
    let message: ReturnType<typeof protocol.decode>
    try {
      message = protocol.decode(bytes)
    } catch {
      return
    }
    const again = protocol.encode(message)
    expect(protocol.encode(protocol.decode(again))).toEqual(again)
    if (message.type === 'connect') expect(bytes.includes(Buffer.from(message.peer))).toBe(true)
  }))

test('damaged output is read as whole frames, one after another', () => {
  const stored = Buffer.concat([encodeFrame('stdout', Buffer.from('one\n')), encodeFrame('stderr', Buffer.alloc(40))])
  return fuzz(1000, edits, (changes) => {
    const data = mutateBytes(stored, changes)
    let position = 0
    for (const { bytes, end } of decodeFrames(data, 0)) {
      position += headerBytes + bytes.length
      expect(end).toBe(position)
    }
    expect(position).toBeLessThanOrEqual(data.length)
  })
})

test('a damaged manifest is refused, or reads back as itself', () => {
  const stored = encodeManifest([40_000, 50_000, 7].map((size) => chunkOf(Buffer.alloc(size))))
  return fuzz(1000, edits, (changes) => {
    const bytes = mutateBytes(stored, changes)
    const manifest = decodeManifest(bytes)
    if (manifest) expect(encodeManifest(manifest)).toEqual(bytes)
  })
})

/** Sets a tar header's checksum right, so that its damage is read. */
function mended(header: Buffer) {
  const sum = header.fill(' ', 148, 156).reduce((total, byte) => total + byte, 0)
  header.write(`${sum.toString(8).padStart(6, '0')}\0`, 148)
  return header
}

test('a damaged archive is refused and leaves nothing, or is unpacked within its folder', async () => {
  const [source, base] = [tempFolder(), tempFolder()]
  const long = 'n'.repeat(120)
  fs.mkdirSync(join(source, 'a/b'), { recursive: true })
  fs.writeFileSync(join(source, 'a', long), 'text', { mode: 0o755 })
  fs.symlinkSync(`../${long}`, join(source, 'a/b/link'))
  fs.symlinkSync('a/b', join(source, 'short'))
  const tar = await buffer((await packFolder(source)).read())
  // Deep enough that a path which climbed out would still be seen, and do no harm.
  const parent = join(base, '1/2/3/4/5/6/7/8')
  fs.mkdirSync(parent, { recursive: true })
  const dest = join(parent, 'work')
  const outside = () => fs.readdirSync(base, { recursive: true })
  const before = outside()
  // The name, mode, size, type, link target and prefix of a header.
  const fields = [
    [0, 100],
    [100, 108],
    [124, 136],
    [156, 157],
    [157, 257],
    [345, 500],
  ]
  await fuzz(60, fc.tuple(choice, edits), async ([which, changes]) => {
    const damaged = Buffer.from(tar)
    const block = damaged.subarray((which % (tar.length / 512 - 1)) * 512).subarray(0, 512)
    const isHeader = block.includes('ustar')
    const part = isHeader ? block.subarray(...pick(fields, which >> 8)) : block
    const changed = mutateBytes(part.subarray(0, part.findLastIndex(Boolean) + 1), changes)
    changed.copy(part.fill(0))
    if (isHeader) mended(block)
    const failure = await unpackArchive(Readable.from(damaged), dest).catch((error) => error)
    if (failure)
      expect(failure).toMatchObject({ name: 'BerthError', code: expect.stringMatching(/^(invalid|malformed)$/) })
    else {
      for (const path of fs.readdirSync(dest, { recursive: true, encoding: 'utf8' })) {
        if (fs.existsSync(join(dest, path)))
          expect(relative(dest, fs.realpathSync(join(dest, path)))).not.toMatch(/^\.\.(\/|$)/)
      }
      fs.rmSync(dest, { recursive: true })
    }
    expect(outside()).toEqual(before)
  })
})
