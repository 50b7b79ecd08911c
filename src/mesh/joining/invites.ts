import { lacksFeature, requireFeature } from '../../model/features.ts'
import { type InviteState, type InviteTerms, isShareable } from '../../model/invite.ts'
import { limits, timing } from '../../model/limits.ts'
import { builtInLabel, isHost, type NodeId, withArticle } from '../../model/node.ts'
import type { Store } from '../../store/store.ts'
import type { Table } from '../../store/table.ts'
import type { Transaction } from '../../store/transaction.ts'
import { randomId } from '../../util/clock.ts'
import { type Environment, every, inBackground } from '../../util/environment.ts'
import { BerthError } from '../../util/errors.ts'
import { sha256 } from '../../util/hash.ts'
import { formatInvite, type InvitePeer, idOfHash } from '../../wire/invite.ts'
import type { MessageSigner } from '../../wire/signing.ts'
import type { Directory } from '../directory.ts'
import type { Presence } from '../presence.ts'
import type { Records, SignedRecord } from '../records.ts'
import type { Roster } from '../roster.ts'
import { type InviteUses, isSignedByPeer } from './invite-uses.ts'

export interface NewInvite extends InviteTerms {
  ttlMs: number
  user?: string
}

export interface KnownInvite {
  id: string
  record: SignedRecord<'invite'>
  /** By this node's `Store.age`. */
  expiresAtAgeMs: number
}

/** Release 0.1 kept its own invites so, under the hash of the secret. `uses` are those that are left. */
type OldInvite = InviteTerms & { user?: string; expiresAtAgeMs: number }

interface InvitesParts {
  id: NodeId
  store: Store
  messageSigner: Pick<MessageSigner, 'mesh'>
  records: Records
  roster: Roster
  directory: Directory
  presence: Pick<Presence, 'isOnline'>
  inviteUses: InviteUses
}

/** The invites that the peers have given out. Every peer holds them all, and none holds a secret. */
export class Invites {
  private readonly known = new Map<string, KnownInvite>()
  private readonly expiries: Table<number>

  constructor(
    private readonly env: Environment,
    private readonly parts: InvitesParts,
  ) {
    this.expiries = parts.store.table('invite-expiry')
    parts.records.define('invite', {
      feed: 'work',
      key: ({ value }) => idOfHash(value.hash),
      admits: (record, fromPeer) =>
        parts.roster.self?.role === 'peer' &&
        isSignedByPeer(parts.roster, record, fromPeer) &&
        this.known.size < limits.knownInvites,
      rank: () => [],
      stored: (tx, record) => this.store(tx, record),
    })
  }

  async load(): Promise<void> {
    const { store, records } = this.parts
    for (const record of await records.scan('invite')) {
      const id = idOfHash(record.value.hash)
      this.known.set(id, { id, record, expiresAtAgeMs: this.expiries.get(id) ?? 0 })
    }
    const table = store.table<OldInvite>('invite')
    const old = await table.scan()
    const convert = (tx: Transaction): void => {
      for (const [hash, { expiresAtAgeMs, ...terms }] of old) {
        this.sign(tx, hash, false, { ...terms, ttlMs: Math.max(0, expiresAtAgeMs - store.age()) })
        table.delete(tx, hash)
      }
    }
    if (old.length > 0) inBackground(this.env, 'converting invites', () => store.commitEventually(convert))
    every(this.env, timing.expiredInviteMs / 24, 'dropping expired invites', () => this.drop())
  }

  get(id: string): KnownInvite | undefined {
    return this.known.get(id)
  }

  all(): KnownInvite[] {
    return [...this.known.values()]
  }

  stateOf({ id, record, expiresAtAgeMs }: KnownInvite): InviteState {
    const { store, roster, inviteUses } = this.parts
    if (inviteUses.revocation(id)) return 'revoked'
    if (inviteUses.spent(id) >= record.value.uses) return 'used'
    if (store.age() >= expiresAtAgeMs) return 'expired'
    return roster.member(record.signer) ? 'open' : 'void'
  }

