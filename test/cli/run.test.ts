import { mkdirSync } from 'node:fs'
import { request, type ServerResponse } from 'node:http'
import { userInfo } from 'node:os'
import { join } from 'node:path'
import { afterEach, beforeAll, describe, expect, test } from 'vitest'
import { sharedCluster, type TestNode } from '../support/cluster.ts'
import { berth, berthInShell, execute, standIn } from './program.ts'

const cluster = sharedCluster()
let n1: TestNode
beforeAll(async () => {
  n1 = await cluster.add('n1')
  await cluster.add('n2', { role: 'worker' })
})

afterEach(() => cluster.restore(...cluster.nodes))

const shell = (script: string, ...flags: string[]) => [
  'run',
  '--selector',
  'name=n2',
  ...flags,
  '--',
  'sh',
  '-c',
  script,
]

test("it prints the job's two streams apart, exits with its code, and keeps its record", async () => {
  const ran = await n1.cli(...shell('echo $BERTH_NODE $A; echo oops >&2; exit 7', '--name', 'seven', '-e', 'A=b=c'))
  expect([ran.status, ran.stdout]).toEqual([7, 'n2 b=c\n'])
  expect(ran.stderr).toMatch(/^oops$/m)
  expect(await n1.ok('logs', 'seven')).toBe('n2 b=c\n')

  const again = await n1.cli(...shell('true', '--name', 'seven'))
  expect([again.status, again.stderr]).toEqual([125, expect.stringContaining('seven exists. Choose another name')])
})

test('words are run as they are, and a single one is not given to a shell', async () => {
  expect(await n1.cli('run', '--', 'echo', '$HOME', '--json')).toMatchObject({ status: 0, stdout: '$HOME --json\n' })
  expect(await n1.cli('run', '--', 'echo hi')).toMatchObject({
    status: 127,
    stdout: '',
    stderr: expect.stringMatching(/^berth: echo hi: not found$/m),
  })
})

test('a signal gives 128 + its number, and a time-out 124', async () => {
  expect(await n1.cli(...shell('kill -9 $$'))).toMatchObject({
    status: 137,
    stderr: expect.stringContaining('SIGKILL'),
  })
  expect((await n1.cli(...shell('sleep 600', '--timeout', '100ms'))).status).toBe(124)
})

test('a job that cannot start says why, and is cancelled at the queue time-out', async () => {
  const ran = await n1.cli('run', '--name', 'queued', '--selector', 'gpu', '--queue-timeout', '1s', '--', 'true')
  expect([ran.status, ran.stderr]).toEqual([125, expect.stringMatching(/did not start within 1s.*no node will do/)])
  expect(await n1.condition('queued', 'Failed')).toMatchObject({ status: 'True', reason: 'Cancelled' })
})

test('a job that is deleted while it waits has no result', async () => {
  const running = n1.begin(['run', '--name', 'gone', '--selector', 'gpu', '--', 'true'])
  await cluster.until(() => running.output.stderr.includes('gone is waiting: slot 0: no node will do'))
  await n1.delete('gone')
  expect(await running.done).toMatchObject({ status: 125, stderr: expect.stringContaining('gone was deleted') })
})

test.each([
  ['SIGINT', 130],
  ['SIGTERM', 143],
] as const)('%s cancels the job, and its last words are waited for', async (signal, status) => {
  const name = signal.toLowerCase()
  const running = n1.begin(shell('trap "sleep 0.3; echo bye; exit 0" TERM; echo up; sleep 600 & wait', '--name', name))
  await cluster.until(() => running.output.stdout === 'up\n')
  running.child.kill(signal)
  expect(await running.done).toMatchObject({ status, stdout: 'up\nbye\n' })
  expect(cluster.copies(name)).toEqual([])
})

test('a closed pipe cancels the job and is no error', async () => {
  const script = `set -o pipefail; ${berthInShell} run --name chatty -- sh -c 'while echo y; do sleep 0.02; done' | head -1`
  expect(await execute(n1.dir, ['bash', '-c', script])).toMatchObject({ status: 0, stdout: 'y\n' })
  expect(cluster.copies('chatty')).toEqual([])
})

test('--detach prints the name, --json the result, and the log names the user', async () => {
  const name = (await n1.ok('run', '--detach', '--', 'true')).trim()
  expect(await n1.ok('wait', name, '--for', 'condition=Complete')).toBe(`${name} is Complete=True\n`)
  const ran = await n1.begin(['--json', ...shell('echo hidden; exit 4', '--name', 'four')], { env: { SUDO_USER: '' } })
    .done
  expect(JSON.parse(ran.stdout)).toMatchObject({ name: 'four', exitCode: 4, instances: [{ node: 'n2', exitCode: 4 }] })
  const applied = (await n1.log('four')).find(({ type }) => type === 'workload.applied')
  expect(applied?.actor).toMatchObject({ user: userInfo().username })
})

