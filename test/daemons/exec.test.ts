import { randomBytes } from 'node:crypto'
import { readFileSync } from 'node:fs'
import { PassThrough, Readable, Writable } from 'node:stream'
import { buffer } from 'node:stream/consumers'
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { limits } from '../../src/model/limits.ts'
import type { Delegation } from '../../src/model/principal.ts'
import { readText } from '../../src/system/files.ts'
import { readMessage, writeMessage } from '../../src/wire/messages.ts'
import { hostMessageSchema, openSession } from '../../src/wire/sessions.ts'
import { sharedCluster, type TestNode } from '../support/cluster.ts'
import { addInsider } from '../support/insider.ts'
import { operatorAt } from '../support/operator.ts'
import { atTerminal, shell, uniqueSleep, useShell } from '../support/sessions.ts'

const cluster = sharedCluster()
let peer: TestNode
let host: TestNode
let team: TestNode
const { reaches, shows } = operatorAt(cluster, () => peer)

async function service(name: string, fields: object = {}) {
  await peer.apply({ name, command: 'exec sleep 600', nodes: ['host'], ...fields })
  await reaches(name, 'Ready')
}

/** Through `berthd/client`. */
async function exec(name: string, script: string, from = peer) {
  const stdout = new PassThrough()
  const output = buffer(stdout)
  const exit = await from.client.exec(name, { command: ['sh', '-c', script], stdout }).exit.finally(() => stdout.end())
  return { ...exit, stdout: (await output).toString() }
}

async function entryOf(workload: string, type: string) {
  return cluster.until(async () => (await host.log(workload)).findLast((entry) => entry.type === type))
}

beforeAll(async () => {
  peer = await cluster.add('peer', { config: { allow: { exec: false } } })
  ;[host, team] = await Promise.all([
    cluster.add('host', { role: 'worker', config: { allow: { signers: ['peer'] } } }),
    cluster.add('team', { role: 'client', scope: 'team-' }),
  ])
  await service('web')
})

