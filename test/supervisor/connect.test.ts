import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { mkdtempSync, rmSync } from 'node:fs'
import { connect, createServer, type Socket } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { PassThrough, Transform } from 'node:stream'
import { buffer, text } from 'node:stream/consumers'
import { describe, expect, onTestFinished, test } from 'vitest'
import { reservePort } from '../../src/cli/demo/ports.ts'
import { ConnectListeners } from '../../src/supervisor/network/connect-listeners.ts'
import { hostFlags, routesOf } from '../../src/supervisor/network/connect-routes.ts'
import { answers, connectSocketName, nextBytes, relay } from '../../src/supervisor/network/connect-wire.ts'
import { until } from './node.ts'

async function listening(waitMs?: number) {
  const folder = mkdtempSync(join(tmpdir(), 'berth-test-'))
  const { port, release } = await reservePort()
  const listeners = new ConnectListeners('id', folder, waitMs)
  await listeners.listenOnLoopback([{ key: 'db/1', name: 'db', port }])
  onTestFinished(() => {
    listeners.close()
    release()
    rmSync(folder, { recursive: true })
  })
  return {
    dial: () => connect({ host: '127.0.0.1', port, allowHalfOpen: true }),
    daemon(handle: (link: Socket, line: string) => unknown) {
      const server = createServer(async (link) =>
        handle(
          link.on('error', () => {}),
          String(await nextBytes(link, 512)),
        ),
      )
      onTestFinished(() => void server.close())
      server.listen(join(folder, connectSocketName))
    },
  }
}

function accept(link: Socket, stream = new PassThrough()) {
  link.write(answers.accepted)
  return relay(stream, link, () => stream.destroy())
}

describe("a supervisor's listener", () => {
  test('holds a connection until a daemon accepts it, and loses no byte to one that goes first', async () => {
    const { dial, daemon } = await listening()
    const bytes = randomBytes(3_000_000)
    const socket = dial().end(bytes)
    await once(socket, 'connect')
    const lines: string[] = []
    daemon((link, line) => (lines.push(line) === 1 ? link.destroy() : accept(link)))
    expect((await buffer(socket)).equals(bytes)).toBe(true)
    expect(lines).toEqual(['id/db/1\n', 'id/db/1\n'])
  })

  test('passes on an end that came while it waited', async () => {
    const { dial, daemon } = await listening()
    const socket = dial().end()
    await once(socket, 'finish')
    daemon((link) => accept(link, new Transform({ flush: (done) => done(null, 'ended') })))
    expect(await text(socket)).toBe('ended')
  })

  test('reads lengths that come a byte at a time', async () => {
    const { dial, daemon } = await listening()
    daemon(async (link) => {
      for (const byte of '+\0\0\0\x02ab\0\0\0\x01c\0\0\0\0')
        await new Promise((done) => link.write(byte, () => setImmediate(done)))
    })
    expect(await text(dial().end())).toBe('abc')
  })

  test.each<[string, ((link: Socket) => unknown) | undefined]>([
    ['no daemon comes in time', undefined],
    ['the daemon never answers', () => {}],
    ['the daemon refuses it', (link) => link.end(answers.refused)],
    ['the daemon dies in the middle of an answer', (link) => link.end('+\0\0\0\x09half')],
  ])('resets a connection when %s', async (_, handle) => {
    const { dial, daemon } = await listening(50)
    if (handle) daemon(handle)
    const socket = dial().resume()
    // Node may take a reset that comes with the last bytes for an end, and then only a write shows it.
    socket.on('end', () => socket.write('?'))
    expect((await once(socket, 'error'))[0].code).toMatch(/ECONNRESET|EPIPE/)
  })

  test("passes a client's reset on as a break", async () => {
    const { dial, daemon } = await listening()
    const stream = new PassThrough()
    daemon((link) => accept(link, stream))
    const socket = dial()
    socket.write('hello')
    await once(socket, 'data')
    socket.resetAndDestroy()
    await until(() => stream.destroyed)
    expect(stream.writableEnded).toBe(false)
  })
})

test('each name has an address of its own, and no listener has a port that the container publishes', () => {
  const addresses = [
    { key: 'a', name: 'a', port: 80 },
    { key: 'a/1', name: 'a', port: 81 },
    { key: 'b', name: 'b', port: 80 },
  ]
  const routes = routesOf(addresses, [{ port: 1000, to: 64_101, count: 2, bind: '::' }])
  expect(routes.map(({ host, listenPort }) => `${host}:${listenPort}`)).toEqual([
    '127.77.0.1:64100',
    '127.77.0.1:64103',
    '127.77.0.2:64100',
  ])
  expect(hostFlags(routes)).toEqual(['--add-host=a:127.77.0.1', '--add-host=b:127.77.0.2'])
})
