import type { Socket } from 'node:net'
import type { Duplex } from 'node:stream'

/**
 * Joins a TCP connection that allows half-close to a stream, and resolves once both have closed. An end passes on as
 * an end, and a break as a reset, so that an answer which the mesh cut off does not look whole.
 */
export async function splice(socket: Socket, stream: Duplex): Promise<void> {
  socket.pipe(stream).pipe(socket)
  await Promise.all([
    closing(socket).then(() => {
      if (socket.errored || !socket.readableEnded || !socket.writableFinished) stream.destroy()
    }),
    closing(stream).then(() => {
      if (!stream.readableEnded) reset(socket)
      else if (!stream.writableFinished) socket.destroySoon()
    }),
  ])
}

export function reset(socket: Socket): void {
  if (!socket.destroyed) socket.resetAndDestroy()
}

function closing(stream: Duplex): Promise<void> {
  return new Promise((resolve) => (stream.closed ? resolve() : stream.once('close', () => resolve())))
}
