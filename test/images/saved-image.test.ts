import { createHash } from 'node:crypto'
import { Readable } from 'node:stream'
import { buffer } from 'node:stream/consumers'
import { gzipSync } from 'node:zlib'
import { Header } from 'tar/header'
import { expect, test } from 'vitest'
import { hashOf } from '../../src/dataplane/archive/blob-hash.ts'
import { readSavedImage, writeSavedImage } from '../../src/dataplane/images/saved-image.ts'

const digest = (bytes: Buffer) => `sha256:${createHash('sha256').update(bytes).digest('hex')}`
const layer = Buffer.from('a layer '.repeat(1000))
const config = Buffer.from(JSON.stringify({ rootfs: { diff_ids: [digest(layer)] } }))
const manifest = (...paths: string[]) => Buffer.from(JSON.stringify(paths.map((path) => ({ Config: path }))))

/** A string is the target of a link. */
function tarOf(files: Record<string, Buffer | string>) {
  const entries = Object.entries(files).flatMap(([path, content]) => {
    const block = Buffer.alloc(512)
    const isLink = typeof content === 'string'
    const about = isLink ? ({ type: 'SymbolicLink', linkpath: content, size: 0 } as const) : { size: content.length }
    new Header({ path, type: 'File', ...about }).encode(block)
    return isLink ? [block] : [block, content, Buffer.alloc(-content.length & 511)]
  })
  return Buffer.concat([...entries, Buffer.alloc(1024)])
}

function read(tar: Buffer, chunkBytes = 700) {
  const count = Math.ceil(tar.length / chunkBytes)
  const chunks = Array.from({ length: count }, (_, at) => tar.subarray(at * chunkBytes, (at + 1) * chunkBytes))
  return readSavedImage(Readable.from(chunks), hashOf)
}

const classic = tarOf({
  'l/layer.tar': layer,
  'm/layer.tar': '../l/layer.tar',
  'c.json': config,
  'manifest.json': manifest('c.json'),
})

test.each([
  ['plain layers and links', classic],
  ['layers in gzip', tarOf({ 'manifest.json': manifest('blobs/c'), 'blobs/l': gzipSync(layer), 'blobs/c': config })],
])('an image with %s gives the same hashes, however it is cut into chunks', async (_, tar) => {
  for (const chunkBytes of [37, 511, 512, 100_000]) {
    expect(await read(tar, chunkBytes)).toEqual({
      config: digest(config),
      hashes: new Set([layer, config].map(digest)),
    })
  }
})

test.each([
  ['is cut short', classic.subarray(0, 3000)],
  ['is cut short', tarOf({ l: gzipSync(layer) }).subarray(0, 530)],
  ['is cut short', Buffer.alloc(0)],
  ['is not a tar', Buffer.alloc(2048, 'text')],
  ['has no manifest.json', tarOf({ 'bin/sh': layer })],
  ['names exactly one image', tarOf({ c: config, 'manifest.json': manifest('c', 'c') })],
  ['lacks its configuration', tarOf({ 'manifest.json': manifest('c') })],
  ['a layer cannot be read', tarOf({ l: gzipSync(layer).subarray(0, 30) })],
])('a bad tar is refused: %s', async (why, tar) => {
  await expect(read(tar)).rejects.toMatchObject({ code: 'invalid', message: expect.stringContaining(why) })
})

test('what is written for an engine has no tag, and a layer that repeats once', async () => {
  const blobs = new Map([layer, config].map((bytes) => [digest(bytes), bytes]))
  const opened: string[] = []
  const written = writeSavedImage(digest(config), [digest(layer), digest(layer)], async (hash) => {
    opened.push(hash)
    const bytes = blobs.get(hash) ?? Buffer.alloc(0)
    return { sizeBytes: bytes.length, content: Readable.from([bytes]) }
  })
  const tar = await buffer(Readable.from(written))
  expect(await read(tar)).toEqual({ config: digest(config), hashes: new Set(blobs.keys()) })
  expect(opened).toEqual([digest(config), digest(layer)])
  expect(String(tar)).toMatch(/"RepoTags":null,"Layers":\["(\w+\.tar)","\1"\]/)
})
