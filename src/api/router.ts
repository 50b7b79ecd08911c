import type { IncomingMessage, RequestListener, ServerResponse } from 'node:http'
import { unescape as percentDecoded } from 'node:querystring'
import type { Duplex } from 'node:stream'
import { pipeline } from 'node:stream/promises'
import { TrieRouter } from 'hono/router/trie-router'
import type { Daemon } from '../daemon/daemon.ts'
import { UnknownWorkload } from '../requests/authorizer.ts'
import { withNearestName } from '../requests/changes/workload-names.ts'
import { BerthError, hasCode } from '../util/errors.ts'
import { clip } from '../util/text.ts'
import { requireRouteAccess } from './access.ts'
import { errorResponse } from './errors.ts'
import type { InFlight } from './in-flight.ts'
import { sendList } from './list-response.ts'
import { parseRequest, type RawRequest } from './request.ts'
import type { RequestContext, Route } from './route.ts'

/** What the requests on one stream have in common. */
export interface Connection extends Pick<RequestContext, 'principal' | 'requests' | 'dataplane'> {
  inFlight: InFlight
  /** Set on one that is let in only to be told this. */
  refusal?: BerthError
}

function find(router: TrieRouter<Route>, incoming: IncomingMessage, outgoing: ServerResponse): [Route, RawRequest] {
  const { method = '', url = '' } = incoming
  const [, path = '', search] = /^(?:https?:\/\/[^/]*)?([^?]*)(.*)/s.exec(url) ?? []
  const [route, encoded = {}] = router.match(method, path)[0][0] ?? []
  if (!route) {
    const remedy = 'See /v1/openapi.json. If Berth was upgraded, restart the daemon'
    throw new BerthError('not-found', `the daemon has no route ${method} ${clip(path)}. ${remedy}`)
  }
  const params = Object.fromEntries(Object.entries(encoded).map(([name, text]) => [name, percentDecoded(`${text}`)]))
  const gone = new AbortController()
  outgoing.once('close', () => gone.abort())
  return [route, { incoming, params, query: Object.fromEntries(new URLSearchParams(search)), signal: gone.signal }]
}

function answer(outgoing: ServerResponse, status: number, json: string): void {
  outgoing
    .writeHead(status, { 'content-type': 'application/json', 'content-length': Buffer.byteLength(json) })
    .end(json)
}

export function requestListener(
  daemon: Daemon,
  routes: readonly Route[],
  connectionOf: (stream: Duplex) => Connection,
): RequestListener {
  const { diagnostics } = daemon.node.env
  // Only Hono's router is used. Its requests and responses are those of `fetch`, which would load all of undici.
  const router = new TrieRouter<Route>()
  for (const route of routes) router.add(route.method, route.path, route)
  return async (incoming, outgoing) => {
    const { inFlight, refusal, ...caller } = connectionOf(incoming.socket)
    const share = inFlight.open()
    let asked: string | undefined
    try {
      if (refusal) throw refusal
      caller.principal.ended.throwIfAborted()
      const [route, raw] = find(router, incoming, outgoing)
      asked = `${route.method} ${route.path}`
      requireRouteAccess(caller.principal, route.access)
      const call = await parseRequest({ ...caller, daemon }, route, raw, share)
      const slicer = route.changes ? daemon.node.writeSlicer : daemon.node.readSlicer
      if (route.kind === 'json') {
        return answer(outgoing, 200, JSON.stringify(await slicer.run(() => route.handle(call))))
      }
      if (route.kind === 'list') {
        return await sendList(outgoing, await slicer.run(() => route.handle(call)), slicer, call.signal)
      }
      const chunks =
        route.kind === 'lines'
          ? linesOf(await slicer.run(() => route.handle(call)))
          : await slicer.run(() => route.handle(call))
      outgoing.writeHead(200, { 'content-type': route.kind === 'lines' ? 'application/x-ndjson' : route.type })
      outgoing.flushHeaders()
      await pipeline(chunks, outgoing).catch((error: unknown) => {
        const level = error instanceof BerthError || call.signal.aborted ? 'debug' : 'error'
        diagnostics[level]({ err: error, path: route.path }, 'a stream broke off')
      })
    } catch (error) {
      // The caller may not read the answer until it has sent the rest.
      incoming.resume()
      if (hasCode(error, 'forbidden')) {
        const { roster, refusals } = daemon.node.mesh
        refusals.note(roster.actor(caller.principal.id, caller.principal.user), error.code, asked)
      }
      const told =
        error instanceof UnknownWorkload
          ? await withNearestName(daemon.node.catalog, caller.principal, error).catch(() => error)
          : error
      const { status, json } = errorResponse(told, diagnostics)
      if (outgoing.headersSent) outgoing.destroy()
      else answer(outgoing, status, json)
    } finally {
      share.release()
    }
  }
}

async function* linesOf(values: AsyncIterable<unknown>): AsyncGenerator<string> {
  for await (const value of values) yield `${JSON.stringify(value)}\n`
}
