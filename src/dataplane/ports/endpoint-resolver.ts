import type { Caller } from '../../mesh/caller.ts'
import type { Presence } from '../../mesh/presence.ts'
import type { Roster } from '../../mesh/roster.ts'
import { timing } from '../../model/limits.ts'
import type { NodeId } from '../../model/node.ts'
import type { Queries } from '../../requests/queries/queries.ts'
import { within } from '../../util/clock.ts'
import type { Environment } from '../../util/environment.ts'
import { taskFailures } from '../../util/environment.ts'
import { BerthError, hasCode } from '../../util/errors.ts'
import { sha256 } from '../../util/hash.ts'
import { locate, type PortRequest } from '../../wire/streams.ts'

export interface ResolverParts {
  env: Environment
  id: NodeId
  roster: Roster
  presence: Presence
  caller: Caller
  queries: Queries
}

/** Each node uses its own few of a large service's hosts, so that it needs no link to all. */
const maxHostsUsed = 8

/** The hosts of a workload's healthy instances, as a peer or a client knows them. */
export async function healthyHosts(
  { queries }: { queries: Queries },
  { workload, port }: PortRequest,
): Promise<NodeId[]> {
  const instances = await queries.instances(workload).catch((error: unknown) => {
    if (hasCode(error, 'not-found')) return []
    throw error
  })
  return [
    ...new Set(
      instances.flatMap(({ healthy, ports, nodeId }) => (healthy && Object.hasOwn(ports, port) ? nodeId : [])),
    ),
  ]
}

/** Caches which hosts have healthy instances of a workload. It may be stale: a host checks again on each connection. */
export class EndpointResolver {
  private lookup: Promise<void> | undefined
  private refreshedAtMs = Number.NEGATIVE_INFINITY

  constructor(
    private readonly parts: ResolverParts,
    private readonly request: PortRequest,
    public hosts: NodeId[] = [],
    private readonly changed: (hosts: NodeId[]) => void = () => {},
  ) {}

  /** Asks again, unless it did within `freshMs`. It never rejects, and waits only briefly for a peer that is silent. */
  async refresh(freshMs: number): Promise<void> {
    const { env } = this.parts
    if (env.clock.now() - this.refreshedAtMs < freshMs) return
    const [task, key] = ['looking for instances', this.request.workload]
    this.lookup ??= this.update()
      .then(
        () => taskFailures(env).clear(task, key),
        (error: unknown) => taskFailures(env).failed(task, error, key),
      )
      .finally(() => {
        this.lookup = undefined
        this.refreshedAtMs = env.clock.now()
      })
    await within(env.clock, timing.hostAnswerMs, this.lookup)
  }

  private async update(): Promise<void> {
    const { id } = this.parts
    const ranks = (await this.queryHosts()).map((host) => sha256(id + host) + host)
    const hosts = ranks
      .sort()
      .slice(0, maxHostsUsed)
      .map((rank) => rank.slice(-id.length))
    // A peer that names none may just be cut off from them.
    if (hosts.length === 0 || hosts.join() === this.hosts.join()) return
    this.hosts = hosts
    this.changed(hosts)
  }

  private async queryHosts(): Promise<NodeId[]> {
    const { roster, presence, caller } = this.parts
    const { workload, port, pass, ingress } = this.request
    if (roster.thisNode.role !== 'worker') return healthyHosts(this.parts, this.request)
    if (!pass && !ingress) return [this.parts.id]
    const peers = roster.peers.flatMap(({ id }) => (presence.isOnline(id) ? id : []))
    const failures: BerthError[] = []
    for (const peer of peers.sort((a, b) => presence.silentMs(a) - presence.silentMs(b))) {
      try {
        const { hosts } = (await caller.call(peer, locate, { workload, port, pass })).body
        if (hosts.length > 0) return hosts
      } catch (error) {
        if (!(error instanceof BerthError)) throw error
        failures.push(error)
      }
    }
    if (failures.length > 0 && failures.length === peers.length) throw failures[0]
    return []
  }
}
