import { isSignedHead } from '../audit/checkpoint.ts'
import { limits } from '../model/limits.ts'
import { type Actor, isHost, isWitness, type Member, type NodeId } from '../model/node.ts'
import type { Transaction } from '../store/transaction.ts'
import { Emitter } from '../util/emitter.ts'
import { BerthError } from '../util/errors.ts'
import { compareRanks } from '../util/hash.ts'
import { didYouMean } from '../util/nearest.ts'
import type { Head } from '../wire/heads.ts'
import { isSoundKey } from '../wire/keys.ts'
import { Membership, memberOf } from '../wire/membership.ts'
import { type MessageSigner, toBase64 } from '../wire/signing.ts'
import type { Records, SignedRecord } from './records.ts'

type Admission = SignedRecord<'admission'>
type Forget = SignedRecord<'forget'>

const keyOf = ({ value, signer }: Admission | Forget): string => `${value.node}/${signer}`

export function wrongKey(): BerthError {
  return new BerthError(
    'damaged',
    'the key is not the one that this state folder joined with. Restore the right key file',
  )
}

/** Tokens are no members, but they sign records as clients do. */
export interface TokenKeys {
  nameOf(key: NodeId): string | undefined
  /** The client that it signs as, also once it has ended. A read-only one signs nothing. */
  signer(key: NodeId): Member | undefined
  signers(): Member[]
  isValid(key: NodeId): boolean
  /** Revoked or void. */
  isOut(key: NodeId): boolean
  /** The hashes of the records of those that are not revoked, the longest-lived first. */
  madeBy(peer: NodeId): string[]
}

/** Who belongs to the mesh. */
export class Roster {
  readonly admitted = new Emitter<[node: NodeId]>()
  /** The node was forgotten or its admission became void, or it is this one and has withdrawn. Or a token was revoked. */
  readonly removed = new Emitter<[node: NodeId]>()
  /** A forget turned out to be void, so records that were refused may now be taken. */
  readonly restored = new Emitter()
  /** Set by the witness: the last checkpoint of a node's log that this one has cosigned. */
  checkpointOf: (node: NodeId) => Head | undefined = () => undefined
  /** Set by `Tokens`. */
  tokens?: TokenKeys
  /** Set by `UserScopes`. */
  userScopes: () => string[] = () => []
  private withdrawn = false
  private readonly admissions = new Map<string, Admission>()
  private readonly forgets = new Map<string, Forget>()
  /** Everyone who was ever admitted, by the admission that counts or last counted. */
  private readonly everyone = new Map<NodeId, Member>()
  private membership: Membership
  private lists?: { members: Member[]; peers: Member[]; witnesses: Member[]; hosts: Member[]; out: NodeId[] }

  constructor(
    private readonly records: Records,
    private readonly messageSigner: MessageSigner,
  ) {
    this.membership = new Membership(messageSigner.mesh, [], [])
    records.define('admission', {
      feed: 'roster',
      key: keyOf,
      admits: (record) =>
        this.membership.isValid(record) && this.admissions.size < limits.members && isSoundKey(record.value.node),
      rank: () => [],
      stored: (tx, record) => this.storeAdmission(tx, record),
    })
    records.define('forget', {
      feed: 'roster',
      key: keyOf,
      admits: ({ signer, value }) =>
        this.member(signer)?.role === 'peer' &&
        signer !== value.node &&
        (!value.checkpoint ||
          isSignedHead(messageSigner.identity.verify, messageSigner.mesh, value.node, value.checkpoint)),
      rank: ({ value }) => [-value.stands.length, value.checkpoint?.size ?? 0],
      stored: (tx, record) => this.storeForget(tx, record),
    })
  }

  async load(): Promise<void> {
    for (const record of await this.records.scan('admission')) this.admissions.set(keyOf(record), record)
    for (const record of await this.records.scan('forget')) this.forgets.set(keyOf(record), record)
    for (const record of this.admissions.values()) this.everyone.set(record.value.node, memberOf(record))
    this.recompute()
  }

  /** This node, unless it has yet to join or is out. */
  get self(): Member | undefined {
    return this.withdrawn ? undefined : this.member(this.messageSigner.id)
  }

  /** This node as it was admitted, even if it is out by now. */
  get thisNode(): Member {
    const member = this.known(this.messageSigner.id)
    if (!member) throw wrongKey()
    return member
  }

