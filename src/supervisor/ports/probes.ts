import { once } from 'node:events'
import { connect, type Socket } from 'node:net'
import { setTimeout as delay } from 'node:timers/promises'
import { http } from '../../system/http.ts'
import { type Endpoint, formatEndpoint } from '../../system/network.ts'
import { brief } from '../../system/programs.ts'
import { messageOf } from '../../util/errors.ts'

/** A forwarder that finds nobody behind it hangs up within this time. */
const forwarderMs = 500
const pollMs = 10

/** Resolves with what `check` finds wrong, or says that it took too long. Either way its signal then aborts. */
export async function within(
  timeoutMs: number,
  check: (signal: AbortSignal) => Promise<string | undefined>,
): Promise<string | undefined> {
  const over = new AbortController()
  let timer: NodeJS.Timeout | undefined
  const late = new Promise<string>((resolve) => {
    timer = setTimeout(resolve, Math.min(timeoutMs, 2 ** 31 - 1), `no answer within ${timeoutMs} ms`)
  })
  try {
    return await Promise.race([check(over.signal), late])
  } catch (error) {
    return brief(messageOf(error) || String(error))
  } finally {
    clearTimeout(timer)
    over.abort()
  }
}

/** Tries the endpoints in order, and rejects with the first one's error. `signal` closes the connection. */
export async function connectToFirst(endpoints: Endpoint[], signal: AbortSignal): Promise<Socket> {
  let failure: unknown
  for (const endpoint of endpoints) {
    signal.throwIfAborted()
    const socket = connect(endpoint).on('error', () => {})
    signal.addEventListener('abort', () => socket.destroy())
    try {
      await once(socket, 'connect', { signal })
      return socket
    } catch (error) {
      failure ??= error
    }
  }
  throw failure
}

/** Whether the condition comes to hold before the other end hangs up. */
export async function holdsBeforeClose(socket: Socket, condition: () => boolean): Promise<boolean> {
  // A listener with TCP_DEFER_ACCEPT, such as Apache's, is given the connection only once something is sent or it ends.
  socket.resume().end()
  for (let waitMs = pollMs; !socket.destroyed && !condition(); waitMs *= 1.5) await delay(waitMs)
  return condition()
}

/** Whether the other end says something, or at least does not hang up. */
export function staysOpen(socket: Socket): Promise<boolean> {
  return new Promise((resolve) => {
    socket.setTimeout(forwarderMs, () => resolve(true))
    socket.once('data', () => resolve(true)).once('close', () => resolve(false))
  })
}

/** A redirect counts as healthy and is not followed: it could lead anywhere. */
export function probeHttp(socket: Socket, path: string): Promise<string | undefined> {
  return new Promise((resolve, reject) => {
    const escaped = path.replace(/[^\x21-\x7e]+/g, encodeURIComponent)
    const host = formatEndpoint({ host: socket.remoteAddress ?? '', port: socket.remotePort ?? 0 })
    http
      .get({ createConnection: () => socket, path: escaped, headers: { host, connection: 'close' } }, (response) => {
        const status = response.on('error', reject).statusCode ?? 0
        resolve(status >= 200 && status < 400 ? undefined : `GET ${escaped} answered ${status}`)
      })
      .on('error', reject)
  })
}
