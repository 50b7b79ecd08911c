import type { Catalog } from '../../catalog/catalog.ts'
import { openPlacement } from '../../catalog/placement.ts'
import type { Caller } from '../../mesh/caller.ts'
import type { Presence } from '../../mesh/presence.ts'
import type { Records } from '../../mesh/records.ts'
import type { Roster } from '../../mesh/roster.ts'
import type { Server } from '../../mesh/server.ts'
import { mayUse } from '../../model/node.ts'
import { type Connection, connectionsOf, portsOf } from '../../model/template.ts'
import { pause } from '../../util/clock.ts'
import type { Environment } from '../../util/environment.ts'
import { BerthError } from '../../util/errors.ts'
import { describePort, type OwnPort } from '../../wire/own-ports.ts'
import type { MessageSigner } from '../../wire/signing.ts'
import type { PlacementProof } from '../../wire/streams.ts'

// A container dials a target of `connect` at that target's own port, which only the target's spec gives.

export interface OwnPortParts {
  env: Environment
  roster: Roster
  presence: Presence
  caller: Caller
  server: Server
  catalog: Catalog
  records: Records
  messageSigner: MessageSigner
}

/** Workloads that are applied together reach the peers one by one. */
const lookUp = { forMs: 5000, everyMs: 250 }

function fromCatalog({ catalog }: OwnPortParts, { workload, port }: Omit<Connection, 'name'>): OwnPort | undefined {
  const spec = catalog.named(workload)?.template?.spec
  const found = spec && portsOf(spec).find(({ name }) => name === port)
  if (!found) return undefined
  const number = found.to ?? found.port
  return { number: number === 'auto' ? undefined : number, count: found.count, protocol: found.protocol }
}

export function serveOwnPorts(parts: OwnPortParts): void {
  if (parts.roster.thisNode.role !== 'peer') return
  parts.server.serve(describePort, ({ from, body }) => {
    const { template, author, workload } = openPlacement(parts, from, body.pass)
    const isNamed = connectionsOf(template.spec).some((one) => one.workload === body.workload && one.port === body.port)
    if (!isNamed || !mayUse(author, body.workload) || parts.catalog.isGone(workload.uid)) {
      throw new BerthError('forbidden', `${workload.name} may not connect to ${body.workload}:${body.port}`)
    }
    return { port: fromCatalog(parts, body) }
  })
}

/** Resolves with nothing if the peers that answer know no such port, and rejects if none answers. */
async function ask(parts: OwnPortParts, target: Connection, pass: PlacementProof): Promise<OwnPort | undefined> {
  const { roster, presence, caller } = parts
  if (roster.thisNode.role === 'peer') return fromCatalog(parts, target)
  let answered = false
  let failure = 'none is online'
  for (const { id } of roster.peers.filter(({ id }) => presence.isOnline(id))) {
    try {
      const { port } = (await caller.call(id, describePort, { workload: target.workload, port: target.port, pass }))
        .body
      if (port) return port
      answered = true
    } catch (error) {
      if (!(error instanceof BerthError)) throw error
      failure = error.message
    }
  }
  if (answered) return undefined
  throw new BerthError('unavailable', `no peer gave the port of "connect.${target.name}": ${failure}`)
}

/** Resolves with nothing for a target whose port is `auto` and has no `to`. */
export async function ownPortOf(
  parts: OwnPortParts,
  target: Connection,
  pass: PlacementProof,
  signal?: AbortSignal,
): Promise<number | undefined> {
  const { clock } = parts.env
  const deadlineMs = clock.now() + lookUp.forMs
  const names = `"connect.${target.name}" names ${target.workload}:${target.port}`
  for (;;) {
    const isLast = clock.now() >= deadlineMs || signal?.aborted
    const found = await ask(parts, target, pass).catch((error: unknown) => (isLast ? Promise.reject(error) : undefined))
    if (found?.protocol === 'udp' || (found && found.count > 1)) {
      throw new BerthError(
        'invalid',
        `${names}, which is UDP or a range. Name a single TCP port, or share an "app" and a host`,
      )
    }
    if (found) return found.number
    if (isLast)
      throw new BerthError(
        'not-found',
        `${names}, which does not exist. A container needs its number, so apply that first`,
      )
    await pause(clock, lookUp.everyMs, signal)
  }
}
