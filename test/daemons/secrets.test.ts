import { randomBytes } from 'node:crypto'
import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { afterEach, beforeAll, describe, expect, test } from 'vitest'
import { routes } from '../../src/api/routes/index.ts'
import type { SecretView } from '../../src/model/secret.ts'
import { ifPresent, listFolder, readText } from '../../src/system/files.ts'
import { sha256 } from '../../src/util/hash.ts'
import { sharedCluster, type TestNode, testCluster } from '../support/cluster.ts'

function set(node: TestNode, name: string, value: string | Buffer) {
  const { child, done } = node.begin(['secret', 'set', name])
  child.stdin.end(value)
  return done
}

const secrets = (node: TestNode) => node.api<SecretView[]>('GET', '/v1/secrets')
const fresh = () => randomBytes(16).toString('hex')

/** The value that each copy really has, by /proc. */
const valuesOn = (node: TestNode, workload: string) =>
  node.processes(workload).map(({ pid }) => /(?:^|\0)TOKEN=([^\0]*)/.exec(readText(`/proc/${pid}/environ`) ?? '')?.[1])

const service = (name: string, secret: string, node = 'worker') => ({
  name,
  command: ['sleep', '600'],
  secrets: { TOKEN: secret },
  nodes: [node],
})

describe('a peer, a worker and a scoped client', () => {
  const cluster = sharedCluster()
  const flags = ['--log-level', 'debug']
  let [peer, worker, client] = [] as unknown as [TestNode, TestNode, TestNode]
  const runsWith = (name: string, value: string) =>
    cluster.eventually(() => expect(valuesOn(worker, name)).toEqual([value]))

  beforeAll(async () => {
    peer = await cluster.add('peer', { flags })
    ;[worker, client] = await Promise.all([
      cluster.add('worker', { role: 'worker', flags }),
      cluster.add('client', { role: 'client', scope: 'team-', flags }),
    ])
  })

  afterEach(() => cluster.restore(peer, worker, client))

  test('a value reaches its workload, and no file, command line, diagnostic or answer', async () => {
    const marker = fresh()
    const value = ` é'"$x\n${marker}\n`
    const said = [await set(client, 'team-token', `${value}\n`)]
    expect(said[0]).toMatchObject({ status: 0, stdout: 'team-token set, stored on 1 of 1 peer\n' })
    const health = { command: `test "$(printf %s "$TOKEN" | sha256sum)" = "${sha256(value)}  -"` }
    await client.apply({ ...service('team-app', 'team-token'), health })
    await runsWith('team-app', value)
    await cluster.until(async () => (await peer.condition('team-app', 'Ready'))?.status === 'True')
    await client.apply({ ...service('team-loud', 'team-token'), health: { command: 'echo "$TOKEN"; exit 1' } })
    await cluster.until(async () => (await peer.condition('team-loud', 'Progressing'))?.message.includes('code 1'))

    said.push(await set(peer, 'too-long', marker.repeat(3000)), await peer.cli('secret', 'set', 'misplaced', marker))
    expect(said.map(({ status }) => status)).toEqual([0, 2, 2])
    const paths = routes
      .filter(({ method, kind }) => method === 'GET' && kind === 'json')
      .flatMap(({ path }) => ['team-app', 'team-token'].map((name) => path.replace(/:\w+/g, name)))
    const texts = said.map(({ stdout, stderr }) => stdout + stderr)
    for (const node of cluster.nodes) {
      for (const path of new Set(paths)) texts.push(JSON.stringify(await node.api('GET', path).catch(String)))
      texts.push(JSON.stringify(await node.log()))
    }
    const files = readdirSync(cluster.dir, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile())
    // The daemons run on, and remove a health check's file when the check ends.
    for (const { parentPath, name } of files)
      texts.push(ifPresent(() => readFileSync(join(parentPath, name), 'latin1')) ?? '')
    texts.push(...listFolder('/proc').map((pid) => readText(`/proc/${pid}/cmdline`) ?? ''))
    const everything = texts.join('\n')
    // The search does see what is stored in the clear.
    expect(texts.filter((text) => text.includes('age-encryption.org/v1')).length).toBeGreaterThanOrEqual(3)
    for (const encoding of ['utf8', 'hex', 'base64'] as const) {
      expect(everything.includes(Buffer.from(value).toString(encoding)), encoding).toBe(false)
    }
    expect(everything.includes(marker)).toBe(false)
    expect(
      (await peer.log()).filter(({ type, secret }) => type === 'secret.changed' && secret === 'team-token'),
    ).toMatchObject([{ secret: 'team-token', change: 'set', actor: { node: 'client', user: expect.any(String) } }])
  })

  test('a workload waits for a missing secret, an update to one stops nothing, and a new value takes a restart', async () => {
    const missing = (name: string) =>
      cluster.eventually(async () =>
        expect(await peer.condition('late', 'Ready')).toMatchObject({
          reason: 'SecretMissing',
          message: expect.stringContaining(`berth secret set ${name}`),
        }),
      )
    expect((await peer.apply(service('late', 'first'))).warnings).toEqual([expect.stringContaining('is not set')])
    await missing('first')
    expect(await peer.decisions('late')).toEqual([])
    await set(peer, 'first', 'one')
    await runsWith('late', 'one')

    expect((await set(peer, 'first', 'two')).stderr).toContain('instances of late keep their value')
    await peer.apply(service('late', 'second'))
    await missing('second')
    expect(valuesOn(worker, 'late')).toEqual(['one'])
    await peer.apply(service('late', 'first'))
    await peer.api('POST', '/v1/workloads/late/changes', { do: 'restart' })
    await runsWith('late', 'two')
  })

  test('a client keeps to its scope, and a worker has no say', async () => {
    await set(peer, 'root-token', fresh())
    await set(peer, 'team-shared', fresh())
    const names = (await secrets(client)).map(({ name }) => name)
    expect(names).toContain('team-shared')
    expect(names).not.toContain('root-token')
    for (const node of [client, worker]) {
      expect(await set(node, 'root-token', 'mine')).toMatchObject({
        status: 1,
        stderr: expect.stringContaining('may not use'),
      })
      await expect(node.api('DELETE', '/v1/secrets/root-token')).rejects.toThrow('may not use')
    }
    await expect(client.apply(service('team-greedy', 'root-token'))).rejects.toThrow('outside the scope of client')
    await client.ok('secret', 'delete', 'team-shared')
    expect((await secrets(peer)).map(({ name }) => name)).not.toContain('team-shared')
  })

  test.for([
    ['nothing', '\n', 'is empty'],
    ['a NUL', 'a\0b', 'is not text'],
    ['bytes that are not UTF-8', Buffer.of(0xff, 0xfe), 'is not text'],
    ['one byte too many', 'x'.repeat(65_537), 'is over 64 KiB'],
  ] as const)('a value of %s is refused', async ([, value, why]) => {
    expect(await set(peer, 'bad', value)).toMatchObject({ status: 2, stderr: expect.stringContaining(why) })
  })

  test('--file keeps the last line end, and takes bytes that are not text', async () => {
    const value = `${fresh()}\r\n`
    await peer.ok('secret', 'set', 'key', '--file', cluster.file('key', value))
    await peer.apply(service('signer', 'key'))
    await runsWith('signer', value)
    expect(await peer.cli('secret', 'set', 'key', '--file', cluster.file('binary', 'a\0b'))).toMatchObject({
      status: 0,
      stderr: expect.stringContaining('no new instance of signer starts'),
    })
    expect(await secrets(peer)).toContainEqual(expect.objectContaining({ name: 'key', binary: true }))
  })

  test('a host restarts an instance, with the largest value, while no peer is there', async () => {
    const value = fresh().repeat(2048)
    await set(peer, 'kept', `${value}\r\n`)
    await peer.apply(service('alone', 'kept'))
    await runsWith('alone', value)
    await Promise.all([peer.kill(), worker.kill()])
    for (const { pid } of worker.processes('alone')) process.kill(pid, 'SIGKILL')
    await cluster.until(() => worker.processes('alone').length === 0)
    await worker.start()
    await runsWith('alone', value)
  })
})

test('a peer that joins later reads an earlier secret, and one that is forgotten is left out', async () => {
  const cluster = testCluster()
  const value = fresh()
  const n1 = await cluster.add('n1')
  await set(n1, 'early', value)
  const [n2, n3] = await Promise.all([cluster.add('n2'), cluster.add('n3')])
  const readersAre = (readers: string[], ...nodes: TestNode[]) =>
    cluster.eventually(async () => {
      for (const node of nodes) expect(await secrets(node)).toMatchObject([{ version: 1, readers }])
    })
  await readersAre(['n1', 'n2', 'n3'], n1, n2, n3)
  await n1.kill()
  await n2.api('POST', '/v1/nodes/n1/forget')
  await readersAre(['n2', 'n3'], n2, n3)
  await n3.apply(service('app', 'early', 'n3'))
  await cluster.eventually(() => expect(valuesOn(n3, 'app')).toEqual([value]))
})
