import { pipeline } from 'node:stream'
import { createGunzip } from 'node:zlib'
import { Header } from 'tar/header'
import * as z from 'zod'
import { mostLayers } from '../../model/image.ts'
import { BerthError, messageOf } from '../../util/errors.ts'
import { blockBytes, paddingOf } from '../archive/entry.ts'
import { ByteReader } from '../byte-reader.ts'

// The tar that `save` writes and `load` reads, with podman and with Docker.

type Chunks = AsyncIterable<Buffer>

/** Docker writes four entries for a layer. */
const mostEntries = 16 * mostLayers
const maxManifestBytes = 2 ** 20
const manifestSchema = z.tuple([z.object({ Config: z.string() })])

export function notAnImage(why: string): BerthError {
  return new BerthError('invalid', `that is not one image as "docker save" or "podman save" writes it: ${why}`)
}

/** Gives each file to `store`, uncompressed, which resolves with its hash. Resolves with that of the configuration. */
export async function readSavedImage(
  bytes: AsyncIterable<Uint8Array>,
  store: (content: Chunks) => Promise<string>,
): Promise<{ config: string; hashes: Set<string> }> {
  const chunks = bytes[Symbol.asyncIterator]()
  const reader = new ByteReader(chunks, () => notAnImage('it is cut short'))
  const files = new Map<string, string>()
  let manifest = ''
  for (let count = 0; ; count++) {
    const header = headerOf(await reader.exactly(blockBytes))
    if (!header) break
    if (count >= mostEntries) throw notAnImage(`it has over ${mostEntries} entries`)
    const { size = 0, type } = header
    const path = header.path?.replace(/^\.\//, '') ?? ''
    if (type !== 'File' && type !== 'OldFile') await reader.skip(size)
    else if (path === 'manifest.json' && size <= maxManifestBytes) manifest = String(await reader.exactly(size))
    else files.set(path, await store(contentOf(reader, size)))
    await reader.skip(paddingOf(size))
  }
  while (!(await chunks.next()).done);
  const config = files.get(configPathOf(manifest))
  if (!config) throw notAnImage('it lacks its configuration')
  return { config, hashes: new Set(files.values()) }
}

function headerOf(block: Buffer): Header | undefined {
  if (block.every((byte) => byte === 0)) return undefined
  try {
    const header = new Header(block)
    if (header.cksumValid && (header.size ?? 0) >= 0) return header
  } catch {}
  throw notAnImage('it is not a tar')
}

function configPathOf(manifest: string): string {
  try {
    return manifestSchema.parse(JSON.parse(manifest))[0].Config
  } catch {
    throw notAnImage('it has no manifest.json that names exactly one image')
  }
}

/** Docker with containerd's store saves layers as it got them, which is usually in gzip. */
async function* contentOf(reader: ByteReader, sizeBytes: number): Chunks {
  const start = await reader.exactly(Math.min(3, sizeBytes))
  async function* whole(): Chunks {
    yield start
    yield* reader.bytes(sizeBytes - start.length)
  }
  if (start.toString('hex') !== '1f8b08') return yield* whole()
  try {
    yield* pipeline(whole, createGunzip(), () => {})
  } catch (error) {
    throw error instanceof BerthError ? error : notAnImage(`a layer cannot be read: ${messageOf(error)}`)
  }
}

export interface SavedFile {
  sizeBytes: number
  content: Chunks
}

/** A tar for `load` that gives the image no name. */
export async function* writeSavedImage(
  config: string,
  layers: string[],
  open: (hash: string) => Promise<SavedFile>,
): AsyncGenerator<Buffer> {
  const pathOf = (hash: string): string => `${hash.slice('sha256:'.length)}.${hash === config ? 'json' : 'tar'}`
  async function* entry(path: string, sizeBytes: number, content: Chunks | Buffer[]): Chunks {
    const block = Buffer.alloc(blockBytes)
    new Header({ path, type: 'File', mode: 0o644, size: sizeBytes, uid: 0, gid: 0, mtime: new Date(0) }).encode(block)
    yield block
    yield* content
    yield Buffer.alloc(paddingOf(sizeBytes))
  }
  for (const hash of new Set([config, ...layers])) {
    const { sizeBytes, content } = await open(hash)
    yield* entry(pathOf(hash), sizeBytes, content)
  }
  const manifest = Buffer.from(JSON.stringify([{ Config: pathOf(config), RepoTags: null, Layers: layers.map(pathOf) }]))
  yield* entry('manifest.json', manifest.length, [manifest])
  yield Buffer.alloc(2 * blockBytes)
}
