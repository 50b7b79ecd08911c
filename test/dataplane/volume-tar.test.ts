import { execFileSync } from 'node:child_process'
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { Readable } from 'node:stream'
import { buffer } from 'node:stream/consumers'
import { gzipSync } from 'node:zlib'
import { Header, type HeaderData } from 'tar'
import { expect, onTestFinished, test } from 'vitest'
import { digestOf, packVolume, unpackVolume } from '../../src/dataplane/volumes/tar.ts'
import { volumeTools } from '../../src/supervisor/volume-tools.ts'

async function site() {
  const dir = mkdtempSync(join(tmpdir(), 'berth-tar-'))
  onTestFinished(() => rmSync(dir, { recursive: true }))
  const user = process.getuid?.() === 0 ? { uid: 65534, gid: 65534 } : undefined
  const tools = await volumeTools(dir, { user, runFlags: [] }, () => Promise.reject(new Error('none')))
  const [from, to, outside] = ['from', 'to', 'outside'].map((name) => join(dir, 'volumes', name))
  for (const folder of [from, to, outside]) mkdirSync(folder)
  const sh = (script: string, cwd = from) => execFileSync('sh', ['-ec', script], { cwd, encoding: 'utf8' })
  const unpack = (bytes: Buffer) => unpackVolume(tools, to, Readable.from([bytes]))
  return { tools, from, to, outside, sh, unpack, digest: (path: string) => digestOf(tools, path, true, () => true) }
}

/** An archive of empty entries. */
function archiveOf(...entries: HeaderData[]): Buffer {
  const blocks = entries.map((entry) => {
    const block = Buffer.alloc(512)
    new Header({ mode: 0o644, size: 0, uid: 0, gid: 0, mtime: new Date(0), type: 'File', ...entry }).encode(block)
    return block
  })
  return Buffer.concat([...blocks, Buffer.alloc(1024)])
}

test('a copy has the modes, links, holes and times of its original, and the digest shows any difference', async () => {
  const { tools, from, to, sh, unpack, digest } = await site()
  sh(`mkdir -m 1750 d; echo a > d/a; ln d/a hard; ln -s /etc/passwd out; mkfifo pipe; truncate -s 8M holes
    echo b > 'new
line'; echo c > "$(printf '\\377%0200d' 0)"; chmod 4711 d/a; touch -d @1000000000.123456789 d/a; chmod 750 .`)
  expect(await unpack(await buffer(packVolume(tools, from)))).toBe(true)
  const listing = "find . -printf '%p %y %m %U %G %n %T@ %l\\n' | sort"
  expect(sh(listing, to)).toBe(sh(listing))
  expect(Number(sh('stat -c %b holes', to))).toBeLessThan(1024)
  let last = await digest(from)
  expect(await digest(to)).toBe(last)
  for (const change of [
    'chmod 700 d',
    'touch d/a',
    'cp -p d/a t; echo x > d/a; touch -r t d/a; rm t',
    'ln -sfn d out',
  ]) {
    sh(change, to)
    const next = await digest(to)
    expect(next, change).not.toBe(last)
    last = next
  }
})

test.for([0, 100, 512, 1024, 2560, 3072])('an archive that is cut off after %i bytes is refused', async (length) => {
  const { from, sh, unpack } = await site()
  // Its last bytes look like an archive's end.
  sh('head -c 2048 /dev/zero > zeros; echo more > more')
  const whole = execFileSync('tar', ['-c', 'zeros', 'more'], { cwd: from })
  await expect(unpack(whole.subarray(0, length))).rejects.toMatchObject({ code: 'invalid' })
})

const escapes: Record<string, (outside: string) => HeaderData[]> = {
  'a parent': () => [{ path: '../outside/new' }],
  'an absolute path': (outside) => [{ path: `${outside}/new` }],
  'an absolute link': (outside) => [{ path: 'l', type: 'SymbolicLink', linkpath: outside }, { path: 'l/new' }],
  'a relative link': () => [{ path: 'l', type: 'SymbolicLink', linkpath: '../outside' }, { path: 'l/kept' }],
  'a hard link': () => [{ path: 'l', type: 'Link', linkpath: '../outside/kept' }],
  'a device': () => [{ path: 'null', type: 'CharacterDevice', devmaj: 1, devmin: 3 }],
}

test.for(Object.keys(escapes))('an archive that leaves its folder by %s is refused', async (name) => {
  const { outside, unpack } = await site()
  writeFileSync(join(outside, 'kept'), 'kept')
  await expect(unpack(archiveOf(...escapes[name](outside)))).rejects.toMatchObject({ code: 'invalid' })
  expect([readdirSync(outside), readFileSync(join(outside, 'kept'), 'utf8')]).toEqual([['kept'], 'kept'])
})

test('a compressed archive and plain text are refused with the cause', async () => {
  const { unpack } = await site()
  await expect(unpack(gzipSync(archiveOf({ path: 'a' })))).rejects.toThrow('Pipe it through gzip -d')
  await expect(unpack(Buffer.alloc(1 << 20, 'text'))).rejects.toThrow('does not look like a tar archive')
})

test('an export fails if a file changes while it is read, and what it gave cannot be imported', async () => {
  const { tools, from, sh, unpack } = await site()
  sh('head -c 4M /dev/urandom > table')
  const chunks: Buffer[] = []
  const read = async () => {
    for await (const chunk of packVolume(tools, from)) if (chunks.push(chunk) === 1) sh('echo row >> table')
  }
  await expect(read()).rejects.toThrow('changed while it was read')
  await expect(unpack(Buffer.concat(chunks))).rejects.toMatchObject({ code: 'invalid' })
})
