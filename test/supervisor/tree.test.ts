import { spawn } from 'node:child_process'
import { existsSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, onTestFinished, type TestContext, test } from 'vitest'
import { identify } from '../../src/supervisor/processes.ts'
import { uptimeMs } from '../../src/system/boot.ts'
import { needRoot } from '../adapters/folders.ts'
import { launchOf } from '../contract/runtime.ts'
import { isRunning, processesWith, sh, testNode, until } from './node.ts'

const machines = {
  "this machine's cgroups": undefined,
  'cgroup v2 alone': 'umount -a -t cgroup',
  'no cgroups': 'umount -l /sys/fs/cgroup',
}

const stubborn = `sh -c 'trap "" TERM; echo $$; exec sleep 600'`
/** Four children that ignore SIGTERM: a plain one, one in its own session, an orphan there, and one with no variables. */
const brood = `${stubborn} & setsid ${stubborn} & (setsid ${stubborn} &); (env -i ${stubborn} &);`
const farLease = () => ({ termAtMs: uptimeMs() + 600_000, killAtMs: uptimeMs() + 700_000 })

describe.each(Object.entries(machines))('with %s', (_, script) => {
  async function setUp(context: TestContext) {
    if (script) needRoot(context)
    const node = testNode()
    if (script) await node.superviseAfter(script)
    else await node.runtime.remove('nothing')
    return node
  }

  test('after a restart of the daemon, stop ends every process and removes its cgroups', async (context) => {
    const node = await setUp(context)
    const launch = launchOf(sh(`${brood} echo $$; wait`), { stopGraceMs: 100 })
    const pids = (await node.started(launch, 5)).map(Number)
    const { groups } = node.record(launch.id).live.trace
    if (script) expect(groups).toHaveLength(script.includes('-t cgroup') ? 1 : 0)
    expect(pids.filter(isRunning)).toHaveLength(5)
    await node.restart().stop(launch)
    expect(await node.runtime.wait(launch)).toMatchObject({ reason: 'Stopped', signal: 'SIGTERM' })
    expect(pids.filter(isRunning)).toEqual([])
    expect(groups.filter(existsSync)).toEqual([])
    expect(node.children()).toEqual([])
  })

  test('what a main process leaves behind is gone before its exit is reported', async (context) => {
    const node = await setUp(context)
    const launch = launchOf(sh(`${brood} until [ -e go ]; do sleep 0.02; done; exit 4`), { stopGraceMs: 100 })
    const pids = (await node.started(launch, 4)).map(Number)
    writeFileSync(join(node.runtime.workDir(launch.id), 'go'), '')
    expect(await node.runtime.wait(launch)).toEqual({ reason: 'Exited', code: 4 })
    expect(pids.filter(isRunning)).toEqual([])
  })

  test('a hook, a probe and another node with the same decision leave the instance alone', async (context) => {
    const [node, other] = [await setUp(context), await setUp(context)]
    const launch = launchOf(sh('(setsid sh -c "echo \\$\\$; exec sleep 600" &); exec sleep 600'))
    const hook = { ...launch, id: `${launch.id}.before`, hook: true }
    const [hookPid] = await node.started(hook)
    const [pid] = await node.started(launch)
    const [otherPid] = await other.started(launch)
    const running = () => [hookPid, pid, otherPid].map((each) => isRunning(Number(each)))
    expect(await node.runtime.probe({ kind: 'command', launch, argv: ['true'] }, 30_000)).toBeUndefined()
    expect(running()).toEqual([true, true, true])
    await node.runtime.stop(hook)
    await node.runtime.wait(hook)
    expect(running()).toEqual([false, true, true])
    await node.runtime.stop(launch)
    await node.runtime.wait(launch)
    expect(running()).toEqual([false, false, true])
  })

  test("a killed supervisor's survivors are ended before the outcome is given as unknown", async (context) => {
    const node = await setUp(context)
    const launch = launchOf(sh(`${brood} echo $$; wait`), { stopGraceMs: 100 })
    const pids = (await node.started(launch, 5)).map(Number)
    const { groups } = node.record(launch.id).live.trace
    const exit = node.runtime.wait(launch)
    node.signalSupervisor('SIGKILL')
    expect(await exit).toEqual({ reason: 'Unknown', message: 'its supervisor died' })
    expect(pids.filter(isRunning)).toEqual([])
    expect(groups.filter(existsSync)).toEqual([])
    expect(await node.runtime.start(launch)).toBe(true)
    expect(processesWith('environ', `=${launch.id}\0`)).toEqual([])
  })

  test('a leased run is killed when daemon and supervisor are both gone', async (context) => {
    const node = await setUp(context)
    const launch = launchOf(sh(`${brood} echo $$; wait`), { lease: farLease() })
    const pids = (await node.started(launch, 5)).map(Number)
    const { mark } = node.record(launch.id).live.trace
    node.runtime.close()
    node.signalSupervisor('SIGKILL')
    await until(() => !pids.some(isRunning) && processesWith('cmdline', mark).length === 0)
    expect(await node.restart().wait(launch)).toMatchObject({ reason: 'Unknown' })
  })
})

