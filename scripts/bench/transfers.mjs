// Bytes between two daemons on loopback. The median of three rounds counts.
import { randomBytes } from 'node:crypto'
import { appendFileSync, mkdirSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { uploadFolder } from '#dist/cli/upload/folder'
import { nowMs, quantile } from './starts.mjs'

/** @import { Berth } from './berth.mjs' */
/** @import { Bell, Options } from './starts.mjs' */

const megabytes = 500

/**
 * From the request until the workload runs in its folder: fetched, checked against its hash, stored and unpacked.
 * @param {Berth} berth
 * @param {Bell} bell
 * @param {string} name
 */
async function files(berth, bell, name) {
  const folder = join(berth.sandbox.dir, name)
  mkdirSync(folder)
  for (let part = 0; part < megabytes / 10; part++) appendFileSync(join(folder, `${part % 5}.bin`), randomBytes(1e7))
  const hash = await uploadFolder(berth.first.client, folder)
  rmSync(folder, { recursive: true })
  const askedMs = nowMs()
  const [rungMs] = await Promise.all([
    bell.rung(1),
    berth.apply({ name, command: bell.argv, files: hash, nodes: ['n2'] }),
  ])
  await berth.remove(name)
  return (1000 * megabytes) / (rungMs - askedMs)
}

const sink = `require('net').createServer({ allowHalfOpen: true }, (socket) => {
  socket.on('error', () => {}).on('end', () => socket.end(String(socket.bytesRead))).resume()
}).listen(process.env.BERTH_PORT_IN, '127.0.0.1')`

const source = `const [host, port] = process.env.BERTH_ADDR_SINK.split(':')
const [socket, megabyte, beganMs] = [require('net').connect(port, host), require('crypto').randomBytes(1e6), performance.now()]
require('stream').Readable.from(Array(${megabytes}).fill(megabyte)).pipe(socket)
socket.on('data', (bytes) => console.log(bytes / 1000 / (performance.now() - beganMs)))
setInterval(() => {}, 1e6)`

/**
 * One connection from a workload to another, timed by the sender until the receiver has counted every byte.
 * @param {Berth} berth
 * @param {string} name
 */
async function connect(berth, name) {
  await berth.apply({ name, command: [process.execPath, '-e', source], connect: { sink: 'sink:in' }, nodes: ['n1'] })
  const { child, output } = berth.first.begin(['logs', '-f', name])
  const rate = await berth.until('the sender to finish', () => Number(output.stdout))
  child.kill()
  await berth.remove(name)
  return rate
}

/**
 * @param {Berth} berth
 * @param {Options} _options
 * @param {Bell} bell
 */
export async function transfers(berth, _options, bell) {
  /** @param {(name: string) => Promise<number>} measure */
  const medianOf = async (measure) => quantile([await measure('a'), await measure('b'), await measure('c')], 0.5)
  const filesMbPerS = await medianOf((name) => files(berth, bell, name))
  await berth.apply({
    name: 'sink',
    command: [process.execPath, '-e', sink],
    ports: { in: 'auto' },
    health: { tcp: 'in' },
    nodes: ['n2'],
  })
  await berth.first.ok('wait', 'sink', '--for', 'condition=Ready')
  return { filesMbPerS, connectMbPerS: await medianOf((name) => connect(berth, name)) }
}