describe('with files', () => {
  test("--files sends a folder, and a file's own folder is relative to the file", async () => {
    mkdirSync(join(cluster.dir, 'src'))
    cluster.file('src/greeting', 'hello\n')
    expect(await n1.ok(...shell('cat greeting', '--files', join(cluster.dir, 'src')))).toBe('hello\n')
    const file = cluster.file('job.yaml', '{name: filed, kind: job, files: ./src, command: cat greeting}')
    expect(await n1.ok('run', '-f', file)).toBe('hello\n')
  })

  test('a file runs again as it is now, and never beside or in place of a run that is going', async () => {
    const file = (command: string) =>
      cluster.file('twice.json', JSON.stringify({ name: 'twice', kind: 'job', nodes: ['n2'], command }))
    expect(await n1.cli('run', '-f', file('echo one; exit 3'))).toMatchObject({ status: 3, stdout: 'one\n' })
    const tally = cluster.tally()
    const path = file(`echo two; ${tally.gated()}`)
    const running = n1.begin(['run', '-f', path])
    await cluster.until(() => running.output.stdout === 'two\n')
    const beside = await n1.cli('run', '-f', path)
    expect([beside.status, beside.stderr]).toEqual([125, expect.stringContaining('twice has not ended')])
    tally.open()
    expect(await running.done).toMatchObject({ status: 0, stdout: 'two\n' })
    expect(await n1.cli('run', '-f', path)).toMatchObject({ status: 0, stdout: 'two\n' })
    expect(tally.nodes()).toEqual(['n2', 'n2'])
  })

  test('a file that is not one job is refused', async () => {
    const ran = await n1.cli('run', '-f', cluster.file('service.yaml', '{name: s, command: x}'))
    expect([ran.status, ran.stderr]).toEqual([2, expect.stringContaining('is not a job. Add "kind: job"')])
  })
})

test("a scoped client's job gets a name in its scope, and its file runs again", async () => {
  const client = await cluster.add('laptop', { role: 'client', scope: 'team-' })
  expect(await client.ok('run', '--', 'printenv', 'BERTH_WORKLOAD')).toMatch(/^team-run-\w{10}\n$/)
  const file = cluster.file('team.yaml', '{name: team-job, kind: job, command: echo $A}')
  for (const word of ['one', 'two']) expect(await client.ok('run', '-f', file, '-e', `A=${word}`)).toBe(`${word}\n`)
})

test('when the answer to its submission is lost, the job runs once and its code is given', async () => {
  const dir = await standIn((asked, answer) => {
    const onward = request({ socketPath: join(n1.dir, 'api.sock'), method: asked.method, path: asked.url }, (real) => {
      if (asked.method === 'PUT') asked.socket.destroy()
      else real.pipe(answer.writeHead(real.statusCode ?? 500))
    })
    asked.pipe(onward.on('error', () => asked.socket.destroy()))
  })
  const tally = cluster.tally()
  expect((await berth(dir, ...shell(tally.command('exit 5')))).status).toBe(5)
  expect(tally.nodes()).toEqual(['n2'])
})

describe('a cancellation', () => {
  /** Passes every request on to n1, except for a change that `before` answers itself. */
  const viaProxy = async (before: (url: string, answer: ServerResponse) => unknown) => {
    const dir = await standIn(async (asked, answer) => {
      if (asked.url?.includes('/changes')) await before(asked.url, answer)
      if (answer.writableEnded) return
      const options = { socketPath: join(n1.dir, 'api.sock'), method: asked.method, path: asked.url }
      const onward = request(options, (real) => real.pipe(answer.writeHead(real.statusCode ?? 500)))
      asked.pipe(onward.on('error', () => asked.socket.destroy()))
    })
    return (name: string) =>
      berth(dir, 'run', '--name', name, '--selector', 'gpu', '--queue-timeout', '1ms', '--', 'true')
  }

  test('leaves alone a job that has taken the name at the last moment', async () => {
    const run = await viaProxy(async () => {
      await n1.ok('delete', 'taken', '--force')
      await n1.apply({ name: 'taken', kind: 'job', command: 'true', selector: 'gpu' })
    })
    expect(await run('taken')).toMatchObject({
      status: 125,
      stderr: expect.stringContaining('deleted before it ended'),
    })
    expect(await n1.workload('taken')).toMatchObject({ generation: 1 })
  })

  test('reaches a daemon of release 0.1, which refuses ifUid', async () => {
    const error = { code: 'invalid', message: 'this route has no parameter "ifUid". See /v1/openapi.json' }
    const run = await viaProxy(
      (url, answer) => url.includes('ifUid') && answer.writeHead(400).end(JSON.stringify(error)),
    )
    expect(await run('older')).toMatchObject({ status: 125, stderr: expect.stringContaining('and is cancelled') })
    expect(await n1.condition('older', 'Failed')).toMatchObject({ status: 'True', reason: 'Cancelled' })
  })
})

test('it rides out a restart of the daemon, and neither loses nor repeats output', async () => {
  const tally = cluster.tally()
  const running = n1.begin(shell(`seq 1 3; (${tally.gated()}); seq 4 6; exit 9`, '--queue-timeout', '1h'))
  await cluster.until(() => running.output.stdout === '1\n2\n3\n')
  await n1.kill()
  await cluster.until(() => running.output.stderr.includes('The daemon does not answer'))
  tally.open()
  await n1.start()
  expect(await running.done).toMatchObject({ status: 9, stdout: '1\n2\n3\n4\n5\n6\n' })
})

test('when the daemon stays away it has no result, and says that the job may still run', async () => {
  const haste = cluster.file(
    'haste.cjs',
    'const now = performance.now.bind(performance); performance.now = () => 100 * now()',
  )
  const running = n1.begin(shell('echo up; sleep 600', '--name', 'orphan'), {
    env: { NODE_OPTIONS: `--require ${haste}` },
  })
  await cluster.until(() => running.output.stdout === 'up\n')
  await n1.kill()
  expect(await running.done).toMatchObject({
    status: 125,
    stderr: expect.stringContaining('outcome of orphan is unknown'),
  })
})
