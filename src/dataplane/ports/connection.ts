import { addAbortSignal } from 'node:stream'
import { pipeline } from 'node:stream/promises'
import type { ConnectionEvent } from '../../model/transfers.ts'
import { randomId } from '../../util/clock.ts'
import { BerthError } from '../../util/errors.ts'
import { brokenOff } from '../../wire/messages.ts'
import { type Emit, eventStream } from '../event-stream.ts'
import { giveUpMs, PortDialer } from './dialer.ts'
import { EndpointResolver } from './endpoint-resolver.ts'
import { type ForwardParts, requireSpecPort } from './forward.ts'

export interface ConnectionRequest {
  name: string
  port: string
  /** A host logs the connections of one session once. */
  session?: string
  user?: string
}

/** Carries one TCP connection for a caller that does its own listening. The events go on until both sides have ended. */
export async function carryConnection(
  parts: ForwardParts,
  { name, port, session = randomId(parts.env.random, 12), user }: ConnectionRequest,
  bytes: AsyncIterable<Uint8Array>,
  disconnected: AbortSignal,
): Promise<AsyncIterable<ConnectionEvent>> {
  const { env } = parts
  await requireSpecPort(parts, name, port)
  const target = { workload: name, port, user, session }
  // Nothing is kept from one connection to the next, so each starts at a random host.
  const turn = Math.floor(env.random.fraction() * 2 ** 16)
  const dialer = new PortDialer(parts, target, new EndpointResolver(parts, target), turn)
  const stream = await dialer.open(() => disconnected.aborted, giveUpMs)
  addAbortSignal(disconnected, stream)
  return eventStream<ConnectionEvent>(env, disconnected, async (emit) => {
    try {
      await Promise.all([pipeline(bytes, stream), passOn(stream.iterator({ destroyOnReturn: false }), emit)])
    } catch (error) {
      stream.destroy()
      throw error instanceof BerthError ? error : brokenOff()
    }
  })
}

async function passOn(chunks: AsyncIterable<Buffer>, emit: Emit<ConnectionEvent>): Promise<void> {
  for await (const chunk of chunks) await emit({ type: 'data', data: chunk.toString('base64') })
  await emit({ type: 'end' })
}
