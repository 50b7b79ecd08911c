import { timing } from '../model/limits.ts'
import { isWitness, type NodeId } from '../model/node.ts'
import { backoffMs, type Cancel } from '../util/clock.ts'
import { nextEvent } from '../util/emitter.ts'
import { type Environment, inBackground } from '../util/environment.ts'
import { BerthError, messageOf } from '../util/errors.ts'
import type { Directory } from './directory.ts'
import type { Links } from './links.ts'
import type { Network } from './network.ts'
import type { Presence } from './presence.ts'
import type { Roster } from './roster.ts'
import type { Forks } from './witness/forks.ts'

/** A dial fails once nothing has arrived for this long, and two more of the node's last round trips. */
export const dialTimeoutMs = timing.callMs
const firstMs = 100
/** The longest wait between dials: to a node that work waits for, to a peer, and to any other, which dials us too. */
const capMs = { eager: 500, peer: 2000, other: 15_000 }
const eagerMs = 15_000
/** How often a node that is reached through a relay is tried directly. */
const upgradeMs = 60_000
/** A relay is tried this long after a direct dial began, because a dial to a node behind a NAT only times out. */
const headStartMs = 1000
const roundTripsPerDial = 6
/** Between two dials to nodes that dial this one too. All at once, they would double the handshakes after a restart. */
const turnMs = 10
/** In a larger mesh a worker leaves relays to the peer, which dials it too. A busy peer would get a circuit from each at once. */
const mostMembersToRelay = 100

interface Target {
  failures: number
  dialling: boolean
  cancel?: Cancel
  /** When each dial that is under way began, direct or relayed. */
  attempts: Set<{ startedAtMs: number }>
  eagerUntilMs: number
  /** Until then a relayed link is being opened, or is in its handshake. */
  relayingUntilMs: number
  relayTries: number
  /** Why the last direct dial failed. */
  error?: string
}

interface DialerParts {
  id: NodeId
  roster: Roster
  directory: Pick<Directory, 'changed' | 'facts'>
  links: Links
  presence: Presence
  forks: Pick<Forks, 'has' | 'mustTell'>
}

/** Keeps a link to every peer, and from a peer or an auditor to every member. It never gives up. */
export class Dialer {
  private readonly targets = new Map<NodeId, Target>()
  /** Those whose dial is due, and waits for its turn. */
  private readonly inLine = new Set<NodeId>()
  private isTurnTaken = false
  private started = false

  constructor(
    private readonly env: Environment,
    private readonly parts: DialerParts,
    private readonly network: Network,
  ) {
    parts.roster.admitted.on((node) => this.restart(node))
    parts.roster.restored.on(() => this.start())
    parts.roster.removed.on((node) => node === parts.id && this.started && this.start())
    parts.directory.changed.on((node) => this.restart(node))
    parts.links.down.on((node) => this.restart(node))
    parts.links.statusChanged.on(
      ({ node }) => parts.links.isQuiet(node) && this.lacksLink(node) && this.schedule(node, 0),
    )
  }

  start(): void {
    this.started = true
    const { roster } = this.parts
    for (const { id } of isWitness(roster.thisNode) ? roster.members : roster.peers) this.restart(id)
  }

  /** Dials the node often for a while, whatever its role, since something waits for it. */
  dialEagerly(node: NodeId): void {
    const target = this.targetOf(node)
    const now = this.env.clock.now()
    const wasEager = target.eagerUntilMs > now
    target.eagerUntilMs = now + eagerMs
    if (!wasEager && this.lacksLink(node)) this.schedule(node, 0)
  }

  /** Waits a while for a link to a member that this node may keep none to, such as a worker from a client. */
  async reach(node: NodeId): Promise<void> {
    const { presence, links, roster } = this.parts
    if (presence.isOnline(node)) return
    this.dialEagerly(node)
    const { clock } = this.env
    const askedAtMs = clock.now()
    const waitForLink = (ms: number): Promise<void> => nextEvent(clock, links.up, (other) => other === node, ms)
    const firstDialsMs = this.headStartMs(node) + firstMs
    // A direct dial may have to time out before a relay is tried.
    await waitForLink(dialTimeoutMs + timing.hostAnswerMs)
    // A dial that has outlasted its time-out is making progress. Later ones do not count, as they never cease.
    const isConnecting = (): boolean =>
      links.isOpening(node) ||
      [...this.targetOf(node).attempts].some(({ startedAtMs }) => startedAtMs <= askedAtMs + firstDialsMs)
    while (!presence.isOnline(node) && isConnecting() && clock.now() - askedAtMs < timing.dialMs)
      await waitForLink(firstMs)
    if (!presence.isOnline(node))
      throw new BerthError('unreachable', `${roster.nameOf(node)} is offline. See: berth nodes`)
  }

  lastError(node: NodeId): string | undefined {
    return this.targets.get(node)?.error
  }

  private restart(node: NodeId): void {
    const { id, roster } = this.parts
    if (!this.started || !this.wants(node)) return
    this.targetOf(node).failures = 0
    // One side goes first, so that two links are rare.
    const leads = roster.member(node)?.role === 'peer' && (roster.self?.role !== 'peer' || id < node)
    this.schedule(node, backoffMs(this.env.random, 0, leads ? firstMs / 5 : 4 * firstMs, capMs.peer))
  }

