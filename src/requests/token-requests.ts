import type { Directory } from '../mesh/directory.ts'
import type { Records, SignedRecord } from '../mesh/records.ts'
import type { TokenRecord, Tokens } from '../mesh/tokens.ts'
import { requireFeature } from '../model/features.ts'
import { limits, timing } from '../model/limits.ts'
import type { NodeId } from '../model/node.ts'
import { type MadeToken, type RevokedTokens, type TokenTerms, type TokenView, tokenPrefix } from '../model/token.ts'
import type { Store } from '../store/store.ts'
import { BerthError } from '../util/errors.ts'
import { compareRanks } from '../util/hash.ts'
import { didYouMean } from '../util/nearest.ts'
import { quote } from '../util/text.ts'
import { isSoundKey } from '../wire/keys.ts'
import type { MessageSigner } from '../wire/signing.ts'
import type { Authorizer } from './authorizer.ts'
import { offerToPeers, type PeerOffersComponents } from './peer-offers.ts'
import type { Author } from './record-writer.ts'

export interface NewToken extends TokenTerms, Author {
  /** Its public key. No node ever has the private one. */
  key: NodeId
  /** Needed for one with no scope. */
  admin: boolean
  ttlMs: number
}

export interface TokenRequestsComponents extends PeerOffersComponents {
  id: NodeId
  store: Store
  messageSigner: Pick<MessageSigner, 'mesh'>
  records: Records
  directory: Directory
  tokens: Tokens
  authorizer: Authorizer
}

/** What operators do with tokens. */
export class TokenRequests {
  constructor(private readonly components: TokenRequestsComponents) {}

  async create(given: NewToken): Promise<MadeToken> {
    const { env, store, records, replication, messageSigner } = this.components
    this.requirePeer('make a token')
    await replication.refresh()
    this.check(given)
    const { key: token, name, scope, hosts, readOnly, ttlMs, user } = given
    const time = Math.floor(env.clock.wall())
    const record = store.commit((tx) =>
      records.sign(tx, { kind: 'token', token, name, scope, hosts, readOnly, time, ttlMs, user }),
    )
    const unconfirmed = await this.replicate([record.sealed])
    return { ...this.view(record), mesh: messageSigner.mesh, peers: this.peersToName(), unconfirmed }
  }

  /** By name, then the oldest first. */
  async list(): Promise<TokenView[]> {
    this.requirePeer('list tokens')
    await this.components.replication.refresh()
    const rank = ({ value }: TokenRecord): (number | string)[] => [value.name, value.time, value.token]
    return this.components.tokens
      .all()
      .sort((a, b) => compareRanks(rank(a), rank(b)))
      .map((record) => this.view(record))
  }

  /** Safe to repeat, which also offers the revocation again. */
  async revoke(name: string, { user }: Author): Promise<RevokedTokens> {
    const { store, records, tokens, replication } = this.components
    this.requirePeer('revoke a token')
    await replication.refresh()
    const found = this.find(name)
    const revocations = store.commit((tx) =>
      found.map(
        ({ value: { token } }) =>
          tokens.revocation(token) ?? records.sign(tx, { kind: 'token-revocation', token, user }),
      ),
    )
    // A peer takes no revocation of a token that it does not know.
    const unconfirmed = await this.replicate([...found, ...revocations].map(({ sealed }) => sealed))
    return { tokens: found.map((record) => this.view(record)), unconfirmed }
  }

  private requirePeer(action: string): void {
    if (this.components.authorizer.self.role !== 'peer')
      throw new BerthError('forbidden', `only a peer can ${action}. Run this on one`)
  }

