import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { existsSync, mkdirSync, readdirSync, readFileSync, statSync, symlinkSync, writeFileSync } from 'node:fs'
import { connect, createServer } from 'node:net'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { reasonOf } from '../../src/model/exit.ts'
import { readOutput } from '../../src/supervisor/output/reader.ts'
import { maxLineLength } from '../../src/supervisor/protocol.ts'
import { smallDisk } from '../adapters/folders.ts'
import { launchOf } from '../contract/runtime.ts'
import { isRunning, sh, supervisorProgram, type TestNode, testNode, until } from './node.ts'

const socketOf = (node: TestNode) => join(node.dir, 'supervisor/control.sock')
const sleeper = () => launchOf(sh('echo $$; exec sleep 600'))
const awaitFile = (name: string) => `until [ -e ${name} ]; do sleep 0.02; done`

test('jobs that end at once each yield their exit code and all their output', async () => {
  const node = testNode()
  const codes = Array.from({ length: 100 }, (_, code) => code)
  const results = await Promise.all(codes.map((n) => node.run(launchOf(sh(`echo o${n}; echo e${n} >&2; exit ${n}`)))))
  expect(results).toEqual(
    codes.map((code) => ({ exit: { reason: 'Exited', code }, stdout: `o${code}\n`, stderr: `e${code}\n` })),
  )
})

test('a job that ends with no daemon loses nothing, and its supervisor then leaves', async () => {
  const node = testNode()
  const launch = launchOf(sh(`echo before; ${awaitFile('go')}; echo after; exit 9`))
  await node.started(launch)
  node.runtime.close()
  writeFileSync(join(node.runtime.workDir(launch.id), 'go'), '')
  await until(() => node.supervisors().length === 0)
  expect((await node.output(launch.id)).stdout).toBe('before\nafter\n')
  expect(await node.restart().wait(launch)).toEqual({ reason: 'Exited', code: 9 })
})

test('no supervisor runs until one is needed, and it loads no package', async () => {
  const node = testNode({ nodeFile: { allow: { runtimes: ['process'] } } })
  await node.runtime.abilities()
  expect(node.supervisors()).toEqual([])
  const imported = readFileSync(supervisorProgram, 'utf8').match(/(?<=\bfrom\s*")[\w:./@-]+(?=";)/g) ?? []
  expect(imported).toContain('node:child_process')
  expect(imported.filter((name) => !name.startsWith('node:'))).toEqual([])
})

test('of supervisors started together, one stays', async () => {
  const node = testNode()
  const rivals = Array.from({ length: 4 }, () => spawn(process.execPath, [supervisorProgram, node.dir]))
  expect((await node.run(launchOf(['true']))).exit.code).toBe(0)
  await until(() => node.supervisors().length === 1)
  await until(() => rivals.filter(({ exitCode }) => exitCode === 0).length >= 3)
})

test('a supervisor that is killed as it starts is replaced, and that is no error', async () => {
  const node = testNode()
  const ran = node.run(launchOf(['true']))
  await until(() => node.supervisors().length > 0)
  node.signalSupervisor('SIGKILL')
  await ran
  expect((await node.run(launchOf(['true']))).exit.code).toBe(0)
  expect(node.errors).toEqual([])
})

test('a state folder deeper than a socket path may be works', async () => {
  const node = testNode({ name: `${'d'.repeat(100)}/with 'space'/${'e'.repeat(100)}` })
  expect((await node.run(launchOf(['pwd']))).stdout).toContain(node.dir)
})

test("a start that an earlier daemon's connection delivers late is dropped", async () => {
  const node = testNode()
  await node.started(sleeper())
  node.runtime.close()
  const old = connect({ path: socketOf(node), allowHalfOpen: true })
  await once(old, 'data')
  const superseded = once(old, 'end')
  await node.restart().remove('nothing')
  await superseded
  const launch = launchOf(['true'])
  const setup = { hookDir: '/', hookHome: '/', allowedPaths: [], engines: [], runFlags: [] }
  old.end(`${JSON.stringify({ op: 'start', seq: 0, launch, setup })}\n`)
  await once(old, 'close')
  await node.runtime.remove('nothing')
  expect(await node.runtime.wait(launch)).toEqual({ reason: 'NeverStarted' })
})