  private wants(node: NodeId): boolean {
    const { id, roster, forks } = this.parts
    const member = roster.member(node)
    const self = forks.mustTell(node) ? roster.member(id) : roster.self
    if (!member || !self || node === id || forks.has(node)) return false
    return member.role === 'peer' || isWitness(self) || this.isEager(node)
  }

  /**
   * After an outage TCP may wait as long again before it resends, so a new link beats one that has gone quiet. It is
   * opened only where it matters: a peer that stalls for a moment must not be dialled by every worker.
   */
  private lacksLink(node: NodeId): boolean {
    const { links, presence, roster } = this.parts
    if (!presence.isOnline(node)) return true
    const betweenPeers = roster.self?.role === 'peer' && roster.member(node)?.role === 'peer'
    return links.isQuiet(node) && (betweenPeers || this.isEager(node))
  }

  private isEager(node: NodeId): boolean {
    return (this.targets.get(node)?.eagerUntilMs ?? 0) > this.env.clock.now()
  }

  private schedule(node: NodeId, waitMs: number): void {
    const target = this.targetOf(node)
    if (target.dialling) return
    target.cancel?.()
    this.inLine.delete(node)
    target.cancel = this.env.clock.after(waitMs, () => {
      if (this.kindOf(node) !== 'other') return inBackground(this.env, 'a dial', () => this.dial(node))
      this.inLine.add(node)
      if (!this.isTurnTaken) this.giveTurn()
    })
  }

  private giveTurn(): void {
    this.isTurnTaken = false
    for (const node of this.inLine) {
      this.inLine.delete(node)
      if (!this.needsDial(node)) continue
      if (this.parts.links.isOpening(node)) {
        this.schedule(node, timing.heartbeatMs)
        continue
      }
      this.isTurnTaken = true
      this.env.clock.after(turnMs, () => this.giveTurn())
      inBackground(this.env, 'a dial', () => this.dial(node))
      return
    }
  }

  private kindOf(node: NodeId): keyof typeof capMs {
    return this.isEager(node) ? 'eager' : this.parts.roster.member(node)?.role === 'peer' ? 'peer' : 'other'
  }

  private needsDial(node: NodeId): boolean {
    return this.wants(node) && (this.parts.links.best(node)?.link.relayed !== false || this.lacksLink(node))
  }

  private async dial(node: NodeId): Promise<void> {
    const { clock, random } = this.env
    if (!this.needsDial(node)) return
    const target = this.targetOf(node)
    const startedAtMs = clock.now()
    target.dialling = true
    const opened = await this.open(node, target)
    target.dialling = false
    const backoff = backoffMs(random, target.failures++, firstMs, capMs[this.kindOf(node)])
    // A link that opened gets as long again for its handshake, and counts as a failure until that is done.
    if (opened) this.schedule(node, backoff + timing.heartbeatMs + clock.now() - startedAtMs)
    // The backoff counts from the start of the dial, so one that timed out is repeated at once.
    else this.schedule(node, this.lacksLink(node) ? Math.max(0, startedAtMs + backoff - clock.now()) : upgradeMs)
  }

  private async open(node: NodeId, target: Target): Promise<boolean> {
    const relay = (): void => inBackground(this.env, 'a dial through a relay', () => this.openRelayed(node, target))
    const cancel = this.env.clock.after(this.headStartMs(node), relay)
    try {
      const addresses = this.parts.directory.facts(node)?.addresses ?? []
      await this.attempt(node, (stallMs) => this.network.dial(node, addresses, stallMs))
      target.error = undefined
      return true
    } catch (error) {
      target.error = messageOf(error)
      relay()
      return false
    } finally {
      cancel()
    }
  }

  private async openRelayed(node: NodeId, target: Target): Promise<void> {
    const { clock } = this.env
    const { links, roster } = this.parts
    if (clock.now() < target.relayingUntilMs || !this.lacksLink(node)) return
    if (roster.self?.role === 'worker' && roster.members.length > mostMembersToRelay && !this.isEager(node)) return
    const relays = roster.peers.filter(
      ({ id }) => id !== node && links.best(id)?.link.relayed === false && !links.isQuiet(id),
    )
    const relay = relays[target.relayTries++ % relays.length]
    if (!relay) return
    target.relayingUntilMs = Number.POSITIVE_INFINITY
    const startedAtMs = clock.now()
    target.relayingUntilMs = await this.attempt(node, (stallMs) =>
      this.network.dialThrough(node, relay.id, stallMs),
    ).then(
      () => clock.now() + timing.heartbeatMs + (clock.now() - startedAtMs),
      () => 0,
    )
  }

  private async attempt(node: NodeId, dial: (stallMs: number) => Promise<void>): Promise<void> {
    const { attempts } = this.targetOf(node)
    const attempt = { startedAtMs: this.env.clock.now() }
    attempts.add(attempt)
    await dial(dialTimeoutMs + 2 * this.roundTripMs(node)).finally(() => attempts.delete(attempt))
  }

  private headStartMs(node: NodeId): number {
    return headStartMs + roundTripsPerDial * this.roundTripMs(node)
  }

  private roundTripMs(node: NodeId): number {
    return this.parts.links.lastLiveness(node)?.roundTripMs ?? 0
  }

  private targetOf(node: NodeId): Target {
    const target: Target = this.targets.get(node) ?? {
      failures: 0,
      dialling: false,
      attempts: new Set(),
      eagerUntilMs: 0,
      relayingUntilMs: 0,
      relayTries: 0,
    }
    this.targets.set(node, target)
    return target
  }
}