describe.concurrent('exec', () => {
  test("runs with the instance's user, variables, folder and cgroups, and is logged before and after", async () => {
    await peer.client.call('PUT /v1/secrets/:name', { params: { name: 'key' }, bytes: Readable.from('s3') })
    const facts = 'id -u; pwd; echo "$A $KEY $BERTH_SLOT $USER"; cat "$BERTH_SECRET_FILE"; echo'
    await service('db', {
      command: `{ ${facts}; } >facts.tmp; mv facts.tmp facts; exec sleep 600`,
      env: { A: 'b c' },
      secrets: { KEY: 'key' },
      secretFiles: { file: 'key' },
      resources: { cpu: 0.5, memory: '64Mi' },
    })
    const script = `until cat facts 2>/dev/null; do sleep 0.05; done; ${facts}; echo warning >&2; exit 3`
    const { status, stdout, stderr } = await peer.cli('exec', 'db', '--', 'sh', '-c', script)
    expect({ status, stderr }).toEqual({ status: 3, stderr: 'warning\n' })
    expect(stdout).toMatch(/^(\d+\n.*\nb c s3 0 \w+\ns3\n)\1$/)
    const entries = (await host.log('db')).filter(({ type }) => type.startsWith('exec.'))
    expect(entries).toMatchObject([
      { type: 'exec.started', actor: { node: 'peer' }, command: ['sh', '-c', script] },
      { type: 'exec.exited', exec: entries[0]?.exec, reason: 'Exited', exitCode: 3 },
    ])
    expect(await peer.ok('audit', 'why', 'db')).toMatch(
      /let \S+@peer run in slot 0 of db: sh -c.*ended: Exited, exit code 3/s,
    )
    const groups = (await exec('db', 'cat /proc/self/cgroup')).stdout.replace(/(berth-\w+)\/berth-\w+/, '$1')
    expect(groups).toBe(readText(`/proc/${host.processes('db')[0]?.pid}/cgroup`))
  })

  test('a program that cannot be run is named, without the words of the shell that tried, on a terminal too', async () => {
    expect(await peer.cli('exec', 'web', '--', 'no-such')).toMatchObject({
      status: 127,
      stderr: 'berth: no-such: not found\n',
    })
    for (const [program, code, why] of [
      ['no-such', 127, 'not found'],
      ['./no-such', 127, 'not found'],
      ['/etc/passwd', 126, 'Permission denied'],
    ] as const) {
      const stdout = new PassThrough()
      const output = buffer(stdout)
      const { exit } = peer.client.exec('web', { command: [program], terminal: 'xterm', stdout })
      expect(await exit.finally(() => stdout.end())).toMatchObject({ code })
      expect(String(await output)).toBe(`berth: ${program}: ${why}\r\n`)
    }
  })

  test('-i carries every byte and the end, and without it piped input gets a hint and is left unread', async () => {
    const bytes = randomBytes(limits.sessionWindowBytes)
    const file = cluster.file('bytes', bytes)
    expect(await shell(peer, `berth exec -i web -- cat <${file} >${file}.back`)).toMatchObject({
      status: 0,
      stderr: '',
    })
    expect(readFileSync(`${file}.back`).equals(bytes)).toBe(true)
    const late = await shell(peer, `printf x | berth exec -i web -- sh -c 'cat; cat /dev/stdin; echo end'`)
    expect(late.stdout).toBe('xend\n')
    expect(await shell(peer, 'echo kept | { berth exec web -- cat; cat; }')).toEqual({
      status: 0,
      stdout: 'kept\n',
      stderr: 'berth: stdin is not passed on. To send it, add -i\n',
    })
  })

  test('a reader that does not read holds back the command, and that holds back the input', async () => {
    const chunk = Buffer.alloc(limits.sessionChunkBytes)
    const totalBytes = 3 * limits.sessionWindowBytes
    let [sentBytes, readBytes] = [0, 0]
    async function* stdin() {
      for (; sentBytes < totalBytes; sentBytes += chunk.length) yield chunk
    }
    const stdout = new Writable({
      write(bytes: Buffer, _, done) {
        readBytes += bytes.length
        done()
      },
    })
    stdout.cork()
    const { exit } = peer.client.exec('web', { command: ['cat'], stdin: stdin(), stdout })
    await cluster.until(() => sentBytes > limits.sessionWindowBytes / 2)
    // Others take the same way meanwhile, which gives this one time to overrun.
    for (const _ of [1, 2, 3]) expect(await exec('web', 'head -c 1000000 /dev/zero')).toMatchObject({ code: 0 })
    expect(sentBytes).toBeLessThan(2 * limits.sessionWindowBytes)
    stdout.uncork()
    expect(await exit).toEqual({ reason: 'Exited', code: 0 })
    expect(readBytes).toBe(totalBytes)
  })

  test('ends with its caller, with all that it started, and input that was cut off has no end', async () => {
    await service('orphan')
    const sleep = uniqueSleep()
    const script = `setsid sleep ${sleep.seconds} & trap '' TERM; cat; touch whole`
    const { child } = peer.begin(['exec', '-i', 'orphan', '--', 'sh', '-c', script])
    await cluster.until(() => sleep.count() === 1)
    child.kill('SIGKILL')
    expect(await entryOf('orphan', 'exec.exited')).toMatchObject({ reason: 'Cancelled' })
    expect(sleep.count()).toBe(0)
    expect((await exec('orphan', 'ls')).stdout).toBe('')
  })

  test('ends with its instance, and on an interrupt', async () => {
    await service('brief')
    const sleep = uniqueSleep()
    const [interrupted, outlived] = [1, 2].map(() => peer.begin(['exec', 'brief', '--', 'sleep', sleep.seconds]))
    await cluster.until(() => sleep.count() === 2)
    interrupted.child.kill('SIGINT')
    expect(await interrupted.done).toMatchObject({ status: 130, stderr: '' })
    await cluster.until(() => sleep.count() === 1)
    await peer.delete('brief')
    expect(await outlived.done).toMatchObject({ status: 143, stderr: expect.stringContaining('its instance ended') })
    expect(sleep.count()).toBe(0)
  })

  test('is refused by allow.exec, allow.signers and a scope, and says what is missing', async () => {
    await Promise.all([
      service('closed', { nodes: ['peer'] }),
      service('team-app', { replicas: 2 }),
      service('team-db', { volumes: { shared: '/data' } }),
    ])
    expect(await peer.cli('exec', 'closed', '--', 'true')).toMatchObject({
      status: 125,
      stderr: 'berth: peer: its node file has "allow.exec: false", so it refuses exec\n',
    })
    const command = ['true']
    await expect(team.client.exec('team-app', { command, slot: '1' }).exit).rejects.toThrow(
      'host: its allow.signers does not list team',
    )
    await expect(exec('web', 'true', team)).rejects.toMatchObject({ code: 'forbidden' })
    await expect(exec('team-db', 'true', team)).rejects.toThrow('mounts the volume "shared", outside the scope of team')
    await expect(exec('team-app', 'true')).rejects.toThrow('Pick one with --slot')
    await expect(peer.client.attach('web').exit).rejects.toThrow('web takes no caller')
    expect((await host.log('team-app')).filter(({ type }) => type.startsWith('exec.'))).toEqual([])
    expect(await peer.client.exec('web', { command: ['no-such'] }).exit).toMatchObject({ code: 127 })
  })
})

