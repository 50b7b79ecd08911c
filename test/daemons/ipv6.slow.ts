import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import { expect, test } from 'vitest'
import { program, type TestNode } from '../support/cluster.ts'
import { lacksNamespaces, networkedCluster } from '../support/networked.ts'

const cluster = networkedCluster()

const site = `http.createServer((_, response) => response.end('hello')).listen(process.env.BERTH_PORT_HTTP, '::1')`
const reader = `
  const url = 'http://' + process.env.BERTH_ADDR_SITE
  fetch(url).then((answer) => answer.text()).then((text) => console.log(new URL(url).hostname, text))`

async function runOn(node: TestNode, ...argv: string[]) {
  const [command, ...rest] = [...cluster.machineOf(node).prefix, ...argv]
  return (await promisify(execFile)(command, rest)).stdout
}

const nodeOn = (node: TestNode, ...args: string[]) => runOn(node, process.execPath, ...args)
const get = (node: TestNode, url: string) =>
  nodeOn(node, '-e', `fetch('${url}').then((r) => r.text()).then(console.log)`)

test.skipIf(lacksNamespaces)('a mesh works on machines with IPv6 alone, and without 127.0.0.1', async () => {
  const hub = await cluster.add('hub', { ipv6Only: true, flags: ['--metrics', '[::]:9420'] })
  const edge = await cluster.add('edge', { ipv6Only: true, role: 'worker' })
  expect(await hub.sees(edge)).toMatchObject({ link: 'direct', addresses: ['[fd77:2::2]:7420'] })
  const far = await cluster.prepare('far', { ipv6Only: true, role: 'worker' })
  await runOn(far, 'ip', 'route', 'add', 'unreachable', 'fd77:2::/64')
  await far.start()

  const ported = { ports: { http: 'auto' }, health: { http: '/' } }
  await hub.apply({ name: 'site', nodes: ['edge'], command: [process.execPath, '-e', site], ...ported })
  await cluster.until(async () => (await hub.condition('site', 'Ready'))?.status === 'True')
  const connected = { kind: 'job', nodes: ['far'], connect: { site: 'site:http' } }
  await hub.apply({ name: 'reader', command: [process.execPath, '-e', reader], ...connected })
  await cluster.until(async () => (await hub.condition('reader', 'Complete'))?.status === 'True')
  expect(await hub.ok('logs', 'reader')).toBe('[::1] hello\n')
  expect((await far.sees(edge))?.link).toBe('relayed')

  const { output } = hub.begin(['forward', 'site', '8080:http'])
  await cluster.until(() => (output.stdout + output.stderr).includes('[::1]:8080'))
  const doctor = nodeOn(edge, program, 'doctor', '--dir', edge.dir, '--join', await hub.invite('worker'))
  expect(
    await Promise.all([get(hub, 'http://[::1]:8080'), get(edge, 'http://[fd77:1::2]:9420/metrics'), doctor]),
  ).toEqual([
    'hello\n',
    expect.stringContaining('# TYPE berth_'),
    expect.stringContaining("the inviter's address [fd77:1::2]:7420 takes connections"),
  ])
})
