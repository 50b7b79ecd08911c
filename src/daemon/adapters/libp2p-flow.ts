import type { MessageStream, Stream } from '@libp2p/interface'

/** libp2p throws from both if the stream, or one that carries it, has begun to close. It is then aborted. */
export function setFlow(stream: MessageStream, change: 'pause' | 'resume'): void {
  // Only the type of a muxed stream declares it.
  const { readStatus } = stream as Stream
  if (stream.status !== 'open' || readStatus !== (change === 'pause' ? 'readable' : 'paused')) return
  try {
    stream[change]()
  } catch (error) {
    stream.abort(error as Error)
  }
}
