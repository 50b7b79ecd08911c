import type { MessageStream, StreamMuxer, StreamMuxerFactory } from '@libp2p/interface'
import { yamux } from '@libp2p/yamux'
import { limits } from '../../../model/limits.ts'
import { setFlow } from './flow.ts'
import { decodeWithoutStacks } from './noise.ts'
import { TimeSlice } from './time-slice.ts'

const KiB = 1024

/** What a stream may have in flight, and so what a reader that has stopped must hold. */
const directWindowBytes = 2048 * KiB
/** The least that Yamux allows. If the rate falls, a relay queues all that is in flight ahead of the next heartbeat. */
const relayedWindowBytes = 256 * KiB
const maxQueuedBytes = 4 * limits.unsentBytes
/** The longest that a timer can wait: 24 days. */
const longestTimerMs = 2 ** 31 - 1

/** Yamux, with bounds on the two buffers that it leaves unbounded, and with streams that take turns. */
export function boundedYamux(kind: 'direct' | 'relayed'): StreamMuxerFactory {
  // The mesh's streams and both ends of circuits.
  const maxStreams = 3 * limits.streamsPerLink
  const factory = yamux({
    // Windows grow only once the first ping has measured the round trip. Further pings would cost a link at rest.
    keepAliveInterval: longestTimerMs,
    maxInboundStreams: maxStreams,
    maxOutboundStreams: maxStreams,
    streamOptions: {
      maxStreamWindowSize: kind === 'direct' ? directWindowBytes : relayedWindowBytes,
      maxReadBufferLength: 2 * directWindowBytes,
    },
  })()
  const slice = new TimeSlice()
  return {
    protocol: factory.protocol,
    createStreamMuxer(connection: MessageStream): StreamMuxer {
      decodeWithoutStacks(connection)
      const create = (): StreamMuxer => factory.createStreamMuxer(connection)
      // A circuit is read within the time of the connection that carries it.
      const muxer = kind === 'direct' ? readInSlices(connection, slice, create) : create()
      // Yamux has no public bound on this buffer, which is one reason why package.json pins its exact version.
      const { decoder } = muxer as unknown as { decoder: { buffer: { byteLength: number } } }
      connection.addEventListener('message', () => {
        // Yamux collects a frame of any announced length, up to 4 GiB, before it checks the window.
        if (decoder.buffer.byteLength > 2 * directWindowBytes) connection.abort(new Error('a frame exceeds its window'))
        // It also queues answers to pings for a node that reads nothing. Honest use is at most a window a stream.
        const allowedBytes = Math.min((muxer.streams.length + 1) * directWindowBytes, maxQueuedBytes)
        if (connection.writeBufferLength > allowedBytes) connection.abort(new Error('the other side reads nothing'))
      })
      // Room goes to the streams in this order, and one busy stream would take it all. Frames stay first.
      // That order is not documented, so package.json pins the exact version of @libp2p/utils.
      connection.addEventListener('drain', () => muxer.streams.push(...muxer.streams.splice(1, 1)))
      return muxer
    },
  }
}

/** Node reads 2 MiB of a socket in one turn, which may be 170,000 frames of Yamux. Past the slice it gets one read. */
function readInSlices(connection: MessageStream, slice: TimeSlice, create: () => StreamMuxer): StreamMuxer {
  let beganAtMs = 0
  let paused = false
  // The muxer's own listener comes between these two.
  connection.addEventListener('message', () => {
    beganAtMs = performance.now()
  })
  const muxer = create()
  connection.addEventListener('message', () => {
    slice.chargeSince(beganAtMs)
    if (paused || !slice.isSpent) return
    paused = true
    setFlow(connection, 'pause')
    slice.wait(() => {
      setFlow(connection, 'resume')
      paused = false
    })
  })
  return muxer
}
