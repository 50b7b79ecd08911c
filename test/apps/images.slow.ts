import { execFile, spawn, spawnSync } from 'node:child_process'
import { createHash, randomBytes } from 'node:crypto'
import { existsSync, mkdirSync, readdirSync, statSync, utimesSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest'
import { architecture } from '../../src/system/architecture.ts'
import { lacksPodman, usePodman } from '../supervisor/podman.ts'
import { blobFile as blob, firstReceived, receivedFile, spoil } from '../support/blobs.ts'
import { sharedCluster, type TestNode } from '../support/cluster.ts'
import { operatorAt } from '../support/operator.ts'

const lacksRegistry = !process.env.CI && spawnSync('docker-registry', ['--version']).status !== 0
/** `team:open sesame`, in bcrypt. */
const passwords = 'team:$2b$04$66aDzzp/fdWl11OWQFpxduvzCqDbAfMualrSFLruoeQfYA3nJ/z2u\n'
const command = 'cat /version; trap exit TERM; sleep 600 & wait'

/** It must not block: the proxies between the nodes are in this process. */
function commandOf({ settings }: ReturnType<typeof usePodman>) {
  return async (...args: string[]) =>
    (await promisify(execFile)('podman', [...settings().engine.slice(1), ...args])).stdout.trim()
}

describe.skipIf(lacksPodman || lacksRegistry)('images (need root, podman, busybox-static and docker-registry)', () => {
  const [localPodman, hostPodman] = [usePodman(), usePodman()]
  const [here, there] = [commandOf(localPodman), commandOf(hostPodman)]
  const cluster = sharedCluster({ proxied: true })
  let p1: TestNode
  let p2: TestNode
  let host: TestNode
  let laptop: TestNode
  let localEngine = ''
  const { reaches, removes, shows } = operatorAt(cluster, () => p1)

  const layersOf = async (image: string): Promise<string[]> =>
    JSON.parse(await here('image', 'inspect', '--format={{json .RootFS.Layers}}', image))
  const topOf = async (image: string) => String((await layersOf(image)).at(-1))
  const onHost = async () => (await there('images', '--all', '--quiet', '--no-trunc')).split('\n')

  /** The test's image with one more layer for each file. */
  async function build(
    name: string,
    files: Record<string, string | Buffer>,
    from = localPodman.image,
    ...flags: string[]
  ) {
    const folder = join(cluster.dir, `build-${randomBytes(4).toString('hex')}`)
    mkdirSync(folder)
    for (const [file, content] of Object.entries(files)) writeFileSync(join(folder, file), content)
    const copies = Object.keys(files).map((file) => `COPY ${file} /\n`)
    writeFileSync(join(folder, 'Containerfile'), `FROM ${from}\n${copies.join('')}`)
    await here('build', '--quiet', '--layers', '--pull=never', '--tag', name, ...flags, folder)
    return name
  }

  function apply(spec: object, ...flags: string[]) {
    const file = cluster.file(`${randomBytes(4).toString('hex')}.json`, JSON.stringify(spec))
    return laptop.begin(['apply', '-f', file, ...flags], { env: { BERTH_ENGINE: localEngine } }).done
  }

  async function push(name: string, image: string, fields: object = {}) {
    const { status, stderr } = await apply({ name, image, push: true, command, ...fields })
    expect(status, stderr).toBe(0)
    return String(/sha256:\w+/.exec(stderr)?.[0])
  }

  async function outputOf(name: string) {
    let output = ''
    for await (const event of p1.client.lines('GET /v1/workloads/:name/logs', { params: { name } })) {
      if (event.type === 'output') output += Buffer.from(event.data, 'base64')
    }
    return output
  }

  const prints = (name: string, output: string) =>
    cluster.eventually(async () => expect(await outputOf(name)).toBe(output))
  const isRefused = (name: string, why: RegExp) =>
    reaches(name, 'Degraded', { status: 'True', reason: 'FetchFailed', message: expect.stringMatching(why) })

  /** As if two days had passed. A daemon sweeps when it starts. */
  async function age(node: TestNode) {
    const then = new Date(Date.now() - 48 * 3_600_000)
    await node.stop()
    for (const folder of ['blobs', 'images'].map((name) => join(node.dir, name)).filter(existsSync)) {
      for (const name of readdirSync(folder)) utimesSync(join(folder, name), then, then)
    }
    await cluster.restore(
      node,
      ...cluster.nodes.filter((other) => other !== node && other !== host && other !== laptop),
    )
  }

  let registry = ''
  let stopRegistry = () => {}
  beforeAll(async () => {
    const port = await cluster.port()
    registry = `127.0.0.1:${port}`
    const config = {
      version: '0.1',
      storage: { filesystem: { rootdirectory: join(cluster.dir, 'registry') } },
      http: { addr: registry },
      auth: { htpasswd: { realm: 'test', path: cluster.file('passwords', passwords) } },
    }
    const server = spawn('docker-registry', ['serve', cluster.file('registry.yml', JSON.stringify(config))], {
      stdio: 'ignore',
    })
    stopRegistry = () => void server.kill('SIGKILL')
    const registries = cluster.file('registries.conf', `[[registry]]\nlocation = "${registry}"\ninsecure = true\n`)

    localEngine = cluster.file('engine', `#!/bin/sh\nexec ${localPodman.settings().engine.join(' ')} "$@"\n`, 0o755)
    hostPodman.variant('shop', 'echo theirs >version')
    hostPodman.variant('operators', 'echo mine >version')
    p1 = await cluster.add('p1')
    p2 = await cluster.add('p2')
    host = await cluster.add('host', {
      role: 'worker',
      config: { allow: { runtimes: ['container'] }, containers: hostPodman.settings() },
      env: { CONTAINERS_REGISTRIES_CONF: registries },
    })
    laptop = await cluster.add('laptop', { role: 'client' })
    await cluster.until(async () => (await laptop.sees(host))?.runtimes.includes('container'))
    await cluster.until(async () => (await fetch(`http://${registry}/v2/`)).status === 401)
  })
  afterEach(async () => {
    await cluster.restore(p1, p2, host, laptop)
    await removes(...(await p1.workloads()).map(({ name }) => name))
  })
  afterAll(() => stopRegistry())

  test('a pushed image runs by digest, sets no tag, and its next version sends only the new layer', async () => {
    const base = await build('localhost/base:1', { library: randomBytes(2 ** 20) })
    // The host has another team's image of the same name.
    const theirs = 'localhost/shop:1'
    const theirId = await there('image', 'inspect', '--format={{.Id}}', theirs)
    const first = await push('shop', await build(theirs, { version: 'one\n' }, base))
    await prints('shop', 'one\n')
    expect(await there('image', 'inspect', '--format={{len .RepoTags}}', first)).toBe('0')
    expect(await there('image', 'inspect', '--format={{.Id}}', theirs)).toBe(theirId)
    expect((await host.log('shop')).filter(({ type }) => type === 'instance.started')).toMatchObject([
      { imageDigest: first },
    ])

    expect(await push('shop', theirs)).toBe(first)
    const again = await apply({ name: 'shop', image: theirs, push: true, command })
    expect(again.stderr).toContain(`image ${theirs} unchanged, ${first}`)
    const dry = await apply({ name: 'shop', image: theirs, push: true, command }, '--dry-run', '--json')
    expect(JSON.parse(dry.stdout)).toMatchObject([{ action: 'unchanged' }])
    expect(await p1.workload('shop')).toMatchObject({ generation: 1 })

    const shared = await layersOf(base)
    const copies = () => [p1, p2, host].flatMap((node) => shared.map((layer) => statSync(blob(node, layer)).ino))
    const before = await cluster.until(copies)
    await push('shop', await build(theirs, { version: 'two\n' }, base))
    await prints('shop', 'two\n')
    expect(copies()).toEqual(before)

    await p1.apply({ name: 'by-id', image: first, command: 'cat /version' })
    await isRefused('by-id', /Could not pull/)
    await p1.ok('rollback', 'shop')
    await prints('shop', 'one\n')
  })

  test('the peers keep it once the laptop has gone, and a download goes on after a broken link', async () => {
    const data = randomBytes(48 * 2 ** 20)
    const image = await build('localhost/large:1', { data })
    const large = await topOf(image)
    await push('large', image, {
      command: 'busybox sha256sum </data; sleep 600',
      stopGrace: '1s',
      selector: 'late=true',
    })
    await cluster.until(() => [p1, p2].every((peer) => existsSync(blob(peer, large))))
    await laptop.kill()
    await age(p1)
    await age(p2)
    await cluster.linked(host, p1, p2)
    const labelled = p1.ok('node', 'label', 'host', 'late=true')
    // The proxies are in this process, so few bytes pass between two looks.
    while (!statSync(receivedFile(host, large), { throwIfNoEntry: false })?.size) await new Promise(setImmediate)
    cluster.partition([host], [p1, p2])
    await labelled
    await cluster.until(async () => !(await host.sees(p1))?.online && !(await host.sees(p2))?.online)
    expect(existsSync(blob(host, large))).toBe(false)
    // Were the download to begin again, it would get this spoilt chunk.
    for (const peer of [p1, p2]) spoil(peer, large, firstReceived(host, large))
    cluster.heal()
    await prints('large', `${createHash('sha256').update(data).digest('hex')}  -\n`)
  })

  test('a layer that does not match its digest is not run, and the old version keeps running', async () => {
    await push('checked', await build('localhost/checked:1', { version: 'good\n' }))
    await prints('checked', 'good\n')
    const [{ id }] = await shows('checked', { state: 'running' })
    const image = await build('localhost/checked:2', { version: 'spoilt\n' })
    const layer = await topOf(image)
    const hash = await push('parked', image, { selector: 'never=true' })
    await cluster.until(() => [p1, p2].every((peer) => existsSync(blob(peer, layer))))
    for (const peer of [p1, p2]) spoil(peer, layer)
    await p1.apply({ name: 'checked', image, push: hash, command: 'cat /version' })
    await isRefused('checked', /does not match/)
    await shows('checked', { id, state: 'running' })
    expect(await onHost()).not.toContain(hash)
  })

  test('an image for another architecture is refused by apply, and by a host', async () => {
    const other = architecture === 'arm64' ? 'amd64' : 'arm64'
    const image = await build('localhost/foreign:1', { version: 'foreign\n' }, 'scratch', `--arch=${other}`)
    const why = new RegExp(`wrong architecture: it is built for linux/${other}, and host is linux/${architecture}`)
    expect(await apply({ name: 'foreign', image, push: true })).toMatchObject({
      status: 2,
      stderr: expect.stringMatching(why),
    })
    expect(await p1.workloads()).toEqual([])
    await push('foreign', image, { selector: 'joins=later' })
    await p1.ok('node', 'label', 'host', 'joins=later')
    await isRefused('foreign', why)
    expect(existsSync(blob(host, await topOf(image)))).toBe(false)
  })

  test('an image that is not on this machine is refused', async () => {
    const { status, stderr } = await apply({ name: 'absent', image: 'localhost/absent:1', push: true })
    expect([status, stderr]).toEqual([1, expect.stringContaining('localhost/absent:1 is not on this machine')])
  })

  test('an image that was pruned while its container was down is loaded again', async () => {
    const hash = await push('pruned', await build('localhost/pruned:1', { version: 'back\n' }))
    await prints('pruned', 'back\n')
    host.freeze()
    await there('rmi', '--force', hash)
    expect(await onHost()).not.toContain(hash)
    host.thaw()
    await shows('pruned', { state: 'running', restarts: 1 })
  })

  test('a host removes the images that Berth brought and nothing needs, and no others', async () => {
    const pushed = async (name: string) => {
      const hash = await push(name, await build(`localhost/${name}:1`, { version: `${name}\n` }))
      await prints(name, `${name}\n`)
      return hash
    }
    const [needed, tagged, unused] = [await pushed('needed'), await pushed('tagged'), await pushed('unused')]
    const operators = 'localhost/operators:1'
    await p1.apply({ name: 'local', image: operators, command })
    await prints('local', 'mine\n')
    await there('tag', tagged, 'localhost/adopted:1')
    await removes('tagged', 'unused', 'local')
    await age(host)
    await age(p1)
    await cluster.until(async () => !(await onHost()).includes(unused))
    const [unusedLayer, neededLayer] = [await topOf('localhost/unused:1'), await topOf('localhost/needed:1')]
    await cluster.until(() => [host, p1].every((node) => !existsSync(blob(node, unusedLayer))))
    expect(await onHost()).toEqual(expect.arrayContaining([needed, tagged]))
    await there('image', 'exists', operators)
    for (const node of [host, p1]) expect(existsSync(blob(node, neededLayer))).toBe(true)
  })

  test('a private image needs its login, also once it is cached', async () => {
    const publish = async (tag: string) => {
      const image = await build(`${registry}/team/app:${tag}`, { version: `${tag}\n` })
      await here('push', '--quiet', '--tls-verify=false', '--creds=team:open sesame', image)
      return image
    }
    const [image, next] = [await publish('1'), await publish('2')]
    await p1.ok('secret', 'set', 'right', '--file', cluster.file('right', 'team:open sesame\r\n'))
    await p1.ok('secret', 'set', 'wrong', '--file', cluster.file('wrong', 'team:guess'))
    await p1.apply({ name: 'owner', image, command, pullSecret: 'right' })
    await prints('owner', '1\n')
    const id = `sha256:${await there('image', 'inspect', '--format={{.Id}}', image)}`

    await host.restart()
    await p1.apply({ name: 'without', image, command })
    await p1.apply({ name: 'guess', image, command, pullSecret: 'wrong' })
    await p1.apply({ name: 'by-id', image: id, command })
    await isRefused('without', /name its login in "pullSecret"/)
    await isRefused('guess', /invalid username|unauthorized/)
    await isRefused('by-id', /Could not pull/)
    expect((await there('ps', '--quiet')).split('\n')).toHaveLength(1)
    await removes('without', 'guess', 'by-id')

    // An update fetches with the login before it stops anything.
    const [old] = await shows('owner', { state: 'running' })
    await p1.apply({ name: 'owner', image: `${registry}/team/app:absent`, command, pullSecret: 'right' })
    await isRefused('owner', /manifest unknown/)
    await shows('owner', { id: old.id, state: 'running' })
    await p1.apply({ name: 'owner', image: next, command, pullSecret: 'right' })
    await prints('owner', '2\n')

    stopRegistry()
    await p1.apply({ name: 'offline', image: next, command, pullSecret: 'right' })
    await prints('offline', '2\n')
    const encoded = Buffer.from('team:open sesame').toString('base64')
    expect(spawnSync('grep', ['-rlaF', '-e', 'open sesame', '-e', encoded, host.dir]).stdout.toString()).toBe('')

    await age(host)
    await cluster.until(async () => !(await onHost()).includes(id))
    await there('image', 'exists', next)
  })
})