test('a daemon that was superseded lets go, and does not take the supervisor back', async () => {
  const node = testNode()
  await node.started(sleeper())
  node.runtime = node.connect()
  await node.runtime.remove('nothing')
  await until(() => node.errors.length > 0)
  expect((await node.run(launchOf(['true']))).exit.code).toBe(0)
  expect(node.errors).toEqual([expect.stringContaining('another daemon has taken over')])
})

test('junk or an endless line ends the connection, and no run', async () => {
  const node = testNode()
  const [pid] = await node.started(sleeper())
  node.runtime.close()
  for (const junk of ['not json\n', 'null\n', 'x'.repeat(maxLineLength + 1)]) {
    const socket = connect(socketOf(node)).on('error', () => {})
    socket.resume().write(junk)
    await until(() => socket.destroyed)
  }
  expect(isRunning(Number(pid))).toBe(true)
  expect(node.supervisors()).toHaveLength(1)
})

test('a supervisor of another version is sent nothing, is named, and is replaced once it has gone', async () => {
  const node = testNode()
  let received = ''
  const other = createServer((socket) => {
    socket.on('error', () => {}).on('data', (bytes) => (received += bytes))
    socket.write('{"type":"hello","version":999,"pid":12345}\n')
  }).listen(socketOf(node))
  onTestFinished(() => void other.close())
  await once(other, 'listening')
  const result = node.run(launchOf(['true']))
  await until(() => node.errors.length > 0)
  expect(node.errors[0]).toMatch(/protocol 999.*kill 12345/)
  other.close()
  expect((await result).exit.code).toBe(0)
  expect(received).toBe('')
})

test('SIGTERM makes the supervisor stop its runs gently', async () => {
  const node = testNode()
  const launch = launchOf(sh('trap "echo bye; exit" TERM; echo hello; sleep 600 & wait'))
  await node.started(launch)
  node.signalSupervisor('SIGTERM')
  expect(await node.runtime.wait(launch)).toMatchObject({ reason: 'Unknown', message: expect.stringMatching(/told/) })
  expect((await node.output(launch.id)).stdout).toBe('hello\nbye\n')
})

test.each(['job', 'supervisor'])(
  'a job that a shutdown ends is no success, with the %s signalled first',
  async (first) => {
    const node = testNode()
    const launch = launchOf(sh('trap "exit 0" TERM; echo $$; sleep 600 & wait'))
    const job = Number((await node.started(launch))[0])
    const supervisor = node.supervisors()[0] as number
    // As in systemd's last sweep, the supervisor is held, and then finds both its signal and the job's exit.
    process.kill(supervisor, 'SIGSTOP')
    if (first === 'supervisor') process.kill(supervisor, 'SIGTERM')
    process.kill(job, 'SIGTERM')
    await until(() => !isRunning(job))
    if (first === 'job') process.kill(supervisor, 'SIGTERM')
    process.kill(supervisor, 'SIGCONT')
    const exit = await node.runtime.wait(launch)
    expect(exit).toMatchObject({ reason: 'Unknown', interrupted: true, code: 0 })
    expect(reasonOf(exit)).toBe('Interrupted')
  },
)

test('a crash loop keeps one small record with no variable in it, leaks nothing, and repeats no attempt', async () => {
  const node = testNode()
  const launch = launchOf(sh('echo x; exit 1'), { env: { PASSWORD: 'hunter2' } })
  const openFiles = () => readdirSync(`/proc/${node.supervisors()[0]}/fd`).length
  let openAtFirst = 0
  for (let attempt = 0; attempt <= 48; attempt++) {
    await node.runtime.start({ ...launch, attempt })
    expect(readFileSync(join(node.dir, 'supervisor/runs', launch.id), 'utf8')).not.toContain('hunter2')
    await node.runtime.wait({ ...launch, attempt })
    openAtFirst ||= openFiles()
  }
  expect(openFiles()).toBeLessThanOrEqual(openAtFirst + 2)
  expect(readdirSync(join(node.dir, 'supervisor/runs'))).toEqual([launch.id])
  expect(statSync(join(node.dir, 'supervisor/runs', launch.id)).size).toBe(4096)
  expect(await node.run(launch)).toMatchObject({ exit: { reason: 'Unknown' }, stdout: 'x\n'.repeat(49) })
})

