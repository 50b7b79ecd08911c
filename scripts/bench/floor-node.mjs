// One node of the floor: `node floor-node.mjs DIR INDEX COUNT`, or with `supervisor` as its only argument, its second process.
// It does only what any Node.js program must that signs, syncs and supervises as Berth does. It has no libraries,
// encryption, schemas, planner, cgroups or status.
import { fork, spawn } from 'node:child_process'
import { createPrivateKey, createPublicKey, sign, verify } from 'node:crypto'
import { open, readFile } from 'node:fs/promises'
import { createServer as createHttpServer } from 'node:http'
import { connect, createServer } from 'node:net'
import { createInterface } from 'node:readline'
import { text } from 'node:stream/consumers'
import { setImmediate as nextTurn } from 'node:timers/promises'

/** @typedef {{ text: string, signature: string }} Signed */

function supervise() {
  /** @type {import('node:child_process').ChildProcess[]} */
  const children = []
  const newShell = () => spawn('/bin/sh', ['-s'])
  /** @type {ReturnType<typeof newShell> | undefined} */
  let spare = newShell()
  process.on('message', (/** @type {{ argv?: string[] }} */ { argv }) => {
    if (!argv) {
      for (const child of children.splice(0)) child.kill()
      spare ??= newShell()
      return
    }
    spare?.stdin.end(`exec ${argv.map((word) => `'${word}'`).join(' ')}\n`)
    children.push(spare ?? spawn(argv[0] ?? '', argv.slice(1), { stdio: ['ignore', 'pipe', 'pipe'] }))
    spare = undefined
  })
  process.on('disconnect', () => {
    for (const child of children) child.kill()
    process.exit()
  })
}

/** @param {string} dir @param {number} index @param {number} count */
async function serve(dir, index, count) {
  const key = createPrivateKey(await readFile(`${dir}/key`))
  const publicKey = createPublicKey(key)
  const log = await open(`${dir}/${index}.log`, 'as')
  const supervisor = fork(process.argv[1] ?? '', ['supervisor'], { execArgv: ['--max-semi-space-size=1'] })
  /** @type {(value: unknown) => Signed} */
  const signed = (value) => {
    const json = JSON.stringify(value)
    return { text: json, signature: sign(null, Buffer.from(json), key).toString('base64') }
  }
  /** @param {Signed} message */
  const check = (message) => {
    if (!verify(null, Buffer.from(message.text), publicKey, Buffer.from(message.signature, 'base64')))
      throw new Error('forged')
  }
  /** @type {import('node:net').Socket[]} */
  const links = []

  /** @type {string[]} */
  const unwritten = []
  /** @type {Promise<unknown> | undefined} */
  let nextWrite
  /** All that comes in one turn shares a synced write. @param {string} line */
  const store = (line) => {
    unwritten.push(line)
    nextWrite ??= nextTurn().then(() => {
      nextWrite = undefined
      return log.write(unwritten.splice(0).join(''))
    })
    return nextWrite
  }
  let checkedSpec = ''

  /** @param {string} line */
  async function receive(line, isOwn = false) {
    const { spec, place, stop } = JSON.parse(line)
    if (stop) supervisor.send({})
    if (!place) return
    if (!isOwn) check(place)
    if (!isOwn && spec.signature !== checkedSpec) check(spec)
    checkedSpec = spec.signature
    await store(line)
    supervisor.send(JSON.parse(spec.text))
  }
  /** @type {(to: number, message: object) => unknown} */
  const send = (to, message) =>
    to === index ? receive(JSON.stringify(message), true) : links[to]?.write(`${JSON.stringify(message)}\n`)

  const peers = createServer((socket) =>
    createInterface(socket)
      .on('line', receive)
      .on('error', () => {}),
  ).listen(0, '127.0.0.1')
  createHttpServer(async (request, response) => {
    const { argv, replicas = 0, node = 0 } = JSON.parse(await text(request))
    if (argv) {
      const spec = signed({ argv, at: performance.now() })
      await log.write(JSON.stringify(spec))
      for (let slot = 0; slot < replicas; slot++) send((node + slot) % count, { spec, place: signed({ slot }) })
    } else for (let to = 0; to < count; to++) send(to, { stop: true })
    response.end()
  }).listen(`${dir}/${index}.sock`, () => process.send?.(peers.address()))
  process.on('message', (/** @type {number[]} */ ports) => {
    ports.forEach((port, to) => {
      if (to !== index) links[to] = connect({ port, host: '127.0.0.1', noDelay: true }).on('error', () => {})
    })
    // Peers hear from each other every second.
    setInterval(() => links.forEach((link) => void link.write('{}\n')), 1000)
  })
  process.on('disconnect', () => process.exit())
}

const [dir = '', index, count] = process.argv.slice(2)
if (dir === 'supervisor') supervise()
else await serve(dir, Number(index), Number(count))
