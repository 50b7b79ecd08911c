import { execFileSync } from 'node:child_process'
import { once } from 'node:events'
import { readdirSync, readlinkSync } from 'node:fs'
import { createServer } from 'node:http'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { needRoot } from '../adapters/folders.ts'
import { launchOf } from '../contract/runtime.ts'
import { dist, processesWith, sh, type TestNode, testNode, until } from './node.ts'

const ampleMs = 30_000

const server = `
  const server = http.createServer(({ url }, response) => {
    if (url === '/endless%20%C3%A9') response.write('x')
    else if (url === '/open') server.getConnections((_, count) => response.writeHead(199 + count).end())
    else if (url !== '/silent') response.writeHead(Number(url.slice(1)), { location: '/500' }).end()
  })
  server.listen(0, process.argv[1], () => console.log(String(server.address().port)))`

/** An instance whose child listens on that address, and the probes of its port. */
async function serving(node: TestNode, host: string) {
  const run = launchOf([...sh('"$@" & wait'), 'sh', process.execPath, '-e', server, host])
  const port = Number((await node.started(run))[0])
  const binding = { port, to: port, bind: '127.0.0.1' }
  return {
    run,
    binding,
    tcp: (more = {}) => node.runtime.probe({ kind: 'tcp', run, binding, ...more }, ampleMs),
    http: (path: string, ms = ampleMs) => node.runtime.probe({ kind: 'http', run, binding, path }, ms),
  }
}

test('http and tcp probes say what is wrong, and leave no connection open', async () => {
  const node = testNode()
  const { run, binding, tcp, http } = await serving(node, '127.0.0.1')
  for (const path of ['/200', '/302', '/endless é']) expect(await http(path)).toBeUndefined()
  expect(await http('/503')).toBe('GET /503 answered 503')
  expect(await http('/silent', 50)).toBe('no answer within 50 ms')
  expect(await tcp()).toBeUndefined()
  await until(async () => (await http('/open')) === undefined)
  await node.runtime.stop(run)
  await node.runtime.wait(run)
  for (const problem of [await tcp(), await http('/200')])
    expect(problem).toBe(`it does not listen on port ${binding.port}`)
})

test('a probe passes only if the instance itself answers, on either loopback address', async () => {
  const node = testNode()
  const [v6, other] = await Promise.all([serving(node, '::1'), serving(node, '127.0.0.2')])
  const { port } = v6.binding
  const held = `port ${port} is held by another program`
  expect(await other.tcp({ binding: v6.binding })).toBe(held)
  expect(await other.tcp()).toContain(`it listens only on 127.0.0.2:${other.binding.port}`)
  expect(await other.tcp({ binding: { ...other.binding, bind: '127.0.0.2' } })).toBeUndefined()

  const stranger = createServer((_, response) => response.end()).listen(port, '127.0.0.1')
  onTestFinished(() => void stranger.close())
  await once(stranger, 'listening')
  // A new daemon knows the instance from the supervisor's record.
  node.restart()
  expect([await v6.http('/200'), await v6.http('/503')]).toEqual([undefined, 'GET /503 answered 503'])
  expect(await node.runtime.locate(v6.run, v6.binding)).toEqual([{ host: '::1', port }])
  const ports = () => node.runtime.probe({ kind: 'ports', run: v6.run, bindings: [v6.binding] }, ampleMs)
  expect(await ports()).toBeUndefined()
  await node.runtime.stop(v6.run)
  await node.runtime.wait(v6.run)
  expect([await v6.tcp(), await v6.http('/200'), await ports()]).toEqual([held, held, held])
})

test('a daemon that is not root tells whose a socket is, also where a program hides its descriptors', (context) => {
  needRoot(context)
  // A process that has changed its user is hidden from that user, as is one with capabilities.
  const script = `
    import { spawn } from 'node:child_process'
    import { once } from 'node:events'
    import { readListeners } from ${JSON.stringify(join(dist, 'supervisor/ports/listeners.js'))}
    import { identify } from ${JSON.stringify(join(dist, 'supervisor/processes.js'))}
    import { SocketHolders } from ${JSON.stringify(join(dist, 'supervisor/ports/socket-holders.js'))}
    const start = async (port, first, user) => {
      const code = first + '; net.createServer().listen(' + port + ', console.log); process.stdin.resume().on("end", process.exit)'
      const child = spawn(process.execPath, ['-e', code], { ...user, cwd: '/', detached: true })
      await once(child.stdout, 'data')
      return { mark: String(port), groups: [], leader: identify(child.pid) }
    }
    const runs = await Promise.all([
      start(2001, '', { uid: 4321, gid: 4321 }),
      start(2002, 'process.setgid(4321); process.setuid(4321)'),
      start(2003, ''),
      start(2004, 'const { log } = console; console.log = () => (process.setuid(4322), log())'),
    ])
    process.setgid(4321)
    process.setuid(4321)
    for (const run of runs.slice(0, 2))
      console.log((await new SocketHolders().heldBy(run, await readListeners('self'))).map(({ port }) => port).join())
    const bound = (await readListeners('self')).filter(({ port }) => port === 2004)
    console.log((await new SocketHolders().heldBy(runs[3], bound)).length)
    process.exit()`
  const printed = execFileSync('unshare', ['--net', process.execPath, '--input-type=module', '-e', script])
  expect(`${printed}`).toBe('2001\n2002\n1\n')
})

test('with no cgroup, a daemon that has left its session and its variables still answers for its instance', async (context) => {
  needRoot(context)
  const node = testNode()
  await node.superviseAfter('umount -l /sys/fs/cgroup')
  const run = launchOf([
    ...sh('(setsid env -i "$@" &); exec sleep 600'),
    'sh',
    process.execPath,
    '-e',
    server,
    '127.0.0.1',
  ])
  run.env = { ...run.env, BERTH_DECISION: run.id }
  const port = Number((await node.started(run))[0])
  // Nothing else would end it.
  onTestFinished(() => {
    for (const pid of processesWith('cmdline', '/endless')) {
      if (readlinkSync(`/proc/${pid}/cwd`).includes(run.id)) process.kill(Number(pid))
    }
  })
  const binding = { port, to: port, bind: '127.0.0.1' }
  expect(await node.runtime.probe({ kind: 'http', run, binding, path: '/200' }, ampleMs)).toBeUndefined()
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
    import { PortPicker } from ${JSON.stringify(join(dist, 'supervisor/ports/picker.js'))}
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
