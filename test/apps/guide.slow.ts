import { execFile, execFileSync, spawnSync } from 'node:child_process'
import { cpSync, existsSync, mkdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { expect, onTestFinished, test } from 'vitest'
import { quote } from '../../src/system/programs.ts'
import { program } from '../support/cluster.ts'
import { lacksNamespaces, NetworkedCluster } from '../support/networked.ts'
import { blocksOf, expectInOrder } from '../support/pages.ts'
import { addEngineNode, image, lacksDocker } from './network-engines.ts'

const root = join(import.meta.dirname, '../..')
/** In Debian's redis-tools, which starts no server. It is the server under that name. */
const redis = '/usr/bin/redis-check-rdb'
const lacksTools =
  !process.env.CI && (lacksNamespaces || !existsSync(redis) || spawnSync('caddy', ['version']).status !== 0)

const blocksToRun = (page: string, language: string) =>
  blocksOf(page, language).filter((text) => !text.startsWith('# on'))

/** Debian's Redis with its libraries and BusyBox, in place of the registry's image. */
function packRedis(folder: string) {
  const script = `mkdir -p bin data; cp /bin/busybox bin; chroot . /bin/busybox --install -s /bin
    cp ${redis} bin/redis-server; cp /usr/bin/redis-cli bin
    ldd bin/redis-* | grep -o '/[^ :]*\\.so[^ :]*' | sort -u | xargs cp -L --parents -t .
    tar -cf ../redis.tar .`
  mkdirSync(join(folder, 'redis'))
  execFileSync('sh', ['-ec', script], { cwd: join(folder, 'redis') })
  return join(folder, 'redis.tar')
}

test.skipIf(lacksTools)(
  'the guide takes a Compose file to machines behind NAT (needs root, podman, caddy and redis-tools)',
  async ({ signal }) => {
    const cluster = new NetworkedCluster()
    onTestFinished(() => cluster.close())
    const edge = await cluster.add('edge', { config: { ingress: { ca: 'internal' } } })
    const add = async (...given: Parameters<typeof addEngineNode> extends [unknown, ...infer Rest] ? Rest : never) => {
      const added = await addEngineNode(cluster, ...given)
      // Before the cluster's, which takes the namespaces away.
      onTestFinished(async () => {
        for (const node of cluster.nodes) await node.kill()
        if (added.node.supervisor()) await added.node.signalSupervisor('SIGTERM')
        await cluster.until(() => !added.node.supervisor())
        await added.close()
      })
      return added
    }
    const host = { role: 'peer', labels: { role: 'app' }, behind: '192.168.1' } as const
    const home = await add('home', 'podman', host)
    const office = await add('office', lacksDocker ? 'podman' : 'Docker', host)
    const laptop = await add('laptop', 'podman', { role: 'client', behind: '192.168.2' })
    const archive = packRedis(cluster.dir)
    for (const { engine } of [home, office]) await engine('import', archive, 'docker.io/library/redis:7')
    await laptop.engine('tag', image, 'docker.io/library/busybox:1.36')
    for (const { node } of [home, office, laptop]) await cluster.linked(node, edge)

    const cwd = join(cluster.dir, 'shop')
    cpSync(join(root, 'examples/shop'), cwd, { recursive: true })
    const guide = readFileSync(join(root, 'docs/guide.md'), 'utf8')
    const authority = join(edge.dir, 'ingress/caddy/data/pki/authorities/local/root.crt')
    const resolve = `shop.example.com:443:${cluster.machineOf(edge).address}`
    const script = [
      `berth() { ${quote(process.execPath)} ${quote(program)} "$@"; }`,
      `ssh() { node=$1; shift 3; berth --dir ${cluster.dir}/$node "$@"; }`,
      `curl() { command curl --silent --show-error --cacert ${authority} --resolve ${resolve} "$@"; }`,
      `trap '[ $? = 0 ] || berth logs --app shop' EXIT`,
      ...blocksToRun(guide, 'sh'),
    ]
    const env = {
      PATH: process.env.PATH,
      HOME: cluster.dir,
      BERTH_DIR: laptop.node.dir,
      BERTH_ENGINE: cluster.file('engine', `#!/bin/sh\nexec ${laptop.argv.join(' ')} "$@"`, 0o755),
    }
    const [command = '', ...args] = [...laptop.node.launch.prefix, 'sh', '-ec', script.join('\n')]
    const { stdout } = await promisify(execFile)(command, args, { cwd, env, signal }).catch((error) => {
      throw new Error(`${error.stdout}\n${error.stderr}`)
    })

    const shown = blocksToRun(guide, 'text').join('').trim().split('\n')
    expect(shown.length).toBeGreaterThan(5)
    expectInOrder(stdout, shown)
    const dump = cluster.file('dump.rdb', execFileSync('tar', ['-xOf', join(cwd, 'dumps.tar')]))
    expect(execFileSync(redis, [dump], { encoding: 'utf8' })).toMatch(/RDB looks OK.*\b2 keys read/s)
    const starts = async (workload: string) =>
      (await home.node.log(workload)).filter(({ type }) => type === 'instance.started').length
    // The database's second start is the restore's. The update must cause none.
    expect([await starts('shop-db'), await starts('shop-migrate')]).toEqual([2, 2])
    expect(await edge.workloads()).toEqual([])
    await edge.ok('audit', 'verify')
  },
)
