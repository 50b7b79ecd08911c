// Tokens on real daemons: each kind of command, the loss of a peer at the worst moments, and the bounds on links.
import { createHash, randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { connect } from 'node:net'
import { join } from 'node:path'
import { afterEach, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest'
import { BerthClient } from '../../src/api/client.ts'
import { PeerLink } from '../../src/api/token/peer-link.ts'
import { Signatory } from '../../src/api/token/signatory.ts'
import { limits } from '../../src/model/limits.ts'
import { formatToken, parseToken } from '../../src/wire/token.ts'
import { sharedCluster, type TestNode } from '../support/cluster.ts'
import { Holder } from '../support/holder.ts'

const cluster = sharedCluster()
let [n1, n2, w1]: TestNode[] = []
let ci: Holder

const server = "require('http').createServer((q, a) => q.pipe(a)).listen(process.env.BERTH_PORT_HTTP, '127.0.0.1')"
const digest = (bytes: Uint8Array) => createHash('sha256').update(bytes).digest('hex')

function folderWith(name: string, bytes: Uint8Array) {
  const folder = join(cluster.dir, name)
  mkdirSync(folder)
  writeFileSync(join(folder, 'input'), bytes)
  return folder
}

/** Asks a running `berth ui` as its page does. */
async function askUi({ output }: { output: { stdout: string } }, path: string, request: RequestInit = {}) {
  const { origin, hash } = new URL(await cluster.until(() => output.stdout.trim()))
  return fetch(origin + path, { ...request, headers: { authorization: `Bearer ${hash.replace('#token=', '')}` } })
}

beforeAll(async () => {
  n1 = await cluster.add('n1')
  n2 = await cluster.add('n2')
  w1 = await cluster.add('w1', { role: 'worker', config: { allow: { signers: ['token:ci', 'token:brief'] } } })
  await cluster.linked(n2, w1)
  ci = await Holder.create(cluster, n1, 'ci', '--scope', 'ci-')
  const spec = {
    name: 'ci-web',
    nodes: ['w1'],
    command: [process.execPath, '-e', `console.log('up'); ${server}`],
    ports: { http: 'auto' },
    env: { PASSWORD: 'hunter2' },
  }
  await ci.ok('apply', '-f', cluster.file('web.json', JSON.stringify(spec)), '--wait')
})

afterEach(async () => {
  vi.restoreAllMocks()
  await cluster.restore(n1, n2, w1)
  await cluster.linked(n2, w1)
})

test('the commands of a client work', async () => {
  for (const words of ['get', 'get ci-web', 'ps', 'nodes', 'explain ci-web', 'decisions', 'top', 'audit log', 'doctor'])
    expect(await ci.ok(...words.split(' ')), words).not.toBe('')
  await ci.ok('restart', 'ci-web', '--wait')
  await ci.ok('secret', 'set', 'ci-key', '--file', cluster.file('key', 'value'))
  await ci.ok('secret', 'delete', 'ci-key')
  expect(await ci.ok('run', '--selector', 'name=w1', '--', 'echo', 'unnamed')).toBe('unnamed\n')
})

test('the dashboard changes and deletes as the token', async () => {
  const params = { name: 'ci-page' }
  await ci.client.call('PUT /v1/workloads/:name', { params, body: { ...params, replicas: 0, command: 'true' } })
  const ui = ci.begin('ui')
  onTestFinished(() => void ui.child.kill())
  const change = (body: string) => askUi(ui, '/v1/workloads/ci-page/changes', { method: 'POST', body })
  expect(await (await change('{"do":"suspend"}')).json()).toMatchObject({ generation: 2 })
  for (const body of ['{"do":', ' '.repeat(limits.specBytes + 1)]) expect((await change(body)).ok).toBe(false)
  expect((await askUi(ui, '/v1/workloads/ci-page', { method: 'DELETE' })).status).toBe(200)
  const authored = (await n1.log('ci-page')).filter(({ type }) => /^workload\.(applied|deleted)/.test(type))
  expect(authored.map(({ actor }) => actor)).toMatchObject(Array(3).fill({ id: ci.id }))
})

test('doctor fails on a token that is damaged or reaches no peer, and advises no daemon', async () => {
  const token = parseToken(ci.token)
  const peers = [{ ...token.peers[0], addresses: [`127.0.0.1:${await cluster.port()}`] }]
  const cases = { 'cut short': ci.token.slice(0, -3), 'no peer of the token answers': formatToken({ ...token, peers }) }
  for (const [why, text] of Object.entries(cases)) {
    const ran = await n1.begin(['doctor', '--json'], { env: { BERTH_TOKEN: text } }).done
    expect(ran.status).toBe(1)
    expect(JSON.parse(ran.stdout)).toMatchObject([{ status: 'fail', message: expect.stringContaining(why) }])
    expect(ran.stdout).not.toMatch(/berth up|Restart the daemon/)
  }
})

test('one with --admin signs what it sets on nodes', async () => {
  const admin = await Holder.create(cluster, n1, 'admin', '--admin')
  for (const words of ['cordon n2', 'uncordon n2', 'label n2 zone=a']) await admin.ok('node', ...words.split(' '))
  const changes = (await n2.log()).filter(({ type, cordoned }) => type === 'node.changed' && cordoned !== undefined)
  expect(changes.map(({ actor }) => actor)).toMatchObject(Array(3).fill({ node: 'token:admin', id: admin.id }))
  expect(await admin.cli('token', 'revoke', 'ci')).toMatchObject({ status: 1 })
})

test('a viewer sees status and output, and nothing else', async () => {
  const viewer = await Holder.create(cluster, n1, 'viewer', '--scope', 'ci-', '--read-only')
  expect(await viewer.ok('logs', 'ci-web')).toContain('up\n')
  expect(await viewer.ok('get', 'ci-web', '--json')).not.toContain('hunter2')
  const refused = ['restart ci-web', 'exec ci-web -- true', 'cp ci-web:. out', 'forward ci-web 0:http', 'secret list']
  for (const words of refused) expect((await viewer.cli(...words.split(' '))).stderr, words).toContain('read-only')
})

test('50 MB pass through files, exec and cp unchanged', async () => {
  const bytes = randomBytes(50e6)
  const words = ['--selector', 'name=w1', '--files', folderWith('large', bytes), '--', 'sha256sum', 'input']
  expect(await ci.ok('run', '--name', 'ci-large', ...words)).toContain(digest(bytes))
  await ci.ok('cp', 'ci-large:input', join(cluster.dir, 'back'))
  expect(digest(readFileSync(join(cluster.dir, 'back')))).toBe(digest(bytes))
  const exec = ci.begin('exec', '-i', 'ci-web', '--', 'sha256sum')
  exec.child.stdin.end(bytes)
  expect((await exec.done).stdout).toContain(digest(bytes))
})

describe.each([
  ['killed', (peer: TestNode) => peer.kill()],
  ['stopped', (peer: TestNode) => peer.stop()],
  ['frozen', (peer: TestNode) => peer.freeze()],
])('when its peer is %s', (how, lose) => {
  test('logs -f, a watch, exec, forward and ui go on', async () => {
    const name = `ci-count-${how}`
    const command = 'i=0; while :; do echo $((i += 1)); sleep 0.1; done'
    const body = { name, nodes: ['w1'], command }
    await ci.client.call('PUT /v1/workloads/:name', { params: { name }, body })
    const port = await cluster.port()
    const commands = [
      ci.begin('logs', '-f', name),
      ci.begin('get', '--watch'),
      ci.begin('exec', '-i', 'ci-web', '--', 'cat'),
      ci.begin('forward', 'ci-web', `${port}:http`),
      ci.begin('ui'),
    ]
    onTestFinished(() => commands.forEach(({ child }) => void child.kill()))
    const [logs, watch, exec, , ui] = commands
    const echo = async () => (await fetch(`http://127.0.0.1:${port}`, { method: 'POST', body: 'hello' })).text()
    const listed = async () => (await askUi(ui, '/v1/workloads/ci-web')).json()
    const allWork = async (typed: string, lines: number) => {
      await cluster.until(() => exec.output.stdout === typed && logs.output.stdout.split('\n').length > lines)
      await cluster.until(async () => (await echo()) === 'hello' && (await listed()).name === 'ci-web')
    }
    exec.child.stdin.write('one\n')
    await allWork('one\n', 3)
    await cluster.until(() => watch.output.stdout.includes(name))

    await lose(n1)
    exec.child.stdin.write('two\n')
    await allWork('one\ntwo\n', logs.output.stdout.split('\n').length + 20)
    await ci.ok('delete', name, '--force')
    await cluster.until(() => new RegExp(`^removed +${name}`, 'm').test(watch.output.stdout))
    const counted = logs.output.stdout.trim().split('\n').map(Number)
    expect(counted).toEqual(counted.map((_, at) => at + 1))
    expect(watch.output.stdout.match(/^added +ci-web/gm)).toHaveLength(1)
    exec.child.stdin.end()
    expect(await exec.done).toMatchObject({ status: 0 })
  })
})

test('commands go on when all the last frames of a peer that stops reach them at once', async () => {
  const [watch, exec] = [ci.begin('get', '--watch'), ci.begin('exec', '-i', 'ci-web', '--', 'cat')]
  const signal = (name: NodeJS.Signals) => [watch, exec].forEach(({ child }) => void child.kill(name))
  onTestFinished(() => signal('SIGKILL'))
  exec.child.stdin.write('one\n')
  await cluster.until(() => exec.output.stdout === 'one\n' && watch.output.stdout.includes('ci-web'))
  signal('SIGSTOP')
  await n1.stop()
  signal('SIGCONT')
  exec.child.stdin.end('two\n')
  await ci.ok('run', '--detach', '--name', 'ci-after', '--selector', 'name=w1', '--', 'true')
  await cluster.until(() => exec.output.stdout === 'one\ntwo\n' && watch.output.stdout.includes('ci-after'))
})

test('logs -f --tail keeps its start when the peer is lost', async () => {
  const [name, gate] = ['ci-tail', join(cluster.dir, 'tail-gate')]
  const command = `printf 'old\\nlast\\n'; until [ -e ${gate} ]; do sleep 0.1; done; echo new; exec sleep 600`
  await ci.client.call('PUT /v1/workloads/:name', { params: { name }, body: { name, nodes: ['w1'], command } })
  await cluster.until(async () => (await ci.cli('logs', name)).stdout === 'old\nlast\n')
  const reads = async () => (await w1.log(name)).filter(({ access }) => access === 'logs').length
  const before = await reads()
  const none = ci.begin('logs', '-f', '--tail', '0', name)
  await cluster.until(async () => (await reads()) > before)
  const one = ci.begin('logs', '-f', '--tail', '1', name)
  onTestFinished(() => [none, one].forEach(({ child }) => void child.kill()))
  await cluster.until(() => one.output.stdout === 'last\n')
  n1.freeze()
  writeFileSync(gate, '')
  await cluster.eventually(() => expect([none.output.stdout, one.output.stdout]).toEqual(['new\n', 'last\nnew\n']))
})

test('a run whose peers are all away says so, and goes on when one is back', async () => {
  const run = ci.begin('run', '--selector', 'name=w1', '-i', '--', 'cat')
  run.child.stdin.write('one\n')
  await cluster.until(() => run.output.stdout === 'one\n')
  await Promise.all([n1.kill(), n2.kill()])
  await cluster.until(() => run.output.stderr.includes('No peer answers'))
  await cluster.restore(n1, n2, w1)
  run.child.stdin.end('two\n')
  expect(await run.done).toMatchObject({ status: 0, stdout: 'one\ntwo\n' })
})

test('a job that was signed for a peer which then died runs once, with its files', async () => {
  const client = new BerthClient({ token: ci.token })
  const { uploadFolder } = await import('../../src/cli/upload/folder.ts')
  const files = await uploadFolder(client, folderWith('small', Buffer.from('kept')))
  const { answer } = Signatory.prototype
  vi.spyOn(Signatory.prototype, 'answer').mockImplementation(function (this: Signatory, ...given) {
    n1.signal('SIGKILL')
    return answer.apply(this, given)
  })
  const body = { name: 'ci-once', kind: 'job' as const, nodes: ['w1'], files, command: 'cat input' }
  const request = { params: { name: 'ci-once' }, query: { ifGeneration: 0 }, body }
  const applied = await client.call('PUT /v1/workloads/:name', request)
  expect(applied).toMatchObject({ action: 'created', generation: 1, uid: (await n2.workload('ci-once'))?.uid })
  expect(await ci.ok('logs', '-f', 'ci-once')).toBe('kept')
  await cluster.restore(n1, n2, w1)
  expect((await w1.log('ci-once')).filter(({ type }) => type === 'instance.started')).toHaveLength(1)
  expect((await n2.log('ci-once'))[0]).toMatchObject({ type: 'workload.applied', actor: { node: 'token:ci' } })
})

test('expiry ends a watch, a forward and a dashboard, and says so', async () => {
  const brief = await Holder.create(cluster, n1, 'brief', '--scope', 'ci-', '--ttl', '10s')
  const run = brief.begin('run', '--name', 'ci-left', '--selector', 'name=w1', '--', 'sleep', '600')
  const commands = [brief.begin('get', '--watch'), brief.begin('forward', 'ci-web', '0:http'), brief.begin('ui')]
  for (const { done } of commands)
    expect(await done).toMatchObject({
      status: 1,
      stdout: expect.stringMatching(/\S/),
      stderr: expect.stringContaining('expired at'),
    })
  expect(await run.done).toMatchObject({ status: 125, stderr: expect.stringMatching(/ci-left .* may still run/) })
})

test('a revocation that a peer has not confirmed exits with 3, and holds there once it is back', async () => {
  const leaver = await Holder.create(cluster, n1, 'leaver', '--scope', 'ci-')
  await n1.kill()
  expect(await n2.cli('token', 'revoke', leaver.token)).toMatchObject({
    status: 3,
    stderr: expect.stringContaining('n1'),
  })
  await n1.start()
  await expect(leaver.client.call('GET /v1/self')).rejects.toMatchObject({ code: 'token-revoked' })
})

test('one token has only so many links to a peer, and they leave nothing open', async () => {
  const token = parseToken((await Holder.create(cluster, n1, 'many', '--scope', 'ci-')).token)
  const [{ id, addresses }] = token.peers
  const descriptors = () => readdirSync(`/proc/${n1.pid}/fd`).length
  const before = descriptors()
  const open = () => PeerLink.open(token, id, addresses[0], new AbortController().signal)
  const links: PeerLink[] = []
  while (links.length < limits.linksPerToken) {
    links.push(await open())
    // An idle link would close by itself.
    links.at(-1)?.connect({ route: 'GET /v1/self', signed: [] })
  }
  await expect(open()).rejects.toMatchObject({ code: 'busy' })
  await ci.ok('get')
  for (const link of links) link.close()
  await cluster.until(() => descriptors() < before + 10)
})

test('a broken TLS handshake is hung up on, and harms nothing', async () => {
  const [host, port] = parseToken(ci.token).peers[0].addresses[0].split(':')
  for (const bytes of ['16', '1603010005ffffffffff', `160301ffff${'00'.repeat(100)}`]) {
    const socket = connect(Number(port), host).on('error', () => {})
    socket.resume().write(Buffer.from(bytes, 'hex'))
    await once(socket, 'close').catch(() => {})
  }
  expect((await ci.client.call('GET /v1/self')).principal).toMatchObject({ name: 'token:ci' })
})