describe('a terminal', () => {
  test('of an exec has the size, keys and bytes of the local one', () => useShell(cluster, peer, 'exec -it web -- sh'))

  test('is typed all of a long input, and its end, while it prints', async () => {
    const count = `sh -c 'seq 50000; wc -l >count'`
    await service('typist')
    expect(await shell(peer, `seq 20000 | berth exec -it typist -- ${count} >/dev/null`)).toMatchObject({ status: 0 })
    expect((await exec('typist', 'cat count')).stdout).toBe('20000\n')
  })

  test('of a run is restored even if the command is killed, and its host then cancels the job', async () => {
    const terminal = await atTerminal(cluster, peer, 'run -t --name shell --attached 2s --selector name=host -- sh')
    await terminal.shows(/[$#] /)
    process.kill(terminal.pid, 'SIGKILL')
    await terminal.shows(/status 137.*restored/s)
    await reaches('shell', 'Failed', {
      reason: 'Cancelled',
      message: 'slot 0 was cancelled: its caller was gone for 2s',
    })
    expect(host.processes('shell')).toEqual([])
  })
})

describe.concurrent('an attached run', () => {
  test('takes its input, exits with its code, and keeps its output for logs', async () => {
    const ran = await shell(peer, `tar cC / etc/hostname | berth run -i --name untar -- sh -c 'tar t; exit 4'`)
    expect(ran).toEqual({ status: 4, stdout: 'etc/hostname\n', stderr: '' })
    expect(await peer.ok('logs', 'untar')).toBe('etc/hostname\n')
  })

  test('does not start without its caller, and can be cancelled meanwhile', async () => {
    const tally = cluster.tally()
    const spec = { name: 'alone', kind: 'job', command: tally.command('true'), nodes: ['host'] }
    await peer.apply({ ...spec, attached: { goneAfter: '1h' } })
    await entryOf('alone', 'place.accepted')
    await peer.ok('cancel', 'alone')
    await reaches('alone', 'Failed', { reason: 'Cancelled' })
    expect(tally.starts()).toEqual([])
    await expect(peer.apply({ ...spec, attached: {}, retries: 1 })).rejects.toThrow(/retries.*for one run/)
  })
})

test("a session goes on where it was after a restart of the host's daemon, which still logs the exit", async () => {
  await service('steady')
  await shows('steady', { state: 'running' })
  const bytes = randomBytes(limits.sessionWindowBytes)
  const [stdin, stdout] = [new PassThrough(), new PassThrough()]
  const output = buffer(stdout)
  let attachments = 0
  const { exit } = peer.client.exec('steady', { command: ['cat'], stdin, stdout, onAttached: () => attachments++ })
  await cluster.until(() => attachments === 1)
  stdin.write(bytes)
  await host.restart()
  stdin.end(bytes)
  expect(await exit).toEqual({ reason: 'Exited', code: 0 })
  stdout.end()
  expect((await output).equals(Buffer.concat([bytes, bytes]))).toBe(true)
  expect(attachments).toBe(2)
  expect((await host.log('steady')).at(-1)).toMatchObject({ type: 'exec.exited', exitCode: 0 })
})

// Last, since it leaves a peer that is off, of which commands warn.
test('a peer that allow.signers does not list cannot pass by acting for one that it lists', async () => {
  const { daemon, mesh } = await addInsider(cluster, 'other', {})
  onTestFinished(() => daemon.stop())
  const [hostId, peerId, [{ id: instance }]] = await Promise.all([host.id(), peer.id(), peer.instances('web')])
  await cluster.eventually(() => mesh.dialer.reach(hostId))
  const ask = async (principal: Partial<Delegation> | undefined, changed: object = {}) => {
    const acting = principal && { kind: 'token' as const, id: mesh.id, name: 'peer', readOnly: false, ...principal }
    const streams = mesh.streams.callingWith(mesh.caller.actingFor(acting))
    const { answer, stream } = await streams.open(hostId, openSession, { instance, begins: true })
    const asked = {
      kind: 'session',
      host: hostId,
      instance,
      ...answer,
      exec: 'a'.repeat(24),
      command: ['id'],
      ...changed,
    }
    await writeMessage(stream, { statement: mesh.messageSigner.sign('record', asked), received: 0 })
    return readMessage(stream, hostMessageSchema).finally(() => stream.destroy())
  }
  const unlisted = { code: 'forbidden', message: 'host: its allow.signers does not list other' }
  await cluster.eventually(async () => expect(await ask(undefined)).toMatchObject(unlisted))
  expect(await ask({})).toMatchObject(unlisted)
  expect(await ask({ id: peerId })).toMatchObject({ code: 'forged' })
  expect(await ask(undefined, { challenge: '0'.repeat(32) })).toMatchObject({ code: 'replayed' })
  await expect(ask({ readOnly: true })).rejects.toThrow('is read-only')
  expect((await host.log('web')).filter(({ exec }) => exec === 'a'.repeat(24))).toEqual([])
})
