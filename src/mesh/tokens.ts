import { limits } from '../model/limits.ts'
import type { Member, NodeId } from '../model/node.ts'
import { clientOf, type TokenState, tokenPrefix } from '../model/token.ts'
import type { Store } from '../store/store.ts'
import type { Table } from '../store/table.ts'
import type { Transaction } from '../store/transaction.ts'
import { Emitter } from '../util/emitter.ts'
import type { Environment } from '../util/environment.ts'
import { isSoundKey } from '../wire/keys.ts'
import { toBase64 } from '../wire/signing.ts'
import { isSignedByPeer } from './joining/invite-uses.ts'
import type { Records, SignedRecord } from './records.ts'
import type { Roster, TokenKeys } from './roster.ts'

export type TokenRecord = SignedRecord<'token'>
type Revocation = SignedRecord<'token-revocation'>

interface TokensParts {
  store: Store
  records: Records
  roster: Roster
}

/** The tokens of the mesh. Each is kept for good, since what it has signed stays valid and must keep its author. */
export class Tokens implements TokenKeys {
  /** A token may have ended, other than by expiring. */
  readonly changed = new Emitter()
  private readonly tokens = new Map<NodeId, TokenRecord>()
  private readonly revocations = new Map<NodeId, Revocation>()
  /** The store's age at which each came. */
  private readonly arrivals: Table<number>

  constructor(
    private readonly env: Environment,
    private readonly parts: TokensParts,
  ) {
    const { store, records, roster } = parts
    this.arrivals = store.table('token-arrival')
    roster.tokens = this
    roster.removed.on(() => this.changed.emit())
    records.changed.on((kind) => kind === 'forget' && this.changed.emit())
    records.define('token', {
      feed: 'roster',
      key: ({ value }) => value.token,
      // Twice the limit, which peers that do not hear each other may have passed between them.
      admits: (record, fromPeer) =>
        isSignedByPeer(roster, record, fromPeer) && this.count < 2 * limits.tokens && isSoundKey(record.value.token),
      rank: () => [],
      stored: (tx, record) => this.storeToken(tx, record),
    })
    records.define('token-revocation', {
      feed: 'roster',
      key: ({ value }) => value.token,
      admits: (record, fromPeer) => isSignedByPeer(roster, record, fromPeer) && this.tokens.has(record.value.token),
      rank: () => [],
      stored: (tx, record, replaced) => this.storeRevocation(tx, record, replaced),
    })
  }

  async load(): Promise<void> {
    const { records } = this.parts
    for (const record of await records.scan('token')) this.tokens.set(record.value.token, record)
    for (const record of await records.scan('token-revocation')) this.revocations.set(record.value.token, record)
  }

  get count(): number {
    return this.tokens.size
  }

  get(key: NodeId): TokenRecord | undefined {
    return this.tokens.get(key)
  }

  all(): TokenRecord[] {
    return [...this.tokens.values()]
  }

  valid(): TokenRecord[] {
    return this.all().filter((record) => this.stateOf(record) === 'valid')
  }

  revocation(key: NodeId): Revocation | undefined {
    return this.revocations.get(key)
  }

  stateOf(record: TokenRecord): TokenState {
    if (this.revocations.has(record.value.token)) return 'revoked'
    if (!this.parts.roster.stands(record)) return 'void'
    return this.remainingMs(record) > 0 ? 'valid' : 'expired'
  }

  /** By the wall clock, but never more than its whole life from when it came, in case that clock is behind. */
  remainingMs({ value: { token, time, ttlMs } }: TokenRecord): number {
    const heldMs = this.parts.store.age() - (this.arrivals.get(token) ?? 0)
    return ttlMs - Math.max(this.env.clock.wall() - time, heldMs)
  }

  nameOf(key: NodeId): string | undefined {
    const record = this.tokens.get(key)
    return record && tokenPrefix + record.value.name
  }

  signer(key: NodeId): Member | undefined {
    const record = this.tokens.get(key)
    return record && !record.value.readOnly ? clientOf(key, record.value) : undefined
  }

  signers(): Member[] {
    return [...this.tokens.keys()].flatMap((key) => this.signer(key) ?? [])
  }

  isValid(key: NodeId): boolean {
    const record = this.tokens.get(key)
    return record !== undefined && this.stateOf(record) === 'valid'
  }

  isOut(key: NodeId): boolean {
    const record = this.tokens.get(key)
    return record !== undefined && (this.revocations.has(key) || !this.parts.roster.stands(record))
  }

  madeBy(peer: NodeId): string[] {
    return this.all()
      .filter(({ signer, value }) => signer === peer && !this.revocations.has(value.token))
      .sort((a, b) => this.remainingMs(b) - this.remainingMs(a))
      .map(({ hash }) => hash)
  }

  private storeToken(tx: Transaction, record: TokenRecord): void {
    const { store, roster } = this.parts
    const { token, name, scope, hosts, readOnly, ttlMs, user } = record.value
    this.arrivals.put(tx, token, store.age())
    const about = { token: name, tokenId: token, scope, hosts, readOnly, ttlMs, record: toBase64(record.sealed) }
    tx.log({ type: 'token.created', actor: roster.actor(record.signer, user), ...about })
    tx.after(() => this.tokens.set(token, record))
  }

  private storeRevocation(tx: Transaction, record: Revocation, replaced: Revocation | undefined): void {
    const { roster } = this.parts
    const { token, user } = record.value
    const about = { token: this.tokens.get(token)?.value.name, tokenId: token, record: toBase64(record.sealed) }
    if (!replaced) tx.log({ type: 'token.revoked', actor: roster.actor(record.signer, user), ...about })
    tx.after(() => {
      this.revocations.set(token, record)
      if (!replaced) roster.removed.emit(token)
    })
  }
}
