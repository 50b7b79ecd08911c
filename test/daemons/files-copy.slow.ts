import { createHash, randomBytes } from 'node:crypto'
import { linkSync, mkdirSync, readdirSync, readFileSync, readlinkSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { beforeAll, describe, expect, test } from 'vitest'
import { receiveCopy } from '../../src/cli/copy/receiver.ts'
import { sharedCluster, type TestNode } from '../support/cluster.ts'

const cluster = sharedCluster({ proxied: true })
let peer: TestNode
let worker: TestNode

const script = `
  mkdir -p out/deep/empty; cd out
  head -c 3000000 /dev/urandom >deep/model; sha256sum <deep/model >sum
  : >nothing; echo 'echo hi' >run; chmod +x run
  ln -s deep/model latest; ln -s /etc/passwd absolute; ln -s ../../../key climbing; ln -s / root; mkfifo pipe`

beforeAll(async () => {
  peer = await cluster.add('peer')
  worker = await cluster.add('worker', { role: 'worker' })
  await peer.apply({ name: 'train', kind: 'job', command: script, nodes: ['worker'] })
  await peer.ok('wait', 'train', '--for', 'condition=Complete')
})

let folders = 0
function scratch() {
  const folder = join(cluster.dir, `scratch-${folders++}`)
  mkdirSync(folder)
  return folder
}

describe('from a host', () => {
  test("a finished job's folder arrives whole, less what leads out of it", async () => {
    const dest = join(scratch(), 'results')
    const { status, stderr } = await peer.cli('cp', 'train:out', dest)
    expect(status).toBe(0)
    expect(readdirSync(dest, { recursive: true }).sort()).toEqual([
      'deep',
      'deep/empty',
      'deep/model',
      'latest',
      'nothing',
      'run',
      'sum',
    ])
    const sum = createHash('sha256')
      .update(readFileSync(join(dest, 'deep/model')))
      .digest('hex')
    expect(readFileSync(join(dest, 'sum'), 'utf8')).toBe(`${sum}  -\n`)
    expect(readlinkSync(join(dest, 'latest'))).toBe('deep/model')
    expect(statSync(join(dest, 'run')).mode & 0o100).toBe(0o100)
    for (const name of ['absolute', 'climbing', 'root', 'pipe']) expect(stderr).toContain(`left out: "${name}"`)
  })

  test('a file goes into a folder or replaces a file, and a full folder is left alone', async () => {
    const dest = scratch()
    writeFileSync(join(dest, 'old'), 'old')
    await peer.ok('cp', 'train:out/run', dest)
    await peer.ok('cp', 'train:out/run', join(dest, 'old'))
    await peer.ok('cp', 'train:.', dest)
    expect(readFileSync(join(dest, 'old'), 'utf8')).toBe('echo hi\n')
    expect((await peer.cli('cp', 'train:out', dest)).stderr).toContain('is in the way')
    expect(readdirSync(dest).sort()).toEqual(['old', 'out', 'run'])
  })

  test('no path or link reads outside the working folder', async () => {
    const dest = scratch()
    for (const path of ['../../key', '/etc/passwd', 'out/absolute', 'out/climbing', 'out/root/etc']) {
      expect((await peer.cli('cp', `train:${path}`, dest)).stderr).toContain('leads out of the working folder')
    }
    expect((await peer.cli('cp', 'train:missing', dest)).stderr).toContain('has no "missing"')
    expect(readdirSync(dest)).toEqual([])
  })

  // Only under root does a workload have a user of its own.
  test.skipIf(process.getuid?.() !== 0 && !process.env.CI)("nor does a hard link to another user's file", async () => {
    const [{ id = '' } = {}] = await peer.instances('train')
    linkSync(join(worker.dir, 'key'), join(worker.dir, 'work', id, 'hard'))
    const dest = scratch()
    expect((await peer.cli('cp', 'train:hard', dest)).stderr).toContain("is a hard link to another user's file")
    expect((await peer.cli('cp', 'train:.', dest)).stderr).toContain('left out: "hard"')
    expect(readdirSync(dest)).toEqual(['out'])
  })

  test.each(['stays as it is', 'is rewritten'])('a copy outlasts a cut link while its file %s', async (fate) => {
    const [{ id = '' } = {}] = await peer.instances('train')
    const [source, dest] = [join(worker.dir, 'work', id, 'large'), join(scratch(), 'large')]
    // More than all buffers on the way hold, so that the cut comes within the file.
    writeFileSync(source, randomBytes(24 * 2 ** 20))
    const seen: string[] = []
    async function* cutOnce() {
      const request = { params: { name: 'train' }, query: { path: 'large' } }
      for await (const event of peer.client.lines('GET /v1/workloads/:name/files', request)) {
        if (event.type === 'data' && !seen.includes('data')) {
          cluster.partition([peer], [worker])
          if (fate === 'is rewritten') writeFileSync(source, randomBytes(1000), { flag: 'r+' })
        }
        if (event.type === 'note') cluster.heal()
        if (event.type !== seen.at(-1)) seen.push(event.type)
        yield event
      }
    }
    await receiveCopy(cutOnce(), 'large', dest)
    expect(readFileSync(dest).equals(readFileSync(source))).toBe(true)
    const afterCut = fate === 'is rewritten' ? ['error', 'entry', 'data'] : ['data']
    expect(seen).toEqual(['begin', 'entry', 'data', 'note', ...afterCut])
  })

  test('one of several slots must be named, and a job that waits has no files yet', async () => {
    const dest = join(scratch(), 'slot')
    await peer.apply({ name: 'sweep', kind: 'job', replicas: 2, command: 'echo $BERTH_SLOT >slot', nodes: ['peer'] })
    await peer.apply({ name: 'waits', kind: 'job', command: 'true', selector: 'never=true' })
    await peer.ok('wait', 'sweep', '--for', 'condition=Complete')
    expect(await peer.cli('cp', 'sweep:slot', dest)).toMatchObject({
      status: 2,
      stderr: expect.stringContaining('--slot'),
    })
    await peer.ok('cp', 'sweep:slot', dest, '--slot', '1')
    expect(readFileSync(dest, 'utf8')).toBe('1\n')
    expect((await peer.cli('cp', 'waits:x', dest)).stderr).toContain('has not started yet')
  })
})

describe('whatever a host sends', () => {
  const entry = (fields: object) => ({ type: 'entry', entry: fields })
  const file = (path: string) => [
    entry({ type: 'file', path, sizeBytes: 1, executable: false }),
    { type: 'data', data: 'eA==' },
  ]
  const link = (path: string, target: string) => entry({ type: 'link', path, target })

  test.each([
    ['a path that climbs', true, file('../../../escaped')],
    ['an absolute path', true, file('/dev/null/escaped')],
    ['a link that leads out', true, [link('up', '../../..'), ...file('up/escaped')]],
    ['a file below a link', true, [link('here', '.'), ...file('here/escaped')]],
    ['a file over a link', true, [link('twice', 'escaped'), ...file('twice')]],
    ['a link for a file', false, [link('file', 'escaped')]],
    ['a file that is cut short', true, file('short').slice(0, 1)],
  ])('%s is refused, and leaves nothing', async (_, isFolder, events) => {
    const outside = scratch()
    const dest = join(outside, 'dest')
    mkdirSync(dest)
    async function* sent() {
      yield* [{ type: 'begin', isFolder }, ...events] as never[]
    }
    await expect(receiveCopy(sent(), 'out', dest)).rejects.toMatchObject({ name: 'BerthError' })
    expect(readdirSync(outside, { recursive: true })).toEqual(['dest'])
  })
})