  /** Takes this node out, although the others count it as a member until it is forgotten. */
  withdraw(): void {
    this.withdrawn = true
    this.removed.emit(this.messageSigner.id)
  }

  /** A current member. */
  member(node: NodeId): Member | undefined {
    return this.membership.isMember(node) ? this.everyone.get(node) : undefined
  }

  /** A member, one that was, or a token. */
  known(node: NodeId): Member | undefined {
    return this.everyone.get(node) ?? this.tokens?.signer(node)
  }

  /** Whose record counts: a member's or a valid token's. A peer may also pass on what it accepted before those ended. */
  signer(key: NodeId, fromPeer: boolean): Member | undefined {
    const isCurrent = this.everyone.has(key) ? this.membership.isMember(key) : this.tokens?.isValid(key)
    return fromPeer || isCurrent ? this.known(key) : undefined
  }

  /** Whether a peer signed the record, and no forget of that peer has left it out. */
  stands({ signer, hash }: Pick<SignedRecord, 'signer' | 'hash'>): boolean {
    const { admitted, forgotten } = this.membership
    return admitted.get(signer)?.value.role === 'peer' && (forgotten.get(signer)?.has(hash) ?? true)
  }

  /** The valid admission that counts, also of a forgotten node. */
  admissionOf(node: NodeId): Admission | undefined {
    return this.membership.admitted.get(node)
  }

  isOut(node: NodeId): boolean {
    if (this.membership.forgotten.has(node)) return true
    return this.everyone.has(node) ? !this.membership.isMember(node) : (this.tokens?.isOut(node) ?? false)
  }

  isUnknown(node: NodeId): boolean {
    return !this.everyone.has(node) && !this.membership.forgotten.has(node)
  }

  /** These five are in a fixed order, and stay the same arrays until the roster changes. */
  get members(): Member[] {
    return this.list().members
  }

  get peers(): Member[] {
    return this.list().peers
  }

  get witnesses(): Member[] {
    return this.list().witnesses
  }

  get hosts(): Member[] {
    return this.list().hosts
  }

  get out(): NodeId[] {
    return this.list().out
  }

  /** Every scope that anyone has or had. */
  get scopes(): string[] {
    const keys = [...this.everyone.values(), ...(this.tokens?.signers() ?? [])]
    return [...new Set([...keys.flatMap(({ scope }) => scope || []), ...this.userScopes()])]
  }

  nameOf(node: NodeId): string {
    return this.everyone.get(node)?.name ?? this.tokens?.nameOf(node) ?? node.slice(0, 12)
  }

  actor(node: NodeId, user?: string): Actor {
    return { node: this.nameOf(node), id: node, user }
  }

  /** Finds a member by its name, or by 8 or more digits of its key. */
  find(name: string): Member {
    const found = this.matching(name)
    if (found[0] && found.length === 1) return found[0]
    if (found.length === 0) {
      const wasOne = this.out.some((node) => this.nameOf(node) === name)
      const hint = wasOne
        ? ' It has been forgotten.'
        : didYouMean(
            name,
            this.members.map((member) => member.name),
          )
      throw new BerthError('not-found', `there is no node "${name}".${hint} See: berth nodes`)
    }
    const keys = found.map(({ id }) => id.slice(0, 12)).join(', ')
    throw new BerthError('conflict', `${found.length} nodes are called "${name}". Name one by its id: ${keys}`)
  }

  /** The members that `find` chooses among. */
  matching(name: string): Member[] {
    const named = this.members.filter((member) => member.name === name)
    return named.length > 0 || name.length < 8 ? named : this.members.filter(({ id }) => id.startsWith(name))
  }

  /** Admissions that lead from the founder to the node, in that order. */
  chainOf(node: NodeId): Uint8Array[] {
    const chain: Admission[] = []
    const include = (id: NodeId): void => {
      const admission = this.membership.admitted.get(id)
      if (!admission || chain.includes(admission) || chain.length >= limits.chainLength) return
      chain.unshift(admission)
      include(admission.signer)
    }
    include(node)
    return chain.map(({ sealed }) => sealed)
  }

  /** Records that prove to anyone which of these nodes are forgotten. */
  proofAgainst(nodes: NodeId[]): Uint8Array[] {
    const forgets = [...this.forgets.values()].filter(({ value }) => nodes.includes(value.node))
    return forgets.flatMap(({ signer, sealed }) => [...this.chainOf(signer), sealed]).slice(0, limits.page)
  }

