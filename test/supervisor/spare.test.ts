import {
  chmodSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmdirSync,
  rmSync,
  writeFileSync,
} from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import { beforeEach, expect, test } from 'vitest'
import { foreignSupervisors } from '../../src/supervisor/find-supervisors.ts'
import { readText } from '../../src/system/files.ts'
import { needRoot } from '../adapters/folders.ts'
import { launchOf } from '../contract/runtime.ts'
import { isRunning, oddVariables, parseEnv, sh, type TestNode, testNode, until } from './node.ts'

// A spare needs cgroups.
beforeEach(needRoot)

const records = (node: TestNode) => join(node.dir, 'supervisor/runs')
const spareRecords = (node: TestNode) =>
  existsSync(records(node)) ? readdirSync(records(node)).filter((id) => id.endsWith('.probe')) : []

/** Waits until the supervisor has a shell that reads its script. */
async function spareOf(node: TestNode, other?: number) {
  const find = () =>
    node.children().find((pid) => pid !== other && readText(`/proc/${pid}/cmdline`) === '/bin/sh\0-s\0')
  await until(() => find() && spareRecords(node).length === 1)
  const pid = find() as number
  // The supervisor answers only once it is done with making it.
  await node.runtime.remove('nothing')
  return { pid, groups: node.record(spareRecords(node)[0] as string).live.trace.groups as string[] }
}

function readyNode() {
  const node = testNode()
  node.runtime.keepReady()
  return node
}

/** Runs it in a spare and in a new process, and returns what both printed after their pid. */
async function sameOutput(warm: TestNode, cold: TestNode, argv: string[], env: Record<string, string> = {}) {
  const spare = await spareOf(warm)
  const launch = launchOf(argv, { env })
  const [fromSpare, fromNew] = await Promise.all(
    [warm, cold].map(async (node) => {
      const { exit, stdout, stderr } = await node.run(launch)
      expect([exit, stderr]).toEqual([{ reason: 'Exited', code: 0 }, ''])
      const parts = stdout.replace(/^.*\n/, '').replaceAll(node.dir, 'DIR').split('\0')
      return { pid: Number.parseInt(stdout, 10), parts: parts.filter((part) => !part.startsWith('BERTH_RUN=')) }
    }),
  )
  expect(fromSpare.pid).toBe(spare.pid)
  expect(fromSpare.parts.toSorted()).toEqual(fromNew.parts.toSorted())
  return fromSpare.parts.join('\0')
}

const describeItself = `echo $$; ls /proc/$$/fd; readlink /proc/$$/fd/0; id; umask; grep ^SigIgn /proc/$$/status
[ "$(pwd -P)" = "$HOME" ] && echo at home; printf '%s\\0' "$@"`

async function expectSameFromSpare(warm: TestNode, cold: TestNode, words: string[], env: Record<string, string>) {
  expect(
    parseEnv(await sameOutput(warm, cold, ['/bin/cat', '/proc/self/stat', '/proc/self/environ'], env)),
  ).toMatchObject(env)
  const described = await sameOutput(warm, cold, [...sh(describeItself), 'sh', ...words])
  expect(Buffer.from(described, 'latin1').toString().split('at home\n')[1]).toBe(`${words.join('\0')}\0`)
}

const ofShells = { IFS: ':', PWD: '/elsewhere', OPTIND: 'x', PS1: '$(id)', ENV: '/no', LD_BIND_NOW: '1' }
const awkwardWords = ["'", '"; }', '\n}\n', '$(id) `id` \\', '', '*', 'é\u0081\u0088']

test('a spare becomes just what a new process would, whatever its words and variables', async () => {
  const [warm, cold] = [readyNode(), testNode()]
  await expectSameFromSpare(warm, cold, awkwardWords, { ...ofShells, ...oddVariables })
  const text = fc.string({ unit: fc.constantFrom(...'\'"\\$`{}()#;&|<>!~* \t\r\nxé\u0081\u0001') })
  await fc.assert(
    fc.asyncProperty(fc.array(text, { minLength: 1 }), text, (words, A) =>
      expectSameFromSpare(warm, cold, words, { A }),
    ),
    { seed: 1, numRuns: 5 },
  )
})

test.for(['/bin/bash', '/bin/busybox'])('so it does where /bin/sh is %s', async (shell, context) => {
  context.skip(!existsSync(shell) && !process.env.CI, `needs ${shell}`)
  const [warm, cold] = [testNode(), testNode()]
  for (const node of [warm, cold]) await node.superviseAfter(`mount --bind ${shell} /bin/sh`)
  warm.runtime.keepReady()
  await expectSameFromSpare(warm, cold, awkwardWords, { A: "'\n", IFS: ':' })
  await spareOf(warm)
  expect((await warm.run(launchOf(['no-such-program']))).exit).toMatchObject({ reason: 'StartFailed', code: 127 })
  await spareOf(warm)
  expect((await warm.run(launchOf(['printenv', 'UID'], { env: { UID: '7' } }))).stdout).toBe('7\n')
})

