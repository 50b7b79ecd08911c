import { execFileSync } from 'node:child_process'
import { once } from 'node:events'
import { readdirSync } from 'node:fs'
import { createServer } from 'node:http'
import type { AddressInfo } from 'node:net'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { needRoot } from '../adapters/folders.ts'
import { launchOf } from '../contract/runtime.ts'
import { dist, processesWith, sh, testNode, until } from './node.ts'

const host = '127.0.0.1'
const ampleMs = 30_000

test('http and tcp probes say what is wrong, and leave no connection open', async () => {
  const { runtime } = testNode()
  const server = createServer(({ url }, response) => {
    if (url === '/endless%20%C3%A9') response.write('x')
    else if (url !== '/silent') response.writeHead(Number(url?.slice(1)), { location: '/500' }).end()
  }).listen(0, host)
  onTestFinished(() => void server.close())
  await once(server, 'listening')
  const { port } = server.address() as AddressInfo
  const http = (path: string, timeoutMs = ampleMs) => runtime.probe({ kind: 'http', host, port, path }, timeoutMs)
  for (const path of ['/200', '/302', '/endless é']) expect(await http(path)).toBeUndefined()
  expect(await http('/503')).toBe('GET /503 answered 503')
  expect(await http('/silent', 50)).toBe('no answer within 50 ms')
  expect(await runtime.probe({ kind: 'tcp', host, port }, ampleMs)).toBeUndefined()
  await until(() => new Promise((resolve) => server.getConnections((_, count) => resolve(count === 0))))

  const closed = await runtime.pickPort(new Set())
  expect(await runtime.probe({ kind: 'tcp', host, port: closed }, ampleMs)).toContain('ECONNREFUSED')
  expect(await runtime.probe({ kind: 'http', host, port: closed, path: '/' }, ampleMs)).toContain('ECONNREFUSED')
})

test('a command probe has the user, variables and folder of its instance, and leaves nothing', async () => {
  const node = testNode()
  const launch = launchOf(sh('id -u >user; echo up; exec sleep 600'), { env: { MODE: 'on' } })
  await node.started(launch)
  const probe = (argv: string[], timeoutMs = ampleMs) =>
    node.runtime.probe({ kind: 'command', launch, argv }, timeoutMs)
  expect(await probe(sh('[ "$(cat user) $MODE" = "$(id -u) on" ]'))).toBeUndefined()
  expect(await probe(sh('echo too slow; exit 2'))).toBe('its command exited with code 2: too slow')
  expect(await probe(['no-such-program'])).toMatch(/could not start.*not found/)
  expect(await probe(sh('trap "" TERM; sleep 600 & wait'), 100)).toBe('no answer within 100 ms')
  await node.runtime.stop({ id: launch.id, attempt: 1 })
  await until(() => readdirSync(join(node.dir, 'supervisor/runs')).length === 1)
  expect(processesWith('environ', `=${launch.id}\0`)).toHaveLength(1)
  expect((await node.output(launch.id)).stdout).toBe('up\n')
})

test('a command probe answers in time with the supervisor frozen', async () => {
  const node = testNode()
  await node.runtime.remove('nothing')
  node.signalSupervisor('SIGSTOP')
  expect(await node.runtime.probe({ kind: 'command', launch: launchOf([]), argv: ['true'] }, 50)).toMatch(/no answer/)
})

test('a picked port is outside the ephemeral range and free, and there is an error when none is', (context) => {
  needRoot(context)
  const script = `
    import { once } from 'node:events'
    import { writeFileSync } from 'node:fs'
    import { createServer } from 'node:net'
    import { PortPicker } from ${JSON.stringify(join(dist, 'supervisor/ports.js'))}
    writeFileSync('/proc/sys/net/ipv4/ip_local_port_range', '1026 65532')
    await once(createServer().listen(65534, '0.0.0.0').unref(), 'listening')
    const taken = new Set([1025])
    const picker = new PortPicker()
    try {
      while (taken.size < 10) taken.add(await picker.pick(taken))
    } catch (error) {
      console.log([...taken].sort((a, b) => a - b).join(), error.code)
    }`
  const printed = execFileSync('unshare', ['--net', process.execPath, '--input-type=module', '-e', script])
  expect(`${printed}`).toBe('1024,1025,65533,65535 unavailable\n')
})
