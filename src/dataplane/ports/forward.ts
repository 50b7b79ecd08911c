import { once } from 'node:events'
import type { Replication } from '../../mesh/replication.ts'
import { requirePort } from '../../model/port-names.ts'
import type { Spec } from '../../model/spec.ts'
import type { ForwardEvent } from '../../model/transfers.ts'
import { formatEndpoint } from '../../system/network.ts'
import { randomId } from '../../util/clock.ts'
import { eventStream } from '../event-stream.ts'
import type { ListingParts } from '../instance-listing.ts'
import { listInstances } from '../instance-listing.ts'
import type { ResolverParts } from './endpoint-resolver.ts'
import { EndpointResolver } from './endpoint-resolver.ts'
import type { TunnelParts } from './tunnel.ts'
import { Tunnel } from './tunnel.ts'

export interface ForwardParts extends ListingParts, TunnelParts, ResolverParts {
  replication: Replication
}

export interface ForwardRequest {
  name: string
  port: string
  /** 0 for any that is free. */
  local: number
  user?: string
}

/** Listens on a loopback port for as long as the events are read. */
export async function forward(
  parts: ForwardParts,
  request: ForwardRequest,
  disconnected: AbortSignal,
): Promise<AsyncIterable<ForwardEvent>> {
  const { env } = parts
  const { name, port, local, user } = request
  await requireSpecPort(parts, name, port)
  const target = { workload: name, port, user, session: randomId(env.random, 12) }
  return eventStream<ForwardEvent>(env, disconnected, async (emit, signal) => {
    let sending = false
    // One note at a time, so that a reader that does not read costs no memory.
    const sendNote = async (message: string): Promise<void> => {
      if (sending) return
      sending = true
      await emit({ type: 'note', message }).catch(() => {})
      sending = false
    }
    const tunnel = new Tunnel(parts, target, new EndpointResolver(parts, target), (message) => void sendNote(message))
    try {
      await emit({ type: 'listening', address: formatEndpoint(await tunnel.listen(local)) })
      if (!signal.aborted) await once(signal, 'abort')
    } finally {
      tunnel.close()
    }
  })
}

export async function requireSpecPort(parts: ForwardParts, name: string, port: string): Promise<void> {
  requirePort(name, await specOf(parts, name), port)
}

async function specOf(parts: ForwardParts, name: string): Promise<Spec | undefined> {
  const { roster, host, replication, authorizer } = parts
  if (roster.thisNode.role === 'worker') {
    const [instance] = (await listInstances(parts, name)).instances
    return instance && host?.assignment(instance.id)?.template.spec
  }
  await replication.refresh()
  return authorizer.find(name).template?.spec
}
