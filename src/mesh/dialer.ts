import { backoffMs, type Cancel } from '../model/clock.ts'
import { attempt, type Environment } from '../model/environment.ts'
import { messageOf } from '../model/errors.ts'
import { timing } from '../model/limits.ts'
import { isWitness, type NodeId } from '../model/node.ts'
import type { Network } from './network.ts'
import type { MeshParts } from './parts.ts'

export const dialTimeoutMs = timing.callMs
const firstMs = 100
/** The longest wait between dials: to a node that work waits for, to a peer, and to any other, which dials us too. */
const capMs = { urged: 500, peer: 2000, other: 15_000 }
const urgeMs = 15_000
/** How often a node that is reached through a relay is tried directly. */
const upgradeMs = 60_000

interface Target {
  failures: number
  dialling: boolean
  cancel?: Cancel
  urgedUntilMs: number
  /** Why the last direct dial failed. */
  error?: string
}

/** Keeps a link to every peer, and from a peer or an auditor to every member. It never gives up. */
export class Dialer {
  private readonly targets = new Map<NodeId, Target>()
  private started = false

  constructor(
    private readonly env: Environment,
    private readonly mesh: MeshParts,
    private readonly network: Network,
  ) {
    mesh.roster.admitted.on((node) => this.restart(node))
    mesh.roster.restored.on(() => this.start())
    mesh.roster.removed.on((node) => node === mesh.id && this.started && this.start())
    mesh.directory.changed.on((node) => this.restart(node))
    mesh.links.down.on((node) => this.restart(node))
  }

  start(): void {
    this.started = true
    for (const { id } of this.mesh.roster.members) this.restart(id)
  }

  /** Dials the node often for a while, whatever its role, since something waits for it. */
  urge(node: NodeId): void {
    const target = this.targetOf(node)
    const now = this.env.clock.now()
    const wasUrged = target.urgedUntilMs > now
    target.urgedUntilMs = now + urgeMs
    if (!wasUrged && !this.mesh.presence.isOnline(node)) this.schedule(node, 0)
  }

  lastError(node: NodeId): string | undefined {
    return this.targets.get(node)?.error
  }

  private restart(node: NodeId): void {
    const { id, roster } = this.mesh
    if (!this.started || !this.wants(node)) return
    this.targetOf(node).failures = 0
    // One side goes first, so that two links are rare.
    const leads = roster.member(node)?.role === 'peer' && (roster.self?.role !== 'peer' || id < node)
    this.schedule(node, backoffMs(this.env.random, 0, leads ? firstMs / 5 : 4 * firstMs, capMs.peer))
  }

  private wants(node: NodeId): boolean {
    const { id, roster, forks } = this.mesh
    const member = roster.member(node)
    const self = forks.mustTell(node) ? roster.member(id) : roster.self
    if (!member || !self || node === id || forks.has(node)) return false
    return member.role === 'peer' || isWitness(self) || this.isUrged(node)
  }

  private isUrged(node: NodeId): boolean {
    return (this.targets.get(node)?.urgedUntilMs ?? 0) > this.env.clock.now()
  }

  private schedule(node: NodeId, waitMs: number): void {
    const target = this.targetOf(node)
    if (target.dialling) return
    target.cancel?.()
    target.cancel = this.env.clock.after(waitMs, () => attempt(this.env, 'a dial', () => this.dial(node, target)))
  }

  private async dial(node: NodeId, target: Target): Promise<void> {
    const { links, roster } = this.mesh
    if (!this.wants(node) || links.best(node)?.link.relayed === false) return
    target.dialling = true
    const opened = await this.open(node, target)
    target.dialling = false
    const cap = capMs[this.isUrged(node) ? 'urged' : roster.member(node)?.role === 'peer' ? 'peer' : 'other']
    // A link that opened gets time for its handshake, and counts as a failure until that is done.
    const waitMs = backoffMs(this.env.random, target.failures++, firstMs, cap) + (opened ? timing.heartbeatMs : 0)
    this.schedule(node, links.isUp(node) && !opened ? upgradeMs : waitMs)
  }

  private async open(node: NodeId, target: Target): Promise<boolean> {
    const { directory, links, roster } = this.mesh
    try {
      await this.network.dial(node, directory.facts(node)?.addresses ?? [], dialTimeoutMs)
      target.error = undefined
      return true
    } catch (error) {
      target.error = messageOf(error)
    }
    const relays = roster.peers.filter(({ id }) => id !== node && links.best(id)?.link.relayed === false)
    const relay = relays[target.failures % relays.length]
    if (!relay || links.isUp(node)) return false
    return this.network.dialThrough(node, relay.id, dialTimeoutMs).then(
      () => true,
      () => false,
    )
  }

  private targetOf(node: NodeId): Target {
    const target = this.targets.get(node) ?? { failures: 0, dialling: false, urgedUntilMs: 0 }
    this.targets.set(node, target)
    return target
  }
}
