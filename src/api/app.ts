import type { IncomingMessage, RequestListener, ServerResponse } from 'node:http'
import { STATUS_CODES } from 'node:http'
import type { Duplex } from 'node:stream'
import { pipeline } from 'node:stream/promises'
import { getRequestListener, type HttpBindings } from '@hono/node-server'
import { RESPONSE_ALREADY_SENT } from '@hono/node-server/utils/response'
import { type Context, Hono } from 'hono'
import type { Daemon } from '../daemon/daemon.ts'
import { BerthError } from '../model/errors.ts'
import { clip } from '../model/wording.ts'
import { readCall } from './call.ts'
import { failureOf } from './failure.ts'
import { upgradeName } from './protocol.ts'
import type { Call, Route } from './route.ts'

const jsonHeaders = { 'content-type': 'application/json' }

function callOf(
  daemon: Daemon,
  route: Route,
  { req }: Context,
  incoming: IncomingMessage,
  out: ServerResponse | Duplex,
): Promise<Call> {
  const gone = new AbortController()
  out.once('close', () => gone.abort())
  return readCall(daemon, route, { incoming, params: req.param(), query: req.query(), signal: gone.signal })
}

function noRoute({ req }: Context): never {
  const remedy = 'See /v1/openapi.json. If Berth was upgraded, restart the daemon'
  throw new BerthError('not-found', `the daemon has no route ${req.method} ${clip(req.path)}. ${remedy}`)
}

export function requestListener(daemon: Daemon, routes: readonly Route[]): RequestListener {
  const { diagnostics } = daemon.node.env
  const app = new Hono<{ Bindings: HttpBindings }>()
  for (const route of routes) {
    app.on(route.method, route.path, async (context) => {
      const { incoming, outgoing } = context.env
      if (route.kind === 'upgrade') throw new BerthError('invalid', `this route needs "Upgrade: ${upgradeName}"`)
      const call = await callOf(daemon, route, context, incoming, outgoing)
      if (route.kind === 'json') return context.body(JSON.stringify(await route.handle(call)), 200, jsonHeaders)
      const chunks = route.kind === 'lines' ? linesOf(await route.handle(call)) : await route.handle(call)
      outgoing.writeHead(200, { 'content-type': route.kind === 'lines' ? 'application/x-ndjson' : route.type })
      outgoing.flushHeaders()
      await pipeline(chunks, outgoing).catch((error: unknown) => {
        const level = error instanceof BerthError || call.signal.aborted ? 'debug' : 'error'
        diagnostics[level]({ err: error, path: route.path }, 'a stream broke off')
      })
      return RESPONSE_ALREADY_SENT
    })
  }
  app.notFound(noRoute)
  app.onError((error, { env }) => {
    // The caller may not read the answer until it has sent the rest.
    env.incoming.resume()
    const { status, json } = failureOf(error, diagnostics)
    return new Response(json, { status, headers: jsonHeaders })
  })
  return getRequestListener(app.fetch, { hostname: 'berth', overrideGlobalObjects: false, autoCleanupIncoming: false })
}

async function* linesOf(values: AsyncIterable<unknown>): AsyncGenerator<string> {
  for await (const value of values) yield `${JSON.stringify(value)}\n`
}

type UpgradeListener = (incoming: IncomingMessage, socket: Duplex, head: Buffer) => void

export function upgradeListener(daemon: Daemon, routes: readonly Route[]): UpgradeListener {
  const { diagnostics } = daemon.node.env
  const app = new Hono<{ Bindings: { incoming: IncomingMessage; socket: Duplex } }>()
  for (const route of routes) {
    if (route.kind !== 'upgrade') continue
    app.on(route.method, route.path, async (context) => {
      const { incoming, socket } = context.env
      const takeOver = await route.handle(await callOf(daemon, route, context, incoming, socket))
      socket.write(`HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: ${upgradeName}\r\n\r\n`)
      try {
        await takeOver(socket)
      } catch (error) {
        diagnostics.debug({ err: error, path: route.path }, 'a stream broke off')
        socket.destroy()
      }
      return context.body(null)
    })
  }
  app.notFound(noRoute)
  app.onError((error) => {
    throw error
  })
  return async (incoming, socket, head) => {
    socket.on('error', () => socket.destroy())
    if (head.length > 0) socket.unshift(head)
    try {
      await app.request(incoming.url ?? '/', { method: incoming.method }, { incoming, socket })
    } catch (error) {
      const { status, json } = failureOf(error, diagnostics)
      const headers = `Connection: close\r\nContent-Type: application/json\r\nContent-Length: ${Buffer.byteLength(json)}`
      socket.end(`HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\n${headers}\r\n\r\n${json}`, () => socket.destroy())
    }
  }
}
