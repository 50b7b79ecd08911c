import type { Quotas } from '../catalog/quotas.ts'
import type { Directory } from '../mesh/directory.ts'
import type { Replication } from '../mesh/replication.ts'
import type { Roster } from '../mesh/roster.ts'
import { requireFeature } from '../model/features.ts'
import { limits } from '../model/limits.ts'
import { isHost, type NodeId, requireTrusted, requireUse, withArticle } from '../model/node.ts'
import {
  concerns,
  type Quota,
  type QuotaChange,
  type QuotaLimits,
  type QuotaView,
  withNodeNames,
} from '../model/quota.ts'
import { patched, type QuotaPatch } from '../model/quota-patch.ts'
import { quotaAgainst } from '../model/quota-rules.ts'
import type { Environment } from '../util/environment.ts'
import { BerthError } from '../util/errors.ts'
import { canonicalJson } from '../util/hash.ts'
import { didYouMean } from '../util/nearest.ts'
import { listQuotas } from '../wire/quotas.ts'
import type { Authorizer } from './authorizer.ts'
import type { NameLocks } from './name-locks.ts'
import type { PeerClient } from './peer-client.ts'
import type { Author, RecordWriter } from './record-writer.ts'

export interface QuotaRequestsComponents {
  env: Environment
  id: NodeId
  roster: Roster
  directory: Directory
  replication: Replication
  quotas: Quotas
  locks: NameLocks
  authorizer: Authorizer
  writer: RecordWriter
  peers: PeerClient
}

/** What users do with quotas. */
export class QuotaRequests {
  constructor(private readonly components: QuotaRequestsComponents) {}

  /** As one peer sees them: this node, if it is one. */
  async list(): Promise<QuotaView[]> {
    const { id, authorizer, peers, quotas, replication } = this.components
    const { self } = authorizer
    requireUse(self, self.scope ?? '')
    await replication.refresh()
    const reachable = peers.reachable()
    for (const peer of reachable.includes(id) ? [id] : reachable) {
      const answer = await peers.ask(peer, listQuotas, {})
      if (answer) return answer.quotas.filter(({ prefix }) => concerns(prefix, self))
    }
    // Peers of an earlier release do not know the question, and no quota can be set beside them.
    if (reachable.length > 0 && quotas.size === 0) return []
    throw peers.whyNoAnswer()
  }

  /** Makes the quota, or changes the limits that the patch names. */
  set(prefix: string, patch: QuotaPatch, author: Author): Promise<QuotaChange> {
    const { roster, directory, quotas } = this.components
    return this.change(prefix, author, () => {
      requireFeature('quotas', roster.peers, (node) => directory.facts(node), 'a quota')
      if (!quotas.record(prefix) && quotas.prefixCount >= limits.quotas)
        throw new BerthError(
          'invalid',
          `at most ${limits.quotas} prefixes can ever have a quota. Use one that has had one`,
        )
      const next = patched(quotas.get(prefix)?.limits ?? {}, patch, (name) => this.keyOfHost(name))
      if (Object.keys(next).length > 0) return next
      const remedy = quotas.get(prefix) ? `To remove it: berth quota delete ${prefix}` : 'Give it a limit'
      throw new BerthError('invalid', `the quota "${prefix}" would limit nothing. ${remedy}`)
    })
  }

  delete(prefix: string, author: Author): Promise<QuotaChange> {
    const { quotas } = this.components
    return this.change(prefix, author, () => {
      // One that is deleted already is offered to the peers again.
      if (quotas.record(prefix)) return undefined
      const known = quotas.all().map((quota) => quota.prefix)
      throw new BerthError(
        'not-found',
        `there is no quota "${prefix}".${didYouMean(prefix, known)} See: berth quota list`,
      )
    })
  }

  private async change(prefix: string, { user }: Author, make: () => QuotaLimits | undefined): Promise<QuotaChange> {
    const { env, roster, replication, quotas, locks, authorizer, writer } = this.components
    requireTrusted(authorizer.self, 'change a quota')
    await replication.refresh()
    return locks.holding([`quota/${prefix}`], async () => {
      const next = make()
      const old = quotas.record(prefix)
      const isSame = old && canonicalJson(old.value.limits ?? null) === canonicalJson(next ?? null)
      const stamp = { seq: (old?.value.seq ?? 0) + 1, time: Math.floor(env.clock.wall()), user }
      const storedOn = isSame
        ? await writer.replicate([old.sealed])
        : await writer.publish({ kind: 'quota', prefix, limits: next, ...stamp })
      return {
        prefix,
        limits: next && withNodeNames(next, (node) => roster.nameOf(node)),
        storedOn,
        peers: roster.peers.length,
        warnings: next ? this.warningsAbout({ prefix, limits: next }) : [],
      }
    })
  }

  private keyOfHost(name: string): NodeId {
    const member = this.components.roster.find(name)
    if (isHost(member)) return member.id
    throw new BerthError('invalid', `${name} is ${withArticle(member.role)}, and runs nothing. Name a peer or a worker`)
  }

  private warningsAbout(quota: Quota): string[] {
    const { roster, directory } = this.components
    const { prefix, limits: own } = quota
    const kinds = new Set(roster.hosts.flatMap(({ id }) => Object.keys(directory.facts(id)?.capacity ?? {})))
    const unknownKinds = Object.keys(own.devices ?? {}).filter((kind) => !kinds.has(kind))
    const allowsNone = roster.hosts.every(({ id }) => quotaAgainst([quota], { id, labels: directory.labels(id) }))
    // A client could escape such a quota by its choice of names.
    const wider = roster.scopes.find((scope) => scope !== prefix && prefix.startsWith(scope))
    return [
      ...unknownKinds.map((kind) => `no node has the device "${kind}".${didYouMean(kind, [...kinds])}`),
      ...(allowsNone ? ['no node is allowed by it, so nothing new starts'] : []),
      ...(wider && this.components.quotas.covering(wider).length === 0
        ? [`it covers only a part of the scope "${wider}", which has no quota`]
        : []),
    ]
  }
}
