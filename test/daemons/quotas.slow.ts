import { randomBytes } from 'node:crypto'
import { existsSync, mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { Readable } from 'node:stream'
import { beforeAll, expect, test } from 'vitest'
import { BerthClient, type QuotaView } from '../../src/api/client.ts'
import { describeEntry } from '../../src/audit/describe.ts'
import type { Entry } from '../../src/audit/entry.ts'
import { uploadFolder } from '../../src/cli/upload/folder.ts'
import { chunkOf, encodeManifest, encodeSelection } from '../../src/dataplane/archive/manifest.ts'
import { blobFile } from '../support/blobs.ts'
import { sharedCluster, type TestNode } from '../support/cluster.ts'
import { Holder } from '../support/holder.ts'

const cluster = sharedCluster()
let n1: TestNode
let team: TestNode
let metrics: string

beforeAll(async () => {
  metrics = `127.0.0.1:${await cluster.port()}`
  n1 = await cluster.add('n1', { flags: ['--metrics', metrics] })
  team = await cluster.add('team', { role: 'client', scope: 'a-' })
})

async function quota(prefix: string): Promise<QuotaView | undefined> {
  return (await team.client.call('GET /v1/quotas')).find((one) => one.prefix === prefix)
}

test('a team is refused what breaks a rule, waits for room, and is not stopped by a lower limit', async () => {
  const rules = ['--priority', '0', '--ports', '8000-8099', '--no-exclusive']
  expect(await n1.ok('quota', 'set', 'a-web', '--cpu', '0.2', ...rules)).toBe(
    'quota a-web set, stored on 1 of 1 peer\n',
  )
  await n1.api('PATCH', '/v1/quotas/b-', { instances: 1 })
  await expect(team.api('PATCH', '/v1/quotas/a-web', { cpu: 9 })).rejects.toMatchObject({ code: 'forbidden' })
  const web = { name: 'a-web', command: 'exec sleep 600', replicas: 2, resources: { cpu: 0.1 } }
  await expect(team.apply({ ...web, ports: { https: 443 } })).rejects.toThrow('Use "auto", or one of 8000-8099')
  await team.apply(web)
  await cluster.until(() => cluster.copies('a-web').length === 2)

  const run = team.cli('run', '--name', 'a-web-job', '--cpu', '0.1', '--', 'echo', 'ran')
  await cluster.until(async () => (await team.condition('a-web-job', 'Degraded'))?.reason === 'QuotaExceeded')
  await n1.ok('quota', 'set', 'a-web', '--cpu', '100m', '--unset', 'priority')
  const listed = await team.cli('quota', 'list')
  expect(listed.stdout).toMatch(/^a-web +cpu +0\.2 +0\.1 +0\.1\n.*^a-web +ports +- +8000-8099 /ms)
  expect(listed.stdout).not.toMatch(/^b-|priority/m)
  expect(listed.stderr).toMatch(/a-web: it is exceeded.*\na-web: 1 workload waits/)
  const page = await (await fetch(`http://${metrics}/metrics`)).text()
  expect(page).toContain('berth_quota_excess{prefix="a-web",resource="cpu"} 0.1\n')
  expect(page).toContain('berth_quota_waiting_workloads{prefix="a-web"} 1\n')
  expect(cluster.copies('a-web')).toHaveLength(2)

  await n1.ok('quota', 'delete', 'a-web')
  expect(await run).toMatchObject({ status: 0, stdout: 'ran\n', stderr: expect.stringContaining('the quota "a-web"') })
  const log = (await n1.log()).map((entry) => describeEntry(entry as Entry)).join('\n')
  expect(log).toContain('set the quota a-web to cpu 0.2, priority 0, ports 8000-8099, exclusive no')
  expect(log).toContain('deleted the quota a-web')
})

test('files count once against storage, and uploads that nothing names do not pile up', async () => {
  await n1.api('PATCH', '/v1/quotas/a-', { storage: '1Mi' })
  await cluster.until(() => quota('a-'))
  const upload = (kibibytes: number): Promise<string> => {
    const folder = join(cluster.dir, `folder-${kibibytes}`)
    mkdirSync(folder)
    writeFileSync(join(folder, 'data'), randomBytes(kibibytes * 1024))
    return uploadFolder(new BerthClient({ dir: team.dir }), folder)
  }
  const isOnPeer = (hash: string): boolean => existsSync(blobFile(n1, hash))
  const job = (name: string, files: string): Promise<unknown> =>
    team.apply({ name, kind: 'job', command: 'true', files })

  await expect(upload(1100)).rejects.toThrow('allows 1Mi of storage, and this upload has at least 1.1Mi')
  const named = await upload(600)
  await job('a-one', named)
  await job('a-two', named)
  expect(((await quota('a-'))?.used.storage ?? 0) / 1024).toSatisfy((used) => used > 600 && used < 620)
  const unnamed = await upload(601)
  await expect(job('a-three', unnamed)).rejects.toThrow(/is in use, and this would add 60\d/)
  const latest = await upload(602)
  await cluster.until(() => !isOnPeer(unnamed))
  await expect(job('a-three', unnamed)).rejects.toThrow('later uploads have taken the place of its files')
  expect([named, latest].map(isOnPeer)).toEqual([true, true])

  for (const name of ['a-one', 'a-two']) await team.delete(name)
  await cluster.until(async () => ((await quota('a-'))?.used.storage ?? 0) < 20_000)
  await job('a-three', latest)
})

test('a token with no scope signs a quota itself, and one with a scope only keeps to it', async () => {
  const [admin, ci] = await Promise.all([
    Holder.create(cluster, n1, 'admin', '--admin'),
    Holder.create(cluster, n1, 'ci', '--scope', 'ci-'),
  ])
  const change = { params: { prefix: 'ci-' }, body: { storage: '1Ki', exclusive: false } }
  await admin.client.call('PATCH /v1/quotas/:prefix', change)
  await expect(ci.client.call('PATCH /v1/quotas/:prefix', change)).rejects.toMatchObject({ code: 'forbidden' })
  expect(await ci.client.call('GET /v1/quotas')).toMatchObject([{ prefix: 'ci-', changedBy: { node: 'token:admin' } }])
  const apply = (more: object): Promise<unknown> =>
    ci.client.call('PUT /v1/workloads/:name', {
      params: { name: 'ci-x' },
      body: { name: 'ci-x', command: 'true', ...more },
    })
  await expect(apply({ exclusive: true })).rejects.toThrow('does not allow "exclusive"')
  await expect(apply({ env: { TEXT: 'x'.repeat(1024) } })).rejects.toThrow('allows 1Ki of storage')
  await admin.client.call('DELETE /v1/quotas/:prefix', { params: change.params })
  expect(await ci.client.call('GET /v1/quotas')).toEqual([])
})

test("a token's unfinished uploads count against storage, and cost another scope nothing", async () => {
  await n1.api('PATCH', '/v1/quotas/c-', { storage: '1Mi' })
  const { client } = await Holder.create(cluster, n1, 'c', '--scope', 'c-')
  const folder = join(cluster.dir, 'of-another')
  mkdirSync(folder)
  writeFileSync(join(folder, 'data'), randomBytes(400_000))
  const ofAnother = await uploadFolder(new BerthClient({ dir: n1.dir }), folder)
  /** Sends all chunks but the last, and resolves with their files. */
  const breakOff = async (hash: string, count: number, code: string) => {
    const contents = Array.from({ length: count }, () => randomBytes(200_000))
    const manifest = contents.map(chunkOf)
    const bytes = Readable.from([
      encodeManifest(manifest),
      encodeSelection(manifest, manifest),
      ...contents.slice(0, -1),
    ])
    await expect(client.lines('POST /v1/files/:hash', { params: { hash }, bytes }).next()).rejects.toMatchObject({
      code,
    })
    return manifest.slice(0, -1).map(({ hex }) => join(n1.dir, 'blobs/chunks', hex))
  }

  expect((await breakOff(ofAnother, 6, 'forbidden')).filter(existsSync)).toEqual([])
  const older = await breakOff(ofAnother, 4, 'malformed')
  expect(older.filter(existsSync)).toHaveLength(3)
  const newer = await breakOff(`sha256:${'1'.repeat(64)}`, 4, 'malformed')
  await cluster.until(() => !older.some(existsSync))
  expect(newer.filter(existsSync)).toHaveLength(3)
  expect(existsSync(blobFile(n1, ofAnother))).toBe(true)
})