test('a command that does not exist fails in a spare with the same message', async () => {
  const [warm, cold] = [readyNode(), testNode()]
  const { pid } = await spareOf(warm)
  const { exit } = await warm.run(launchOf(['no-such-program']))
  expect(isRunning(pid)).toBe(false)
  expect(exit).toEqual((await cold.run(launchOf(['no-such-program']))).exit)
  expect(exit).toMatchObject({ reason: 'StartFailed', code: 127 })
})

test("a spare takes the run's memory limit, and its groups go with the run", async () => {
  const node = readyNode()
  const spare = await spareOf(node)
  const launch = launchOf(sh('echo $$; x=$(head -c 200000000 /dev/zero | tr "\\0" x)'), { memoryBytes: 20_000_000 })
  const { exit, stdout } = await node.run(launch)
  expect([exit.reason, Number(stdout)]).toEqual(['OutOfMemory', spare.pid])
  expect(spare.groups.length).toBeGreaterThan(0)
  expect(spare.groups.filter(existsSync)).toEqual([])
})

test('a run whose folder its user may not enter gets a new process, and the spare is kept', async () => {
  const node = readyNode()
  const spare = await spareOf(node)
  const launch = launchOf(sh('echo $$'))
  mkdirSync(node.runtime.workDir(launch.id))
  chmodSync(node.runtime.workDir(launch.id), 0o700)
  const { exit, stdout } = await node.run(launch)
  expect([exit.code, Number(stdout) === spare.pid, isRunning(spare.pid)]).toEqual([0, false, true])
})

test.for(['SIGKILL', 'SIGSTOP'])('a run starts although the spare got %s', async (signal) => {
  const node = readyNode()
  const { pid } = await spareOf(node)
  process.kill(pid, signal)
  await until(() => !/^State:\s+[RS]/m.test(readText(`/proc/${pid}/status`) ?? ''))
  expect(await node.run(launchOf(['echo', 'ran']))).toMatchObject({ exit: { code: 0 }, stdout: 'ran\n' })
})

test('with no daemon the supervisor removes its spare, and exits', async () => {
  const node = readyNode()
  const spare = await spareOf(node)
  node.runtime.close()
  await until(() => node.supervisors().length === 0)
  expect([isRunning(spare.pid), spare.groups.filter(existsSync), spareRecords(node)]).toEqual([false, [], []])
})

test("a killed supervisor's spare ends, and the next supervisor removes its groups and keeps its own", async () => {
  const node = readyNode()
  const spare = await spareOf(node)
  const [record] = spareRecords(node)
  expect(readFileSync(`/proc/${spare.pid}/environ`, 'utf8')).toBe('')
  node.signalSupervisor('SIGKILL')
  await until(() => !isRunning(spare.pid) && !spareRecords(node).includes(record as string))
  expect(spare.groups.filter(existsSync)).toEqual([])
  expect((await spareOf(node, spare.pid)).pid).not.toBe(spare.pid)
})

test('a supervisor that cannot start ahead of its time is no error, and the next run starts one', async () => {
  const node = testNode()
  const lock = join(node.dir, 'supervisor/lock')
  mkdirSync(lock)
  node.runtime.keepReady()
  await until(() => node.warnings.length + node.errors.length > 0)
  expect([node.warnings, node.errors]).toEqual([[expect.stringContaining('the next start will try again')], []])
  rmdirSync(lock)
  expect((await node.run(launchOf(['true']))).exit.code).toBe(0)
  await spareOf(node)
})

test('a run starts in its own folder although the folder of all has been replaced', async () => {
  const node = readyNode()
  const spare = await spareOf(node)
  rmSync(join(node.dir, 'work'), { recursive: true })
  const launch = launchOf(['pwd', '-P'])
  expect((await node.run(launch)).stdout).toBe(`${node.runtime.workDir(launch.id)}\n`)
  await spareOf(node, spare.pid)
})

test('a new spare does not bring back a state folder that has been moved', async () => {
  const node = readyNode()
  await spareOf(node)
  renameSync(node.dir, `${node.dir}.old`)
  node.runtime.keepReady()
  await until(() => node.children().length === 0)
  await node.runtime.remove('nothing')
  expect([existsSync(node.dir), node.children()]).toEqual([false, []])
})

test('a supervisor counts as foreign only once it runs more than its spare', async () => {
  const node = readyNode()
  await spareOf(node)
  const isNamed = async () => (await foreignSupervisors('/other')).some(({ message }) => message.endsWith(node.dir))
  expect(await isNamed()).toBe(false)
  await node.started(launchOf(sh('echo up; exec sleep 600')))
  expect(await isNamed()).toBe(true)
})

test('the record of a spare that a power loss has emptied is removed', async () => {
  const node = testNode()
  mkdirSync(records(node))
  writeFileSync(join(records(node), 'berth-0.probe'), '')
  await node.runtime.remove('nothing')
  expect(spareRecords(node)).toEqual([])
})
