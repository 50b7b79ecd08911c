import { mkdirSync, readdirSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { beforeAll, expect, test } from 'vitest'
import type { Spec } from '../../src/model/spec.ts'
import { sharedCluster, type TestNode } from '../support/cluster.ts'

// What apply stores. No container runs: the node's engine only says that it is there.

const cluster = sharedCluster()
let n1: TestNode

beforeAll(async () => {
  const allow = { runtimes: ['process', 'container'] }
  n1 = await cluster.add('n1', { config: { allow, containers: { engine: ['/bin/true'] } } })
})

function project(name: string, files: Record<string, string>) {
  mkdirSync(join(cluster.dir, name), { recursive: true })
  for (const [path, text] of Object.entries(files)) cluster.file(`${name}/${path}`, text)
  const options = { cwd: join(cluster.dir, name), env: { XDG_STATE_HOME: join(cluster.dir, 'state') } }
  return (...flags: string[]) => n1.begin(['apply', '-f', 'compose.yaml', ...flags], options).done
}

const specOf = async (name: string) => (await n1.workload(name))?.spec as Spec | undefined

test.concurrent('a project keeps its host, rolls out a changed secret, and is pruned', async () => {
  const web = 'web: { image: a, scale: 0, restart: always, secrets: [key], volumes: ["./a.conf:/a.conf:ro"] }'
  const rest = 'tool: { image: a, scale: 0, profiles: [ops] } }\nsecrets: { key: { file: key.txt } }'
  const files = {
    'a.conf': 'one',
    'key.txt': 'hunter1',
    'compose.yaml': `services: { ${web}, old: { image: a, scale: 0 }, ${rest}`,
  }
  const apply = project('shop', files)
  expect(await apply('--profile', 'ops')).toMatchObject({
    status: 0,
    stderr: expect.stringContaining('shop goes on n1'),
  })
  const first = await specOf('shop-web')
  expect(first).toMatchObject({ app: 'shop', nodes: ['n1'], fileMounts: { '/a.conf': 'a.conf' } })

  project('shop', {
    'key.txt': 'hunter2',
    'compose.yaml': `services: { ${web.replace('image: a', 'image: b')}, ${rest}`,
  })
  const dry = await apply('--dry-run', '--prune')
  expect(dry.stdout).toContain(
    '  ~ image: "docker.io/library/a" -> "docker.io/library/b"\n  + labels.compose.secrets-revision: "1"\n',
  )
  expect(dry.stdout).toMatch(/\nshop-old would be deleted \(dry run\)\n$/)
  expect(dry.stdout + dry.stderr).not.toContain('hunter')
  expect(await specOf('shop-web')).toEqual(first)

  expect(JSON.parse((await apply('--prune', '--json')).stdout)).toMatchObject([
    { name: 'shop-web', action: 'updated' },
    { name: 'shop-old', action: 'deleted' },
  ])
  await cluster.until(async () => !(await specOf('shop-old')))
  expect(await specOf('shop-tool')).toBeDefined()
  expect((await specOf('shop-web'))?.files).toBe(first?.files)
  expect(await apply()).toEqual({ status: 0, stdout: expect.stringContaining('shop-web unchanged'), stderr: '' })
  expect(await n1.api('GET', '/v1/secrets')).toMatchObject([{ name: 'shop-key', version: 2 }])
})

test.concurrent('a renamed service is refused while the old one would keep its volume', async () => {
  const file = (name: string, mode = 'rw') => ({
    'compose.yaml': `services: { ${name}: { image: a, scale: 0, volumes: ["data:/data:${mode}"] } }\nvolumes: { data: }`,
  })
  expect(await project('bank', file('db'))()).toMatchObject({ status: 0 })
  expect(await project('bank', file('pg'))()).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('bank-db is not in the file, and still has the volume bank_data'),
  })
  expect(await specOf('bank-pg')).toBeUndefined()
  expect(await project('bank', file('pg', 'ro'))()).toMatchObject({ status: 0 })
})

