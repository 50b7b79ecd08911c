import type { Duplex } from 'node:stream'
import type { Dialer } from '../../mesh/dialer.ts'
import type { Presence } from '../../mesh/presence.ts'
import type { Streams } from '../../mesh/streams.ts'
import { timing } from '../../model/limits.ts'
import type { NodeId } from '../../model/node.ts'
import { backoffMs, pause } from '../../util/clock.ts'
import type { Environment } from '../../util/environment.ts'
import { BerthError, hasCode } from '../../util/errors.ts'
import { openPort, type PortRequest } from '../../wire/streams.ts'
import type { EndpointResolver } from './endpoint-resolver.ts'

export interface PortDialerParts {
  env: Environment
  presence: Presence
  dialer: Dialer
  streams: Streams
}

/** How long a new connection waits for a healthy instance, so that a restart or a move costs it only time. */
export const giveUpMs = 10_000
const retryMs = { first: 50, cap: 500 }

/** Opens streams to a workload's port, on each of its hosts in turn. */
export class PortDialer {
  /** The hosts that failed when they were last tried. */
  private failing = new Set<NodeId>()

  constructor(
    private readonly parts: PortDialerParts,
    private readonly request: PortRequest,
    private readonly resolver: EndpointResolver,
    private turn = 0,
  ) {}

  /** `awayMs` is how long it waits while a host of the target does not answer. */
  async open(isAbandoned: () => boolean, awayMs: number): Promise<Duplex> {
    const { env, dialer, streams } = this.parts
    const beganAtMs = env.clock.now()
    let deadlineMs = beganAtMs + giveUpMs
    const isWanted = (): boolean => !isAbandoned() && env.clock.now() < deadlineMs
    let failure = new BerthError('unavailable', `no healthy instance is known. See: berth ps ${this.request.workload}`)
    for (let round = 0; isWanted(); round++) {
      const lookup = this.resolver.refresh(round === 0 ? timing.heartbeatMs : retryMs.first)
      if (!this.resolver.hosts.some((host) => this.isLikelyUp(host))) await lookup
      for (const host of this.roundRobin()) {
        try {
          await dialer.reach(host)
          const { stream } = await streams.open(host, openPort, this.request)
          this.failing.delete(host)
          return stream
        } catch (error) {
          if (!(error instanceof BerthError) || hasCode(error, 'forbidden')) throw error
          failure = error
          this.failing.add(host)
          // A daemon that has just returned may need a moment to find its instance healthy.
          if (hasCode(error, 'unreachable', 'no-answer'))
            deadlineMs = Math.min(beganAtMs + awayMs, env.clock.now() + giveUpMs)
        }
        if (!isWanted()) break
      }
      await pause(env.clock, backoffMs(env.random, round, retryMs.first, retryMs.cap))
    }
    throw failure
  }

  private isLikelyUp(host: NodeId): boolean {
    return this.parts.presence.isOnline(host) && !this.failing.has(host)
  }

  /** Round robin, with the hosts that would make the connection wait at the end. */
  private roundRobin(): NodeId[] {
    const { dialer, presence } = this.parts
    const { hosts } = this.resolver
    const turn = this.turn++
    // One that failed gets another chance now and then.
    this.failing = new Set(turn % 64 === 0 ? [] : hosts.filter((host) => this.failing.has(host)))
    for (const host of hosts) if (!presence.isOnline(host)) dialer.dialEagerly(host)
    const likelyUp = hosts.filter((host) => this.isLikelyUp(host))
    const first = turn % (likelyUp.length || 1)
    return [...new Set([...likelyUp.slice(first), ...likelyUp, ...hosts])]
  }
}
