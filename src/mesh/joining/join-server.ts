import type { Feature } from '../../model/features.ts'
import type { InviteState } from '../../model/invite.ts'
import { limits } from '../../model/limits.ts'
import { isHost, type NodeId, type Role } from '../../model/node.ts'
import type { Store } from '../../store/store.ts'
import { pause } from '../../util/clock.ts'
import { type Environment, inBackground } from '../../util/environment.ts'
import { BerthError, type ErrorCode } from '../../util/errors.ts'
import { sha256 } from '../../util/hash.ts'
import type { FrameOf } from '../../wire/frames.ts'
import { idOfHash } from '../../wire/invite.ts'
import { isSoundKey } from '../../wire/keys.ts'
import type { MessageSigner } from '../../wire/signing.ts'
import type { Directory } from '../directory.ts'
import type { LinkState, Links } from '../links.ts'
import type { Presence } from '../presence.ts'
import type { Records } from '../records.ts'
import type { Replication } from '../replication.ts'
import type { Roster } from '../roster.ts'
import type { Tokens } from '../tokens.ts'
import type { InviteUses } from './invite-uses.ts'
import type { Invites, KnownInvite } from './invites.ts'

/** For how long a peer that has just started waits for the others, before it honours an invite without them. */
const linkUpMs = 2000
const lookAgainMs = 50

const remedy = 'Ask for a new one: berth invite'
const refusals: Record<Exclude<InviteState, 'open'>, [ErrorCode, string]> = {
  used: ['invite-used', 'the invite has been used up'],
  expired: ['invite-expired', 'the invite has expired'],
  revoked: ['invite-revoked', 'the invite has been revoked'],
  void: ['invite-revoked', 'the peer that made the invite has been forgotten'],
}

const otherPeersInWelcome = 2

type PeerNeed = [Feature, inUse: boolean, what: string]

interface JoinServerParts {
  id: NodeId
  store: Store
  messageSigner: Pick<MessageSigner, 'mesh'>
  records: Pick<Records, 'sign'>
  roster: Roster
  directory: Directory
  links: Links
  presence: Pick<Presence, 'isOnline'>
  replication: Pick<Replication, 'refresh'>
  invites: Invites
  inviteUses: InviteUses
  tokens: Tokens
}

/** Admits the nodes that present an invite which this peer may honour. */
export class JoinServer {
  /** Added by the parts above the mesh: what a new peer must understand while it is in use. */
  readonly laterNeeds: (() => PeerNeed)[] = []
  /** Set by the catalog: the time in the latest origin that was closed for pruning. A new peer must know it. */
  horizon: () => number | undefined = () => undefined
  private startedAtMs: number | undefined

  constructor(
    private readonly env: Environment,
    private readonly parts: JoinServerParts,
  ) {
    parts.links.received.on((state, frame) => {
      if (frame.t === 'join') inBackground(env, 'a join', () => this.welcome(state, frame))
    })
  }

  /** From now on the other peers are being dialled. */
  start(): void {
    this.startedAtMs = this.env.clock.now()
  }

  private async welcome(state: LinkState, frame: FrameOf<'join'>): Promise<void> {
    const { store, links } = this.parts
    try {
      await this.catchUp()
      this.admit(state.node, frame)
      await store.synced()
    } catch (error) {
      if (!(error instanceof BerthError)) throw error
      return links.refuse(state, error)
    }
    links.send(state, { t: 'welcome', chain: this.welcomeFor(state.node) })
  }

  /** With other peers' addresses, or a node that can only dial out would be cut off if this peer were lost now. */
  private welcomeFor(node: NodeId): Uint8Array[] {
    const { id, roster, directory, invites } = this.parts
    const about = (member: NodeId): Uint8Array[] => roster.chainOf(member).concat(directory.nodeInfo(member) ?? [])
    const needed = [...about(id), ...roster.chainOf(node)]
    // Without its forget, the admission of a forgotten peer would make the new member trust it.
    const forgotten = new Set(roster.out.map((out) => roster.admissionOf(out)?.sealed))
    const isFit = (sealed: Uint8Array): boolean =>
      needed.includes(sealed) || (sealed.length <= limits.smallFrameBytes && !forgotten.has(sealed))
    const others: Uint8Array[][] = []
    for (const peer of invites.otherPeers()) {
      const records = about(peer.id)
      if (records.every(isFit) && others.push(records) === otherPeersInWelcome) break
    }
    return [...new Set([...needed, ...others.flat()])].slice(0, limits.page)
  }

