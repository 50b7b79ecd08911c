import { createHash } from 'node:crypto'
import { existsSync, readdirSync } from 'node:fs'
import { join } from 'node:path'
import { beforeAll, describe, expect, test } from 'vitest'
import { sharedCluster, type TestNode } from '../support/cluster.ts'

const cluster = sharedCluster({ proxied: true })
let peer: TestNode
let worker: TestNode
let client: TestNode

beforeAll(async () => {
  peer = await cluster.add('peer')
  // Its time runs out while the other tests run.
  await job('brief', 'echo ran | tee result', { nodes: ['peer'], keepFor: '30s' })
  ;[worker, client] = await Promise.all([
    cluster.add('worker', { role: 'worker' }),
    cluster.add('client', { role: 'client', scope: 'a-' }),
  ])
})

const job = (name: string, command: string, rest = {}) =>
  peer.apply({ name, kind: 'job', command, nodes: ['worker'], ...rest })
const service = (name: string, command: string, rest = {}) =>
  peer.apply({ name, command, nodes: ['worker'], stopGrace: '1s', ...rest })
const holds = (name: string, type: string) =>
  cluster.until(async () => (await peer.condition(name, type))?.status === 'True', `${name} to be ${type}`)
const linesOf = (text: string) => text.split('\n').slice(0, -1)
const numbers = (last: number, first = 1) => Array.from({ length: last - first + 1 }, (_, at) => `${first + at}`)

describe('one instance', () => {
  test('a job that ends at once yields its output every time', async () => {
    for (let round = 0; round < 5; round++) {
      await job(`a-quick-${round}`, `echo out ${round}; echo err >&2`)
      const asker = round % 2 === 0 ? client : peer
      expect(await asker.cli('logs', `a-quick-${round}`, '-f')).toEqual({
        status: 0,
        stdout: `out ${round}\n`,
        stderr: 'err\n',
      })
    }
  })

  test('bytes arrive unchanged, from another node and from the node itself', async () => {
    for (const node of ['worker', 'peer']) {
      await job(`bytes-${node}`, 'head -c 1000000 /dev/urandom | tee copy; sha256sum <copy >&2', { nodes: [node] })
      await holds(`bytes-${node}`, 'Complete')
      const { child, done } = peer.begin(['logs', `bytes-${node}`])
      const digest = createHash('sha256')
      child.stdout.setEncoding('latin1').on('data', (text) => digest.update(text, 'latin1'))
      expect((await done).stderr).toBe(`${digest.digest('hex')}  -\n`)
    }
  })

  test('--tail gives the last lines', async () => {
    await job('tail', 'seq 100')
    await holds('tail', 'Complete')
    expect(await peer.ok('logs', 'tail', '--tail', '3')).toBe('98\n99\n100\n')
    expect(await peer.ok('logs', 'tail', '--tail', '0', '-f')).toBe('')
  })

  test('--tail gives just those lines of a workload that writes without a pause', async () => {
    await service('chatty', 'while :; do echo a; echo b >&2; done')
    await holds('chatty', 'Ready')
    const tail = async () => {
      const { stdout, stderr } = await peer.cli('logs', 'chatty', '--tail', '5')
      return linesOf(stdout + stderr).filter((line) => line === 'a' || line === 'b').length
    }
    const lines = await cluster.until(async () => (await tail()) >= 5 && tail())
    await peer.delete('chatty')
    expect(lines).toBe(5)
  })

  test("a job's tries follow each other", async () => {
    await job('tries', 'echo try $BERTH_TRY; [ $BERTH_TRY = 2 ]', { retries: 3 })
    expect(await peer.ok('logs', 'tries', '-f')).toBe('try 1\ntry 2\n')
    expect(await peer.ok('logs', 'tries')).toBe('try 1\ntry 2\n')
  })
})

describe('several instances', () => {
  test('each whole line starts with its slot, and --slot picks one', async () => {
    await job('many', 'printf "one of "; sleep 0.2; printf "$BERTH_SLOT\\nunended"; echo e >&2', { replicas: 2 })
    const { stdout, stderr } = await peer.cli('logs', 'many', '-f')
    expect(linesOf(stdout).sort()).toEqual(['[0] one of 0', '[0] unended', '[1] one of 1', '[1] unended'])
    expect(linesOf(stderr).sort()).toEqual(['[0] e', '[1] e'])
    expect(await peer.ok('logs', 'many')).toBe('[0] one of 0\n[0] unended\n[1] one of 1\n[1] unended\n')
    expect(await peer.ok('logs', 'many', '--slot', '1')).toBe('one of 1\nunended')
    expect((await peer.cli('logs', 'many', '--slot', '7')).stderr).toContain('many has no slot "7". It has slots 0, 1.')
  })
})

test("a schedule's runs are told apart by their due times", async () => {
  await job('tick', 'echo tick', { schedule: '* * * * * *' })
  const { output, done } = peer.begin(['logs', 'tick', '-f'])
  const due = await cluster.until(() => /^\[(\S+Z)\] tick\n\[(?!\1)\S+Z\] tick\n/.exec(output.stdout)?.[1])
  await peer.ok('suspend', 'tick')
  expect(await peer.ok('logs', 'tick', '-f', '--slot', due)).toBe('tick\n')
  await peer.delete('tick')
  expect((await done).status).toBe(0)
})

