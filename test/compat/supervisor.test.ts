import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { cpSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { connect } from 'node:net'
import { join } from 'node:path'
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import type { Launch } from '../../src/host/runtime.ts'
import { argvOf } from '../../src/model/template.ts'
import { version } from '../../src/model/version.ts'
import { encodeLine, type Request, readLines, type SupervisorMessage } from '../../src/supervisor/protocol.ts'
import { retire } from '../../src/supervisor/succession.ts'
import { uptimeMs } from '../../src/system/boot.ts'
import { launchOf } from '../contract/runtime.ts'
import {
  dist,
  isRunning,
  oddVariables,
  parseEnv,
  sh,
  supervisorProgram,
  type TestNode,
  testNode,
  until,
} from '../supervisor/node.ts'
import { buildMs, oldRelease } from './release.ts'

const setup = { hookDir: '/', hookHome: '/', allowedPaths: [], engines: [], runFlags: [] }
const gated = (code: number) => sh(`echo $$; until [ -e go ]; do sleep 0.05; done; echo last; exit ${code}`)
const forever = sh('echo $$; exec sleep 600')

/** This build, under the name of another release. */
function otherRelease(node: TestNode) {
  const copy = join(node.base, 'other/dist')
  mkdirSync(join(copy, 'supervisor'), { recursive: true })
  const program = readFileSync(supervisorProgram, 'utf8')
  expect(program).toContain(`"${version}"`)
  writeFileSync(join(copy, 'supervisor/main.js'), program.replace(`"${version}"`, '"0.0.1"'))
  cpSync(join(dist, '../package.json'), join(copy, '../package.json'))
  return join(copy, 'supervisor/main.js')
}

/** Starts a supervisor and its runs as its own daemon would, which then goes away. */
async function leftBehind(node: TestNode, program: string, ...launches: Launch[]) {
  const child = spawn(process.execPath, [program, node.dir], { stdio: ['ignore', 'pipe', 'inherit'] })
  const gone = once(child, 'exit')
  onTestFinished(async () => {
    child.kill('SIGTERM')
    await gone
  })
  await Promise.race([once(child.stdout, 'data'), gone])
  expect(child.exitCode).toBeNull()
  const socket = connect(join(node.dir, 'supervisor/control.sock'))
  const received: SupervisorMessage[] = []
  readLines<SupervisorMessage>(socket, (message) => received.push(message))
  for (const [seq, launch] of launches.entries())
    socket.write(encodeLine({ op: 'start', seq, launch, setup } as Request))
  await until(() => received.length > launches.length)
  socket.destroy()
  const printed = async ({ id }: Launch) => (await node.output(id)).stdout
  for (const launch of launches) await until(async () => (await printed(launch)).includes('\n'))
  const pids = await Promise.all(launches.map(async (launch) => Number(await printed(launch))))
  return { child, gone, pids, id: (received[0] as { id?: string }).id }
}

const open = (node: TestNode, { id }: Launch) => writeFileSync(join(node.runtime.workDir(id), 'go'), '')
const sockets = (node: TestNode) => readdirSync(join(node.dir, 'supervisor')).filter((name) => name.endsWith('.sock'))

describe.skipIf(oldRelease.isMissing).for([
  ['release 0.1', () => oldRelease.built('supervisor/main.js')],
  ['another release', otherRelease],
] as const)('a supervisor of %s (needs the git history)', ([, programOf]) => {
  beforeAll(() => oldRelease.build(), buildMs)

  test('keeps its runs, with their output and exit codes, while a new one takes the new, and then exits', async () => {
    const node = testNode()
    const [job, service] = [launchOf(gated(7)), launchOf(forever)]
    const old = await leftBehind(node, programOf(node), job, service)
    const { stdout } = await node.run(launchOf(argvOf('env -0 | cat'), { env: oddVariables }))
    expect(parseEnv(stdout)).toMatchObject(oddVariables)
    const [parent] = await node.started(launchOf(sh('echo $PPID')))
    expect(node.supervisors()).toEqual([Number(parent)])

    // Neither a repeated start nor the death of its successor touches them.
    expect(await node.restart().start(job)).toBe(true)
    node.signalSupervisor('SIGKILL')
    const ending = node.runtime.wait(job)
    expect(await node.runtime.start(service)).toBe(true)
    expect(old.pids.map(isRunning)).toEqual([true, true])
    open(node, job)
    expect(await ending).toEqual({ reason: 'Exited', code: 7 })
    expect((await node.output(job.id)).stdout).toBe(`${old.pids[0]}\nlast\n`)

    await node.runtime.stop(service)
    expect(await node.runtime.wait(service)).toMatchObject({ reason: 'Stopped' })
    await old.gone
    expect(sockets(node)).toEqual(['control.sock'])
    expect(await node.runtime.start({ ...service, attempt: 1 })).toBe(true)
    expect(node.errors).toEqual([])
  })

  test('gets the renewals of its leases, and a shutdown interrupts its runs', async () => {
    const node = testNode()
    const deadline = (ms: number) => ({ termAtMs: uptimeMs() + ms, killAtMs: uptimeMs() + 600_000 + ms })
    const [leased, other] = [launchOf(forever, { lease: deadline(600_000) }), launchOf(forever)]
    await leftBehind(node, programOf(node), leased, other)
    // Only a renewal can bring its end this near.
    node.runtime.renew(leased, { ...deadline(700_000), termAtMs: uptimeMs() })
    expect(await node.runtime.wait(leased)).toMatchObject({ reason: 'Fenced' })
    await node.runtime.stopEverything('shutdown')
    for (const runtime of [() => node.runtime, node.restart]) {
      expect(await runtime().wait(other)).toMatchObject({ reason: 'Unknown', interrupted: true })
    }
  })

  test('leaves nothing running if it is killed', async () => {
    const node = testNode()
    const service = launchOf(forever)
    const old = await leftBehind(node, programOf(node), service)
    expect(await node.runtime.start(service)).toBe(true)
    old.child.kill('SIGKILL')
    expect(await node.runtime.wait(service)).toEqual({ reason: 'Unknown', message: 'its supervisor died' })
    expect(old.pids.map(isRunning)).toEqual([false])
  })

  test('does not, as it exits, erase a later attempt with an outcome that it could not write before', async () => {
    const node = testNode()
    const [kept, service] = [launchOf(gated(0)), launchOf(gated(3))]
    const old = await leftBehind(node, programOf(node), kept, service)
    const limit = (bytes: string) => execFileSync('prlimit', [`--pid=${old.child.pid}`, `--fsize=${bytes}:unlimited`])
    limit('0')
    open(node, service)
    expect(await node.runtime.wait(service)).toEqual({ reason: 'Exited', code: 3 })
    limit('unlimited')
    expect(await node.runtime.start({ ...service, argv: forever, attempt: 1 })).toBe(true)
    open(node, kept)
    await old.gone
    await until(() => node.record(service.id).live?.attempt === 1)
  })

  test('outlasts a second upgrade, and the supervisor in between exits with its own last run', async () => {
    const node = testNode()
    const [oldest, later] = [launchOf(gated(1)), launchOf(gated(2))]
    const first = await leftBehind(node, programOf(node), oldest)
    retire(node.dir, first.id)
    const second = await leftBehind(node, otherRelease(node), later)
    expect(await node.runtime.start(oldest)).toBe(true)
    open(node, later)
    expect(await node.runtime.wait(later)).toEqual({ reason: 'Exited', code: 2 })
    await second.gone
    expect(first.pids.map(isRunning)).toEqual([true])
    open(node, oldest)
    expect(await node.runtime.wait(oldest)).toEqual({ reason: 'Exited', code: 1 })
    await first.gone
  })
})