  /** Signs a forget. The target's admissions, tokens and checkpoint that this node already holds stay valid. */
  forget(tx: Transaction, node: NodeId, user: string | undefined): Forget {
    const admitted = [...this.admissions.values()].filter(({ signer }) => signer === node).map(({ hash }) => hash)
    const stands = [...admitted, ...(this.tokens?.madeBy(node) ?? [])].slice(0, limits.members)
    const checkpoint = this.checkpointOf(node)
    return this.records.sign(tx, { kind: 'forget', node, stands, checkpoint, by: this.messageSigner.id, user })
  }

  private storeAdmission(tx: Transaction, record: Admission): void {
    const { node, name, role, scope, user } = record.value
    // A worker or client of a large mesh need not log every other worker.
    const witness = this.self !== undefined && isWitness(this.self)
    if (witness || role === 'peer' || node === this.messageSigner.id) {
      const actor = record.signer === node ? { node: name, id: node, user } : this.actor(record.signer, user)
      tx.log({ type: 'node.admitted', actor, node: name, nodeId: node, role, scope, record: toBase64(record.sealed) })
    }
    tx.after(() => {
      this.admissions.set(keyOf(record), record)
      this.membership.enrol(record)
      this.everyone.set(node, memberOf(this.membership.admitted.get(node) ?? record))
      this.lists = undefined
      this.admitted.emit(node)
    })
  }

  private storeForget(tx: Transaction, record: Forget): void {
    const { node, by, user } = record.value
    const known = this.membership.forgotten.get(node)
    const first = ![...this.forgets.values()].some(({ value }) => value.node === node)
    const replaced = this.forgets.get(keyOf(record))
    this.forgets.set(keyOf(record), record)
    tx.undo(() => (replaced ? this.forgets.set(keyOf(record), replaced) : this.forgets.delete(keyOf(record))))
    if (first) {
      const about = { node: this.nameOf(node), nodeId: node, record: toBase64(record.sealed) }
      tx.log({ type: 'node.forgotten', actor: this.actor(by, user), ...about })
    }
    // Each peer signs it again, so it stays valid if its first signer is forgotten. Two peers that forget each other
    // are both out.
    if (this.self?.role === 'peer' && record.signer !== this.messageSigner.id && node !== this.messageSigner.id) {
      const stands = record.value.stands.filter((hash) => known?.has(hash) ?? true)
      // Entries that any peer witnessed before it learned of the forget stay valid.
      const own = this.checkpointOf(node)
      const checkpoint = (own?.size ?? 0) > (record.value.checkpoint?.size ?? 0) ? own : record.value.checkpoint
      this.records.sign(tx, { ...record.value, stands, checkpoint })
    }
    const next = new Membership(this.messageSigner.mesh, [...this.admissions.values()], [...this.forgets.values()])
    for (const [key, forget] of this.forgets) {
      if (next.isMember(forget.signer) || !next.isMember(this.messageSigner.id)) continue
      this.records.remove(tx, 'forget', key)
      this.forgets.delete(key)
      tx.undo(() => this.forgets.set(key, forget))
    }
    tx.after(() => this.recompute())
  }

  private recompute(): void {
    const before = this.membership
    this.membership = new Membership(this.messageSigner.mesh, [...this.admissions.values()], [...this.forgets.values()])
    for (const [node, admission] of this.membership.admitted) this.everyone.set(node, memberOf(admission))
    this.lists = undefined
    for (const node of before.admitted.keys()) {
      if (before.isMember(node) && !this.membership.isMember(node)) this.removed.emit(node)
    }
    if ([...before.forgotten.keys()].some((node) => !this.membership.forgotten.has(node))) this.restored.emit()
  }

  private list(): NonNullable<Roster['lists']> {
    if (this.lists) return this.lists
    const all = [...this.everyone.values()].sort((a, b) => compareRanks([a.name, a.id], [b.name, b.id]))
    const members = all.filter(({ id }) => this.membership.isMember(id))
    const out = new Set([...this.everyone.keys(), ...this.membership.forgotten.keys()].filter((id) => this.isOut(id)))
    this.lists = {
      members,
      peers: members.filter(({ role }) => role === 'peer'),
      witnesses: members.filter(isWitness),
      hosts: members.filter(isHost),
      out: [...out].sort(),
    }
    return this.lists
  }
}