test.each(['', '{"version":1,"live":{"att', '\0'.repeat(4096)])(
  'a record damaged by power loss (%#) gives an unknown outcome, and the next attempt runs',
  async (text) => {
    const node = testNode()
    const launch = launchOf(['true'], { attempt: 2 })
    mkdirSync(join(node.dir, 'supervisor/runs'))
    writeFileSync(join(node.dir, 'supervisor/runs', launch.id), text)
    expect(await node.runtime.wait(launch)).toMatchObject({ reason: 'Unknown' })
    expect((await node.run({ ...launch, attempt: 3 })).exit).toEqual({ reason: 'Exited', code: 0 })
  },
)

test('a full disk refuses new runs and drops output, but kills nothing and loses no exit code', async (context) => {
  const disk = smallDisk(context, 2)
  const node = testNode({ under: disk.dir })
  const script = `echo one; ${awaitFile('full')}; head -c 500000 /dev/zero; : >sent; ${awaitFile('go')}; echo two; exit 6`
  const [launch, ender] = [launchOf(sh(script)), sleeper()]
  await Promise.all([node.started(launch), node.started(ender)])
  const inWork = (name: string) => join(node.runtime.workDir(launch.id), name)
  disk.fill()
  writeFileSync(inWork('full'), '')
  await until(() => existsSync(inWork('sent')))
  const refused = launchOf(['true'])
  const failure = { reason: 'StartFailed', message: expect.stringMatching(/no space/), disk: true }
  expect((await node.run(refused)).exit).toMatchObject(failure)
  await node.runtime.stop(ender)
  await node.runtime.wait(ender)
  expect(node.record(ender.id).ended).toMatchObject([{ exit: { reason: 'Stopped' } }])

  disk.free()
  writeFileSync(inWork('go'), '')
  expect(await node.runtime.wait(launch)).toEqual({ reason: 'Exited', code: 6 })
  const gaps = []
  for await (const { gap } of readOutput(node.dir, launch.id)) gaps.push(gap)
  expect(gaps).toContain(true)
  expect((await node.output(launch.id)).stdout.replaceAll('\0', '')).toBe('one\ntwo\n')
  node.runtime.close()
  await until(() => node.supervisors().length === 0)
  expect(await node.restart().wait(refused)).toMatchObject(failure)
})

test('remove deletes the folder, output and records, follows no link, and keeps volumes', async () => {
  const node = testNode()
  const script = 'echo kept >"$BERTH_VOLUME_MY_DATA/f"; mkdir -p a/b; chmod 0 a; echo hi'
  const launch = launchOf(sh(script), { volumes: { 'my-data': '/data' } })
  await node.run(launch)
  await node.run(launchOf(['echo'], { id: `${launch.id}.before`, hook: true }))
  symlinkSync(join(node.dir, 'volumes/my-data'), join(node.runtime.workDir(launch.id), 'link'))
  await node.runtime.remove(launch.id)
  expect(['work', 'output', 'supervisor/runs'].flatMap((name) => readdirSync(join(node.dir, name)))).toEqual([])
  expect(readFileSync(join(node.dir, 'volumes/my-data/f'), 'utf8')).toBe('kept\n')
})

test('a launch that cannot be run says why, and quotes no value', async () => {
  const node = testNode()
  const cases = [
    [launchOf(['/etc/passwd']), /Permission denied/],
    [launchOf(undefined), /no command/],
    [launchOf(['echo', 'a\0b']), /NUL/],
    [launchOf(['true'], { env: { A: 'hunter2\0' } }), /^the variable A holds a NUL byte$/],
    [launchOf(['true'], { env: { A: 'x'.repeat(4_000_000) } }), /too large/],
    [launchOf(['true'], { env: { A: 'x'.repeat(maxLineLength) } }), /too large/],
    [launchOf(['true'], { devicePaths: ['/dev/no-such-device'] }), /is missing/],
  ] as const
  for (const [launch, message] of cases) {
    expect(await node.runtime.start(launch)).toBe(false)
    expect(await node.runtime.wait(launch)).toMatchObject({
      reason: 'StartFailed',
      message: expect.stringMatching(message),
    })
  }
  expect(await node.runtime.start(launchOf(['true'], { id: '../escape' }))).toBe(false)
  await expect(node.runtime.remove('..')).rejects.toThrow('cannot name a run')
})
