import type { Dialer } from '../../mesh/dialer.ts'
import type { Directory } from '../../mesh/directory.ts'
import type { Heartbeats } from '../../mesh/heartbeats.ts'
import { isIngressNode } from '../../mesh/ingress-nodes.ts'
import type { InviteUses } from '../../mesh/joining/invite-uses.ts'
import type { Links } from '../../mesh/links.ts'
import type { Presence } from '../../mesh/presence.ts'
import type { Roster } from '../../mesh/roster.ts'
import type { Forks } from '../../mesh/witness/forks.ts'
import { describeFlag } from '../../model/invite.ts'
import { ignoredLabels, vouchedLabels } from '../../model/labels.ts'
import { timing } from '../../model/limits.ts'
import { isHost, type Member, type NodeId, withArticle } from '../../model/node.ts'
import type { Delegation } from '../../model/principal.ts'
import { version } from '../../model/version.ts'
import type { NodeView } from '../../model/views.ts'
import type { Store } from '../../store/store.ts'
import type { Environment } from '../../util/environment.ts'
import type { MessageSigner } from '../../wire/signing.ts'
import { delegationOf, type Principal } from '../principal.ts'

export type SelfView = Pick<NodeView, 'name' | 'id' | 'role' | 'scope' | 'version' | 'addresses'> & {
  mesh: string
  principal?: Delegation
}

export interface NodeViewsComponents {
  env: Environment
  id: NodeId
  store: Store
  messageSigner: MessageSigner
  roster: Roster
  directory: Directory
  inviteUses: InviteUses
  links: Links
  presence: Presence
  heartbeats: Heartbeats
  dialer: Dialer
  forks: Forks
  principal: Principal
}

/** Describes nodes as this node sees them. */
export class NodeViews {
  constructor(private readonly components: NodeViewsComponents) {}

  /** This node, with the role and scope of whoever asks. */
  self(): SelfView {
    const { roster, id, messageSigner, directory, principal } = this.components
    const { role, scope } = principal
    const addresses = directory.facts(id)?.addresses ?? []
    const { name } = roster.thisNode
    return { name, id, role, scope, version, addresses, mesh: messageSigner.mesh, principal: delegationOf(principal) }
  }

  all(): NodeView[] {
    return this.components.roster.members.map((member) => this.of(member))
  }

  of(member: Member): NodeView {
    const { env, directory, presence, links, heartbeats } = this.components
    const { id, name, role, scope } = member
    const facts = directory.facts(id)
    const { cordoned, draining } = directory.settings(id)
    const online = presence.isOnline(id)
    const load = id === this.components.id ? heartbeats.load?.() : presence.latest(id)?.value.load
    const heardAtMs = id === this.components.id ? env.clock.now() : links.lastHeardMs(id)
    const reason = this.whyNotReady(member) ?? (load?.ready === false ? (load.reason ?? 'not ready') : '')
    return {
      name,
      id,
      role,
      scope,
      hosts: member.hosts,
      ingress: isIngressNode(this.components, id) || undefined,
      online,
      ready: reason === '',
      reason,
      cordoned,
      draining,
      flagged: this.flagOf(member),
      ...this.labelsOf(id),
      version: facts?.version ?? '',
      lastSeen:
        heardAtMs === undefined ? null : new Date(env.clock.wall() - (env.clock.now() - heardAtMs)).toISOString(),
      addresses: facts?.addresses ?? [],
      ...this.linkTo(id),
      runtimes: facts?.runtimes ?? [],
      capacity: facts?.capacity ?? {},
      used: load?.used ?? {},
      instances: load?.instances ?? 0,
      warnings: facts?.warnings ?? [],
    }
  }

  /** Every field is present, so that the result can replace another node's view of the link. */
  linkTo(node: NodeId): Pick<NodeView, 'link' | 'roundTripMs' | 'bytesPerSecond'> {
    const { id, links } = this.components
    const quality = links.quality(node)
    const { roundTripMs, bytesPerSecond } = quality ?? {}
    return {
      link: node === id ? 'self' : !quality ? 'none' : quality.relayed ? 'relayed' : 'direct',
      roundTripMs: roundTripMs && Math.round(roundTripMs * 10) / 10,
      bytesPerSecond: bytesPerSecond && Math.round(bytesPerSecond),
    }
  }

  private flagOf({ id, name }: Member): NodeView['flagged'] {
    const flag = this.components.inviteUses.flag(id)
    return flag && { ...flag, message: describeFlag(flag, name) }
  }

  private labelsOf(node: NodeId): Pick<NodeView, 'labels' | 'vouched' | 'ignoredLabels'> {
    const { directory } = this.components
    const sources = directory.labelSources(node)
    const [vouched, ignored] = [Object.keys(vouchedLabels(sources)).sort(), ignoredLabels(sources)]
    return {
      labels: directory.labels(node),
      vouched: vouched.length > 0 ? vouched : undefined,
      ignoredLabels: Object.keys(ignored).length > 0 ? ignored : undefined,
    }
  }

  private whyNotReady(member: Member): string | undefined {
    const { id, roster, presence, directory, dialer, store, forks, inviteUses } = this.components
    const { cordoned, draining } = directory.settings(member.id)
    if (forks.has(member.id)) return forks.explain(member.id)
    if (roster.isOut(member.id)) return 'out of the mesh: run "berth node reset", and join again'
    if (!presence.isOnline(member.id)) return ['offline', dialer.lastError(member.id)].filter(Boolean).join(': ')
    if (!isHost(member)) return `${withArticle(member.role)} runs nothing`
    if (member.id === id && store.failure) return store.failure.message
    if (member.id === id && store.shortage) return store.shortage.message
    if (!presence.isWritable(member.id)) return 'it cannot write to its disk'
    if (cordoned) return draining ? 'drained' : inviteUses.flag(member.id) ? 'flagged, and so cordoned' : 'cordoned'
    const hasStopped = presence.isQuiet(member.id) && presence.silentMs(member.id) > 2 * timing.quietMs
    return hasStopped ? 'it has stopped answering' : undefined
  }
}
