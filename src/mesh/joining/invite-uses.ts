import type { Flag } from '../../model/invite.ts'
import type { NodeId } from '../../model/node.ts'
import type { Store } from '../../store/store.ts'
import type { Transaction } from '../../store/transaction.ts'
import { Emitter } from '../../util/emitter.ts'
import { type Environment, inBackground } from '../../util/environment.ts'
import { type Admission, flagsOf } from '../../wire/membership.ts'
import type { Records, SignedRecord } from '../records.ts'
import type { Roster } from '../roster.ts'

interface InviteUsesParts {
  store: Store
  records: Records
  roster: Roster
}

/**
 * Who has joined with each invite, and who should not have. That follows from the roster feed alone, so members that
 * hold the same records flag the same nodes.
 */
export class InviteUses {
  /** The node was flagged, or no longer is. */
  readonly changed = new Emitter<[node: NodeId]>()
  /** Each node's admission, by the invite that it names. A forgotten node keeps its use. */
  private readonly admissions = new Map<string, Map<NodeId, Admission>>()
  private readonly inviteOf = new Map<NodeId, string>()
  private flags = new Map<NodeId, Flag>()

  constructor(
    private readonly env: Environment,
    private readonly parts: InviteUsesParts,
  ) {
    const { records, roster } = parts
    records.define('invite-revocation', {
      feed: 'roster',
      key: ({ value }) => value.invite,
      admits: (record, fromPeer) => isSignedByPeer(roster, record, fromPeer),
      rank: ({ value }) => [-value.stands.length],
      stored: (tx, { signer, value: { invite, user } }, replaced) => {
        if (!replaced && this.isPeer) tx.log({ type: 'invite.revoked', actor: roster.actor(signer, user), invite })
        tx.after(() => this.review([invite]))
      },
    })
    records.define('acceptance', {
      feed: 'roster',
      key: ({ value }) => value.node,
      admits: (record, fromPeer) => isSignedByPeer(roster, record, fromPeer),
      rank: () => [],
      stored: (tx, { signer, value: { node, user } }, replaced) => {
        const about = { node: roster.nameOf(node), nodeId: node }
        if (!replaced && this.isPeer) tx.log({ type: 'node.accepted', actor: roster.actor(signer, user), ...about })
        tx.after(() => this.review([this.inviteOf.get(node)]))
      },
    })
    roster.admitted.on((node) => this.review([this.inviteOf.get(node), this.index(node)]))
    // A forget can void admissions, which then count as no use.
    records.changed.on((kind) => kind === 'forget' && this.review(this.indexAll()))
  }

  /** The roster must be loaded. */
  load(): void {
    this.flags = new Map(this.indexAll().flatMap((invite) => this.flagsFor(invite)))
  }

  /** Why the member is flagged, until an operator accepts it. */
  flag(node: NodeId): Flag | undefined {
    return this.flags.get(node)
  }

  get hasFlags(): boolean {
    return this.flags.size > 0
  }

  isAccepted(node: NodeId): boolean {
    return this.parts.records.get('acceptance', node) !== undefined
  }

  joined(invite: string): NodeId[] {
    return [...(this.admissions.get(invite)?.keys() ?? [])]
  }

  /** How many uses are known to be spent. An admission may show that there was one which has yet to arrive. */
  spent(invite: string): number {
    const admissions = [...(this.admissions.get(invite)?.values() ?? [])]
    return admissions.reduce((most, { value }) => Math.max(most, value.invite?.use ?? 0), admissions.length)
  }

  revocation(invite: string): SignedRecord<'invite-revocation'> | undefined {
    return this.parts.records.get('invite-revocation', invite)
  }

  /** The nodes that are known to have joined with it stay as they are. Any other will be flagged. */
  revoke(tx: Transaction, invite: string, user: string | undefined): SignedRecord<'invite-revocation'> {
    const { records } = this.parts
    return (
      this.revocation(invite) ??
      records.sign(tx, { kind: 'invite-revocation', invite, stands: this.joined(invite), user })
    )
  }

  accept(tx: Transaction, node: NodeId, user: string | undefined): SignedRecord<'acceptance'> {
    return this.parts.records.sign(tx, { kind: 'acceptance', node, user })
  }

  private get isPeer(): boolean {
    return this.parts.roster.self?.role === 'peer'
  }

  /** Files the node under the invite of the admission that counts, and returns that invite. */
  private index(node: NodeId): string | undefined {
    this.admissions.get(this.inviteOf.get(node) ?? '')?.delete(node)
    this.inviteOf.delete(node)
    const admission = this.parts.roster.admissionOf(node)
    const invite = admission?.value.invite?.id
    if (!admission || !invite) return undefined
    this.inviteOf.set(node, invite)
    this.admissions.set(invite, (this.admissions.get(invite) ?? new Map<NodeId, Admission>()).set(node, admission))
    return invite
  }

  private indexAll(): string[] {
    const { members, out } = this.parts.roster
    for (const node of [...members.map(({ id }) => id), ...out]) this.index(node)
    return [...this.admissions.keys()]
  }

  private flagsFor(invite: string): [NodeId, Flag][] {
    const { roster } = this.parts
    return flagsOf([...(this.admissions.get(invite)?.values() ?? [])], this.revocation(invite)?.value.stands)
      .filter(([node]) => roster.member(node) && !this.isAccepted(node))
      .map(([node, reason]) => [node, { reason, invite }])
  }

  private review(changed: (string | undefined)[]): void {
    const invites = new Set(changed.flatMap((invite) => invite ?? []))
    const before = this.flags
    const kept = [...before].filter(([, { invite }]) => !invites.has(invite))
    this.flags = new Map([...kept, ...[...invites].flatMap((invite) => this.flagsFor(invite))])
    for (const node of new Set([...before.keys(), ...this.flags.keys()])) {
      const flag = this.flags.get(node)
      if (flag?.reason === before.get(node)?.reason) continue
      if (flag && this.isPeer) this.log(node, flag)
      this.changed.emit(node)
    }
  }

  private log(node: NodeId, flag: Flag): void {
    const { store, roster } = this.parts
    const entry = { type: 'node.flagged', node: roster.nameOf(node), nodeId: node, ...flag } as const
    inBackground(this.env, 'logging a flagged node', () => store.commitEventually((tx) => tx.log(entry)))
  }
}

/** What a peer signed before it was forgotten counts if a present peer passes it on. */
export function isSignedByPeer(roster: Roster, { signer }: { signer: NodeId }, fromPeer: boolean): boolean {
  return (fromPeer ? roster.known(signer) : roster.member(signer))?.role === 'peer'
}