describe('following', () => {
  test('it goes on through restarts and a replacement, and ends with the deletion', async () => {
    await service('web', 'echo old; [ -e seen ] && exec sleep 600; touch seen')
    const { output, done } = peer.begin(['logs', 'web', '-f'])
    await cluster.until(() => output.stdout === 'old\nold\n')
    await service('web', 'echo new; exec sleep 600')
    await cluster.until(() => output.stdout.includes('new'))
    expect(await peer.ok('logs', 'web')).toBe('new\n')
    await peer.delete('web')
    expect(await done).toMatchObject({ status: 0, stdout: 'old\nold\nnew\n' })
  })

  test('no line is lost or repeated across a broken link, a restart of the host and a rotation', async () => {
    const [first, second] = [cluster.tally(), cluster.tally()]
    const gate = (dir: string) => `until [ -e ${dir}/open ]; do sleep 0.05; done`
    // More than one segment of output, and less than is kept.
    await job('a-long', `seq 1000; ${gate(first.dir)}; seq 1001 2000; ${gate(second.dir)}; seq 2001 900000`)
    const { output, done } = client.begin(['logs', 'a-long', '-f'])
    await cluster.until(() => output.stdout.endsWith('\n1000\n'))
    cluster.partition([client], [peer, worker])
    first.open()
    await cluster.until(() => output.stderr.includes('waiting for worker'))
    cluster.heal()
    await cluster.until(() => output.stdout.endsWith('\n2000\n'))
    await worker.kill()
    second.open()
    await worker.start()
    const { status, stdout } = await done
    expect(status).toBe(0)
    expect(stdout === `${numbers(900_000).join('\n')}\n`).toBe(true)
    const [{ id = '' } = {}] = await peer.instances('a-long')
    expect(readdirSync(join(worker.dir, 'output', id)).length).toBeGreaterThan(1)
  })

  test('a reader that does not read stalls neither the job nor another reader, and is told what it missed', async () => {
    const gate = cluster.tally()
    await job('flood', `echo ready; until [ -e ${gate.dir}/open ]; do sleep 0.05; done; yes | head -c 150M; echo last`)
    const slow = peer.begin(['logs', 'flood', '-f'])
    await cluster.until(() => slow.output.stdout === 'ready\n')
    slow.child.stdout.pause()
    gate.open()
    await holds('flood', 'Complete')
    expect(await peer.ok('logs', 'flood', '--tail', '1')).toBe('last\n')
    slow.child.stdout.resume()
    const { status, stdout, stderr } = await slow.done
    expect([status, stdout.slice(-5)]).toEqual([0, 'last\n'])
    expect(stderr).toContain('some output is missing here')
    await peer.delete('flood')
  })
})

describe('three answers', () => {
  test('a job that waits has not started, and -f waits for it', async () => {
    await job('waits', 'echo ran', { selector: 'never=true' })
    expect(await peer.cli('logs', 'waits')).toMatchObject({
      status: 1,
      stderr: expect.stringContaining('waits has not started yet'),
    })
    const { done } = peer.begin(['logs', 'waits', '-f'])
    await job('waits', 'echo ran')
    expect(await done).toEqual({ status: 0, stdout: 'ran\n', stderr: '' })
  })

  test('-f passes over refused placements, and says so if the job never starts', async () => {
    await job('refused', 'echo ran', { files: `sha256:${'0'.repeat(64)}` })
    const { done } = peer.begin(['logs', 'refused', '-f'])
    await cluster.until(async () => (await peer.decisions('refused')).some(({ state }) => state === 'refused'))
    await peer.ok('cancel', 'refused')
    expect(await done).toMatchObject({ status: 1, stderr: expect.stringContaining('refused never started') })
  })

  test('deletion collects the output at once, a day before the backstop would', async () => {
    await job('gone', 'echo ran')
    await holds('gone', 'Complete')
    const [{ id = '' } = {}] = await peer.instances('gone')
    expect(existsSync(join(worker.dir, 'output', id))).toBe(true)
    await peer.delete('gone')
    await cluster.until(() => !existsSync(join(worker.dir, 'output', id)))
    expect((await peer.cli('logs', 'gone')).stderr).toContain('there is no workload "gone"')
  })

  test('after keepFor, a finished job is still known, and its output and files are said to be collected', async () => {
    const [{ id = '' } = {}] = await peer.instances('brief')
    await cluster.until(() => !existsSync(join(peer.dir, 'output', id)))
    await cluster.until(async () => (await peer.cli('logs', 'brief')).status === 1)
    for (const args of [
      ['logs', 'brief'],
      ['logs', 'brief', '-f'],
      ['cp', 'brief:result', cluster.dir],
    ]) {
      expect(await peer.cli(...args)).toMatchObject({
        status: 1,
        stderr: expect.stringContaining('have been collected'),
      })
    }
    expect(await peer.instances('brief')).toMatchObject([{ state: 'exited', exitCode: 0 }])
  })
})

describe('rights', () => {
  test('a client keeps to its scope, and a worker to what it runs', async () => {
    await service('private', 'echo secret; exec sleep 600')
    await service('elsewhere', 'exec sleep 600', { nodes: ['peer'] })
    await cluster.until(async () => (await worker.cli('logs', 'private')).stdout === 'secret\n')
    expect((await client.cli('logs', 'private')).stderr).toContain('its names must start with "a-"')
    expect((await worker.cli('logs', 'elsewhere')).stderr).toContain('this worker does not run "elsewhere"')
  })
})