  private check({ key, name, scope, hosts, admin }: NewToken): void {
    const { store, roster, directory, tokens } = this.components
    if (scope === undefined && !admin) {
      const remedy = 'Limit it with --scope PREFIX, or confirm that with --admin'
      throw new BerthError('invalid', `a token with no scope reaches every workload of the mesh. ${remedy}`)
    }
    if (scope !== undefined && admin)
      throw new BerthError('invalid', '--admin makes a token with no scope. Leave it out, or --scope')
    if (hosts !== undefined && scope === undefined)
      throw new BerthError('invalid', 'only a token with a scope is limited to certain host names. Leave --host out')
    if (!isSoundKey(key) || !roster.isUnknown(key) || tokens.get(key))
      throw new BerthError('invalid', 'that key cannot be used. Make a new Ed25519 key for each token')
    if (tokens.valid().some(({ value }) => value.name === name)) {
      const remedy = `Choose another name, or first: berth token revoke ${name}`
      throw new BerthError('conflict', `a valid token is already called "${name}". ${remedy}`)
    }
    if (tokens.valid().length >= limits.validTokens)
      throw new BerthError('conflict', `a mesh has at most ${limits.validTokens} valid tokens. Revoke some`)
    if (tokens.count >= limits.tokens)
      throw new BerthError('conflict', `a mesh can make at most ${limits.tokens} tokens. Use one that is still valid`)
    // An earlier release would not know whose key it is, and so could not hold it to its scope.
    requireFeature('tokens', roster.hosts, (node) => directory.facts(node), 'a token')
    store.requireRoom()
  }

  /**
   * By 8 or more digits of its key, or by name. A name means the latest token that had it, and every other that is not
   * revoked: one that has expired here may not have on a peer whose clock is behind.
   */
  private find(given: string): TokenRecord[] {
    const { tokens } = this.components
    const name = given.startsWith(tokenPrefix) ? given.slice(tokenPrefix.length) : given
    const all = tokens.all().sort((a, b) => b.value.time - a.value.time)
    const named = all.filter(({ value }) => value.name === name)
    if (named.length > 0) return named.filter(({ value }, at) => at === 0 || !tokens.revocation(value.token))
    const keyed = all.filter(({ value }) => name.length >= 8 && value.token.startsWith(name))
    if (keyed.length > 1)
      throw new BerthError('conflict', `the ids of ${keyed.length} tokens start so. Give more digits`)
    if (keyed.length === 1) return keyed
    const hint = didYouMean(name, [...new Set(all.map(({ value }) => value.name))])
    throw new BerthError('not-found', `this peer knows of no token ${quote(name)}.${hint} See: berth token list`)
  }

  /** This one first, and then those that are online. */
  private peersToName(): MadeToken['peers'] {
    const { id: self, roster, directory, presence } = this.components
    const rank = (peer: NodeId): number => (peer === self ? 0 : presence.isOnline(peer) ? 1 : 2)
    return roster.peers
      .map(({ id, name }) => ({ id, name, addresses: directory.facts(id)?.addresses ?? [] }))
      .filter(({ addresses }) => addresses.length > 0)
      .sort((a, b) => rank(a.id) - rank(b.id))
      .slice(0, limits.tokenPeers)
  }

  /** Resolves with the names of the peers that are not known to have stored the records. */
  private async replicate(sealed: Uint8Array[]): Promise<string[]> {
    const { store, roster } = this.components
    await store.synced()
    const stored = await offerToPeers(this.components, sealed, timing.callMs)
    return roster.peers.flatMap(({ id, name }) => (stored.has(id) ? [] : name))
  }

  private view(record: TokenRecord): TokenView {
    const { roster, tokens } = this.components
    const { token: id, name, scope, hosts, readOnly, time, ttlMs } = record.value
    const by = ({ signer, value }: SignedRecord<'token' | 'token-revocation'>): TokenView['createdBy'] => ({
      node: roster.nameOf(signer),
      user: value.user,
    })
    const revocation = tokens.revocation(id)
    return {
      id,
      name,
      scope,
      hosts,
      readOnly,
      state: tokens.stateOf(record),
      createdAt: new Date(time).toISOString(),
      createdBy: by(record),
      expiresAt: new Date(time + ttlMs).toISOString(),
      revokedBy: revocation && by(revocation),
    }
  }
}