test.concurrent('a prune stores a renamed workload only once the old one has let go of its volume', async () => {
  const command = ['sh', '-c', 'trap "" TERM; echo up; exec sleep 600']
  const spec = { app: 'wiki', command, nodes: ['n1'], volumes: { pages: '/pages' }, stopGrace: '10m' }
  await n1.apply({ ...spec, name: 'wiki-old' })
  await cluster.until(async () => (await n1.cli('logs', 'wiki-old')).stdout.includes('up'))
  const file = cluster.file('wiki.json', JSON.stringify({ ...spec, name: 'wiki-new', replicas: 0 }))
  const apply = (...flags: string[]) => n1.cli('apply', '-f', file, '--prune', ...flags)
  try {
    expect(await apply('--if-generation', '7')).toMatchObject({ status: 1 })
    expect((await n1.workload('wiki-old'))?.deleting).toBeFalsy()
    // The second finds it being deleted already.
    for (const _ of [1, 2]) {
      expect(await apply('--timeout', '200ms')).toMatchObject({
        status: 3,
        stderr: expect.stringContaining('the file was not applied: wiki-old is still being deleted'),
      })
    }
    expect(await specOf('wiki-new')).toBeUndefined()
  } finally {
    for (const { pid } of n1.processes('wiki-old')) process.kill(pid, 'SIGKILL')
  }
  expect(await apply()).toMatchObject({ status: 0, stdout: expect.stringContaining('wiki-new created') })
  expect(await specOf('wiki-old')).toBeUndefined()
})

test.concurrent('a link out of the project, and what no node allows, are refused, and nothing is stored', async () => {
  const apply = project('bad', { 'compose.yaml': 'services: { a: { image: a, volumes: ["./link:/a:ro"] } }' })
  symlinkSync(cluster.file('private', 'x'), join(cluster.dir, 'bad/link'))
  expect(await apply()).toMatchObject({
    status: 2,
    stderr: expect.stringMatching(/^compose.yaml:1:38: .*--allow-outside/m),
  })
  project('bad', { 'compose.yaml': 'services: { a: { image: a, cap_add: [NET_ADMIN] } }' })
  expect(await apply('--node', 'n1')).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('capabilities: [NET_ADMIN]'),
  })
  expect(await specOf('bad-a')).toBeUndefined()
  expect(readdirSync(join(cluster.dir, 'bad')).sort()).toEqual(['compose.yaml', 'link'])
})

test.concurrent('a dry run of a workload file shows the fields that differ', async () => {
  await n1.apply({ name: 'own', replicas: 0, command: ['a'], env: { A: '1', B: '2' } })
  const file = cluster.file('own.yaml', '{ name: own, replicas: 0, command: [a], env: { A: 3 } }')
  expect(await n1.json('apply', '-f', file, '--dry-run')).toMatchObject([
    {
      action: 'updated',
      changes: [
        { field: 'env.A', from: '1', to: '3' },
        { field: 'env.B', from: '2' },
      ],
    },
  ])
})

test.concurrent('a first dry run asks for nothing that the apply itself would do', async () => {
  const apply = project('first', {
    Dockerfile: 'FROM scratch',
    'key.txt': 'hunter1',
    'compose.yaml': `services: { db: { image: a, secrets: [key] }, web: { build: ., depends_on: [db] } }
secrets: { key: { file: key.txt } }`,
  })
  const { status, stdout, stderr } = await apply('--dry-run')
  expect([status, stderr]).toEqual([0, expect.stringContaining('first would go on n1')])
  expect(stdout).toContain('slot 0: the secret "first-key" would be set by this apply\n')
  expect(stdout).toContain('it waits for first-db, which would be created by this apply\n')
  expect(stdout).toContain('+ push: (not built yet)\n')
  expect(stdout + stderr + (await apply('--dry-run', '--json')).stdout).not.toMatch(/berth secret set|apply both again/)
})
