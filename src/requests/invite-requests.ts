import type { Directory } from '../mesh/directory.ts'
import type { InviteUses } from '../mesh/joining/invite-uses.ts'
import type { Invites, KnownInvite, NewInvite } from '../mesh/joining/invites.ts'
import type { Records } from '../mesh/records.ts'
import type { Roster } from '../mesh/roster.ts'
import { lacksFeature } from '../model/features.ts'
import { isShareable } from '../model/invite.ts'
import { timing } from '../model/limits.ts'
import type { InviteView, MadeInvite, RevokedInvite } from '../model/membership-views.ts'
import type { Member, NodeId } from '../model/node.ts'
import type { Store } from '../store/store.ts'
import type { Environment } from '../util/environment.ts'
import { BerthError } from '../util/errors.ts'
import { compareRanks } from '../util/hash.ts'
import { listSome } from '../util/list-some.ts'
import { idOfInvite, parseInvite, peersOf } from '../wire/invite.ts'
import type { Authorizer } from './authorizer.ts'
import { checkClaims, type LabelClaimsComponents } from './label-claims.ts'
import { offerToPeers, type PeerOffersComponents } from './peer-offers.ts'
import type { Author } from './record-writer.ts'

export interface InviteRequestsComponents extends LabelClaimsComponents, PeerOffersComponents {
  env: Environment
  id: NodeId
  store: Store
  records: Records
  roster: Roster
  directory: Directory
  invites: Invites
  inviteUses: InviteUses
  authorizer: Authorizer
}

/** What operators do with invites. */
export class InviteRequests {
  constructor(private readonly components: InviteRequestsComponents) {}

  /** Resolves once the invite is on disk, so that a crash cannot void one that was handed out. */
  async create(terms: NewInvite): Promise<MadeInvite> {
    const { roster, directory, invites, replication } = this.components
    this.requirePeer('invite')
    await replication.refresh()
    invites.check(terms)
    const keys = Object.keys(terms.labels ?? {})
    const warnings = await checkClaims(this.components, keys)
    const invite = invites.create(terms)
    const read = parseInvite(invite)
    const { id, record } = this.find(idOfInvite(read))
    const stored = await this.replicate([
      ...keys.flatMap((key) => directory.vouchedKeyRecord(key) ?? []),
      record.sealed,
    ])
    if (isShareable(terms) && !record.value.shared) {
      const old = lacksFeature('shared-invites', roster.peers, (node) => directory.facts(node))
      warnings.push(`only this peer honours the invite: sharing it needs a later release of Berth on ${listSome(old)}`)
    }
    const peers = peersOf(read).flatMap((peer) => (stored.has(peer.id) ? roster.nameOf(peer.id) : []))
    return { invite, id, peers, warnings }
  }

  /** Those of all peers, the oldest first. */
  async list(): Promise<InviteView[]> {
    const { invites, replication } = this.components
    this.requirePeer('list invites')
    await replication.refresh()
    const rank = ({ id, record }: KnownInvite): (number | string)[] => [record.value.time, id]
    return invites
      .all()
      .sort((a, b) => compareRanks(rank(a), rank(b)))
      .map((invite) => this.view(invite))
  }

  /** Safe to repeat, which also offers the revocation again. */
  async revoke(id: string, { user }: Author): Promise<RevokedInvite> {
    const { store, roster, inviteUses, replication } = this.components
    this.requirePeer('revoke an invite')
    // A node that has joined with it and that the revocation does not list is flagged, so learn of them first.
    await replication.refresh()
    const { record } = this.find(id)
    const stored = await this.replicate([store.commit((tx) => inviteUses.revoke(tx, id, user)).sealed])
    const honouring = roster.peers.filter(
      (peer) => peer.id === record.signer || (record.value.shared && !this.runsOldRelease(peer)),
    )
    return {
      id,
      joined: inviteUses
        .joined(id)
        .flatMap((node) => roster.member(node)?.name ?? [])
        .sort(),
      unconfirmed: honouring.flatMap((peer) => (stored.has(peer.id) ? [] : peer.name)),
    }
  }

  /** Such a peer holds no other's invite. One that is away may have been upgraded since. */
  private runsOldRelease({ id }: Member): boolean {
    const { directory, presence } = this.components
    const facts = directory.facts(id)
    return facts !== undefined && presence.isOnline(id) && !facts.features?.includes('shared-invites')
  }

  private requirePeer(action: string): void {
    if (this.components.authorizer.self.role !== 'peer')
      throw new BerthError('forbidden', `only a peer can ${action}. Run this on one`)
  }

  private find(id: string): KnownInvite {
    const invite = this.components.invites.get(id)
    if (invite) return invite
    const remedy = 'If it was made on a peer that is away, run this there. See: berth invite list'
    throw new BerthError('not-found', `this peer knows of no invite ${id}. ${remedy}`)
  }

  /** Resolves with the peers that are known to have stored the records, this one included. */
  private async replicate(sealed: Uint8Array[]): Promise<Set<NodeId>> {
    await this.components.store.synced()
    return offerToPeers(this.components, sealed, timing.hostAnswerMs)
  }

  private view(invite: KnownInvite): InviteView {
    const { env, store, roster, invites, inviteUses } = this.components
    const { id, record, expiresAtAgeMs } = invite
    const { role, scope, hosts, labels, uses, shared, user, time } = record.value
    return {
      id,
      role,
      scope,
      hosts,
      labels,
      uses,
      joined: inviteUses
        .joined(id)
        .map((node) => roster.nameOf(node))
        .sort(),
      state: invites.stateOf(invite),
      shared,
      inviter: roster.nameOf(record.signer),
      user,
      createdAt: new Date(time).toISOString(),
      expiresAt: new Date(env.clock.wall() + expiresAtAgeMs - store.age()).toISOString(),
    }
  }
}
