import { createCipheriv } from 'node:crypto'
import { mkdirSync, truncateSync, utimesSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { Readable } from 'node:stream'
import { buffer } from 'node:stream/consumers'
import { describe, expect, test } from 'vitest'
import type { Assembly } from '../../src/dataplane/archive/assembly.ts'
import { BlobStore } from '../../src/dataplane/archive/blob-store.ts'
import { chunksOf } from '../../src/dataplane/archive/chunker.ts'
import { type Chunk, chunkOf, decodeManifest, encodeManifest, sizeOf } from '../../src/dataplane/archive/manifest.ts'
import { ChunkReceiver, offerChunks } from '../../src/dataplane/archive-transfer/chunks.ts'
import { layersOf } from '../../src/dataplane/images/config.ts'
import { TransferReader } from '../../src/dataplane/transfer-reader.ts'
import { streamPair } from '../../src/mesh/stream-pair.ts'
import { limits } from '../../src/model/limits.ts'
import { sha256 } from '../../src/util/hash.ts'
import { smallDisk, tempFolder } from '../adapters/folders.ts'
import { blobFile, chunkFiles, filesIn, spoil, storedBytes } from '../support/blobs.ts'

const hourMs = 3_600_000

/** The same for the same seed. */
const noise = (sizeBytes: number, seed = 0) =>
  createCipheriv('aes-128-ctr', Buffer.alloc(16, seed), Buffer.alloc(16)).update(Buffer.alloc(sizeBytes))

const inserted = (bytes: Buffer, at: number) =>
  Buffer.concat([bytes.subarray(0, at), Buffer.from('one more line\n'), bytes.subarray(at)])

async function cut(bytes: Buffer, pieceBytes = bytes.length) {
  async function* pieces() {
    for (let at = 0; at < bytes.length; at += pieceBytes) yield bytes.subarray(at, at + pieceBytes)
  }
  const contents = new Map<string, Buffer>()
  const manifest: Chunk[] = []
  for await (const content of chunksOf(pieces())) {
    manifest.push(chunkOf(content))
    contents.set(sha256(content), content)
  }
  return { bytes, hash: `sha256:${sha256(bytes)}`, manifest, contents }
}
type Cut = Awaited<ReturnType<typeof cut>>

const first = await cut(noise(2e6))
const second = await cut(inserted(first.bytes, 1e6))

function newStore(dir = tempFolder()) {
  return { node: { dir }, store: new BlobStore(join(dir, 'blobs')), restarted: () => new BlobStore(join(dir, 'blobs')) }
}

const give = (assembly: Assembly, { contents }: Cut, count?: number) =>
  assembly.add(Readable.from(assembly.missing.slice(0, count).map((chunk) => [chunk, contents.get(chunk.hex)])))

const send = (store: BlobStore, blob: Cut, scope?: string) =>
  store.assemble({ ...blob, scope }, (assembly) => give(assembly, blob).then(() => assembly.commit()))

const missingBytes = async (store: BlobStore, blob: Cut, scope?: string) =>
  sizeOf(await store.missing({ ...blob, scope }))

const holds = async (store: BlobStore, { hash, bytes }: Cut) => (await buffer(await store.read(hash))).equals(bytes)

function age(node: { dir: string }) {
  const old = new Date(Date.now() - 2 * hourMs)
  for (const file of filesIn(node.dir)) utimesSync(file, old, old)
}

describe('cutting', () => {
  test('the cuts depend on no release, and not on how the bytes arrive', async () => {
    for (const pieceBytes of [512, 65_537])
      expect((await cut(first.bytes, pieceBytes)).manifest).toEqual(first.manifest)
    expect(sha256(encodeManifest(first.manifest))).toMatchInlineSnapshot(
      `"f8071000a238a243d16306bb74e989b24b1bb1ebb53b49850648d556e89c593f"`,
    )
  })

  const lines = (line: (at: number) => string) =>
    Buffer.from(Array.from({ length: 3e5 }, (_, at) => line(at)).join('\n'))
  test.each([
    ['random bytes', () => noise(6e6)],
    ['zeros', () => Buffer.alloc(6e6)],
    ['one line over and over', () => lines(() => 'the same line again.')],
    ['numbered rows', () => lines((at) => `${at},0.0,0.0,true`)],
  ])('a line inserted in %s changes only the chunks near it', async (_name, make) => {
    const old = await cut(make())
    expect(decodeManifest(encodeManifest(old.manifest))).toEqual(old.manifest)
    for (const at of [0, 1_234_567, 4_000_001]) {
      const added = [...(await cut(inserted(old.bytes, at))).contents].filter(([hex]) => !old.contents.has(hex))
      expect(Buffer.concat(added.map(([, content]) => content)).length).toBeLessThanOrEqual(3 * limits.maxChunkBytes)
    }
  })

  const sized = (...sizes: number[]) => sizes.map((sizeBytes, at) => ({ hex: sha256(`${at}`), sizeBytes }))
  test.each([
    ['no chunk', []],
    ['a small chunk that is not the last', sized(1, limits.minChunkBytes)],
    ['too large a chunk', sized(limits.maxChunkBytes + 1)],
    ['one hash with two sizes', [...sized(40_000), ...sized(50_000)]],
    ['too much in all', Array(limits.archiveBytes / limits.maxChunkBytes + 1).fill(sized(limits.maxChunkBytes)[0])],
  ])('a manifest with %s is refused', (_name, manifest) => {
    expect(decodeManifest(encodeManifest(manifest))).toBeUndefined()
  })
})

describe('storing', () => {
  test('blobs share chunks, each of which goes with the last blob that has it', async () => {
    const { node, store } = newStore()
    for (const { bytes } of [first, second]) await store.add(Readable.from(bytes))
    expect(storedBytes(node)).toBeLessThan(first.bytes.length + 2 * limits.maxChunkBytes)
    age(node)
    await store.sweep((hash) => hash === second.hash, hourMs)
    expect([await store.has(first.hash), await holds(store, second)]).toEqual([false, true])
    expect(filesIn(node.dir)).toHaveLength(second.contents.size + 1)
    await store.sweep(() => false, hourMs)
    expect(filesIn(node.dir)).toEqual([])
  })

  test('a sweep takes no chunk from under a transfer, an add or a reader', async () => {
    const { store } = newStore()
    const sweep = () => store.sweep(() => false, 0)
    await send(store, first)
    await store.assemble({ ...second, scope: undefined }, async (assembly) => {
      await sweep()
      await give(assembly, second)
      expect(await assembly.commit()).toBe(true)
    })
    const reader = store.open(second.hash)
    const { value: head } = await reader.next()
    await sweep()
    expect(Buffer.concat([head, await buffer(reader)]).equals(second.bytes)).toBe(true)
    async function* interrupted() {
      yield first.bytes.subarray(0, 1.9e6)
      await sweep()
      yield first.bytes.subarray(1.9e6)
    }
    await store.add(interrupted())
    expect(await holds(store, first)).toBe(true)
  })

  test('a blob that is sent again with other cuts is stored once, and a reader of the old cuts does not delete it', async () => {
    const { node, store } = newStore()
    const parts = Array.from({ length: 20 }, (_, at) => first.bytes.subarray(at * 1e5, (at + 1) * 1e5))
    const recut = {
      ...first,
      manifest: parts.map(chunkOf),
      contents: new Map(parts.map((part) => [sha256(part), part])),
    }
    await send(store, first)
    await store.sweep(() => true, hourMs)
    await send(store, recut)
    await store.sweep(() => true, hourMs)
    expect(storedBytes(node)).toBeLessThan(1.01 * first.bytes.length)
    await expect(buffer(store.readChunks(first.hash, first.manifest, 0))).rejects.toMatchObject({ code: 'busy' })
    expect(await holds(store, first)).toBe(true)
  })

  test('a damaged archive has no layers, and does not fail the sweep that asks for them', async () => {
    const { node, store } = newStore()
    await send(store, first)
    spoil(node, first.hash)
    expect([await layersOf(store, first.hash), await store.has(first.hash)]).toEqual([[], false])
  })

  test('a blob that release 0.1 stored whole is read, and is stored once when it is sent again', async () => {
    const { node, store } = newStore()
    mkdirSync(join(node.dir, 'blobs'))
    writeFileSync(blobFile(node, first.hash), first.bytes)
    expect([await holds(store, first), await store.size(first.hash)]).toEqual([true, first.bytes.length])
    await send(store, first)
    expect(await holds(store, first)).toBe(true)
    expect(storedBytes(node)).toBeLessThan(1.01 * first.bytes.length)
  })

  test('what a transfer had got outlasts a restart and a sweep, for an hour', async () => {
    const { node, store, restarted } = newStore()
    await store.assemble({ ...first, scope: 'a-' }, (assembly) => give(assembly, first, 5))
    const later = restarted()
    await later.sweep(() => false, hourMs)
    expect(await missingBytes(later, first, 'a-')).toBe(sizeOf(first.manifest.slice(5)))
    age(node)
    await later.sweep(() => true, hourMs)
    expect(filesIn(node.dir)).toEqual([])
  })

  test('chunks that a power cut left empty or wrong are asked for again, and mend the blobs that share them', async () => {
    const { node, store } = newStore()
    await send(store, first)
    const files = chunkFiles(node, first.hash)
    truncateSync(files[0])
    for (const file of files.slice(1, 3)) spoil(node, first.hash, file)
    expect([await send(store, second), await store.has(second.hash)]).toEqual([false, false])
    expect(await missingBytes(store, second)).toBe(sizeOf(first.manifest.slice(1, 3)))
    expect([await send(store, second), await holds(store, second), await holds(store, first)]).toEqual([
      true,
      true,
      true,
    ])
  })

  test('a damaged chunk or manifest is never read as the blob, which is then gone', async () => {
    const { node, store } = newStore()
    for (const damage of [() => spoil(node, first.hash), () => truncateSync(blobFile(node, first.hash), 76)]) {
      await store.add(Readable.from(first.bytes))
      damage()
      await expect(holds(store, first)).rejects.toMatchObject({ code: expect.stringMatching(/damaged|not-found/) })
      expect(await store.has(first.hash)).toBe(false)
    }
  })

  test('a chunk or a whole that does not match its hash is refused, and nothing of it stays', async () => {
    const { node, store } = newStore()
    const contents = new Map([...first.contents].map(([hex, content]) => [hex, Buffer.alloc(content.length)]))
    for (const wrong of [
      { ...first, contents },
      { ...first, hash: second.hash },
    ]) {
      await expect(send(store, wrong)).rejects.toMatchObject({ code: 'damaged' })
      expect(await store.has(wrong.hash)).toBe(false)
    }
    await store.sweep(() => false, hourMs)
    expect(storedBytes(node)).toBe(0)
  })

  test('on a full disk a transfer fails by name and resumes, and an add frees what it took', async (context) => {
    const { dir } = smallDisk(context, 3)
    const { node, store } = newStore(dir)
    await expect(store.add(Readable.from(noise(4e6)))).rejects.toMatchObject({ code: 'disk-failing' })
    expect(storedBytes(node)).toBe(0)
    writeFileSync(join(dir, 'other'), Buffer.alloc(2e6))
    await expect(send(store, first)).rejects.toMatchObject({ code: 'disk-failing' })
    truncateSync(join(dir, 'other'))
    expect(await missingBytes(store, first)).toBeLessThan(1.5e6)
    expect([await send(store, first), await holds(store, first)]).toEqual([true, true])
  })
})

describe('a scope', () => {
  test('is asked for the same chunks whether or not others have sent them, and gets nothing by naming them', async () => {
    const { store } = newStore()
    await send(store, first, 'a-')
    expect(await missingBytes(store, first, 'b-')).toBe(first.bytes.length)
    expect(await store.assemble({ ...first, scope: 'b-' }, (assembly) => assembly.commit())).toBe(false)
    await expect(store.commit(first.hash, 'b-')).rejects.toMatchObject({ code: 'not-found' })
    expect([await store.wasSentBy(first.hash, 'a-'), await store.wasSentBy(first.hash, 'b-')]).toEqual([true, false])
  })

  test('stores nothing by asking what is missing, and is told what a transfer would ask for', async () => {
    const { node, store } = newStore()
    const zeros = { ...(await cut(Buffer.alloc(2e6))), scope: 'a-' }
    const missing = await store.missing(zeros)
    expect(filesIn(node.dir)).toEqual([])
    expect(missing).toHaveLength(zeros.contents.size)
    expect(await store.assemble(zeros, async (assembly) => assembly.missing)).toEqual(missing)
  })

  test('is spared what it has sent, and shares the disk with others', async () => {
    const { node, store } = newStore()
    await send(store, first)
    await store.add(Readable.from(first.bytes), 'b-')
    expect(await missingBytes(store, second, 'b-')).toBeLessThanOrEqual(2 * limits.maxChunkBytes)
    expect(storedBytes(node)).toBeLessThan(1.01 * first.bytes.length)
  })
})

test('over a link that breaks more often than a chunk takes, no byte is sent twice', async () => {
  const blob = await cut(noise(400_000, 1))
  const [source, target] = [newStore().store, newStore().store]
  await send(source, blob)
  const receiver = new ChunkReceiver(target, blob.hash, () => {})
  const breakAfterBytes = 20_000
  let streams = 0
  while (!(await target.has(blob.hash)) && streams++ < 100) {
    const [near, far] = streamPair()
    const offer = offerChunks(source, blob.manifest, { hash: blob.hash, manifest: receiver.knownManifest('s') })
    const sending = offer.carry(far).catch(() => {})
    async function* thin() {
      let leftBytes = breakAfterBytes
      for await (const bytes of near) {
        yield bytes.subarray(0, leftBytes)
        leftBytes -= bytes.length
        if (leftBytes <= 0) return
      }
    }
    const stream = { source: 's', scope: undefined, stream: near, digest: offer.digest, sentBy: undefined }
    await receiver.receive({ ...stream, reader: new TransferReader(thin(), false) }).catch(({ code }) => {
      expect(code).toBe('unreachable')
    })
    near.destroy()
    await sending
  }
  expect(streams).toBe(Math.ceil((blob.bytes.length + encodeManifest(blob.manifest).length) / breakAfterBytes))
  expect(await holds(target, blob)).toBe(true)
})