  /** Throws unless this node could make the invite. */
  check({ role, scope, hosts, labels = {} }: InviteTerms): void {
    const { id, roster, directory } = this.parts
    const keys = Object.keys(labels)
    if (roster.self?.role !== 'peer') throw new BerthError('forbidden', 'only a peer can invite. Run this on one')
    if (scope !== undefined && role !== 'client') {
      throw new BerthError('invalid', 'only a client has a scope. Use --role client, or leave --scope out')
    }
    if (hosts !== undefined && scope === undefined) {
      const why = 'only a client with a scope is limited to certain host names'
      throw new BerthError('invalid', `${why}. Use --role client with --scope, or leave --host out`)
    }
    if (roster.chainOf(id).length >= limits.chainLength) {
      const why = `${limits.chainLength} admissions lead from the founder to this peer`
      throw new BerthError('conflict', `${why}, which is the most. Invite from a peer that joined earlier`)
    }
    if (keys.length === 0) return
    if (!isHost({ role })) {
      throw new BerthError('invalid', `${withArticle(role)} runs nothing, and so has no labels. Leave --label out`)
    }
    const builtIn = builtInLabel(keys)
    if (builtIn) throw new BerthError('invalid', `the label "${builtIn}" is set by Berth. Choose another key`)
    if (new Set([...directory.vouchedKeys, ...keys]).size > limits.vouchedKeys) {
      const why = `a mesh's invites fix labels of at most ${limits.vouchedKeys} keys`
      throw new BerthError('conflict', `${why}. Set this one after the join: berth node label`)
    }
    requireFeature('vouched-labels', roster.peers, (node) => directory.facts(node), 'an invite with --label')
  }

  /** The invite is valid once the store is synced. */
  create(terms: NewInvite): string {
    const { id, store, roster, directory, messageSigner } = this.parts
    this.check(terms)
    this.makeRoom()
    // A peer of an earlier release would not know to keep work off the nodes that were too many.
    const shared =
      isShareable(terms) && lacksFeature('shared-invites', roster.peers, (node) => directory.facts(node)).length === 0
    const secret = randomId(this.env.random, 16)
    const hash = sha256(secret)
    store.commit((tx) => {
      const { role, scope, hosts, labels, uses, ttlMs, user } = terms
      for (const key of Object.keys(labels ?? {})) directory.vouchFor(tx, key)
      this.sign(tx, hash, shared, terms)
      const details = { invite: idOfHash(hash), role, scope, hosts, labels, uses, ttlMs, shared }
      tx.log({ type: 'invite.created', actor: roster.actor(id, user), ...details })
    })
    const addresses = directory.facts(id)?.addresses ?? []
    return formatInvite({
      mesh: messageSigner.mesh,
      inviter: id,
      secret,
      addresses,
      others: shared ? this.otherPeers().slice(0, limits.invitePeers - 1) : [],
    })
  }

  /** The peers that can be dialled. Those that are online come first, since a joining node tries them in turn. */
  otherPeers(): InvitePeer[] {
    const { id: self, roster, directory, presence } = this.parts
    return roster.peers
      .map(({ id }) => ({ id, addresses: directory.facts(id)?.addresses ?? [] }))
      .filter(({ id, addresses }) => id !== self && addresses.length > 0)
      .sort((a, b) => Number(presence.isOnline(b.id)) - Number(presence.isOnline(a.id)))
  }

  private sign(tx: Transaction, hash: string, shared: boolean, terms: NewInvite): void {
    const { role, scope, hosts, labels, uses, ttlMs, user } = terms
    const time = Math.floor(this.env.clock.wall())
    this.parts.records.sign(tx, { kind: 'invite', hash, role, scope, hosts, labels, uses, shared, time, ttlMs, user })
  }

  /** Only the wall clock can tell how long the record took to come. After that its steps change nothing. */
  private store(tx: Transaction, record: SignedRecord<'invite'>): void {
    const { hash, time, ttlMs } = record.value
    const id = idOfHash(hash)
    const expiresAtAgeMs = this.parts.store.age() + ttlMs - Math.max(0, Math.floor(this.env.clock.wall()) - time)
    this.expiries.put(tx, id, expiresAtAgeMs)
    tx.after(() => this.known.set(id, { id, record, expiresAtAgeMs }))
  }

  private makeRoom(): void {
    const own = this.all().filter(({ record }) => record.signer === this.parts.id)
    if (own.length >= limits.invites && own.filter((one) => this.stateOf(one) === 'open').length >= limits.invites) {
      throw new BerthError('busy', `${limits.invites} invites are open. Use one with --uses N instead`)
    }
    if (this.known.size >= limits.knownInvites) {
      const why = `the peers hold ${limits.knownInvites} invites, each until a day after it has expired`
      throw new BerthError('busy', `${why}. Wait for that, and use fewer, with --uses N`)
    }
  }

  /** An invite that has expired stays for a while, to be listed and to be refused for the right reason. */
  private drop(): void {
    const { store, records } = this.parts
    const stale = this.all().filter(({ expiresAtAgeMs }) => store.age() - expiresAtAgeMs > timing.expiredInviteMs)
    if (stale.length === 0) return
    store.commit((tx) => {
      for (const { id } of stale) {
        records.remove(tx, 'invite', id)
        this.expiries.delete(tx, id)
        tx.after(() => this.known.delete(id))
      }
    })
  }
}