  /** Other peers may have spent or revoked the invite, above all while this one was off. */
  private async catchUp(): Promise<void> {
    const { id, roster, presence, replication } = this.parts
    const { clock } = this.env
    const askedAtMs = clock.now()
    const isLinked = (): boolean => roster.peers.every((peer) => peer.id === id || presence.isOnline(peer.id))
    while (!isLinked() && clock.now() < (this.startedAtMs ?? askedAtMs) + linkUpMs) await pause(clock, lookAgainMs)
    await replication.refresh()
  }

  private admit(node: NodeId, { mesh, secret, name, features = [] }: FrameOf<'join'>): void {
    const { id, store, roster, records, messageSigner, inviteUses } = this.parts
    if (mesh !== messageSigner.mesh) throw new BerthError('other-mesh', 'the invite is for another mesh')
    if (roster.isOut(node))
      throw new BerthError('forgotten', 'this key has been forgotten. Run "berth node reset", and join again')
    // The first welcome was lost. Send it again without counting another use.
    if (roster.member(node)) return
    const invite = this.honoured(node, sha256(secret))
    const { role, scope, hosts, labels, uses, user } = invite.record.value
    if (role === 'peer') this.requireFeatures(features)
    this.requireTokens(node, role, features)
    if (roster.members.some((member) => member.name === name)) {
      throw new BerthError('name-taken', `a node is already called "${name}". Choose another with --name`)
    }
    if (roster.members.length + roster.out.length >= limits.members) {
      throw new BerthError('unavailable', `a mesh admits at most ${limits.members} nodes`)
    }
    if (roster.chainOf(id).length >= limits.chainLength) {
      throw new BerthError('unavailable', `${limits.chainLength} admissions lead to this peer, so it can admit no node`)
    }
    const use = { id: invite.id, uses, use: inviteUses.spent(invite.id) + 1, time: Math.floor(this.env.clock.wall()) }
    const horizon = role === 'peer' ? this.horizon() : undefined
    store.commit((tx) =>
      records.sign(tx, { kind: 'admission', node, name, role, scope, hosts, labels, invite: use, horizon, user }),
    )
  }

  private honoured(node: NodeId, hash: string): KnownInvite {
    const { id, roster, invites } = this.parts
    const invite = invites.get(idOfHash(hash))
    const mayHonour = invite?.record.value.shared || invite?.record.signer === id
    if (invite?.record.value.hash !== hash || !mayHonour || roster.self?.role !== 'peer' || !isSoundKey(node)) {
      throw new BerthError('invite-invalid', `the peer does not know this invite. ${remedy}`)
    }
    const state = invites.stateOf(invite)
    if (state === 'open') return invite
    const [code, why] = refusals[state]
    throw new BerthError(code, `${why}. ${remedy}`)
  }

  /** A host must be able to hold a token to its scope, and a token's key is no node's. */
  private requireTokens(node: NodeId, role: Role, features: string[]): void {
    const { tokens } = this.parts
    if (tokens.get(node)) throw new BerthError('invite-invalid', "this key is a token's. Join from a new state folder")
    if (!isHost({ role }) || tokens.count === 0 || features.includes('tokens')) return
    throw new BerthError('conflict', 'the mesh has tokens, which this release cannot check. Upgrade Berth here first')
  }

  /** A peer places work, so it must know what keeps work off a node. */
  private requireFeatures(features: string[]): void {
    const { directory, inviteUses } = this.parts
    const needs: PeerNeed[] = [
      ['vouched-labels', directory.vouchedKeys.size > 0, 'vouched labels'],
      ['shared-invites', inviteUses.hasFlags, 'flagged nodes'],
      ...this.laterNeeds.map((need) => need()),
    ]
    const [, , what] = needs.find(([feature, inUse]) => inUse && !features.includes(feature)) ?? []
    if (!what) return
    const why = `the mesh has ${what}, which a peer of this release would ignore`
    throw new BerthError('conflict', `${why}. Upgrade Berth on this machine first, or join it as a worker`)
  }
}
