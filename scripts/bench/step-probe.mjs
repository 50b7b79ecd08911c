// Loaded into a daemon with --import. It notes the times of reads, writes and syncs, and prints them on SIGUSR2.
import { subscribe } from 'node:diagnostics_channel'
import { writeSync } from 'node:fs'
import { Socket } from 'node:net'
import { Level } from 'level'

/** @type {[atMs: number, what: string][]} */
const marks = []
/** @param {string} what */
const mark = (what) => marks.push([Number(process.hrtime.bigint()) / 1e6, what])

/**
 * @param {object} target
 * @param {string} method
 * @param {(self: Socket, given: unknown, call: () => unknown) => unknown} around
 */
function wrap(target, method, around) {
  const apply = /** @type {ProxyHandler<Function>['apply']} */ (
    (original, self, args) => around(self, args[0], () => Reflect.apply(original, self, args))
  )
  Reflect.set(target, method, new Proxy(Reflect.get(target, method), { apply }))
}

subscribe('http.server.request.start', () => mark('request'))
wrap(Socket.prototype, 'push', (socket, bytes, call) => {
  // Only a `place` is this long.
  if (Buffer.isBuffer(bytes) && bytes.length > 1500 && socket.remotePort) mark('place')
  return call()
})
wrap(Socket.prototype, 'write', (_, text, call) => {
  if (typeof text === 'string' && text.startsWith('{"op":"start"')) mark('start')
  return call()
})
wrap(Level.prototype, 'batch', async (_, __, call) => {
  mark('write')
  await call()
  mark('synced')
})
process.on('SIGUSR2', () => writeSync(2, `marks: ${JSON.stringify(marks)}\n`))
