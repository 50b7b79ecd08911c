import { createHash, randomBytes } from 'node:crypto'
import { appendFileSync, existsSync, mkdirSync, readFileSync, statSync, utimesSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { BerthClient } from '../../src/api/client.ts'
import { uploadFolder } from '../../src/cli/upload/folder.ts'
import { openArchive } from '../../src/wire/streams.ts'
import { blobFile as blob, chunkFiles, firstReceived, receivedFile, spoil, storedBytes } from '../support/blobs.ts'
import { sharedCluster, type TestNode } from '../support/cluster.ts'
import { addInsider, type Insider } from '../support/insider.ts'

const cluster = sharedCluster({ proxied: true })
let p1: TestNode
let p2: TestNode
let worker: TestNode
let client: TestNode
let insider: Insider

beforeAll(async () => {
  p1 = await cluster.add('p1')
  ;[p2, worker, client, insider] = await Promise.all([
    cluster.add('p2'),
    cluster.add('worker', { role: 'worker' }),
    cluster.add('client', { role: 'client' }),
    addInsider(cluster, 'insider', { role: 'worker', proxied: false }),
  ])
  await cluster.linked(p2, worker, client)
})
afterAll(() => insider?.daemon.stop())

let folders = 0
function folderWith(data: string | Buffer) {
  const folder = join(cluster.dir, `folder-${folders++}`)
  mkdirSync(folder)
  writeFileSync(join(folder, 'data'), data)
  return folder
}

const upload = (node: TestNode, folder: string, dryRun = false) =>
  uploadFolder(new BerthClient({ dir: node.dir }), folder, { dryRun })
const job = (name: string, files: string, rest = {}, via = p1) =>
  via.apply({ name, kind: 'job', command: 'cat data', files, nodes: ['worker'], ...rest })
const onPeers = (hash: string) => cluster.until(() => [p1, p2].every((peer) => existsSync(blob(peer, hash))))
const refusalOf = (name: string) =>
  cluster.until(async () => (await p1.decisions(name)).find(({ state }) => state === 'refused')?.reason)

test('a dry run gives the same hash, and stores nothing', async () => {
  const folder = folderWith('dry')
  const hash = await upload(p1, folder, true)
  expect(existsSync(blob(p1, hash))).toBe(false)
  expect(await upload(p1, folder)).toBe(hash)
  await expect(upload(worker, folder)).rejects.toMatchObject({ code: 'forbidden' })
})

test('several instances on one host each get their own copy of the files', async () => {
  await job('shared', await upload(p2, folderWith('one\n')), { replicas: 3, command: 'echo more >>data; wc -l <data' })
  expect((await p1.ok('logs', 'shared', '-f')).split('\n').sort()).toEqual(['', '[0] 2', '[1] 2', '[2] 2'])
})

test('a download goes on where it was after a broken link', async () => {
  const data = randomBytes(48 * 2 ** 20)
  const hash = await upload(p1, folderWith(data))
  // A job that no node takes, so that the peers have the files before the worker begins.
  await job('large', hash, { command: 'sha256sum <data', selector: 'never=true' })
  await onPeers(hash)
  await job('large', hash, { command: 'sha256sum <data' })
  // The proxies are in this process, so few bytes pass between two looks.
  while (!statSync(receivedFile(worker, hash), { throwIfNoEntry: false })?.size) await new Promise(setImmediate)
  cluster.partition([worker], [p1, p2, client])
  await cluster.until(async () => !(await worker.sees(p1))?.online && !(await worker.sees(p2))?.online)
  expect(existsSync(blob(worker, hash))).toBe(false)
  // Were the download to begin again, it would get this spoilt chunk.
  for (const peer of [p1, p2]) spoil(peer, hash, firstReceived(worker, hash))
  cluster.heal()
  expect(await p1.ok('logs', 'large', '-f')).toBe(`${createHash('sha256').update(data).digest('hex')}  -\n`)
  await cluster.linked(worker, p1, p2)
})

test.each(['p1', 'p2'])('a source that sends wrong bytes is passed over: %s', async (name) => {
  const hash = await upload(p1, folderWith(`true to ${name}`))
  await job(`spoilt-${name}`, hash, { selector: 'never=true' })
  await onPeers(hash)
  const spoilt = blob(name === 'p1' ? p1 : p2, hash)
  writeFileSync(spoilt, readFileSync(spoilt, 'latin1').replace('true', 'fake'), 'latin1')
  await job(`spoilt-${name}`, hash)
  expect(await p1.ok('logs', `spoilt-${name}`, '-f')).toBe(`true to ${name}`)
})

test('a spoilt beginning from an earlier run is not blamed on the source', async () => {
  const hash = await upload(p1, folderWith('whole'))
  mkdirSync(join(worker.dir, 'blobs'), { recursive: true })
  writeFileSync(`${blob(worker, hash)}.partial`, 'junk')
  await job('junk', hash)
  expect(await p1.ok('logs', 'junk', '-f')).toBe('whole')
  expect(worker.diagnostics()).not.toContain(hash)
})

test('files that no node has fail the placement, with the reason', async () => {
  const hash = `sha256:${'0'.repeat(64)}`
  await job('lost', hash)
  expect(await refusalOf('lost')).toMatch(`no node has the files ${hash}`)
  await p1.delete('lost')
})

test('a worker may fetch only the files of a workload that it shows', async () => {
  const [own, other] = [await upload(p1, folderWith('own')), await upload(p1, folderWith('other'))]
  await job('own', own, { nodes: ['insider'] })
  expect(await p1.ok('logs', 'own', '-f')).toBe('own')
  const [{ id = '' } = {}] = await p1.instances('own')
  const version = insider.daemon.node.host?.assignment(id)?.workload
  const ask = (hash: string, sealed?: Uint8Array) =>
    insider.knock('p1', openArchive, { hash, offset: 0, version: sealed })
  expect(await ask(own, version?.sealed)).toEqual({ sizeBytes: statSync(blob(p1, own)).size })
  const spec = version?.version.spec.replace(own, other)
  const selfSigned = insider.mesh.messageSigner.sign('record', { kind: 'workload', ...version?.version, spec })
  for (const sealed of [undefined, version?.sealed, selfSigned]) {
    await expect(ask(other, sealed)).rejects.toMatchObject({ code: 'forbidden' })
  }
})

test('peers keep the present and the previous files, and sweep the rest', async () => {
  const hashes: string[] = []
  const longAgo = new Date(Date.now() - 2 * 3_600_000)
  for (const data of ['first', 'second', 'third']) {
    hashes.push(await upload(p1, folderWith(data)))
    await p1.apply({ name: 'kept', command: 'exec sleep 600', files: hashes.at(-1), nodes: ['worker'] })
    await onPeers(hashes.at(-1) as string)
    // The old copy keeps it Ready while the new files are fetched.
    await cluster.until(async () => (await p1.json('get', 'kept')).status.slots.updated === 1)
    for (const node of [p2, worker]) utimesSync(blob(node, hashes.at(-1) as string), longAgo, longAgo)
  }
  const held = (node: TestNode) => hashes.map((hash) => existsSync(blob(node, hash)))
  await cluster.eventually(() => expect(held(p2)).toEqual([false, true, true]))
  await cluster.eventually(() => expect(held(worker)).toEqual([false, false, true]))
  await p1.delete('kept')
  await cluster.eventually(() => expect([...held(p2), ...held(worker)]).not.toContain(true))
  // These were written within the hour.
  expect(held(p1)).toEqual([true, true, true])
})

/** What each node gets from all others during `work`. */
async function arriving(nodes: TestNode[], work: () => Promise<unknown>) {
  const totals = () => nodes.map((to) => cluster.nodes.reduce((sum, from) => sum + cluster.sentBytes(from, to), 0))
  const before = totals()
  await work()
  return totals().map((total, at) => total - before[at])
}

test('after a line is inserted, only the chunks around it cross each hop, and are stored', async () => {
  const data = randomBytes(8 * 2 ** 20)
  const folder = folderWith(data)
  const run = async (name: string, content: Buffer) => {
    writeFileSync(join(folder, 'data'), content)
    const hash = await upload(client, folder)
    await job(name, hash, { command: 'sha256sum <data' }, client)
    expect(await p1.ok('logs', name, '-f')).toBe(`${createHash('sha256').update(content).digest('hex')}  -\n`)
    await onPeers(hash)
  }
  const nodes = [p1, p2, worker]
  expect(Math.min(...(await arriving(nodes, () => run('before', data))))).toBeGreaterThan(data.length)
  const stored = [...nodes, client].map(storedBytes)
  const edited = Buffer.concat([data.subarray(0, 3e6), Buffer.from('a line\n'), data.subarray(3e6)])
  expect(Math.max(...(await arriving(nodes, () => run('after', edited))))).toBeLessThan(2e6)
  for (const [at, node] of [...nodes, client].entries()) expect(storedBytes(node) - stored[at]).toBeLessThan(2e6)
})

test('a host that finds a chunk damaged fetches it again', async () => {
  const data = randomBytes(2 ** 20)
  const hash = await upload(p1, folderWith(data))
  await job('healed', hash, { selector: 'never=true' })
  await onPeers(hash)
  const sound = readFileSync(chunkFiles(p1, hash)[1])
  spoil(p1, hash, chunkFiles(p1, hash)[1])
  await job('reader', hash, { command: 'wc -c <data', nodes: ['p1'] })
  await p1.ok('wait', 'reader', '--for', 'condition=Complete')
  expect(readFileSync(chunkFiles(p1, hash)[1]).equals(sound)).toBe(true)
})

test('a scope sends all of what only others have sent, and is spared what it has sent itself', async () => {
  const team = await cluster.add('team', { role: 'client', scope: 'team-' })
  await cluster.linked(team, p2)
  const data = randomBytes(4 * 2 ** 20)
  const folder = folderWith(data)
  const hash = await upload(p1, folder)
  await job('of-another', hash, { selector: 'never=true' })
  await onPeers(hash)
  const sent = async () => {
    const total = () => cluster.sentBytes(team, p1) + cluster.sentBytes(team, p2)
    const before = total()
    await upload(team, folder)
    return total() - before
  }
  expect(await sent()).toBeGreaterThan(data.length)
  appendFileSync(join(folder, 'data'), 'a line\n')
  expect(await sent()).toBeLessThan(2e6)
})

test('a client may leave as soon as it has applied', async () => {
  const hash = await upload(client, folderWith('from the laptop'))
  expect([p1, p2].some((peer) => existsSync(blob(peer, hash)))).toBe(true)
  await job('left', hash, { selector: 'late=true' }, client)
  await client.kill()
  await p1.ok('node', 'label', 'worker', 'late=true')
  expect(await p1.ok('logs', 'left', '-f')).toBe('from the laptop')
  await onPeers(hash)
})
