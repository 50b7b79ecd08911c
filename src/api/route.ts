import type { z } from 'zod'
import type { Daemon } from '../daemon/daemon.ts'
import type { Requests } from '../daemon/requests.ts'
import type { DataplaneClient } from '../dataplane/client.ts'
import type { Principal } from '../requests/principal.ts'
import type { Listing } from '../requests/queries/listings.ts'
import type { RouteAccess } from './access.ts'

// A route is data: the server, the OpenAPI document and the client's types are all made from it.

export type HttpMethod = 'GET' | 'PUT' | 'POST' | 'PATCH' | 'DELETE'

/** The daemon without the requests that have the node's own rights, so that no handler uses those by mistake. */
export interface DaemonState extends Omit<Daemon, 'node' | 'dataplane'> {
  node: Omit<Daemon['node'], keyof Requests | 'requestsFor'>
  dataplane: Pick<Daemon['dataplane'], 'ingress'>
}

/** What a handler is given. Its parts have passed the route's schemas. */
export interface RequestContext<Params = unknown, Query = unknown, Body = unknown> {
  principal: Principal
  /** These two have the principal's rights. */
  requests: Requests
  dataplane: DataplaneClient
  daemon: DaemonState
  /** For the log's `actor`: the user that the kernel names, or else the name that the caller gave. */
  user: string | undefined
  params: Params
  query: Query
  body: Body
  /** The request's body as it arrives, on a route with `upload`. */
  bytes: AsyncIterable<Uint8Array>
  /** Aborts when the caller has gone, or the daemon stops. */
  signal: AbortSignal
  /** Counts the request among the listings, until it ends or the result is called. It throws if there are too many. */
  beginListing(): () => void
}

interface RouteBase<M extends HttpMethod, Path extends string, P, Q, B> {
  method: M
  /** With `:name` for each of `params`. */
  path: Path
  summary: string
  /** Whether it changes state. */
  changes: boolean
  access: RouteAccess
  params?: P
  /** Values arrive as text: see `flag` and `whole` in fields.ts. */
  query?: Q
  /** A JSON body. */
  body?: B
  /** A body that is streamed, in place of `body`. */
  upload?: { type: string; maxBytes: number }
}

type Handler<P, Q, B, Result> = (
  call: RequestContext<z.output<P>, z.output<Q>, z.output<B>>,
) => Result | Promise<Result>

export interface JsonRoute<M extends HttpMethod, Path extends string, P, Q, B, A> extends RouteBase<M, Path, P, Q, B> {
  kind: 'json'
  answer: A
  handle: Handler<P, Q, B, z.output<A>>
}

/** Its answer is a JSON array like any other, which is sent as it is read. */
export interface ListRoute<M extends HttpMethod, Path extends string, P, Q, B, A extends z.ZodType>
  extends RouteBase<M, Path, P, Q, B> {
  kind: 'list'
  answer: z.ZodArray<A>
  handle: Handler<P, Q, B, Listing<z.output<A>>>
}

/** What `handle` throws is an error answer. What its stream throws later breaks the connection. */
export interface StreamRoute<M extends HttpMethod, Path extends string, P, Q, B> extends RouteBase<M, Path, P, Q, B> {
  kind: 'stream'
  /** The media type. */
  type: string
  handle: Handler<P, Q, B, AsyncIterable<Uint8Array | string>>
}

/** A stream of JSON values, one a line. */
export interface LinesRoute<M extends HttpMethod, Path extends string, P, Q, B, A> extends RouteBase<M, Path, P, Q, B> {
  kind: 'lines'
  line: A
  handle: Handler<P, Q, B, AsyncIterable<z.output<A>>>
}

type Schema = z.ZodType | undefined
type Shape = z.ZodObject | undefined

/** Any route, as the server sees it. */
export type Route = RouteBase<HttpMethod, string, Shape, Shape, Schema> &
  (
    | { kind: 'json'; answer: z.ZodType; handle(call: RequestContext): unknown }
    | { kind: 'list'; answer: z.ZodType; handle(call: RequestContext): Awaitable<Listing<unknown>> }
    | { kind: 'lines'; line: z.ZodType; handle(call: RequestContext): Awaitable<AsyncIterable<unknown>> }
    | { kind: 'stream'; type: string; handle(call: RequestContext): Awaitable<AsyncIterable<Uint8Array | string>> }
  )
type Awaitable<T> = T | Promise<T>

export function route<
  M extends HttpMethod,
  Path extends string,
  A extends z.ZodType,
  P extends Shape = undefined,
  Q extends Shape = undefined,
  B extends Schema = undefined,
>(entry: Omit<JsonRoute<M, Path, P, Q, B, A>, 'kind'>): NoInfer<JsonRoute<M, Path, P, Q, B, A>> {
  return { ...entry, kind: 'json' }
}

export function listRoute<
  M extends HttpMethod,
  Path extends string,
  A extends z.ZodType,
  P extends Shape = undefined,
  Q extends Shape = undefined,
  B extends Schema = undefined,
>(entry: Omit<ListRoute<M, Path, P, Q, B, A>, 'kind'>): NoInfer<ListRoute<M, Path, P, Q, B, A>> {
  return { ...entry, kind: 'list' }
}

export function linesRoute<
  M extends HttpMethod,
  Path extends string,
  A extends z.ZodType,
  P extends Shape = undefined,
  Q extends Shape = undefined,
  B extends Schema = undefined,
>(entry: Omit<LinesRoute<M, Path, P, Q, B, A>, 'kind'>): NoInfer<LinesRoute<M, Path, P, Q, B, A>> {
  return { ...entry, kind: 'lines' }
}

export function streamRoute<
  M extends HttpMethod,
  Path extends string,
  P extends Shape = undefined,
  Q extends Shape = undefined,
  B extends Schema = undefined,
>(entry: Omit<StreamRoute<M, Path, P, Q, B>, 'kind'>): NoInfer<StreamRoute<M, Path, P, Q, B>> {
  return { ...entry, kind: 'stream' }
}