test('a frozen supervisor does not let a run outlive its lease, and a late renewal does not hide why', async () => {
  const node = testNode()
  await node.runtime.remove('nothing')
  const lease = { termAtMs: uptimeMs() + 1500, killAtMs: uptimeMs() + 1800 }
  const launch = launchOf(sh('echo $$; exec sleep 600'), { lease })
  const [pid] = await node.started(launch)
  node.signalSupervisor('SIGSTOP')
  node.runtime.renew(launch, farLease())
  await until(() => !isRunning(Number(pid)))
  expect(uptimeMs()).toBeGreaterThanOrEqual(lease.killAtMs)
  node.signalSupervisor('SIGCONT')
  expect(await node.runtime.wait(launch)).toMatchObject({ reason: 'Fenced', code: 137 })
})

test('a leased run that ends by itself keeps its code and leaves no watchdog', async () => {
  const node = testNode()
  const launch = launchOf(sh('exit 5'), { lease: farLease() })
  expect((await node.run(launch)).exit).toEqual({ reason: 'Exited', code: 5 })
  expect(node.children()).toEqual([])
})

test('a child that holds the port is ended before the next attempt, though nobody waited for it', async () => {
  const node = testNode()
  const port = await node.runtime.pickPort(new Set())
  const listen = `require('net').createServer().listen(${port}, '127.0.0.1', () => console.log('bound'))`
  const argv = [...sh('setsid "$@" & wait'), 'sh', process.execPath, '-e', listen]
  const launch = launchOf(argv, { hook: true })
  await node.started(launch)
  node.runtime.close()
  node.signalSupervisor('SIGKILL')
  node.restart()
  expect(await node.started({ ...launch, attempt: 1 }, 2)).toEqual(['bound', 'bound'])
})

test.each([
  ['has another start time', { ticks: -1, boot: undefined }, 'its supervisor died'],
  ['was stored in another boot', { ticks: 0, boot: 'another-boot' }, 'the machine was restarted'],
])('a process whose stored pid %s is neither adopted nor signalled', async (_, { ticks, boot }, message) => {
  const node = testNode()
  const stranger = spawn('sleep', ['600'], { detached: true, stdio: 'ignore' })
  onTestFinished(() => void stranger.kill())
  const { pid, startTicks } = identify(stranger.pid as number) ?? expect.unreachable()
  await node.runtime.stop({ id: 'old', attempt: 0 })
  node.runtime.close()
  await until(() => node.supervisors().length === 0)
  const live = {
    attempt: 1,
    boot: boot ?? readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim(),
    graceMs: 0,
    trace: { mark: 'berth-0', groups: [], leader: { pid, startTicks: startTicks + ticks } },
  }
  writeFileSync(join(node.dir, 'supervisor/runs/old'), `${JSON.stringify({ ...node.record('old'), live })}\n`)
  expect(await node.restart().wait({ id: 'old', attempt: 1 })).toEqual({ reason: 'Unknown', message })
  expect(isRunning(pid)).toBe(true)
})

test.for(['/bin/bash', '/bin/busybox'])(
  'with %s as the shell, starts and watchdogs work alike',
  async (shell, context) => {
    needRoot(context)
    context.skip(!existsSync(shell) && !process.env.CI, `needs ${shell}`)
    const node = testNode()
    await node.superviseAfter(`mount --bind ${shell} /bin/sh`)
    expect((await node.run(launchOf(['no-such-program']))).exit).toMatchObject({ reason: 'StartFailed', code: 127 })
    const lease = { termAtMs: uptimeMs() + 1500, killAtMs: uptimeMs() + 1600 }
    const runs = [lease, farLease()].map((each) => launchOf(sh('echo $$; exec sleep 600'), { lease: each }))
    const [near = 0, far = 0] = (await Promise.all(runs.map((run) => node.started(run)))).map(Number)
    node.signalSupervisor('SIGSTOP')
    await until(() => !isRunning(near))
    expect(uptimeMs()).toBeGreaterThanOrEqual(lease.killAtMs)
    expect(isRunning(far)).toBe(true)
    node.runtime.close()
    node.signalSupervisor('SIGKILL')
    await until(() => !isRunning(far))
    node.restart()
    for (const run of runs) expect(await node.runtime.wait(run)).toMatchObject({ reason: 'Unknown' })
  },
)
