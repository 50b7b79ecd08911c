import type { Socket } from 'node:net'
import type { Duplex } from 'node:stream'

// How a supervisor passes one connection of `connect` to the daemon, on a Unix socket of the daemon's. It sends the
// line `INSTANCE/KEY`, and the daemon answers with one byte. Nothing of the connection is sent before that, so if the
// socket closes first the supervisor may ask the next daemon. A retired supervisor goes on speaking this, so it is fixed.

/** In the supervisor's folder, which only the daemon's user can enter. */
export const connectSocketName = 'connect.sock'
export const answers = { accepted: '+', refused: '-' } as const
/** How long a new connection waits for a daemon that is away, at either end. */
export const daemonReturnMs = 30_000

const lengthBytes = 4

function lengthOf(count: number): Buffer {
  const bytes = Buffer.allocUnsafe(lengthBytes)
  bytes.writeUInt32BE(count)
  return bytes
}

/** Resolves with the next bytes that come, or with nothing if it closes first. It is left paused. */
export function nextBytes(link: Socket, most: number): Promise<Buffer | undefined> {
  return new Promise((resolve) => {
    if (link.destroyed) return resolve(undefined)
    const onClose = (): void => resolve(undefined)
    link.once('close', onClose).once('data', (bytes: Buffer) => {
      link.off('close', onClose).pause()
      if (bytes.length > most) link.unshift(bytes.subarray(most))
      resolve(bytes.subarray(0, most))
    })
    link.resume()
  })
}

/**
 * Carries `outer` over the link, both ways, and resolves once both have closed. A Unix socket has no reset, so each
 * piece has its length before it, and a length of 0 is the end. A link that closes without that calls `reset`.
 */
export async function relay(outer: Duplex, link: Socket, reset: () => void): Promise<void> {
  send(outer, link)
  const hasEnded = receive(link, outer)
  await Promise.all([
    closing(outer).then(() => {
      if (outer.readableEnded && !outer.errored) link.destroySoon()
      else link.destroy()
    }),
    closing(link).then(() => {
      if (!hasEnded()) reset()
      else if (outer.readableEnded) return
      else if (outer.writableFinished) outer.destroy()
      else outer.once('finish', () => outer.destroy())
    }),
  ])
}

function send(outer: Duplex, link: Socket): void {
  const end = (): void => void (link.writable && link.write(lengthOf(0)))
  if (outer.readableEnded) end()
  link.on('drain', () => outer.resume())
  outer.once('end', end).on('data', (bytes: Buffer) => {
    if (bytes.length === 0 || !link.writable) return
    link.cork()
    link.write(lengthOf(bytes.length))
    link.write(bytes)
    link.uncork()
    if (link.writableNeedDrain) outer.pause()
  })
  outer.resume()
}

/** Returns a function that says whether the end has come. */
function receive(link: Socket, outer: Duplex): () => boolean {
  let length = { value: 0, bytesRead: 0 }
  let left = 0
  let hasEnded = false
  outer.on('drain', () => link.resume())
  link.on('data', (bytes: Buffer) => {
    for (let at = 0; at < bytes.length && !hasEnded && !outer.destroyed; ) {
      if (left > 0) {
        const piece = bytes.subarray(at, at + left)
        outer.write(piece)
        at += piece.length
        left -= piece.length
        continue
      }
      length.value = length.value * 256 + bytes.readUInt8(at++)
      if (++length.bytesRead < lengthBytes) continue
      left = length.value
      length = { value: 0, bytesRead: 0 }
      hasEnded = left === 0
      if (hasEnded) outer.end()
    }
    if (outer.writableNeedDrain) link.pause()
  })
  link.resume()
  return () => hasEnded
}

function closing(stream: Duplex): Promise<void> {
  return new Promise((resolve) => (stream.closed ? resolve() : stream.once('close', () => resolve())))
}
